"""Every command and Python example in the user documentation, on procedural inputs. tests/addon runs bpy's."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack, closing
from importlib.metadata import metadata
from importlib.util import find_spec
from itertools import groupby
from pathlib import Path

import numpy as np
import pytest

import rigflow
from rigflow.demo.walk import make_walk
from rigflow_protocol.bone_map import read_bone_map
from rigflow_protocol.client import Client, Ticket
from rigflow_protocol.messages import decode
from tests.support.backend import run_server, wait_for_terminal_message
from tests.support.documentation import read_code_blocks
from tests.support.example_inputs import write_example_inputs
from tests.support.paths import PROGRAM, PROJECT

# The values of the placeholders in the table of commands, and local substitutes for a cluster, a network and long runs.
SUBSTITUTIONS = {
    "SRC": "take.bvh",
    "RIG": "my_rig.bvh",
    "PAGE": "page.html",
    "TABLE": "table.csv",
    "DST": "out.bvh",
    "DIR": "out",
    "A:B": "10:20",
    "NAME...": "LeftArm",
    "A,B,...": "5,25",
    "NAME=X,Y,Z": "LeftHand=30,140,20",
    "KEYPOINTS": "openpose_json",
    "POINTS": "take.trc",
    "FILE": "map.json",
    "N": "4",
    "S": "1",
    "KIND": "pose",
    "WEIGHTS": "mine.safetensors",
    "CLIPS": "DATA",
    "100": "1",
    "/mnt/takes": "takes",
    "/mnt/cleaned": "cleaned",
    "auto": "local",
    "0.0.0.0:7411": "127.0.0.1:0",
    "4": "2",
}
SHORT_TRAINING = ["--steps=2", "--batch=256", "--device=cpu"]
LOCAL_RENDEZVOUS = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
# An example that contains the key gets this marker, and needs this module.
REQUIREMENTS = {
    ".mp4": ("video", "mediapipe"),
    "markerless.film": ("markerless", "anny"),
    "--ray": ("extra", "ray"),
    "rigflow.vertices": ("extra", "smplx"),
}


def find_markers(code):
    for text, (marker, module) in REQUIREMENTS.items():
        if text in code:
            return [getattr(pytest.mark, marker), pytest.mark.skipif(not find_spec(module), reason=f"no {module}")]
    return []


def list_commands():
    """A block's commands run in order in one directory, except that one that needs an extra is a test of its own."""
    for name, code in read_code_blocks("sh").items():
        commands = re.split(r"\n| && ", code.replace("\\\n", " ").strip())
        for index, (markers, group) in enumerate(groupby(commands, find_markers)):
            yield pytest.param(list(group), marks=markers, id=f"{name}-{index}")
    page = (PROJECT / "docs/command-line.md").read_text(encoding="utf-8")
    for synopsis in re.findall(r"^\| `(rigflow [^`]+)` \|", page, re.MULTILINE):
        yield pytest.param([re.sub(r"[\[\]]", "", synopsis)], id=f"table-{synopsis.split()[1]}")


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    return write_example_inputs(tmp_path_factory.mktemp("inputs"))


@pytest.fixture
def working_directory(inputs, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(inputs, tmp_path / "work"))
    monkeypatch.setenv("PYTHONPATH", str(PROJECT))  # for python -m tests...


def check_serve(arguments):
    with run_server(*arguments, "--keys=keys") as (_, line):
        ticket = Ticket.from_code(line) if "--listen" in arguments else Ticket(**json.loads(line))
        with closing(Client(ticket)) as client:
            assert wait_for_terminal_message(client, "ping").kind == "result"


@pytest.mark.parametrize("commands", list(list_commands()))
def test_documented_commands_succeed(run, working_directory, commands):
    for command in commands:
        program, *arguments = (SUBSTITUTIONS.get(word, word) for word in shlex.split(command, comments=True))
        if "train" in arguments:
            arguments += SHORT_TRAINING
        match [Path(program).name, *arguments]:
            case ["python3", "-m", "venv", _] | ["python", "-m", "tests.run"]:
                pass  # the README's test command, which is what runs this test
            case ["pip", "install", *_]:  # test_installation.py installs the project
                extras = re.findall(r"\w+", "".join(re.findall(r"\[.*\]", " ".join(arguments))))
                assert set(extras) <= set(metadata("rigflow").get_all("Provides-Extra"))
            case ["rigflow", "serve", *options]:
                check_serve(options)
            case ["rigflow", *_] if "--ray" in arguments:
                subprocess.run([PROGRAM, *arguments], check=True)
            case ["rigflow", *_]:
                exit_code, _, error = run(*arguments)
                assert exit_code == 0, error
            case ["torchrun", *_]:
                subprocess.run([PROGRAM.with_name("torchrun"), *LOCAL_RENDEZVOUS, *arguments], check=True)
            case ["python", "-m", *_]:
                subprocess.run([sys.executable, *arguments], check=True)
            case _:
                pytest.fail(f"no case runs {command!r}; add one")
        if "-o" in arguments:
            output = Path(arguments[arguments.index("-o") + 1])
            output = output.with_stem(f"{output.stem}_1") if "all" in arguments else output  # of the first person
            assert any(output.iterdir()) if output.is_dir() else output.stat().st_size
            assert output.suffix != ".bvh" or np.isfinite(rigflow.load(output).rotations).all()


@pytest.mark.parametrize(
    "code",
    [
        pytest.param(code, marks=find_markers(code), id=name)
        for name, code in read_code_blocks("python").items()
        if "bpy." not in code
    ],
)
def test_documented_python_runs(working_directory, code):
    namespace = {"rigflow": rigflow, "np": np, "json": json, "clip": rigflow.load("take.bvh")}
    namespace |= {"keypoints": "openpose_json", "points": make_walk(1).positions.numpy()}
    with ExitStack() as stack:
        if "Client(" in code:
            namespace["line"] = stack.enter_context(run_server())[1]
            stack.callback(lambda: namespace["client"].close())
        exec(code, namespace)
    clips = [value for value in namespace.values() if isinstance(value, rigflow.Clip)]
    clips += map(rigflow.load, re.findall(r'rigflow\.save\(.*"(.+)"\)', code))
    assert all(len(clip) and np.isfinite(clip.rotations).all() for clip in clips)


def test_documented_json_is_valid(tmp_path):
    blocks = read_code_blocks("json")
    (tmp_path / "map.json").write_text(blocks["rigs.md-1"])
    assert read_bone_map(tmp_path / "map.json") == {"LeftHand": "wrist.L", "LeftToeBase": ""}
    message = decode([blocks["protocol.md-1"].encode(), bytes(23 * 10 * 120 * 4)])
    assert (message.kind, message.fields["channels"].shape) == ("clean", (23, 10, 120))
