"""Faults that training does not model: python -m tests.benchmarks.unseen_faults EVAL

They corrupt the channels of every second file. The judge in ../shared scores the results, beside its tuned filters.
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.fft import dct, idct
from scipy.signal import lfilter

from tests.support.judge import import_judge
from tests.support.paths import PROGRAM

judge = import_judge("score")


def reorder_packets(values, columns, seconds, rng):
    """Neighbouring frames arrive in the wrong order, twice a second."""
    for frame in rng.integers(1, len(values) - 2, max(round(2 * seconds[-1]), 1)):
        values[[frame, frame + 1]] = values[[frame + 1, frame]]


def interlace_cameras(values, columns, seconds, rng):
    """Two camera groups that disagree by a degree or two alternate."""
    values[:, columns] += rng.normal(0, 1.2, len(columns)) * (-1) ** np.arange(len(values))[:, None]


def wrap_euler_angles(values, columns, seconds, rng):
    """A resampler takes one angle the long way round, through 360 degrees in a tenth of a second."""
    for start in rng.uniform(0.1, seconds[-1] - 0.2, max(round(seconds[-1]), 1)):
        values[:, rng.choice(columns)] += 360 * np.clip((seconds - start) / 0.1, 0, 1)


def sweep_vibration(values, columns, seconds, rng):
    """A vehicle's engine shakes every sensor, from 3 up to 11 Hz."""
    phase = 2 * np.pi * (3 * seconds + 4 * seconds**2 / seconds[-1])
    values[:, columns] += 1.2 * np.sin(phase[:, None] + rng.uniform(0, 7, len(columns)))


def correct_periodically(values, columns, seconds, rng):
    """Gyroscopes drift at some degrees a second, and a filter resets all of them four times a second."""
    values[:, columns] += rng.normal(0, 10, len(columns)) * (seconds[:, None] % 0.25 - 0.125)


def compress_in_blocks(values, columns, seconds, rng):
    """A codec rounds the cosine coefficients of each quarter of a second."""
    for block in np.array_split(np.arange(len(values)), max(round(4 * seconds[-1]), 1)):
        step, selection = 2.5 * len(block) ** 0.5, np.ix_(block, columns)
        values[selection] = idct(
            np.round(dct(values[selection], axis=0, norm="ortho") / step) * step, axis=0, norm="ortho"
        )


