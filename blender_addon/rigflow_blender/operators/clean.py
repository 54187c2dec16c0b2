"""Clean Motion, the operators that review and deliver its result, and starting or stopping the backend."""

import bpy
from bpy.props import EnumProperty, FloatProperty, IntProperty, IntVectorProperty

from ..backend.process import BACKEND
from ..properties.limbs import LIMB_ITEMS
from ..properties.preferences import get_backend_preferences
from ..properties.scope import ScopeOption
from ..properties.settings import CleanSettings
from ..scene import actions, ghost
from ..steps import JobError, Steps
from ..workflows.accept import accept_result, restore_original
from ..workflows.additive_layer import write_layer
from ..workflows.clean import clean_take
from ..workflows.inspect_rig import inspect_rig
from ..workflows.review import add_strength, remove_strength, require_result
from .base import ArmatureOperator, JobOperator
from .feedback import report_error
from .panel_settings import PanelSettingsOperator


class CleanMotion(ScopeOption, CleanSettings, PanelSettingsOperator):
    """Remove jitter, pops, flips, frozen limbs and drift. The result is a new action, and the original is kept"""

    bl_idname = "rigflow.clean_motion"
    bl_label = "Clean Motion"

    def run_job(self, context: bpy.types.Context, rig: bpy.types.Object) -> Steps[str]:
        return clean_take(context.scene, rig, self.get_clean_options(rig))


class FlipAction(ArmatureOperator):
    """Flip between the original action and the cleaned one"""

    bl_idname = "rigflow.flip"
    bl_label = "Flip Original and Cleaned"

    show: EnumProperty(
        items=[("OTHER", "Other", "Whichever is not active"), ("ORIGINAL", "Original", ""), ("CLEANED", "Cleaned", "")],
        options={"SKIP_SAVE"},
    )

    def apply_to_rig(self, context: bpy.types.Context, rig: bpy.types.Object) -> None:
        result = require_result(rig)
        use_original = self.show == "ORIGINAL" or (self.show == "OTHER" and actions.is_cleaned_active(rig))
        rig.rigflow.select_result(result)
        actions.set_active_action(rig, (result.original if use_original else result).load())
        rig.rigflow.follow_keys()


class ToggleGhost(ArmatureOperator):
    """Add or remove a wireframe copy of the rig that plays the original"""

    bl_idname = "rigflow.toggle_ghost"
    bl_label = "Ghost of the Original"

    def apply_to_rig(self, context: bpy.types.Context, rig: bpy.types.Object) -> None:
        if rig.rigflow.ghost:
            ghost.remove_ghost(rig)
        else:
            require_result(rig)
            ghost.add_ghost(context.scene, rig)


class MeasureQuality(JobOperator):
    """Measure the noise, foot slide and faults of what the rig plays, without changing it"""

    bl_idname = "rigflow.measure_quality"
    bl_label = "Measure"

    def run_job(self, context: bpy.types.Context, rig: bpy.types.Object) -> Steps[str]:
        yield from inspect_rig(context.scene, rig)
        return ""


class AddStrength(ArmatureOperator):
    """Set how much of the result a limb keeps, on all frames or on a range. Nothing else changes"""

    bl_idname = "rigflow.add_strength"
    bl_label = "Adjust a Limb"

    limb: EnumProperty(name="Limb", items=LIMB_ITEMS)
    strength: FloatProperty(name="Strength", default=1, min=0, max=1, options={"SKIP_SAVE"})
    frames: IntVectorProperty(name="Frames", description="The first and the last; if not set, all", size=2)

    def apply_to_rig(self, context: bpy.types.Context, rig: bpy.types.Object) -> None:
        frames = tuple(self.frames) if self.properties.is_property_set("frames", ghost=False) else None
        add_strength(context.scene, rig, self.limb, self.strength, frames)


class RemoveStrength(ArmatureOperator):
    """Remove this row and its effect"""

    bl_idname = "rigflow.remove_strength"
    bl_label = "Remove"

    index: IntProperty(min=0)

    def apply_to_rig(self, context: bpy.types.Context, rig: bpy.types.Object) -> None:
        remove_strength(context.scene, rig, self.index)


class AcceptResult(ScopeOption, JobOperator):
    """Give the result the original's name and its position in the NLA. The original is kept"""

    bl_idname = "rigflow.accept_result"
    bl_label = "Accept"

    def needs_backend(self) -> bool:
        return False

    def run_job(self, context: bpy.types.Context, rig: bpy.types.Object) -> Steps[str]:
        return accept_result(context.scene, rig)


class WriteLayer(JobOperator):
    """Play the untouched take, with the correction above it as an additive NLA strip whose influence can be keyed"""

    bl_idname = "rigflow.write_layer"
    bl_label = "Write as a Layer"

    def needs_backend(self) -> bool:
        return False

    def run_job(self, context: bpy.types.Context, rig: bpy.types.Object) -> Steps[str]:
        return write_layer(context.scene, rig)


class RestoreOriginal(ArmatureOperator):
    """Revert Accept or Write as a Layer, and play the original under its own name. The result is kept"""

    bl_idname = "rigflow.restore_original"
    bl_label = "Restore the Original"

    def apply_to_rig(self, context: bpy.types.Context, rig: bpy.types.Object) -> None:
        restore_original(rig)


class ToggleBackend(bpy.types.Operator):
    """Start the backend now, or stop it to free its memory. Clean Motion starts it when it is needed"""

    bl_idname = "rigflow.toggle_backend"
    bl_label = "Start or Stop the Backend"

    def execute(self, context: bpy.types.Context) -> set[str]:
        try:
            if BACKEND.is_running:
                BACKEND.stop()
            else:
                BACKEND.start(*get_backend_preferences(context))
        except JobError as error:
            return report_error(self, error)
        return {"FINISHED"}
