"""Procedural finger motion, and hands of many rig families to add to a clip."""

from dataclasses import dataclass

import numpy as np
import torch
from torch.nn.functional import pad

from rigflow.geometry import so3
from rigflow.mapping.binding import bind
from rigflow.motion import body, hand
from tests.support.rigs import add_bone

_LOWER = ("thumb", "index", "middle", "ring", "pinky")


@dataclass(frozen=True)
class HandStyle:
    """Patterns take `side`, `letter`, `finger` and `number`. A finger called "" is absent."""

    phalanx: str
    fingers: tuple[str, ...] = hand.FINGERS
    numbers: tuple[str, ...] = ("1", "2", "3")
    metacarpal: str = ""
    tip: str = ""


HAND_STYLES = {
    "mixamo": HandStyle("{side}Hand{finger}{number}", tip="{side}Hand{finger}4"),
    "unreal5": HandStyle("{finger}_0{number}_{letter}", _LOWER, metacarpal="{finger}_metacarpal_{letter}"),
    "rigify": HandStyle("f_{finger}.0{number}.{letter}", _LOWER, metacarpal="palm.{digit}.{letter}"),
    "biped": HandStyle("Bip01 {letter} Finger{finger}{number}", tuple("01234"), ("", "1", "2")),
    "makehuman": HandStyle("finger{finger}-{number}.{letter}", tuple("12345"), metacarpal="metacarpal{digit}.{letter}"),
    "soma": HandStyle(
        "{side}{finger}{number}", numbers=tuple("234"), metacarpal="{side}{finger}1", tip="{side}{finger}End"
    ),
    "vrm": HandStyle("{side}{finger}{number}", (*hand.FINGERS[:4], "Little"), ("Proximal", "Intermediate", "Distal")),
    "mmd": HandStyle("{side}{finger}{number}", ("親指", "人指", "中指", "薬指", "小指")),
    "daz": HandStyle("{letter}{finger}{number}", ("Thumb", "Index", "Mid", "Ring", "Pinky"), ("1", "2")),
    "cartoon": HandStyle("{side}{finger}{number}", (*hand.FINGERS[:4], "")),
    "mitten": HandStyle("{finger}{number}.{letter}", ("Thumb", "Mitten", "", "", "")),
}


def make_hand_motion(frame_count, seed=0, fps=30):
    """Return poses (frames, joints, 3, 3) of a hand that opens and closes, each finger a little differently."""
    rng, times = np.random.default_rng(seed), np.arange(frame_count)[:, None] / fps
    curl = 0.45 + 0.3 * np.sin(2.2 * times + rng.uniform(0, 6)) + 0.12 * np.sin(3.5 * times + rng.uniform(0, 6, 5))
    angles = torch.zeros(frame_count, 5, 3, 3)
    angles[..., 0] = torch.tensor(curl[..., None] * np.array([[0.4, 0.6, 0.8], *[[1.3, 1.6, 1.1]] * 4]))
    return hand.from_angles(pad(angles.flatten(1, 2), (0, 0, 1, 0)))


def add_hands(clip, poses=None, style="mixamo", rolled=False):
    """Return `clip` with fingers on both hands, which are flat at rest. `rolled` gives each bone axes of its own."""
    poses = make_hand_motion(len(clip), fps=clip.fps) if poses is None else poses
    style, binding, generator = HAND_STYLES[style], bind(clip), torch.Generator().manual_seed(2)
    for side, (*_, wrist) in enumerate(body.ARMS):
        scale = (body.FLIP if side else torch.ones(3)) / binding.calibration.metres
        rotations = hand.mirror_to_side(poses, side)
        for digit, (finger, chain) in enumerate(zip(style.fingers, hand.CHAINS, strict=True)):
            words = {"side": body.SIDES[side], "letter": "lr"[side], "finger": finger, "digit": digit}
            bones = [
                (style.phalanx.format(number=number, **words), hand.OFFSETS[joint], rotations[:, joint])
                for number, joint in zip(style.numbers, chain, strict=False)
            ]
            if style.metacarpal and digit:
                name, offset, knuckle = bones[0]
                bones[:1] = [(style.metacarpal.format(**words), offset / 3, poses[:, 0]), (name, offset / 1.5, knuckle)]
            if style.tip:
                bones.append((style.tip.format(**words), hand.TIP_OFFSETS[digit], poses[:, 0]))
            parent, parent_frame = clip.skeleton.labels[binding.bones[wrist]], binding.calibration.frames[wrist]
            for name, offset, motion in bones if finger else ():
                frame = so3.exp(2 * torch.randn(3, generator=generator)) if rolled else parent_frame
                clip = add_bone(
                    clip, name, parent, (parent_frame @ (scale * offset)).numpy(), parent_frame @ motion @ frame.T
                )
                clip.skeleton.rest_rotations[-1] = so3.to_wxyz(parent_frame @ frame.T).numpy()
                parent, parent_frame = name, frame
    return clip


def add_finger_noise(clip, bones, degrees=4, pops_per_second=0.0, seed=0):
    """Return `clip` with noise of `degrees` about each axis of `bones`, and pops of 30 to 90 degrees on one bone."""
    rng = np.random.default_rng(seed)
    errors = rng.normal(0, np.radians(degrees), (len(bones), len(clip), 3))
    for _ in range(rng.poisson(pops_per_second * len(clip) / clip.fps)):
        start, direction = rng.integers(len(clip)), rng.normal(size=3)
        frames = slice(start, start + round(rng.integers(1, 5) * clip.fps / 30))
        errors[rng.integers(len(bones)), frames] += (
            np.radians(rng.uniform(30, 90)) * direction / np.linalg.norm(direction)
        )
    rotations = so3.exp(torch.tensor(errors, dtype=torch.float32))
    return clip.with_bones({bone: clip.local(bone) @ error for bone, error in zip(bones, rotations, strict=True)})


def list_phalanges(clip):
    return [bone for binding in bind(clip).hands for bone in binding.bones[1:] if bone >= 0]
