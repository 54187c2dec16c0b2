"""The pose prior: flows on SO(3)^n, a skeleton's joints without the root, and a critic. The body has n = 21.

PoseRFM's source is so wide that it wraps round SO(3), and its flow tears there. That does no harm to sampling, but
Gauss-Newton does not converge on it. So a second, smaller flow starts close to the data, and is smooth.

A flow's density is too costly to evaluate on every frame, and does not say which joint is wrong. The critic classifies
each joint in one pass.
"""

from typing import Protocol

import torch
from torch import Tensor, nn

from rigflow.flows.flow import Flow, compute_independent_velocity
from rigflow.geometry import so3
from rigflow.geometry.manifolds import FLAT, ROTATIONS
from rigflow.models.devices import autocast_layers
from rigflow.models.layers import make_zero_linear
from rigflow.motion import body
from rigflow.motion.skeleton_template import HUMAN, SkeletonTemplate

JOINTS = body.COUNT - 1
_WIDTH = 512
_WIDTHS = (_WIDTH, 320, 256)  # of the sampling flow, the posing flow and the critic
_MIN_STD = 0.03


class PoseFlow(Protocol):
    """A flow whose points stand for poses (..., JOINTS, 3, 3)."""

    def flow(self, count: int) -> Flow: ...

    def points(self, poses: Tensor) -> Tensor: ...

    def rotations(self, points: Tensor) -> Tensor: ...


class FlatPosePrior(nn.Module):
    """PoseFM, the paper's baseline: the same network and the same code, on rotation vectors as if they were flat."""

    points, rotations = staticmethod(so3.log), staticmethod(so3.exp)

    def __init__(self) -> None:
        super().__init__()
        self.layers, self.output = _make_mlp(3 * JOINTS + 1, _WIDTH), nn.Linear(_WIDTH, 3 * JOINTS)

    def flow(self, count: int) -> Flow:
        mean = self.output.bias.new_zeros(count, JOINTS, 3)
        return Flow(FLAT, mean, torch.ones_like(mean), self.velocity)

    def velocity(self, points: Tensor, t: Tensor) -> Tensor:
        with autocast_layers(points.device):
            return (
                self.output(self.layers(torch.cat([points.flatten(1), 4 * t[:, None] - 2], 1)))
                .float()
                .view(points.shape)
            )


class PosePrior(nn.Module):
    points = rotations = staticmethod(torch.as_tensor)

    usual: Tensor  # (joints, 3), the mean pose as rotation vectors
    spread: Tensor  # (joints, 3), the standard deviation about it

    def __init__(self, template: SkeletonTemplate = HUMAN, widths: tuple[int, int, int] = _WIDTHS) -> None:
        super().__init__()
        joints, self._spine = len(template.joints) - 1, [joint - 1 for joint in body.SPINE if template is HUMAN]
        width, close_width, critic_width = widths
        self.layers, self.output = _make_mlp(9 * joints + 1, width), nn.Linear(width, 9 * joints)
        self.close, self.close_output = (
            _make_mlp(4 * joints + 2, close_width),
            make_zero_linear(close_width, 3 * joints),
        )
        self.critic, self.critic_output = _make_mlp(9 * joints, critic_width), nn.Linear(critic_width, joints)
        for name in ("usual", "spread"):
            self.register_buffer(name, torch.zeros(joints, 3))

    def flow(self, count: int) -> Flow:
        """PoseRFM: the flow of `count` independent poses, from the source exp(e) at every joint."""
        mean = torch.eye(3).to(self.usual).expand(count, len(self.usual), 3, 3)
        return Flow(ROTATIONS, mean, torch.ones_like(self.usual).expand(count, -1, -1), self.velocity)

    def velocity(self, poses: Tensor, t: Tensor) -> Tensor:
        with autocast_layers(poses.device):
            ambient = self.output(self.layers(torch.cat([poses.flatten(1), 4 * t[:, None] - 2], 1)))
        return so3.vee(poses.mT @ ambient.float().view(poses.shape))

    def make_posing_flow(self, count: int) -> Flow:
        """The flow from a source that has each joint's mean and std. It is float32, or a drag would jitter."""
        mean = so3.exp(self.usual)

        def velocity(poses: Tensor, t: Tensor) -> Tensor:
            relative = mean.mT @ poses
            known, deviations, time = compute_independent_velocity(
                (so3.vee(relative) / self.spread).flatten(1), t[:, None]
            )
            learnt = self.close_output(self.close(torch.cat([deviations, 3 - so3.trace(relative), time], 1)))
            return self.spread * (known + learnt).view(-1, *self.usual.shape)

        return Flow(ROTATIONS, mean.expand(count, -1, -1, -1), self.spread.expand(count, -1, -1), velocity)

    def fit_source(self, poses: Tensor) -> None:
        mean = so3.project(poses.mean(0))
        self.usual, self.spread = so3.log(mean), so3.log(mean.mT @ poses).std(0).clamp(min=_MIN_STD)

    def compute_outlier_logits(self, poses: Tensor) -> Tensor:
        """For poses (..., joints, 3, 3), the logit (..., joints) that a joint is an outlier.

        Rigs distribute a bend over the spine's joints in any way, so the spine is judged as a whole.
        """
        if self._spine:
            spine, poses = poses[..., self._spine, :, :].unbind(-3), poses.clone()
            poses[..., self._spine, :, :] = so3.exp(so3.log(spine[0] @ spine[1] @ spine[2]) / 3).unsqueeze(-3)
        with autocast_layers(poses.device):
            return 3 * self.critic_output(self.critic(poses.flatten(-3))).float() - 3


def _make_mlp(inputs: int, width: int) -> nn.Sequential:
    return nn.Sequential(*(part for size in (inputs, width, width) for part in (nn.Linear(size, width), nn.SiLU())))
