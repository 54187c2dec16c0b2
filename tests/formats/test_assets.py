"""What glTF and FBX share: curves, conversion, added bones, key reduction, and damaged files."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rigflow
from rigflow.demo.walk import make_walk
from rigflow.formats.assets.curve import CUBIC, LINEAR, STEP, make_curve
from tests.support import fbx, gltf
from tests.support.rigs import make_rig_clip
from tests.support.takes import add_jitter

WALK = make_rig_clip(make_walk(2), rolled=True)


def write_character(path, clip=WALK):
    if path.suffix == ".fbx":
        return fbx.write_ascii_fbx(path, {"Walk": clip})
    return gltf.Builder(clip).add_animation("Walk", clip).write(path)


def get_joint_metres(clip):
    return clip.world()[1][:, -len(WALK.skeleton.names) :] * (clip.skeleton.unit_metres or 0.01)


@given(st.integers(0, 2**32), st.sampled_from([STEP, LINEAR, CUBIC]))
def test_inserting_keys_and_cropping_keep_a_curves_shape(seed, mode):
    rng = np.random.default_rng(seed)
    curve = make_curve(np.cumsum(rng.integers(1, 9, 5)) / 10, rng.normal(size=(5, 3)), mode)
    curve = replace(curve, slopes=rng.normal(size=(5, 2, 3)))
    times = np.arange(-5, 50) / 10 + 0.03
    assert np.allclose(
        curve.insert_keys(np.unique(rng.integers(-5, 50, 6)) / 10).evaluate(times), curve.evaluate(times), atol=2e-3
    )
    assert np.allclose(curve.crop(0.5, 2.5, 1).evaluate(times[10:30] + 0.5), curve.evaluate(times[10:30]), atol=2e-3)


@pytest.mark.parametrize(("fps", "z_up"), [(30, False), (120, True), (30 / 1.001, False), (12, True), (37.3, False)])
def test_conversion_keeps_the_rate_and_the_joints(tmp_path, fps, z_up):
    clip = make_rig_clip(make_walk(1), rolled=True, z_up=z_up, fps=fps)
    for index, suffix in enumerate([".fbx", ".glb", ".fbx", ".bvh", ".gltf"]):
        rigflow.save(clip, tmp_path / f"{index}{suffix}")
        clip = rigflow.load(tmp_path / f"{index}{suffix}")
        assert clip.fps == pytest.approx(fps, 1e-4) and clip.skeleton.names == WALK.skeleton.names
        assert (get_joint_metres(clip) - get_joint_metres(make_rig_clip(make_walk(1)))).abs().max() < 1e-4


def test_conversion_says_what_is_left_behind(tmp_path, caplog):
    rigflow.save(rigflow.load(write_character(tmp_path / "a.glb")), tmp_path / "b.bvh")
    assert "not the mesh" in caplog.text and "props" in caplog.text
    assert rigflow.load(tmp_path / "b.bvh").skeleton.names == WALK.skeleton.names


def test_a_skeleton_alone_is_not_written_as_vrm(tmp_path):
    with pytest.raises(rigflow.RigFlowError, match="avatar"):
        rigflow.save(WALK, tmp_path / "a.vrm")


@pytest.mark.parametrize("suffix", [".glb", ".fbx"])
def test_clips_become_the_named_animations_of_one_file(tmp_path, suffix):
    clips = [replace(WALK[:length], name=name) for length, name in ((9, "walk"), (20, 'a "b"'), (5, "walk"))]
    rigflow.save_clips(clips, tmp_path / f"a{suffix}")
    loaded = rigflow.load_clips(tmp_path / f"a{suffix}")
    assert [(len(clip), clip.name) for clip in loaded] == [(9, "walk"), (20, 'a "b"'), (5, "walk.001")]
    with pytest.raises(rigflow.RigFlowError, match="--animation"):
        rigflow.save_clips(loaded, tmp_path / "a.bvh")
    with pytest.raises(rigflow.RigFlowError, match="its animations are 'walk'"):
        rigflow.load(tmp_path / f"a{suffix}", animation="run")


@pytest.mark.parametrize("suffix", [".glb", ".fbx"])
def test_a_bone_added_above_the_hips_joins_the_character(tmp_path, suffix):
    clip = rigflow.load(write_character(tmp_path / f"a{suffix}"))
    skeleton, index = clip.skeleton, len(clip.skeleton.names) - len(WALK.skeleton.names)
    skeleton = rigflow.Skeleton(
        (*skeleton.names[:index], "Root", *skeleton.names[index:]),
        (*skeleton.parents[: index + 1], *(parent + 1 for parent in skeleton.parents[index:])),
        np.insert(skeleton.rest_rotations, index, [1, 0, 0, 0], 0),
        np.insert(skeleton.rest_translations, index, 0, 0),
    )
    rotations, translations = (
        np.insert(clip.rotations, index, [1, 0, 0, 0], 1),
        np.insert(clip.translations, index, 0, 1),
    )
    translations[:, index, 2], translations[:, index + 1, 2] = clip.translations[:, index, 2], 0
    rigflow.save(
        replace(clip, skeleton=skeleton, rotations=rotations, translations=translations), tmp_path / f"b{suffix}"
    )
    result = rigflow.load(tmp_path / f"b{suffix}")
    assert (result.skeleton.names, result.skeleton.parents) == (skeleton.names, skeleton.parents)
    assert (get_joint_metres(result) - get_joint_metres(clip)).abs().max() < 1e-5


@pytest.mark.parametrize(("suffix", "tolerance"), [(".glb", 0.01), (".glb", 0.0005), (".fbx", 0.01)])
def test_reduced_keys_hold_the_tolerance_between_frames(tmp_path, suffix, tolerance):
    source = write_character(tmp_path / f"a{suffix}", make_rig_clip(make_walk(2, 60), rolled=True, fps=60))
    rigflow.save(rigflow.reduce_keys(dense := rigflow.load(source), tolerance), tmp_path / f"b{suffix}")
    reduced, times = rigflow.load(tmp_path / f"b{suffix}"), np.arange(3 * 119) / 180
    assert (reduced.fps, len(reduced)) == (60, 120)
    before, after = (
        get_joint_metres(rigflow.Clip(clip.skeleton, *clip.source.character.sample(clip.source.animation, times), 180))
        for clip in (dense, reduced)
    )
    assert 0.3 * tolerance < (before - after).norm(dim=-1).max() < tolerance
    counts = [sum(len(curve.times) for curve in clip.source.animation.curves.values()) for clip in (dense, reduced)]
    assert counts[1] < (0.25 if tolerance == 0.01 else 0.6) * counts[0]
    if suffix == ".glb":
        (old, old_curves), (new, new_curves) = gltf.read_structure(source), gltf.read_structure(tmp_path / "b.glb")
        assert new == old and np.array_equal(
            new_curves[0, "Lamp", "translation"][2], old_curves[0, "Lamp", "translation"][2]
        )
        assert len(new_curves[0, WALK.skeleton.names[1], "scale"][1]) == 2


def damage_file(data, rng):
    data = bytearray(data)
    for position in rng.integers(len(data), size=rng.integers(1, 4)):
        replacements = [rng.bytes(1), b"9", b"-", b"\xff", b"\0", b"1e99", b""]
        data[position : position + 1] = replacements[rng.integers(len(replacements))]
    return data[: rng.integers(len(data))] if rng.random() < 0.1 else data


@pytest.mark.parametrize("name", ["a.glb", "text.fbx", "binary.fbx"])
def test_a_damaged_file_is_read_or_refused(tmp_path, name):
    path, clip = tmp_path / name, make_rig_clip(add_jitter(make_walk(1)))[:4]
    rigflow.save(clip, path) if name == "binary.fbx" else write_character(path, clip)
    data, rng, refusal_count = path.read_bytes(), np.random.default_rng(0), 0
    for _ in range(20):
        path.write_bytes(damage_file(data, rng))
        try:
            rigflow.save(rigflow.load(path)[1:], tmp_path / f"out-{name}")
        except rigflow.RigFlowError:
            refusal_count += 1
    assert 0 < refusal_count < 20


@pytest.mark.parametrize(
    "name",
    [
        "rigs/cmu_breakdance.fbx",
        "rigs/skinned_unreal_names.glb",
        "rigs/quaternius/AnimationLibrary_Godot_Standard.gltf",
    ],
)
def test_a_real_character_differs_only_in_its_bones_curves(material, tmp_path, name):
    source = material / "samples" / name
    clips = [clip for clip in rigflow.load_clips(source) if len(clip) > 10][:2]
    rigflow.save_clips([rigflow.clean(clip, strength=2) for clip in clips], output := tmp_path / source.name)
    changed = (fbx if source.suffix == ".fbx" else gltf).list_changed_curves(source, output)
    assert changed and {node for _, node, _ in changed} <= set(clips[0].skeleton.names)
