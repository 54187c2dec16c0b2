"""The points on which a body can rest, sampled at about 30 fps."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from rigflow.geometry import series, so3
from rigflow.mapping.rig_pose import Pose
from rigflow.mapping.soles import Soles
from rigflow.motion import body
from rigflow.motion.mass import compute_centre_of_mass

MIN_FRAMES = 6  # for any estimate from the motion
SOLE_COUNT = 4  # the first points are the two heels and the two balls; the next is the hips
_RADII = {"Hips": 0.11, "Spine2": 0.1, "Head": 0.08} | {  # metres from a joint to the skin that rests on a floor
    side + name: radius
    for side in body.SIDES
    for name, radius in (("Leg", 0.055), ("Hand", 0.035), ("ForeArm", 0.045), ("Arm", 0.06))
}
HEAD, *HANDS = (SOLE_COUNT + list(_RADII).index(name) for name in ("Head", "LeftHand", "RightHand"))  # point indices
_NOISE_TO_SECONDS, _MAX_SMOOTHING_SECONDS = 7.0, 0.05


@dataclass(frozen=True, eq=False)
class Supports:
    points: Tensor  # (frames, points, 3): the soles' points, then joints
    radii: Tensor  # (points,)
    centre: Tensor  # (frames, 3), of mass
    root: Tensor  # (frames, 3)
    forward: Tensor  # (frames, 3), the hips' direction
    sole_normals: Tensor  # (frames, 2, 3)
    fps: float
    noise: float  # metres, the white noise on the soles before they were smoothed

    @property
    def heights(self) -> Tensor:
        """The height of the skin below each point, (frames, points)."""
        return self.points[..., 1] - self.radii

    def move(self, rotations: Tensor, root: Tensor) -> "Supports":
        """Return the body rotated about its root by `rotations` (frames, 3, 3), and placed at `root`."""
        return replace(
            self,
            points=(self.points - self.root[:, None]) @ rotations.mT + root[:, None],
            centre=so3.rotate(rotations, self.centre - self.root) + root,
            root=root,
            forward=so3.rotate(rotations, self.forward),
            sole_normals=self.sole_normals @ rotations.mT,
        )

    def translate(self, translations: Tensor) -> "Supports":
        """Return the body translated by `translations` (frames, 3)."""
        points = self.points + translations[:, None]
        return replace(self, points=points, centre=self.centre + translations, root=self.root + translations)

    def differentiate(self, values: Tensor) -> Tensor:
        """Return the central differences of `values` along the frames, per second."""
        return torch.gradient(values, spacing=1 / self.fps, dim=0)[0]


def sample_supports(pose: Pose, soles: Soles, fps: float) -> Supports:
    """Return the supports on each frame of `pose`. Noise is smoothed in proportion to its level."""
    rotations, positions = pose.world
    points = torch.cat(
        [soles.compute_positions(rotations, positions)[:, :SOLE_COUNT], positions[:, body.get_joint_indices(*_RADII)]],
        1,
    )
    # Fast feet look like noise, so take the steadiest point. This quantile is about 6 times the std of white noise.
    noise = float(points[:, :SOLE_COUNT].diff(min(4, len(points) - 1), 0).norm(dim=-1).amin(1).quantile(0.25)) / 6
    sigma = min(_NOISE_TO_SECONDS * noise, _MAX_SMOOTHING_SECONDS) * fps + 1e-3
    radii = torch.tensor([0.0] * SOLE_COUNT + list(_RADII.values()))
    points = torch.cat([points, compute_centre_of_mass(positions)[:, None]], 1)
    points = series.low_pass(points, sigma) if len(points) >= MIN_FRAMES else points
    return Supports(
        points[:, :-1],
        radii,
        points[:, -1],
        pose.root,
        rotations[:, 0, :, 2],
        rotations[:, body.FEET[:2], :, 1],
        fps,
        noise,
    )
