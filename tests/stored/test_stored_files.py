"""Files that released versions wrote still open, with their content. Blender's are in tests/addon."""

import json
import os
import subprocess
from contextlib import closing
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file

import rigflow
from rigflow.cli.journal import Journal
from rigflow_protocol.bone_map import read_bone_map
from rigflow_protocol.client import Client, Ticket
from tests.stored.outputs import compute_outputs
from tests.support.backend import run_server, wait_for_terminal_message
from tests.support.paths import PROGRAM
from tests.support.stored import ARCHIVES, JOURNAL_MTIME, relocate_paths, unpack_release

# The options of `rigflow clean` at their defaults, as 0.1.0 and 0.2.0 hash them into a journal.
CLEAN_OPTIONS = dict.fromkeys(("frames", "bones", "bone_map", "weights", "device")) | {
    "strength": 1.0,
    "smooth_others": False,
    "lock_feet": False,
    "method": "rigflow",
}


@pytest.fixture(params=ARCHIVES)
def version(request):
    return request.param


@pytest.fixture
def files(version, tmp_path):
    return unpack_release(version, tmp_path)


def test_released_versions_have_archives():
    assert {"0.1.0", "0.2.0", "0.4.0", "0.5.0"} <= ARCHIVES.keys()


def test_weights_reproduce_recorded_outputs(files):
    recorded = {path.name.split(".")[0]: load_file(path) for path in files.glob("*.outputs.safetensors")}
    assert {"motion", "pose", "flat", "rate", "lifter", "quadruped"} <= recorded.keys()
    inputs = load_file(files / "inputs.safetensors")
    outputs = {kind: compute_outputs(kind, files / f"{kind}.safetensors", inputs) for kind in recorded}
    torch.testing.assert_close(outputs, recorded, rtol=1e-3, atol=1e-4)


def test_bone_map_corrects_mapping(files):
    bone_map = read_bone_map(files / "bone_map.json")
    assert bone_map == {"LeftHand": "手首.L", "LeftToeBase": ""}
    clip = rigflow.load(files / "takes/walk.bvh")
    names = tuple("手首.L" if name == "LeftHand" else name for name in clip.skeleton.names)
    mapped = rigflow.inspect(replace(clip, skeleton=replace(clip.skeleton, names=names)), bone_map=bone_map).bone_map
    assert (mapped["LeftHand"], mapped["LeftToeBase"]) == ("手首.L", "")


def test_pairing_code_reaches_backend_with_stored_keys(files):
    stored_ticket = Ticket.from_code((files / "pairing_code").read_text())
    with run_server("--listen", "127.0.0.1:0", "--keys", files / "keys") as (_, code):
        ticket = replace(stored_ticket, address=Ticket.from_code(code).address)
        assert ticket.code() == code.strip()
        with closing(Client(ticket)) as client:
            assert wait_for_terminal_message(client, "ping").kind == "result"


def test_journal_recognises_recorded_result(version, files, monkeypatch):
    take, result = files / "takes/walk.bvh", files / "cleaned/walk.bvh"
    monkeypatch.setattr("rigflow.cli.journal.version", lambda package: version)
    recorded = files / "journal_settings.json"
    settings = json.loads(recorded.read_text()) if recorded.exists() else ["Cleaned", [CLEAN_OPTIONS, None, None]]
    with relocate_paths(files):
        journal = Journal(take.parent, result.parent, settings)
        assert journal.has(take, result)
        os.utime(take, (JOURNAL_MTIME + 1, JOURNAL_MTIME + 1))
        assert not journal.has(take, result)


def test_upgrade_redoes_directory_once(files):
    summary_path = files / "cleaned/rigflow-summary.json"
    summaries = [json.loads(summary_path.read_text())]
    for _ in range(2):
        subprocess.run([PROGRAM, "clean", files / "takes", "-o", files / "cleaned"], check=True)
        summaries.append(json.loads(summary_path.read_text()))
    assert [summary["counts"] for summary in summaries] == [{"done": 1}, {"done": 1}, {"kept": 1}]
    assert summaries[0]["files"][0].keys() <= summaries[1]["files"][0].keys()
