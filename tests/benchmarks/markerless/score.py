"""RigFlow on MediaPipe's errors, beside the judge's tuned filters: python -m tests.benchmarks.markerless.score PAIRS

PAIRS is a directory that `film` made from the test clips. The measures and the filters are the judge's, in ../shared.
"""

import sys
from pathlib import Path

from tests.support.judge import import_judge
from tests.support.paths import PROGRAM

judge = import_judge("score")


def make_case(pairs, name):
    expected, tracked = (judge.bvh.read(pairs / side / name) for side in ("true", "tracked"))
    ground_truth = expected.forward(expected.rotations(), expected.translations())
    motion = tracked.rotations(), tracked.translations()
    return judge.Case(name, "MediaPipe", judge.bodies.find(expected), ground_truth, tracked, motion)


def main(pairs):
    cases = [make_case(pairs, path.name) for path in sorted((pairs / "tracked").iterdir())]
    results, _ = judge.run_command(f"{PROGRAM} clean {{src}} -o {{dst}}", cases)
    print(f"| {len(cases)} clips | " + " | ".join(judge.COLUMNS) + " |")
    for method, row in judge.score(cases, results, peers=True)["MediaPipe"].items():
        print(f"| {method} | " + " | ".join(f"{value:.1f}" for value in row) + " |")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
