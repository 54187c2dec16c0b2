"""Each action's stored contacts: the detected ones, and the user's edits, which later detections preserve."""

from typing import Any

import bpy
import numpy as np

from rigflow_protocol.contacts import Contact, pack, unpack

from ..scene.actions import get_active_action, is_cleaned_active
from ..scene.key_matching import TimeMap
from ..scene.key_sources import KeySource, get_key_source
from .anchors import Anchored, retime_ranges
from .lookup import get_delivered_action, get_result
from .overridable import BoolProperty, CollectionProperty, FloatProperty, IntProperty, PointerProperty, StringProperty

_MATCH_MARGIN = 2  # frames by which a detected contact may exceed an edited one, and still count as the same


def _on_row_edited(row: Any, context: bpy.types.Context) -> None:
    row.by_user = True


class ContactRow(bpy.types.PropertyGroup):
    """`name` is the joint's name. Times are scene frames, inclusive."""

    first: FloatProperty(
        name="Start", description="The contact's first frame", step=100, precision=0, update=_on_row_edited
    )
    last: FloatProperty(
        name="End", description="The contact's last frame", step=100, precision=0, update=_on_row_edited
    )
    planted: BoolProperty(
        name="Planted", description="Lock the point. Turn it off to keep a slide", default=True, update=_on_row_edited
    )
    by_user: BoolProperty()
    found_first: FloatProperty()  # the detected range; frames that the user trims from it are free to slide
    found_last: FloatProperty(default=-1)


def _jump_to_contact(take: Any, context: bpy.types.Context) -> None:
    if 0 <= take.active < len(take.rows):
        row = take.rows[take.active]
        if not row.first <= context.scene.frame_current <= row.last:
            context.scene.frame_set(int(row.first + 0.5))


class TakeContacts(Anchored, bpy.types.PropertyGroup):
    """Stored on the rig, because an action that is linked from a library cannot store anything."""

    action: PointerProperty(type=bpy.types.Action)  # None for the NLA
    has_action: BoolProperty()  # distinguishes a deleted action from the NLA
    is_override_data: BoolProperty()  # a library override added it
    warning: StringProperty()  # why the rows were dropped, until a job has reported it
    rows: CollectionProperty(type=ContactRow)
    active: IntProperty(name="Contact", description="Click a contact to go to it", default=-1, update=_jump_to_contact)

    def add_row(self, joint: str, first: float, last: float, by_user: bool) -> None:
        row = self.rows.add()
        row.name, row.first, row.last, row.by_user = joint, first, last, by_user
        if not by_user:
            row.found_first, row.found_last = first, last

    def read_column(self, name: str) -> np.ndarray:
        values = np.empty(len(self.rows), bool if name in ("planted", "by_user") else np.float32)
        self.rows.foreach_get(name, values)
        return values

    def is_editable(self) -> bool:
        """Return False for a library's contacts, from which an override cannot remove rows."""
        return self.is_override_data or not self.id_data.override_library

    def retime(self, time_map: TimeMap) -> None:
        self.retime_anchors(time_map)
        retime_ranges(self.rows, time_map)
        retime_ranges(self.rows, time_map, ("found_first", "found_last"))

    def follow_keys(self, role: str, source: KeySource) -> None:
        """Move the rows as the keys of `source` were moved, or drop them with a warning."""
        if (time_map := self.match_keys(role, source)) is None:
            if self.rows:
                self.warning = f"the keys of {source.action.name!r} were rearranged, so its contacts were dropped"
            self.rows.clear()
            self.anchors.clear()
        elif not time_map.is_identity:
            self.retime(time_map)
        self.store_anchors(role, source)


def get_take_contacts(rig: bpy.types.Object, create: bool = False) -> Any:
    """Return the `TakeContacts` of what the rig plays, or None. With `create`, they exist, and match the keys."""
    index = find_contacts_index(rig, get_active_action(rig).action, get_result(rig))
    if not create:
        return None if index is None else rig.rigflow.contacts[index]
    if index is None:
        take = _add_take(rig, get_active_action(rig).action)
        take.copy_anchors(take.action.rigflow.anchors if is_cleaned_active(rig) else ())
    elif not (take := rig.rigflow.contacts[index]).is_editable():
        take = copy_contacts(rig, index)
    if is_cleaned_active(rig):
        take.follow_keys("result", KeySource(take.action, get_active_action(rig).slot))
    elif source := get_key_source(rig):
        take.follow_keys("result" if source.action == take.action and take.action.rigflow.job else "original", source)
    return take


