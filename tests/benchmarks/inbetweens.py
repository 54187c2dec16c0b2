"""In-betweens of real takes, beside SLERP: python -m tests.benchmarks.inbetweens [DATA [SPLIT [CLIP_COUNT]]]

DATA is where ../shared/mocap/unpack.py wrote the clips; without it they are unpacked for the run. Distances are in
millimetres on a body of ordinary size.
"""

import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch

import rigflow
from rigflow.geometry import series
from rigflow.jobs.fill import mask_selection
from rigflow.mapping.conversion import compute_joint_positions
from rigflow.motion import body
from tests.benchmarks.posing import fill_by_slerp, load_valid_takes, measure_errors_mm
from tests.support.blocking import measure_floor_travel
from tests.support.paths import MATERIAL, unpack_mocap

KEY_SECONDS, MAX_KEYED_SECONDS, CONTEXT_SECONDS = 0.7, 6, 2
PLANTED_SPEED, PLANTED_HEIGHT, MIN_CONTACT_SECONDS, MIN_WALKING_SPEED = 0.1, 0.03, 0.1, 0.4


def list_valid_spans(take, valid_frames, seconds):
    spans = series.find_spans(torch.from_numpy(np.isin(np.arange(len(take.clip)), valid_frames)))
    return [span for span in spans if span.stop - span.start >= seconds * take.clip.fps]


def benchmark_gaps(takes, seconds):
    rng, rows = np.random.default_rng(0), []
    for take, valid_frames in takes:
        length, margin, context = (round(value * take.clip.fps) for value in (seconds, 0.3, CONTEXT_SECONDS))
        for span in list_valid_spans(take, valid_frames, seconds + 0.7)[:1]:
            for start in rng.integers(span.start + margin, span.stop - margin - length + 1, 2).tolist():
                first = max(start - context, span.start)
                clip = take.clip[first : min(start + length + context, span.stop)]
                gap = (start - first, start - first + length)
                results = fill_by_slerp(mask_selection(clip, gap, None, None)), rigflow.fill(clip, frames=gap)
                rows.append([measure_errors_mm(take, result, clip)[slice(*gap)].mean() for result in results])
    slerp, ours = np.mean(rows, 0)
    print(f"  A gap of {seconds} s, {len(rows)} times: {ours:.1f} mm; SLERP {slerp:.1f} mm; ratio {ours / slerp:.2f}")


def benchmark_keys(takes):
    """A foot strays by its largest distance, during one of the capture's contacts, from its mean position in it."""
    rows, seconds, cpu_seconds = defaultdict(list), 0, 0
    for take, valid_frames in takes:
        fps = take.clip.fps
        for span in list_valid_spans(take, valid_frames, 2.2 * KEY_SECONDS)[:1]:
            keys = range(0, min(span.stop - span.start, round(MAX_KEYED_SECONDS * fps)), round(KEY_SECONDS * fps))
            clip, start_time = take.clip[span][: keys[-1] + 1], time.process_time()
            filled = rigflow.fill(clip, keys=keys)
            seconds, cpu_seconds = seconds + len(clip) / fps, cpu_seconds + time.process_time() - start_time
            results = {"capture": clip, "SLERP": fill_by_slerp(mask_selection(clip, None, None, keys)), "Fill": filled}
            expected = compute_joint_positions(clip, take.binding)
            floor = expected[:, body.FEET, 1].quantile(0.1, 0)
            speeds = (
                torch.gradient(series.gaussian_filter(expected[:, body.FEET], fps / 40), dim=0)[0].norm(dim=2) * fps
            )
            planted = (speeds < PLANTED_SPEED) & (expected[:, body.FEET, 1] < floor + PLANTED_HEIGHT)
            is_walk = (expected[-1, 0] - expected[0, 0]).norm() > MIN_WALKING_SPEED * len(clip) / fps
            for name, result in results.items():
                feet = compute_joint_positions(result, take.binding)[:, body.FEET]
                rows[name, "error"].append(measure_errors_mm(take, result, clip).mean())
                rows[name, "offset"] += (feet - expected[:, body.FEET]).norm(dim=2)[planted].tolist()
                rows[name, "travel"].append(bool(is_walk) * np.array(measure_floor_travel(feet, floor)))
                for path, mask in zip(feet.unbind(1), planted.T, strict=True):
                    contacts = [each for each in series.find_spans(mask) if len(mask[each]) > MIN_CONTACT_SECONDS * fps]
                    rows[name, "stray"] += [(path[each] - path[each].mean(0)).norm(dim=1).max() for each in contacts]
    for name in results:
        on_floor, travel = np.sum(rows[name, "travel"], 0)
        print(
            f"  Keys every {KEY_SECONDS} s, {name}: error {np.mean(rows[name, 'error']):.1f} mm; planted feet stray "
            f"{1000 * np.mean(rows[name, 'stray']):.1f} mm, and are {1000 * np.mean(rows[name, 'offset']):.1f} mm from "
            f"the capture's; {100 * on_floor / travel:.1f}% of walking steps is along the floor"
        )
    print(f"  {seconds / cpu_seconds:.0f} times real time, by the process's CPU time")


def main(data, split="test", clip_count="90"):
    takes = load_valid_takes(Path(data, split), int(clip_count))
    print(f"{split}: {len(takes)} clips", flush=True)
    for seconds in (1, 2):
        benchmark_gaps(takes, seconds)
    benchmark_keys(takes)


if __name__ == "__main__":
    if not MATERIAL.is_dir():
        raise SystemExit("skipped: the clips are not in ../shared")
    with tempfile.TemporaryDirectory() as temporary_directory, torch.no_grad():
        main(*sys.argv[1:] or [unpack_mocap(Path(temporary_directory))])
