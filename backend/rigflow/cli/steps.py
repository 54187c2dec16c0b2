"""The further steps of rigflow clean, which run on each take before its one write."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import rigflow
from rigflow.progress import Progress

if TYPE_CHECKING:
    from rigflow.motion.clip import Clip
    from rigflow.retargeting.character import Character

_MIN_RETARGET_FPS = 24  # contacts are found less reliably below it, so such a rate is applied after retargeting


@dataclass(frozen=True)
class Steps:
    """The steps run in the order of the fields, but a take is resampled and its cycle found before retargeting."""

    ground: bool = False
    lock_feet: bool = False
    target: "Character | None" = None
    fps: float | None = None
    loop: bool = False
    root: str | None = None
    tolerance: float | None = None

    def apply(
        self, clip: "Clip", frames: tuple[int, int] | None, options: dict[str, Any], progress: Progress
    ) -> "Clip":
        """`options` are `bone_map`, `weights` and `device`. After retargeting, the bone map is the target's."""
        from rigflow.jobs.retarget import retarget_loop

        steps: list[Callable[[Clip], Clip]] = []
        if self.ground:
            steps.append(partial(rigflow.align_to_ground, bone_map=options["bone_map"]))
        if self.lock_feet:
            steps.append(partial(rigflow.lock_feet, frames=frames, **options))
        resample = [partial(rigflow.resample_clip, fps=self.fps)] if self.fps else []
        is_rate_low = bool(self.fps and self.fps < _MIN_RETARGET_FPS)
        is_cycle_first = bool(self.target and self.loop and not is_rate_low)
        steps += [] if is_rate_low else resample
        if self.target:
            retarget = retarget_loop if is_cycle_first else rigflow.retarget_motion
            steps.append(partial(retarget, onto=self.target, **options))
            options = options | {"bone_map": self.target.binding.bone_map}
        steps += resample if is_rate_low else []
        if self.loop and not is_cycle_first:
            steps.append(partial(rigflow.make_loop, **options))
        if self.root:
            steps.append(partial(rigflow.convert_root_motion, mode=self.root, bone_map=options["bone_map"]))
        if self.tolerance is not None:
            steps.append(partial(rigflow.reduce_keys, tolerance=self.tolerance, **options))
        for index, step in enumerate(steps):
            progress(index / len(steps), "Further steps")
            clip = step(clip)
        return clip
