"""Edit Motion on real captures: python -m tests.benchmarks.edit_motion DIRECTORY [COUNT]

Each trial raises a hand by 25 cm on the middle frame of a two-second range, on the capture's own rig and rate. Lengths
are millimetres on a body of ordinary size, and times are CPU time on one thread.
"""

import logging
import sys
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch

import rigflow
from rigflow.denoising.contact_detection import find_contacts
from rigflow.editing.motion_edits.session import EditSession
from rigflow.geometry import series
from rigflow.mapping.conversion import compute_joint_positions
from rigflow.mapping.take import prepare_take
from rigflow.models.context import Context
from rigflow.motion import body

RAISE_METRES, DRAG_UPDATES = 0.25, 10


def draw_takes(directory, count, seconds=4, seed=0):
    """Yield takes of `seconds`, one from each of up to `count` files at 20 fps or more."""
    rng = np.random.default_rng(seed)
    for path in rng.permutation(sorted(path for path in directory.rglob("*.bvh") if "dog" not in path.parts)):
        clip = rigflow.load(path)
        if clip.fps >= 20 and len(clip) > (length := round(seconds * clip.fps)) + 1:
            yield prepare_take(clip[(start := int(rng.integers(1, len(clip) - length))) : start + length])
            if not (count := count - 1):
                return


def measure_peak_acceleration(positions, fps):
    """Return the largest acceleration of any joint in m/s^2, from differences over about 1/30 s."""
    stride = max(round(fps / 30), 1)
    differences = positions[2 * stride :] - 2 * positions[stride:-stride] + positions[: -2 * stride]
    return float(differences.norm(dim=-1).max()) * (fps / stride) ** 2


def measure_edit(take, hand):
    clip, calibration, joint = take.original, take.binding.calibration, body.NAMES.index(hand)
    frame, radius = len(clip) // 2, round(clip.fps)
    frames, before = range(frame - radius, frame + radius), compute_joint_positions(clip, take.binding)
    offset = torch.tensor([0, RAISE_METRES, 0])
    start, target = (
        point @ calibration.upright / calibration.metres
        for point in (before[frame, joint], before[frame, joint] + offset)
    )
    clock = time.process_time()
    edited = rigflow.edit_motion(clip, targets={frame: {hand: target}}, frames=(frames.start, frames.stop))
    solve_seconds = time.process_time() - clock

    session, preview_seconds = EditSession(take), []
    for fraction in torch.linspace(0, 1, DRAG_UPDATES + 1):
        clock = time.process_time()
        edit = session.make_joint_edit(frames, hand, torch.tensor([frame]), start.lerp(target, fraction)[None], None)
        (section,) = session.solve([edit], Context(), is_live=True)
        preview = section.compute_positions(section.solution.pose, frames)
        section.to_clip(take.binding.root_motion_bone)
        preview_seconds.append(time.process_time() - clock)

    after, outside = compute_joint_positions(edited, take.binding), ~np.isin(np.arange(len(clip)), frames)
    planted = find_contacts(take, take.motion, Context())[:, : len(body.FEET)]
    speeds = clip.fps * series.compute_differences(before[None, :, body.FEET])[0].norm(dim=-1)
    changes = (after - before).norm(dim=-1)
    inside = slice(frames.start - 4, frames.stop + 4)
    return {
        "target error (mm)": 1000 * float((after[frame, joint] - before[frame, joint] - offset).norm()),
        "planted feet moved (mm)": 1000 * float((changes[:, body.FEET] * (planted | (speeds < 0.15))).max()),
        "peak acceleration of the change (m/s^2)": measure_peak_acceleration(after - before, clip.fps),
        "peak acceleration, edited - original": measure_peak_acceleration(after[inside], clip.fps)
        - measure_peak_acceleration(before[inside], clip.fps),
        "values changed outside the range": sum(
            int((getattr(edited, name)[outside] != getattr(clip, name)[outside]).sum())
            for name in ("rotations", "translations")
        ),
        "head moved (mm)": 1000 * float(changes[:, body.NAMES.index("Head")].max()),
        "preview's target error (mm)": 1000 * float((preview[radius, joint] - target).norm()) * calibration.metres,
        "preview (ms)": 1000 * float(np.median(preview_seconds[1:])),
        "slowest preview (ms)": 1000 * max(preview_seconds[1:]),
        "final solve (ms)": 1000 * solve_seconds,
    }


@torch.no_grad()
def main(directory, count=50):
    torch.set_num_threads(1)
    logging.disable(logging.WARNING)
    columns, paths = defaultdict(list), []
    for index, take in enumerate(draw_takes(Path(directory), int(count))):
        if index == 0:
            measure_edit(take, "LeftHand")  # loads the weights
        paths.append(take.original.path.name)
        for name, value in measure_edit(take, ("LeftHand", "RightHand")[index % 2]).items():
            columns[name].append(value)
    print(f"{f'{index + 1} takes':42}{'median':>9}{'90%':>9}{'max':>9}")
    for name, values in columns.items():
        print(
            f"{name:42}" + "".join(f"{value:9.2f}" for value in np.percentile(values, [50, 90, 100])),
            paths[np.argmax(values)],
        )
    print("Target errors over 1 mm:", [round(error, 1) for error in columns["target error (mm)"] if error > 1])


if __name__ == "__main__":
    main(*sys.argv[1:])
