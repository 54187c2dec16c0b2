"""Standing reaches, with and without weight: python -m tests.benchmarks.reaching [DIRECTORY]

DIRECTORY has the takes, by default the test set of ../shared/mocap. The checks use only the heads of the rig's bones,
and so are independent of the solver's soles and capsules. Lengths are on a body of ordinary size.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from scipy.spatial import ConvexHull

import rigflow
from rigflow.jobs.pose import LIVE, PoseOptions, PoseSession
from rigflow.mapping.rig_pose import RigPose
from rigflow.models.context import Context
from rigflow.motion import body
from rigflow.motion.mass import compute_centre_of_mass
from tests.benchmarks.posing import load_valid_takes
from tests.support.paths import MATERIAL, unpack_mocap

REACH_COUNT, BASELINE_COUNT, DRAG_COUNT, DRAG_UPDATES = 200, 40, 8, 60
FOOT_RADIUS, CONTACT_METRES = 0.02, 0.03  # around the ankles and toes, and by how much one may rise and still support
WEIGHTLESS = {"floor": False, "balance": False, "avoid_collisions": False}


def find_standing_frames(take, valid_frames):
    """Return the frames on which the body is upright and still, with both feet at one height."""
    positions, step = take.motion.positions, round(take.clip.fps / 5)
    frames = valid_frames[valid_frames < len(positions) - step]
    current = positions[frames]
    is_still = (positions[frames + step] - current)[:, [0, *body.FEET]].norm(dim=-1).amax(1) < 0.025
    is_level = current[:, body.FEET, 1].view(-1, 2, 2).diff(dim=2).abs().amax((1, 2)) < 0.025
    return frames[(is_still & is_level & (current[:, 0, 1] - current[:, body.FEET[0], 1] > 0.72)).numpy()]


def draw_reaches(takes, count, rng):
    """Yield (take, frame, joint name, target): 0.3 to 1 m out from the shoulder, -0.15 to 2.1 m high."""
    standing = [(take, frames) for take, valid in takes if len(frames := find_standing_frames(take, valid))]
    for index in range(count):
        take, frames = standing[index % len(standing)]
        frame, side = int(rng.choice(frames)), int(rng.integers(2))
        rotations, positions = RigPose(take.clip[frame : frame + 1], take.binding).pose.world
        forward = rotations[0, :, 2].numpy()
        azimuth = np.arctan2(forward[0], forward[2]) + (1 - 2 * side) * np.radians(rng.uniform(-45, 120))
        target = positions[body.ARMS[side][0]].numpy() + rng.uniform(0.3, 1) * np.array(
            [np.sin(azimuth), 0, np.cos(azimuth)]
        )
        target[1] = positions[:, 1].min() + rng.uniform(-0.15, 2.1)
        calibration = take.binding.calibration
        yield take, frame, body.NAMES[body.ARMS[side][2]], target @ calibration.upright.numpy() / calibration.metres


def measure_reach(take, frame, posed, name, target):
    """Return the depth under the floor, the centre of mass's distance outside the support, and other measures."""
    before, after = (RigPose(clip[frame : frame + 1], take.binding) for clip in (take.clip, posed))
    bones = [
        bone for bone in range(len(take.binding.rig.children)) if before.bones[0] in take.binding.rig.ancestors(bone)
    ]
    floor, lowest = (float(each.position_to_body(each.bone_world[1][bones])[:, 1].min()) for each in (before, after))
    start, end = before.pose.world[1], after.pose.world[1]
    lifts = (end - start)[body.FEET, 1]
    feet = end[body.FEET][lifts < max(CONTACT_METRES, lifts.min() + 1e-6)][:, ::2].numpy()
    angles = np.linspace(0, 2 * np.pi, 16, endpoint=False)
    outline = (feet[:, None] + FOOT_RADIUS * np.c_[np.cos(angles), np.sin(angles)]).reshape(-1, 2)
    outside = (ConvexHull(outline).equations @ [*compute_centre_of_mass(end)[::2].tolist(), 1]).max()
    residual = (end[body.NAMES.index(name)] - before.position_to_body(torch.tensor(target).float())).norm()
    toe_slide = (end - start)[body.TOES].norm(dim=1).max()
    is_plausible = not rigflow.fix_poses(posed[frame : frame + 1])[1]
    return floor - lowest, outside, float(residual), float(lifts[:2].max()), float(toe_slide), is_plausible


def benchmark_reaches(reaches, label, pins_ankles=False, **options):
    rows = []
    for take, frame, name, target in reaches:
        positions = take.clip[frame : frame + 1].world()[1][0]
        feet = {body.NAMES[joint]: positions[take.binding.bones[joint]] for joint in body.FEET[:2] if pins_ankles}
        posed = rigflow.pose(take.clip, frame=frame, targets=feet | {name: target}, **options)
        rows.append(measure_reach(take, frame, posed, name, target))
    depths, outside, residuals, heel_lifts, toe_slides, is_plausible = np.array(rows).T
    print(
        f"{label}, {len(rows)} reaches: {1000 * depths.max():.1f} mm under the floor at most, and over 5 mm in "
        f"{np.mean(depths > 0.005):.1%}; centre of mass over the support in {np.mean(outside <= 0):.1%}; "
        f"target met within 1 mm in {np.mean(residuals < 0.001):.0%}; a heel lifted by 1 cm in "
        f"{np.mean(heel_lifts > 0.01):.0%}; toes moved by {1000 * toe_slides.max():.1f} mm at most; "
        f"plausible in {is_plausible.mean():.1%}",
        flush=True,
    )


def benchmark_drags(reaches, label, **options):
    """Time each update of a drag in processor time, with the feet pinned as in Blender."""
    seconds = []
    for take, frame, name, target in reaches:
        session = PoseSession(RigPose(take.clip[frame : frame + 1], take.binding), PoseOptions(**options), Context())
        pins = [session.pin_current_pose(body.NAMES[joint], True, True) for joint in body.FEET[:2]]
        start = session.rig_pose.bone_world[1][take.binding.bones[body.NAMES.index(name)]].numpy()
        for position in np.linspace(start, target, DRAG_UPDATES):
            start_time = time.process_time()
            session.solve({name: position}, {}, pins, LIVE, pivots=body.FEET[:2])
            seconds.append(time.process_time() - start_time)
    median, tail = 1000 * np.quantile(seconds, [0.5, 0.95])
    print(f"{label}, {len(seconds)} drag updates: median {median:.1f} ms, 95th percentile {tail:.1f} ms", flush=True)


def main(directory):
    torch.set_num_threads(1)
    takes = load_valid_takes(directory, 40)
    reaches = list(draw_reaches(takes, REACH_COUNT, np.random.default_rng(0)))
    print(f"{len({take for take, *_ in reaches})} takes")
    benchmark_reaches(reaches, "With weight")
    benchmark_drags(reaches[:DRAG_COUNT], "With weight")
    benchmark_drags(reaches[:DRAG_COUNT], "Without", **WEIGHTLESS)
    benchmark_reaches(reaches[:BASELINE_COUNT], "Without, ankles pinned", pins_ankles=True, **WEIGHTLESS)


if __name__ == "__main__":
    if not MATERIAL.is_dir():
        raise SystemExit("skipped: the clips are not in ../shared")
    with tempfile.TemporaryDirectory() as temporary_directory, torch.no_grad():
        main(Path(sys.argv[1]) if sys.argv[1:] else unpack_mocap(Path(temporary_directory), "test") / "test")
