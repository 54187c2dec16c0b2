"""NumPy's .npy and .npz files, which are never unpickled, and whose sizes are checked before they are unpacked."""

import io
import math
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from tokenize import TokenError
from typing import IO
from zipfile import BadZipFile, ZipFile
from zlib import error as ZlibError  # noqa: N812

import numpy as np
from numpy.lib import format as npy
from numpy.typing import ArrayLike

from rigflow.errors import RigFlowError
from rigflow_protocol.armature import MAX_FRAMES

SUFFIXES = (".npy", ".npz")
READ_ERRORS = (ValueError, EOFError, BadZipFile, ZlibError, MemoryError, NotImplementedError, SyntaxError, TokenError)
MAX_UNPACKED_BYTES = 2_000_000_000


@dataclass(frozen=True, eq=False)
class Archive:
    members: dict[str, bytes]  # raw bytes, so that the members that RigFlow does not read are never unpickled

    def load_array(self, name: str) -> np.ndarray:
        return np.load(io.BytesIO(self.members[f"{name}.npy"]))

    def has_array(self, name: str) -> bool:
        return f"{name}.npy" in self.members


def encode_npy(value: object) -> bytes:
    np.save(file := io.BytesIO(), np.asarray(value))
    return file.getvalue()


def list_members(path: Path) -> list[str]:
    """Return the file names in an .npz file, or none if it is not one."""
    try:
        with ZipFile(path) as archive:
            return archive.namelist()
    except READ_ERRORS:
        return []


def read(path: Path) -> np.ndarray:
    """Return the array of an .npy file, or the only array of an .npz file."""
    try:
        with path.open("rb") as file:
            if file.read(len(npy.MAGIC_PREFIX)) == npy.MAGIC_PREFIX:
                check_size(_measure_array(file, is_animation=True))
                return np.load(path)
        with ZipFile(path) as archive:
            if len(names := archive.namelist()) != 1:
                raise RigFlowError(f"it holds {len(names)} arrays; save the points alone")
            check_archive(archive, names)
            with archive.open(names[0]) as member:
                return npy.read_array(member)
    except RigFlowError:
        raise
    except READ_ERRORS as error:
        raise RigFlowError("it is not an array of numbers; write it with numpy.save, with no Python objects") from error


def check_archive(archive: ZipFile, animation_names: Collection[str] = ()) -> None:
    """Reject, from its headers, an archive that is too large, or in which one of `animation_names` is too long."""
    byte_count = 0
    for member in archive.infolist():
        with archive.open(member) as file:
            is_array = file.read(len(npy.MAGIC_PREFIX)) == npy.MAGIC_PREFIX
            array_bytes = _measure_array(file, member.filename in animation_names) if is_array else 0
        byte_count += max(member.file_size, array_bytes)
    check_size(byte_count)


def _measure_array(file: IO[bytes], is_animation: bool) -> int:
    """Return the bytes that an array takes as float64, from its header, and check its frame count."""
    file.seek(0)
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read_header(file)
    if is_animation and (frame_count := max(shape[: 2 if len(shape) == 4 else 1], default=0)) > MAX_FRAMES:
        raise RigFlowError(f"it has more than {MAX_FRAMES:,} frames ({frame_count:,}); split it")
    return abs(math.prod(shape)) * max(dtype.itemsize, 8)


def check_size(byte_count: int) -> None:
    if byte_count > MAX_UNPACKED_BYTES:
        raise RigFlowError(
            f"its arrays unpack to {byte_count / 1e9:,.1f} GB, more than {MAX_UNPACKED_BYTES / 1e9:g} GB; split it"
        )


def validate_frames(values: ArrayLike, widths: tuple[int, ...]) -> np.ndarray:
    """Return `values` as (frames, points, one of `widths`). A single frame is accepted too."""
    array = np.asarray(values)
    shape = array.shape
    array = array[None] if array.ndim == 2 else array[0] if array.ndim == 4 and len(array) == 1 else array
    if array.ndim != 3 or array.shape[2] not in widths or not array.size or array.dtype.kind not in "fiu":
        expected = " or ".join(map(str, widths))
        raise RigFlowError(f"the array has the shape {shape}; give numbers as (frames, points, {expected})")
    return array.astype(float)
