"""D-Flow for one pose, by Gauss-Newton: the source point nearest a reference whose pose satisfies some pins.

About any source point the flow is nearly linear, and the prior nearly Gaussian. Each round linearises the flow, solves
inverse kinematics under that Gaussian, and moves the source towards the point that flows to the solution.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn.functional import pad

from rigflow.flows.flow import Euler
from rigflow.geometry import so3
from rigflow.mapping.rig_pose import Pose
from rigflow.models.cuda_graphs import Step, capture_graph
from rigflow.models.pose_prior import PosePrior
from rigflow.solve.inverse_kinematics import Pin, WarmStart, solve_ik
from rigflow.solve.pose_limits import Limit
from rigflow.solve.terms.position import PositionTerm

_ODE, _INVERSE_ODE = Euler(4, time_exponent=1.4), Euler(8, time_exponent=1.4)
# In standard deviations of the source.
_PERTURBATION, _TRUST_RADIUS, _MAX_STEP, _TOLERANCE = 0.1, 0.15, 0.4, 0.02
_RELAXATION, _TEMPERATURE = 0.7, 0.9
_LIVE_INTERVAL = 3  # updates of a drag between linearisations, at least; one costs as much as the rest of an update
_JOINT_STD = 0.03  # radians by which each joint may leave the flow
_KEPT_STD_FRACTION = 0.3  # more for a kept pose, which may lie in the tail, where the flow is stiff

# For the hips' rotation and the root's translation: the std at rest, the yield force, and the maximum std.
_ROOT_STDS, _ROOT_FORCES, _MAX_ROOT_STDS = torch.tensor([[0.008, 0.003], [20.0, 80.0], [0.1, 0.035]])

# Precisions. Damping keeps each round near the last, so that an elbow does not snap. The others keep a chain without
# pins in its initial pose: the arms are correlated, but a user who drags one does not mean the other.
_DAMPING, _TRUNK_PRECISION, _LIMB_PRECISION = 5.0, 150, 400
_MAX_DAMPING = 5000.0


@dataclass(frozen=True, eq=False)
class _LocalGaussian:
    """The prior linearised at one source point, in the tangent space at that point's pose."""

    source: Tensor
    pose: Pose
    jacobian: Tensor  # of the joints, with respect to the source
    mean: Tensor
    precision: Tensor  # of the joints
    initial: Tensor  # the initial pose


