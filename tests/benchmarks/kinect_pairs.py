"""Training pairs from Kinect takes and their optical markers: python -m tests.benchmarks.kinect_pairs TAKES OUTPUT

Each NAME.bvh in TAKES has 12 limb markers in NAME.npy. OUTPUT/tracked gets the take, and OUTPUT/true the same skeleton
fitted to the markers. Markers lie on the skin, so each is first moved by its offset from the tracker's joint.
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

import rigflow
from rigflow.geometry import kinematics, series, so3
from rigflow.mapping.conversion import from_body
from rigflow.mapping.take import prepare_take
from rigflow.motion import body

MARKERS = [joint for limb in (body.ARMS[0], body.LEGS[0], body.ARMS[1], body.LEGS[1]) for joint in limb]
IS_ANKLE = torch.tensor([joint in body.FEET for joint in MARKERS])
SLOW_OFFSET_FRACTION = 0.4  # of the slow disagreement that is attributed to the skeletons, not the tracker
ROOT_SCALE = 0.3  # metres of root translation that cost as much as a radian


def compute_targets(tracked, markers):
    """Return target joint positions. An ankle's offset is constant, so a foot that is planted in `markers` stays so."""
    offsets = series.running_median(tracked.positions[:, MARKERS] - markers, 5)
    constant = offsets.median(0).values
    varying = series.gaussian_filter(offsets - constant, 8)
    return series.gaussian_filter(markers, 1) + constant + SLOW_OFFSET_FRACTION * varying * ~IS_ANKLE[:, None]


def fit_markers(tracked, targets):
    """Fit each frame by damped Gauss-Newton, starting from the smoothed take. Smooth targets give a smooth result."""
    motion = tracked.with_channels(series.gaussian_filter(series.running_median(tracked.channels(), 4), 3.5))
    feet = so3.from_rows(series.gaussian_filter(motion.world()[0][:, body.FEET[:2], :2], 15))
    is_animated = tracked.rotations.std(0).amax((1, 2)) > 1e-4
    influence = (kinematics.build_descendant_matrix(body.PARENTS)[MARKERS] * is_animated)[..., None]
    damping = torch.where(IS_ANKLE, 1e-4, 0.03).repeat_interleave(3).diag()
    for iteration in range(5):
        rotations, positions = motion.world()
        levers = (positions[:, MARKERS, None] - positions[:, None]) * influence
        root_jacobian = ROOT_SCALE * torch.eye(3).expand(len(targets), len(MARKERS), 1, 3, 3)
        jacobian = (
            torch.cat([-so3.hat(levers) @ rotations[:, None], root_jacobian], 2)
            .transpose(2, 3)
            .flatten(3)
            .flatten(1, 2)
        )
        residuals = (targets - positions[:, MARKERS]) * (IS_ANKLE[:, None] | (iteration < 3))
        step = jacobian.mT @ torch.linalg.solve(jacobian @ jacobian.mT + damping, residuals.flatten(1)[..., None])
        step = step.view(len(targets), -1, 3)
        step[:, -1] *= ROOT_SCALE
        motion = motion.apply_tangent(step)
    # The markers do not constrain a foot's rotation, so assume that a planted foot does not rotate.
    world = motion.world()[0].clone()
    stillness = (
        -series.gaussian_filter(series.compute_differences(targets[None, :, IS_ANKLE])[0].norm(dim=-1), 4) / 0.006
    ).exp()
    world[:, body.FEET[:2]] = so3.slerp(world[:, body.FEET[:2]], feet, (1.3 * stillness).clamp(max=1)[..., None])
    rotations = motion.rotations.clone()
    rotations[:, body.FEET[:2]] = kinematics.to_local(world, body.PARENTS)[:, body.FEET[:2]]
    return replace(motion, rotations=rotations)


def main(directory, output_directory):
    for path in sorted(directory.glob("*.bvh")):
        take = prepare_take(rigflow.load(path))
        calibration = take.binding.calibration
        markers = torch.from_numpy(np.load(path.with_suffix(".npy"))).float()[take.calibration_frame_count :]
        targets = compute_targets(take.motion, markers @ calibration.upright.T * calibration.metres)
        expected = from_body(take.clip, take.binding, fit_markers(take.motion, targets))
        rigflow.save(take.clip, output_directory / "tracked" / path.name)
        rigflow.save(expected, output_directory / "true" / path.name)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
