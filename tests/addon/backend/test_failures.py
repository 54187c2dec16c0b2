"""Real failures of Blender or the backend during a job. None may change the user's data."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support.blender import bpy, import_bvh, read_scene_state
from tests.support.paths import PROGRAM, PROJECT
from tests.support.relay import Relay

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it uses signals, shell scripts and /proc")


@pytest.fixture
def rig(scene, takes):
    return import_bvh(takes / "noisy30.bvh", update_scene_fps=True)


@pytest.fixture
def settings(addon):
    """The add-on's preferences, which are restored afterwards."""
    preferences = bpy.context.preferences.addons[addon.name].preferences
    yield preferences
    preferences = bpy.context.preferences.addons[addon.name].preferences
    preferences.program, preferences.remote = str(PROGRAM), ""


def run_clean_until(addon, rig, stage):
    """Start a job as the modal operator does, and run it up to `stage`."""
    addon.process.BACKEND.start(str(PROGRAM))
    addon.job.Job.active = job = addon.job.Job(
        addon.clean.clean_take(bpy.context.scene, rig, addon.clean.TakeOptions()), rig
    )
    while not (
        job.stage == stage
        or (stage == "request sent" and job.progress >= 0.15 and addon.process.BACKEND.state == "ready")
    ):
        job.advance(0)
    return job


def cancel_job(addon):
    """Do what the modal operator does when its job ends, or Esc is pressed."""
    addon.base.cancel_active_job(bpy.context)


@pytest.fixture(autouse=True)
def cancel_job_afterwards(addon):
    yield
    cancel_job(addon)


def run_until_error(addon, job):
    with pytest.raises(addon.steps.JobError) as error:
        while True:
            job.advance(1)
    cancel_job(addon)
    return str(error.value)


STAGES = pytest.mark.parametrize("stage", ["Reading keys", "request sent", "Writing keys"])


@STAGES
def test_deleting_armature_cancels_job(addon, rig, stage):
    before = read_scene_state()[0]
    job = run_clean_until(addon, rig, stage)
    bpy.data.objects.remove(rig)
    assert "the armature was deleted" in run_until_error(addon, job)
    assert read_scene_state()[0] == before


@STAGES
def test_undo_cancels_job(addon, rig, stage):
    bpy.ops.ed.undo_push()
    before = read_scene_state()[0]
    rig.location.x = 1
    bpy.ops.ed.undo_push()
    job = run_clean_until(addon, rig, stage)
    bpy.ops.ed.undo()
    assert "undo was pressed" in run_until_error(addon, job)
    assert read_scene_state()[0] == before
    assert bpy.ops.rigflow.clean_motion() == {"FINISHED"}


@STAGES
def test_opening_file_cancels_job(addon, rig, tmp_path, stage):
    bpy.ops.wm.save_as_mainfile(filepath=str(tmp_path / "other.blend"))
    before, job = read_scene_state()[0], run_clean_until(addon, rig, stage)
    bpy.ops.wm.open_mainfile(filepath=str(tmp_path / "other.blend"))
    assert "another file was opened" in run_until_error(addon, job)
    assert read_scene_state()[0] == before
    assert bpy.ops.rigflow.clean_motion() == {"FINISHED"}


def test_disabling_addon_cancels_job(addon, rig, settings):
    before = read_scene_state()
    run_clean_until(addon, rig, "Writing keys")
    bpy.ops.preferences.addon_disable(module=addon.name)
    assert (read_scene_state(), addon.process.BACKEND.process) == (before, None)
    bpy.ops.preferences.addon_enable(module=addon.name)
    addon.preferences = bpy.context.preferences.addons[addon.name].preferences


def test_late_response_to_cancelled_job_is_discarded(addon, rig, takes):
    run_clean_until(addon, rig, "Writing keys")
    cancel_job(addon)
    run_clean_until(addon, rig, "request sent")
    time.sleep(1)  # the result has been sent by now
    cancel_job(addon)
    other = import_bvh(takes / "noisy120.bvh")
    assert bpy.ops.rigflow.clean_motion() == {"FINISHED"}
    assert tuple(other.animation_data.action.frame_range) == (1, 360)


@pytest.mark.parametrize(
    ("signal_number", "cause"), [(signal.SIGKILL, "the backend stopped"), (signal.SIGSTOP, "does not respond")]
)
def test_killed_or_hung_backend_ends_job_with_error(addon, rig, monkeypatch, signal_number, cause):
    before = read_scene_state()
    run_clean_until(addon, rig, "Writing keys")
    cancel_job(addon)
    addon.process.BACKEND.process.send_signal(signal_number)
    with monkeypatch.context() as patch:
        patch.setattr(addon.process, "_RESPONSE_TIMEOUT_SECONDS", 1)
        job = addon.job.Job(addon.process.BACKEND.request("inspect", {}))
        assert cause in run_until_error(addon, job)
    assert read_scene_state() == before
    assert bpy.ops.rigflow.clean_motion() == {"FINISHED"}


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("echo 'ImportError: no torch' >&2; exit 3", r"stopped \(ImportError: no torch\).*Repair"),
        ("exec sleep 60", "did not start within a minute"),
        (f'RIGFLOW_DEVICE=tpu exec "{PROGRAM}" "$@"', "no device 'tpu'"),
        (
            f'exec "{PROGRAM.with_name("python")}" -c "import rigflow_protocol.messages as m; m.VERSION = 2; '
            'import rigflow.__main__" "$@"',
            "different versions",
        ),
    ],
    ids=["fails", "never listens", "cannot compute", "another version"],
)
def test_backend_start_failure_reports_cause(addon, rig, settings, tmp_path, monkeypatch, script, cause):
    (program := tmp_path / "rigflow").write_text(f"#!/bin/sh\n{script}\n")
    program.chmod(0o755)
    monkeypatch.setattr(addon.process, "_START_TIMEOUT_SECONDS", 1 if "sleep" in script else 60)
    settings.program, before = str(program), read_scene_state()
    with pytest.raises(RuntimeError, match=cause):
        bpy.ops.rigflow.clean_motion()
    assert (read_scene_state(), addon.process.BACKEND.process) == (before, None)


