"""The objects of an FBX file and the connections between them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from rigflow.errors import RigFlowError
from rigflow.formats.fbx import binary, text
from rigflow.formats.fbx.tree import Element
from rigflow.formats.text import decode_text

_TICKS_PER_SECOND, _NEW_TICKS_PER_SECOND = 46_186_158_000, 141_120_000
_CLASSES = {
    "AnimationStack": "AnimStack",
    "AnimationLayer": "AnimLayer",
    "AnimationCurveNode": "AnimCurveNode",
    "AnimationCurve": "AnimCurve",
}
ROOT_ID = 0


class Scene:
    """A mutable parse of `data`. Objects are known by their ids."""

    def __init__(self, data: bytes) -> None:
        self.tree = binary.parse_tree(data) if data.startswith(binary.MAGIC) else text.parse_tree(decode_text(data))
        if self.tree.version < 7000:
            raise RigFlowError(
                f"it is FBX {self.tree.version / 1000:g}, from before 2011; export it as FBX 2011 or later"
            )
        self.root = root = self.tree.root
        self.objects = {int(item.values[0]): item for item in root.find("Objects").children or () if item.values}
        self._sources, self._targets = defaultdict[int, list[Element]](list), defaultdict[int, list[Element]](list)
        for connection in root.find("Connections").find_all("C"):
            self._index_connection(connection)
        self._templates = {
            item.values[0]: item.find("PropertyTemplate").read_properties()
            for item in root.find("Definitions").find_all("ObjectType")
        }
        has_new_ticks = root.find("FBXHeaderExtension").find("OtherFlags").find("TCDefinition").values == [0]
        self.ticks_per_second = (
            _NEW_TICKS_PER_SECOND if has_new_ticks or self.tree.version >= 8000 else _TICKS_PER_SECOND
        )
        self._last_id = 1_000_000

    def list_objects(self, kind: str) -> list[int]:
        return [key for key, item in self.objects.items() if item.name == kind]

    def get_name(self, key: int) -> str:
        return self.tree.get_name(self.objects[key])

    def read_properties(self, key: int) -> dict[str, list[Any]]:
        """Return the object's properties, with the defaults of its kind."""
        return self._templates.get(self.objects[key].name, {}) | self.objects[key].read_properties()

    def list_sources(self, key: int, kind: str) -> Iterator[tuple[int, str]]:
        """Yield the objects of one `kind` that are connected to `key`, each with its property there, or ""."""
        return self._filter_connections(self._sources[key], 1, kind)

    def list_targets(self, key: int, kind: str | None = None) -> Iterator[tuple[int, str]]:
        return self._filter_connections(self._targets[key], 2, kind)

    def add_object(self, kind: str, name: str, subtype: str = "") -> int:
        while self._last_id in self.objects:
            self._last_id += 1
        element = Element(
            kind, np.int64(self._last_id), self.tree.join_name(name, _CLASSES.get(kind, kind)), subtype, children=[]
        )
        self.objects[self._last_id] = self.root.require("Objects").append(element)
        return self._last_id

    def connect(self, source: int, target: int, name: str = "") -> None:
        values = ["OP" if name else "OO", np.int64(source), np.int64(target), name][: 3 + bool(name)]
        self._index_connection(self.root.require("Connections").append(Element("C", *values)))

    def reconnect(self, old: tuple[int, int], new: tuple[int, int], name: str = "") -> None:
        """Replace the connection between the source and target `old`, at the property `name`, by one between `new`."""
        for connection in self._targets[old[0]]:
            if connection.values[2] == old[1] and "".join(connection.values[3:]) == name:
                self._targets[old[0]].remove(connection)
                self._sources[old[1]].remove(connection)
                connection.set_values(connection.values[0], *map(np.int64, new), *connection.values[3:])
                return self._index_connection(connection)
        return self.connect(*new, name)

    def remove_objects(self, keys: Iterable[int]) -> None:
        removed = set[Element]()
        for key in keys:
            removed |= {self.objects.pop(key), *self._sources[key], *self._targets[key]}
        for section in (self.root.find("Objects"), self.root.find("Connections")):
            section.children = [child for child in section.children or () if child not in removed]

    def encode(self, old_counts: Counter[str]) -> bytes:
        """Return the file. `old_counts` is what `count_objects` returned before any change."""
        definitions, changes = self.root.find("Definitions"), self.count_objects()
        changes.subtract(old_counts)
        for kind, change in changes.items():
            if change:
                item = next((item for item in definitions.find_all("ObjectType") if item.values == [kind]), None)
                for parent in (item or definitions.append(Element("ObjectType", kind)), definitions):
                    parent.require("Count").set_values(sum(parent.find("Count").values) + change)
        return (binary if self.tree.is_binary else text).encode_tree(self.tree)

    def count_objects(self) -> Counter[str]:
        return Counter(item.name for item in self.objects.values())

    def _index_connection(self, connection: Element) -> None:
        if connection.values[0] in ("OO", "OP"):
            self._targets[int(connection.values[1])].append(connection)
            self._sources[int(connection.values[2])].append(connection)

    def _filter_connections(self, connections: list[Element], end: int, kind: str | None) -> Iterator[tuple[int, str]]:
        for connection in connections:
            if (key := int(connection.values[end])) in self.objects and kind in (None, self.objects[key].name):
                yield key, "".join(connection.values[3:])
