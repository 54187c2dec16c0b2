"""How well inspect's score ranks takes: python -m tests.benchmarks.ranking EVAL [SEED]

The judge in ../shared damages the clips in EVAL, and gives each one's true joint error.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from scipy.stats import spearmanr

from tests.support.judge import import_judge
from tests.support.paths import MATERIAL, PROGRAM


def main(clips, seed):
    judge = import_judge("score")

    faults = [*judge.FAULTS, *judge.FIELD]
    cases = judge.make_cases(clips, faults, seed)
    with tempfile.TemporaryDirectory() as directory:
        for case in cases:
            judge.bvh.write(Path(directory, case.name), case.clip)
        output = subprocess.run([PROGRAM, "inspect", directory, "--json"], check=True, capture_output=True).stdout
    scores_by_name = {Path(row["path"]).name: row["score"] for row in json.loads(output)}
    scores = np.reshape([scores_by_name[case.name] for case in cases], (-1, len(faults)))
    errors = np.reshape([case.measure(case.motion)[0] for case in cases], scores.shape).round(3)  # clean clips tie
    is_worse = scores > scores[:, :1]  # the first fault is "clean"

    print("| Faults | Clips | Rank correlation | Damaged clips that score worse |")
    for title, count in (("the judge's first set", len(judge.FAULTS)), ("both sets", len(faults))):
        correlation = spearmanr(scores[:, :count].ravel(), errors[:, :count].ravel()).statistic
        print(f"| {title} | {len(scores) * count} | {correlation:.3f} | {is_worse[:, 1:count].mean():.1%} |")
    print("| Fault | Mean error, mm | Mean score | Clips that score worse |")
    for index, fault in enumerate(faults):
        print(
            f"| {fault} | {errors[:, index].mean():.1f} | {scores[:, index].mean():.1f} | {is_worse[:, index].sum()} |"
        )


if __name__ == "__main__":
    if not MATERIAL.is_dir():
        raise SystemExit("skipped: the judge is not in ../shared")
    main(Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 0)
