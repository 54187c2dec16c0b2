"""The files of a glTF asset: JSON, with its buffers in a binary container, in data URIs, or beside it."""

import json
import mimetypes
import os
import struct
from base64 import b64decode, b64encode
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from rigflow.errors import RigFlowError
from rigflow.formats.text import decode_text

_MAGIC, _JSON_CHUNK, _BINARY_CHUNK = b"glTF", b"JSON", b"BIN\0"
_HEADER, _CHUNK_HEADER = struct.Struct("<4sII"), struct.Struct("<I4s")


@dataclass(frozen=True, eq=False)
class Document:
    content: dict[str, Any]
    buffers: list[bytearray]
    directory: Path  # relative URIs start here
    extra_chunks: bytes = b""

    def copy(self) -> "Document":
        return Document(
            json.loads(json.dumps(self.content)), [*map(bytearray, self.buffers)], self.directory, self.extra_chunks
        )

    def append(self, kind: str, item: object) -> int:
        """Add `item` to the top-level list `kind`, and return its index."""
        self.content.setdefault(kind, []).append(item)
        return len(self.content[kind]) - 1

    def append_view(self, data: bytes) -> int:
        """Add `data` to the first buffer, and return the index of its new buffer view."""
        if not self.buffers:
            self.buffers.append(bytearray())
            self.append("buffers", {})
        buffer = self.buffers[0]
        buffer += bytes(-len(buffer) % 4)
        index = self.append("bufferViews", {"buffer": 0, "byteOffset": len(buffer), "byteLength": len(data)})
        buffer += data
        return index


def read_document(path: Path) -> Document:
    content, binary, extra_chunks = _split_container(path.read_bytes())
    buffers = []
    for index, buffer in enumerate(content.get("buffers", ())):
        if (uri := buffer.get("uri")) is None:
            data = binary if index == 0 else b""  # EXT_meshopt_compression declares a buffer with no data
        elif uri.startswith("data:"):
            data = b64decode(uri.partition(",")[2])
        elif not (relative := _parse_local_uri(uri)):  # it would be copied into the result
            raise RigFlowError(f"its buffer {uri[:80]!r} is outside its directory; export it as .glb")
        elif not (path.parent / relative).is_file():
            raise RigFlowError(f"its buffer {str(relative)!r} is missing; copy it beside the file")
        else:
            data = (path.parent / relative).read_bytes()
        if len(data) < buffer["byteLength"] and (uri or index == 0):
            raise RigFlowError(
                f"its buffer {index} is cut short, at {len(data)} of {buffer['byteLength']} bytes; copy it again"
            )
        buffers.append(bytearray(data[: buffer["byteLength"]]))
    return Document(content, buffers, path.absolute().parent, extra_chunks)


def list_referenced_files(path: Path) -> list[Path]:
    content = _split_container(path.read_bytes())[0]
    uris = [item.get("uri", "") for kind in ("buffers", "images") for item in content.get(kind, ())]
    return [path.parent / unquote(uri) for uri in uris if uri and not urlsplit(uri[:16]).scheme]


def encode_document(document: Document, path: Path) -> dict[Path, bytes]:
    """Return the files to write, with `path` last. No other file that exists is among them."""
    content, is_binary, files = document.content, path.suffix.lower() != ".gltf", dict[Path, bytes]()

    def add_file(relative: Path, data: bytes) -> str:
        for name in (relative.name, f"{relative.stem}.{sha256(data).hexdigest()[:8]}{relative.suffix}"):
            target = path.parent / relative.with_name(name)
            if (not os.path.lexists(target) and files.setdefault(target, data) == data) or (
                target.is_file() and target.read_bytes() == data
            ):
                return quote(relative.with_name(name).as_posix())
        raise RigFlowError(f"{target} belongs to another asset; write to another directory")

    for image in content.get("images", ()):
        if not (uri := image.get("uri")) or urlsplit(uri[:16]).scheme or uri.startswith("/"):
            continue
        relative, source = _parse_local_uri(uri), document.directory / unquote(uri)
        mime_type = mimetypes.guess_type(source.name)[0]
        if not (relative and source.is_file()):
            image["uri"] = quote(Path(os.path.relpath(source, path.absolute().parent)).as_posix())
        elif is_binary and mime_type in ("image/png", "image/jpeg"):
            image |= {"bufferView": document.append_view(source.read_bytes()), "mimeType": mime_type}
            del image["uri"]
        else:
            image["uri"] = add_file(relative, source.read_bytes())
    for index, (buffer, data) in enumerate(zip(content.get("buffers", ()), document.buffers, strict=True)):
        if not data:
            continue
        buffer["byteLength"] = len(data)
        if is_binary and index == 0:
            buffer.pop("uri", None)
        elif is_binary or buffer.get("uri", "").startswith("data:"):
            buffer["uri"] = f"data:application/octet-stream;base64,{b64encode(data).decode()}"
        else:
            buffer["uri"] = add_file(Path(f"{path.stem}.bin"), bytes(data))
    text = json.dumps(content, indent=None if is_binary else 1, separators=(",", ":")).encode()
    if not is_binary:
        return files | {path: text}
    chunks = _encode_chunk(_JSON_CHUNK, text, b" ")
    chunks += (
        b"".join(_encode_chunk(_BINARY_CHUNK, bytes(data), b"\0") for data in document.buffers[:1])
        + document.extra_chunks
    )
    return files | {path: _HEADER.pack(_MAGIC, 2, _HEADER.size + len(chunks)) + chunks}


def _split_container(data: bytes) -> tuple[dict[str, Any], bytes, bytes]:
    """Return the JSON, the binary chunk, and any further chunks."""
    chunks = {_JSON_CHUNK: data, _BINARY_CHUNK: b""}
    offset = length = 0
    if data.startswith(_MAGIC):
        _, version, length = _HEADER.unpack_from(data)
        if version != 2:
            raise RigFlowError(f"it is glTF {version}; export it as glTF 2.0")
        if len(data) < length:
            raise RigFlowError(f"it is cut short, at {len(data)} of {length} bytes; copy it again")
        offset = _HEADER.size
        for kind in chunks:
            if offset < length and (header := _CHUNK_HEADER.unpack_from(data, offset))[1] == kind:
                offset += _CHUNK_HEADER.size + header[0]
                chunks[kind] = data[offset - header[0] : offset]
    content = json.loads(text := decode_text(chunks[_JSON_CHUNK]))
    # glTF allows 12.0 for 12. Other files keep their floats, since importers give a value in `extras` its JSON type.
    if any(isinstance(buffer.get("byteLength"), float) for buffer in content.get("buffers", ())):
        content = json.loads(text, parse_float=lambda token: int(x) if (x := float(token)).is_integer() else x)
    if not (version := str(content["asset"]["version"])).startswith("2."):
        raise RigFlowError(f"it is glTF {version[:10]}; export it as glTF 2.0")
    return content, chunks[_BINARY_CHUNK], data[offset:length]


def _encode_chunk(kind: bytes, data: bytes, padding: bytes) -> bytes:
    data += padding * (-len(data) % 4)
    return _CHUNK_HEADER.pack(len(data), kind) + data


def _parse_local_uri(uri: str) -> Path | None:
    """Return the relative path of a URI that stays inside the asset's directory."""
    relative = Path(os.path.normpath(unquote(uri)))
    return None if urlsplit(uri).scheme or relative.anchor or ".." in relative.parts else relative
