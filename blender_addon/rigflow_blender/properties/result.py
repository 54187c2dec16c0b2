"""`Action.rigflow`: a result's original, settings, findings and corrections, and how it was delivered."""

from collections.abc import Sequence
from typing import Any

import bpy
import numpy as np
from bpy.props import (
    BoolProperty,
    CollectionProperty,
    EnumProperty,
    FloatProperty,
    IntProperty,
    PointerProperty,
    StringProperty,
)

from ..scene.actions import ActiveAction
from ..scene.key_sources import KeySource
from ..steps import JobError
from .anchors import Anchored, retime_ranges
from .corrections import apply_corrections
from .limbs import LIMB_ITEMS
from .lookup import find_rig
from .settings import CleanSettings


def track_pointers(action: bpy.types.Action) -> None:
    """Blender 5.0 clears an action's pointer to a deleted data-block only if the action has custom properties."""
    action.id_properties_ensure()


class StoredAction(bpy.types.PropertyGroup):
    action: PointerProperty(type=bpy.types.Action)
    slot: StringProperty()
    blend: StringProperty(default="REPLACE")
    influence: FloatProperty(default=1.0)

    def store(self, active: ActiveAction) -> None:
        track_pointers(self.id_data)
        self.action, self.slot, self.blend, self.influence = active.action, active.slot, active.blend, active.influence

    def load(self) -> ActiveAction:
        return ActiveAction(self.action, self.slot, self.blend, self.influence)


def _on_correction_edited(row: Any, context: bpy.types.Context) -> None:
    result = row.id_data.rigflow
    if rig := find_rig(context, result):
        try:
            apply_corrections(context.scene, rig, result)
            result.correction_error = ""
        except JobError as error:  # an update function cannot report, so the panel shows it
            result.correction_error = str(error)


class Finding(bpy.types.PropertyGroup):
    """One repaired fault. `name` is the bone's name."""

    kind: StringProperty()
    first: FloatProperty()  # scene frames, inclusive
    last: FloatProperty()
    size: FloatProperty()
    unit: StringProperty()
    rejected: BoolProperty(
        name="Reject",
        description="Restore the original's motion of this bone on these frames",
        update=_on_correction_edited,
    )


def _define_frame(name: str) -> Any:
    return FloatProperty(name=name, step=100, precision=0, update=_on_correction_edited)


class StrengthRow(bpy.types.PropertyGroup):
    """How much of the result some bones keep on some frames. A later row overrides an earlier one."""

    limb: EnumProperty(name="Limb", items=LIMB_ITEMS, update=_on_correction_edited)
    bones: StringProperty(default="[]")  # a JSON list of names, for the limb BONES
    strength: FloatProperty(
        name="Strength",
        description="1 is the result and 0 the original. From 0.25 up, findings stay repaired in full",
        default=1,
        min=0,
        max=1,
        subtype="FACTOR",
        update=_on_correction_edited,
    )
    use_range: BoolProperty(name="Frame Range", description="Apply to these frames only", update=_on_correction_edited)
    first: _define_frame("Start")
    last: _define_frame("End")


class BoneSamples(bpy.types.PropertyGroup):
    """The ID properties "base", "solved" and "applied": the bone `name`'s channels at the result's "times"."""


class ResultSettings(CleanSettings, bpy.types.PropertyGroup):
    """The settings with which a result was last cleaned."""

    is_set: BoolProperty()

    def store(self, options: Any) -> None:
        """Store the fields of the `TakeOptions` `options`."""
        self.is_set, self.strength, self.smooth_others = True, options.strength, options.smooth_others
        self.fingers = options.fingers
        self.use_range, self.selected_only = bool(options.frames), options.bones is not None
        if options.frames:
            self.frame_start, self.frame_end = map(round, options.frames)


class Delivery(bpy.types.PropertyGroup):
    kind: StringProperty()  # "ACCEPTED", "LAYER", or "" if this action is neither
    result: PointerProperty(type=bpy.types.Action)  # the result that this action was made from, if it is not one itself
    replaced: PointerProperty(type=StoredAction)  # the action that had its name, or that was pushed down below it
    former_name: StringProperty()


def _jump_to_finding(result: Any, context: bpy.types.Context) -> None:
    if 0 <= result.finding < len(result.findings):
        finding, rig = result.findings[result.finding], find_rig(context, result)
        context.scene.frame_set(int(0.5 * (finding.first + finding.last) + 0.5))
        if rig and (bone := rig.data.bones.get(finding.name)):
            rig.data.bones.active = bone


class ResultState(Anchored, bpy.types.PropertyGroup):
    job: StringProperty()  # "" if the action is no result
    serial: IntProperty()  # increases with each result in the file
    slot: StringProperty()
    original: PointerProperty(type=StoredAction)
    base: PointerProperty(type=StoredAction)  # what a strength of 0 restores
    has_base: BoolProperty()
    settings: PointerProperty(type=ResultSettings)
    notes: StringProperty()  # decisions that apply to the entire take, one sentence per line
    quality: StringProperty()  # the original's figures and the result's, each a JSON object
    quality_after: StringProperty()
    findings: CollectionProperty(type=Finding)
    finding: IntProperty(
        name="Fault", description="Click a fault to go to its frame and bone", default=-1, update=_jump_to_finding
    )
    strengths: CollectionProperty(type=StrengthRow)
    samples: CollectionProperty(type=BoneSamples)
    correction_error: StringProperty()
    delivery: PointerProperty(type=Delivery)

    @classmethod
    def register(cls) -> None:
        bpy.types.Action.rigflow = PointerProperty(type=cls)

    @classmethod
    def unregister(cls) -> None:
        del bpy.types.Action.rigflow

    def load(self) -> ActiveAction:
        return ActiveAction(self.id_data, self.slot)

    def add_finding(self, values: Any) -> None:
        """Append a finding with the properties of the mapping `values`, without calling update functions."""
        row = self.findings.add()
        for name, value in values.items():
            row[name] = value

    def store_faults(self, faults: list[dict[str, Any]], times: Sequence[float], notes: Sequence[str] = ()) -> None:
        self.notes, self.finding = "\n".join(notes), -1
        self.findings.clear()
        for fault in faults:
            frames = {"first": float(times[fault["start"]]), "last": float(times[fault["stop"] - 1])}
            self.add_finding(
                {"name": fault["bone"], "kind": fault["kind"], "size": float(fault["size"]), "unit": fault["unit"]}
                | frames
            )

    def discard_corrections(self) -> None:
        """Remove the rows and the rejected findings. Their effect stays in the keys."""
        self.strengths.clear()
        self.samples.clear()
        self.pop("times", None)
        self.finding, self.correction_error = -1, ""
        for index in reversed([index for index, finding in enumerate(self.findings) if finding.rejected]):
            self.findings.remove(index)

    def follow_keys(self) -> None:
        """Move the findings and the corrections as the keys were moved, or drop them with a note."""
        source = KeySource(self.id_data, self.slot)
        if (time_map := self.match_keys("result", source)) is None:
            self.discard_corrections()
            self.store_faults([], [], ["The keys were rearranged, so the findings and strengths were dropped."])
            self.has_base = False
        elif not time_map.is_identity:
            self.retime_anchors(time_map)
            retime_ranges(self.findings, time_map)
            retime_ranges(self.strengths, time_map)
            if "times" in self:
                self["times"] = time_map.apply(np.array(self["times"]))
        self.store_anchors("result", source)


CLASSES = (StoredAction, Finding, StrengthRow, BoneSamples, ResultSettings, Delivery, ResultState)
