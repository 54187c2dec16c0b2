"""Fix Poses: find the poses that no person can hold, and move each to the nearest that one can."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from operator import attrgetter

import torch
from torch import Tensor

from rigflow.denoising.hand_repair import fix_hand_poses
from rigflow.geometry import so3
from rigflow.jobs.pose import THOROUGH
from rigflow.mapping.binding import Binding, BoneMap, bind
from rigflow.mapping.conversion import to_body
from rigflow.mapping.hand_binding import HandBinding
from rigflow.mapping.hand_conversion import find_missing_joints, from_hand, to_hand
from rigflow.mapping.rig_pose import RigPose
from rigflow.models.context import Context, Weights
from rigflow.models.devices import fall_back_to_cpu
from rigflow.models.hand_prior import HandPrior
from rigflow.models.pose_prior import PosePrior
from rigflow.motion import body, hand
from rigflow.motion.clip import Clip
from rigflow.motion.gaps import find_gaps, interpolate_gaps
from rigflow.motion.hand_limits import measure_excess
from rigflow.solve.inverse_kinematics import pin_joint
from rigflow.solve.plausibility import complete_poses, compute_outlier_logits
from rigflow.solve.pose_solver import PoseSolver

_IMPOSSIBLE, _SUSPECT, _NATURAL = 2.0, 0.0, -2.0  # the critic's logits
_FRACTIONS = torch.linspace(0, 1, 13)
_BATCH = 128  # poses


@dataclass(frozen=True)
class BadPose:
    frame: int
    bone: str  # the one most at fault
    doubt: float  # the probability that it is an outlier
    degrees: float  # how far it was rotated back


@dataclass(frozen=True)
class Pinned:
    bone: str
    position: bool = True
    rotation: bool = True


@fall_back_to_cpu
def fix_poses(
    clip: Clip,
    *,
    pinned: Sequence[str] = (),
    fingers: bool = True,
    bone_map: BoneMap | None = None,
    weights: Weights = None,
    device: str | None = None,
) -> tuple[Clip, list[BadPose]]:
    """Classify and repair each frame independently. The `pinned` bones keep their world position and rotation.

    Unless `fingers` is false, impossible finger bends are repaired too.
    """
    return fix_frames(
        clip,
        bind(interpolate_gaps(clip), bone_map),
        [Pinned(name) for name in pinned],
        Context(device, weight_paths=dict.fromkeys((PosePrior, HandPrior), weights)),
        fingers,
    )


@torch.no_grad()
def fix_frames(
    clip: Clip, binding: Binding, pinned: Sequence[Pinned], context: Context, fingers: bool = True
) -> tuple[Clip, list[BadPose]]:
    binding.require_unambiguous()
    # A pinned finger joint keeps its transform if the wrist is pinned and the finger is unchanged.
    body_pins, labels, locked = (
        {pin.bone: pin for pin in pinned},
        clip.skeleton.labels,
        torch.zeros(2, hand.COUNT).bool(),
    )
    for bound, chain in product(binding.hands, hand.CHAINS):
        names = [name for j in chain if bound.bones[j] >= 0 for name in (bound.names[j], labels[bound.bones[j]])]
        for name in body_pins.keys() & names:
            del body_pins[name]
            body_pins[bound.names[0]], locked[bound.side, chain] = Pinned(bound.names[0]), True
    fixed, bad_poses = _fix_body(clip, binding, list(body_pins.values()), context)
    for bound in binding.hands if fingers else ():
        bad_poses += _fix_hand(fixed, bound, bound.calibrated & ~locked[bound.side], context)
    return fixed, sorted(bad_poses, key=attrgetter("frame"))


def _fix_hand(clip: Clip, binding: HandBinding, is_checked: Tensor, context: Context) -> list[BadPose]:
    """Repair one hand of `clip` in place."""
    poses = to_hand(interpolate_gaps(clip), binding)
    is_known = ~find_missing_joints(binding, find_gaps(clip)[0]).any(1, keepdim=True)
    is_impossible = (measure_excess(poses) > 0) & is_checked & is_known
    if not len(frames := is_impossible.any(1).nonzero()[:, 0]):
        return []
    prior, poses = context.load_model(HandPrior, torch.device("cpu")), poses[frames]
    fixed = fix_hand_poses(prior, poses, is_impossible[frames], binding.present)
    clip.rotations[frames.numpy()] = from_hand(clip[frames.numpy()], binding, fixed).rotations
    degrees, joints = so3.angle(poses, fixed).rad2deg().max(1)
    return [
        BadPose(frame, clip.skeleton.labels[binding.bones[joint]], 1.0, round(angle, 1))
        for frame, joint, angle in zip(frames.tolist(), joints.tolist(), degrees.tolist(), strict=True)
    ]


def _fix_body(clip: Clip, binding: Binding, pinned: Sequence[Pinned], context: Context) -> tuple[Clip, list[BadPose]]:
    gap_filled, is_complete = interpolate_gaps(clip), torch.from_numpy(~find_gaps(clip)[0].any(1))
    prior, present = context.load_model(PosePrior), binding.calibration.present
    joints = [RigPose(gap_filled[:1], binding).find_joint(pin.bone) for pin in pinned]
    poses = to_body(gap_filled, binding).rotations
    logits = compute_outlier_logits(prior, poses).masked_fill(~present, -torch.inf)
    frames = ((logits.amax(1) > _IMPOSSIBLE) & is_complete).nonzero()[:, 0]
    logits, natural = logits[frames], poses[frames]
    free = torch.zeros(len(frames), body.COUNT + 1, dtype=torch.bool)
    for chain in (body.make_joint_mask(chain) & present for chain in body.CHAINS):
        for indices in (logits.masked_fill(~chain, -torch.inf).amax(1) > _IMPOSSIBLE).nonzero()[:, 0].split(_BATCH):
            if len(indices):
                context.progress(0, "Fixing poses")
                natural[indices] = _project_to_natural(prior, natural[indices], chain, logits[indices] > _SUSPECT)
                free[indices, :-1] |= chain
    fixed, bad_poses = clip.copy(), []
    for index, (frame, changed) in enumerate(zip(frames.tolist(), free, strict=True)):
        context.progress(index / len(frames), "Fixing poses")
        rig_pose, worst = RigPose(gap_filled[frame : frame + 1], binding), int(logits[index].argmax())
        before, after = rig_pose.pose, replace(rig_pose.pose, rotations=natural[index])
        pins = [pin_joint(before, joint, pin.position, pin.rotation) for joint, pin in zip(joints, pinned, strict=True)]
        # A pin can move a limb back into the bad pose. The limb is then solved from the prior alone.
        for keep in (1, 0) if pins else ():
            after = PoseSolver(prior, after, changed, keep).solve(pins, *THOROUGH)
            if compute_outlier_logits(prior, after.rotations[None])[0, changed[:-1]].max() < _SUSPECT:
                break
        fixed.rotations[frame] = rig_pose.to_clip(after).rotations[0]
        degrees = float(so3.angle(before.rotations[worst], after.rotations[worst]).rad2deg())
        probability = float(logits[index, worst].sigmoid())
        bad_poses.append(BadPose(frame, binding.bone_map[body.NAMES[worst]], round(probability, 3), round(degrees, 1)))
    return fixed, bad_poses


def _project_to_natural(prior: PosePrior, poses: Tensor, chain: Tensor, suspect: Tensor) -> Tensor:
    """Rotate a chain's suspect joints towards the flow's completion, or only untwist them, by the smallest angle."""
    towards = so3.log(poses.mT @ complete_poses(prior, poses, chain & suspect))
    twist = (towards * body.LIMB_AXES).sum(-1, keepdim=True) * body.LIMB_AXES
    rotvecs = torch.cat([_FRACTIONS[:, None, None, None] * direction for direction in (towards, twist)])
    candidates = poses @ so3.exp(rotvecs)
    logits = compute_outlier_logits(prior, candidates.flatten(0, 1))[:, chain].amax(1).view(rotvecs.shape[:2])
    return candidates[(rotvecs.flatten(2).norm(dim=2) + (logits - _NATURAL).relu()).argmin(0), torch.arange(len(poses))]
