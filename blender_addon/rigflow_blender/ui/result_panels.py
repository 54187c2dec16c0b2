"""The Review and Deliver stages of the sidebar."""

import bpy

from ..scene.selection import get_active_armature
from . import review
from .base_panels import Details, ResultDetails, RigStage
from .editing import draw_editing
from .retarget import draw_retarget


class ReviewPanel(RigStage):
    bl_idname = "RIGFLOW_PT_review"
    bl_label = "Review"

    def draw(self, context: bpy.types.Context) -> None:
        review.draw_comparison(self.layout, context, get_active_armature(context))


class QualityPanel(Details):
    bl_idname = "RIGFLOW_PT_quality"
    bl_label = "Quality"
    bl_parent_id = "RIGFLOW_PT_review"

    def draw(self, context: bpy.types.Context) -> None:
        review.draw_quality(self.layout, get_active_armature(context))


class FindingsPanel(ResultDetails):
    bl_idname = "RIGFLOW_PT_findings"
    bl_label = "What Was Found"
    bl_parent_id = "RIGFLOW_PT_review"

    def draw(self, context: bpy.types.Context) -> None:
        review.draw_findings(self.layout, context, get_active_armature(context).rigflow.get_result())


class StrengthsPanel(ResultDetails):
    bl_idname = "RIGFLOW_PT_strengths"
    bl_label = "Strength by Limb"
    bl_parent_id = "RIGFLOW_PT_review"

    def draw(self, context: bpy.types.Context) -> None:
        review.draw_strengths(self.layout, get_active_armature(context).rigflow.get_result())


class DeliverPanel(RigStage):
    bl_idname = "RIGFLOW_PT_deliver"
    bl_label = "Deliver"

    def draw(self, context: bpy.types.Context) -> None:
        review.draw_delivery(self.layout, get_active_armature(context))


class KeysPanel(Details):
    bl_idname = "RIGFLOW_PT_keys"
    bl_label = "Prepare for Export"
    bl_parent_id = "RIGFLOW_PT_deliver"

    def draw(self, context: bpy.types.Context) -> None:
        layout, settings = self.layout, context.scene.rigflow
        column = layout.column(align=True)
        column.operator("rigflow.reduce_keys", icon="KEYFRAME")
        row = column.row(align=True)
        row.prop(settings, "tolerance", text="")
        row.prop(settings, "whole_poses", toggle=True)
        draw_retarget(layout, context)
        draw_editing(layout, context)
