import json
import struct
from dataclasses import replace

import numpy as np
import pytest

import rigflow
from rigflow.demo.walk import make_walk
from rigflow.formats.clips import list_dependencies, load_mesh
from rigflow.mapping.take import prepare_take
from tests.support.gltf import Builder, list_changed_curves, read_structure
from tests.support.rigs import make_rig_clip, remove_bone_names
from tests.support.takes import add_jitter

TRUE = make_rig_clip(make_walk(2), rolled=True)
NOISY = make_rig_clip(add_jitter(make_walk(2)), rolled=True)


def measure_error(clip, expected=TRUE):
    """Return the mean distance in metres between the joints of a clip from `Builder` and those of its source."""
    return (clip.world()[1][:, 1:] - 0.01 * expected.world()[1]).norm(dim=-1).mean()


@pytest.mark.parametrize(
    ("name", "interpolation", "has_skin"),
    [("a.glb", "LINEAR", True), ("a.vrm", "CUBICSPLINE", True), ("a.vrma", "STEP", False), ("a.gltf", "LINEAR", False)],
)
def test_cleaning_changes_only_the_values_of_the_bones_curves(tmp_path, name, interpolation, has_skin):
    builder = (
        Builder(NOISY, has_skin=has_skin).add_animation("Idle", NOISY[:9]).add_animation("Walk", NOISY, interpolation)
    )
    source, output = (
        builder.write(tmp_path / name, "my%20data.bin" if name == "a.gltf" else None),
        tmp_path / "out" / name,
    )
    clip = rigflow.load(source, animation="Walk")
    assert (clip.name, clip.fps, len(clip)) == ("Walk", 30, 60) and measure_error(clip, NOISY) < 1e-6
    rigflow.save(rigflow.clean(clip), output)
    changed = list_changed_curves(source, output)
    assert changed and all(index == 1 and node != "Lamp" and path != "scale" for index, node, path in changed)
    assert measure_error(rigflow.load(output, animation="Walk")) < 0.6 * measure_error(clip)


def test_an_unchanged_take_is_written_with_the_same_content(tmp_path):
    source = Builder(TRUE).add_animation("Walk", TRUE).write(tmp_path / "a.glb")
    rigflow.save(rigflow.load(source), tmp_path / "b.gltf")
    assert not list_changed_curves(source, tmp_path / "b.gltf")


def test_cleaning_keeps_sparse_and_rounded_key_times(tmp_path):
    clip = make_rig_clip(add_jitter(make_walk(1, 120), 0.5), fps=120)
    frames = np.flatnonzero(np.arange(120) % 7 != 3)
    source = (
        Builder(clip)
        .add_animation("Walk", clip, frames=frames, times=(np.arange(120) / 120).round(3))
        .write(tmp_path / "a.glb")
    )
    assert (rigflow.load(source).fps, len(rigflow.load(source))) == (120, 120)
    rigflow.save(rigflow.clean(rigflow.load(source)), tmp_path / "b.glb")
    assert list_changed_curves(source, tmp_path / "b.glb")


@pytest.mark.parametrize("interpolation", ["LINEAR", "CUBICSPLINE", "STEP"])
def test_an_edit_between_two_keys_adds_keys_only_there(tmp_path, interpolation):
    source = Builder(TRUE).add_animation("Walk", TRUE, interpolation, np.r_[0:59:10, 59]).write(tmp_path / "a.glb")
    clip = rigflow.load(source)
    clip.rotations[23:26, 3] = NOISY.rotations[23:26, 2]
    clip.translations[23:26, 4] += 0.1  # it has no curve
    rigflow.save(clip, tmp_path / "b.glb")
    assert (rigflow.load(tmp_path / "b.glb").world()[1] - clip.world()[1]).abs().max() < 1e-5
    curve = read_structure(tmp_path / "b.glb")[1][0, clip.skeleton.names[3], "rotation"]
    assert curve[0] == interpolation and (30 * curve[1]).round().tolist() == [0, 10, *range(20, 31), 40, 50, 59]


