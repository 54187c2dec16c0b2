"""Lifting's errors, ablations and speed: python -m tests.benchmarks.lifting [DATA [PART...]]

DATA is where ../shared/mocap/unpack.py wrote the clips. The parts are frames, takes, unseen, real, animals, video and
speed. Errors are P-MPJPE in millimetres on a body of ordinary size, with noise of 1% of its size and 5% of points
missing.
"""

import shutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import roma
import torch
from scipy.stats import spearmanr

import rigflow
from rigflow.demo.walk import make_walk
from rigflow.formats.markers import read_markers
from rigflow.models import weights
from rigflow.models.context import Context
from rigflow.models.lifter import HumanLifter, QuadrupedLifter
from rigflow.motion.quadruped import QUADRUPED
from rigflow.motion.skeleton_template import HUMAN
from rigflow.progress import ignore_progress
from rigflow.reconstruction import camera
from rigflow.reconstruction.hypotheses import Sampling, lift_frames
from rigflow.reconstruction.lifting import lift_points
from rigflow.training.quadruped_dataset import read_quadruped_dataset
from tests.benchmarks.animals import write_animal_bone_map
from tests.support.captures import draw_frame_ranges
from tests.support.paths import MATERIAL, unpack_keypoints, unpack_mocap
from tests.support.timing import time_call
from tests.support.views import (
    H36M,
    compute_human_points,
    compute_quadruped_points,
    get_core_points,
    measure_aligned_error_mm,
    project_keypoints,
)

CPU = torch.device("cpu")
ABLATIONS = {
    "default: 2 hypotheses from the source's mean, 1 step": Sampling(),
    "1 hypothesis": Sampling(1),
    **{f"2 drawn, {steps} steps": Sampling(2, steps, centred=False) for steps in (1, 2, 3, 5, 10)},
    **{f"{count} drawn, RPEA": Sampling(count, centred=False) for count in (10, 40)},
    "40 drawn, mean": Sampling(40, merge="mean", centred=False),
    "40 drawn, RPEA, no flipping": Sampling(40, flip=False, centred=False),
}


def draw_views(data, count, frame_count, source=""):
    rng = np.random.default_rng(0)
    return [
        project_keypoints(compute_human_points(m), HUMAN, H36M, rng, fps=fps)
        for m, fps in draw_frame_ranges(data / "test" / source, count, frame_count)
    ]


def lift_independently(lifter, keypoints, sampling):
    """Lift each frame independently, with no camera intrinsics."""
    rays = camera.compute_rays(replace(keypoints, size=None), None)
    return lift_frames(lifter, rays, keypoints.confidence, sampling)


def benchmark_frames(data):
    lifter, views = weights.load(HumanLifter, CPU), draw_views(data, 3000, 1)
    keypoints = replace(
        views[0][0], **{n: torch.cat([getattr(k, n) for k, _ in views]) for n in ("positions", "confidence")}
    )
    ground_truth = torch.cat([points for _, points in views])[:, H36M]
    for name, sampling in ABLATIONS.items():
        lifted = lift_independently(lifter, keypoints, sampling)
        errors = measure_aligned_error_mm(lifted.points[:, H36M], ground_truth)
        print(f"{name}: {errors.mean():.1f} (median frame {errors.mean(1).median():.1f})", flush=True)
    residuals = lifted.points[:, H36M] - ground_truth
    residuals = 1000 * (residuals - residuals.mean(1, keepdim=True)).norm(dim=-1).flatten()
    for name, uncertainty in (("hypotheses' std", lifted.hypothesis_std), ("predicted std", lifted.std.norm(dim=-1))):
        uncertainty = uncertainty[:, H36M].flatten()
        quintiles = ", ".join(f"{residuals[part].mean():.0f}" for part in uncertainty.argsort().chunk(5))
        print(
            f"Unaligned error by quintile of the {name}: {quintiles}; "
            f"rank correlation {spearmanr(uncertainty, residuals)[0]:.2f}"
        )


def benchmark_takes(data):
    measure_takes("Test", draw_views(data, 100, 96))


def benchmark_unseen(data):
    measure_takes("Open 3D Engine's, which the lifter never trained on", draw_views(data, 20, 96, "o3de"))


def measure_takes(name, views):
    lifter, errors = weights.load(HumanLifter, CPU), []
    for keypoints, ground_truth in views:
        fit = lift_points(lifter, keypoints, keypoints.fps, None, Sampling(), Context("cpu"))[0]
        points = fit.points()[:, fit.template.index(*(HUMAN.names[point] for point in H36M))]
        both = lift_independently(lifter, keypoints, Sampling()).points[:, H36M], points
        errors.append([float(measure_aligned_error_mm(result, ground_truth[:, H36M]).mean()) for result in both])
    per_frame, per_take = np.mean(errors, 0)
    print(
        f"{name}, {len(views)} ranges of 96 frames: {per_frame:.1f} frame by frame, {per_take:.1f} as takes, "
        f"{1 - per_take / per_frame:.0%} lower"
    )


