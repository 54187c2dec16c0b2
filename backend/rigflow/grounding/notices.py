"""What Clean Motion and `inspect` say about a take that needs Ground."""

import torch

from rigflow.denoising.resampling import compute_stride
from rigflow.geometry.heading import HORIZONTAL
from rigflow.grounding.alignment import estimate_alignment
from rigflow.grounding.findings import Choices, describe_faults
from rigflow.grounding.take_pose import extend_loop, remove_rigid_toes
from rigflow.mapping.rig_pose import Pose
from rigflow.mapping.soles import find_soles
from rigflow.mapping.take import Take
from rigflow.motion import body
from rigflow.motion.canonical import Motion

_MAX_SECONDS, _SCREENING_RATE, _BLOCK_SECONDS = 20, 5, 1.5
_MIN_HEIGHT, _MAX_HEIGHT, _MAX_HEIGHT_RANGE = -0.04, 0.08, 0.07  # metres, of the lowest joint in each block
_MAX_LEAN, _MIN_TRAVEL_RATIO = 0.14, 0.3  # the sine of the body's mean lean; the root's range over the feet's


@torch.no_grad()
def describe_ground(take: Take, cleaned: Motion) -> list[str]:
    """Return a sentence on what Ground would fix in `cleaned`, a version of the take's motion, or none.

    To keep this quick, only a take that may be off the floor is analysed, and only its first _MAX_SECONDS.
    """
    fps = take.gap_filled_clip.fps
    if not cleaned.present[body.FEET[0]] or _is_plainly_grounded(cleaned, fps):
        return []
    stride = compute_stride(fps, len(cleaned.root))
    motion = cleaned[: round(_MAX_SECONDS * fps) : stride]
    pose = Pose(motion.rotations, motion.root, motion.offsets.expand(len(motion.root), -1, -1))
    pose, soles = remove_rigid_toes(pose, find_soles(take.binding), take.binding)
    return describe_faults(estimate_alignment(extend_loop(pose, fps)[0], soles, fps / stride, Choices()).findings)


def _is_plainly_grounded(motion: Motion, fps: float) -> bool:
    """Return whether the body keeps touching height 0, is upright on average, and has hips that are not pinned."""
    positions = motion[:: max(round(fps / _SCREENING_RATE), 1)].positions
    blocks = positions[..., 1].amin(1).split(round(_BLOCK_SECONDS * _SCREENING_RATE))
    low, high = torch.stack([block.min() for block in blocks]).aminmax()
    axis = (positions[:, body.NAMES.index("Neck")] - positions[:, body.FEET].mean(1)).mean(0)
    ranges = (positions * HORIZONTAL).std(0, correction=0).norm(dim=-1)
    return bool(
        low > _MIN_HEIGHT
        and high < min(_MAX_HEIGHT, float(low) + _MAX_HEIGHT_RANGE)
        and (axis * HORIZONTAL).norm() < _MAX_LEAN * axis.norm()
        and ranges[0] >= _MIN_TRAVEL_RATIO * ranges[body.FEET].mean()
    )
