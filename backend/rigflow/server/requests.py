"""Dispatch each kind of request to its handler. The fields are listed in docs/protocol.md."""

from collections.abc import Callable

import torch

from rigflow.models.context import Context
from rigflow.models.devices import fall_back_to_cpu
from rigflow.models.motion_prior import MotionPrior
from rigflow.models.pose_prior import PosePrior
from rigflow.progress import Progress
from rigflow.server import editing, fill, ground, keys, motion_edits, points, posing, retargeting, rigs, takes
from rigflow.server.fields import Fields
from rigflow_protocol.messages import Message, ProtocolError

_HANDLERS: dict[str, Callable[[Fields, Context], Fields]] = {
    "inspect": takes.handle_inspect,
    "clean": takes.handle_clean,
    "lock": takes.handle_lock,
    "ground": ground.handle_ground,
    "fill": fill.handle_fill,
    "fix": takes.handle_fix,
    "loop": editing.handle_loop,
    "join": editing.handle_join,
    "resample": editing.handle_resample,
    "root": editing.handle_root,
    "reduce": keys.handle_reduce,
    "grab": posing.handle_grab,
    "drag": posing.handle_drag,
    "open_edit": motion_edits.handle_open_edit,
    "edit": motion_edits.handle_edit,
    "lift": points.handle_lift,
    "fit": points.handle_fit,
    "retarget": retargeting.handle_retarget,
    "follow": rigs.handle_follow,
}


def warm_up(device: str | None) -> str:
    """Load the priors, and return the device's name."""
    for kind in (MotionPrior, PosePrior):
        Context(device).load_model(kind)
    return str(Context(device).device)


@fall_back_to_cpu
@torch.no_grad()
def handle_request(request: Message, *, device: str, progress: Progress) -> Fields:
    if request.kind not in _HANDLERS:
        raise ProtocolError(f"there is no request {request.kind!r}; send ping, {', '.join(_HANDLERS)} or cancel")
    return _HANDLERS[request.kind](request.fields, Context(device, progress))