def benchmark_real(data):
    points = read_markers(MATERIAL / "samples/noisy/triangulated.trc", None)
    ground_truth = points.positions[:, HUMAN.index(*HUMAN.core)]
    with tempfile.TemporaryDirectory() as temporary_directory:
        for directory in sorted((unpack_keypoints(Path(temporary_directory)) / "four_cameras").glob("*_json")):
            camera_options = {"fps": 60, "size": (1088, 1920)}
            without_options, with_options = (
                measure_aligned_error_mm(get_core_points(rigflow.lift(directory, person=1, **o)), ground_truth).mean()
                for o in ({}, camera_options)
            )
            print(f"{directory.name}: {with_options:.1f} with its rate and size, {without_options:.1f} without")
    floor = measure_aligned_error_mm(
        get_core_points(rigflow.fit(MATERIAL / "samples/noisy/triangulated.trc")), ground_truth
    ).mean()
    print(f"A smooth, rigid skeleton fitted to the triangulation itself: {floor:.1f}")


def benchmark_animals(data):
    with tempfile.TemporaryDirectory() as temporary_directory:
        directories = [
            write_animal_bone_map("dog", shutil.copytree(data / s / "dog", Path(temporary_directory, s)))
            for s in ("train", "test")
        ]
        training_set, test_set = (
            read_quadruped_dataset(sorted(directory.glob("*.bvh")), ignore_progress) for directory in directories
        )
    lifter, rng, all_points = weights.load(QuadrupedLifter, CPU), np.random.default_rng(0), list(range(26))

    def normalise_keypoints(keypoints, valid_mask):
        positions = (
            keypoints - (keypoints * valid_mask).sum(-2, keepdim=True) / valid_mask.sum(-2, keepdim=True)
        ) * valid_mask
        return (positions / positions.norm(dim=(-2, -1), keepdim=True)).flatten(-2)

    # The neighbours are the training dog through 60 cameras of the kind that the test uses, without noise.
    examples = [
        project_keypoints(compute_quadruped_points(training_set)[::2], QUADRUPED, all_points, rng, 0, 0, follow=True)
        for _ in range(60)
    ]
    example_keypoints, example_points = (
        torch.cat([k.positions for k, _ in examples]),
        torch.cat([points for _, points in examples]),
    )
    mean = compute_quadruped_points(training_set)
    rotation, translation = roma.rigid_points_registration(mean, mean[:1].expand_as(mean))
    mean, errors = (mean @ rotation.mT + translation[:, None]).mean(0), []
    for clip in test_set.clips.unique():
        for _ in range(6):
            keypoints, ground_truth = project_keypoints(
                compute_quadruped_points(test_set)[test_set.clips == clip], QUADRUPED, all_points, rng, follow=True
            )
            pairs = zip(keypoints.positions[::8], keypoints.confidence[::8, :, None], strict=True)
            nearest = [
                int(
                    (
                        normalise_keypoints(example_keypoints, valid_mask) @ normalise_keypoints(positions, valid_mask)
                    ).argmax()
                )
                for positions, valid_mask in pairs
            ]
            fit = lift_points(lifter, keypoints, 30, None, Sampling(), Context("cpu"))[0]
            per_frame = lift_independently(lifter, keypoints, Sampling()).points
            results = mean.expand_as(ground_truth)[::8], example_points[nearest], per_frame[::8], fit.points()[::8]
            errors.append([float(measure_aligned_error_mm(result, ground_truth[::8]).mean()) for result in results])
    names = "mean pose", "nearest neighbour", "lifter", "whole take"
    print(
        "Test dog: " + ", ".join(f"{name} {error:.1f}" for name, error in zip(names, np.mean(errors, 0), strict=True))
    )


def benchmark_video(data):
    """It needs the `markerless` extra."""
    import cv2

    from tests.benchmarks.markerless.actor import PIXELS, Actor, make_camera

    rng, scores = np.random.default_rng(0), []
    with tempfile.TemporaryDirectory() as temporary_directory:
        path = Path(temporary_directory, "take.mp4")
        for motion, fps in draw_frame_ranges(data / "test", 10, 96):
            actor, file = (
                Actor(motion, rng),
                cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*"mp4v"), fps, (PIXELS,) * 2),
            )
            for image in actor.render(make_camera(actor.motion, fps, rng), rng):
                file.write(image[..., ::-1])
            file.release()
            seconds, clip = time_call(lambda: rigflow.lift(path), 1)
            ground_truth = compute_human_points(actor.motion)[:, HUMAN.index(*HUMAN.core)]
            scores.append([float(measure_aligned_error_mm(get_core_points(clip), ground_truth).mean()), 96 / seconds])
    print("10 rendered videos: {:.0f} mm on the 12 limb joints, at {:.0f} frames/s".format(*np.mean(scores, 0)))


def benchmark_speed(data):
    lifter, points = weights.load(HumanLifter, CPU), compute_human_points(make_walk(60))
    keypoints = project_keypoints(points, HUMAN, H36M, np.random.default_rng(0), follow=True)[0]
    for count in (1, 1800):
        subset = replace(keypoints, positions=keypoints.positions[:count], confidence=keypoints.confidence[:count])
        seconds = time_call(lambda subset=subset: lift_independently(lifter, subset, Sampling()), 5)[0]
        print(f"Lifter, {count} at a time: {count / seconds:,.0f} frames/s")


if __name__ == "__main__":
    parts = {
        part.__name__.removeprefix("benchmark_"): part
        for part in (
            benchmark_frames,
            benchmark_takes,
            benchmark_unseen,
            benchmark_real,
            benchmark_animals,
            benchmark_video,
            benchmark_speed,
        )
    }
    with tempfile.TemporaryDirectory() as unpacked, torch.no_grad():
        directory = Path(sys.argv[1]) if sys.argv[1:] else unpack_mocap(Path(unpacked), "test", "train/dog")
        for name in sys.argv[2:] or parts:
            parts[name](directory)
