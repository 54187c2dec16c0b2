"""Many requests, a long take, and interrupted directories: python -m tests.benchmarks.endurance [PART...]

It runs on Linux. The part `cluster` needs the `ray` extra, and runs only if it is named.
"""

import argparse
import json
import os
import signal
import subprocess
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np

import rigflow
from rigflow.demo.walk import make_walk
from rigflow.motion.standard_skeleton import make_standard_clip
from rigflow_protocol.client import Client, Ticket
from rigflow_protocol.messages import ENDINGS
from tests.benchmarks.speed.inputs import add_noisy_fingers
from tests.support.backend import collect_replies, make_request, run_server, wait_for_terminal_message
from tests.support.characters import make_character
from tests.support.cluster import kill_busy_worker
from tests.support.paths import PROGRAM
from tests.support.takes import add_jitter
from tests.support.timing import measure_command

BATCH_SIZE, KILL_COUNT = 4, 6


def measure_resident_mb(process):
    return int(Path(f"/proc/{process.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def make_noisy_take(seconds, fps=30, seed=0):
    return make_standard_clip(add_jitter(make_walk(seconds, fps), seed=seed), fps)


def list_requests(take):
    """Return a kind and its fields for each job. Only the last is invalid."""
    pose, (bone_count, _, frame_count) = take | {"channels": take["channels"][..., :1]}, take["channels"].shape
    reduction = {
        "lengths": np.full(bone_count, 20.0),
        "counts": np.full(take["keyed"].shape, frame_count),
        "tolerance": np.full(frame_count, 0.01),
    }
    edit = {"joint": "LeftHand", "frame": 30, "frames": [15, 45], "count": 1, "is_offset": True}
    return [
        *((kind, take) for kind in ("clean", "lock", "ground", "loop")),
        *((kind, pose) for kind in ("fix", "grab", "inspect")),
        ("fill", take | {"frames": [10, 20]}),
        ("join", take | {"channels": np.tile(take["channels"], 2), "lengths": [frame_count] * 2, "speeds": [1.0] * 2}),
        ("resample", take | {"new_fps": 24}),
        ("root", take | {"mode": "in_place"}),
        ("reduce", take | reduction),
        ("retarget", make_request(make_character()) | {f"source_{name}": value for name, value in take.items()}),
        ("edit", {"edits": [edit], "points": np.array([[0, 10.0, 0, 1, 0, 0, 0]])}),
        ("clean", take | {"fps": -1}),
    ]


def benchmark_requests(directory, options):
    """Send requests in batches, and cancel a fifth. The backend is killed during the first half, then left to run."""
    take, rng, count = make_request(make_noisy_take(2)), np.random.default_rng(0), options.requests
    requests, first_responses, counts, memory = list_requests(take), {}, Counter(), []
    pending = rng.permutation(np.arange(count) % len(requests)).tolist()
    kill_points = np.linspace(count, count / 2, min(KILL_COUNT, count // 16) + 1)[1:].tolist()
    while pending:
        with run_server() as (backend, line), closing(Client(Ticket(**json.loads(line)))) as client:
            session, memory = {"session": wait_for_terminal_message(client, "open_edit", take).fields["session"]}, []
            while pending:
                sent = {client.send(requests[i][0], requests[i][1] | session): i for i in pending[:BATCH_SIZE]}
                time.sleep(rng.uniform(0, 0.05))
                cancelled = {request for request in sent if rng.random() < 0.2}
                for request in cancelled:
                    client.cancel(request)
                if kill_points and len(pending) <= kill_points[0]:
                    counts["kills"] += bool(kill_points.pop(0))
                    break  # this batch is sent again
                for reply in (reply for reply in collect_replies(client, *sent) if reply.kind in ENDINGS):
                    counts[reply.kind] += 1
                    if reply.kind == "cancelled":
                        assert reply.id in cancelled
                        continue
                    index = sent[reply.id]
                    assert (reply.kind == "error") == (index == len(requests) - 1), (requests[index][0], reply.fields)
                    arrays = [value.tobytes() for value in reply.fields.values() if isinstance(value, np.ndarray)]
                    assert first_responses.setdefault(index, arrays) == arrays, requests[index][0]
                del pending[:BATCH_SIZE]
                memory.append(measure_resident_mb(backend))
    print(f"{count:,} requests of {len(requests) - 1} kinds: {dict(counts)}; every repeat gave the same bits")
    print(f"The last backend held {memory[len(memory) // 2]:.0f} MB halfway, and {memory[-1]:.0f} MB at the end")


def write_long_take(path, minutes):
    cycle = add_noisy_fingers(make_noisy_take(11.5, 120))
    indices = np.arange(round(minutes * 60 * cycle.fps)) % len(cycle)
    rigflow.save(replace(cycle, rotations=cycle.rotations[indices], translations=cycle.translations[indices]), path)


def benchmark_hour(directory, options):
    for minutes in options.minutes:
        with ProcessPoolExecutor(1) as executor:  # a child's peak memory starts at its parent's
            executor.submit(write_long_take, directory / "in.bvh", minutes).result()
        seconds, memory = measure_command("clean", directory / "in.bvh", "-o", directory / f"{minutes}.bvh")
        print(f"{minutes:g} minutes at 120 fps, with fingers: {seconds:.1f} s, {memory:.2f} GB", flush=True)


def compare_interrupted_run(directory, take_count, arguments, interrupt):
    """Process a directory in one run, and in those of `interrupt(command, wait_for_results)`, and compare them."""
    for seed in range(take_count):
        rigflow.save(make_noisy_take(2, seed=seed), directory / f"takes/{seed // 25}/{seed}.bvh")

    def wait_for_results(process, fraction):
        while len(list((directory / "interrupted").rglob("[0-9]*.bvh"))) < fraction * take_count:
            assert process.poll() is None
            time.sleep(0.02)

    command, start = [PROGRAM, "clean", directory / "takes", *arguments, "-o"], time.perf_counter()
    subprocess.run([*command, directory / "whole"], check=True)
    middle = time.perf_counter()
    interrupt([*command, directory / "interrupted"], wait_for_results)
    names = [path.relative_to(directory / "takes") for path in (directory / "takes").rglob("*.bvh")]
    results = [[(directory / run / name).read_bytes() for run in ("whole", "interrupted")] for name in names]
    print(f"{take_count} takes: {middle - start:.0f} s, and {time.perf_counter() - middle:.0f} s with the interruption")
    print(f"{sum(first == second for first, second in results)} results are the same bytes", flush=True)


def benchmark_directory(directory, options):
    """Clean, ground and loop each take. The command is killed, then stopped with Ctrl-C, and then left to finish."""

    def interrupt(command, wait_for_results):
        for fraction, signal_number in ((0.2, signal.SIGKILL), (0.5, signal.SIGINT)):
            with subprocess.Popen(command) as process:
                wait_for_results(process, fraction)
                process.send_signal(signal_number)
        subprocess.run(command, check=True)

    compare_interrupted_run(directory, options.takes, ["--ground", "--loop"], interrupt)


def benchmark_cluster(directory, options):
    def interrupt(command, wait_for_results):
        with subprocess.Popen([*command, "--ray", "local"]) as process:
            wait_for_results(process, 0.2)
            kill_busy_worker(process.pid)
        assert process.returncode == 0

    compare_interrupted_run(directory, options.takes, [], interrupt)


if __name__ == "__main__":
    functions = benchmark_requests, benchmark_hour, benchmark_directory, benchmark_cluster
    parts = {function.__name__.removeprefix("benchmark_"): function for function in functions}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts)[:-1], metavar="PART", help=", ".join(parts))
    parser.add_argument("--requests", type=int, default=300, help="how many the part `requests` sends")
    parser.add_argument("--minutes", type=float, nargs="+", default=[60], help="the lengths for the part `hour`")
    parser.add_argument("--takes", type=int, default=40, help="how many a directory has")
    parsed_options = parser.parse_args()
    for part in parsed_options.parts:
        with tempfile.TemporaryDirectory() as temporary_directory:
            parts[part](Path(temporary_directory), parsed_options)
