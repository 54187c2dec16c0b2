"""A fit as a clip: on a skeleton of its own proportions, or performed by the user's rig."""

from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor

from rigflow.denoising.contact_detection import detect_contacts
from rigflow.errors import RigFlowError
from rigflow.formats import amass
from rigflow.formats.body_model import BETAS, BodyModel
from rigflow.mapping.binding import BoneMap
from rigflow.mapping.take import prepare_take
from rigflow.models.context import Context
from rigflow.motion import body
from rigflow.motion.clip import Clip
from rigflow.motion.standard_skeleton import Fingers, make_skeleton_clip, make_standard_clip
from rigflow.reconstruction.refinement import fit_to_motion
from rigflow.retargeting.character import Character
from rigflow.retargeting.files import prepare_target
from rigflow.retargeting.pipeline import retarget_take
from rigflow.solve.contact_locking import lock_motion_contacts
from rigflow.solve.skeleton_fit import Fit


@dataclass(frozen=True, eq=False)
class Reconstruction:
    fit: Fit  # on a body of ordinary size
    fps: float
    is_animated: bool  # the frames follow each other, and are not separate poses
    is_metric: bool  # measured in 3D, so on its own skeleton the feet are not locked
    scale: float = 1.0  # to the real body's size
    model: BodyModel | None = None  # whose betas are the first shape coefficients
    note: str = ""  # a message for the user
    contact: Tensor | None = None  # (frames, SUPPORTS) probabilities, if the motion prior has given them already
    fingers: Fingers | None = None

    @property
    def is_human(self) -> bool:
        return self.fit.template.joints == body.NAMES

    def select_first_pose(self) -> "Reconstruction":
        fingers = self.fingers and replace(self.fingers, poses=self.fingers.poses[:1])
        return replace(self, fit=self.fit[:1], is_animated=False, fingers=fingers)

    def detect_contacts(self, context: Context) -> Tensor:
        return detect_contacts(fit_to_motion(self.fit), self.fps, context, self.contact)


def record_source(clip: Clip, source: object) -> Clip:
    """Return `clip` with the file `source` as its path if it has none, so that `save` does not overwrite that file."""
    return replace(clip, path=Path(source).absolute()) if isinstance(source, str | Path) and not clip.path else clip


@torch.no_grad()
def build_clip(reconstruction: Reconstruction, onto: Clip | None, bone_map: BoneMap | None, context: Context) -> Clip:
    if onto is not None:
        return apply_to_rig(reconstruction, prepare_target(onto, bone_map), context)
    fit, scale, fingers = reconstruction.fit, reconstruction.scale, reconstruction.fingers
    if reconstruction.is_animated and reconstruction.is_human and not reconstruction.is_metric:
        motion = lock_motion_contacts(fit_to_motion(fit), reconstruction.detect_contacts(context), reconstruction.fps)
        fit = replace(fit, rotations=motion.rotations, root=motion.root)
    if model := reconstruction.model:
        betas, (mean, shapes) = fit.shape.coefficients[:BETAS], model.offsets()
        scale = fit.template.measure_legs(mean + shapes @ betas) / fit.template.measure_legs(fit.shape.offsets)
        return amass.make_clip(model, betas, fit.rotations, scale * fit.root, reconstruction.fps)
    offsets = torch.cat([fit.template.offsets[:1], fit.shape.offsets[1:]])
    names, parents = fit.template.joints, fit.template.parents
    fingers = fingers and replace(fingers, offsets=scale * fingers.offsets)
    return make_skeleton_clip(
        names, parents, scale * offsets, fit.rotations, scale * fit.root, reconstruction.fps, fingers
    )


def apply_to_rig(
    reconstruction: Reconstruction, target: Character, context: Context, origin: Tensor | float = 0
) -> Clip:
    """Return `target`, animated by `reconstruction`. `origin` is that of `retarget_take`."""
    if not reconstruction.is_human:
        raise RigFlowError("only people go onto an existing rig; lift the animal onto a new skeleton")
    motion, fps = fit_to_motion(reconstruction.fit), reconstruction.fps
    if reconstruction.is_animated:
        motion = lock_motion_contacts(motion, reconstruction.detect_contacts(context.scale_progress(0, 0.3)), fps)
    take = prepare_take(make_standard_clip(motion, fps, reconstruction.fingers), {name: name for name in body.NAMES})
    context = context.scale_progress(0.3, 1)
    return retarget_take(take, target, context, origin=origin, separate=not reconstruction.is_animated)
