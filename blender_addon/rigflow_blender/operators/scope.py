"""The operators on many actions: choosing them, and making an animation set."""

import bpy
from bpy.props import BoolProperty, StringProperty

from ..properties.scope import SetSettings, get_first_original
from ..properties.settings import CleanSettings, ReduceSettings
from ..steps import JobError, Steps
from ..workflows.animation_set import SetOptions, make_animation_set
from .base import ArmatureOperator
from .panel_settings import PanelSettingsOperator
from .retarget import find_source


class ChooseAction(ArmatureOperator):
    """Include this action, and its results, in the chosen ones or leave it out"""

    bl_idname = "rigflow.choose_action"
    bl_label = "Choose an Action"

    action: StringProperty(name="Action")

    def apply_to_rig(self, context: bpy.types.Context, rig: bpy.types.Object) -> None:
        if not (action := bpy.data.actions.get(self.action)):
            raise JobError(f"there is no action called {self.action!r}; give the name of one")
        rows, original = context.scene.rigflow.chosen_actions, get_first_original(action)
        if (index := next((index for index, row in enumerate(rows) if row.action == original), None)) is None:
            rows.add().action = original
        else:
            rows.remove(index)


class MakeAnimationSet(SetSettings, CleanSettings, ReduceSettings, PanelSettingsOperator):
    """Run the tools that are switched on, in order, on every action. Each gets one new action, and is kept"""

    bl_idname = "rigflow.make_animation_set"
    bl_label = "Make Animation Set"

    source: StringProperty(name="Source", description="The armature to retarget from", options={"SKIP_SAVE"})
    chosen_only: BoolProperty(name="Chosen Actions Only", options={"SKIP_SAVE"})

    def invoke(self, context: bpy.types.Context, event: bpy.types.Event) -> set[str]:
        self.source, self.use_range, self.selected_only = self.source, False, False  # the panel's do not apply
        if not self.properties.is_property_set("chosen_only", ghost=False):
            self.chosen_only = context.scene.rigflow.scope == "CHOSEN_ACTIONS"
        return PanelSettingsOperator.invoke(self, context, event)

    def run_job(self, context: bpy.types.Context, rig: bpy.types.Object) -> Steps[str]:
        source = find_source(context, rig, self.source) if self.use_retarget or self.source else None
        if not (self.use_clean or self.use_ground or source or self.use_loop or self.use_reduce):
            raise JobError("no tool is switched on; switch on at least one")
        clean = self.get_clean_options(rig) if self.use_clean else None
        tolerance = self.tolerance if self.use_reduce else None
        options = SetOptions(clean, self.use_ground, source, self.use_loop, tolerance, self.whole_poses)
        scope = "CHOSEN_ACTIONS" if self.chosen_only else "ALL_ACTIONS"
        return make_animation_set(context.scene, rig, options, scope, self._summary)
