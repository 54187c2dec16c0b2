"""Fix Poses, Fill, pinned posing and completion, beside their baselines: python -m tests.benchmarks.posing [DATA]

DATA is where ../shared/mocap/unpack.py wrote the clips; without it they are unpacked for the run. Errors are the mean
distance of joints, in millimetres on a body of ordinary size.
"""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch.nn.functional import pad

import rigflow
from rigflow.geometry import so3
from rigflow.jobs.pose import PoseOptions, PoseSession
from rigflow.mapping.conversion import from_body
from rigflow.mapping.rig_pose import Pose, RigPose
from rigflow.mapping.take import prepare_take
from rigflow.models.context import Context
from rigflow.motion import body
from rigflow.motion.gaps import find_gaps, interpolate_gaps
from rigflow.progress import ignore_progress
from rigflow.solve.inverse_kinematics import LinearisedPins, solve_ik
from rigflow.training.library import find_glitches, read_library
from tests.support.paths import MATERIAL, unpack_mocap
from tests.support.takes import contort_pose

PINNED = ["Head", "LeftHand", "RightHand", "LeftFoot", "RightFoot"]
HIDDEN = {"legs": body.CHAINS[3] + body.CHAINS[4], "arms": body.ARMS[0] + body.ARMS[1]}
DRAWS = 3