@pytest.mark.parametrize("scale", [(-1, 1, 1), (1, 1.3, 0.8), (0.01, 0.01, 0.01)])
def test_a_scaled_or_mirrored_character_is_cleaned(tmp_path, scale):
    source = Builder(NOISY, rig_scale=scale).add_animation("Walk", NOISY).write(tmp_path / "a.glb")
    rigflow.save(rigflow.clean(rigflow.load(source)), tmp_path / "b.glb")
    expected = replace(TRUE, translations=TRUE.translations * np.cbrt(abs(np.prod(scale))))
    assert list_changed_curves(source, tmp_path / "b.glb")
    assert measure_error(rigflow.load(tmp_path / "b.glb"), expected) < 0.6 * measure_error(
        rigflow.load(source), expected
    )


def test_scaled_and_mirrored_bones_keep_their_positions(tmp_path):
    builder, matrices = Builder(TRUE).add_animation("Walk", TRUE), {-1: np.eye(4)}
    for bone, scale in ((0, [2, 2, 2]), (2, [-1, -1, -1]), (3, [-0.5, 0.5, 0.5])):
        builder.content["nodes"][bone]["scale"] = scale
    for bone, parent in enumerate(TRUE.skeleton.parents):
        local = np.eye(4)
        local[:3, :3] = TRUE.local(bone)[9].numpy() * builder.content["nodes"][bone].get("scale", 1)
        local[:3, 3] = 0.01 * TRUE.translations[9, bone]
        matrices[bone] = matrices[parent] @ local
    positions = rigflow.load(builder.write(tmp_path / "a.glb")).world()[1][9, 1:]
    assert np.allclose(positions, [matrices[bone][:3, 3] for bone in range(len(positions))], atol=1e-4)


@pytest.mark.parametrize("extension", ["VRMC_vrm", "VRM"])
def test_human_bones_are_the_bone_map(tmp_path, extension):
    expected, builder = (
        prepare_take(TRUE).binding.bone_map,
        Builder(remove_bone_names(TRUE)).add_animation("Walk", TRUE),
    )
    joints = {"hips": "Hips", "spine": "Spine", "chest": "Spine2", "head": "Head"}
    for side in ("Left", "Right"):
        limbs = {
            "UpperArm": "Arm",
            "LowerArm": "ForeArm",
            "Hand": "Hand",
            "UpperLeg": "UpLeg",
            "LowerLeg": "Leg",
            "Foot": "Foot",
        }
        joints |= {side.lower() + bone: side + joint for bone, joint in limbs.items()}
    bones = {bone: {"node": TRUE.skeleton.index(expected[joint])} for bone, joint in joints.items()}
    bones = bones if extension == "VRMC_vrm" else [item | {"bone": bone} for bone, item in bones.items()]
    builder.content["extensions"] = {extension: {"humanoid": {"humanBones": bones}}}
    clip = rigflow.load(builder.write(tmp_path / "a.vrm"))
    mapped = {
        joint: clip.skeleton.index(bone) - 1 for joint, bone in prepare_take(clip).binding.bone_map.items() if bone
    }
    assert mapped == {joint: TRUE.skeleton.index(expected[joint]) for joint in joints.values()}


def test_each_character_of_a_file_is_a_clip(tmp_path):
    builder, count = Builder(TRUE).add_animation("Walk", TRUE), len(TRUE.skeleton.names)
    content, first = builder.content, len(builder.content["nodes"])
    content["nodes"] += [
        node | {"children": [child + first for child in node.get("children", ())]} for node in content["nodes"][:count]
    ]
    content["nodes"][count]["children"].append(first)
    content["skins"].append({"joints": list(range(first, first + count))})
    channels = content["animations"][0]["channels"]
    channels += [
        item | {"target": item["target"] | {"node": item["target"]["node"] + first}} for item in channels[:count]
    ]
    clips = rigflow.load_clips(builder.write(tmp_path / "a.glb"))
    clips[1].rotations[:, 1:] = NOISY.rotations  # its samplers are also the first character's
    rigflow.save_clips(clips, tmp_path / "b.glb")
    for before, after in zip(clips, rigflow.load_clips(tmp_path / "b.glb"), strict=True):
        assert (before.world()[1] - after.world()[1]).abs().max() < 1e-5


def test_a_frame_range_crops_the_props_too(tmp_path):
    clip = rigflow.load(Builder(TRUE).add_animation("Walk", TRUE).write(tmp_path / "a.glb"))
    rigflow.save(clip[10:41], tmp_path / "b.glb")
    cropped = rigflow.load(tmp_path / "b.glb")
    assert measure_error(cropped, TRUE[10:41]) < 1e-6
    before, after = (list(part.source.animation.curves.values())[-1] for part in (clip, cropped))
    assert np.allclose(after.evaluate(np.arange(31) / 30), before.evaluate(np.arange(10, 41) / 30), atol=1e-4)


