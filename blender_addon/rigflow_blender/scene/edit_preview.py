"""The preview of an edit while it is being dragged: the rig's pose, and what the viewport draws."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import bpy
import numpy as np

from . import evaluation


@dataclass
class Preview:
    trail: np.ndarray = field(default_factory=lambda: np.empty((0, 7)))  # as an edit's stored one; empty between drags
    segments: np.ndarray = field(default_factory=lambda: np.empty(0))  # (frames, bones, 2, 3) in the world

    def update(self, targets: list[Any], response: dict[str, Any]) -> None:
        """Show the `response` to a live request on the animation `targets`. No key changes."""
        self.trail, self.segments = response["trails"][0], response["segments"]
        if "pose" in response and np.isfinite(response["pose"]).all():
            evaluation.write_channels(targets, response["pose"])

    @contextmanager
    def show(self, targets: list[Any]) -> Iterator[None]:
        """Restore the pose of `targets`, and clear the preview, after the block."""
        bpy.context.view_layer.update()  # the active action may have just changed
        channels = evaluation.read_channels(targets)
        try:
            yield
        finally:
            self.trail = self.trail[:0]
            evaluation.write_channels(targets, channels)


PREVIEW = Preview()
