"""C3D files of 3D points, through ezc3d."""

import struct
from itertools import count, takewhile
from pathlib import Path

import numpy as np

from rigflow.errors import RigFlowError
from rigflow.extras import require_extra
from rigflow.files import use_utf8_paths
from rigflow.formats import arrays

_BLOCK_BYTES, _SIGNATURE = 512, 0x50
# By processor type (Intel, DEC, MIPS): the byte order, and the header byte with the sign of the scale factor.
_PROCESSORS = {b"\x54": ("<", 15), b"\x55": ("<", 13), b"\x56": (">", 12)}


def read(path: Path) -> tuple[np.ndarray, list[str], float, str]:
    """Return the positions (frames, points, 3), the points' names, the frame rate and the unit."""
    _check_length(path)
    with require_extra("c3d", "C3D files"):
        import ezc3d
    try:
        with use_utf8_paths():
            content = ezc3d.c3d(str(path))
        parameters, positions = content["parameters"]["POINT"], content["data"]["points"][:3].T
        # A parameter holds 255 values at most, and continues in LABELS2, LABELS3 and so on.
        keys = ["LABELS", *takewhile(parameters.__contains__, (f"LABELS{number}" for number in count(2)))]
        names = [name for key in keys for name in parameters[key]["value"]]
        fps, unit = float(parameters["RATE"]["value"][0]), "".join(parameters["UNITS"]["value"][:1])
    except (OSError, RuntimeError, ValueError, LookupError) as error:
        raise RigFlowError(f"it is not a C3D file ({str(error).splitlines()[0]}); export it again") from error
    return arrays.validate_frames(positions[:, : len(names)], (3,)), names[: positions.shape[1]], fps, unit


def _check_length(path: Path) -> None:
    """Reject a file that is shorter than its header states. ezc3d would return the frames that remain."""
    with path.open("rb") as file:
        header = file.read(_BLOCK_BYTES)
        if len(header) < 18 or header[1] != _SIGNATURE or not header[0]:
            return
        file.seek((header[0] - 1) * _BLOCK_BYTES + 3)
        byte_order, sign_index = _PROCESSORS.get(file.read(1), ("<", 15))
    point_count, analog_count, first, last, data_block = struct.unpack_from(f"{byte_order}2x4H6xH", header)
    frame_bytes = (4 * point_count + analog_count) * (4 if header[sign_index] & 0x80 else 2)
    data_bytes, frame_count = path.stat().st_size - (data_block - 1) * _BLOCK_BYTES, last - first + 1
    if frame_bytes and data_bytes < frame_bytes * frame_count:
        raise RigFlowError(
            f"it is cut short, with {max(data_bytes, 0) // frame_bytes} of the {frame_count} frames in its header; "
            "copy or export it again"
        )
