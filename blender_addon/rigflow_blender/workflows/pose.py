"""Posing: the backend keeps the initial pose in a drag session, and solves it for each new set of targets."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import bpy
import numpy as np

from rigflow_protocol.armature import LOCATION

from ..backend.process import BACKEND
from ..scene import control_probes, curves, evaluation
from ..scene.snapshot import RigSnapshot, read_pose
from ..steps import Steps
from .control_rig import solve_controls


@dataclass(frozen=True, eq=False)
class DragSession:
    snapshot: RigSnapshot  # its channels are kept equal to the rig's current values
    initial_channels: np.ndarray
    response: dict[str, Any]  # to the request that started the session

    def solve_pose(
        self, targets: dict[str, Any], orientations: dict[str, Any], live: bool, **fields: Any
    ) -> Steps[None]:
        """`fields` are further ones of the request: `poles` and `look_at`."""
        fields |= {"grip": self.response["grip"], "targets": targets, "orientations": orientations, "live": live}
        yield from self.apply_result((yield from BACKEND.request("drag", fields)))

    def apply_result(self, result: dict[str, Any]) -> Steps[None]:
        if self.snapshot.matrices is None:
            self._apply_changes(self.initial_channels, result)
        else:
            matrices = evaluation.evaluate_pose(self.snapshot.animation_targets)
            yield from solve_controls(
                self.snapshot, self.response | result, matrices, self._write_controls, self._evaluate_rig
            )

    @contextmanager
    def edit_pose(self, scene: bpy.types.Scene) -> Iterator[None]:
        """Key what the block changed, if auto-keying is on. If the block raises, restore the initial pose."""
        try:
            yield
        except BaseException:
            self._set_channels(self.initial_channels)
            raise
        tools = scene.tool_settings
        if tools.use_keyframe_insert_auto:
            options = {"INSERTKEY_REPLACE"} if tools.auto_keying_mode == "REPLACE_KEYS" else set()
            for target, name, _ in self._diff_properties(self.initial_channels):
                target.keyframe_insert(name, group=target.name, options=options, keytype=tools.keyframe_type)

    def _write_controls(self, changes: dict[str, Any]) -> Steps[None]:
        self._apply_changes(self.snapshot.armature.channels, changes)
        yield 0, "Moving the controls"

    def _evaluate_rig(self) -> Steps[np.ndarray]:
        yield 0, "Moving the controls"
        return evaluation.evaluate_pose(self.snapshot.animation_targets)

    def _apply_changes(self, base: np.ndarray, changes: dict[str, Any]) -> None:
        channels = base.copy()
        channels[changes["changed"]] = changes["channels"]
        self._set_channels(np.where(self.snapshot.armature.keyed[..., None], channels, base))

    def _set_channels(self, channels: np.ndarray) -> None:
        for target, name, values in self._diff_properties(channels):
            setattr(target, name, values)
        self.snapshot.armature.channels[:] = channels

    def _diff_properties(self, channels: np.ndarray) -> Iterator[tuple[Any, str, list[float]]]:
        """Yield (animation target, property name, values in `channels`) where the rig's current values differ."""
        differs = (channels != self.snapshot.armature.channels)[..., 0]
        for bone in np.flatnonzero(differs.any(1)).tolist():
            target, mask, values = (
                self.snapshot.animation_targets[bone],
                differs[bone].tolist(),
                channels[bone, :, 0].tolist(),
            )
            for name, indices in curves.get_transform_properties(target).items():
                if any(mask[indices.start : indices.stop]):
                    yield target, name, values[indices.start : indices.stop]


def start_drag_session(
    scene: bpy.types.Scene, rig: bpy.types.Object, kind: str = "grab", fields: dict[str, Any] | None = None
) -> Steps[DragSession]:
    snapshot, response = yield from request_with_pose(scene, rig, kind, fields or {})
    return DragSession(snapshot, snapshot.armature.channels.copy(), response)


def request_with_pose(
    scene: bpy.types.Scene, rig: bpy.types.Object, kind: str, fields: dict[str, Any]
) -> Steps[tuple[RigSnapshot, dict[str, Any]]]:
    """Send a request about the current pose. Return that pose and the response."""
    snapshot = read_pose(scene, rig)
    fields = snapshot.to_fields() | fields
    if snapshot.matrices is not None:
        fields |= yield from control_probes.probe_pose(snapshot)
    response = yield from BACKEND.request(kind, fields)
    rig.rigflow.store_bone_map(response)
    end_effectors = [response["bone_map"][side + end] for side in ("Left", "Right") for end in ("Hand", "Foot")]
    # Only the hips, IK targets and poles may translate: any other control would separate the joints.
    for handle in response["handles"]:
        bone = snapshot.animation_targets[handle["bone"]].name
        if not (
            handle["is_pole"] or bone == response["bone_map"]["Hips"] or (handle["bends"] and bone in end_effectors)
        ):
            snapshot.armature.keyed[handle["control"], LOCATION] = False
    return snapshot, response
