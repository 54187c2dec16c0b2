"""How far cleaning moves clips that need none: python -m tests.benchmarks.clean_input DIRECTORY...

It lists every clip in which a joint moves by over 50 mm, with the largest step of that joint's limb in the capture.
"""

import sys
from pathlib import Path

import numpy as np

import rigflow
from rigflow.geometry import so3
from rigflow.mapping.conversion import compute_joint_positions
from rigflow.mapping.take import prepare_take
from rigflow.motion import body


def measure_clip(path):
    take = prepare_take(rigflow.load(path))
    before, after = (
        compute_joint_positions(clip[take.calibration_frame_count :], take.binding)
        for clip in (take.gap_filled_clip, rigflow.clean(take.original))
    )
    distances = 1000 * (after - before).norm(dim=-1)[:, take.motion.present]
    if distances.max() > 50:
        frame = int(distances.amax(1).argmax())
        nearby = take.motion.rotations[
            max(frame - round(take.gap_filled_clip.fps), 0) : frame + round(take.gap_filled_clip.fps)
        ]
        step, joint = so3.angle(nearby[:-1], nearby[1:]).rad2deg().amax(0).max(0)
        print(
            f"  {path.name} at {take.gap_filled_clip.fps:.0f} fps: "
            f"{distances.max():.0f} mm at frame {take.calibration_frame_count + frame}, "
            f"{distances.mean():.2f} on average; {body.NAMES[joint]} steps by {step:.0f} degrees within a second of it"
        )
    return float(distances.mean()), float(distances.max())


def main(directories):
    for directory in directories:
        means, maxima = np.array([measure_clip(path) for path in sorted(directory.glob("*.bvh"))]).T
        print(
            f"{directory}: {len(means)} clips move by {means.mean():.2f} mm; {(maxima > 50).sum()} by over 50",
            flush=True,
        )


if __name__ == "__main__":
    main([Path(argument) for argument in sys.argv[1:]])
