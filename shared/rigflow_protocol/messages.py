"""A message is a JSON header and then one raw part for each array."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

VERSION = 1
MAX_PART_BYTES = 2_000_000_000
MAX_HEADER_BYTES = 4_000_000
ENDINGS = ("result", "error", "cancelled")  # the terminal message kinds: every request gets exactly one

_MAX_MAGNITUDE = 1e12
_DTYPES = ("<f4", "<f8", "<i4", "<i8", "|b1", "|u1")


class ProtocolError(ValueError):
    """A message or file that breaks the format. The text is one sentence with the cause and the remedy."""

    def __init__(self, text: str, request: int = 0) -> None:
        super().__init__(text)
        self.request = request  # the id to respond to, if the header was parsed that far


@dataclass(frozen=True, eq=False)
class Message:
    kind: str
    id: int
    fields: dict[str, Any] = field(default_factory=dict)  # JSON values and numpy arrays


def encode(message: Message) -> list[Any]:
    arrays = {
        name: np.asarray(value, order="C") for name, value in message.fields.items() if isinstance(value, np.ndarray)
    }
    for name, array in arrays.items():
        if array.dtype.str not in _DTYPES:
            raise ProtocolError(f"{name} holds {array.dtype}; send one of {', '.join(_DTYPES)}")
        if array.nbytes > MAX_PART_BYTES:  # ZeroMQ would drop it silently
            raise ProtocolError(
                f"the take needs a message of over {MAX_PART_BYTES / 1e9:.0f} GB; split it into shorter actions"
            )
    header = {
        "version": VERSION,
        "kind": message.kind,
        "id": message.id,
        "fields": {name: value for name, value in message.fields.items() if name not in arrays},
        "arrays": [[name, array.dtype.str, array.shape] for name, array in arrays.items()],
    }
    return [
        json.dumps(header, allow_nan=False).encode(),
        *(array.reshape(-1).view(np.uint8) for array in arrays.values()),
    ]


def decode(parts: Sequence[Any]) -> Message:
    """Return the message in the buffers `parts`. Its arrays share their memory."""
    request = 0
    try:
        if len(parts[0]) > MAX_HEADER_BYTES:
            raise ValueError("its header is too long")
        header = json.loads(bytes(parts[0]), parse_float=_parse_finite, parse_constant=_parse_finite)
        if not (isinstance(header["id"], int) and isinstance(header["kind"], str)):
            raise ValueError("it has no kind or no id")
        request = header["id"]
        if header["version"] == VERSION:
            fields = {**header["fields"]}
            for (name, dtype, shape), part in zip(header["arrays"], parts[1:], strict=True):
                if dtype not in _DTYPES or math.prod(map(int, shape)) * np.dtype(dtype).itemsize != len(part):
                    raise ValueError(f"array {name!r} is not what the header says")
                fields[name] = np.frombuffer(part, dtype).reshape(shape)
            return Message(header["kind"], request, fields)
    except (ValueError, LookupError, TypeError, OverflowError, RecursionError) as error:
        raise ProtocolError(f"the message is malformed ({error}); see docs/protocol.md", request) from error
    raise ProtocolError("the add-on and the backend are different versions; install the same release of both", request)


def _parse_finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"its header holds {text[:20]}")
    return number


def array_field(fields: dict[str, Any], name: str, *shape: int | None, gaps: bool = False) -> np.ndarray:
    """Return the array field `name`, validated against `shape` (None is any length). `gaps` allows NaN."""
    value = fields.get(name)
    if (
        not isinstance(value, np.ndarray)
        or value.ndim != len(shape)
        or any(n not in (None, m) for n, m in zip(shape, value.shape, strict=True))
    ):
        raise ProtocolError(f"{name} must be an array of shape {shape}; see docs/protocol.md")
    if value.dtype.kind == "f" and not gaps and not np.abs(value).max(initial=0) < _MAX_MAGNITUDE:
        raise ProtocolError(
            f"{name} holds a number that is not finite, or is too large; repair the rig or its animation"
        )
    return value


def json_field(fields: dict[str, Any], name: str, kind: type, holding: type | None = None) -> Any:
    """Return the required field `name`, validated as the JSON type `kind`."""
    value = fields.get(name)
    if not isinstance(value, (int, float) if kind is float else kind) or isinstance(value, bool) != (kind is bool):
        raise ProtocolError(f"{name} must be a {kind.__name__}; see docs/protocol.md")
    if isinstance(value, int) and abs(value) >= 2**63:
        raise ProtocolError(f"{name} must fit 64 bits; see docs/protocol.md")
    items: Any = value.values() if isinstance(value, dict) else value
    if holding and not all(isinstance(item, holding) for item in items):
        raise ProtocolError(f"{name} must hold only {holding.__name__} values; see docs/protocol.md")
    return value
