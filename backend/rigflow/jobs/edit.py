"""Edit Motion."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from rigflow.denoising.selection import validate_frame_range
from rigflow.editing.motion_edits.edits import Edit
from rigflow.editing.motion_edits.session import EditSession
from rigflow.errors import RigFlowError
from rigflow.mapping.binding import BoneMap
from rigflow.mapping.take import prepare_take
from rigflow.models.context import Context, Weights
from rigflow.models.devices import fall_back_to_cpu
from rigflow.models.motion_prior import MotionPrior
from rigflow.motion.arguments import validate_vectors
from rigflow.motion.clip import Clip
from rigflow.progress import Progress, ignore_progress
from rigflow_protocol.contacts import Contact

log = logging.getLogger(__name__)

ValuesByFrame = Mapping[int, Mapping[str, ArrayLike]]

_DEFAULT_EASE_SECONDS = 1


@fall_back_to_cpu
@torch.no_grad()
def edit_motion(
    clip: Clip,
    *,
    targets: ValuesByFrame | None = None,
    offsets: ValuesByFrame | None = None,
    orientations: ValuesByFrame | None = None,
    path: ArrayLike | None = None,
    frames: tuple[int, int] | None = None,
    contacts: Sequence[Contact] = (),
    bone_map: BoneMap | None = None,
    weights: Weights = None,
    device: str | None = None,
    progress: Progress = ignore_progress,
) -> Clip:
    """A new clip that meets the targets, with its planted feet, detail and timing kept.

    An unreachable target is approached, with a warning.

    Args:
        targets: By frame, and then by the name of a bone or a joint: world positions in the clip's units and axes.
        offsets: The same, relative to where the joint is without the targets.
        orientations: The same, for world rotations of bones as WXYZ quaternions.
        path: World positions (points, 3) of a polyline for the take to travel along. Their heights are ignored.
        frames: Only A up to, but not including, B may change. By default, a second on each side of a target, and the
            whole take for a path.
        contacts: As for `lock_feet`. The other arguments are those of `clean`.
    """
    span = validate_frame_range(frames, len(clip))
    session = EditSession(prepare_take(clip, bone_map), contacts)
    edits: list[Edit] = (
        [] if path is None else [session.make_path_edit(span, validate_vectors("path", path, 3, ndim=2))]
    )
    ease = None if frames else max(round(_DEFAULT_EASE_SECONDS * clip.fps), 1)
    spaces: dict[Literal["world", "world_offset"], ValuesByFrame | None] = {"world": targets, "world_offset": offsets}
    for space, values in spaces.items():
        for name, edit_frames, indices, positions in _split_targets(values or {}, 3, span, ease):
            edits.append(session.make_joint_edit(edit_frames, name, indices, positions, None, space))
    for name, edit_frames, indices, quaternions in _split_targets(orientations or {}, 4, span, ease):
        edits.append(session.make_joint_edit(edit_frames, name, indices, None, quaternions))
    if not edits:
        raise RigFlowError("there is nothing to edit; give targets, offsets, orientations or a path")
    sections = session.solve(edits, Context(device, progress, {MotionPrior: weights}))
    for section in sections:
        for shortfall in section.list_shortfalls():
            message = "%s: %s is out of reach on frame %d, and stays %.3g from its target."
            log.warning(message, clip.path or "rigflow", *shortfall)
    progress(1, "Done")
    return session.to_clip(sections)


def _split_targets(
    values: ValuesByFrame, size: int, span: range, ease: int | None
) -> Iterator[tuple[str, range, Tensor, Tensor]]:
    """Yield a name, the frames that may change, its targets' frames and their values.

    Without `ease`, all of `span` may change. Otherwise that many frames may, on each side of a target.
    """
    runs: dict[str, list[dict[int, Tensor]]] = defaultdict(list)
    for frame, by_name in values.items():
        if not isinstance(frame, int | np.integer) or not isinstance(by_name, Mapping):
            raise RigFlowError(f"{frame!r} is given {by_name!r}; give targets as {{frame: {{name: values}}}}")
    for frame in sorted(values):
        for name, value in values[frame].items():
            if not runs[name] or (ease and frame - next(reversed(runs[name][-1])) > 2 * ease):
                runs[name].append({})
            runs[name][-1][int(frame)] = validate_vectors(f"{name!r} on frame {frame}", value, size)
    for name, named_runs in runs.items():
        for run in named_runs:
            frames = span[max(min(run) - ease, 0) : max(run) + ease + 1] if ease else span
            if outside := [frame for frame in run if frame not in span]:
                raise RigFlowError(f"frame {outside[0]} has a target; give frames within {span.start}:{span.stop}")
            yield name, frames, torch.tensor(list(run)), torch.stack(list(run.values()))
