"""Draw the README's animation: python -m tests.benchmarks.animation KINECT/test/TAKE.bvh docs/images/kinect.gif

The filter is the judge's in ../shared, tuned on this take's optical markers.
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.animation import FuncAnimation, PillowWriter
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from scipy.spatial.transform import Rotation

import rigflow
from tests.support.judge import import_judge

COLOURS = {"Kinect, as tracked": "#e8590c", "Repair + Butterworth, tuned": "#868e96", "RigFlow": "#1c7ed6"}
TRAIL_FRAMES = 25


def compute_versions(path):
    """Return the judge's clip, and the local rotations and translations for each of COLOURS."""
    real, cleaned = import_judge("real"), rigflow.clean(rigflow.load(path))
    clip, markers = real.bvh.read(path), np.load(path.with_suffix(".npy"))
    tracked = clip.rotations(), clip.translations()
    candidates = (function(tracked, clip.frame_time) for function in real.PEERS["repair+butterworth"])
    filtered = min(candidates, key=lambda motion: real.measure(clip, motion, markers))
    rotations = Rotation.from_quat(cleaned.rotations.reshape(-1, 4), scalar_first=True).as_matrix()
    return clip, (tracked, filtered, (rotations.reshape(tracked[0].shape), cleaned.translations))


def main(path, output):
    clip, versions = compute_versions(path)
    ends = [limb[2] for limb in import_judge("body").find(clip).limbs]
    links = [(parent, bone) for bone, parent in enumerate(clip.parents) if parent >= 0]
    views = [clip.forward(*motion)[1][..., :2] for motion in versions]
    figure, artists = Figure(figsize=(8.4, 4), layout="constrained"), []
    for axes, (title, colour) in zip(figure.subplots(1, 3), COLOURS.items(), strict=True):
        bones = axes.add_collection(LineCollection([], colors="#343a40", linewidths=3, capstyle="round"))
        artists.append((bones, axes.add_collection(LineCollection([], colors=colour, linewidths=1.5, zorder=3))))
        low, high = views[0].min((0, 1)) - 6, views[0].max((0, 1)) + 6
        axes.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]), aspect="equal")
        axes.set_title(title, color=colour)
        axes.set_axis_off()

    def draw_frame(frame):
        for view, (bones, trails) in zip(views, artists, strict=True):
            bones.set_segments(view[frame, links])
            trails.set_segments(view[max(frame - TRAIL_FRAMES, 0) : frame + 1, ends].swapaxes(0, 1))

    FuncAnimation(figure, draw_frame, len(views[0])).save(output, PillowWriter(1 / clip.frame_time), dpi=90)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