def load_valid_takes(directory, count):
    """Return humanoid takes at 20 fps or more, each with the indices of its frames that have no capture fault."""
    paths = sorted(path for path in directory.rglob("*.bvh") if "dog" not in path.parts)
    takes = (prepare_take(rigflow.load(path)) for path in paths[:: max(len(paths) // count, 1)])
    candidates = [
        (take, np.flatnonzero(~find_glitches(take.motion, take.gap_filled_clip.fps)))
        for take in takes
        if take.gap_filled_clip.fps >= 20
    ]
    return [(take, valid_frames) for take, valid_frames in candidates if len(valid_frames) > 20]


def benchmark_fix_poses(takes, rng):
    real_count = false_positive_count = injected_count = detected_count = named_count = repaired_count = 0
    for take, valid_frames in takes:
        frames = rng.choice(valid_frames, 60)
        motion = replace(take.motion, rotations=take.motion.rotations[frames], root=take.motion.root[frames])
        clip = replace(take.clip, rotations=take.clip.rotations[frames], translations=take.clip.translations[frames])
        joints = {}
        for frame in range(0, 60, 6):
            motion.rotations[frame], joints[frame] = contort_pose(motion.rotations[frame], rng)
        binding = replace(
            take.binding, rig=replace(take.binding.rig, has_rotation=np.ones_like(take.binding.rig.has_rotation))
        )
        fixed, bad_poses = rigflow.fix_poses(from_body(clip, binding, motion))
        remaining, reported_bones = (
            {pose.frame for pose in rigflow.fix_poses(fixed)[1]},
            {pose.frame: pose.bone for pose in bad_poses},
        )
        real_count, false_positive_count = (
            real_count + 60 - len(joints),
            false_positive_count + len(reported_bones.keys() - joints.keys()),
        )
        injected_count, detected_count = (
            injected_count + len(joints),
            detected_count + len(reported_bones.keys() & joints.keys()),
        )
        named_count += sum(reported_bones.get(frame) == take.binding.bone_map[joint] for frame, joint in joints.items())
        repaired_count += len(reported_bones.keys() & joints.keys() - remaining)
    print(
        f"  Fix Poses finds {detected_count / injected_count:.1%} of {injected_count} injected poses, "
        f"and flags {false_positive_count / real_count:.1%} of {real_count}"
    )
    print(
        f"  real ones. Of those found, it names the joint in {named_count / detected_count:.1%} "
        f"and repairs {repaired_count / detected_count:.1%}."
    )


def benchmark_fill(takes, rng):
    errors = {"a gap of 1 s": [], "an arm for 1 s": [], "keys every 0.4 s": []}
    for take, valid_frames in takes:
        second = round(take.gap_filled_clip.fps)
        starts = [
            frame
            for frame in valid_frames[valid_frames >= second // 2]
            if np.isin(np.arange(frame - 3, frame + 1.4 * second, dtype=int), valid_frames).all()
        ]
        for start in rng.permutation(starts)[:2].tolist():
            clip, start = take.clip[max(start - 2 * second, 0) : start + 3 * second], min(start, 2 * second)
            gap, arm = (start, start + second), [take.binding.bones[joint] for joint in body.ARMS[0]]
            keys = list(range((start - 1) % round(0.4 * second), len(clip), round(0.4 * second)))
            inside = np.isin(np.arange(len(clip)), range(*gap))
            cases = (
                ({"frames": gap}, inside, slice(None)),
                ({"frames": gap, "bones": [clip.skeleton.labels[bone] for bone in arm]}, inside, arm),
                ({"keys": keys}, ~np.isin(np.arange(len(clip)), keys), slice(None)),
            )
            for rows, (options, frame_mask, bones) in zip(errors.values(), cases, strict=True):
                clip_with_gaps = replace(clip, rotations=clip.rotations.copy(), translations=clip.translations.copy())
                clip_with_gaps.rotations[np.ix_(frame_mask, np.arange(len(clip.skeleton.names))[bones])] = np.nan
                clip_with_gaps.translations[np.ix_(frame_mask, np.arange(len(clip.skeleton.names))[bones])] = np.nan
                results = fill_by_slerp(clip_with_gaps), rigflow.fill(clip, **options)
                rows.append([measure_errors_mm(take, result, clip)[inside].mean() for result in results])
    for case, rows in errors.items():
        slerp, ours = np.mean(rows, 0)
        print(f"  Fill, {case}, {len(rows)} times: {ours:.1f} mm; SLERP {slerp:.1f} mm; ratio {ours / slerp:.2f}")


def fill_by_slerp(clip_with_gaps):
    clip, missing = interpolate_gaps(clip_with_gaps), find_gaps(clip_with_gaps)[0]
    for bone, gaps in enumerate(missing.T):
        known, rotations = np.flatnonzero(~gaps), clip.local(bone)
        before, fraction = np.divmod(np.interp(np.arange(len(clip)), known, np.arange(len(known))), 1)
        ends = (rotations[known[np.minimum(before.astype(int) + step, len(known) - 1)]] for step in (0, 1))
        clip.rotations[:, bone] = so3.to_wxyz(so3.slerp(*ends, torch.tensor(fraction).float()[:, None])).numpy()
    return clip


def measure_errors_mm(take, result, ground_truth):
    bones = [bone for bone in take.binding.bones if bone >= 0]
    return (
        1000
        * take.binding.calibration.metres
        * (result.world()[1] - ground_truth.world()[1])[:, bones].norm(dim=-1).numpy()
    )


class Gaussian:
    """A Gaussian of the training poses, in the tangent space at their mean."""

    def __init__(self, library):
        poses = library.draw_poses(20_000, np.random.default_rng(0)).rotations[:, 0, 1:]
        self.mean = so3.project(poses.mean(0))
        self.covariance = so3.log(self.mean.mT @ poses).flatten(1).T.double().cov() + 0.03**2 * torch.eye(63)

    def pose(self, ground_truth, free, pins=(), generator=None):
        """Return the most likely pose, or a sample, given the root, the joints that are not `free`, and the `pins`."""
        mean_pose = Pose(torch.cat([ground_truth.rotations[:1], self.mean]), ground_truth.root, ground_truth.offsets)
        entries = torch.cat([free.repeat_interleave(3), torch.zeros(3, dtype=torch.bool)])
        mean = torch.zeros(69).double()
        if generator:
            mean[3:-3] = torch.linalg.cholesky(self.covariance) @ torch.randn(63, generator=generator).double()
        precision = torch.block_diag(torch.eye(3), self.covariance.inverse(), torch.eye(3))
        start = torch.where(entries, 0, mean_pose.compute_tangent(ground_truth))
        return mean_pose.apply_step(solve_ik(mean_pose, mean, precision, start, entries.nonzero()[:, 0], pins, 40))


def solve_damped_least_squares(gaussian, ground_truth, free, pins):
    """Return the damped least squares solution, starting from the mean pose."""
    mean_rotations, entries = (
        torch.cat([ground_truth.rotations[:1], gaussian.mean]),
        pad(free.repeat_interleave(3), (0, 3)),
    )
    pose = replace(ground_truth, rotations=torch.where(free[:, None, None], mean_rotations, ground_truth.rotations))
    for _ in range(60):
        model = LinearisedPins(pose, pins)
        jacobian = model.jacobian * entries
        loads = torch.linalg.solve(jacobian @ jacobian.T + 0.1**2 * torch.eye(len(jacobian)), model.residuals.flatten())
        pose = pose.apply_step((jacobian.T @ loads).float())
    return pose


def benchmark_posing(takes, rng, gaussian):
    pinned, pin_errors, hidden = [], [], {name: [] for name in HIDDEN}
    for take_index, (take, valid_frames) in enumerate(takes):
        for frame in rng.choice(valid_frames, 3).tolist():
            rig_pose, present = RigPose(take.clip[frame : frame + 1], take.binding), take.motion.present
            ground_truth, positions = rig_pose.pose, rig_pose.pose.world[1]

            def measure_errors(pose, take=take, rig_pose=rig_pose, positions=positions):
                pose = pose if isinstance(pose, Pose) else RigPose(pose, take.binding).pose
                return 1000 * (pose.world[1] - positions).norm(dim=1)

            ours, free = PoseSession(rig_pose, PoseOptions(0, (), 0), Context()), present & ~body.make_joint_mask([0])
            pins = [ours.pin_current_pose(name, True, False) for name in PINNED if take.binding.bone_map[name]]
            ends = body.make_joint_mask([pin.joint for pin in pins])
            results = (
                ours.solve({}, {}, pins),
                gaussian.pose(ground_truth, free, pins),
                solve_damped_least_squares(gaussian, ground_truth, free, pins),
            )
            pinned.append([float(measure_errors(result)[free & ~ends].mean()) for result in results])
            pin_errors.append(float(measure_errors(results[0])[ends].max()))
        for name, joints in HIDDEN.items():
            free, generator = body.make_joint_mask(joints) & present, torch.Generator().manual_seed(take_index)
            hold = [body.NAMES[joint] for joint in range(body.COUNT) if present[joint] and not free[joint]]
            hold, moving = [take.binding.bone_map[joint] for joint in hold], free & free[list(body.PARENTS)]
            for variation in range(1 + DRAWS * take_index, 1 + DRAWS * (take_index + 1)):
                results = [
                    PoseSession(rig_pose, PoseOptions(0, hold, v), Context()).solve({}, {}) for v in (variation, 0)
                ]
                results += [gaussian.pose(ground_truth, free, generator=g) for g in (generator, None)]
                hidden[name].append([float(measure_errors(result)[moving].mean()) for result in results])
    ours, normal, plain = np.mean(pinned, 0)
    print(f"  Five pins, {len(pinned)} poses: {ours:.1f} mm; Gaussian {normal:.1f}; damped least squares {plain:.1f}.")
    print(f"  The pins are missed by {np.median(pin_errors):.2f} mm at the median, and {max(pin_errors):.2f} at most.")
    for name, rows in hidden.items():
        print(
            "  Hidden {}: draws {:.0f} mm, point estimate {:.0f}; Gaussian {:.0f} and {:.0f}".format(
                name, *np.mean(rows, 0)
            )
        )


def main(data):
    gaussian = Gaussian(read_library(sorted((data / "train").rglob("*.bvh"))[::5], ignore_progress))
    for name in ("test", "eval"):
        takes = load_valid_takes(data / name, 40)
        print(f"{name}: {len(takes)} clips", flush=True)
        benchmark_fix_poses(takes, np.random.default_rng(0))
        benchmark_fill(takes, np.random.default_rng(0))
        benchmark_posing(takes, np.random.default_rng(0), gaussian)


if __name__ == "__main__":
    if not MATERIAL.is_dir():
        raise SystemExit("skipped: the clips are not in ../shared")
    with tempfile.TemporaryDirectory() as temporary_directory, torch.no_grad():
        main(Path(sys.argv[1]) if sys.argv[1:] else unpack_mocap(Path(temporary_directory)))
