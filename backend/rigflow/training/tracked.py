"""Training pairs from a real tracker: its output beside the ground truth of the same takes."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from rigflow.errors import RigFlowError, prefix_errors
from rigflow.formats import bvh
from rigflow.geometry import series, so3
from rigflow.mapping.take import prepare_take
from rigflow.motion.canonical import Motion
from rigflow.training.library import Library, Run
from rigflow.training.random_tensors import to_float_tensor
from rigflow.training.variation import vary_pose, vary_skeleton

_RESIDUAL_TREND_FRAMES = 12


@dataclass(frozen=True, eq=False)
class TrackedPairs:
    """The same takes in both libraries, with matching runs."""

    ground_truth: Library
    tracked: Library

    def draw_windows(self, count: int, frame_count: int, rng: np.random.Generator) -> tuple[Motion, Motion]:
        """Return true and tracked windows, varied alike. Some keep part of the error, as a better tracker would."""
        runs, seed = self.ground_truth.choose_runs(count, frame_count, rng), int(rng.integers(2**62))

        def draw_varied(library: Library) -> Motion:
            shared_rng = np.random.default_rng(seed)
            windows = library.cut_windows(runs, frame_count, shared_rng)
            return vary_skeleton(vary_pose(windows, shared_rng), shared_rng)

        expected, tracked = draw_varied(self.ground_truth), draw_varied(self.tracked)
        fraction = to_float_tensor(rng.uniform(-0.15, 3, (count, 1, 1)).clip(0, 1))
        rotations, origin = so3.slerp(expected.rotations, tracked.rotations, fraction[..., None]), expected.root[:, :1]
        return (
            replace(expected, root=expected.root - origin),
            replace(expected, rotations=rotations, root=expected.root.lerp(tracked.root, fraction) - origin),
        )

    @cached_property
    def residuals(self) -> np.ndarray:
        """Each bone's error in its own frame and then the root's, (frames, PARTS, 3), less the slow trend.

        The trend depends on the performance, so it would be implausible on another.
        """
        residuals = []
        for expected, tracked in zip(self.ground_truth.runs, self.tracked.runs, strict=True):
            rotation_errors = so3.log(expected.motion.world()[0].mT @ tracked.motion.world()[0])
            errors = torch.cat([rotation_errors, (tracked.motion.root - expected.motion.root)[:, None]], 1)
            residuals.append(errors - series.gaussian_filter(errors, _RESIDUAL_TREND_FRAMES))
        return torch.cat(residuals).numpy()


def read_tracked(directory: Path) -> TrackedPairs:
    """Read the takes in `directory`/tracked, and those of the same names in `directory`/true."""
    ground_truth_runs, tracked_runs = [], []
    for path in sorted((directory / "tracked").glob("*.bvh")):
        tracked, expected = bvh.read(path), bvh.read(directory / "true" / path.name)
        with prefix_errors(path):
            if tracked.skeleton.names != expected.skeleton.names or len(tracked) != len(expected):
                raise RigFlowError("its true take has other bones or frames; give both the same skeleton and length")
            take = prepare_take(tracked)
        ground_truth_runs.append(Run(take.convert_to_body(expected), tracked.fps, tracked.skeleton.names))
        tracked_runs.append(Run(take.motion, tracked.fps, tracked.skeleton.names))
    if not ground_truth_runs:
        raise RigFlowError(
            f"{directory} has no pairs; put BVH files of the same names in its subdirectories true and tracked"
        )
    return TrackedPairs(Library(ground_truth_runs), Library(tracked_runs))
