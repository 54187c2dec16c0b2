"""The operators that rewrite keys: Reduce Keys, Fix Poses and Fill."""

import bpy

from ..properties.scope import ScopeOption
from ..properties.settings import FillSettings, FingerSettings, RangeSettings, ReduceSettings, SelectionSettings
from ..scene.selection import get_active_armature
from ..steps import Steps
from ..workflows.clean import TakeOptions, clean_take
from ..workflows.fix_poses import fix_poses
from ..workflows.reduce_keys import reduce_keys
from .panel_settings import PanelSettingsOperator


class _KeysOperator(PanelSettingsOperator):
    bl_options = {"REGISTER", "UNDO"}

    @classmethod
    def poll(cls, context: bpy.types.Context) -> bool:
        if not super().poll(context):
            return False
        animation = get_active_armature(context).animation_data
        cls.poll_message_set("The armature has no animation; key some poses, or import a take.")
        return bool(animation and (animation.action or animation.nla_tracks))


class ReduceKeys(ScopeOption, ReduceSettings, SelectionSettings, _KeysOperator):
    """Replace dense keys by few Bezier keys, within the tolerance. The result is a new action"""

    bl_idname = "rigflow.reduce_keys"
    bl_label = "Reduce Keys"

    def run_job(self, context: bpy.types.Context, rig: bpy.types.Object) -> Steps[str]:
        options = TakeOptions(frames=self.get_frame_range(), bones=self.get_bone_filter(rig))
        old_count, new_count = yield from reduce_keys(context.scene, rig, self.tolerance, self.whole_poses, options)
        self.report({"INFO"}, f"{old_count:,} keys became {new_count:,}.")
        return ""


class FixPoses(ScopeOption, FingerSettings, RangeSettings, _KeysOperator):
    """Find anatomically implausible key poses, and move each to the nearest natural one. The result is a new action"""

    bl_idname = "rigflow.fix_poses"
    bl_label = "Fix Poses"

    def run_job(self, context: bpy.types.Context, rig: bpy.types.Object) -> Steps[str]:
        return fix_poses(context.scene, rig, self.get_frame_range(), self.fingers)


class Fill(ScopeOption, FillSettings, SelectionSettings, _KeysOperator):
    """Regenerate the frame range or the selected bones or, with neither, in-between the keys, as a new action"""

    bl_idname = "rigflow.fill"
    bl_label = "Fill"

    def run_job(self, context: bpy.types.Context, rig: bpy.types.Object) -> Steps[str]:
        context.scene.rigflow.variation = self.variation
        options = TakeOptions(
            frames=self.get_frame_range(),
            bones=self.get_bone_filter(rig),
            job="fill",
            between_keys=self.between_keys or not (self.use_range or self.selected_only),
            variation=self.variation,
        )
        return clean_take(context.scene, rig, options)
