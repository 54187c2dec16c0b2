"""A clip prepared for a job: gaps interpolated, a leading T-pose excluded, and the rig bound to the body."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property

from torch import Tensor

from rigflow.errors import RigFlowError
from rigflow.geometry import so3
from rigflow.mapping.binding import Binding, BoneMap, bind
from rigflow.mapping.conversion import find_missing_parts, to_body
from rigflow.motion import body
from rigflow.motion.canonical import Motion
from rigflow.motion.clip import Clip
from rigflow.motion.gaps import find_gaps, interpolate_gaps

MIN_FRAMES = 4
_MAX_CALIBRATION_FRAMES = 30


@dataclass(frozen=True, eq=False)
class Take:
    original: Clip
    gap_filled_clip: Clip  # `original` with its gaps interpolated
    calibration_frame_count: int  # the number of leading frames that hold a calibration pose
    binding: Binding

    @cached_property
    def motion(self) -> Motion:
        """The canonical motion of the frames after the calibration pose."""
        return to_body(self.clip, self.binding)

    @cached_property
    def missing(self) -> Tensor:
        """The mask (frames, PARTS) of parts that depend on a gap."""
        return find_missing_parts(self.binding, *find_gaps(self.original[self.calibration_frame_count :]))

    @property
    def clip(self) -> Clip:
        return self.gap_filled_clip[self.calibration_frame_count :]

    @property
    def is_animated(self) -> bool:
        rig = self.binding.rig
        return len(self.clip) >= MIN_FRAMES and bool(rig.has_rotation.any() or rig.has_translation.any())

    def require_animation(self) -> None:
        if not self.is_animated:
            raise RigFlowError(
                f"there is no animation to clean; give a take that moves for {MIN_FRAMES} frames or more"
            )
        self.binding.require_unambiguous()

    def convert_to_body(self, result: Clip) -> Motion:
        """Return the canonical motion of `result`, another version of the whole clip, to compare with `motion`."""
        return to_body(interpolate_gaps(result)[self.calibration_frame_count :], self.binding)


_TAKES: ContextVar[dict[tuple[Clip, str], Take]] = ContextVar("takes")


@contextmanager
def cache_takes() -> Iterator[None]:
    """Prepare each clip only once in the block, which must not change a clip in place."""
    token = _TAKES.set({})
    try:
        yield
    finally:
        _TAKES.reset(token)


def prepare_take(clip: Clip, bone_map: BoneMap | None = None) -> Take:
    takes, key = _TAKES.get({}), (clip, repr(bone_map))
    if key not in takes:
        takes[key] = _make_take(clip, bone_map)
    return takes[key]


def _make_take(clip: Clip, bone_map: BoneMap | None) -> Take:
    if not 0.1 <= clip.fps <= 10_000:
        raise RigFlowError(f"the take's rate is {clip.fps} fps; give its real rate, such as 30")
    gap_filled_clip = interpolate_gaps(clip)
    binding = bind(gap_filled_clip, bone_map)
    if calibration_frame_count := _count_calibration_frames(
        to_body(gap_filled_clip[: _MAX_CALIBRATION_FRAMES + 4], binding)
    ):
        binding = bind(gap_filled_clip[calibration_frame_count:], bone_map)
    return Take(clip, gap_filled_clip, calibration_frame_count, binding)


def _count_calibration_frames(motion: Motion) -> int:
    """Count the leading frames of a constant pose with straight limbs, from which the whole body then jumps."""
    limbs = motion.rotations[:, [joint for limb in body.LIMBS for joint in limb[:2]]]
    steps = so3.angle(limbs[1:], limbs[:-1]).rad2deg().sort(1).values[:, -3]  # a pop moves one joint, or two
    count = int((steps > 0.01).int().argmax()) + 1 if len(steps) else 0
    if not 0 < count < len(steps):
        return 0
    directions = so3.unit(motion.positions[0, body.LIMBS].diff(dim=1))
    is_straight = (directions[:, 0] * directions[:, 1]).sum(-1).min() > 0.9
    return count if is_straight and steps[count - 1] > max(8, 3 * float(steps[count : count + 3].median())) else 0
