"""Trim and Split: the performances of a file, without its calibration poses and apart at its cuts."""

from dataclasses import replace
from itertools import pairwise

import torch

from rigflow.editing.trimming import find_performance, find_take_cuts
from rigflow.mapping.binding import BoneMap
from rigflow.mapping.take import prepare_take
from rigflow.motion.clip import Clip


@torch.no_grad()
def trim_calibration(clip: Clip, *, bone_map: BoneMap | None = None) -> Clip:
    """The take without the T-poses or A-poses at its ends. The remaining frames are unchanged."""
    return clip[find_performance(prepare_take(clip, bone_map))].copy()


@torch.no_grad()
def split_at_cuts(clip: Clip, *, bone_map: BoneMap | None = None) -> list[Clip]:
    """The takes between the cuts of `clip`, unchanged. If there are several, their names are numbered from 1."""
    bounds = [0, *find_take_cuts(prepare_take(clip, bone_map)), len(clip)]
    name = clip.name or (clip.path.stem if clip.path else "take")
    parts = [clip[start:stop].copy() for start, stop in pairwise(bounds)]
    return parts if len(parts) == 1 else [replace(part, name=f"{name}_{n:02}") for n, part in enumerate(parts, 1)]