def test_new_motion_replaces_a_characters_animations_and_frees_their_bytes(tmp_path):
    source = Builder(TRUE).add_animation("A", TRUE).add_animation("B", TRUE).write(tmp_path / "a.glb")
    rig = rigflow.load(source)
    rigflow.save(rig.with_motion(rig.rotations[:20], rig.translations[:20], 24, "New"), tmp_path / "b.glb")
    (old, _), (new, _) = read_structure(source), read_structure(tmp_path / "b.glb")
    assert new == old | {"animations": [{"name": "New"}]}
    assert (tmp_path / "b.glb").stat().st_size < 0.4 * source.stat().st_size


def test_a_character_without_animation_is_its_rest_pose_and_mesh(tmp_path):
    clip = rigflow.load((builder := Builder(TRUE)).write(tmp_path / "a.glb"))
    mesh = load_mesh(clip)
    assert len(clip) == 1 and np.allclose(mesh.vertices, builder.vertices, atol=1e-5)
    assert mesh.bones[::3, 0].tolist() == list(range(1, len(clip.skeleton.names)))


def test_a_side_car_file_of_another_asset_is_never_replaced(tmp_path):
    builder = Builder(TRUE).add_animation("Walk", TRUE)
    builder.content["images"] = [{"uri": "maps/skin.png"}]
    for name, content in (("in/maps/skin.png", b"own"), ("maps/skin.png", b"other"), ("scene.bin", b"crate")):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)
    rigflow.save(rigflow.load(builder.write(tmp_path / "in/a.gltf", "a.bin")), tmp_path / "scene.gltf")
    assert [(tmp_path / name).read_bytes() for name in ("scene.bin", "maps/skin.png")] == [b"crate", b"other"]
    assert list_dependencies(tmp_path / "scene.gltf")[1].read_bytes() == b"own"
    assert measure_error(rigflow.load(tmp_path / "scene.gltf")) < 1e-6


@pytest.mark.parametrize(
    ("uri", "cause"), [("../a.bin", "outside its directory"), ("/a.bin", "outside"), ("b.bin", "is missing")]
)
def test_a_buffer_must_be_beside_its_file(tmp_path, uri, cause):
    path = Builder(TRUE).write(tmp_path / "a.gltf", "a.bin")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"buffers": [{"uri": uri, "byteLength": 4}]}))
    with pytest.raises(rigflow.RigFlowError, match=cause):
        rigflow.load(path)


def test_integers_may_have_a_fraction_and_names_may_be_null(tmp_path):
    path = Builder(TRUE).add_animation("Walk", TRUE).write(tmp_path / "a.gltf", "a.bin")
    path.write_text(json.dumps(json.loads(path.read_text().replace('"Walk"', "null"), parse_int=float)))
    assert measure_error(clip := rigflow.load(path)) < 1e-6 and clip.name == ""


def test_unknown_channel_path_is_refused(tmp_path):
    path = Builder(TRUE).add_animation("Walk", TRUE).write(tmp_path / "a.gltf", "a.bin")
    path.write_text(path.read_text().replace('"path": "rotation"', '"path": "Rotation"', 1))
    with pytest.raises(rigflow.RigFlowError, match="the path 'Rotation'"):
        rigflow.load(path)


def test_declared_sizes_are_not_allocated(tmp_path):
    builder = Builder(TRUE).add_animation("Walk", TRUE)
    builder.content["accessors"][0] = {"componentType": 5126, "count": 10**11, "type": "VEC3"}
    rigflow.save(rigflow.load(builder.write(tmp_path / "a.glb")), tmp_path / "b.glb")
    builder.content["animations"][0]["samplers"][0]["output"] = 0
    with pytest.raises(rigflow.RigFlowError, match="values that its buffers do not hold"):
        rigflow.load(builder.write(tmp_path / "a.glb"))
    (tmp_path / "c.glb").write_bytes(struct.pack("<4sII", b"glTF", 2, 1000))
    with pytest.raises(rigflow.RigFlowError, match="cut short"):
        rigflow.load(tmp_path / "c.glb")
