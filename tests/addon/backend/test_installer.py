"""Install Backend without mocks: it downloads PyTorch from pip's configured index."""

import os
from pathlib import Path

import pytest

from tests.support.blender import bpy, import_bvh, measure_roughness, sample_positions
from tests.support.documentation import read_code_blocks
from tests.support.paths import PROGRAM


@pytest.fixture
def installer(addon, monkeypatch):
    """The installer module, in a Blender that is online and finds no backend."""
    path = [
        directory for directory in os.environ["PATH"].split(os.pathsep) if not Path(directory, PROGRAM.name).exists()
    ]
    monkeypatch.setenv("PATH", os.pathsep.join(path))
    monkeypatch.setenv("RIGFLOW_TORCH_INDEX", os.environ.get("RIGFLOW_TORCH_INDEX", ""))
    monkeypatch.delenv("RIGFLOW_BACKEND", raising=False)
    addon.preferences.program, bpy.context.preferences.system.use_online_access = "", True
    yield addon.installer
    addon.preferences.program, bpy.context.preferences.system.use_online_access = str(PROGRAM), False


def list_installed_files(installer):
    return {path.name for path in installer.get_user_directory().glob("*")} - {"install.log"}


def test_install_requires_online_access(installer):
    bpy.context.preferences.system.use_online_access = False
    with pytest.raises(RuntimeError, match="Allow Online Access"):
        bpy.ops.rigflow.install_backend()
    assert not list_installed_files(installer)


def test_cancelled_install_leaves_no_files(installer):
    steps = installer.install_backend(video=False)
    next(stage for _, stage in steps if stage == "Installing PyTorch")
    steps.close()
    assert (installer.get_state(), list_installed_files(installer)) == ("absent", set())


def test_install_failure_is_reported_and_logged(installer, monkeypatch):
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(installer.get_user_directory()))
    with pytest.raises(RuntimeError, match=r"Installing PyTorch failed: .*The log has the details"):
        bpy.ops.rigflow.install_backend()
    assert "torch==" in installer.get_log_path().read_text()
    assert not list_installed_files(installer)


@pytest.mark.parametrize(
    ("query_output", "build"),
    [("581.29, 8.6", "cuda"), ("535.104.05, 8.6", "cpu"), ("580.65.06, 6.1", "cpu"), ("Failed", "cpu")],
)
def test_cuda_build_requires_supported_gpu(installer, monkeypatch, tmp_path, query_output, build):
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{query_output}'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("RIGFLOW_TORCH_INDEX")
    assert installer.detect_torch_build() == build
    suffixes = [installer.get_torch_index(build, system)[-5:] for system in ("Linux", "Windows", "Darwin")]
    assert suffixes == (["", "cu132", ""] if build == "cuda" else ["l/cpu", "", ""])


@pytest.mark.install
@pytest.mark.timeout(900)
@pytest.mark.skipif(not os.environ.get("RIGFLOW_TEST_INSTALL"), reason="set RIGFLOW_TEST_INSTALL=1 to download PyTorch")
def test_install_then_clean_then_remove(addon, installer, scene, takes):
    rig = import_bvh(takes / "noisy30.bvh", update_scene_fps=True)
    before = measure_roughness(sample_positions(rig))
    with pytest.raises(RuntimeError, match="press Install Backend"):
        bpy.ops.rigflow.clean_motion()
    install_example, remove_example = read_code_blocks("python")["install.md-1"].splitlines()
    assert eval(install_example) == bpy.ops.rigflow.clean_motion() == {"FINISHED"}
    assert measure_roughness(sample_positions(rig)) < 0.2 * before
    assert " é" in addon.process.BACKEND.process.args[0]

    addon.process.BACKEND.stop()
    (installer.get_user_directory() / "env/made-from").write_text("an earlier release")
    with pytest.raises(RuntimeError, match="press Update Backend"):
        bpy.ops.rigflow.clean_motion()
    assert eval(remove_example) == {"FINISHED"}
    assert not list_installed_files(installer)
