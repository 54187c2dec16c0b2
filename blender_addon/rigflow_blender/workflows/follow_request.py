"""One iteration of the backend's solver for a control rig's controls."""

from typing import Any

import numpy as np

from rigflow_protocol.armature import Armature

from ..backend.process import BACKEND
from ..steps import Steps, split_frames


def request_control_changes(
    armature: Armature, response: dict[str, Any], matrices: np.ndarray
) -> Steps[dict[str, Any]]:
    """Return the controls' next channels, or {} if none changes. Only the bones that "follow" reads are sent."""
    controls = [handle["control"] for handle in response["handles"]]
    bones = np.unique([0, *response["watched"], *controls, *armature.parents[controls].clip(min=0)])
    indices = np.zeros(len(armature.names), np.int32)  # a parent that is left out becomes the object
    indices[bones] = np.arange(len(bones))

    def convert_indices(value: Any) -> Any:
        return np.where(np.less(value, 0), -1, indices[np.array(value, int)]).tolist()

    fields = {name: value[bones] for name, value in armature.fields().items() if name not in ("names", "modes")}
    yield 0, "Sending the take"
    fields |= {name: [getattr(armature, name)[bone] for bone in bones] for name in ("names", "modes")}
    fields |= {
        "parents": np.array(convert_indices(fields["parents"])),
        "watched": indices[response["watched"]],
        "handles": [
            handle | {name: convert_indices(handle[name]) for name in ("control", "bone", "carrier", "bends", "limb")}
            for handle in response["handles"]
        ],
        "matrices": np.empty((len(matrices), len(bones), 4, 4), np.float32),
    }
    for frames in split_frames(len(matrices)):
        fields["matrices"][frames] = matrices[frames, bones]
        yield 0, "Sending the take"
    fields |= {name: response[name] for name in ("expected", "separate") if name in response}
    changes = yield from BACKEND.request("follow", fields)
    if np.array_equal(changes["channels"], fields["channels"][changes["changed"]]):
        return {}
    return changes | {"changed": bones[changes["changed"]]}
