"""Directories whose files are shared between worker processes."""

import json
import os
from pathlib import Path

import pytest
import torch

import rigflow
from rigflow.cli import scheduling
from rigflow.cli.workers import Worker
from rigflow.demo.walk import make_walk
from rigflow.motion.standard_skeleton import make_standard_clip
from tests.support.characters import make_character
from tests.support.takes import add_jitter


class EagerWorker(Worker):
    """It is ready before the parent takes its first file, so that it gets some."""

    paths = []  # noqa: RUF012
    is_killed = False

    def __init__(self):
        super().__init__()
        if not self.is_killed:
            super().wait_until_ready()

    def wait_until_ready(self):
        pass

    def run_task(self, task, thread_count, path, destination):
        if self.is_killed:
            self._process.kill()
        result = super().run_task(task, thread_count, path, destination)
        self.paths.append(path)
        return result


@pytest.fixture(autouse=True)
def takes_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "cpu_count", lambda: 2)
    monkeypatch.setattr(scheduling, "Worker", EagerWorker)
    monkeypatch.setattr(EagerWorker, "paths", [])
    for seed in range(4):
        rigflow.save(make_standard_clip(add_jitter(make_walk(2), seed=seed), 30), f"takes/gång {seed}.bvh")
    initial_count = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(initial_count)


def run_on_workers(run, monkeypatch, *arguments):
    monkeypatch.setattr(scheduling, "_MIN_FILES_PER_PROCESS", 1)
    torch.set_num_threads(2)
    result = run(*arguments)
    assert torch.get_num_threads() == 2
    return result


def test_directory_has_the_results_of_single_files(run, monkeypatch):
    Path("takes/broken.bvh").write_text("HIERARCHY")
    code, _, errors = run_on_workers(run, monkeypatch, "clean", "takes", "-o", "out", "--device", "cpu")
    summary = json.loads(Path("out/rigflow-summary.json").read_text())
    assert code == 1 and errors.count("broken.bvh") == 1 and summary["counts"] == {"done": 4, "failed": 1}
    assert all(row["takes"][0]["quality"]["noise"] > 1 for row in summary["files"][1:])
    assert run("clean", path := EagerWorker.paths[0], "-o", "single.bvh", "--device", "cpu")[0] == 0
    assert Path("single.bvh").read_bytes() == Path("out", path.name).read_bytes()


@pytest.mark.parametrize(
    "arguments", ["clean --strength 0 --onto hero.glb --root root-bone --reduce", "root --motion in-place"]
)
def test_animation_set_is_the_same_with_workers(run, monkeypatch, arguments):
    monkeypatch.setenv("RIGFLOW_DEVICE", "cpu")
    rigflow.save(make_character(), "hero.glb")
    command, *options = arguments.split()
    serial = run(command, "takes", "-o", "serial/set.glb", *options)
    parallel = run_on_workers(run, monkeypatch, command, "takes", "-o", "parallel/set.glb", *options)
    assert EagerWorker.paths and serial[0] == parallel[0] == 0
    assert sorted(serial[2].splitlines()[:-1]) == sorted(parallel[2].splitlines()[:-1])
    for path in Path("serial").iterdir():
        assert path.read_bytes() == Path("parallel", path.name).read_bytes()


def test_file_of_a_killed_worker_is_redone(run, monkeypatch):
    monkeypatch.setattr(EagerWorker, "is_killed", True)
    assert run_on_workers(run, monkeypatch, "resample", "takes", "-o", "out", "--fps", 24)[0] == 0
    assert [rigflow.load(path).fps for path in Path("out").glob("*.bvh")] == pytest.approx([24] * 4, abs=0.01)
