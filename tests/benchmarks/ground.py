"""Ground and Lock Feet on real takes: python -m tests.benchmarks.ground [--lock] [--every N] DIRECTORY...

Without --lock, each take is its own ground truth, and is sunk, tilted, made to drift and pinned. With it, each take is
locked as it is and after cleaning. Times are CPU seconds on one thread, without reading or writing files.
"""

import argparse
import math
import time
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

import rigflow
from rigflow.geometry import series
from rigflow.jobs.lock import LockOptions, lock_take
from rigflow.mapping.conversion import compute_joint_positions
from rigflow.mapping.rig_motion import RigMotion
from rigflow.mapping.take import prepare_take
from rigflow.models.context import Context
from rigflow.motion import body
from rigflow.motion.contacts import mask_to_contacts
from rigflow.solve.limb_problem import measure_knee_accelerations
from tests.support.ground import pin_motion, raise_motion, tilt_motion

_MAX_SECONDS, _MIN_DISTANCE = 30, 2.0


def misplace(pose, fps, rng):
    """Sink `pose` by up to 1 m, tilt it by 2 to 6 degrees, and add a drift of 30 cm, or 10 cm/s in a shorter take."""
    phase, seconds = torch.linspace(0, 1, len(pose.root)), len(pose.root) / fps
    angle = rng.uniform(2, 7) * max(1, seconds / 15) * min(1, seconds / 4)
    drift = phase if rng.random() < 0.4 else (angle * phase + rng.uniform(0, math.tau)).sin()
    drift = (drift - drift.min()) / (drift.max() - drift.min()) * min(0.3, 0.1 * seconds) * rng.choice([-1, 1]).item()
    return raise_motion(tilt_motion(pose, rng.uniform(2, 6), rng.uniform(0, math.tau)), drift - rng.uniform(0, 1))


def measure_ground(take, seed):
    rig_motion, fps, results = RigMotion(take.clip, take.binding), take.clip.fps, {}
    pose, expected = rig_motion.pose, compute_joint_positions(take.clip, take.binding)

    def ground(damaged):
        clip, start = rig_motion.to_clip(damaged), time.process_time()
        result = rigflow.align_to_ground(clip)
        results.setdefault("CPU seconds", []).append(time.process_time() - start)
        results.setdefault("take seconds", []).append(len(clip) / fps)
        positions = compute_joint_positions(result, take.binding)
        results.setdefault("deepest joint, mm", []).append(1000 * float((-positions[..., 1]).max().relu()))
        errors = positions - expected
        return errors - errors[..., 1].mean() * torch.tensor([0, 1, 0])

    results["clean: moved, mm"] = [1000 * float(ground(pose).norm(dim=-1).mean())]
    errors = ground(misplace(pose, fps, np.random.default_rng(seed)))
    results["misplaced: height error, mm"] = [1000 * float(errors[..., 1].abs().mean())]
    distance = float(series.gaussian_filter(pose.root[:, ::2], 0.1 * fps).diff(dim=0).norm(dim=1).sum())
    for name, with_height in (("pinned", False), ("pinned in height too", True)) * (distance > _MIN_DISTANCE):
        errors = ground(pin_motion(pose, with_height))[:, 0, ::2]
        results[f"{name}: largest path error, %"] = [100 * float(errors.norm(dim=1).max()) / distance]
    return results


def measure_lock(take, seed):
    results = {}
    for name, each in (("raw", take), ("cleaned", prepare_take(rigflow.clean(take.clip)))):
        start = time.process_time()
        locked, planted = lock_take(each, LockOptions(), Context("cpu"))
        results.setdefault("CPU seconds", []).append(time.process_time() - start)
        results.setdefault("take seconds", []).append(len(locked) / locked.fps)
        before, after = (RigMotion(clip, each.binding).pose.world for clip in (each.original, locked))
        paths = [after[1][c.start : c.stop, body.NAMES.index(c.joint)] for c in mask_to_contacts(planted)]
        slides = [1000 * float((path - path[0]).norm(dim=1).max()) for path in paths]
        results[f"{name}: slide, mm"] = [max(slides, default=0)]
        results[f"{name}: moved, mm"] = [1000 * float((after[1] - before[1]).norm(dim=-1).mean())]
        for label, columns in (("position", slice(0, 2)), ("angle", slice(4, 6))):
            old, new = (measure_knee_accelerations(*world)[:, columns].quantile(0.99) for world in (before, after))
            results[f"{name}: knee {label} acceleration, ratio"] = [float(new / old)]
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directories", nargs="+", type=Path)
    parser.add_argument("--lock", action="store_true")
    parser.add_argument("--every", type=int, default=1)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    totals = {}
    for directory in arguments.directories:
        paths = sorted(directory.glob("*.bvh"))
        for path in paths[:: arguments.every if len(paths) > arguments.every else 1]:
            clip = prepare_take(rigflow.load(path)).clip
            take = prepare_take(replace(clip[: round(_MAX_SECONDS * clip.fps)], path=None))
            results = (measure_lock if arguments.lock else measure_ground)(take, zlib.crc32(path.name.encode()))
            for name, values in results.items():
                totals.setdefault(name, []).extend((value, f"{directory.name}/{path.stem}") for value in values)
    cpu_seconds, take_seconds = (
        sum(value for value, _ in totals.pop(name)) for name in ("CPU seconds", "take seconds")
    )
    print(f"{take_seconds / cpu_seconds:.0f} times real time")
    for name, rows in totals.items():
        values, worst = [value for value, _ in rows], sorted(rows)[:-5:-1]
        print(
            f"{name}: n={len(values)}, mean {np.mean(values):.2f}, median {np.median(values):.2f}, 90% "
            f"{np.quantile(values, 0.9):.2f}; worst {', '.join(f'{value:.2f} {label}' for value, label in worst)}"
        )


if __name__ == "__main__":
    main()