class PoseSolver:
    """Keeps its source point between solves, so that a drag needs one round per update."""

    def __init__(
        self,
        prior: PosePrior,
        pose: Pose,
        free: Tensor,
        keep: float,
        noise: Tensor | None = None,
        extra_stds: Tensor | None = None,
    ) -> None:
        """`free` is (joints + 1,) bool. At `keep` 1, `pose` is the optimum; at 0, its free joints are discarded.

        They are replaced by the source's mean, or by the source point `noise` (joints - 1, 3). `extra_stds`, of that
        shape and in radians, loosen the prior.
        """
        stds = keep * _KEPT_STD_FRACTION * prior.spread.cpu()
        self._variances = (_JOINT_STD**2 + stds**2 + (0 if extra_stds is None else extra_stds**2)).flatten().diag()
        self._prior, self._initial, self._keep = prior, pose, keep
        self._locked, self._free = ~free[:-1, None, None], free.repeat_interleave(3).nonzero()[:, 0]
        self._reference, self._offset = torch.zeros(prior.usual.shape) if noise is None else noise, torch.eye(3)
        if keep:
            flow = prior.make_posing_flow(1)
            inverted = _INVERSE_ODE.integrate(flow, pose.rotations[None, 1:].to(flow.mean), backwards=True)[-1]
            source = (flow.manifold.log(flow.mean, inverted) / flow.std)[0].cpu()
            self._reference = self._reference.lerp(source, keep)
            self._offset = so3.exp(keep * so3.log(self._sample(source[None])[0].mT @ pose.rotations[1:]))
        self._source, self._gaussian = self._reference, self._linearise(self._reference)
        self._gaussian_age = 0  # in rounds
        self._warm_start, self._damping, self._last_motion = (
            WarmStart(),
            _DAMPING,
            torch.zeros(pose.offsets.numel() + 3),
        )
        self.pose = self._restore_locked(self._gaussian.pose)

    def solve(
        self,
        pins: Sequence[Pin],
        rounds: int,
        iterations: int,
        is_root_fixed: bool = False,
        terms: Sequence[PositionTerm] = (),
        limits: Sequence[Limit] = (),
    ) -> Pose:
        template = self.pose.template
        joint_count = len(template.joints)
        free = self._free[(self._free >= 3) & (self._free < 3 * joint_count)] if is_root_fixed else self._free
        anchoring, pinned = torch.zeros(joint_count + 1, 3), {pin.joint for pin in pins}
        for chain in (chain for chain in template.chains if pinned.isdisjoint(chain)):
            is_trunk = template.joint_mirror[chain[0]] == chain[0]
            anchoring[chain] = self._keep * (_TRUNK_PRECISION if is_trunk else _LIMB_PRECISION)
        for _ in range(rounds):
            self._gaussian_age += 1
            is_stale = (self._source - self._gaussian.source).abs().max() > _TRUST_RADIUS
            if is_stale and (rounds > 1 or self._gaussian_age >= _LIVE_INTERVAL):
                self._gaussian, self._gaussian_age = self._linearise(self._source), 0
            local, start = self._gaussian, self._gaussian.pose.compute_tangent(self.pose)
            rotation_variance, translation_variance = self._compute_root_variances(start, pins)
            prior = torch.block_diag(
                torch.eye(3) / rotation_variance, local.precision, torch.eye(3) / translation_variance
            )
            precision = prior + (self._damping + anchoring.flatten()).diag()
            mean = torch.linalg.solve(
                precision, prior @ local.mean + self._damping * start + anchoring.flatten() * local.initial
            )
            tangent = solve_ik(
                local.pose, mean, precision, start, free, pins, iterations, terms, limits, self._warm_start
            )
            self.pose = self._restore_locked(local.pose.apply_step(tangent))
            self._update_damping(tangent - start)

            deviation = (local.jacobian.T @ local.precision @ (tangent - local.mean)[3:-3]).float().view(-1, 3)
            step = _RELAXATION * (self._reference + deviation - self._source)
            step_size = float(step.abs().max())
            self._source = self._source + step * min(1, _MAX_STEP / (step_size + 1e-9))
            if step_size < _TOLERANCE and (tangent - start).abs().max() < 0.003:
                break
        return self.pose

    def _update_damping(self, motion: Tensor) -> None:
        """Raise the damping while each round reverses the last, as it can under an unreachable target."""
        is_reversed = motion @ self._last_motion < -0.5 * motion.norm() * self._last_motion.norm()
        self._damping = min(max(self._damping * (4 if is_reversed else 0.7), _DAMPING), _MAX_DAMPING)
        self._last_motion = motion

    def _compute_root_variances(self, tangent: Tensor, pins: Sequence[Pin]) -> Tensor:
        """Of the hips' rotation and the root's translation. Either is unconstrained where a pin on the hips sets it."""
        hips = [pin for pin in pins if pin.joint == 0]
        is_pinned = [any(pin.rotation is not None for pin in hips), any(pin.position is not None for pin in hips)]
        yielded = torch.stack([tangent[:3], tangent[-3:]]).norm(dim=1) / _ROOT_FORCES
        return torch.where(torch.tensor(is_pinned), 1, (_ROOT_STDS**2 + yielded).minimum(_MAX_ROOT_STDS**2))

    def _linearise(self, source: Tensor) -> _LocalGaussian:
        """By finite differences in one batch, which costs as much as forward mode."""
        poses = self._sample(
            source + _PERTURBATION * pad(torch.eye(source.numel()), (0, 0, 1, 0)).view(-1, *source.shape)
        )
        origin = replace(self._initial, rotations=torch.cat([self._initial.rotations[:1], poses[0] @ self._offset]))
        jacobian = so3.rotate(self._offset.mT, so3.vee(poses[:1].mT @ poses[1:])).flatten(1).T.double() / _PERTURBATION
        mean = pad(jacobian @ (self._reference - source).flatten().double(), (3, 3))
        precision = torch.linalg.inv(jacobian @ jacobian.T + self._variances)
        return _LocalGaussian(source, origin, jacobian, mean, precision, origin.compute_tangent(self._initial))

    def _sample(self, sources: Tensor) -> Tensor:
        return _get_sampler(self._prior)(sources.to(self._prior.usual.device))[0].cpu()

    def _restore_locked(self, pose: Pose) -> Pose:
        return replace(pose, rotations=torch.where(self._locked, self._initial.rotations, pose.rotations))


def draw_noise(prior: PosePrior, variation: int) -> Tensor | None:
    """Return the `noise` of a PoseSolver for the seed `variation`, of which 0 stands for the most likely pose."""
    generator = torch.Generator().manual_seed(variation)
    return _TEMPERATURE * torch.randn(prior.usual.shape, generator=generator) if variation else None


@lru_cache(maxsize=2)
def _get_sampler(prior: PosePrior) -> Step:
    """Return the map from standardised source points to poses. It is cached, so a GPU captures its graph once."""

    def sample_poses(sources: Tensor) -> tuple[Tensor]:
        flow = prior.make_posing_flow(len(sources))
        return (_ODE.integrate(flow, flow.make_source(sources))[-1],)

    return capture_graph(sample_poses)
