"""Every bpy example in the user documentation. test_installer.py runs the one that installs the backend."""

import ast
import shutil
import subprocess

import pytest

from tests.support.blender import bpy, import_bvh, select_bones, thin_keys
from tests.support.documentation import read_code_blocks
from tests.support.paths import PROGRAM, PROJECT


def list_examples():
    for name, code in read_code_blocks("python").items():
        if "bpy." in code and "install_backend" not in code:
            yield pytest.param(code, marks=[pytest.mark.video] * (".mp4" in code), id=name)


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    directory, python = tmp_path_factory.mktemp("inputs"), shutil.which("python", path=PROGRAM.parent)
    subprocess.run([python, "-m", "tests.support.example_inputs", directory], check=True, cwd=PROJECT)
    return directory


@pytest.mark.parametrize("code", list(list_examples()))
def test_documented_operators_finish(scene, inputs, monkeypatch, code):
    monkeypatch.chdir(inputs)
    if ".mp4" in code and not (inputs / "dance.mp4").exists():
        pytest.skip("the backend lacks the video extra")
    rig = import_bvh(inputs / "DATA/0.bvh", update_scene_fps=True, global_scale=0.01)
    if "fill()" in code:  # in-betweening needs frames without keys
        thin_keys(rig, range(1, 181, 6))
    select_bones(rig, ["LeftArm", "LeftForeArm"])
    namespace = {"bpy": bpy, "rig": rig}
    for statement in map(ast.unparse, ast.parse(code).body):
        if statement.startswith("bpy.ops."):
            assert eval(statement, namespace) == {"FINISHED"}, statement
        else:
            exec(statement, namespace)
