"""A self-contained HTML report of a cleaning: playback before and after, a timeline of faults, and foot slide."""

import base64
import json
from dataclasses import asdict
from importlib.resources import files
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rigflow.denoising.contact_detection import find_contacts
from rigflow.denoising.fault_detection import find_all_faults
from rigflow.denoising.quality import list_measures, measure_quality, measure_result_quality
from rigflow.denoising.resampling import compute_stride
from rigflow.errors import RigFlowError
from rigflow.geometry import so3
from rigflow.mapping.binding import BoneMap
from rigflow.mapping.take import prepare_take
from rigflow.models.context import Context, Weights
from rigflow.models.devices import fall_back_to_cpu
from rigflow.models.motion_prior import MotionPrior
from rigflow.motion import body
from rigflow.motion.clip import Clip


@fall_back_to_cpu
@torch.no_grad()
def report(
    before: Clip,
    after: Clip,
    *,
    bone_map: BoneMap | None = None,
    weights: Weights = None,
    device: str | None = None,
) -> str:
    """Return the report's HTML. Its lengths are those of a body of standard size."""
    if before.skeleton.names != after.skeleton.names or len(before) != len(after) or len(before) < 4:
        raise RigFlowError("the two clips are not one take before and after cleaning; give a clip and its result")
    take = prepare_take(before, bone_map)
    cleaned = take.convert_to_body(after)
    positions = torch.stack([take.motion.positions, cleaned.positions])
    stride = compute_stride(before.fps, len(take.clip))
    sampled, rate = positions[:, ::stride], before.fps / stride
    speeds = 100 * rate * sampled[:, :, body.FEET].diff(dim=1).norm(dim=-1)
    # Detect contacts on the original, so that the metric is independent of the cleaning.
    context = Context(device, weight_paths={MotionPrior: weights})
    contact_mask = find_contacts(take, take.motion, context)[::stride, : len(body.FEET)]
    planted = contact_mask[1:] & contact_mask[:-1]
    data = {
        "name": ": ".join(filter(None, [before.path.name if before.path else "", before.name])) or "Take",
        "fps": before.fps,
        "firstFrame": take.calibration_frame_count,
        "frames": len(cleaned.root),
        "parents": body.PARENTS,
        "positions": base64.b64encode(positions.numpy().astype(np.dtype("<f4")).tobytes()).decode(),
        "bones": [take.binding.bone_map[name] for name in body.NAMES],
        "faults": [asdict(fault) for fault in find_all_faults(take, cleaned)],
        "metrics": [
            _make_metric("Foot slide while planted", "cm/s", speeds[:, planted]),
            *(
                _make_metric(f"{side} foot", "cm/s", speeds[..., k::2][:, planted[:, k::2]])
                for k, side in enumerate(body.SIDES)
            ),
            _make_metric("Joint acceleration", "m/s²", rate**2 * sampled.diff(n=2, dim=1).norm(dim=-1)),
        ],
        "measures": list_measures(),
        "quality": [vars(measure(take, cleaned)) for measure in (measure_quality, measure_result_quality)],
        "meanDisplacement": 1000 * float((positions[1] - positions[0]).norm(dim=-1).mean()),
        "meanRotation": float(so3.angle(take.motion.rotations, cleaned.rotations)[:, cleaned.present].rad2deg().mean()),
    }
    return _render_page("report.html", data)


def render_index(name: str, rows: list[dict[str, Any]]) -> str:
    """Return the HTML of a sortable table of takes. A row has "quality" and a "page" to link to, or else "error"."""
    keys = ("path", "animation", "page", "quality", "quality_after", "error")
    rows = [{key: row[key] for key in keys if key in row} for row in rows]
    return _render_page("index.html", {"name": name, "measures": list_measures(), "rows": rows})


def _render_page(template: str, data: dict[str, Any]) -> str:
    page = files("rigflow.jobs").joinpath(template).read_text(encoding="utf-8")
    return page.replace("__DATA__", json.dumps(data).replace("<", "\\u003c"))  # so that no name can close the <script>


def _make_metric(title: str, unit: str, values: Tensor) -> dict[str, object]:
    """Return a table row with the means of `values` before and after, which are None if `values` is empty."""
    return {"title": title, "unit": unit, "values": values.flatten(1).mean(1).tolist() if values.numel() else None}
