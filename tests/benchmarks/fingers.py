"""Clean Motion on fingers, beside the tuned filters of the judge in ../shared: python -m tests.benchmarks.fingers DATA

DATA is the unpacked mocap. Errors are those of the finger joints and tips relative to the wrist.
"""

import sys
import time
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import numpy as np
import torch

import rigflow
from rigflow.denoising.fingers import clean_fingers, list_animated_hands
from rigflow.formats.clips import load_clips
from rigflow.geometry import kinematics, series, so3
from rigflow.mapping.hand_conversion import from_hand, to_hand
from rigflow.mapping.take import prepare_take
from rigflow.models.context import Context
from rigflow.motion import hand
from rigflow.motion.hand_limits import measure_excess
from tests.support.hands import add_finger_noise
from tests.support.paths import MATERIAL

MIN_FRAMES, MAX_FRAMES = 20, 300


def list_bones(take):
    return [bone for binding in take.binding.hands for bone in binding.finger_bones]


def add_noise_and_pops(take, seed):
    return add_finger_noise(take.clip, list_bones(take), 4, pops_per_second=3, seed=seed)


def add_pops(take, seed):
    return add_finger_noise(take.clip, list_bones(take), 0, pops_per_second=3, seed=seed)


def add_tracker_faults(take, seed):
    """Noise of 3 degrees that a tracker has filtered, with fingers that freeze or roll by 180 degrees."""
    rng, clip, bones = np.random.default_rng(seed), take.clip, list_bones(take)
    noise = series.gaussian_filter(torch.tensor(rng.normal(size=(len(clip), len(bones), 3))).float(), 0.7)
    errors = so3.exp(noise * np.radians(3) / noise.std())
    clip = clip.with_bones({bone: clip.local(bone) @ errors[:, index] for index, bone in enumerate(bones)})
    for binding in take.binding.hands:
        poses = to_hand(clip, binding)
        for start in rng.integers(1, len(clip), len(clip) // 30):
            chain, stop = hand.CHAINS[rng.integers(5)], start + rng.integers(3, 12)
            if rng.random() < 0.7:
                poses[start:stop, chain] = poses[start - 1, chain]
            else:
                poses[start:stop, chain[0]] @= so3.exp(torch.pi * hand.BONE_AXES[chain[0]])
        clip = from_hand(clip, binding, poses)
    return clip


def clean_only_fingers(take, clip):
    """Return what `rigflow.clean` gives on the fingers, without the cost of the body."""
    take = replace(take, original=clip, gap_filled_clip=clip, calibration_frame_count=0)
    rig = replace(take.binding.rig, has_rotation=np.ptp(clip.rotations, axis=0).max(-1) > 1e-4)
    take = replace(take, binding=replace(take.binding, rig=rig))
    for binding in list_animated_hands(take):
        clip = clean_fingers(take, slice(None), clip, binding, 1, Context())
    return clip


def measure_errors(take, clip):
    """Return (hands * frames, 2): the mean error in millimetres and in degrees."""
    rows = []
    for binding in take.binding.hands:
        poses = torch.stack([to_hand(version, binding) for version in (take.clip, clip)])
        points = hand.HAND.compute_points(kinematics.forward(poses, binding.offsets, hand.PARENTS))
        distances = (points[0] - points[1])[:, [index for index in range(2, 21) if index % 4 != 1]].norm(dim=-1)
        rows.append(torch.stack([1000 * distances.mean(1), so3.angle(*poses)[:, 1:].mean(1).rad2deg()], 1))
    return torch.cat(rows)


def measure_mean_errors(takes, clips):
    return torch.cat([measure_errors(take, clip) for take, clip in zip(takes, clips, strict=True)]).mean(0).tolist()


def measure_tuned_filter(takes, clips):
    """Return the least errors of the judge's repair + Butterworth over its settings, for each measure separately."""
    sys.dont_write_bytecode = True
    sys.path.insert(0, str(MATERIAL / "judge"))

    def apply_filter(run, take, clip):
        local = torch.stack([clip.local(bone) for bone in list_bones(take)], 1).numpy()
        filtered = torch.tensor(run((local, local[:, :1, 0]), 1 / clip.fps)[0]).float()
        return clip.with_bones(dict(zip(list_bones(take), filtered.unbind(1), strict=True)))

    results = (
        [apply_filter(run, *pair) for pair in zip(takes, clips, strict=True)]
        for run in import_module("filters").PEERS["repair+butterworth"]
    )
    return np.min([measure_mean_errors(takes, filtered) for filtered in results], 0).tolist()


def measure_bend_repairs(takes, ramp_seconds):
    """Bend a joint of each hand to 100 degrees backwards, or sideways by 80, for a third of the take.

    Return, for each bend, whether Clean Motion and Fix Poses bring it within the limits, and the former's error.
    """
    rng, rows = np.random.default_rng(0), []
    for take in takes:
        clip, bends, length = take.clip, [], len(take.clip) // 3
        for binding in take.binding.hands:
            poses, joint, start = to_hand(clip, binding), rng.integers(2, hand.COUNT), rng.integers(1, 2 * length)
            span, frames = slice(start, start + length), torch.arange(length)
            envelope = ((frames.minimum(frames.flip(0)) + 1) / min(ramp_seconds * clip.fps + 1, length / 3)).clamp(
                max=1
            )
            angles = hand.to_angles(poses[span])
            if rng.random() < 0.75:
                angles[:, joint, 0] -= envelope * (np.radians(100) + angles[:, joint, 0].median())
            else:
                angles[:, joint, 1] += envelope * rng.choice([-1, 1]) * np.radians(80)
            poses[span, joint] = hand.from_angles(angles)[:, joint]
            clip = from_hand(clip, binding, poses)
            bends.append((binding, span, joint))
        cleaned = clean_only_fingers(take, clip)
        middles = np.array([span.start + length // 2 for _, span, _ in bends])
        fixed = rigflow.fix_poses(clip[middles], bone_map=take.binding.bone_map)[0]
        for index, (binding, span, joint) in enumerate(bends):
            expected, bent, result = (to_hand(version[span], binding) for version in (take.clip, clip, cleaned))
            error, size = (so3.angle(expected, poses)[:, joint].mean().rad2deg() for poses in (result, bent))
            is_repaired = measure_excess(result)[:, joint].max() < 0.01 and error < 0.5 * size
            is_fixed = so3.angle(bent[length // 2], to_hand(fixed, binding)[index])[joint] > 0.3
            rows.append([is_repaired, is_fixed and measure_excess(to_hand(fixed, binding))[index, joint] < 0, error])
    return np.array(rows, float)


def measure_flagged_fraction(takes):
    flags = [(measure_excess(to_hand(take.clip, b)) > 0).any(1) for take in takes for b in take.binding.hands]
    return float(torch.cat(flags).float().mean())


def measure_time_ratio(takes):
    """Return the CPU time of cleaning noisy takes, relative to the same takes without their finger bones."""
    seconds = np.zeros(2)
    for index, take in enumerate([takes[0], *takes]):
        body_bones = [bone for bone in take.binding.bones if bone >= 0]
        clip = add_finger_noise(add_noise_and_pops(take, index), body_bones, 1)
        kept, old = np.setdiff1d(np.arange(clip.rotations.shape[1]), list_bones(take)), clip.skeleton
        parents = tuple(int(np.searchsorted(kept, old.parents[bone])) if bone else -1 for bone in kept)
        names, rest = tuple(old.names[bone] for bone in kept), (old.rest_rotations[kept], old.rest_translations[kept])
        bare = rigflow.Clip(
            type(old)(names, parents, *rest), clip.rotations[:, kept], clip.translations[:, kept], clip.fps
        )
        for column, version in enumerate((clip, bare)):
            start = time.process_time()
            rigflow.clean(version)
            seconds[column] += (time.process_time() - start) * (index > 0)  # the first loads the models
    return seconds[0] / seconds[1]


def read_takes(paths):
    clips = [clip[:MAX_FRAMES] for path in paths for clip in load_clips(path) if len(clip) >= MIN_FRAMES]
    return [take for take in map(prepare_take, clips) if len(take.binding.hands) == 2]


def list_sets(directory):
    return {
        "Rocketbox": sorted((directory / "test/rocketbox").glob("*.bvh")),
        "Mesh2Motion": sorted((directory / "test/keyed").glob("m2m*.bvh")),
        "Quaternius": sorted((MATERIAL / "samples/rigs/quaternius").glob("*.gltf")),
    }


def report_set(name, takes, tune=measure_tuned_filter, faults=(add_noise_and_pops, add_pops, add_tracker_faults)):
    print(f"{name}: {len(takes)} takes. Errors are mm / degrees")
    for fault in faults:
        clips = [fault(take, seed) for seed, take in enumerate(takes)]
        cleaned = [clean_only_fingers(*pair) for pair in zip(takes, clips, strict=True)]
        errors = np.array([measure_mean_errors(takes, clips), tune(takes, clips), measure_mean_errors(takes, cleaned)])
        cells = [f"{mm:.2f} / {degrees:.2f}" for mm, degrees in (*errors, errors[2] / errors[1])]
        print("  {}: damaged {}, filter {}, RigFlow {}, ratio {}".format(fault.__name__, *cells))
    moved = [measure_errors(take, clean_only_fingers(take, take.clip))[:, 0] for take in takes]
    print(
        f"  clean input moves {torch.cat(moved).mean():.3f} mm, and {max(map(torch.mean, moved)):.3f} in the worst take"
    )
    for ramp_seconds in (0, 0.3):
        repaired, fixed, degrees = (rows := measure_bend_repairs(takes, ramp_seconds)).mean(0)
        print(
            f"  {len(rows)} bends, {ramp_seconds} s ramps: {repaired:.1%} repaired to {degrees:.1f}°; {fixed:.1%} fixed"
        )
    print(f"  real poses flagged: {measure_flagged_fraction(takes):.2%}")


if __name__ == "__main__":
    torch.set_num_threads(1)
    sets = {name: read_takes(paths) for name, paths in list_sets(Path(sys.argv[1])).items()}
    for name, takes in sets.items():
        report_set(name, takes)
    print(f"Time with fingers: {measure_time_ratio(sets['Rocketbox']):.2f} times that without")