def list_joint_columns(columns):
    return [slice(3 * joint, 3 * joint + 3) for joint in sorted({column // 3 for column in columns})]


def poll_sensors_in_turn(values, columns, seconds, rng):
    """Each sensor reports ten times a second, on frames of its own."""
    period, frames = max(round(1 / seconds[1] / 10), 2), np.arange(len(values))
    for joint in list_joint_columns(columns):
        values[:, joint] = values[np.maximum(frames - (frames + rng.integers(period)) % period, 0), joint]


def desynchronise_sensors(values, columns, seconds, rng):
    """Each sensor samples about 12 ms early or late, by itself."""
    curves = np.unwrap(values, period=360, axis=0)
    for joint in list_joint_columns(columns):
        times = seconds + rng.normal(0, 0.012, len(seconds))
        values[:, joint] = np.transpose([np.interp(times, seconds, curve) for curve in curves[:, joint].T])


def flip_bits(values, columns, seconds, rng):
    """One angle in fifty is off by a power of two, up to 32 degrees."""
    is_wrong = rng.random(shape := (len(values), len(columns))) < 0.02
    values[:, columns] += is_wrong * rng.choice([-1, 1], shape) * 2.0 ** rng.integers(0, 6, shape)


def blur_fast_motion(values, columns, seconds, rng):
    """Noise grows with each angle's speed."""
    speeds = np.abs(np.gradient(np.unwrap(values[:, columns], period=360, axis=0), seconds, axis=0))
    values[:, columns] += np.minimum(0.025 * speeds, 6) * rng.normal(size=speeds.shape)


def resend_stale_frames(values, columns, seconds, rng):
    """Twice a second, a frame is one from up to 0.3 s before."""
    original = values.copy()
    for frame in rng.integers(3, len(values), max(round(2 * seconds[-1]), 1)):
        values[frame] = original[max(frame - round(rng.uniform(0.1, 0.3) / seconds[1]), 0)]


def toggle_solutions(values, columns, seconds, rng):
    """Each joint switches between two solutions, five times a second."""
    for joint in list_joint_columns(columns):
        state = np.cumsum(rng.random(len(values)) < 5 * seconds[1]) % 2 - 0.5
        values[:, joint] += state[:, None] * rng.normal(0, 2.5, 3)


def overshoot_filter(values, columns, seconds, rng):
    """An underdamped filter rings at 6 Hz after each acceleration."""
    curves, omega = np.unwrap(values[:, columns], period=360, axis=0), 2 * np.pi * 6 * seconds[1]
    accelerations, decay = np.pad(np.diff(curves, 2, axis=0), ((1, 1), (0, 0))), np.exp(-0.12 * omega)
    feedback = [1, -2 * decay * np.cos(omega), decay**2]
    values[:, columns] -= np.clip(lfilter([sum(feedback)], feedback, accelerations, axis=0) / omega**2, -15, 15)


def freeze_single_angles(values, columns, seconds, rng):
    """Four times a second, one Euler angle stops for up to 0.4 s."""
    for _ in range(round(4 * seconds[-1])):
        start, column = rng.integers(1, len(values) - 2), rng.choice(columns)
        values[start : start + round(rng.uniform(0.1, 0.4) / seconds[1]), column] = values[start - 1, column]


def dither_angles(values, columns, seconds, rng):
    """Angles are stored in steps of 4 degrees, and each rounding error is carried into the next frame."""
    error = 0
    for row in values:
        exact = row[columns] + error
        row[columns] = np.round(exact / 4) * 4
        error = exact - row[columns]


def glitch_periodically(values, columns, seconds, rng):
    """Five frames a second come from another solver, which differs by a few degrees."""
    frames = np.arange(2, len(values), max(round(1 / seconds[1] / 5), 3))
    values[np.ix_(frames, columns)] += rng.normal(0, 2.5, len(columns))


FAULTS = (
    reorder_packets,
    interlace_cameras,
    wrap_euler_angles,
    sweep_vibration,
    correct_periodically,
    compress_in_blocks,
    poll_sensors_in_turn,
    desynchronise_sensors,
    flip_bits,
    blur_fast_motion,
    resend_stale_frames,
    toggle_solutions,
    overshoot_filter,
    freeze_single_angles,
    dither_angles,
    glitch_periodically,
)


def make_case(path, fault, index):
    clip = judge.bvh.read(path)
    body, values = judge.bodies.find(clip), clip.values.copy()
    columns = [
        column
        for joint in body.joints
        for column in clip.columns(joint, "rotation")[0]
        if values[:, column].std() > 0.01
    ]
    fault(values, columns, np.arange(len(values)) * clip.frame_time, np.random.default_rng(index))
    corrupted, ground_truth = replace(clip, values=values), clip.forward(clip.rotations(), clip.translations())
    motion = corrupted.rotations(), corrupted.translations()
    return judge.Case(f"{fault.__name__}_{index}.bvh", fault.__name__, body, ground_truth, corrupted, motion)


def main(directory):
    paths = sorted(directory.glob("*.bvh"))[::2]
    cases = [make_case(path, fault, index) for fault in FAULTS for index, path in enumerate(paths)]
    results, _ = judge.run_command(f"{PROGRAM} clean {{src}} -o {{dst}}", cases)
    print("| Error, mm / acceleration error, m/s² | Damaged | Repair + Butterworth | RigFlow |")
    for fault, rows in judge.score(cases, results, peers=True).items():
        cells = (f"{rows[name][0]:.1f} / {rows[name][2]:.1f}" for name in ("damaged", "repair+butterworth", "product"))
        print(f"| {fault} | " + " | ".join(cells) + " |")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
