"""Gaussian priors on a body's pose, joint velocities and joint accelerations.

They approximate the learned priors and are quadratic, so a whole take can be fitted to points in a few linear solves.
"""

import torch
from torch import Tensor, nn

from rigflow.geometry import so3

FPS = 30
_MIN_STDS = (0.04, 0.004, 0.002)  # radians, radians per frame, and radians per frame squared
_RIDGE = 0.02  # a fraction of each variance, because a data set overstates the correlations between joints


class Gaussian(nn.Module):
    usual: Tensor  # (joints, 3), the mean pose as rotation vectors. The root's is unused
    whitening: Tensor  # (3, 3 joints, 3 joints): W^T W is the precision of the pose, the speed and the acceleration

    def __init__(self, joints: int) -> None:
        super().__init__()
        self.register_buffer("usual", torch.zeros(joints, 3))
        self.register_buffer("whitening", torch.zeros(3, 3 * joints, 3 * joints))

    def fit_statistics(self, windows: Tensor) -> None:
        """Estimate the mean and covariances from rotations (windows, frames, joints, 3, 3) at FPS."""
        self.usual = so3.log(so3.project(windows.mean((0, 1)))).to(self.usual)
        for order, (values, min_std) in enumerate(
            zip(self.compute_deviations(windows.to(self.usual)), _MIN_STDS, strict=True)
        ):
            values = values.flatten(-2).flatten(0, 1).double()
            if order:  # clip outliers, or a few fast frames would dominate the covariance
                values = values * (values.norm(dim=1).quantile(0.8) / values.norm(dim=1, keepdim=True)).clamp(max=1)
            covariance = values.T @ values / len(values)
            covariance += (_RIDGE * covariance.diag() + min_std**2).diag()
            self.whitening[order] = torch.linalg.cholesky(covariance).inverse()

    def compute_deviations(self, rotations: Tensor) -> list[Tensor]:
        """Return the deviations from the mean pose, the velocities and the accelerations. Each is a frame shorter."""
        deviation = so3.log(so3.exp(self.usual).mT @ rotations)
        deviation[..., 0, :] = 0
        velocity = so3.log(rotations[..., :-1, :, :, :].mT @ rotations[..., 1:, :, :, :])
        return [deviation, velocity, velocity.diff(dim=-3)]

    def compute_precisions(self) -> Tensor:
        precisions = self.whitening.mT @ self.whitening
        precisions[0, :3, :3] = 0  # the root's rotation is unconstrained
        return precisions
