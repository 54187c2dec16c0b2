"""A .blend file and preferences that released versions wrote still open, with their content."""

import json
import os
import subprocess
import sys

import pytest

from tests.support.blender import activate, bpy
from tests.support.stored import ARCHIVES, flatten_properties, read_file_properties, read_properties, unpack_release

RESULT_ON_RIG_VERSIONS = {"0.1.0", "0.2.0"}
READ_PREFERENCES = """
import bpy, json, os, sys
bpy.ops.extensions.package_install_files(filepath=sys.argv[1], repo="user_default")
os.replace(sys.argv[2], os.path.join(bpy.utils.user_resource("CONFIG", create=True), "userpref.blend"))
bpy.ops.wm.read_userpref()
preferences = bpy.context.preferences.addons["bl_ext.user_default.rigflow"].preferences
print("\\nRESULT", json.dumps([preferences.program, preferences.remote]), flush=True)
os._exit(0)
"""


@pytest.fixture(params=ARCHIVES)
def files(request, tmp_path):
    return unpack_release(request.param, tmp_path / "release")


@pytest.mark.parametrize("files", sorted(ARCHIVES.keys() - RESULT_ON_RIG_VERSIONS), indirect=True)
def test_blend_file_keeps_every_property(scene, files):
    bpy.ops.wm.open_mainfile(filepath=str(files / "scene.blend"))
    expected = flatten_properties(json.loads((files / "scene.json").read_text()))
    actual = flatten_properties(read_file_properties(bpy.data))
    assert any(path.endswith("rigflow.strengths.0.strength") for path in expected)
    assert {path: actual.get(path, "no such property") for path in expected} == expected


@pytest.mark.parametrize("files", sorted(RESULT_ON_RIG_VERSIONS), indirect=True)
def test_blend_file_migrates_result_from_rig_to_action(scene, files):
    bpy.ops.wm.open_mainfile(filepath=str(files / "scene.blend"))
    expected = flatten_properties(json.loads((files / "scene.json").read_text()))
    owners = {"scene": bpy.context.scene, "walk": bpy.data.objects["walk"], "lifted": bpy.data.objects["lifted"]}
    values = {name: read_properties(owner.rigflow) for name, owner in owners.items()}
    # The state of a rig's result has moved to the result's action, which plays as it is assigned.
    result = read_properties(bpy.data.actions["walk.clean"].rigflow)
    values["walk"] |= {name: result[name] for name in ("original", "findings", "finding", "notes")}
    assert (values["walk"]["last_result"], result["slot"]) == (expected["walk.cleaned.action"], "OBwalk")
    assert owners["lifted"].rigflow.get_result() is None
    moved = ("walk.cleaned.", "lifted.cleaned.", "lifted.original.", "lifted.finding", "lifted.notes")
    expected = {path: value for path, value in expected.items() if not path.startswith(moved)}
    expected["walk.contacts.0.action"], actual = "walk.clean", flatten_properties(values)
    assert {"walk.contacts.0.rows.0.first", "walk.pins.0.position", "lifted.uncertainty.radii"} <= expected.keys()
    assert {path: actual.get(path, "no such property") for path in expected} == expected


def test_blend_file_state_is_usable(scene, files):
    bpy.ops.wm.open_mainfile(filepath=str(files / "scene.blend"))
    spheres = bpy.data.objects["lifted"].rigflow.uncertainty.spheres(3)
    assert len(spheres) == 22
    assert all(0.002 < radius < 0.5 for _, radius in spheres)
    activate(rig := bpy.data.objects["walk"])
    rig.rigflow.findings[0].rejected = True
    assert rig.rigflow.get_result().samples
    assert bpy.ops.rigflow.clean_again() == {"FINISHED"}
    take = rig.rigflow.contacts[0]
    assert (take.action, rig.rigflow.original.action.name) == (rig.animation_data.action, "walk")
    assert [row.last - row.first for row in take.rows if row.by_user and row.name == "LeftHand"] == [19]
    assert rig.rigflow.corrections() == {"LeftToeBase": ""}


@pytest.mark.skipif(bpy.app.version < (4, 3), reason="bpy 4.2 crashes when it reads any preferences")
def test_preferences_keep_program_and_pairing_code(extension_zip, files, tmp_path):
    (profile := tmp_path / "profile").mkdir()
    command = [sys.executable, "-c", READ_PREFERENCES, extension_zip, files / "userpref.blend"]
    environment = os.environ | {"BLENDER_USER_RESOURCES": str(profile)}
    output = subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE, text=True).stdout
    values = json.loads(output.partition("\nRESULT ")[2].splitlines()[0])
    assert values == ["tools/rigflow é", (files / "pairing_code").read_text().strip()]
