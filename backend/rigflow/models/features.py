"""The motion prior's input features. They are invariant to position and heading, and independent of frame rate."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from rigflow.geometry import series, so3
from rigflow.geometry.constants import select_indices
from rigflow.motion import body
from rigflow.motion.canonical import Motion

PART_FEATURES, FAULT_FEATURES = 32, 8
BODY_FEATURES = 24 * body.COUNT + 4 * len(body.SUPPORTS) + 3
_RADIANS_PER_METRE = 3.0  # puts the root's errors on the scale of the joints'


def compute_smoothed_hips_frame(motion: Motion) -> Tensor:
    """Return the hips' smoothed rotation, shape (batch, frames, 3, 3). Unlike a heading, it is defined upside down."""
    return so3.from_rows(series.blur(motion.rotations[:, :, 0].mT[..., :2, :], 3)).mT


def compute_part_features(motion: Motion, world: Tensor, missing: Tensor) -> Tensor:
    """Return per-part features, shape (batch, frames, PARTS, PART_FEATURES). Log norms make holds detectable."""
    rotations, frame = motion.rotations, compute_smoothed_hips_frame(motion)
    root = _RADIANS_PER_METRE * motion.root

    def to_local(rotation_change: Tensor, root_change: Tensor) -> tuple[Tensor, Tensor]:
        """Return a change as a vector in the part's frame, and its log norm, which is monotonic up to 180 degrees."""
        vector = project_to_tangent(motion, rotation_change, so3.rotate(frame.mT, root_change))
        return vector, torch.cat(
            [compute_log_norm(rotation_change.flatten(-2)), compute_log_norm(root_change)[:, :, None]], 2
        )

    velocity = series.compute_differences(rotations), series.compute_differences(root)
    acceleration = (
        _advance_frame(series.compute_differences(velocity[0])),
        _advance_frame(series.compute_differences(velocity[1])),
    )
    changes = [to_local(*velocity), to_local(*acceleration)]
    changes += [to_local(rotations - series.blur(rotations, s), root - series.blur(root, s)) for s in (1.5, 5)]
    log_norms = [log_norm for _, log_norm in changes]
    roughness = series.blur(log_norms[1], 8)
    in_world = pad(compute_log_norm(series.compute_differences(world).flatten(-2)), (0, 1))
    levels = [roughness, roughness.mean(2, keepdim=True).expand_as(roughness), series.blur(log_norms[0], 8), in_world]
    present = pad(motion.present, (0, 1), value=True)[:, None].expand_as(missing)
    return torch.cat(
        [
            *(symlog(vector / unit) for (vector, _), unit in zip(changes, (0.04, 0.02, 0.02, 0.06), strict=True)),
            torch.stack(
                [
                    *log_norms,
                    *levels,
                    _advance_frame(log_norms[0]),
                    log_norms[1] - roughness,
                    missing.float(),
                    present.float(),
                ],
                -1,
            ),
            pad(rotations[..., 1:, :, :].flatten(-2)[..., :8], (0, 0, 1, 1)),
        ],
        -1,
    )


def compute_velocities(motion: Motion) -> Tensor:
    """Return each part's step from the previous frame as a tangent vector, (batch, frames, PARTS, 3)."""
    return project_to_tangent(
        motion, series.compute_differences(motion.rotations), series.compute_differences(motion.root)
    )


def project_to_tangent(motion: Motion, rotation_change: Tensor, root_change: Tensor) -> Tensor:
    """Return small changes of the rotation matrices and the root as tangent vectors at `motion`."""
    return torch.cat([so3.vee(so3.multiply(motion.rotations.mT, rotation_change)), root_change[:, :, None]], 2)


def compute_fault_features(velocities: Tensor, world: tuple[Tensor, Tensor]) -> Tensor:
    """Return cues for steps, faint noise and timing errors, (batch, frames, PARTS, FAULT_FEATURES)."""
    mean_velocities = series.blur(velocities, 1.5)
    jumps = velocities - mean_velocities
    high_band = compute_log_norm(_advance_frame(series.compute_differences(jumps)))
    # A frame that was sampled early or late displaces every part along its own velocity.
    along, speed, energy = (
        (a * b).sum((2, 3))[..., None] + 1e-9
        for a, b in ((jumps, mean_velocities), (mean_velocities, mean_velocities), (jumps, jumps))
    )
    timing = [symlog(8 * along / speed), 3 * along * (speed * energy + 1e-14).rsqrt()]
    displacement = series.compute_differences(world[1])
    world_changes = (
        displacement,
        _advance_frame(series.compute_differences(displacement)),
        _advance_frame(series.compute_differences(series.compute_differences(world[0].flatten(-2)))),
    )
    return torch.stack(
        [
            compute_log_norm(jumps),
            high_band,
            series.blur(high_band, 8),
            *(value.expand_as(high_band) for value in timing),
            *(pad(compute_log_norm(change), (0, 1)) for change in world_changes),
        ],
        -1,
    )


def compute_body_features(
    smoothed: Motion, world: tuple[Tensor, Tensor], observed: tuple[Tensor, Tensor], frame: Tensor
) -> Tensor:
    """Return features of the smoothed body and of the smoothing residual, shape (batch, frames, BODY_FEATURES)."""
    rotations, positions = world
    velocity = series.compute_differences(positions)
    angular_velocity = compute_velocities(smoothed)[:, :, :-1]
    removed_rotation = so3.vee(so3.multiply(observed[0], rotations.mT))
    in_world = [
        velocity / 0.02,
        _advance_frame(series.compute_differences(velocity)) / 0.005,
        (observed[1] - positions) / 0.02,
        removed_rotation / 0.05,
    ]
    in_frame = symlog(torch.cat(in_world, 2) @ frame)
    pose = pad((smoothed.rotations[:, :, 1:, :, :2]).flatten(-2), (0, 0, 1, 0))
    heights, displacement = (
        select_indices(positions, body.SUPPORTS, 2)[..., 1],
        select_indices(velocity, body.SUPPORTS, 2),
    )
    relative_heights = heights - series.blur(positions[..., 1].amin(2, keepdim=True), 10)
    return torch.cat(
        [
            in_frame.flatten(2),
            pose.flatten(2),
            (3 * (positions - positions[:, :, :1]) @ frame).flatten(2),
            symlog(angular_velocity / 0.04).flatten(2),
            symlog(relative_heights / 0.04),
            symlog(displacement[..., 1] / 0.005),
            compute_log_norm(displacement),
            compute_log_norm(displacement - velocity[:, :, :1]),
            frame[:, :, 1],
        ],
        -1,
    )


def _advance_frame(values: Tensor) -> Tensor:
    return torch.cat([values[:, 1:], values[:, -1:]], 1)


def compute_log_norm(vector: Tensor) -> Tensor:
    return 0.5 * (torch.linalg.vector_norm(vector, dim=-1) + 1e-4).log() + 2


def symlog(values: Tensor) -> Tensor:
    """Return sign(x) log(1 + |x|), which is linear near zero and logarithmic far from it."""
    return values.abs().log1p().copysign(values)