def find_contacts_index(rig: bpy.types.Object, action: bpy.types.Action | None, result: Any) -> int | None:
    """Return the index of `action`'s contacts. An original uses those of its `result`, if their frames correspond."""
    indices = {take.action: i for i, take in enumerate(rig.rigflow.contacts) if take.action or not take.has_action}
    candidates = [action]
    if result and ((result.has_base and result.base.action == action) or get_delivered_action(rig)):
        candidates.insert(0, result.id_data)
    if not action and (source := get_key_source(rig)):
        candidates.append(source.action)  # it was pushed down
    return next((indices[candidate] for candidate in candidates if candidate in indices), None)


def transfer_contacts(rig: bpy.types.Object, index: int, result: Any) -> None:
    """Give the contacts at `index` to the new `result`. Their present action keeps a copy."""
    copy_contacts(rig, index)
    take, source = rig.rigflow.contacts[index], KeySource(result.id_data, result.slot)
    if not result.has_base:  # the job may have changed the timing, so compare the result with the keys before it
        is_from_result = bool(take.action and take.action.rigflow.job) and result.original.action != take.action
        take.follow_keys("result" if is_from_result else "original", source)
        take.warning = ""
        take.anchors.clear()
    take.action, take.has_action = result.id_data, True
    take.store_anchors("result", source)


def _add_take(rig: bpy.types.Object, action: bpy.types.Action | None) -> Any:
    take = rig.rigflow.contacts.add()
    take.action, take.has_action, take.is_override_data = action, bool(action), bool(rig.override_library)
    return take


def copy_contacts(rig: bpy.types.Object, index: int) -> Any:
    copy = _add_take(rig, rig.rigflow.contacts[index].action)
    take = rig.rigflow.contacts[index]  # adding an item invalidates references to the others
    for row in take.rows:
        new_row = copy.rows.add()
        for name, value in row.items():
            new_row[name] = value
    copy.copy_anchors(take.anchors)
    return copy


def pop_contact_warning(rig: bpy.types.Object) -> str:
    take = get_take_contacts(rig)
    warning = take.warning if take else ""
    if warning:
        take.warning = ""
    return warning


def pack_contact_edits(rig: bpy.types.Object, times: np.ndarray) -> np.ndarray:
    """Return the user's contacts as the request's `contacts` field, for a take that is sampled at `times`."""
    take = get_take_contacts(rig) and get_take_contacts(rig, create=True)
    rows = [row for row in getattr(take, "rows", ()) if row.by_user]
    frame_ranges = [(row.name, row.found_first, row.found_last, False) for row in rows]
    frame_ranges += [(row.name, *sorted((row.first, row.last)), row.planted) for row in rows]
    contacts = (
        Contact(joint, int(times.searchsorted(first - 1e-3)), int(times.searchsorted(last + 1e-3)), planted)
        for joint, first, last, planted in frame_ranges
    )
    return pack(contact for contact in contacts if contact.start < contact.stop)


def store_contacts(rig: bpy.types.Object, detected: np.ndarray, times: np.ndarray) -> None:
    """Replace the unedited rows by the `detected` contacts, except those that an edited row covers."""
    take = get_take_contacts(rig, create=True)
    for index in np.flatnonzero(~take.read_column("by_user"))[::-1].tolist():
        take.rows.remove(index)
    take.active = -1
    covered = [(row.name, row.first - _MATCH_MARGIN, row.last + _MATCH_MARGIN) for row in take.rows]
    for contact in unpack(detected):
        first, last = times[contact.start], times[contact.stop - 1]
        if not any(joint == contact.joint and start <= first and last <= end for joint, start, end in covered):
            take.add_row(contact.joint, first, last, by_user=False)
