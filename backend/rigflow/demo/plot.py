"""A before/after plot of stick figures, with the trajectories of the head, a hand and the feet."""

from pathlib import Path

from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from rigflow.motion import body
from rigflow.motion.canonical import Motion

_POSE_COUNT = 9
_TRAJECTORY_COLOURS = {"Head": "#8a63d2", "RightHand": "#e8590c", "LeftFoot": "#1c7ed6", "RightFoot": "#2f9e44"}


def plot_motions(takes: dict[str, Motion], path: Path) -> None:
    """Write an image to `path` with a side view of each take in one row, under its title."""
    figure = Figure(figsize=(11, 2.9 * len(takes)), layout="constrained")
    rows = figure.subplots(len(takes), sharex=True, sharey=True, squeeze=False)[:, 0]
    for axes, (title, motion) in zip(rows, takes.items(), strict=True):
        side_view = motion.positions[..., [2, 1]].numpy()
        for pose in side_view[:: max(len(side_view) // _POSE_COUNT, 1)]:
            bones = [pose[[parent, joint]] for joint, parent in enumerate(body.PARENTS) if parent >= 0]
            axes.add_collection(LineCollection(bones, colors="#495057", linewidths=2, capstyle="round"))
        for name, colour in _TRAJECTORY_COLOURS.items():
            axes.plot(*side_view[:, body.NAMES.index(name)].T, ".-", color=colour, linewidth=1, markersize=2.5)
        axes.axhline(0, color="#adb5bd", linewidth=1)
        axes.set_title(title, loc="left")
        axes.set_aspect("equal")
        axes.set_axis_off()
    figure.savefig(path, dpi=110)
