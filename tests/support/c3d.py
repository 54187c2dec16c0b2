"""C3D files. It needs the c3d extra."""

import ezc3d
import numpy as np

from rigflow.motion.skeleton_template import HUMAN


def write_c3d(path, points):
    """Write the limb joints of `points` (frames, points, 3), in metres, at 30 fps."""
    content, joints = ezc3d.c3d(), points[:, HUMAN.index(*HUMAN.core)].numpy().T
    for name, value in (("RATE", [30]), ("LABELS", list(HUMAN.core)), ("UNITS", ["m"])):
        content["parameters"]["POINT"][name]["value"] = value
    content["data"]["points"] = np.concatenate([joints, np.ones_like(joints[:1])])
    content.write(str(path))
