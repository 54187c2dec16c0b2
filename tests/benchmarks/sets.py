"""The wall-clock time of directories: 40 takes into one animation set, and 200 takes of two seconds through Clean."""

import argparse
import filecmp
import os
import shlex
import subprocess
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import rigflow
from tests.support.paths import MATERIAL, PROGRAM

CHARACTER = MATERIAL / "samples/characters/mesh2motion_female.glb"


def write_takes(data, directory, count, min_seconds, max_seconds):
    """Write `count` excerpts of test clips, and return their total duration. Few clips give several excerpts each."""
    paths = sorted(path for name in ("cmu120", "cmu24", "o3de") for path in (data / "test" / name).glob("*.bvh"))
    clips = [clip[1:] for clip in map(rigflow.load, paths) if len(clip) > min_seconds * clip.fps]
    seconds = 0
    for index in range(count):
        clip = clips[index * len(clips) // count]
        start = index % 3 * max(len(clip) - (length := round(max_seconds * clip.fps)), 0) // 2
        rigflow.save(excerpt := replace(clip[start : start + length], path=None), directory / f"{index}.bvh")
        seconds += len(excerpt) / excerpt.fps
    return seconds


def time_command(label, take_seconds, *command):
    start, before = time.perf_counter(), os.times()
    subprocess.run(list(map(str, command)), check=True, capture_output=True)
    seconds, cpu_seconds = time.perf_counter() - start, sum(os.times()[2:4]) - sum(before[2:4])
    print(f"{label}: {seconds:.1f} s, {cpu_seconds:.1f} CPU s, {take_seconds / seconds:.1f} times real time")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--baseline", type=shlex.split, help="the command line that starts another release")
    parser.add_argument("--only", choices=["set", "short"])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        if arguments.only != "short":
            seconds = write_takes(arguments.data, directory / "takes", 40, 4, 10)
            command = PROGRAM, "clean", directory / "takes", "--ground", "--onto", CHARACTER, "--loop", "--reduce"
            time_command(f"A set of {seconds:.0f} s", seconds, *command, "-o", directory / "set.glb")
            time_command("With --fps 30", seconds, *command, "--fps", 30, "-o", directory / "set30.glb")
        if arguments.only != "set":
            seconds = write_takes(arguments.data, short := directory / "short", 200, 2, 2)
            time_command("200 short takes", seconds, PROGRAM, "clean", short, "-o", directory / "new")
            if arguments.baseline:
                time_command("The baseline", seconds, *arguments.baseline, "clean", short, "-o", directory / "old")
            time_command("One of them", 2, PROGRAM, "clean", short / "0.bvh", "-o", directory / "0.bvh")
            print("It equals the directory's:", filecmp.cmp(directory / "0.bvh", directory / "new/0.bvh", False))


if __name__ == "__main__":
    main()
