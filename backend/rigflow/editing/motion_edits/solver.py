"""Solve one group of edits: a smooth correction on a grid of about 15 fps, then an exact step on every frame."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from rigflow.editing.motion_edits.edits import Edit, JointEdit, PathEdit
from rigflow.editing.motion_edits.goals import Goals, add_targets
from rigflow.editing.motion_edits.grid import Grid, make_grid
from rigflow.editing.motion_edits.linearised_flow import make_source_terms
from rigflow.editing.motion_edits.path_bending import bend_path
from rigflow.editing.motion_edits.terms import make_exact_terms, make_smooth_terms
from rigflow.editing.motion_edits.unknowns import (
    compute_ease_seconds,
    make_exact_prior,
    make_initial_correction,
    make_smooth_prior,
    select_unknowns,
)
from rigflow.geometry import so3
from rigflow.mapping.rig_pose import Pose
from rigflow.progress import Progress, scale_progress
from rigflow.solve.take_solver import solve_take
from rigflow.solve.terms.bending import make_flexion_term

_ITERATIONS, _EXACT_ITERATIONS, _DAMPING = 12, 4, 100
_REACHED_METRES = 0.01  # the exact step meets a target with a smaller residual, and ignores one with twice that


@dataclass(frozen=True, eq=False)
class Solution:
    pose: Pose
    unedited: Pose  # with only its path bent
    goals: Goals


class GroupSolver:
    """Keeps its last correction, so that a preview needs one iteration per update."""

    def __init__(self, pose: Pose, goals: Goals, frames: range, covariance: Tensor, fps: float) -> None:
        """`pose` and `goals` are unedited. Only `frames` change, and `covariance` is the linearised flow's."""
        self._pose, self._goals, self._frames, self._covariance, self._fps = pose, goals, frames, covariance, fps
        self._initial = self._correction = torch.zeros(0)

    def solve(self, edits: Sequence[Edit], is_movable: Tensor, is_live: bool, progress: Progress) -> Solution:
        """`is_movable` is (PARTS,) bool. A solve that `is_live` is a preview, and has no exact step."""
        unedited, goals = self._pose, self._goals
        for edit in edits:
            if isinstance(edit, PathEdit):
                unedited, goals = bend_path(unedited, goals, edit, self._fps)
        joint_edits = [edit.to_world(unedited) for edit in edits if isinstance(edit, JointEdit)]
        goals = add_targets(goals, joint_edits, self._fps)
        is_free = select_unknowns(goals, edits, is_movable)

        grid = make_grid(self._frames, goals.is_target.any(2), self._fps)
        pose, grid_goals = unedited[grid.indices], grid.sample_goals(goals)
        is_grid_free = is_free[grid.indices] & grid.is_inside[:, None]
        ease_seconds = compute_ease_seconds(joint_edits, len(is_free), self._fps)
        prior = make_smooth_prior(grid_goals, is_grid_free, ease_seconds, grid.fps)
        terms = [
            *make_source_terms(self._covariance, prior),
            *make_smooth_terms(grid_goals, ease_seconds, grid.fps),
            make_flexion_term(pose),
        ]
        start = initial = make_initial_correction(pose, grid_goals)
        if is_warm := is_live and len(self._correction) > 0:
            start = torch.where((initial != 0) & (self._initial == 0), initial, self._correction)
        iterations, smooth_progress = 1 if is_warm else _ITERATIONS, scale_progress(progress, 0, 0.6)
        correction = solve_take(
            pose, terms, prior, iterations, start * is_grid_free, smooth_progress, _DAMPING, ~is_grid_free
        )
        self._initial, self._correction = initial, correction
        result = unedited.apply_step(grid.interpolate(correction) * is_free)
        if not is_live:
            positions = _compute_reachable_positions(goals, grid, pose.apply_step(correction))
            terms = [*make_exact_terms(goals, positions, ease_seconds, self._fps), make_flexion_term(result)]
            prior, exact_progress = make_exact_prior(is_free, self._fps), scale_progress(progress, 0.6, 1)
            step = solve_take(result, terms, prior, _EXACT_ITERATIONS, None, exact_progress, _DAMPING, ~is_free)
            result = result.apply_step(step)
        return Solution(result, unedited, goals)


def _compute_reachable_positions(goals: Goals, grid: Grid, solved: Pose) -> Tensor:
    """Return the positions of `goals` with their offsets, less what the pose `solved` on the grid fell short by."""
    sampled = grid.sample_goals(goals)
    residuals = (solved.world[1] - sampled.positions - sampled.offsets) * sampled.is_target[..., :1]
    residuals *= (so3.length(residuals) / _REACHED_METRES - 1).clamp(0, 1)[..., None]
    return goals.positions + goals.offsets + grid.spread_residuals(residuals, goals.is_target[..., 0])
