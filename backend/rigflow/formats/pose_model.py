"""MediaPipe's pose model: from a directory that the user names, or from its publisher on first use."""

import hashlib
import os
import ssl
import sys
from http.client import HTTPException
from pathlib import Path
from urllib.request import HTTPSHandler, build_opener

from rigflow.errors import RigFlowError
from rigflow.files import write_atomically
from rigflow.progress import Progress

MODEL_VARIABLE = "RIGFLOW_VIDEO_MODEL"
_FILE_NAME = "pose_landmarker_full.task"
_URL = f"https://storage.googleapis.com/mediapipe-models/pose_landmarker/pose_landmarker_full/float16/1/{_FILE_NAME}"
_SHA256, _BYTE_COUNT = "5134a3aad27a58b93da0088d431f366da362b44e3ccfbe3462b3827a839011b1", 9_398_198
_TIMEOUT_SECONDS, _CHUNK_BYTES = 20, 1 << 17


def load_pose_model(location: str | Path | None, is_online: bool, progress: Progress) -> bytes:
    """Return the model. `location` is a .task file or its directory, and defaults to MODEL_VARIABLE's value."""
    if location := location or os.environ.get(MODEL_VARIABLE):
        named = Path(location)
        candidates = (named, named / _FILE_NAME, *sorted(named.glob("pose_landmarker*.task")))
        if not (path := next(filter(Path.is_file, candidates), None)):
            raise RigFlowError(f"there is no pose model at {named}; save {_URL} there")
        return path.read_bytes()
    path = get_cache_directory() / _FILE_NAME
    if path.is_file() and hashlib.sha256(content := path.read_bytes()).hexdigest() == _SHA256:
        return content
    remedy = f"save {_URL} in {path.parent}"
    if not is_online:
        raise RigFlowError(
            f"the pose model is not downloaded yet, and Blender is offline; turn on Allow Online Access, or {remedy}"
        )
    try:
        content = _download_model(progress)
    except (OSError, HTTPException) as error:
        raise RigFlowError(f"the pose model's download failed ({error}); check the connection, or {remedy}") from error
    if hashlib.sha256(content).hexdigest() != _SHA256:
        raise RigFlowError(
            "the downloaded pose model has the wrong checksum; try again, "
            f"or set {MODEL_VARIABLE} to a directory with your own copy of {_URL}"
        )
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)
    return content


def get_cache_directory() -> Path:
    variable = "LOCALAPPDATA" if sys.platform == "win32" else "XDG_CACHE_HOME"
    default = "Library/Caches" if sys.platform == "darwin" else ".cache"
    return Path(os.environ.get(variable) or Path.home() / default) / "rigflow"


def _download_model(progress: Progress) -> bytes:
    import certifi  # a dependency of MediaPipe; Blender's Python does not find the system's certificates everywhere

    context, content = ssl.create_default_context(), bytearray()
    context.load_verify_locations(certifi.where())
    with build_opener(HTTPSHandler(context=context)).open(_URL, timeout=_TIMEOUT_SECONDS) as response:
        while len(content) <= _BYTE_COUNT and (chunk := response.read(_CHUNK_BYTES)):
            content += chunk
            progress(min(len(content) / _BYTE_COUNT, 1), "Downloading the pose model")
    return bytes(content)
