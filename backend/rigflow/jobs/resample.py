"""Resample: the same motion at another frame rate."""

from contextlib import suppress

import torch

from rigflow.editing.frame_rate import change_frame_rate
from rigflow.editing.trimming import find_take_cuts
from rigflow.errors import RigFlowError
from rigflow.mapping.take import prepare_take
from rigflow.motion.clip import Clip


@torch.no_grad()
def resample_clip(clip: Clip, fps: float) -> Clip:
    """The same motion at `fps`, without aliasing, on any skeleton. Cuts stay sharp, and a closed loop stays closed."""
    cuts: list[int] = []
    with suppress(RigFlowError):  # cuts are found only on a humanoid
        take = prepare_take(clip)
        cuts = [frame for frame in (take.calibration_frame_count, *find_take_cuts(take)) if frame]
    return change_frame_rate(clip, fps, cuts)
