"""Write the benchmark's missing inputs: python -m tests.benchmarks.speed.inputs DIRECTORY/FRAMES/FILE...

Every minute repeats the same eval captures with new faults, so a long input is no harder than a short one.
"""

import sys
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

import rigflow
from rigflow.demo.takes import FAULTS
from rigflow.demo.walk import make_walk
from rigflow.geometry.kinematics import sort_depth_first
from rigflow.mapping.take import prepare_take
from rigflow.motion.clip import Clip, Skeleton
from rigflow.motion.skeleton_template import HUMAN
from rigflow.motion.standard_skeleton import make_standard_clip, make_standard_motion
from rigflow.training.corruption.corrupt import corrupt_motion
from tests.benchmarks.speed import DIRECTORY_TAKE_COUNT, ONE_MINUTE, TEN_MINUTES, TWO_SECONDS
from tests.support.characters import make_character
from tests.support.hands import add_finger_noise, add_hands, list_phalanges
from tests.support.paths import MATERIAL, unpack_mocap
from tests.support.takes import contort_pose
from tests.support.views import compute_human_points, convert_to_layout, project_keypoints, write_trc

EXCERPT_FRAMES = 100


def concatenate_captures(directory, frames):
    if MATERIAL.is_dir():
        takes = [
            prepare_take(rigflow.load(path))
            for path in sorted((unpack_mocap(directory, "eval") / "eval").glob("*.bvh"))
        ]
        parts = [take.motion[:: max(round(take.gap_filled_clip.fps / 30), 1)][:EXCERPT_FRAMES] for take in takes]
    else:
        print("The captures are not in ../shared, so the takes are the procedural walk.")
        parts = [make_walk(ONE_MINUTE / 30)]
    indices = torch.arange(frames) % min(ONE_MINUTE, sum(len(part.root) for part in parts))
    steps = torch.cat([part.root.diff(dim=0, prepend=part.root[:1]) for part in parts])
    root = steps[indices].cumsum(0)
    root[:, 1] = torch.cat([part.root[:, 1] for part in parts])[indices]
    return make_standard_motion(torch.cat([part.rotations for part in parts])[indices], root)


def add_noisy_fingers(clip):
    """Return `clip` with fingers, and its bones in the depth-first order that BVH needs."""
    clip = add_hands(clip)
    clip, skeleton = add_finger_noise(clip, list_phalanges(clip), pops_per_second=0.5), clip.skeleton
    order = sort_depth_first(skeleton.parents)
    names, parents = [skeleton.names[bone] for bone in order], [order.index(skeleton.parents[b]) for b in order[1:]]
    skeleton = Skeleton(tuple(names), (-1, *parents), skeleton.rest_rotations[order], skeleton.rest_translations[order])
    return Clip(skeleton, clip.rotations[:, order], clip.translations[:, order], clip.fps)


class Inputs:
    """Each input at its greatest length, computed on first use."""

    def __init__(self, directory, frame_count):
        self.ground_truth = concatenate_captures(directory, -(-frame_count // EXCERPT_FRAMES) * EXCERPT_FRAMES)

    @cached_property
    def corrupted(self):
        windows = self.ground_truth.windows(torch.arange(len(self.ground_truth.root)).view(-1, EXCERPT_FRAMES))
        motion = corrupt_motion(windows, np.random.default_rng(0), FAULTS).motion
        return replace(self.ground_truth, rotations=motion.rotations.flatten(0, 1), root=motion.root.flatten(0, 1))

    def write(self, path):
        """Write the input that `path` names, with the length that its directory names."""
        frame_count, rng = int(path.parent.name), np.random.default_rng(1)
        motion = self.ground_truth[:frame_count]
        path.parent.mkdir(exist_ok=True)
        if path.name == "takes":
            for index in range(DIRECTORY_TAKE_COUNT):
                start = index % (len(self.corrupted.root) // EXCERPT_FRAMES) * EXCERPT_FRAMES
                start += index // (TEN_MINUTES // EXCERPT_FRAMES) * 20  # no two takes are equal
                rigflow.save(make_standard_clip(self.corrupted[start : start + frame_count], 30), path / f"{index}.bvh")
        elif path.stem == "points":
            markers = compute_human_points(motion)[:, HUMAN.index(*HUMAN.core)].numpy()
            write_trc(path, (markers + rng.normal(0, 0.01, markers.shape)).round(5), HUMAN.core)
        elif path.stem == "keypoints":
            keypoints = project_keypoints(
                compute_human_points(motion), HUMAN, range(len(HUMAN.points)), rng, follow=True
            )
            np.save(path, convert_to_layout(keypoints[0], "body-25"))
        elif path.stem == "contorted":
            rotations = motion.rotations.clone()
            rotations[30::100] = torch.stack([contort_pose(pose, rng)[0] for pose in rotations[30::100]])
            rigflow.save(make_standard_clip(replace(motion, rotations=rotations), 30), path)
        elif path.stem == "fingers":
            rigflow.save(add_noisy_fingers(make_standard_clip(self.corrupted[:frame_count], 30)), path)
        else:
            rigflow.save(make_standard_clip(motion if path.stem == "true" else self.corrupted[:frame_count], 30), path)


def list_required_files(path):
    """Return `path`, or the takes that its scene is made from, and the short take whose skeleton a scene imports."""
    if path.suffix == ".blend":
        directory = path.parents[1] / str(min(int(path.parent.name), ONE_MINUTE))
        path = directory / ("fingers.bvh" if "human" in path.name else "corrupted.bvh")
    files = [path, path.with_name("corrupted.bvh")]  # the paper's settings are timed on the second
    return files + [path.parents[1] / str(TWO_SECONDS) / path.name] * (path.suffix == ".bvh")


def main(paths):
    if missing := {file for path in paths for file in list_required_files(path) if not file.exists()}:
        directory = paths[0].parents[1]
        inputs = Inputs(directory, max(TEN_MINUTES, *(int(path.parent.name) for path in missing)))
        rigflow.save(make_character(), directory / "character.bvh")
        for path in missing:
            inputs.write(path)


if __name__ == "__main__":
    main([Path(argument) for argument in sys.argv[1:]])
