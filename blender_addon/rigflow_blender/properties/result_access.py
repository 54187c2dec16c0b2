"""The part of `Object.rigflow` that records a new result, and gives access to the result of what the rig plays."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import bpy

from ..scene.actions import ActiveAction, activate_temporarily, get_active_action, set_active_action
from ..scene.key_sources import KeySource, get_key_source
from .contacts import find_contacts_index, get_take_contacts, transfer_contacts
from .lookup import get_result
from .migration import migrate_rig
from .overridable import PointerProperty, prepare_override

# These jobs keep the take's timing and placement, so their result can be blended with what they started from.
_BLENDABLE_JOBS = ("clean", "lock", "fill", "fix", "reduce")


class ResultAccess:
    last_result: PointerProperty(type=bpy.types.Action)
    ghost: PointerProperty(type=bpy.types.Object)

    if TYPE_CHECKING:
        id_data: bpy.types.Object

    def get_result(self) -> Any:
        """Return the `ResultState` of the active action, or of its result, or None."""
        return get_result(self.id_data)

    @property
    def original(self) -> ActiveAction:
        return result.original.load() if (result := self.get_result()) else ActiveAction(None)

    @property
    def cleaned(self) -> ActiveAction:
        return result.load() if (result := self.get_result()) else ActiveAction(None)

    @property
    def findings(self) -> Any:
        return getattr(self.get_result(), "findings", ())

    @property
    def finding(self) -> int:
        return getattr(self.get_result(), "finding", -1)

    @finding.setter
    def finding(self, index: int) -> None:
        self.get_result().finding = index

    @property
    def notes(self) -> str:
        return getattr(self.get_result(), "notes", "")

    def store_faults(self, faults: list[dict[str, Any]], times: Sequence[float], notes: Sequence[str] = ()) -> None:
        if result := self.get_result():
            result.store_faults(faults, times, notes)

    def follow_keys(self) -> None:
        """Bring the stored frame numbers up to date with the keys that the rig plays."""
        prepare_override(self.id_data)
        migrate_rig(self.id_data)
        if get_take_contacts(self.id_data):
            get_take_contacts(self.id_data, create=True)
        if (result := self.get_result()) and result.id_data.is_editable:
            result.follow_keys()

    def select_result(self, result: Any) -> None:
        """Make `result` the one that its original flips to, and that the ghost is compared with."""
        self.last_result = result.id_data
        if self.ghost:
            set_active_action(self.ghost, result.original.load())

    def store_result(self, source: ActiveAction, source_result: Any, job: str) -> None:
        """Record the active action, a copy of `source`, as the result of `job`. `source_result` is the source's."""
        rig, active = self.id_data, get_active_action(self.id_data)
        with activate_temporarily(rig, source):
            contacts_index, source_keys = find_contacts_index(rig, source.action, source_result), get_key_source(rig)
        result = active.action.rigflow
        if not result.job:  # a second job keeps the first original
            result.original.store(source)
        if job in _BLENDABLE_JOBS and not result.has_base:
            result.base.store(source)
            result.store_anchors("original", source_keys)
        result.has_base = job in _BLENDABLE_JOBS
        result.job, result.slot = job, active.slot
        result.serial = 1 + max(action.rigflow.serial for action in bpy.data.actions)
        result.property_unset("delivery")
        result.property_unset("quality_after")
        result.discard_corrections()
        if not result.has_base:
            result.store_faults([], [])
        result.store_anchors("result", KeySource(active.action, active.slot))
        if contacts_index is not None:
            transfer_contacts(rig, contacts_index, result)
        self.select_result(result)
