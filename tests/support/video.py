"""Drawn figures that MediaPipe detects as people. It needs the video extra."""

from fractions import Fraction

import av
import cv2
import numpy as np
import torch
from PIL import Image

from rigflow.geometry import so3
from rigflow.motion.skeleton_template import HUMAN
from tests.support.pose_model import prepare_pose_model

RED, GREEN = (190, 50, 50), (40, 150, 60)
_SKIN, _TROUSERS = (225, 170, 140), (30, 50, 90)


def make_background(width=480):
    return np.full((480, width, 3), 205, np.uint8)


def paint_figure(image, points, centre=240, shirt=RED):
    """Draw a clothed figure with a face into the RGB `image`, with the pelvis of `points` (points, 3) at `centre`."""
    rotated = (points - points[:1]) @ so3.exp(torch.tensor([0, 0.4, 0]))
    positions = torch.tensor([centre, 240]) + 900 * rotated[:, :2] * torch.tensor([1, -1]) / (4 - rotated[:, 2:])
    pixels = dict(zip(HUMAN.names, map(tuple, positions.round().int().tolist()), strict=True))
    trunk = np.array([pixels[name] for name in ("LeftShoulder", "RightShoulder", "RightHip", "LeftHip")])
    for side in ("Left", "Right"):
        for start, end, colour, width in (
            ("Hip", "Knee", _TROUSERS, 30),
            ("Knee", "Ankle", _TROUSERS, 22),
            ("Heel", "Toe", (20, 20, 20), 14),
            ("Elbow", "Knuckles", _SKIN, 14),
            ("Shoulder", "Elbow", [0.85 * value for value in shirt], 20),
        ):
            cv2.line(image, pixels[side + start], pixels[side + end], colour, width, cv2.LINE_AA)
    cv2.line(image, pixels["Thorax"], pixels["Neck"], _SKIN, 18)
    cv2.fillPoly(image, [trunk], shirt)
    cv2.polylines(image, [trunk], True, shirt, 16)
    x, y = pixels["Nose"]
    for (right, down), axes, colour in (
        ((0, -12), (20, 22), (50, 30, 20)),
        ((0, -2), (17, 22), _SKIN),
        *(((side, -7), (3, 2), (30, 30, 30)) for side in (-7, 7)),
        ((0, 1), (2, 3), (195, 135, 110)),
        ((0, 10), (6, 2), (160, 70, 70)),
    ):
        cv2.ellipse(image, (x + right, y + down), axes, 0, 0, 360, colour, -1, cv2.LINE_AA)
    return image


def encode_video(path, images, frames=None, rotation=0):
    """Write `images` at the `frames` of a 25 fps clock. They are stored so that `rotation` makes them upright."""
    prepare_pose_model()
    with av.open(str(path), "w") as container:
        stream, stored = container.add_stream("mpeg4", 25), [np.rot90(image, -rotation // 90) for image in images]
        (stream.cctx.height, stream.cctx.width), stream.cctx.bit_rate = stored[0].shape[:2], 4_000_000
        stream.set_display_rotation(rotation)
        for number, image in zip(frames or range(len(stored)), stored, strict=True):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image), "rgb24")
            frame.pts, frame.time_base = number, Fraction(1, 25)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def write_video(points, video_path, image_path):
    """Render `points` (frames, points, 3) at 25 fps, and the last frame as an image."""
    encode_video(video_path, images := [paint_figure(make_background(), frame) for frame in points])
    Image.fromarray(images[-1]).save(image_path)
