"""Run every test suite, each on the Python that its libraries need: python -m tests.run [SUITE...] [-- PYTEST_ARGS].

It needs only uv, which creates the environments. A suite whose environment cannot be created is reported as not run.
With RIGFLOW_TEST_STRICT=1 that is a failure, as is an unexpected skip (see support/strict_skips.py).
"""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path

from uv import find_uv_bin

from tests.support.paths import PROJECT

PARALLEL_SUITES = 2
SUMMARY_LINE = re.compile(r"^=+ .* in \d+\.\d+s.* =+$", re.MULTILINE)


class SetupError(Exception):
    pass


@dataclass(frozen=True)
class Environment:
    python: str | None  # None is the environment that runs this module
    requirements: tuple[str, ...]
    imports: str  # modules that must import once it is set up
    name: str = ""

    def find_program(self, name):
        if not self.python:
            return shutil.which(name, path=sysconfig.get_path("scripts"))
        return shutil.which(name, path=PROJECT / f".venv-{self.name}" / ("Scripts" if os.name == "nt" else "bin"))


@dataclass(frozen=True)
class Suite:
    environment: Environment
    paths: tuple[str, ...]
    markers: str
    backend: Environment | None = None  # for an environment without RigFlow


CORE = Environment(None, ("--editable=.[dev]",), "rigflow")
EXTRAS = Environment("3.14", ("--editable=.[test,c3d,hdf5,ray,smplx]",), "ezc3d, h5py, ray", "extras")
BACKEND_311 = Environment("3.11", ("--editable=.[test,video]",), "av, mediapipe", "backend-3.11")
BACKEND_313 = Environment("3.13", ("--editable=.",), "rigflow", "backend-3.13")
# These have neither pyzmq nor PyTorch, so the add-on's zip must supply all that it imports.
BLENDER_42 = Environment("3.11", ("bpy==4.2.*", "pytest", "pytest-timeout"), "bpy", "blender-4.2")
BLENDER_53 = Environment("3.13", ("bpy==5.3.*", "pytest", "pytest-timeout"), "bpy", "blender-5.3")

BACKEND_TESTS = ("--ignore=tests/addon",)
SUITES = {  # the longest first
    "core": Suite(CORE, BACKEND_TESTS, "not (extra or video or markerless)"),
    "blender-5.3": Suite(BLENDER_53, ("tests/addon",), "not video", BACKEND_313),
    "blender-4.2": Suite(BLENDER_42, ("tests/addon",), "not install", BACKEND_311),
    "extras": Suite(EXTRAS, BACKEND_TESTS, "extra"),
    "video": Suite(BACKEND_311, BACKEND_TESTS, "video"),
}


def run_setup_step(description, *command, **variables):
    process = subprocess.run(command, cwd=PROJECT, env=os.environ | variables, capture_output=True, text=True)
    if process.returncode:
        raise SetupError(f"{description} failed: {' '.join(process.stderr.split())[-400:]}")


def set_up_environment(environment):
    uv = find_uv_bin()
    if not environment.find_program("python"):
        # uv uses an installed interpreter or downloads one. PYENV_VERSION exposes pyenv's despite .python-version.
        command = [uv, "venv", "--quiet", "--clear", f"--python={environment.python}", f".venv-{environment.name}"]
        run_setup_step(f"getting Python {environment.python}", *command, PYENV_VERSION=environment.python)
    python = environment.find_program("python")
    command = [uv, "pip", "install", "--quiet", f"--python={python}", *environment.requirements]
    run_setup_step(f"installing {environment.requirements[0].removeprefix('--editable=')}", *command)
    with tempfile.TemporaryDirectory() as profile:
        script = f"import os, {environment.imports}; os._exit(0)"
        run_setup_step(f"importing {environment.imports}", python, "-c", script, BLENDER_USER_RESOURCES=profile)


def run_suite(suite, pytest_arguments):
    """Return pytest's exit code and output."""
    # uv compiles no bytecode, and without its cache each of the many processes would compile PyTorch again.
    variables = {"OMP_NUM_THREADS": "1", "PYTHONIOENCODING": "utf-8", "PYTHONDONTWRITEBYTECODE": ""}
    variables["RAY_worker_niceness"] = "0"  # at Ray's default of 15, its workers starve beside another suite
    variables["RIGFLOW_BACKEND"] = (suite.backend or suite.environment).find_program("rigflow")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary:
        command = [suite.environment.find_program("python"), "-m", "pytest", *suite.paths, "-m", suite.markers]
        command += ["-p", "no:cacheprovider", f"--basetemp={Path(temporary, 'pytest')}", *pytest_arguments]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        process = subprocess.run(command, cwd=PROJECT, env=os.environ | variables, **pipes)
    return process.returncode, process.stdout.decode(errors="replace")


def run_suites(suites, pytest_arguments):
    """Return whether the run passed."""
    setup_errors, results, ready = {}, {}, set()
    for name, suite in suites.items():
        print(f"Setting up {name}", flush=True)
        try:
            for environment in (suite.environment, suite.backend or suite.environment):
                if environment not in ready:
                    set_up_environment(environment)
                    ready.add(environment)
        except SetupError as error:
            setup_errors[name] = error
    with ThreadPoolExecutor(PARALLEL_SUITES) as pool:
        names = [name for name in suites if name not in setup_errors]
        print(f"Running {', '.join(names) or 'nothing'}. Each suite's output appears when it ends.", flush=True)
        futures = {pool.submit(run_suite, suites[name], pytest_arguments): name for name in names}
        try:
            for future in as_completed(futures):
                results[futures[future]] = _, output = future.result()
                print(f"\nSuite {futures[future]}\n{output}", flush=True)
        finally:
            pool.shutdown(cancel_futures=True)  # Ctrl-C must not start the remaining suites

    print("\nSummary")
    for name, error in setup_errors.items():
        print(f"{name}: NOT RUN, because {error}")
    for name in names:
        exit_code, output = results[name]
        print(f"{name}: {f'FAILED with exit code {exit_code}' if exit_code else 'ok'}")
        print(*SUMMARY_LINE.findall(output)[-1:])
    required = suites.keys() if os.environ.get("RIGFLOW_TEST_STRICT") else {"core"}
    return bool(results) and not (setup_errors.keys() & required or any(code for code, _ in results.values()))


if __name__ == "__main__":
    arguments = [*sys.argv[1:], "--"]
    selected, extra_arguments = arguments[: arguments.index("--")], arguments[arguments.index("--") + 1 : -1]
    if unknown := set(selected) - SUITES.keys():
        sys.exit(f"there is no suite {min(unknown)!r}; name any of {', '.join(SUITES)}")
    sys.stdout.reconfigure(errors="backslashreplace")
    sys.exit(not run_suites({name: SUITES[name] for name in selected or SUITES}, extra_arguments))
