"""Keypoints in JSON: OpenPose's, COCO's annotations and results, AlphaPose's, MMPose's, BADJA's."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from rigflow.errors import RigFlowError
from rigflow.formats.detections import Detections, make_detections
from rigflow.formats.text import decode_text
from rigflow.motion.hand import HAND

_MMPOSE_LAYOUTS = ("h36m", "coco_wholebody")  # their order is known, and says more than their names
_PARTS = ("pose", "hand_left", "hand_right")  # of OpenPose
_NO_HAND = np.zeros((len(HAND.points), 3))


def read_frames(paths: list[Path]) -> Detections:
    """Return the detections in a file for each frame."""
    rows = []
    for path in paths:
        with _convert_parse_errors(f"{path.name} is"):
            rows += [(path.stem, *parts) for parts in _parse_frame(json.loads(decode_text(path.read_bytes())))]
    with _convert_parse_errors("it is"):
        return _make_frame_detections(rows, [path.stem for path in paths])


def read_file(path: Path) -> Detections:
    with _convert_parse_errors("it is"):
        match content := json.loads(decode_text(path.read_bytes())):
            case {"people": _} | [{"keypoint_scores": _}, *_]:
                return _make_frame_detections([(0, *parts) for parts in _parse_frame(content)], [0])
            case [{"instances": _}, *_]:
                return _parse_mmpose(content)
            case {"instance_info": [{"keypoints": _}, *_] as instances}:  # of one image
                return _parse_mmpose([{"frame_id": 0, "instances": instances}])
            case {"instance_info": frames}:
                detections, dataset = _parse_mmpose(frames), content.get("meta_info", {})
                if dataset.get("dataset_name") in _MMPOSE_LAYOUTS or not (by_id := dataset.get("keypoint_id2name")):
                    return detections
                return replace(detections, names=[str(by_id[str(i)]) for i in range(detections.values.shape[1])])
            case {"annotations": bodies}:
                images = {image["id"]: image for image in content.get("images", ())}
                labels = {key: image.get("file_name", key) for key, image in images.items()}
                rows = [
                    (labels.get(b["image_id"], b["image_id"]), _parse_annotation(b))
                    for b in bodies
                    if b.get("keypoints")
                ]
                names = next(
                    (category["keypoints"] for category in content.get("categories", ()) if category.get("keypoints")),
                    None,
                )
                sizes = {(float(i["width"]), float(i["height"])) for i in images.values() if "width" in i}
                detections = make_detections(rows, list(labels.values()))
                names = [str(name) for name in names] if names and len(names) == detections.values.shape[1] else None
                return replace(detections, names=names, size=sizes.pop() if len(sizes) == 1 else None)
            case [{"joints": _}, *_]:  # each joint is (row, column)
                keypoints = [np.c_[np.fliplr(entry["joints"]), entry["visibility"]] for entry in content]
                return make_detections(
                    [(entry["image_path"], m) for entry, m in zip(content, keypoints, strict=True)], []
                )
            case _:
                return make_detections(
                    [(body["image_id"], np.reshape(body["keypoints"], (-1, 3))) for body in content], []
                )


@contextmanager
def _convert_parse_errors(subject: str) -> Iterator[None]:
    try:
        yield
    except RigFlowError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError, OverflowError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).splitlines()[0][:120]
        raise RigFlowError(
            f"{subject} not OpenPose, COCO, AlphaPose or MMPose JSON ({cause}); give the file as the detector wrote it"
        ) from error


def _parse_frame(content: Any) -> list[tuple[np.ndarray, np.ndarray | None]]:
    """Return each person's body, and both hands if OpenPose detected them."""
    if isinstance(content, list):
        return [(_parse_mmpose_instance(instance), None) for instance in content]
    people = []
    for person in content["people"]:
        body, *hands = (person.get(f"{part}_keypoints_2d") or person.get(f"{part}_keypoints") for part in _PARTS)
        if body:
            values = (
                np.concatenate([np.reshape(h, _NO_HAND.shape) if h else _NO_HAND for h in hands])
                if any(hands)
                else None
            )
            people.append((np.reshape(body, (-1, 3)), values))
    return people


def _make_frame_detections(rows: list[tuple[Any, np.ndarray, np.ndarray | None]], labels: list[Any]) -> Detections:
    detections = make_detections([row[:2] for row in rows], labels)
    if all(hands is None for *_, hands in rows):
        return detections
    return replace(detections, hands=np.array([np.tile(_NO_HAND, (2, 1)) if h is None else h for *_, h in rows], float))


def _parse_annotation(body: Any) -> np.ndarray:
    """Return (points, 3). COCO marks occluded points 1 and visible ones 2; both are annotated, so both become 1."""
    values = np.reshape(body["keypoints"], (-1, 3)).astype(float)
    return np.c_[values[:, :2], values[:, 2].clip(0, 1)]


def _parse_mmpose_instance(instance: Any) -> np.ndarray:
    positions = np.reshape(instance["keypoints"], (len(instance["keypoints"]), 2))
    return np.c_[positions, instance.get("keypoint_scores", np.ones(len(positions)))]


def _parse_mmpose(frames: Any) -> Detections:
    rows = [(frame["frame_id"], _parse_mmpose_instance(body)) for frame in frames for body in frame["instances"]]
    return make_detections(rows, [frame["frame_id"] for frame in frames])
