"""The NumPy rotation conversions agree with Blender's."""

import numpy as np
import pytest

from tests.support.blender import bpy

MODES = ["XYZ", "XZY", "YXZ", "YZX", "ZXY", "ZYX", "QUATERNION", "AXIS_ANGLE"]


def compute_rotations(mode, channels):
    """Return Blender's quaternion for each frame of `channels`."""
    obj, rotations = bpy.data.objects.new("probe", None), []
    obj.rotation_mode = mode
    for values in channels[3:7].T:
        obj.rotation_quaternion, obj.rotation_axis_angle, obj.rotation_euler = values, values, values[:3]
        rotations.append(obj.matrix_basis.to_quaternion())
    return rotations


@pytest.mark.parametrize("mode", MODES)
def test_blend_follows_shortest_arc(addon, mode):
    generator = np.random.default_rng(0)
    start, end = generator.uniform(-7, 7, (2, 10, 100)).astype(np.float32)
    weights = np.r_[0, 1, generator.random(98)]
    blended = addon.channel_blending.blend_channels(mode, start, end, weights)
    for first, last, actual, weight in zip(
        *(compute_rotations(mode, c) for c in (start, end, blended)), weights, strict=True
    ):
        assert abs(first.slerp(last, weight).dot(actual)) == pytest.approx(1, abs=1e-5)
    assert np.array_equal(blended[:, 1], end[:, 1])
