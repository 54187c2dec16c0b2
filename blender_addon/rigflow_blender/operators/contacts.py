"""The operators of the Contacts section."""

import bpy

from rigflow_protocol.contacts import POINTS

from ..properties.contacts import get_take_contacts, pop_contact_warning
from ..properties.scope import ScopeOption
from ..properties.settings import CleanSettings, RangeSettings
from ..steps import JobError, Steps
from ..workflows.clean import TakeOptions, clean_take
from ..workflows.clean_again import clean_again
from ..workflows.inspect_rig import inspect_rig
from .base import ArmatureOperator, JobOperator
from .panel_settings import PanelSettingsOperator


class LockFeet(ScopeOption, RangeSettings, PanelSettingsOperator):
    """Lock planted heels, toes, hands and knees exactly. The result is a new action"""

    bl_idname = "rigflow.lock_feet"
    bl_label = "Lock Feet"

    def run_job(self, context: bpy.types.Context, rig: bpy.types.Object) -> Steps[str]:
        return clean_take(context.scene, rig, TakeOptions(frames=self.get_frame_range(), job="lock"))


class CleanAgain(CleanSettings, PanelSettingsOperator):
    """Clean the original once more, with your contacts. Outside the selected bones and frame range, the result stays"""

    bl_idname = "rigflow.clean_again"
    bl_label = "Clean Again"

    def run_job(self, context: bpy.types.Context, rig: bpy.types.Object) -> Steps[str]:
        return clean_again(context.scene, rig, self.get_clean_options(rig))


class FindContacts(JobOperator):
    """List the contacts without changing the motion. Those that you edited stay"""

    bl_idname = "rigflow.find_contacts"
    bl_label = "Find"

    def run_job(self, context: bpy.types.Context, rig: bpy.types.Object) -> Steps[str]:
        yield from inspect_rig(context.scene, rig)
        return pop_contact_warning(rig)


class AddContact(ArmatureOperator):
    """Plant a heel, toe, hand or knee from the current frame on"""

    bl_idname = "rigflow.add_contact"
    bl_label = "Add"

    joint: bpy.props.EnumProperty(name="Point", items=[(joint, label, "") for joint, label in POINTS.items()])
    length: bpy.props.IntProperty(name="Frames", default=10, min=2)

    def apply_to_rig(self, context: bpy.types.Context, rig: bpy.types.Object) -> None:
        take, frame = get_take_contacts(rig, create=True), context.scene.frame_current
        take.add_row(self.joint, frame, frame + self.length - 1, by_user=True)
        take.active = len(take.rows) - 1


class RevertContact(ArmatureOperator):
    """Revert your edit of this contact"""

    bl_idname = "rigflow.forget_contact"
    bl_label = "Revert the Edit"

    index: bpy.props.IntProperty(min=0)

    def apply_to_rig(self, context: bpy.types.Context, rig: bpy.types.Object) -> None:
        rows = get_take_contacts(rig, create=True).rows
        if self.index >= len(rows):
            raise JobError(f"there is no contact with index={self.index}; choose one from the list")
        row = rows[self.index]
        if row.found_last < row.found_first:  # the user added it
            rows.remove(self.index)
        else:
            row.first, row.last, row.planted, row.by_user = row.found_first, row.found_last, True, False
