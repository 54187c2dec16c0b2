"""Loops and joins of real captures: python -m tests.benchmarks.editing DATA/test [loops|joins] [PICTURE.png]

DATA is what ../shared/mocap/unpack.py writes. Lengths are on a body of ordinary size.
"""

import sys
import time
from pathlib import Path

import numpy as np
import torch

import rigflow
from rigflow.denoising.contact_detection import detect_contacts
from rigflow.editing.cycles import extend_cycle, measure_travel
from rigflow.editing.features import measure_accelerations
from rigflow.geometry.heading import HORIZONTAL
from rigflow.jobs.join import JoinOptions, join_takes
from rigflow.jobs.loop import LoopOptions, loop_take
from rigflow.mapping.conversion import compute_joint_positions, to_body
from rigflow.mapping.take import prepare_take
from rigflow.models.context import Context
from rigflow.motion import body

LOOPS = {
    "test": {
        "walk": "cmu120/02_01 cmu120/02_02 cmu120/05_01 cmu120/49_01 cmu24/113_01 cmu24/113_10 cmu24/113_17 "
        "cmu24/113_25 cmu24/113_26 o3de/WalkStopTurn1 rocketbox/f_walk_neutral_02 rocketbox/m_walk_stroll_02",
        "run": "cmu120/02_03 cmu24/02_03 cmu24/113_07 o3de/MixedLocomotion1 rocketbox/f_run_slow_01",
        "idle": "cmu24/113_21 rocketbox/f_gestic_listen_accept_03 rocketbox/m_gestic_listen_accept_04 "
        "rocketbox/m_idle_shake_leg_01 rocketbox/f_sit_chair_idle_touch_face rocketbox/f_trolley_talk",
    },
    "train": {
        "walk": "cmu24/07_01 cmu24/08_04 accad/Female1_B03_Walk1 accad/Female1_B02_WalkToStand accadmale/Male1_B3_Walk "
        "o3de/Walk1 rocketbox/m_walk_slow_01 keyed/kaykit_Sneaking",
        "run": "cmu120/09_01 cmu24/09_02 accad/Female1_C03_Run o3de/Jog1 rocketbox/m_run_fast_01",
        "idle": "accad/Female1_A01_Stand accad/Female1_A02_Sway accadmale/Male1_A4_LookAround "
        "rocketbox/f_idle_look_around_01 keyed/kaykit_Idle_B",
    },
}
JOINS = {
    "test": "cmu120/02_01+02_02 cmu120/02_02+02_03 cmu120/02_03+02_01 cmu120/02_01+02_04 cmu120/05_01+05_02 "
    "cmu120/49_01+49_02 cmu120/135_04+135_05 cmu24/113_25+113_21 cmu24/113_21+113_07 cmu24/113_01+113_26 "
    "cmu24/02_05+02_06 o3de/WalkStopTurn1+MixedLocomotion1 rocketbox/f_walk_to_run+f_run_slow_01 "
    "rocketbox/m_turn_right_90+m_walk_neutral_02 rocketbox/f_claphands_02+f_turn_right_90",
    "train": "cmu24/07_01+07_04 cmu120/09_01+09_02 accad/Female1_B03_Walk1+Female1_C03_Run "
    "accad/Female1_A01_Stand+Female1_B03_Walk1 accad/Female1_A02_Sway+Female1_A04_Look "
    "accad/Female1_C03_Run+Female1_A01_Stand accad/Female1_A07_Crouch+Female1_A03_Swing "
    "accadmale/Male1_A2_Sway+Male1_A5_PickUpBox rocketbox/m_walk_start+m_run_stop cmu24/14_02+14_04",
}
_MAX_FRAMES = 2400


def measure_slide(positions, planted, fps):
    """Return the mean horizontal speed of the heels and toes between frames on which they are `planted`, in cm/s."""
    speeds = (positions[:, body.FEET].diff(dim=0) * HORIZONTAL).norm(dim=-1) * fps * 100
    return float(speeds[(planted[1:] & planted[:-1])[:, : len(body.FEET)]].mean().nan_to_num())


def find_low_points(positions, fps):
    """Return a contact mask that does not depend on the prior: within 25 mm of its lowest, and under 40 cm/s."""
    heights, speeds = positions[:, body.FEET, 1], torch.gradient(positions[:, body.FEET], dim=0)[0].norm(dim=-1) * fps
    return (heights < heights.quantile(0.05, 0) + 0.025) & (speeds < 0.4)


