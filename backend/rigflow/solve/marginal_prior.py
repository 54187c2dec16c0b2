"""The Gaussian priors on the joints that a fit's points determine. The other joints follow by regression.

The priors on velocity and acceleration adapt to the take, by empirical Bayes: a few seconds of motion span few
directions in pose space, and noise in all the others can be removed.
"""

import torch
from torch import Tensor
from torch.nn.functional import avg_pool1d, pad

from rigflow.geometry import so3
from rigflow.models.gaussian import FPS, Gaussian
from rigflow.motion.skeleton_template import SkeletonTemplate

# By order of difference. Neighbouring frames are correlated, so these priors are downweighted.
_PRIOR_WEIGHTS = {1: 0.3, 2: 0.62}
_ROOT_STDS = {1: (0.03, 0.02, 0.03), 2: (0.0007, 0.0012, 0.0007)}  # metres per frame, and per frame squared
_MIN_ENERGY, _ENERGY_FRAMES, _ENERGY_EXPONENT = 0.9, 9, 1.25  # energy is relative to the prior's variance
_LIBRARY_WEIGHT, _TAKE_WEIGHT, _SHRINKAGE_FRAMES = 0.6, 1.4, 8  # of the two covariances


class MarginalPrior:
    """Its unknowns are the `columns` of a step: the rotations of `joints`, and the root's translation."""

    def __init__(self, gaussian: Gaussian, template: SkeletonTemplate) -> None:
        is_observed = template.observed_joint_mask
        self.joints = is_observed.nonzero()[:, 0]
        self.columns = pad(is_observed, (0, 1), value=True).repeat_interleave(3).nonzero()[:, 0]
        self._mean_pose, self._is_unobserved = so3.exp(gaussian.usual), ~is_observed
        precisions = gaussian.compute_precisions().double()
        precisions[0, :3, :3] = torch.eye(3)  # the root's zero block would make it singular
        cross_covariances = precisions.inverse()[:, :, self.columns[:-3]]
        self._covariances = cross_covariances[:, self.columns[:-3]]
        precision = self._covariances[0].inverse()
        self._regression = (cross_covariances[0] @ precision).float()
        self.pose_precision = pad(precision[3:, 3:], (3, 3, 3, 3)).float()  # the root is unconstrained
        coupling = template.coupling[self.joints][:, self.joints]
        self._coupling = coupling / coupling.sum(0)

    def compute_pose_deviations(self, rotations: Tensor) -> Tensor:
        """Return the deviations of `rotations` (frames, joints, 3, 3) from the mean pose, as (frames, columns)."""
        joints = self.joints[1:]
        return pad(so3.log(self._mean_pose[joints].mT @ rotations[:, joints]).flatten(1), (3, 3))

    def compute_velocities(self, rotations: Tensor, root: Tensor) -> Tensor:
        """Return (frames - 1, columns)."""
        rotations = rotations[:, self.joints]
        return torch.cat([so3.log(rotations[:-1].mT @ rotations[1:]).flatten(1), root.diff(dim=0)], 1)

    def compute_temporal_terms(self, velocities: Tensor, order: int, fps: float) -> tuple[Tensor, Tensor]:
        """Return each frame's Hessian and gradient of the prior on velocities (`order` 1) or accelerations (2).

        Motion is heavy-tailed, so each part's precision falls with its local energy.
        """
        values = velocities.diff(order - 1, 0)
        root_covariance = torch.tensor(_ROOT_STDS[order]).double().square().diag()
        covariance = (FPS / fps) ** (2 * order) * torch.block_diag(self._covariances[order], root_covariance)
        energy = (values.square() / covariance.diag().float()).unflatten(1, (-1, 3)).mean(2)
        energy = avg_pool1d(energy.T, _ENERGY_FRAMES, 1, _ENERGY_FRAMES // 2, count_include_pad=False).T
        energy = torch.cat([energy[:, :-1] @ self._coupling, energy[:, -1:]], 1)
        scale = (_MIN_ENERGY + energy).pow(-_ENERGY_EXPONENT / 2).repeat_interleave(3, 1)
        normalised = (values * scale).double()
        take_covariance = normalised.T @ normalised / (len(values) + _SHRINKAGE_FRAMES)
        covariance = _LIBRARY_WEIGHT * covariance + _TAKE_WEIGHT * take_covariance
        precision = _PRIOR_WEIGHTS[order] * FPS / fps * covariance.inverse().float()
        return (scale[:, :, None] * precision).mul_(scale[:, None]), (values * scale) @ precision * scale

    def predict_unobserved(self, rotations: Tensor) -> Tensor:
        """Return `rotations` with the other joints at their conditional mean."""
        deviations = (self.compute_pose_deviations(rotations)[:, :-3] @ self._regression.T).unflatten(1, (-1, 3))
        rotations, mask = rotations.clone(), self._is_unobserved
        rotations[:, mask] = self._mean_pose[mask] @ so3.exp(deviations[:, mask])
        return rotations
