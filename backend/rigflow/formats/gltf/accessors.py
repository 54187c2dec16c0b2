"""Typed arrays in a glTF document's buffers. Indices never change, since unknown extensions may refer to them."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from rigflow.errors import RigFlowError
from rigflow.formats.gltf.container import Document

SHORT, FLOAT = 5122, 5126
_DTYPES = {5120: "i1", 5121: "u1", SHORT: "<i2", 5123: "<u2", 5125: "<u4", FLOAT: "<f4"}
_WIDTHS = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4, "MAT4": 16}
_MAX_IMPLICIT_VALUES = 20_000_000  # beyond those that the buffers hold
_COMPRESSIONS = ("EXT_meshopt_compression", "KHR_meshopt_compression")


class AccessorReader:
    def __init__(self, document: Document) -> None:
        self._document, self._cache = document, dict[int, np.ndarray]()
        self._remaining_values = _MAX_IMPLICIT_VALUES + 2 * sum(map(len, document.buffers))

    def read(self, index: int) -> np.ndarray:
        """Return the accessor's float64 values, (count, components)."""
        if index not in self._cache:
            accessor = self._document.content["accessors"][index]
            shape = accessor["count"], _WIDTHS[accessor["type"]]
            self._remaining_values -= abs(shape[0]) * shape[1]
            if self._remaining_values < 0:
                raise RigFlowError(
                    f"it declares over {_MAX_IMPLICIT_VALUES:,} values that its buffers do not hold; export it again"
                )
            dtype = np.dtype(_DTYPES[accessor["componentType"]])
            with np.errstate(invalid="ignore"):  # a signalling NaN is a gap
                values = (
                    view_buffer(self._document, accessor, shape, dtype).astype(float)
                    if "bufferView" in accessor
                    else np.zeros(shape)
                )
                if sparse := accessor.get("sparse"):
                    index_dtype = np.dtype(_DTYPES[sparse["indices"]["componentType"]])
                    rows = view_buffer(self._document, sparse["indices"], (sparse["count"], 1), index_dtype)[:, 0]
                    values[rows] = view_buffer(self._document, sparse["values"], (len(rows), shape[1]), dtype)
            self._cache[index] = np.maximum(values / np.iinfo(dtype).max, -1) if accessor.get("normalized") else values
        return self._cache[index]


