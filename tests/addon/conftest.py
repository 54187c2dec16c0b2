"""The add-on's tests use the built zip, installed into a throwaway profile of real Blender, and a real backend."""

import atexit
import importlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support.places import PROGRAM, PROJECT

PROFILE = tempfile.TemporaryDirectory(prefix="rigflow é-", ignore_cleanup_errors=True)
os.environ["BLENDER_USER_RESOURCES"] = PROFILE.name  # before bpy is first imported
MODULE = "bl_ext.user_default.rigflow"


@pytest.fixture(scope="session")
def extension_zip(tmp_path_factory):
    path = tmp_path_factory.mktemp("extension") / "rigflow.zip"
    subprocess.run([PROGRAM, "addon", "-o", path], check=True, capture_output=True)
    return path


@pytest.fixture(scope="session")
def takes(tmp_path_factory):
    """true30.bvh, noisy30.bvh, true120.bvh, noisy120.bvh and files of points, made by the backend's Python."""
    folder = tmp_path_factory.mktemp("takes")
    subprocess.run(
        [shutil.which("python", path=PROGRAM.parent), "-m", "tests.support.takes", folder], check=True, cwd=PROJECT
    )
    return Path(folder)


@pytest.fixture(scope="session")
def addon(extension_zip):
    import bpy

    # In Blender 4.2, reading context.tool_settings makes the scene the context's owner, and Rigify does so. The next
    # file frees that scene, and the glTF exporter then crashes on it now and then. Reading it again moves the owner on.
    bpy.app.handlers.load_post.append(bpy.app.handlers.persistent(lambda _: bpy.context.tool_settings))
    bpy.ops.extensions.package_install_files(filepath=str(extension_zip), repo="user_default", enable_on_install=True)
    modules = {
        name: importlib.import_module(f"{MODULE}.{path}")
        for name, path in (("backend", "backend.process"), ("cleaning", "workflows.clean"), ("steps", "steps"))
    }
    preferences = bpy.context.preferences.addons[MODULE].preferences
    preferences.program = str(PROGRAM)
    yield SimpleNamespace(**modules, name=MODULE, preferences=preferences)
    bpy.ops.preferences.addon_disable(module=MODULE)


@pytest.fixture
def scene(addon):
    import bpy

    bpy.ops.wm.read_homefile(use_empty=True)
    return bpy.context.scene


def pytest_sessionfinish(exitstatus):
    def leave():
        PROFILE.cleanup()
        sys.stdout.flush()
        os._exit(exitstatus)

    # Before 5.0, Blender's module crashes or hangs as Python ends.
    if "bpy" in sys.modules and sys.modules["bpy"].app.version < (5, 0):
        atexit.register(leave)
