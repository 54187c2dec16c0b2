"""The orders in which detectors list their points. A dash is a point that RigFlow does not use."""

from typing import NamedTuple

from rigflow.motion.quadruped import QUADRUPED
from rigflow.motion.skeleton_template import HUMAN, SkeletonTemplate


class Layout(NamedTuple):
    name: str
    template: SkeletonTemplate
    points: list[str]  # the points of a repeated name are averaged


def _add_sides(parts: str) -> str:
    return " ".join(f"Left{part} Right{part}" if part != "-" else "- -" for part in parts.split())


def _prefix(side: str, parts: str) -> str:
    return " ".join(side + part for part in parts.split())


_ARM, _LEG, _FOOT = "Shoulder Elbow Wrist", "Hip Knee Ankle", "Toe Toe Heel"
_COCO = f"Nose {_add_sides(f'- Ear {_ARM} {_LEG}')}"
_ARMS, _LEGS = (f"{_prefix('Right', limb)} {_prefix('Left', limb)}" for limb in (_ARM, _LEG))
_FEET = f"{_prefix('Left', _FOOT)} {_prefix('Right', _FOOT)}"
_HANDS = " ".join(f"{'- ' * 9}{side}Knuckles{' -' * 11}" for side in ("Left", "Right"))

_HUMAN = {
    "h36m": f"Pelvis {_LEGS} Spine Thorax Neck Head {_prefix('Left', _ARM)} {_prefix('Right', _ARM)}",
    "coco": _COCO,
    "openpose-coco": f"Nose - {_ARMS} {_LEGS} - - RightEar LeftEar",
    "body-25": f"Nose - {_ARMS} - {_LEGS} - - RightEar LeftEar {_FEET}",
    "body-25b": f"{_COCO} Neck Head {_FEET}",
    "halpe-26": f"{_COCO} Head Thorax - {_add_sides(_FOOT)}",
    "mediapipe": f"Nose {_add_sides(f'- - - Ear - {_ARM} Knuckles Knuckles - {_LEG} Heel Toe')}",
    "limbs": " ".join(HUMAN.core),
    "coco-limbs": _add_sides(f"{_ARM} {_LEG}"),
    "openpose-limbs": f"{_ARMS} {_LEGS}",
    "coco-wholebody": f"{_COCO} {_FEET}{' -' * 68} {_HANDS}",
}
_FRONT, _BACK = "FrontThigh FrontKnee FrontPaw", "BackThigh BackKnee BackPaw"
_QUADRUPED = {
    "animal3d": f"{_add_sides('Eye')} Mouth {_add_sides('FrontPaw BackPaw')} TailBase "
    f"{_add_sides('FrontThigh BackThigh Shoulder FrontKnee BackKnee')} Neck TailEnd "
    f"{_add_sides('Ear MouthCorner')} Nose TailMiddle",
    "ap-10k": f"{_add_sides('Eye')} Nose Neck TailBase "
    + " ".join(_prefix(side, leg) for leg in (_FRONT, _BACK) for side in ("Left", "Right")),
    "badja": f"{'- ' * 8}{_prefix('Right', _FRONT)} - {_prefix('Left', _FRONT)} Neck - - "
    f"{_prefix('Right', _BACK)} - {_prefix('Left', _BACK)} TailBase - - TailMiddle - - TailEnd - "
    "Nose Mouth RightEar LeftEar",
}
LAYOUTS = [
    Layout(name, template, points.split())
    for template, layouts in ((HUMAN, _HUMAN), (QUADRUPED, _QUADRUPED))
    for name, points in layouts.items()
]
