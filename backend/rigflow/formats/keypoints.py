"""Each body's 2D keypoints, from any supported detector output."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from rigflow.errors import RigFlowError
from rigflow.formats import arrays, deeplabcut, detector_json, hdf5, markers, named_columns, point_names, video, yolo
from rigflow.formats.detections import Detections
from rigflow.formats.flat_points import convert_to_image, find_flat_axis
from rigflow.formats.hand_points import gather_hands, list_hand_labels, match_hand_columns
from rigflow.formats.layout_inference import guess_layout
from rigflow.formats.people import Person, find_people, select_person
from rigflow.motion.points import Points, describe_missing_points, find_valid_points, gather_points
from rigflow.motion.skeleton_template import HUMAN, SkeletonTemplate
from rigflow.progress import Progress
from rigflow_protocol.openpose import frame_files, take_name

_MIN_NAMED_POINTS = 5


@dataclass(frozen=True)
class ReadOptions:
    size: tuple[float, float] | None = None  # of the image
    fps: float | None = None
    is_still: bool = False  # the frames are unrelated images
    video_model: str | Path | None = None
    is_online: bool = True  # whether the pose model may be downloaded


def read_keypoints(
    source: Path | ArrayLike, template: SkeletonTemplate, layout: str | None, person: int | None, progress: Progress
) -> Points:
    people = read_people(source, ReadOptions(), progress)
    index, note = select_person([each.description for each in people], person)
    return convert_to_points(people[index], template, layout, note)


def read_people(source: Path | ArrayLike, options: ReadOptions, progress: Progress) -> list[Person]:
    detections = _read_detections(source, options, progress) if isinstance(source, Path) else _convert_array(source)
    if detections.is_normalised:
        if not options.size:
            raise RigFlowError("its keypoints are fractions of the image; give the image's size, as --size 1920x1080")
        detections = replace(detections, values=detections.values * [*options.size, 1])
    detections = replace(detections, size=options.size or detections.size)
    return find_people(detections, options.fps, options.is_still)


def convert_to_points(person: Person, template: SkeletonTemplate, layout: str | None, note: str = "") -> Points:
    detections, values = person.detections, person.compute_values()
    if layout:
        names = point_names.get_layout(template, layout, values.shape[1])
    elif detections.names:
        names = point_names.match_point_names(template, detections.names)
        if len({*names} & {*template.core}) < _MIN_NAMED_POINTS:
            raise RigFlowError(
                f"too few of its points ({', '.join(detections.names[:30])}) are the limbs and trunk of this species; "
                + point_names.describe_layouts(template)
            )
    else:
        coordinates = detections.values[..., :2]
        names = guess_layout(template, coordinates, find_valid_points(coordinates, detections.values[..., 2]))
    positions, confidence = gather_points(template, names, values[..., :2], values[..., 2])
    notes = detections.note, note, describe_missing_points(template, names, confidence)
    note, hands = "; ".join(filter(None, notes)), _gather_hands(person, values) if template is HUMAN else []
    return Points(template, positions, confidence, detections.fps, detections.size, note=note, hands=hands)


def _gather_hands(person: Person, values: np.ndarray) -> list[Points]:
    if (hands := person.detections.hands) is None:
        labels = match_hand_columns(person.detections.names, values.shape[1], is_3d=False)
    else:
        labels, values = list_hand_labels(), person.compute_values(hands)
    return gather_hands(labels, values[..., :2], values[..., 2])


def _read_detections(path: Path, options: ReadOptions, progress: Progress) -> Detections:
    suffix = path.suffix.lower()
    if path.is_dir():
        return _read_directory(path)
    if not path.is_file():
        raise RigFlowError("there is no such file or directory; check the path")
    if suffix == ".json":
        return detector_json.read_file(path)
    if suffix == ".txt":
        return yolo.read_files([path])
    if suffix == ".csv":
        return deeplabcut.read(path) or _read_named_columns(path)
    if suffix in hdf5.SUFFIXES:
        return hdf5.read(path)
    if suffix in arrays.SUFFIXES:
        return _convert_array(arrays.read(path))
    if suffix in (".trc", ".c3d"):
        positions, names, fps, _ = markers.read_file(path)
        if detections := _convert_flat_points(positions, names, fps):
            return detections
        raise RigFlowError("its points are 3D; use fit")
    if suffix in video.IMAGE_SUFFIXES + video.VIDEO_SUFFIXES:
        return video.read(path, options.video_model, options.is_online, options.is_still, progress)
    raise RigFlowError(
        f"the suffix {suffix!r} is not a keypoint format; "
        "give an OpenPose or YOLO directory, .json, .csv, .h5, .npy, an image or a video"
    )


def _read_directory(directory: Path) -> Detections:
    if not (paths := frame_files(directory)):
        raise RigFlowError(
            "it holds no .json files and no numbered .txt files; give the directory of one camera, with a file for "
            "each frame, or that of several with their calibration"
        )
    if len(take_names := set(map(take_name, paths))) > 1:
        first, second, *_ = sorted(take_names)
        raise RigFlowError(f"it holds files called both {first!r} and {second!r}; give each take its own directory")
    return yolo.read_files(paths) if paths[0].suffix.lower() == ".txt" else detector_json.read_frames(paths)


def _read_named_columns(path: Path) -> Detections:
    if not (columns := named_columns.read(path)):
        raise RigFlowError(
            "it has no rows that start with bodyparts and coords, and no columns such as nose_x and nose_y; "
            "give DeepLabCut's own file, or name the columns so"
        )
    frame_count, values = len(columns.values), columns.values[..., [0, 1, 3]]
    if flat := _convert_flat_points(columns.values[..., :3], columns.names, columns.fps):
        values[..., :2] = flat.values[..., :2]
    return Detections(values, np.arange(frame_count), frame_count, columns.names, fps=columns.fps)


def _convert_flat_points(positions: np.ndarray, names: list[str] | None, fps: float | None) -> Detections | None:
    if (axis := find_flat_axis(positions)) is None:
        return None
    if names:
        template_names = point_names.match_point_names(HUMAN, names)
    else:
        template_names = guess_layout(HUMAN, positions, find_valid_points(positions))
    values = convert_to_image(positions, axis, template_names)
    return Detections(values, np.arange(len(values)), len(values), names, fps=fps)


def _convert_array(values: ArrayLike) -> Detections:
    array = arrays.validate_frames(values, (2, 3))
    if array.shape[2] == 2:
        array = np.dstack([array, np.ones(array.shape[:2])])
    elif (find_flat_axis(array) in (0, 1) or not np.nan_to_num(array[..., 2]).any()) and (
        flat := _convert_flat_points(array, None, None)
    ):
        return flat
    elif (array[..., 2] < -0.01).mean() > 0.1:
        raise RigFlowError("its third column has negative values, so it is not a confidence; for 3D points, use fit")
    return Detections(array, np.arange(len(array)), len(array))
