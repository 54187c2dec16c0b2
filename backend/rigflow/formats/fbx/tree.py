"""The tree of elements that both encodings of FBX hold."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

MAX_DEPTH = 32


class Element:
    """Its values are decoded on first use, and it is written back from `encoded` until they are replaced.

    In new values, an int is 32 bits, a numpy.int64 is 64 bits, and an array has its dtype.
    """

    def __init__(self, name: str, *values: Any, children: "list[Element] | None" = None) -> None:
        self.name, self.children = name, children  # None if it has no block, which differs from an empty block
        self.encoded: Any = None
        self.closing = ""  # in ASCII, the text that ends the block
        self.decode: Callable[[Any], list[Any]] = lambda _: list(values)

    @cached_property
    def values(self) -> list[Any]:
        return self.decode(self.encoded)

    def set_values(self, *values: Any) -> None:
        self.values, self.encoded = list(values), None

    def find_all(self, name: str) -> Iterator["Element"]:
        return (child for child in self.children or () if child.name == name)

    def find(self, name: str) -> "Element":
        """Return the first child called `name`, or else an element with no values."""
        return next(self.find_all(name), None) or Element(name)

    def require(self, name: str) -> "Element":
        """Return the first child called `name`, which is added if there is none."""
        return next(self.find_all(name), None) or self.append(Element(name))

    def append(self, child: "Element") -> "Element":
        self.children = self.children or []
        self.children.append(child)
        return child

    def read_properties(self) -> dict[str, list[Any]]:
        """Return the values of its property list, without their types and flags."""
        return {item.values[0]: item.values[4:] for item in self.find("Properties70").find_all("P")}

    def set_property(self, name: str, kind: tuple[str, str, str], *values: Any) -> None:
        """Set a property. `kind` is its type, label and flags."""
        items = self.require("Properties70")
        item = next((item for item in items.find_all("P") if item.values[0] == name), None)
        (item or items.append(Element("P"))).set_values(name, *kind, *values)


@dataclass(frozen=True, eq=False)
class Tree:
    root: Element
    version: int
    is_binary: bool
    footer_id: bytes = field(default=b"", repr=False)

    def join_name(self, name: str, kind: str) -> str:
        return f"{name}\0\1{kind}" if self.is_binary else f"{kind}::{name}"

    def get_name(self, element: Element) -> str:
        """Return the name of an object, without its class."""
        text = element.values[1]
        return text.partition("\0\1")[0] if self.is_binary else text.split("::", 1)[-1]
