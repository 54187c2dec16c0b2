"""The files that form one take: a file for each frame, or a calibration beside several cameras.

The add-on collects them, and the backend reads them.
"""

import re
from pathlib import Path

_CAMERA_SUFFIXES = (".json", ".csv", ".h5", ".npy", ".mp4", ".mov", ".m4v", ".avi", ".mkv", ".webm")


def frame_files(directory: Path) -> list[Path]:
    """Return OpenPose's .json files, or if there are none, YOLO's numbered .txt files."""
    paths = sorted(path for path in directory.iterdir() if path.name[0] != ".")
    return [path for path in paths if path.suffix.lower() == ".json"] or [
        path for path in paths if path.suffix.lower() == ".txt" and take_name(path) != path.stem
    ]


def is_calibration(path: Path) -> bool:
    name = path.name.lower()
    return name[:1] != "." and (name.endswith(".qca.txt") or (name.endswith(".toml") and "calib" in name))


def find_calibration(directory: Path) -> Path | None:
    return min(filter(is_calibration, directory.iterdir()), default=None) if directory.is_dir() else None


def list_cameras(directory: Path) -> list[Path]:
    """Return the directories of frames in `directory`, or else its videos and keypoint files, by their numbers."""
    paths = [path for path in directory.iterdir() if path.name[0] != "."]
    cameras = [path for path in paths if path.is_dir() and frame_files(path)] or [
        path for path in paths if path.suffix.lower() in _CAMERA_SUFFIXES
    ]
    return sorted(cameras, key=lambda path: re.sub(r"\d+", lambda number: number[0].zfill(20), path.name.lower()))


def take_name(path: Path) -> str:
    """Return the stem of `path` without its frame number, which is the last number in it."""
    return re.sub(r"\d+(?=\D*$)", "", path.stem)
