"""The operators of the Capture stage: Lift, Match a Picture, Fit and Choose Person."""

from pathlib import Path
from typing import Any

import bpy
import numpy as np
from bpy.props import BoolProperty, EnumProperty, FloatProperty, IntProperty, IntVectorProperty, StringProperty

from ..scene.selection import get_active_armature
from ..steps import JobError, Steps
from ..workflows.import_motion import import_everyone, import_take, match_pose
from ..workflows.people import PEOPLE
from .base import JobOperator
from .job import Job

_SINGLE_FRAME_GLOB = "*.png;*.jpg;*.jpeg;*.webp;*.bmp;*.tif;*.tiff;*.json;*.csv;*.txt;*.h5;*.npy;*.npz"


class _FileOperator(JobOperator):
    """When invoked, it opens the file browser and then runs modally."""

    def invoke(self, context: bpy.types.Context, event: bpy.types.Event) -> set[str]:
        if bpy.app.background or self.properties.is_property_set("filepath", ghost=False):
            return JobOperator.invoke(self, context, event)
        context.window_manager.fileselect_add(self)
        return {"RUNNING_MODAL"}

    def execute(self, context: bpy.types.Context) -> set[str]:
        if self.options.is_invoke and not bpy.app.background:
            return self.start_modal(context)
        return JobOperator.execute(self, context)

    def get_path(self) -> Path:
        return Path(bpy.path.abspath(self.filepath))


class _TakeOperator(JobOperator):
    """It also runs without an armature, and then creates one."""

    @classmethod
    def poll(cls, context: bpy.types.Context) -> bool:
        return super().poll(context) if get_active_armature(context) else not Job.active

    def get_target_rig(self, context: bpy.types.Context, rig: bpy.types.Object | None) -> bpy.types.Object | None:
        return rig if rig and context.active_object.select_get() else None


class _ImportOperator(_FileOperator, _TakeOperator):
    def import_file(
        self, context: bpy.types.Context, rig: bpy.types.Object | None, job: str, options: dict[str, Any]
    ) -> Steps[str]:
        if self.everyone:
            return import_everyone(context.scene, job, self.get_path(), options)
        return import_take(context.scene, self.get_target_rig(context, rig), job, self.get_path(), options)


class _FileSettings:
    filepath: StringProperty(subtype="FILE_PATH")
    layout_name: StringProperty(
        name="Layout", description="The points' order, such as coco, or their names with commas. Empty detects it"
    )
    person: IntProperty(name="Person", description="The person to track, where 1 is the most prominent", min=0)


class _TakeSettings:
    fps: FloatProperty(name="Frame Rate", description="0 uses the file's own, or else 30", min=0, max=10_000)
    everyone: BoolProperty(name="Everyone", description="Make a new armature for each person in the file")


class _CameraSettings(_FileSettings):
    size: IntVectorProperty(name="Image Size", description="In pixels; 0 estimates it", size=2, min=0)
    focal: FloatProperty(name="Focal Length", description="In pixels; 0 assumes a phone camera's", min=0)

    def get_camera_fields(self) -> dict[str, Any]:
        size = {"size": np.array(self.size, np.int32)} if all(self.size) else {}
        return size | {"person": self.person or None, "focal": self.focal or None, "layout": self.layout_name or None}


class Lift(_CameraSettings, _TakeSettings, _ImportOperator):
    """Animate the selected rig, or a new one, from a video or a detector's 2D keypoints. The result is a new action"""

    bl_idname = "rigflow.lift"
    bl_label = "Lift Video or Keypoints"

    filter_glob: StringProperty(
        default=f"*.mp4;*.mov;*.m4v;*.avi;*.mkv;*.webm;*.trc;*.toml;{_SINGLE_FRAME_GLOB}", options={"HIDDEN"}
    )
    species: EnumProperty(
        name="Species",
        items=[("HUMAN", "Human", ""), ("QUADRUPED", "Quadruped", "A four-legged animal, always on a new armature")],
    )
    still: BoolProperty(name="Separate Images", description="Each frame is an independent pose, not part of a movement")

    def run_job(self, context: bpy.types.Context, rig: bpy.types.Object) -> Steps[str]:
        options = self.get_camera_fields() | {
            "species": self.species.lower(),
            "source_fps": self.fps or None,
            "still": self.still,
        }
        return self.import_file(context, rig if self.species == "HUMAN" else None, "lift", options)


class MatchImage(_CameraSettings, _FileOperator):
    """Pose the rig as the person in an image, with the front view as the camera"""

    bl_idname = "rigflow.match_picture"
    bl_label = "Match a Picture"

    filter_glob: StringProperty(default=_SINGLE_FRAME_GLOB, options={"HIDDEN"})

    def run_job(self, context: bpy.types.Context, rig: bpy.types.Object) -> Steps[str]:
        return match_pose(context.scene, rig, self.get_path(), self.get_camera_fields())


class Fit(_FileSettings, _TakeSettings, _ImportOperator):
    """Animate the selected rig, or a new one, from 3D joint positions in a TRC, C3D, CSV or NumPy file"""

    bl_idname = "rigflow.fit"
    bl_label = "Fit 3D Points"

    filter_glob: StringProperty(default="*.trc;*.c3d;*.csv;*.npy;*.npz;*.txt;*.toml", options={"HIDDEN"})
    up: EnumProperty(
        name="Up",
        items=[("AUTO", "Automatic", ""), *((sign + axis, sign + axis, "") for sign in "+-" for axis in "XYZ")],
    )

    def run_job(self, context: bpy.types.Context, rig: bpy.types.Object) -> Steps[str]:
        options = {"source_fps": self.fps or None, "layout": self.layout_name or None, "person": self.person or None}
        options |= {} if self.up == "AUTO" else {"up": self.up}
        return self.import_file(context, rig, "fit", options)


class ChoosePerson(_TakeOperator):
    """Animate the selected rig, or a new one, as this person. Everyone makes a new armature for each person"""

    bl_idname = "rigflow.choose_person"
    bl_label = "Choose Person"

    person: IntProperty(name="Person", description="Counted from 1; 0 is everyone", min=0)

    @classmethod
    def unregister(cls) -> None:
        PEOPLE.clear()

    def run_job(self, context: bpy.types.Context, rig: bpy.types.Object) -> Steps[str]:
        if not PEOPLE.descriptions:
            raise JobError("there is nobody to choose; lift or fit a file first")
        if not self.person:
            return import_everyone(context.scene, PEOPLE.job, PEOPLE.path, PEOPLE.options)
        target_rig = None if PEOPLE.options.get("species") == "quadruped" else self.get_target_rig(context, rig)
        return import_take(context.scene, target_rig, PEOPLE.job, PEOPLE.path, PEOPLE.options | {"person": self.person})
