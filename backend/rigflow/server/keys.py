"""The request for key reduction."""

from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np

from rigflow.denoising.contact_detection import find_contacts
from rigflow.denoising.selection import validate_frame_range
from rigflow.jobs.lock import LockOptions
from rigflow.models.context import Context
from rigflow.server.fields import Fields, parse_fields
from rigflow.server.rigs import Rig
from rigflow_protocol.armature import CHANNELS


@dataclass(frozen=True, kw_only=True)
class _ReduceRequest(LockOptions):
    lengths: Annotated[np.ndarray, "bones"]
    counts: Annotated[np.ndarray, "bones", CHANNELS]
    tolerance: Annotated[np.ndarray, "frames"]
    whole_poses: bool = False


def handle_reduce(fields: Fields, context: Context) -> Fields:
    from rigflow.jobs.reduce_curves import Request, reduce_curves  # its SciPy modules take half a second to import

    rig = Rig(fields, context)
    armature, take, request = rig.armature, rig.take, parse_fields(_ReduceRequest, fields, rig.sizes)
    take.require_animation()
    span = validate_frame_range(request.frames, len(take.original))
    frames = slice(span.start, span.stop)
    planted = find_contacts(take, take.motion, context.scale_progress(0, 0.3), request.contacts)
    is_selected = np.isin(armature.names, armature.names if rig.selected is None else rig.selected)
    problem = Request(
        replace(armature, channels=armature.channels[..., frames], keyed=armature.keyed & is_selected[:, None]),
        request.lengths,
        request.counts,
        take.binding.calibration.metres,
        [rig.bones[bone] if bone >= 0 else -1 for bone in take.binding.bones],
        np.pad(planted.numpy(), ((take.calibration_frame_count, 0), (0, 0)))[frames],
        request.tolerance[frames],
        request.whole_poses,
    )
    reduced = reduce_curves(problem, context.scale_progress(0.3, 1).progress)
    reduced.keys[:, 0] += span.start
    return rig.encode_mapping() | {"curves": reduced.curves, "keys": reduced.keys}
