"""Key reduction in files: python -m tests.benchmarks.reduction DIRECTORY, for a directory of BVH takes."""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import rigflow
from tests.support.gltf import read_structure


def count_animation_bytes(path):
    """Key times count once for each distinct array."""
    curves = read_structure(path)[1].values()
    return sum(values.nbytes for *_, values in curves) + sum(map(len, {times.tobytes() for _, times, _ in curves}))


if __name__ == "__main__":
    rows = []
    with tempfile.TemporaryDirectory() as directory:
        dense, reduced = Path(directory, "dense.glb"), Path(directory, "reduced.glb")
        for path in sorted(Path(sys.argv[1]).glob("*.bvh")):
            rigflow.save(rigflow.load(path), dense)
            start = time.perf_counter()
            rigflow.save(clip := rigflow.reduce_keys(rigflow.load(dense)), reduced)
            seconds = time.perf_counter() - start
            rows.append([count_animation_bytes(dense), count_animation_bytes(reduced), len(clip) / clip.fps, seconds])
    ratios, totals = np.divide(*np.transpose(rows)[[1, 0]]), np.sum(rows, 0)
    print(f"Bytes: {totals[1] / totals[0]:.3f} in all, {ratios.min():.2f} to {ratios.max():.2f} for one take")
    print(f"{totals[2] / totals[3]:.0f} times real time")
