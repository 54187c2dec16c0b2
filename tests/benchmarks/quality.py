"""The judge's scores, as the tables of docs/measurements.md: python -m tests.benchmarks.quality [SEED]

The judge and its clips are in ../shared. It damages the clips, runs the command blind, and tunes its own filters.
"""

import json
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import replace
from pathlib import Path

import rigflow
from rigflow.denoising.rate_estimation import estimate_rate
from rigflow.mapping.conversion import from_body
from rigflow.mapping.take import prepare_take
from tests.support.paths import MATERIAL, PROGRAM, unpack_mocap
from tests.support.rigs import Family, make_rig_clip
from tests.support.takes import add_jitter

CLEAN = "clean {src} -o {dst}"
WITHOUT_D_FLOW = (
    "import dataclasses, rigflow.cli.app as app, rigflow.denoising.window_solver as d; "
    "d.CLEANING_SETTINGS = dataclasses.replace(d.CLEANING_SETTINGS, iterations=0); app.main()"
)
# The judge finds bones by name, so these skeletons differ in shape alone.
_LIMBS = "{}Shoulder,{}Arm,{}ForeArm,{}Hand,{}UpLeg,{}Leg,{}Foot,{}ToeBase"
SKELETONS = {
    "all 22 joints": Family("Hips|Spine0,Spine2,Spine|Neck|Head", _LIMBS),
    "six spine bones, two in the neck": Family("Hips|A,B,C,D,E,Spine|Neck,Neck2|Head", _LIMBS),
    "two spine bones, no toes": Family("Hips|A,Spine|Neck|Head", _LIMBS.replace("{}ToeBase", "-")),
    "one spine bone; no neck, clavicles or toes": Family(
        "Hips|Spine|-|Head", _LIMBS.replace("{}ToeBase", "-").replace("{}Shoulder", "-")
    ),
}


def run_judge(clips, command, seed, *options):
    report = clips.parent / "report.json"
    arguments = [clips, "--run", command, "--seed", seed, "--json", report, *options]
    subprocess.run([sys.executable, "-B", MATERIAL / "judge/score.py", *arguments], check=True, capture_output=True)
    return json.loads(report.read_text())["table"]


def print_row(*cells):
    print("| " + " | ".join(f"{cell:.2f}" if isinstance(cell, float) else cell for cell in cells) + " |", flush=True)


def main(directory, seed):
    clips = unpack_mocap(directory, "eval") / "eval"
    table = run_judge(clips, f"{PROGRAM} {CLEAN}", seed)
    prior = run_judge(clips, f'{sys.executable} -c "{WITHOUT_D_FLOW}" {CLEAN}', seed, "--no-peers")
    for column, title in enumerate(("error, mm", "angle, degrees", "acceleration error, m/s2", "foot slide, cm/s")):
        print_row(title, "damaged", "Butterworth", "repair + Butterworth", "the prior alone", "RigFlow")
        for fault, rows in table.items():
            peers = (
                rows[name][column] if name in rows else "" for name in ("damaged", "butterworth", "repair+butterworth")
            )
            print_row(fault, *peers, prior[fault]["product"][column], rows["product"][column])

    takes = {path.name: prepare_take(rigflow.load(path)) for path in sorted(clips.iterdir())}
    print_row("error, mm", *table)
    for title, family in SKELETONS.items():
        for name, take in takes.items():
            rigflow.save(make_rig_clip(take.motion, family, fps=take.gap_filled_clip.fps), directory / "other" / name)
        scores = run_judge(directory / "other", f"{PROGRAM} {CLEAN}", seed, "--no-peers")
        print_row(title, *(rows["product"][0] for rows in scores.values()))

    # As Blender imports them by default: a key on every frame of a 24 fps scene.
    counts = Counter(
        (
            round(take.gap_filled_clip.fps),
            round(estimate_rate(prepare_take(replace(from_body(take.clip, take.binding, motion), fps=24)))),
        )
        for take in takes.values()
        for motion in (take.motion, add_jitter(take.motion))
    )
    print(
        "true rate, rate found, clips:",
        *(f"{true} {guess} {count};" for (true, guess), count in sorted(counts.items())),
    )
    in_blender = (
        "from dataclasses import replace; import rigflow.cli.app as app, rigflow.jobs.clean as job; "
        "from rigflow.denoising.rate_estimation import estimate_rate; prepare = job.prepare_take; "
        "job.prepare_take = lambda clip, bones: "
        "prepare(replace(clip, fps=estimate_rate(prepare(replace(clip, fps=24), bones))), bones); app.main()"
    )
    scores = run_judge(clips, f'{sys.executable} -c "{in_blender}" {CLEAN}', seed, "--no-peers")
    print_row("every clip stated as 24 fps", *(rows["product"][0] for rows in scores.values()))


if __name__ == "__main__":
    if not MATERIAL.is_dir():
        raise SystemExit("skipped: the judge and its clips are not in ../shared")
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary), sys.argv[1] if sys.argv[1:] else "0")
