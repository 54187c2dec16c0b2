"""Characters and actions that are linked from a library, with and without an override."""

import numpy as np
import pytest

from tests.addon.fake_ui import draw_panel
from tests.support.blender import activate, bpy, get_positions, import_bvh, sample_positions
from tests.support.results import reload_file
from tests.support.stored import read_properties


def link_character(takes, directory, prepare=lambda: None):
    """Write a library with an animated character, and return a new file's instance of its collection."""
    rig = import_bvh(takes / "noisy30.bvh", update_scene_fps=True, global_scale=0.01)
    prepare()
    bpy.context.scene.collection.children.link(collection := bpy.data.collections.new("Character"))
    collection.objects.link(rig)
    bpy.ops.wm.save_as_mainfile(filepath=str(directory / "library.blend"))
    bpy.ops.wm.read_homefile(use_empty=True)
    bpy.context.scene.render.fps = 30
    bpy.ops.wm.link(directory=f"{directory}/library.blend/Collection/", filename="Character", instance_collections=True)
    activate(instance := bpy.data.objects["Character"])
    return instance


def override_character(instance, is_editable=True):
    collection = instance.instance_collection.override_hierarchy_create(
        bpy.context.scene, bpy.context.view_layer, do_fully_editable=is_editable
    )
    activate(rig := collection.objects[0])
    return rig


def use_tools_in_library():
    bpy.ops.rigflow.find_contacts()
    bpy.ops.rigflow.toggle_handles()


@pytest.mark.parametrize("prepare", [lambda: None, use_tools_in_library], ids=["new", "used in the library"])
def test_results_contacts_and_pins_of_override_survive_saving(addon, scene, takes, tmp_path, prepare):
    rig = override_character(link_character(takes, tmp_path, prepare))
    assert rig.animation_data.action.library
    noisy = sample_positions(rig)
    for _ in range(2):  # what was loaded must be as editable as what was added
        bpy.ops.rigflow.add_contact(joint="RightHand", length=4)
        bpy.ops.rigflow.clean_again()
        bpy.ops.rigflow.pin(joint="Head", position=False, rotation=True)
        bpy.ops.rigflow.pin(joint="LeftFoot", position=False)
        rig.rigflow.joints["LeftToeBase"].bone = ""
        addon.contacts.get_take_contacts(rig).rows[2].planted = False
        bpy.ops.rigflow.add_strength(limb="HEAD", strength=0.5)
        state, cleaned = read_properties(rig.rigflow), sample_positions(rig)
        rig = reload_file(rig, tmp_path)
        assert read_properties(rig.rigflow) == state
        assert np.array_equal(sample_positions(rig), cleaned)
    assert [row.name for row in rig.rigflow.findings] == ["LeftArm"]

    bpy.ops.rigflow.accept_result()
    rig = reload_file(rig, tmp_path)
    assert (rig.animation_data.action.name, rig.animation_data.action.library) == ("noisy30", None)
    bpy.ops.rigflow.restore_original()
    assert np.array_equal(sample_positions(rig), noisy)
    bpy.ops.rigflow.write_layer()
    rig = reload_file(rig, tmp_path)
    assert np.abs(sample_positions(rig) - cleaned).max() < 1e-4
    bpy.ops.rigflow.restore_original()
    assert np.array_equal(sample_positions(reload_file(rig, tmp_path)), noisy)


def test_every_tool_finishes_on_override(scene, takes, tmp_path):
    rig, operators = override_character(link_character(takes, tmp_path)), bpy.ops.rigflow
    for name in ("detect_bones", "reset_bones", "find_contacts", "lock_feet", "fix_poses", "reduce_keys"):
        assert getattr(operators, name)() == {"FINISHED"}, name
    assert operators.fill(use_range=True, frame_start=20, frame_end=25) == {"FINISHED"}
    assert operators.toggle_ghost() == operators.toggle_handles() == operators.complete_pose() == {"FINISHED"}
    assert operators.solve_pose(joint="Head", location=get_positions(rig, ["Head"])[0] - 0.05) == {"FINISHED"}
    assert operators.fit(filepath=str(takes / "walk.trc")) == {"FINISHED"}
    fitted, rig = sample_positions(rig), reload_file(rig, tmp_path)
    assert np.allclose(sample_positions(rig), fitted, atol=1e-5)
    assert rig.rigflow.ghost.visible_get()
    assert operators.toggle_ghost() == {"FINISHED"}


@pytest.mark.parametrize("kind", ["instance", "linked", "system override"])
def test_linked_character_without_editable_override_names_remedy(scene, takes, tmp_path, kind):
    instance = link_character(takes, tmp_path)
    if kind == "linked":
        bpy.context.scene.collection.objects.link(rig := instance.instance_collection.objects[0])
        activate(rig)
    elif kind == "system override":
        override_character(instance, is_editable=False)
    with pytest.raises(RuntimeError, match="Object > Library Override > Make"):
        bpy.ops.rigflow.clean_motion()
    assert "Object > Library Override > Make" in draw_panel("main").get_text()
    assert draw_panel("clean") is None
