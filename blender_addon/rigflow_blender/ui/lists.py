"""The lists of faults, contacts and actions."""

from typing import Any

import bpy
import numpy as np

from rigflow_protocol.contacts import POINTS

from ..properties.scope import get_first_original, is_chosen
from .widgets import format_frame_range

_FILTER_RADIUS_SECONDS = 1
_UNIT_SYMBOLS = {"degrees": "°", "mm": " mm"}


class FindingList(bpy.types.UIList):
    bl_idname = "RIGFLOW_UL_findings"

    def draw_item(
        self,
        context: bpy.types.Context,
        layout: bpy.types.UILayout,
        data: Any,
        item: Any,
        icon: int,
        active: Any,
        active_name: str,
    ) -> None:
        row = layout.row(align=True)
        labels = row.split(factor=0.72, align=True)
        labels.active = not item.rejected
        labels.label(text=f"{item.first:.0f} {item.kind}, {item.name.rpartition(':')[2]}")
        labels.label(text=f"{item.size:.0f}{_UNIT_SYMBOLS.get(item.unit, item.unit)}")
        row.prop(item, "rejected", text="", icon="LOOP_BACK" if item.rejected else "X", emboss=False)


class ContactList(bpy.types.UIList):
    bl_idname = "RIGFLOW_UL_contacts"

    everywhere: bpy.props.BoolProperty(name="Whole Take", description="List contacts far from the current frame too")

    def draw_item(
        self,
        context: bpy.types.Context,
        layout: bpy.types.UILayout,
        data: Any,
        item: Any,
        icon: int,
        active: Any,
        active_name: str,
    ) -> None:
        row = layout.row(align=True)
        row.prop(item, "planted", text="")
        label = POINTS.get(item.name, item.name)
        row = row.split(factor=0.42, align=True)
        row.label(text=f"{label[0]} {label.rpartition(' ')[2]}")
        row.label(text=format_frame_range(item.first, item.last), icon="GREASEPENCIL" if item.by_user else "NONE")

    def draw_filter(self, context: bpy.types.Context, layout: bpy.types.UILayout) -> None:
        layout.prop(self, "everywhere")

    def filter_items(self, context: bpy.types.Context, take: Any, name: str) -> tuple[list[int], list[int]]:
        frame, radius = context.scene.frame_current, _FILTER_RADIUS_SECONDS * context.scene.render.fps
        first, last, detected_first, detected_last = map(
            take.read_column, ("first", "last", "found_first", "found_last")
        )
        visible = self.everywhere | ((first <= frame + radius) & (last >= frame - radius))
        # Sort by the detected start, so that a row keeps its index while the user drags its start.
        sort_keys = np.where(detected_last < detected_first, -np.inf, detected_first)
        return (visible * self.bitflag_filter_item).tolist(), sort_keys.argsort(kind="stable").argsort().tolist()


class ActionList(bpy.types.UIList):
    bl_idname = "RIGFLOW_UL_actions"

    def draw_item(
        self,
        context: bpy.types.Context,
        layout: bpy.types.UILayout,
        data: object,
        item: bpy.types.Action,
        icon: int,
        active: object,
        active_name: str,
    ) -> None:
        checkbox = "CHECKBOX_HLT" if is_chosen(context.scene, item) else "CHECKBOX_DEHLT"
        layout.operator("rigflow.choose_action", text="", icon=checkbox, emboss=False).action = item.name
        layout.label(text=item.name, translate=False)

    def filter_items(self, context: bpy.types.Context, data: object, name: str) -> tuple[list[int], list[int]]:
        """List each take once, by its original. Reading every action's curves would slow each redraw."""
        is_listed = (
            get_first_original(action) == action
            and not action.rigflow.delivery.result
            and self.filter_name.lower() in action.name.lower()
            for action in bpy.data.actions
        )
        return [self.bitflag_filter_item * flag for flag in is_listed], []