def view_buffer(document: Document, accessor: dict[str, Any], shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    view = document.content["bufferViews"][accessor["bufferView"]]
    if compressions := [name for name in _COMPRESSIONS if name in view.get("extensions", ())]:
        raise RigFlowError(f"its data is compressed with {compressions[0]}; export it without compression")
    data = memoryview(document.buffers[view["buffer"]])[view.get("byteOffset", 0) :][: view["byteLength"]]
    strides = abs(view.get("byteStride") or shape[1] * dtype.itemsize), dtype.itemsize
    return np.ndarray(shape, dtype, data, accessor.get("byteOffset", 0), strides)


class AccessorWriter:
    """Adds arrays in place of the `released` accessors, and then removes the bytes that nothing uses."""

    def __init__(self, document: Document, released: Iterable[int]) -> None:
        self._document, self._accessors = document, document.content.setdefault("accessors", [])
        self._released = dict.fromkeys(sorted(released, reverse=True))
        self._pending = list[tuple[dict[str, Any], int, np.ndarray]]()
        # Exporters may let accessors share bytes, and those are never overwritten or removed.
        spans = sorted(
            (*self._locate(accessor), index)
            for index, accessor in enumerate(self._accessors)
            if "bufferView" in accessor
        )
        self._shared, previous = set[int](), (-1, 0, 0, 0)
        for span in spans:
            if span[0] == previous[0] and span[1] < previous[2]:
                self._shared |= {span[3], previous[3]}
            previous = max(span, previous, key=lambda span: (span[0], span[2]))

    def overwrite(self, index: int, values: np.ndarray) -> bool:
        """Put `values` into the bytes of a released accessor if they fit exactly, and return whether they did."""
        accessor = self._accessors[index]
        shape = accessor["count"], _WIDTHS[accessor["type"]]
        if not (
            index in self._released
            and self._is_removable(index)
            and accessor["componentType"] == FLOAT
            and np.prod(shape) == values.size
        ):
            return False
        view_buffer(self._document, accessor, shape, np.dtype("<f4"))[:] = values = values.reshape(shape)
        accessor |= {name: bound for name, bound in _compute_bounds(values).items() if name in accessor}
        del self._released[index]
        return True

    def add(self, values: np.ndarray, kind: str, has_bounds: bool = False) -> int:
        """Return the index of a new accessor of type `kind`. Call `overwrite` first, and `finish` last."""
        values = values.reshape(-1, _WIDTHS[kind])
        accessor = {
            **({"componentType": SHORT, "normalized": True} if values.dtype == np.int16 else {"componentType": FLOAT}),
            "count": len(values),
            "type": kind,
            **(_compute_bounds(values) if has_bounds else {}),
        }
        index = self._released.popitem()[0] if self._released else self._document.append("accessors", accessor)
        self._pending.append((accessor, index, values))
        return index

    def finish(self) -> None:
        replaced = [index for accessor, index, _ in self._pending if self._accessors[index] is not accessor]
        self._remove_bytes([index for index in (*self._released, *replaced) if self._is_removable(index)])
        for index in self._released:  # an accessor with no buffer view is valid, and holds zeros
            self._accessors[index] = {"componentType": FLOAT, "count": 1, "type": "SCALAR"}
        while len(self._accessors) - 1 in self._released:
            self._accessors.pop()
        if self._pending:
            view, offset = self._document.append_view(b"".join(values.tobytes() for *_, values in self._pending)), 0
            for accessor, index, values in self._pending:
                self._accessors[index] = accessor | {"bufferView": view, "byteOffset": offset}
                offset += values.nbytes

    def _locate(self, accessor: dict[str, Any]) -> tuple[int, int, int]:
        """Return the accessor's buffer, and its first and last byte there."""
        view = self._document.content["bufferViews"][accessor["bufferView"]]
        size = _WIDTHS.get(accessor["type"], 16) * np.dtype(_DTYPES[accessor["componentType"]]).itemsize
        start = view.get("byteOffset", 0) + accessor.get("byteOffset", 0)
        return view["buffer"], start, start + (accessor["count"] - 1) * view.get("byteStride", size) + size

    def _is_removable(self, index: int) -> bool:
        return (
            index not in self._shared
            and "bufferView" in self._accessors[index]
            and "sparse" not in self._accessors[index]
        )

    def _remove_bytes(self, indices: list[int]) -> None:
        content = self._document.content
        if any(name in content.get("extensionsUsed", ()) for name in _COMPRESSIONS):  # they hold offsets of their own
            return
        views = content.get("bufferViews", [])
        for number, buffer in enumerate(self._document.buffers):
            is_kept = np.ones(len(buffer) // 4 + 1, bool)  # in words, which keeps every alignment
            for index in indices:
                if (span := self._locate(self._accessors[index]))[0] == number:
                    is_kept[-(-span[1] // 4) : span[2] // 4] = False
            is_kept[0] = True
            removed = 4 * np.append(0, (~is_kept).cumsum())  # bytes before each word
            for accessor in self._accessors:
                if (
                    "bufferView" in accessor
                    and "byteOffset" in accessor
                    and (view := views[accessor["bufferView"]])["buffer"] == number
                ):
                    start = view.get("byteOffset", 0)
                    accessor["byteOffset"] -= int(removed[(start + accessor["byteOffset"]) // 4] - removed[start // 4])
            for view in views:
                if view["buffer"] == number and removed[-1]:
                    start = view.get("byteOffset", 0)
                    start, stop = (int(offset - removed[offset // 4]) for offset in (start, start + view["byteLength"]))
                    view |= (
                        {"byteOffset": start, "byteLength": stop - start}
                        if stop > start
                        else {"byteOffset": 0, "byteLength": 0}
                    )
            buffer[:] = np.frombuffer(bytes(buffer), "u1")[is_kept.repeat(4)[: len(buffer)]].tobytes()
        while views and not views[-1]["byteLength"]:
            views.pop()
        for view in views:
            view["byteLength"] = view["byteLength"] or 4


def _compute_bounds(values: np.ndarray) -> dict[str, list[float]]:
    return {"min": np.nan_to_num(values).min(0).tolist(), "max": np.nan_to_num(values).max(0).tolist()}
