"""Parse a request's fields into a dataclass, by its annotations."""

from collections.abc import Mapping, Sequence
from dataclasses import MISSING
from types import NoneType, UnionType
from typing import Any, TypeVar, get_args, get_origin

import numpy as np

from rigflow_protocol.contacts import Contact, unpack
from rigflow_protocol.messages import ProtocolError, array_field, json_field

Fields = dict[str, Any]
Request = TypeVar("Request")


def parse_fields(kind: type[Request], fields: Fields, sizes: Mapping[str, int] = {}, **known: Any) -> Request:
    """Return the dataclass `kind`, with `known` values and the rest from `fields`. Raise ProtocolError on a bad one.

    An array is `Annotated[np.ndarray, *shape]`. A dimension is a number, None for any length, or a key of `sizes`.
    """
    values = {
        name: _parse_field(fields, name, field.type, sizes)
        for name, field in vars(kind)["__dataclass_fields__"].items()
        if name not in known and (fields.get(name) is not None or field.default is field.default_factory is MISSING)
    }
    return kind(**values, **known)


def _parse_field(fields: Fields, name: str, annotation: Any, sizes: Mapping[str, int]) -> Any:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is UnionType:
        return _parse_field(fields, name, next(option for option in arguments if option is not NoneType), sizes)
    if annotation == Sequence[Contact]:
        return unpack(array_field(fields, name, None, 4))
    if arguments[:1] == (np.ndarray,):
        return array_field(fields, name, *(sizes.get(size, size) for size in arguments[1:]))
    if origin not in (tuple, Sequence):
        return json_field(fields, name, origin or annotation, holding=arguments[1] if arguments else None)
    length = len(arguments) if origin is tuple else None
    if isinstance(fields.get(name), np.ndarray) and arguments[0] in (int, float):
        return tuple(array_field(fields, name, length).astype(arguments[0]).tolist())
    if length not in (None, len(items := json_field(fields, name, list, holding=arguments[0]))):
        raise ProtocolError(f"{name} must hold {length} values, not {len(items)}; see docs/protocol.md")
    return tuple(items)
