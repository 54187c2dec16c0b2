"""ASCII FBX. An element is `Name: value, value { children }`, and an array is `*3 { a: 1,2,3 }`."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from rigflow.errors import RigFlowError
from rigflow.formats.fbx.tree import MAX_DEPTH, Element, Tree

_SPACE = r"(?:\s++|;[^\n]*+)*+"
_VALUE = r'"[^"]*+"|\*\d++\s*+\{[^}]*+\}|[^\s,{}";:]++(?!:)'
_STATEMENT = re.compile(
    rf"{_SPACE}(?:(?P<close>\}})|(?P<name>[\w|.-]++):[ \t]*+(?P<values>(?:{_VALUE})?+(?:\s*+,\s*+(?:{_VALUE})?+)*+)"
    rf"(?P<open>{_SPACE}\{{)?)"
)
_VALUES, _INTEGER = re.compile(_VALUE), re.compile(r"[-+]?\d+")
_WINDOWS_NAN = re.compile(r"-?(1\.#[A-Z]+\d*|nan\(\w+\))")


def parse_tree(text: str) -> Tree:
    root = Element("", children=[])
    stack, position = [root], 0
    while (match := _STATEMENT.match(text, position)) and len(stack) <= MAX_DEPTH:
        if match["name"]:
            element = stack[-1].append(Element(match["name"], children=[] if match["open"] else None))
            element.encoded, element.decode = match, _decode_values
            stack += [element] if match["open"] else []
        elif len(stack) > 1:
            stack.pop().closing = match[0]
        else:
            break
        position = match.end()
    root.closing = text[position:]
    if not (version := root.find("FBXHeaderExtension").find("FBXVersion").values):
        raise RigFlowError("it has no FBX header; give an FBX file")
    if remainder := re.sub(f"^{_SPACE}", "", root.closing):
        line = text.count("\n", 0, len(text) - len(remainder)) + 1
        raise RigFlowError(f"line {line} ({remainder.splitlines()[0][:40]!r}) is not valid FBX; export it again")
    if len(stack) > 1:
        raise RigFlowError("it is cut short; copy or export it again")
    return Tree(root, int(version[0]), False)


def encode_tree(tree: Tree) -> bytes:
    return ("".join(_format_children(tree.root, "\n")) + tree.root.closing).encode(errors="surrogateescape")


def _format_children(parent: Element, indent: str) -> Iterator[str]:
    for element in parent.children or ():
        if element.encoded and bool(element.encoded["open"]) == (element.children is not None):
            yield element.encoded[0]
        else:
            values = ", ".join(_format_value(value, indent) for value in element.values)
            yield f"{indent}{element.name}: {values}{'' if element.children is None else ' {'}"
        if element.children is not None:
            yield from _format_children(element, indent + "\t")
            yield element.closing or indent + "}"


def _format_value(value: Any, indent: str) -> str:
    if isinstance(value, np.ndarray):
        numbers = ",".join(map("{:.9g}".format if value.dtype == np.float32 else str, value.ravel().tolist()))
        return f"*{value.size} {{{indent}\ta: {numbers}{indent}}}"
    return '"' + value.replace('"', "&quot;") + '"' if isinstance(value, str) else str(value)


def _decode_values(match: re.Match[str]) -> list[Any]:
    return [_decode_value(token) for token in _VALUES.findall(match["values"])]


def _decode_value(token: str) -> Any:
    if token.startswith('"'):
        return token[1:-1].replace("&quot;", '"')
    token = _WINDOWS_NAN.sub("nan", token) if "#" in token or "(" in token else token
    if token.startswith("*"):
        numbers = token[:-1].partition("a:")[2]
        return np.array(numbers.replace(",", " ").split(), float if re.search("[.a-zA-Z]", numbers) else np.int64)
    try:
        return int(token) if _INTEGER.fullmatch(token) else float(token)
    except ValueError:  # a bare word, such as Y or T
        return token
