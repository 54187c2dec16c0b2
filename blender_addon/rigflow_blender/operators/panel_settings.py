"""The base class of operators whose properties default to the panel's settings."""

import bpy

from ..scene.selection import get_selected_bones
from ..steps import JobError
from ..workflows.clean import TakeOptions
from .base import JobOperator


class PanelSettingsOperator(JobOperator):
    """When invoked, it copies each property that is not set from `Scene.rigflow`."""

    def invoke(self, context: bpy.types.Context, event: bpy.types.Event) -> set[str]:
        for name in set(self.properties.bl_rna.properties.keys()) - {"rna_type"}:
            if not self.properties.is_property_set(name, ghost=False):
                setattr(self, name, getattr(context.scene.rigflow, name))
        return JobOperator.invoke(self, context, event)

    def get_frame_range(self) -> tuple[float, float] | None:
        return (self.frame_start, self.frame_end) if self.use_range else None

    def get_bone_filter(self, rig: bpy.types.Object) -> list[str] | None:
        if self.selected_only and not get_selected_bones(rig):
            raise JobError("no bone is selected; select some in Pose Mode, or turn Selected Bones Only off")
        return get_selected_bones(rig) if self.selected_only else None

    def get_clean_options(self, rig: bpy.types.Object) -> TakeOptions:
        selection = self.get_frame_range(), self.get_bone_filter(rig)
        return TakeOptions(
            self.strength, *selection, self.smooth_others, avoid_collisions=self.avoid_collisions, fingers=self.fingers
        )
