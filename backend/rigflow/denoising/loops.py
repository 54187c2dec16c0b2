"""Cleaning of a closed loop with periodic boundary conditions."""

from collections.abc import Callable
from dataclasses import replace

import torch

from rigflow.denoising.windows import Cleaned, Segment
from rigflow.geometry import so3

_CONTEXT_SECONDS, _CROSSFADE_SECONDS = 2.0, 0.5


def unroll_loop(loop: Segment, fps: float) -> tuple[Segment, Callable[[Cleaned], Cleaned]]:
    """Return the loop with its own frames as context at both ends, and a function that closes the cleaned result."""
    motion, period, context = loop.motion, len(loop) - 1, round(_CONTEXT_SECONDS * fps)
    frames = torch.arange(-context, period + context + 1)
    cycles, source = frames // period, frames % period
    # Each cycle starts where the previous one ended, and rotates by the same yaw.
    yaw = so3.log(motion.rotations[-1, 0] @ motion.rotations[0, 0].T) * torch.tensor([0, 1, 0])
    headings = so3.exp(torch.arange(int(cycles[0]), int(cycles[-1]) + 1)[:, None] * yaw)
    translations = so3.rotate(headings, (motion.root[-1] - motion.root[0]).expand(len(headings), 3))
    origins, index = translations.cumsum(0) - translations, cycles - cycles[0]
    rotations = motion.rotations[source]
    rotations[:, 0] = headings[index] @ rotations[:, 0]
    root = origins[index] + so3.rotate(headings[index], motion.root[source] - motion.root[0])
    unrolled = replace(motion, rotations=rotations, root=root)

    def close_loop(cleaned: Cleaned) -> Cleaned:
        """Average the corrections of each frame's copies, with weights that cross over at the seam."""
        corrections = unrolled.compute_tangent(cleaned.motion)
        corrections[:, -1] = so3.rotate(headings[index].mT, corrections[:, -1])
        seam_distance = torch.minimum(frames, period - frames) / min(_CROSSFADE_SECONDS * fps, period / 2)
        weights = 0.5 + 0.5 * (0.5 * torch.pi * seam_distance.clamp(-1, 1)).sin()
        cycle = torch.zeros_like(corrections[:period]).index_add_(0, source, weights[:, None, None] * corrections)
        last = torch.cat([cycle[:1, :-1], so3.rotate(so3.exp(yaw), cycle[:1, -1:])], 1)
        return Cleaned(motion.apply_tangent(torch.cat([cycle, last])), cleaned.contact[context : context + period + 1])

    return Segment(unrolled, loop.hints.map(lambda values: values[source])), close_loop
