"""The processes that time one checkout's jobs. This imports nothing large, as a child's peak memory starts at ours."""

import json
import os
import shlex
import subprocess
import sys
import time
import traceback
from contextlib import ExitStack
from pathlib import Path

from tests.benchmarks.speed import ARM, BLENDER, CASES, COMMAND_LINE, HAND_OFFSET, IMAGE_SIZE, PYTHON, RESAMPLED_FPS
from tests.support.paths import PROJECT
from tests.support.timing import measure_command

_MODULES = {PYTHON: "in_python", BLENDER: "in_blender"}
_RESULT_PREFIX = "RESULT "  # Blender prints to the same stream


class Checkout(ExitStack):
    def __init__(self, path, program, log):
        """`program` is where to write a script that runs this checkout's rigflow, and `log` a file for errors."""
        super().__init__()
        self._program, self._log, self._workers = program, log, {}
        packages = os.pathsep.join(str(path.resolve() / name) for name in ("backend", "shared", "blender_addon"))
        self._environment = os.environ | {"PYTHONPATH": packages, "RIGFLOW_BACKEND": str(program)}
        command = shlex.join(["env", f"PYTHONPATH={packages}", sys.executable, "-m", "rigflow"])
        program.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        program.chmod(0o755)

    def time_case(self, name, interface, path, frame_count):
        """Return "seconds" and any other figures of the case `name`, or {} if it fails or the checkout lacks it."""
        if interface == COMMAND_LINE:
            return self._time_command(CASES[name].job, path, frame_count)
        return self.run_task(_MODULES[interface], name, path, frame_count)

    def run_task(self, module, name, path, frame_count):
        """Run a task in the process of `module`, which calls `serve_tasks` and is started on first use."""
        if module not in self._workers or self._workers[module].poll() is not None:
            command = [sys.executable, "-m", f"tests.benchmarks.speed.{module}"]
            streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": self._log}
            process = subprocess.Popen(command, **streams, text=True, env=self._environment, cwd=PROJECT)
            self._workers[module] = self.enter_context(process)
        worker = self._workers[module]
        print(json.dumps([name, str(path), frame_count]), file=worker.stdin, flush=True)
        lines = (line.removeprefix(_RESULT_PREFIX) for line in worker.stdout if line.startswith(_RESULT_PREFIX))
        return json.loads(next(lines, "{}"))

    def _time_command(self, job, path, frame_count):
        suffix = ".glb" if job == "reduce" else ".bvh" if job in ("fit", "lift") else path.suffix
        output = self._program.with_name(f"result-{time.time_ns()}{suffix}")
        arguments = *make_arguments(job, path, frame_count), "-o", output
        try:
            seconds, memory = measure_command(*arguments, program=self._program, log=self._log)
        except subprocess.CalledProcessError:
            return {}
        return {"seconds": seconds, "memory": memory}


def make_arguments(job, path, frame_count):
    offset = ",".join(str(100 * metres) for metres in HAND_OFFSET)
    return {
        "lock": ["clean", path, "--strength", "0", "--lock-feet"],
        "fill": [job, path, "--bones", *ARM],
        "retarget": [job, path, "--onto", path.parents[1] / "character.bvh"],
        "join": [job, path, path],
        "resample": [job, path, "--fps", str(RESAMPLED_FPS)],
        "edit": [job, path, "--offset", f"LeftHand@{frame_count // 2 + 10}={offset}"],
        "lift": [job, path, "--size", "{}x{}".format(*IMAGE_SIZE)],
        "sample": [job, "-n", str(frame_count)],
    }.get(job, [job, path])


def serve_tasks(time_task):
    """Call `time_task(case, path, frame_count)` for each line of input, and print the figures that it returns."""
    for line in sys.stdin:
        name, path, frame_count = json.loads(line)
        try:
            figures = time_task(CASES[name], Path(path), frame_count)
        except Exception:  # an earlier release lacks some jobs
            traceback.print_exc()
            figures = {}
        print(f"\n{_RESULT_PREFIX}{json.dumps(figures)}", flush=True)
