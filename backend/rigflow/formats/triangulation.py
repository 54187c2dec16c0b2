"""3D points from the keypoints of several synchronised, calibrated cameras."""

from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path

import numpy as np
import torch
from torch.nn.functional import pad

from rigflow.errors import RigFlowError, prefix_errors
from rigflow.formats.calibration import Camera, read_calibration
from rigflow.formats.hand_points import HAND_POINT_COUNT, gather_hands, list_hand_labels
from rigflow.formats.keypoints import ReadOptions, convert_to_points, read_people
from rigflow.motion.points import Points
from rigflow.motion.skeleton_template import HUMAN, JOINTED
from rigflow.progress import Progress, scale_progress
from rigflow_protocol.openpose import list_cameras

# Angles are in body sizes, as each camera sees the body.
_MAX_MATCH_ANGLE, _LOSS_SCALE = 0.06, 0.02
_MIN_PARALLAX = 0.01  # the smallest eigenvalue of the normal equations, for unit weights
_MAX_PEOPLE, _MAX_SAMPLED_FRAMES, _ITERATIONS = 16, 300, 4


@dataclass(frozen=True, eq=False)
class _View:
    """One person, as one camera sees them."""

    camera: Camera
    directions: np.ndarray  # (frames, points, 3)
    confidence: np.ndarray  # (frames, points)
    angular_size: float


def triangulate_cameras(
    directory: Path, calibration: Path, layout: str | None, options: ReadOptions, progress: Progress
) -> list[tuple[str, Points]]:
    """Return a description and the points of each person whom two cameras or more see, the most prominent first."""
    cameras, paths = read_calibration(calibration), list_cameras(directory) if directory.is_dir() else []
    if len(cameras) != len(paths) or len(cameras) < 2:
        raise RigFlowError(
            f"{calibration.name} has {len(cameras)} cameras, and there are files for {len(paths)}; "
            "give a directory with a video, a keypoint file or a subdirectory for each of two cameras or more"
        )
    camera_by_name = {camera.name: camera for camera in cameras}
    if all(path.stem in camera_by_name for path in paths):
        cameras = [camera_by_name[path.stem] for path in paths]
    seen = []
    for index, (camera, path) in enumerate(zip(cameras, paths, strict=True)):
        reading = scale_progress(progress, index / len(paths), (index + 1) / len(paths))
        with prefix_errors(Path(path.name)):
            people = read_people(path, replace(options, size=options.size or camera.size), reading)
            seen += [(camera, convert_to_points(person, HUMAN, layout)) for person in people[:_MAX_PEOPLE]]
    rates = [points.fps for _, points in seen if points.fps]
    if rates and max(rates) > 1.002 * min(rates):
        raise RigFlowError(f"its cameras run at {min(rates):.5g} to {max(rates):.5g} fps; give synchronised videos")
    frame_count = max(len(points.positions) for _, points in seen)
    has_hands = any(points.hands for _, points in seen)
    groups = _group_views([_make_view(camera, points, frame_count, has_hands) for camera, points in seen])
    agreeing = [{view.camera for view in views} for views in groups]
    # Two views agree by chance too easily, if there are more cameras to confirm them.
    if max(map(len, agreeing), default=0) < min(len(cameras), 3):
        raise RigFlowError(
            "too few cameras see a person in the same place; check that the cameras are synchronised, "
            "and that their files are in the calibration's order"
        )
    unused = [path.name for camera, path in zip(cameras, paths, strict=True) if camera not in set().union(*agreeing)]
    note, subjects = f"{', '.join(unused)} did not agree with the other cameras, and went unused" * bool(unused), []
    for views, used in zip(groups, agreeing, strict=True):
        positions, confidence = _triangulate(views)
        count, description = len(HUMAN.names), f"in {len(used)} cameras and {confidence.any(1).sum():,} frames"
        hands = gather_hands(list_hand_labels() if has_hands else None, positions[:, count:], confidence[:, count:])
        padding = len(JOINTED.names) - count
        body_positions = pad(torch.from_numpy(positions[:, :count]).float(), (0, 0, 0, padding))
        body_confidence = pad(torch.from_numpy(confidence[:, :count]).float(), (0, padding))
        points = Points(JOINTED, body_positions, body_confidence, min(rates, default=None), note=note, hands=hands)
        subjects.append((description, points))
    return sorted(subjects, key=lambda subject: -float(subject[1].confidence.sum()))