def measure_loop(clip):
    """Return the loop's figures, and the feet's positions over two cycles."""
    take, fps = prepare_take(clip), clip.fps
    loop, start = loop_take(take, LoopOptions(), Context())
    binding, period = take.binding, len(loop) - 1
    source, positions = (compute_joint_positions(c, binding) for c in (clip[start : start + len(loop)], loop))
    travel = measure_travel(to_body(loop, binding))
    repeated = compute_joint_positions(extend_cycle(loop, binding, travel, period), binding)
    jerk = repeated.diff(3, 0).norm(dim=-1).mean(1)[period - 2 : 2 * period - 2]
    planted = detect_contacts(take.motion, fps, Context())[start - take.calibration_frame_count :][: len(source)]
    return {
        "seconds": period / fps,
        "turn deg": float(torch.atan2(travel[0, 2], travel[0, 0]).rad2deg().abs()),
        "closure mm": 1000 * float((positions[0] @ travel[:3, :3].T + travel[:3, 3] - positions[-1]).norm(dim=1).max()),
        "seam/max jerk": float(jerk[:2].max() / jerk[2:].max()),
        "seam/mean jerk": float(jerk[:2].mean() / jerk[2:].mean()),
        "deviation mm": 1000 * float((positions[: len(source)] - source).norm(dim=-1).mean()),
        "take cm/s": measure_slide(source, planted, fps),
        "loop cm/s": measure_slide(positions[: len(source)], planted, fps),
        "take low cm/s": measure_slide(source, find_low_points(source, fps), fps),
        "loop low cm/s": measure_slide(positions[: len(source)], find_low_points(source, fps), fps),
    }, repeated[period // 2 : period // 2 + 2 * period]


def measure_join(clips):
    """Return the figures of the transition and a quarter of a second at each side, and positions around it."""
    joined, ((frames, _),) = join_takes(clips, None, JoinOptions(), Context())
    take, fps = prepare_take(joined), joined.fps
    around = slice(max(frames.start - round(fps), 0), frames.stop + round(fps))
    near = slice(max(frames.start - round(fps / 4), 0), frames.stop + round(fps / 4))
    positions, planted = compute_joint_positions(joined, take.binding), detect_contacts(take.motion, fps, Context())
    sources = [compute_joint_positions(source.clip, source.binding) for source in map(prepare_take, clips)]
    limits = torch.cat([measure_accelerations(source, fps) for source in sources])
    accelerations = measure_accelerations(positions[max(frames.start - 2, 0) : frames.stop + 2], fps)
    return {
        "seconds": len(frames) / fps,
        "slide cm/s": measure_slide(positions[near], planted[near], fps),
        "join low cm/s": measure_slide(positions[near], find_low_points(positions[near], fps), fps),
        "take low cm/s": np.mean([measure_slide(source, find_low_points(source, fps), fps) for source in sources]),
        "peak/p99 mean": float(accelerations.mean(1).max() / limits.mean(1).quantile(0.99)),
        "peak/p99 max": float(accelerations.max() / limits.amax(1).quantile(0.99)),
        "p99/p99": float(accelerations.quantile(0.99) / limits.quantile(0.99)),
    }, positions[around]


def list_cases(directory, job):
    """Yield each case's name, its measuring function and that function's argument."""
    if job == "loops":
        for kind, names in LOOPS[directory.name].items():
            for name in names.split():
                yield f"{kind} {name}", measure_loop, rigflow.load(directory / f"{name}.bvh")[:_MAX_FRAMES]
    else:
        for case in JOINS[directory.name].split():
            subdirectory, names = case.split("/")
            paths = [directory / subdirectory / f"{name}.bvh" for name in names.split("+")]
            yield case, measure_join, [rigflow.load(path)[:_MAX_FRAMES] for path in paths]


def draw_feet(results, path):
    """Plot the heels' and toes' heights and horizontal steps over time."""
    from matplotlib.figure import Figure

    figure = Figure((20, 1.7 * -(-len(results) // 2)), layout="constrained")
    for (name, positions), axes in zip(results.items(), figure.subplots(-(-len(results) // 2), 4).reshape(-1, 2)):  # noqa: B905
        axes[0].plot(100 * positions[:, body.FEET, 1])
        axes[1].plot(100 * (positions[:, [*body.FEET, 0]].diff(dim=0) * HORIZONTAL).norm(dim=-1))
        axes[0].set_title(f"{name}: height, cm", fontsize=8), axes[1].set_title("cm per frame", fontsize=8)
    figure.savefig(path)


if __name__ == "__main__":
    for job in sys.argv[2:3] or ("loops", "joins"):
        rows, results, start_time = [], {}, time.process_time()
        for name, measure, argument in list_cases(Path(sys.argv[1]), job):
            figures, results[name] = measure(argument)
            if not rows:
                print(f"{job:44}", *(f"{key:>14}" for key in figures))
            rows.append(list(figures.values()))
            print(f"{name[:44]:44}", *(f"{value:14.2f}" for value in rows[-1]), flush=True)
        for summarise in (np.median, np.max):
            print(f"{summarise.__name__:44}", *(f"{value:14.2f}" for value in summarise(rows, 0)))
        print(f"{time.process_time() - start_time:.0f} CPU-seconds, measurements included")
        if sys.argv[3:]:
            draw_feet(results, sys.argv[3])
