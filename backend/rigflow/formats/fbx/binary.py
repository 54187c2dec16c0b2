"""Binary FBX. An element is its end offset, its number and size of values, its name, its values, and its children."""

import struct
import zlib
from typing import Any

import numpy as np

from rigflow.errors import RigFlowError
from rigflow.formats.fbx.tree import MAX_DEPTH, Element, Tree

MAGIC = b"Kaydara FBX Binary  \0\x1a\0"
_FOOTER_MAGIC = bytes.fromhex("f85a8c6adef5d97eece90ce3758f290b")
_SCALARS = {"B": "<?", "C": "<B", "Z": "<b", "Y": "<h", "I": "<i", "L": "<q", "F": "<f", "D": "<d"}
_ARRAYS = {"b": "?", "c": "u1", "i": "<i4", "l": "<i8", "f": "<f4", "d": "<f8"}
_LENGTH, _ARRAY_HEADER = struct.Struct("<I"), struct.Struct("<III")
_MAX_ARRAY_BYTES, _MIN_COMPRESSED_BYTES = 256 << 20, 128
_MAX_COMPRESSION_RATIO, _MIN_BUDGET_BYTES = 50, 64 << 20


def parse_tree(data: bytes) -> Tree:
    (version,) = _LENGTH.unpack_from(data, len(MAGIC))
    header, view, decoder = _get_header(version), memoryview(data), _Decoder(len(data))

    def parse_children(offset: int, stop: int, depth: int) -> tuple[list[Element], int]:
        children = []
        while offset < stop:
            if offset + header.size > len(data) or (fields := header.unpack_from(data, offset))[0] > stop:
                raise RigFlowError("it is cut short; copy or export it again")
            end, count, size, name_size = fields
            offset += header.size + name_size
            if not end:
                break
            if offset + size > end or depth > MAX_DEPTH:
                raise ValueError(f"the element at byte {offset} is malformed")
            element = Element(data[offset - name_size : offset].decode("latin-1"))
            element.encoded, element.decode = (count, view[offset : offset + size]), decoder.decode_values
            element.children = parse_children(offset + size, end, depth + 1)[0] if offset + size < end else None
            children.append(element)
            offset = end
        return children, offset

    children, offset = parse_children(len(MAGIC) + _LENGTH.size, len(data), 0)
    return Tree(Element("", children=children), version, True, data[offset : offset + 16])


def encode_tree(tree: Tree) -> bytes:
    header, data = _get_header(tree.version), bytearray(MAGIC + _LENGTH.pack(tree.version))

    def encode_children(parent: Element) -> None:
        for element in parent.children or ():
            count, values = element.encoded or (len(element.values), b"".join(map(_encode_value, element.values)))
            start, name = len(data), element.name.encode("latin-1")
            data.extend(bytes(header.size) + name + values)
            if element.children is not None:
                encode_children(element)
            header.pack_into(data, start, len(data), count, len(values), len(name))
        data.extend(bytes(header.size))

    encode_children(tree.root)
    data += tree.footer_id + bytes(4)
    return bytes(data + bytes(16 - len(data) % 16) + _LENGTH.pack(tree.version) + bytes(120) + _FOOTER_MAGIC)


def _get_header(version: int) -> struct.Struct:
    return struct.Struct("<QQQB" if version >= 7500 else "<IIIB")


class _Decoder:
    def __init__(self, file_size: int) -> None:
        self._remaining_bytes = _MIN_BUDGET_BYTES + _MAX_COMPRESSION_RATIO * file_size

    def decode_values(self, encoded: tuple[int, memoryview]) -> list[Any]:
        (count, data), values, offset = encoded, list[Any](), 0
        for _ in range(count):
            code, offset = chr(data[offset]), offset + 1
            if code in _SCALARS:
                value, size = struct.unpack_from(_SCALARS[code], data, offset)[0], struct.calcsize(_SCALARS[code])
                values.append(np.int64(value) if code == "L" else value)
            elif code in "SR":
                size = _LENGTH.size + _LENGTH.unpack_from(data, offset)[0]
                raw = bytes(data[offset + _LENGTH.size : offset + size])
                values.append(raw.decode(errors="surrogateescape") if code == "S" else raw)
            else:
                length, is_compressed, size = _ARRAY_HEADER.unpack_from(data, offset)
                offset += _ARRAY_HEADER.size
                values.append(
                    self._decode_array(data[offset : offset + size], np.dtype(_ARRAYS[code]), length, is_compressed)
                )
            offset += size
        return values

    def _decode_array(self, data: memoryview, dtype: np.dtype, length: int, is_compressed: bool) -> np.ndarray:
        self._remaining_bytes -= (size := length * dtype.itemsize)
        if size > _MAX_ARRAY_BYTES or self._remaining_bytes < 0:
            raise RigFlowError(
                f"its arrays would unpack to over {_MAX_COMPRESSION_RATIO} times its size, "
                f"or one to over {_MAX_ARRAY_BYTES >> 20} MB; split it"
            )
        return np.frombuffer(zlib.decompressobj().decompress(data, size + 1) if is_compressed else data, dtype, length)


def _encode_value(value: Any) -> bytes:
    if isinstance(value, np.ndarray):
        code, data = next(code for code, dtype in _ARRAYS.items() if value.dtype == dtype), value.tobytes()
        is_compressed = len(data) >= _MIN_COMPRESSED_BYTES
        data = zlib.compress(data, 1) if is_compressed else data
        return code.encode() + _ARRAY_HEADER.pack(value.size, is_compressed, len(data)) + data
    if isinstance(value, str | bytes):
        code, data = ("S", value.encode(errors="surrogateescape")) if isinstance(value, str) else ("R", value)
        return code.encode() + _LENGTH.pack(len(data)) + data
    code = "L" if isinstance(value, np.int64) else "I" if isinstance(value, int) else "D"
    return code.encode() + struct.pack(_SCALARS[code], value)
