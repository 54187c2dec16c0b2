"""Directories of takes, on one process and on several, and failures while files are written."""

import json
import os
import shutil
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch
from safetensors.torch import load_file

import rigflow
from rigflow.cli.cluster import map_on_ray
from rigflow.demo.walk import make_walk
from rigflow.models.weights import SHIPPED
from rigflow.motion.standard_skeleton import make_standard_clip
from tests.support.cluster import kill_busy_worker
from tests.support.paths import PROGRAM
from tests.support.takes import add_jitter

requires_posix = pytest.mark.skipif(os.name != "posix", reason="it uses signals and limits")


@pytest.fixture
def library(tmp_path):
    for seed in range(12):
        rigflow.save(
            make_standard_clip(add_jitter(make_walk(1), seed=seed), 30), tmp_path / f"takes/day {seed % 2}/{seed}.bvh"
        )
    return tmp_path / "takes"


def read_results(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*.bvh")}


def read_counts(directory):
    return json.loads((directory / "rigflow-summary.json").read_text())["counts"]


def test_rerun_processes_only_new_changed_or_failed_files(run, library, tmp_path):
    output, broken = tmp_path / "out", library / "broken.bvh"
    broken.write_text("HIERARCHY")
    assert run("clean", library, "-o", output)[0] == 1
    (failure,) = (row for row in json.loads((output / "rigflow-summary.json").read_text())["files"] if "error" in row)
    assert (failure["file"], read_counts(output)) == ("broken.bvh", {"done": 12, "failed": 1})

    shutil.copy(library / "day 0/0.bvh", broken)
    shutil.copy(library / "day 0/0.bvh", library / "day 1/1.bvh")
    (output / "day 0/2.bvh").unlink()
    assert run("clean", library, "-o", output)[0] == 0
    assert read_counts(output) == {"kept": 10, "done": 3}
    for strength in (0, 1):  # going back to the first settings must not keep the second's results
        assert run("clean", library, "-o", output, "--strength", strength)[0] == 0
        assert read_counts(output) == {"done": 13}


@requires_posix
def test_interrupt_leaves_only_complete_files_and_rerun_resumes(run, library, tmp_path):
    output = tmp_path / "out"
    restore_sigint = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a shell's background jobs ignore Ctrl-C
    command = [PROGRAM, "clean", library, "-o", output]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=restore_sigint) as process:
        # If possible, in the middle of writing a file.
        while (done := len(list(output.glob("*/[!.]*.bvh")))) < 2 or (done < 5 and not any(output.glob("*/.partial*"))):
            assert process.poll() is None
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.communicate()[1]
    assert process.returncode == 130
    assert not any(output.rglob(".partial*"))
    assert {len(rigflow.load(output / path)) for path in read_results(output)} == {30}
    assert run("clean", library, "-o", output)[0] == 0
    assert read_counts(output)["kept"] >= 1


@requires_posix
def test_full_disk_keeps_earlier_result_and_reports_error(library, tmp_path):
    import resource

    (output := tmp_path / "out/clean.bvh").parent.mkdir()
    output.write_text("earlier")
    process = subprocess.run(
        [PROGRAM, "clean", library / "day 0/0.bvh", "-o", output],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000)),
    )
    assert (process.returncode, process.stderr.count("\n")) == (1, 1)
    assert "clean.bvh cannot be written (File too large); make room" in process.stderr
    assert [path.read_text() for path in output.parent.iterdir()] == ["earlier"]


@requires_posix
@pytest.mark.extra
def test_ray_matches_single_process_despite_killed_worker(library, tmp_path):
    pytest.importorskip("ray", reason="the ray extra is not installed")
    (library / "broken.bvh").write_text("HIERARCHY")
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    subprocess.run([PROGRAM, "clean", library, "-o", tmp_path / "alone"], env=environment, capture_output=True)
    command = [PROGRAM, "clean", "takes", "-o", "shared", "--ray", "local"]
    with subprocess.Popen(command, env=environment, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        kill_busy_worker(process.pid)
        assert "broken.bvh: " in process.communicate()[1]
    assert (process.returncode, read_counts(tmp_path / "shared")) == (1, {"done": 12, "failed": 1})
    assert read_results(tmp_path / "shared") == read_results(tmp_path / "alone")


@pytest.mark.parametrize(("device", "gpu_count"), [(None, 1), ("cpu", 0)])
def test_ray_gives_up_on_file_that_exhausts_memory(monkeypatch, device, gpu_count):
    ray = Mock(cluster_resources=lambda: {"GPU": 2}, wait=lambda tasks: (tasks[:1], tasks[1:]))
    ray.exceptions.RayError, ray.get.side_effect = MemoryError, MemoryError
    monkeypatch.setitem(sys.modules, "ray", ray)
    monkeypatch.setattr(os, "environ", dict(os.environ))
    ((_, outcome),) = map_on_ray("auto", None, {Path("large.bvh"): Path("out.bvh")}, device)
    assert ("kept failing" in outcome.error, ray.get.call_count) == (True, 4)
    assert ray.remote.call_args.kwargs.items() >= {"max_retries": 0, "num_gpus": gpu_count}.items()


def test_training_on_two_processes_matches_one(library, tmp_path):
    train = ["-m", "rigflow", "train", "pose", library, "--steps", "5", "--batch", "64", "--device", "cpu", "-o"]
    torchrun = [
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:0",
    ]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    for name, launcher in (("one", []), ("two", [*torchrun, "--local-addr=127.0.0.1"])):
        subprocess.run(
            [sys.executable, *launcher, *train, tmp_path / f"{name}.safetensors"], env=environment, check=True
        )
    one, two = (load_file(tmp_path / f"{name}.safetensors.checkpoint") for name in ("one", "two"))
    torch.testing.assert_close(one, two, rtol=0, atol=1e-7)


def test_doctor_passes_valid_installation_and_reports_corrupt_weights(run, monkeypatch, tmp_path):
    exit_code, stdout, _ = run("doctor")
    assert (exit_code, {line[:4] for line in stdout.splitlines()}, len(stdout.splitlines())) == (0, {"ok  "}, 8)
    assert "FAIL  Device: there is no device 'tpu' on this machine; use" in run("doctor", "--device", "tpu")[1]
    corrupted = Path(shutil.copytree(SHIPPED, tmp_path / "weights"))
    (corrupted / "motion.safetensors").write_bytes(b"cut")
    monkeypatch.setattr("rigflow.models.weights.SHIPPED", corrupted)
    exit_code, stdout, _ = run("doctor")
    assert exit_code == 1
    assert all(phrase in stdout.splitlines()[-1] for phrase in ("FAIL  Models", "motion.safetensors", "press Repair"))
