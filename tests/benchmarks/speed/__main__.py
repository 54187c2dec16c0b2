"""Time every job through every interface, beside an earlier release, and print the tables of docs/measurements.md.

Run it with a Python that has bpy and the backend: python -m tests.benchmarks.speed [CASE...]
"""

import argparse
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from tests.benchmarks.speed import CASES, INTERFACES, PYTHON, TEN_MINUTES, tables
from tests.benchmarks.speed.processes import Checkout
from tests.support.paths import PROJECT


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"by default all of: {', '.join(CASES)}")
    parser.add_argument("--interfaces", nargs="+", choices=INTERFACES, default=INTERFACES)
    parser.add_argument("--frames", nargs="+", type=int, help="at 30 fps, in place of each case's own lengths")
    parser.add_argument("--earlier", type=Path, metavar="CHECKOUT", help="also time the release in this directory")
    parser.add_argument("--directory", type=Path, help="keep the inputs and errors.log here, for the next run")
    parser.add_argument("--peers", action="store_true", help="also time the paper's settings, which is slow")
    parser.add_argument("--inputs-only", action="store_true", help="write the inputs, and time nothing")
    options = parser.parse_args()
    if unknown := set(options.cases) - CASES.keys():
        parser.error(f"there is no case {', '.join(sorted(unknown))}")
    return options


def time_row(name, frame_count, path, options, current, earlier):
    case, figures, earlier_figures = CASES[name], {}, {}
    for interface in (interface for interface in case.interfaces if interface in options.interfaces):
        figures[interface] = current.time_case(name, interface, path, frame_count)
        if earlier and (frame_count < TEN_MINUTES or interface in case.slow_interfaces):
            earlier_figures[interface] = earlier.time_case(name, interface, path, frame_count)
    has_peers = options.peers and name == case.job and PYTHON in case.interfaces
    peers = current.run_task("peers", name, path, frame_count) if has_peers else {}
    return tables.Row(case, frame_count, figures, earlier_figures, peers)


def main(options, stack):
    temporary_directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    directory = (options.directory or temporary_directory).resolve()
    tasks = [
        (name, frame_count, directory / str(frame_count) / CASES[name].file)
        for name in options.cases or CASES
        if set(CASES[name].interfaces) & set(options.interfaces)
        for frame_count in options.frames or CASES[name].frame_counts
    ]
    directory.mkdir(parents=True, exist_ok=True)
    log = stack.enter_context((directory / "errors.log").open("w"))
    for module in ("inputs", "scenes"):
        command = [sys.executable, "-m", f"tests.benchmarks.speed.{module}", *{path for *_, path in tasks}]
        subprocess.run(command, stdout=log, check=True, cwd=PROJECT)
    if options.inputs_only:
        return
    current, earlier = (
        path and stack.enter_context(Checkout(path, temporary_directory / name, log))
        for name, path in (("current", PROJECT), ("earlier", options.earlier))
    )
    tables.print_times_heading(options.peers)
    rows = []
    for task in tasks:
        rows.append(time_row(*task, options, current, earlier))
        tables.print_times(rows[-1], options.peers)
    tables.print_ratios(rows)


if __name__ == "__main__":
    with ExitStack() as exit_stack:
        main(parse_options(), exit_stack)
