"""Kimodo's .npz files."""

import numpy as np
import pytest
import torch

import rigflow
from rigflow.demo.walk import make_walk
from rigflow.formats.kimodo import get_joints
from rigflow.geometry import kinematics, so3
from rigflow.motion import body
from rigflow.motion.skeleton_template import HUMAN
from tests.support.takes import add_jitter
from tests.support.views import compute_human_points, get_core_points

_BODY_NAMES = {"Spine1": "Spine", "Spine2": "Spine1", "Chest": "Spine2", "Neck1": "Neck"} | {
    side + name: side + joint for side in body.SIDES for name, joint in (("Leg", "UpLeg"), ("Shin", "Leg"))
}


def write_kimodo(path, motion, joint_count):
    names, parents = get_joints(joint_count)
    world, positions = (part[:, :1].repeat_interleave(joint_count, 1) for part in motion.world())
    for index, (name, parent) in enumerate(zip(names, parents, strict=True)):
        if (joint := _BODY_NAMES.get(name, name)) in body.NAMES:
            world[:, index], positions[:, index] = (part[:, body.NAMES.index(joint)] for part in motion.world())
        else:
            offset = torch.tensor([0.02 * (("Left" in name) - ("Right" in name)), 0.02 * ("Neck" in name), 0.0])
            world[:, index], positions[:, index] = (
                world[:, parent],
                positions[:, parent] + so3.rotate(world[:, parent], offset),
            )
    arrays = {"posed_joints": positions, "global_rot_mats": world, "foot_contacts": positions[:, :4, 1] > 1}
    if joint_count == 77:
        arrays |= {"local_rot_mats": kinematics.to_local(world, parents), "root_positions": positions[:, 0]}
        arrays["smooth_root_pos"] = positions[:, 0]
    np.savez(path, **{name: values.numpy() for name, values in arrays.items()})
    return path


@pytest.mark.parametrize("joint_count", [30, 77])
def test_kimodo_is_cleaned_in_its_own_layout(tmp_path, joint_count):
    expected = np.load(write_kimodo(tmp_path / "true.npz", make_walk(2), joint_count))["posed_joints"]
    clip = rigflow.load(path := write_kimodo(tmp_path / "noisy.npz", add_jitter(make_walk(2)), joint_count))
    rigflow.save(clip, tmp_path / "same.npz")
    rigflow.save(rigflow.clean(clip), tmp_path / "clean.npz")
    before, same, after = (dict(np.load(file)) for file in (path, tmp_path / "same.npz", tmp_path / "clean.npz"))
    np.testing.assert_equal(same, before)
    assert {k: (v.shape, v.dtype) for k, v in after.items()} == {k: (v.shape, v.dtype) for k, v in before.items()}
    assert np.abs(after["posed_joints"] - expected).mean() < 0.6 * np.abs(before["posed_joints"] - expected).mean()
    if joint_count == 77:
        local = kinematics.to_local(torch.tensor(after["global_rot_mats"]), clip.skeleton.parents)
        assert np.allclose(after["local_rot_mats"], local, atol=1e-4)
        assert np.array_equal(after["root_positions"], after["posed_joints"][:, 0])


def test_kimodo_is_fitted(tmp_path):
    clip = rigflow.fit(write_kimodo(tmp_path / "take.npz", motion := make_walk(0.4), 30))
    assert (get_core_points(clip) - compute_human_points(motion)[:, HUMAN.index(*HUMAN.core)]).norm(
        dim=-1
    ).mean() < 0.01