def _make_view(camera: Camera, points: Points, frame_count: int, has_hands: bool) -> _View:
    """If `has_hands`, their points follow the body's."""
    parts = points, *points.hands
    padding = ((0, frame_count - len(points.positions)), (0, HAND_POINT_COUNT * (has_hands and not points.hands)))
    pixels = np.pad(torch.cat([part.positions for part in parts], 1).numpy(), (*padding, (0, 0)))
    confidence = np.pad(torch.cat([part.confidence for part in parts], 1).numpy(), padding)
    visible = np.where(confidence[..., None] > 0, pixels, np.nan)[confidence.any(1)]
    extent = np.median((np.nanmax(visible, 1) - np.nanmin(visible, 1)).max(1)) if len(visible) else 0
    return _View(camera, camera.compute_directions(pixels), confidence, max(extent, 1) / camera.matrix[0, 0])


def _measure_angles(view: _View, positions: np.ndarray) -> np.ndarray:
    """Return the angles (frames, points) between the rays of `view` and `positions`, in body sizes."""
    offsets = positions - view.camera.position
    directions = offsets / (np.linalg.norm(offsets, axis=-1, keepdims=True) + 1e-12)
    return np.linalg.norm(directions - view.directions, axis=-1) / view.angular_size


def _intersect_rays(views: list[_View], weights: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return the least-squares intersections (frames, points, 3), and the normal equations' matrices."""
    matrices, targets = np.zeros((*weights[0].shape, 3, 3)), np.zeros((*weights[0].shape, 3))
    for view, weight in zip(views, weights, strict=True):
        projectors = weight[..., None, None] * (np.eye(3) - view.directions[..., None] * view.directions[..., None, :])
        matrices += projectors
        targets += projectors @ view.camera.position
    return np.linalg.solve(matrices + 1e-12 * np.eye(3), targets[..., None])[..., 0], matrices


def _measure_mismatch(first: _View, second: _View) -> float:
    """Return the median angle by which two views miss each other, or NaN if they share no frame."""
    valid_mask = (first.confidence > 0) & (second.confidence > 0)
    frames = np.flatnonzero(valid_mask.any(1))
    frames = frames[:: len(frames) // _MAX_SAMPLED_FRAMES + 1]
    if not len(frames) or first.camera is second.camera:
        return np.inf if len(frames) else np.nan
    pair = [replace(view, directions=view.directions[frames]) for view in (first, second)]
    positions = _intersect_rays(pair, [valid_mask[frames].astype(float)] * 2)[0]
    angles = _measure_angles(pair[0], positions) + _measure_angles(pair[1], positions)
    return float(np.median(angles[valid_mask[frames]]))


def _group_views(views: list[_View]) -> list[list[_View]]:
    """Group the views of each person: the best matches first, and never with a view that disagrees."""
    mismatches = np.zeros((len(views), len(views)))
    for first, second in (pairs := list(combinations(range(len(views)), 2))):
        mismatches[first, second] = mismatches[second, first] = _measure_mismatch(views[first], views[second])
    labels = np.arange(len(views))
    for first, second in sorted(
        (pair for pair in pairs if mismatches[pair] < _MAX_MATCH_ANGLE), key=mismatches.__getitem__
    ):
        if np.nanmean(mismatches[np.ix_(labels == labels[first], labels == labels[second])]) < _MAX_MATCH_ANGLE:
            labels[labels == labels[second]] = labels[first]
    groups = ([views[index] for index in np.flatnonzero(labels == label)] for label in np.unique(labels))
    return [group for group in groups if len(group) > 1]


def _triangulate(views: list[_View]) -> tuple[np.ndarray, np.ndarray]:
    """Return positions and confidences. Each point starts from the pair of cameras that the others agree with best."""
    positions, support = np.zeros_like(views[0].directions), np.zeros(views[0].confidence.shape)

    def compute_weights(candidates: np.ndarray) -> list[np.ndarray]:
        return [view.confidence / (1 + (_measure_angles(view, candidates) / _LOSS_SCALE) ** 2) for view in views]

    for pair in combinations(views, 2):
        is_shared = (pair[0].confidence > 0) & (pair[1].confidence > 0)
        candidates = _intersect_rays(list(pair), [is_shared.astype(float)] * 2)[0]
        candidate_support = np.sum(compute_weights(candidates), 0) * is_shared
        positions[candidate_support > support] = candidates[candidate_support > support]
        support = np.maximum(support, candidate_support)
    for _ in range(_ITERATIONS):
        weights = compute_weights(positions)
        positions, matrices = _intersect_rays(views, [weight**2 for weight in weights])
    is_valid = (support > 0) & (np.linalg.eigvalsh(matrices)[..., 0] > _MIN_PARALLAX * np.max(weights, 0) ** 2)
    confidence = (np.sum(weights, 0) - np.max(weights, 0)).clip(max=1)  # one camera alone confirms nothing
    confidence *= is_valid & (confidence > 0.05)
    return positions * (confidence[..., None] > 0), confidence
