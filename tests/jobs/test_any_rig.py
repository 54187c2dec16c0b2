"""One corrupted motion must clean to the same result on every rig."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import rigflow
from rigflow.demo.walk import make_walk
from tests.support.rigs import FAMILIES, get_body_positions, make_rig_clip, remove_bone_names
from tests.support.takes import make_noisy_walk

REDUCED_FAMILIES = ("mmd", "freemocap", "minimal")  # too few joints to express the same corrupted motion


@pytest.fixture(scope="module")
def reference():
    return get_body_positions(rigflow.clean(make_rig_clip(make_noisy_walk())), "mixamo")


def measure_distance_mm(a, b):
    return 1000 * float((a - b).norm(dim=-1).mean())


@pytest.mark.parametrize("family", [family for family in FAMILIES if family not in REDUCED_FAMILIES])
def test_clean_is_invariant_to_rig_family(reference, family):
    assert (
        measure_distance_mm(
            get_body_positions(rigflow.clean(make_rig_clip(make_noisy_walk(), family)), family), reference
        )
        < 3
    )


@pytest.mark.parametrize("rest", ["T", "A", "down", "line"])
@pytest.mark.parametrize(("unit", "z_up", "rolled"), [(100, False, False), (1, True, True), (39.37, True, False)])
def test_clean_is_invariant_to_rest_pose_unit_and_up_axis(reference, rest, unit, z_up, rolled):
    clip = make_rig_clip(make_noisy_walk(), "unreal4", rest, rolled, unit, z_up)
    result = rigflow.clean(remove_bone_names(clip))
    named = replace(result, skeleton=clip.skeleton)
    assert measure_distance_mm(get_body_positions(named, "unreal4", unit, z_up), reference) < 3


@pytest.mark.parametrize("family", REDUCED_FAMILIES)
def test_clean_is_as_accurate_with_fewer_joints(reference, family):
    ground_truth, result = (
        get_body_positions(clip, family)
        for clip in (make_rig_clip(make_walk(4), family), rigflow.clean(make_rig_clip(make_noisy_walk(), family)))
    )
    assert measure_distance_mm(result, ground_truth) < 1.1 * measure_distance_mm(
        reference, get_body_positions(make_rig_clip(make_walk(4)), "mixamo")
    )


@pytest.mark.parametrize("seed", range(3))
def test_clean_is_invariant_to_bvh_dialect(reference, tmp_path, seed):
    """Every joint has its own Euler order, and some have position channels. The file uses exponents and CRLF."""
    rng, clip = np.random.default_rng(seed), make_rig_clip(make_noisy_walk())
    lines, columns, open_bones = ["HIERARCHY"], [], []
    for bone, (name, parent) in enumerate(zip(clip.skeleton.names, clip.skeleton.parents, strict=True)):
        while open_bones and open_bones[-1] != parent:
            open_bones.pop()
            lines.append("}")
        open_bones.append(bone)
        order, has_position = "".join(rng.permutation(list("XYZ"))), parent < 0 or rng.random() < 0.5
        channels = [f"{axis}rotation" for axis in order] + [f"{axis}position" for axis in "XYZ"] * has_position
        offset = " ".join(map(str, clip.skeleton.rest_translations[bone]))
        lines += [
            f"{'root' if parent < 0 else 'joint'} {name} {{",
            f"offset {offset}",
            f"channels {len(channels)} {' '.join(channels)}",
        ]
        columns += [Rotation.from_matrix(clip.local(bone)).as_euler(order, degrees=True)] + [
            clip.translations[:, bone]
        ] * has_position
    header = "\r\n".join([*lines, *"}" * len(open_bones), "MOTION", "Frames: 1", "Frame Time: 0.0333333"])
    np.savetxt(
        tmp_path / "in.bvh",
        np.hstack(columns),
        "%.6e",
        newline="\r\n",
        header=header,
        comments="",
        encoding="utf-8-sig",
    )
    rigflow.save(rigflow.clean(rigflow.load(tmp_path / "in.bvh")), tmp_path / "out.bvh")
    assert measure_distance_mm(get_body_positions(rigflow.load(tmp_path / "out.bvh"), "mixamo"), reference) < 3
