"""What the solves of the legs and of the arms share: their rate and the form of their priors."""

import torch
from torch import Tensor

from rigflow.geometry import series
from rigflow.mapping.rig_pose import Pose
from rigflow.motion import body
from rigflow.motion.canonical import PARTS
from rigflow.solve.take_solver import CorrectionPrior

# For a joint's name without its side, or "Root": the std of its correction about X, Y and Z, and its time constant.
PriorTable = dict[str, tuple[tuple[float, float, float], float]]

_SOLVE_FPS = 15  # the correction is smooth, so it is solved at about this rate and interpolated


def compute_stride(fps: float, pose: Pose) -> int:
    return max(min(round(fps / _SOLVE_FPS), len(pose.root) // 2), 1)


def apply_correction(pose: Pose, correction: Tensor, stride: int) -> Pose:
    """`correction` is that of `pose[::stride]`."""
    if stride > 1:
        correction = series.interpolate(correction, torch.arange(len(pose.root), dtype=torch.float64) / stride)
    return pose.apply_step(correction)


def make_prior(table: PriorTable, is_free: Tensor, fps: float) -> CorrectionPrior:
    """`is_free` (joints,) selects the joints that may change."""
    stds, time_constants = torch.zeros(PARTS, 3), torch.zeros(PARTS, 1)
    for part, name in enumerate([*body.NAMES, "Root"]):
        key = name.removeprefix("Left").removeprefix("Right")
        if key in table and (part == body.COUNT or is_free[part]):
            stds[part], time_constants[part] = torch.tensor(table[key][0]), table[key][1] * fps
    return CorrectionPrior(stds, time_constants)
