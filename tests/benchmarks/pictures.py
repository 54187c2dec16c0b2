"""Plot the manual's figures, except screenshots: python -m tests.benchmarks.pictures docs/images"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure

import rigflow
from rigflow.demo.walk import make_walk
from rigflow.geometry import so3
from rigflow.motion import body
from rigflow.motion.skeleton_template import HUMAN
from rigflow.training.corruption.corrupt import FAULT_WEIGHTS, corrupt_motion
from tests.support.amass import write_amass
from tests.support.takes import make_noisy_walk

GREY, ORANGE, BLUE, GREEN = "#495057", "#e8590c", "#1c7ed6", "#2f9e44"


def plot_canonical_body(figure):
    figure.set_size_inches(8, 5.6)
    axes, positions = figure.subplots(), HUMAN.rest_world[1].numpy()
    for joint, name in enumerate(body.NAMES):
        axes.plot(*positions[[body.PARENT_OR_SELF[joint], joint], :2].T, "o-", color=GREY, markersize=5)
        if "Right" not in name:
            arm = joint in (*body.ARMS[0], *body.CLAVICLES)
            side = "right" if "Left" not in name else "left"
            offset = (0, -16) if arm else (-9, 0) if side == "right" else (9, 0)
            text_options = {"rotation": -35, "rotation_mode": "anchor"} if arm else {}
            axes.annotate(
                name, positions[joint, :2], offset, textcoords="offset points", ha=side, va="center", **text_options
            )
    for name, step, colour in (("X", (0.25, 0), ORANGE), ("Y", (0, 0.25), GREEN)):
        axes.annotate(
            name,
            (-0.75, 0),
            np.add((-0.75, 0), step),
            color=colour,
            ha="center",
            va="center",
            arrowprops={"arrowstyle": "<-", "color": colour},
        )
    axes.annotate("Z is towards you", (-0.75, -0.08), color=BLUE, ha="center")
    axes.set(aspect="equal", xlim=(-1, 1), ylim=(-0.12, 1.62))
    axes.set_axis_off()


def plot_faults(figure):
    figure.set_size_inches(13, 9)
    ground_truth = make_walk(4).windows(torch.arange(120)[None])
    ground_truth.root[..., ::2] = 0  # or the root's translation would hide drift

    def compute_curves(motion):
        return torch.cat([so3.log(motion.rotations[0]).rad2deg().flatten(1), 100 * motion.root[0]], 1)

    for axes, fault in zip(figure.subplots(5, 5, sharex=True).flat, FAULT_WEIGHTS, strict=True):
        expected, observed = (
            compute_curves(ground_truth),
            compute_curves(corrupt_motion(ground_truth, np.random.default_rng(4), [fault]).motion),
        )
        worst = int((observed - expected).abs().amax(0).argmax())
        axes.plot(observed[:, worst], color=ORANGE, linewidth=1.2, label="corrupted")
        axes.plot(expected[:, worst], color=GREY, linewidth=1, label="ground truth")
        axes.set_title(fault.__name__.removeprefix("add_").replace("_", " "), loc="left")
        axes.set_ylabel("cm" if worst >= 3 * body.COUNT else "degrees")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)


def plot_smpl(figure):
    figure.set_size_inches(11, 2.9)
    with tempfile.TemporaryDirectory() as temporary_directory:
        source = write_amass(Path(temporary_directory, "take.npz"), make_noisy_walk(), "smplh")
        rigflow.save(rigflow.clean(rigflow.load(source), fingers=False), Path(temporary_directory, "clean.npz"))
        before, after = (np.load(Path(temporary_directory, name))["poses"] for name in ("take.npz", "clean.npz"))
    columns = {"left_knee": 12, "left_shoulder": 49, "a finger, which is kept": 66}
    for axes, (name, column) in zip(figure.subplots(1, 3), columns.items(), strict=True):
        axes.plot(before[:, column], color=ORANGE, linewidth=1.2, label="before")
        axes.plot(after[:, column], color=BLUE, linewidth=1.2, label="after")
        axes.set_title(f"poses[:, {column}]: {name}", loc="left")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)


if __name__ == "__main__":
    for plot in (plot_canonical_body, plot_faults, plot_smpl):
        plot(figure := Figure(layout="constrained"))
        figure.savefig(Path(sys.argv[1], f"{plot.__name__.removeprefix('plot_')}.png"), dpi=90)
