import pytest

from tests.support.blender import bpy
from tests.support.paths import PROJECT

SHIPPED = PROJECT / "backend/rigflow/weights"


@pytest.fixture
def preferences(addon):
    yield addon.preferences
    addon.preferences.motion_weights = addon.preferences.pose_weights = ""


def test_backend_restarts_with_weights_from_preferences(addon, preferences):
    backend = addon.process.BACKEND
    backend.stop()
    bpy.ops.rigflow.toggle_backend()
    preferences.motion_weights, preferences.pose_weights = (
        str(SHIPPED / f"{kind}.safetensors") for kind in ("motion", "pose")
    )
    assert not backend.is_running
    bpy.ops.rigflow.toggle_backend()
    assert backend.process.args[-2:] == [
        f"--weights={preferences.motion_weights}",
        f"--weights={preferences.pose_weights}",
    ]
    assert addon.steps.run_steps(backend.request("ping", {}))["device"]


def test_invalid_weights_error_names_file(addon, preferences, tmp_path):
    (tmp_path / "mine.safetensors").write_text("not weights")
    preferences.motion_weights = str(tmp_path / "mine.safetensors")
    bpy.ops.rigflow.toggle_backend()
    with pytest.raises(addon.steps.JobError, match=r"mine\.safetensors cannot be read as weights"):
        addon.steps.run_steps(addon.process.BACKEND.request("ping", {}))


def test_path_relative_to_blend_file_is_rejected(addon, preferences):
    preferences.motion_weights = "//mine.safetensors"
    with pytest.raises(RuntimeError, match="absolute path"):
        bpy.ops.rigflow.toggle_backend()
