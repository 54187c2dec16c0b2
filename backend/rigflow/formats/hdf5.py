"""Keypoints in HDF5: SLEAP's analysis files, and DeepLabCut's pandas tables, which are never unpickled."""

import math
from pathlib import Path
from pickletools import genops
from typing import Any

import numpy as np

from rigflow.errors import RigFlowError
from rigflow.extras import require_extra
from rigflow.formats import arrays, deeplabcut
from rigflow.formats.detections import Detections

SUFFIXES = (".h5", ".hdf5")


def read(path: Path) -> Detections:
    with require_extra("hdf5", "HDF5 files"):
        import h5py
    try:
        with path.open("rb") as stream, h5py.File(stream) as file:
            if "tracks" in file:
                return _read_sleap(file)
            return _read_deeplabcut(next(group for group in file.values() if "pandas_type" in group.attrs))
    except RigFlowError:
        raise
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RuntimeError, StopIteration) as error:
        raise RigFlowError(
            "it is not SLEAP's analysis file or DeepLabCut's table; give the file as that program wrote it"
        ) from error


def _load_dataset(group: Any, name: str) -> np.ndarray:
    dataset = group[name]
    if dataset.external or dataset.is_virtual:
        raise RigFlowError(f"its dataset {name!r} is stored in another file; export it again")
    arrays.check_size(math.prod(dataset.shape) * max(dataset.dtype.itemsize, 8))
    return dataset[()]


def _decode_labels(values: np.ndarray) -> list[str]:
    return [value.decode(errors="replace") if isinstance(value, bytes) else str(value) for value in values.tolist()]


def _read_sleap(file: Any) -> Detections:
    positions, names = _load_dataset(file, "tracks").T, _decode_labels(_load_dataset(file, "node_names"))
    frame_count, node_count, axis_count, track_count = positions.shape
    if (node_count, axis_count) != (len(names), 2):
        raise ValueError(f"tracks has the shape {positions.shape[::-1]}")
    scores = _load_dataset(file, "point_scores").T if "point_scores" in file else np.ones_like(positions[:, :, 0])
    is_present = np.isfinite(positions).any((1, 2))
    frames, tracks = is_present.nonzero()
    # A point that the user placed has no score.
    values = np.dstack([positions[frames, :, :, tracks], np.nan_to_num(scores[frames, :, tracks], nan=1)])
    is_fragmented = is_present.sum(1).max(initial=0) < track_count  # SLEAP starts a new track after each loss
    return Detections(values, frames, frame_count, names, None if is_fragmented else tracks)


def _read_deeplabcut(group: Any) -> Detections:
    if "table" in group:
        table, attributes = _load_dataset(group, "table"), group["table"].attrs
        blocks = [name for name in table.dtype.names or () if name.startswith("values_block")]
        columns = [column for block in blocks for column in _list_pickled_tuples(bytes(attributes[f"{block}_kind"]))]
        numbers, labels = np.hstack([table[block] for block in blocks]), _decode_labels(table["index"])
    else:  # pandas' fixed format
        columns, numbers = _load_index(group, "block0_items"), _load_dataset(group, "block0_values")
        labels = ["/".join(parts) for parts in _load_index(group, "axis1")]
    if numbers.shape != (len(labels), len(columns)) or not numbers.size:
        raise ValueError(f"the table has the shape {numbers.shape}")
    *_, individuals, parts, coordinates = map(list, zip(*columns, strict=True))
    return deeplabcut.convert_columns(individuals, parts, coordinates, numbers.astype(float), labels)


def _load_index(group: Any, name: str) -> list[tuple[str, ...]]:
    if name in group:
        return [(label,) for label in _decode_labels(_load_dataset(group, name))]
    levels = [
        _decode_labels(_load_dataset(group, f"{name}_level{level}")[_load_dataset(group, f"{name}_label{level}")])
        for level in range(group.attrs[f"{name}_nlevels"])
    ]
    return list(zip(*levels, strict=True))


def _list_pickled_tuples(content: bytes) -> list[tuple[str, ...]]:
    """Return the tuples of strings in a pickle of protocol 0. Its opcodes are only listed, so nothing runs."""
    tuples, strings, string_by_key, previous = [], list[str](), dict[object, str](), ""
    for opcode, argument, _ in genops(content):
        if opcode.name == "MARK":
            strings = []
        elif opcode.name in ("UNICODE", "STRING"):
            strings.append(str(argument))
        elif opcode.name == "PUT" and previous in ("UNICODE", "STRING"):
            string_by_key[argument] = strings[-1]
        elif opcode.name == "GET":
            strings.append(string_by_key[argument])
        elif opcode.name == "TUPLE":
            tuples.append(tuple(strings))
            strings = []
        previous = opcode.name
    return tuples