def is_alive(pid):
    status = Path(f"/proc/{pid}/stat")
    return status.exists() and status.read_text().rpartition(") ")[2][0] != "Z"


def test_each_blender_has_own_backend_that_exits_with_it(addon, rig, takes):
    script = f"""
import bpy, sys, time
bpy.ops.preferences.addon_enable(module={addon.name!r})
bpy.ops.import_anim.bvh(filepath={str(takes / "noisy30.bvh")!r})
backend = sys.modules["{addon.name}.backend.process"].BACKEND
print("RESULT", *bpy.ops.rigflow.clean_motion(), backend.process.pid, flush=True)
time.sleep(200)
"""
    environment = os.environ | {"RIGFLOW_BACKEND": str(PROGRAM)}
    with subprocess.Popen(
        [sys.executable, "-c", script], stdout=subprocess.PIPE, text=True, env=environment, cwd=PROJECT
    ) as other:
        try:
            assert bpy.ops.rigflow.clean_motion() == {"FINISHED"}
            _, result, backend = next(line for line in other.stdout if line.startswith("RESULT")).split()
            assert (result, is_alive(backend)) == ("FINISHED", True)
        finally:
            other.kill()
    deadline = time.monotonic() + 5
    while is_alive(backend):
        assert time.monotonic() < deadline
    assert bpy.ops.rigflow.clean_motion() == {"FINISHED"}


@pytest.fixture
def remote(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        command = [PROGRAM, "serve", "--listen", f"127.0.0.1:{free.getsockname()[1]}", "--keys", tmp_path / "keys"]
    server = SimpleNamespace(process=None)

    def restart():
        stop()
        server.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        return server.process.stdout.readline()

    def stop():
        if server.process:
            server.process.kill()
            server.process.communicate()

    server.restart = restart
    yield server
    stop()


def test_remote_backend_pairs_by_code_and_recovers_from_restart(addon, rig, takes, settings, remote):
    settings.program, settings.remote = "absent", remote.restart()
    assert bpy.ops.rigflow.clean_motion() == bpy.ops.rigflow.fit(filepath=str(takes / "walk.trc")) == {"FINISHED"}
    assert addon.process.BACKEND.process is None

    backend, before = addon.process.BACKEND, read_scene_state()
    backend.start("", settings.remote)
    while backend.state != "ready":
        backend.poll()
    remote.process.send_signal(signal.SIGSTOP)
    job = addon.job.Job(addon.clean.clean_take(bpy.context.scene, rig, addon.clean.TakeOptions()))
    job.advance(0.5)
    remote.restart()
    assert "restarted, and has lost the job" in run_until_error(addon, job)
    assert read_scene_state() == before
    assert bpy.ops.rigflow.clean_motion() == {"FINISHED"}

    settings.remote = "rigflow://nonsense"
    with pytest.raises(RuntimeError, match="not a whole pairing code"):
        bpy.ops.rigflow.clean_motion()


@pytest.mark.parametrize(("reconnects", "cause"), [(True, "has lost the job"), (False, "does not respond")])
def test_dropped_connection_ends_job_with_error(addon, rig, settings, remote, monkeypatch, reconnects, cause):
    address, keys = remote.restart().strip().rsplit("/", 1)
    with closing(Relay(int(address.rpartition(":")[2]))) as relay:
        settings.remote, backend, before = (
            f"rigflow://127.0.0.1:{relay.port}/{keys}",
            addon.process.BACKEND,
            read_scene_state(),
        )
        backend.start("", settings.remote)
        while backend.state == "starting":
            backend.poll()
        relay.discard["requests"], relay.accepting = True, reconnects
        job = addon.job.Job(addon.clean.clean_take(bpy.context.scene, rig, addon.clean.TakeOptions()))
        while job.stage != "Sending the take":
            job.advance(0)
        job.advance(0.5)  # the relay reads and discards the request
        relay.drop_connections()
        with monkeypatch.context() as patch:
            patch.setattr(addon.process, "_RESPONSE_TIMEOUT_SECONDS", 30 if reconnects else 1)
            assert cause in run_until_error(addon, job)
        assert read_scene_state() == before
        relay.accepting = True
        assert bpy.ops.rigflow.clean_motion() == {"FINISHED"}
