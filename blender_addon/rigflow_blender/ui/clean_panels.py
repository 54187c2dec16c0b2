"""The Clean stage of the sidebar."""

import re

import bpy

from ..properties.contacts import get_take_contacts
from ..properties.limbs import FINGER_JOINT_NAMES
from ..scene.selection import get_active_armature
from . import gizmos, lists
from .base_panels import Details, RigStage
from .ground import draw_ground
from .posing import draw_heel_button, draw_weight_settings
from .widgets import draw_frame_range, draw_main_button, draw_paragraph, draw_variation_buttons

_REQUIRED_JOINTS = ("Hips", "LeftArm", "LeftForeArm", "LeftHand", "RightArm", "RightForeArm", "RightHand")


class CleanPanel(RigStage):
    bl_idname = "RIGFLOW_PT_clean"
    bl_label = "Clean"

    def draw(self, context: bpy.types.Context) -> None:
        self.layout.prop(context.scene.rigflow, "strength", slider=True)
        draw_main_button(self.layout, "rigflow.clean_motion", "SHADERFX")


class OptionsPanel(Details):
    bl_idname = "RIGFLOW_PT_options"
    bl_label = "Options"
    bl_parent_id = "RIGFLOW_PT_clean"

    def draw(self, context: bpy.types.Context) -> None:
        layout, settings, rig = self.layout, context.scene.rigflow, get_active_armature(context).rigflow
        draw_frame_range(layout, settings)
        layout.prop(settings, "selected_only")
        layout.prop(settings, "fingers")
        layout.prop(settings, "smooth_others")
        layout.prop(settings, "avoid_collisions")
        layout.prop(rig, "override_rate")
        if rig.override_rate:
            layout.prop(rig, "rate")
        elif rig.found_rate:
            layout.label(text=f"Captured at about {rig.found_rate:.0f} fps", icon="TIME")


class ContactsPanel(Details):
    bl_idname = "RIGFLOW_PT_contacts"
    bl_label = "Contacts"
    bl_parent_id = "RIGFLOW_PT_clean"

    def draw(self, context: bpy.types.Context) -> None:
        layout, take = self.layout, get_take_contacts(get_active_armature(context))
        row = layout.row(align=True)
        row.operator("rigflow.lock_feet", icon="LOCKED")
        row.operator("rigflow.clean_again")
        if take and take.rows:
            layout.template_list(lists.ContactList.bl_idname, "", take, "rows", take, "active", rows=5)
        if take and 0 <= take.active < len(take.rows):
            row, contact = layout.row(align=True), take.rows[take.active]
            row.prop(contact, "first", text="")
            row.prop(contact, "last", text="")
            if contact.by_user:
                row.operator("rigflow.forget_contact", text="", icon="LOOP_BACK").index = take.active
        row = layout.row(align=True)
        row.operator("rigflow.find_contacts", icon="VIEWZOOM")
        row.operator_menu_enum("rigflow.add_contact", "joint", icon="ADD")
        layout.prop(context.scene.rigflow, "show_contacts")


class RepairPanel(Details):
    bl_idname = "RIGFLOW_PT_repair"
    bl_label = "Repair"
    bl_parent_id = "RIGFLOW_PT_clean"

    def draw(self, context: bpy.types.Context) -> None:
        layout, settings = self.layout, context.scene.rigflow
        layout.operator("rigflow.fix_poses", icon="ARMATURE_DATA")
        limited = settings.use_range or settings.selected_only
        draw_variation_buttons(
            layout, settings, "rigflow.fill", "Fill" if limited and not settings.between_keys else "In-between"
        )
        if limited:
            layout.prop(settings, "between_keys")
        draw_ground(layout, context)


class PosingPanel(Details):
    bl_idname = "RIGFLOW_PT_posing"
    bl_label = "Posing"
    bl_parent_id = "RIGFLOW_PT_clean"

    def draw(self, context: bpy.types.Context) -> None:
        layout, rig = self.layout, get_active_armature(context)
        layout.operator("rigflow.toggle_handles", icon="VIEW_PAN", depress=rig.rigflow.show_handles)
        draw_variation_buttons(layout, context.scene.rigflow, "rigflow.complete_pose", "Complete Pose")
        column = layout.column(align=True)
        for joint in gizmos.list_primary_joints(rig):
            row, pin = column.row(align=True), rig.rigflow.pins.get(joint)
            row.label(text=_format_joint_name(joint))
            draw_heel_button(row, rig, joint)
            pin_state = {name: bool(pin and getattr(pin, name)) for name in ("position", "rotation")}
            for name, icon in (("position", "CON_LOCLIKE"), ("rotation", "CON_ROTLIKE")):
                button = row.operator("rigflow.pin", text="", icon=icon, depress=pin_state[name])
                button.joint = joint
                button.position, button.rotation = (pin_state | {name: not pin_state[name]}).values()
        if any(joint.bone for joint in rig.rigflow.joints):
            layout.operator("rigflow.pin", icon="PINNED")
        draw_weight_settings(layout, context)


def _format_joint_name(joint: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", " ", joint)


class BonesPanel(Details):
    bl_idname = "RIGFLOW_PT_bones"
    bl_label = "Bone Map"
    bl_parent_id = "RIGFLOW_PT_clean"

    def draw(self, context: bpy.types.Context) -> None:
        layout, rig = self.layout, get_active_armature(context)
        row = layout.row(align=True)
        for operator in ("detect_bones", "load_bones", "save_bones", "reset_bones"):
            row.operator(f"rigflow.{operator}")
        if rig.rigflow.joints and not all(map(rig.rigflow.get_pose_bone, _REQUIRED_JOINTS)):
            draw_paragraph(
                layout, context, "Press Detect. If it fails, choose the hips, both arms, and both legs or none."
            )
        _draw_joint_rows(layout, rig, [joint for joint in rig.rigflow.joints if joint.name not in FINGER_JOINT_NAMES])
        if any(joint.doubt for joint in rig.rigflow.joints):
            layout.operator("rigflow.confirm_bones", icon="CHECKMARK")


class FingerBonesPanel(Details):
    bl_idname = "RIGFLOW_PT_finger_bones"
    bl_label = "Fingers"
    bl_parent_id = "RIGFLOW_PT_bones"

    def draw(self, context: bpy.types.Context) -> None:
        rig = get_active_armature(context)
        joints = [joint for joint in rig.rigflow.joints if joint.name in FINGER_JOINT_NAMES]
        _draw_joint_rows(self.layout, rig, joints)
        if len(joints) < len(FINGER_JOINT_NAMES):
            self.layout.operator("rigflow.list_fingers", icon="ADD")


def _draw_joint_rows(layout: bpy.types.UILayout, rig: bpy.types.Object, joints: list[bpy.types.PropertyGroup]) -> None:
    column = layout.column(align=True)
    for joint in joints:
        row = column.split(factor=0.42, align=True)
        row.alert = bool(joint.doubt)
        row.label(text=_format_joint_name(re.sub("Hand(?=.)", "", joint.name)))
        row.prop_search(joint, "bone", rig.data, "bones", text="", icon="PINNED" if joint.by_user else "BONE_DATA")
        if joint.doubt:
            column.label(text=f"Or is it {joint.doubt}?", icon="QUESTION")
