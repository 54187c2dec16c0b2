"""The people in the file that was last lifted or fitted, to choose from. They are not saved."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import bpy.utils.previews
import numpy as np


@dataclass
class _People:
    job: str = ""
    path: Path = field(default_factory=Path)
    options: dict[str, Any] = field(default_factory=dict)
    descriptions: list[str] = field(default_factory=list)
    previews: Any = None  # by each person's number, as text

    def store(self, job: str, path: Path, options: dict[str, Any], response: dict[str, Any]) -> None:
        self.clear()
        self.job, self.path, self.options, self.descriptions = job, path, options, response.get("people", [])
        self.previews = bpy.utils.previews.new()
        for number, image in enumerate(response.get("thumbnails", ()), 1):
            preview = self.previews.new(str(number))
            preview.image_size = image.shape[1::-1]
            preview.image_pixels_float = np.dstack([image[::-1] / 255, np.ones(image.shape[:2])]).ravel().tolist()

    def clear(self) -> None:
        if self.previews is not None:
            bpy.utils.previews.remove(self.previews)
        self.descriptions, self.previews = [], None


PEOPLE = _People()
