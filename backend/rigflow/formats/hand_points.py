"""The 21 points of each hand, from the columns of a keypoint or point file."""

import re
from collections import defaultdict

import numpy as np

from rigflow.mapping.bone_names import parse_bone_name
from rigflow.motion import hand
from rigflow.motion.points import Points, gather_points

HAND_POINT_COUNT = 2 * len(hand.HAND.points)  # the left hand's, and then the right's
_WHOLEBODY_COUNT = 133  # it ends with the hands
# By SMPL-H's or SMPL-X's joint count: the first column of the fingers' joints, and that of their tips.
_SMPL_COLUMNS = {52: (22, None), 55: (25, None), 73: (22, 63), 127: (25, 66), 144: (25, 66)}
_SMPL_DIGITS, _SMPL_WRIST = (1, 2, 4, 3, 0), 20
_DIGITS = [re.compile(pattern) for pattern in ("thumb", "index|fore", "middle|mid", "ring", "pinky|little")]
_POSITIONS = {"cmc": 0, "mcp": 1, "pip": 2, "ip": 2, "dip": 3, "proximal": 1, "intermediate": 2, "distal": 3}
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
_TIP, _WRIST_WORDS = 9, ({"hand", "root"}, {"hand", "wrist"}, {"hand"}, {"wrist"})
_MIN_POINTS = 8  # of a hand, on a frame that counts


def match_hand_columns(names: list[str] | None, column_count: int, is_3d: bool) -> list[str] | None:
    """Return for each column a label such as "0HandIndex1", which starts with its side, or "-". None without hands."""
    columns = _match_names(names) if names else {}
    if not columns and column_count == _WHOLEBODY_COUNT:
        columns = {
            column_count - HAND_POINT_COUNT + index: divmod(index, HAND_POINT_COUNT // 2)
            for index in range(HAND_POINT_COUNT)
        }
    elif not names and is_3d and column_count in _SMPL_COLUMNS:
        columns = _match_smpl(*_SMPL_COLUMNS[column_count])
    labels = {column: f"{side}{hand.HAND.names[point]}" for column, (side, point) in columns.items()}
    return [labels.get(column, "-") for column in range(column_count)] if labels else None


def gather_hands(labels: list[str] | None, positions: np.ndarray, confidence: np.ndarray | float = 1) -> list[Points]:
    """Return the left and the right hand of `positions` (frames, columns, 2 or 3), or [] if neither is ever seen."""
    if not labels:
        return []
    hands = []
    for side in "01":
        values, scores = gather_points(hand.HAND, [label.removeprefix(side) for label in labels], positions, confidence)
        hands.append(Points(hand.HAND, values, scores * (scores.count_nonzero(1) >= _MIN_POINTS)[:, None]))
    return hands if any(points.confidence.any() for points in hands) else []


def list_hand_labels() -> list[str]:
    """Return the labels of HAND_POINT_COUNT columns that hold the hands alone."""
    return [side + name for side in "01" for name in hand.HAND.names]


def _match_smpl(first_joint: int, first_tip: int | None) -> dict[int, tuple[int, int]]:
    joints = [(side, 4 * digit + 1 + joint) for side in (0, 1) for digit in _SMPL_DIGITS for joint in range(3)]
    tips = [(side, 4 * digit + 4) for side in (0, 1) for digit in range(5)] if first_tip else []
    wrists = {_SMPL_WRIST + side: (side, 0) for side in (0, 1)}
    return wrists | dict(enumerate(joints, first_joint)) | dict(enumerate(tips, first_tip or 0))


def _match_names(names: list[str]) -> dict[int, tuple[int, int]]:
    """Return the side and the point of each column with a name such as LeftHandIndex1, index_01_l or left_thumb_tip."""
    fingers, wrists = defaultdict(list), defaultdict(list)
    for column, name in enumerate(names):
        words = [word.lower() for word in _WORD.findall(name.rpartition(":")[2])]
        if not (sign := parse_bone_name(name).side) or {"toe", "foot", "metacarpal"} & {*words}:
            continue
        side, rest = int(sign < 0), {*words} - {"left", "right", "l", "r"}
        if rest in _WRIST_WORDS:
            wrists[side].append((_WRIST_WORDS.index(rest), column))
        positions = [_TIP if w in ("tip", "end") else int(w) if w.isdigit() else _POSITIONS.get(w) for w in words]
        positions = [position for position in positions if position is not None]
        for digit, pattern in enumerate(_DIGITS):
            if positions and any(pattern.fullmatch(word.removesuffix("finger")) for word in words):
                fingers[side, digit].append((positions[-1], column))
    columns = {}
    for (side, digit), finger in fingers.items():
        finger.sort()
        # Of five points, the first is on the metacarpal.
        for index, (position, column) in enumerate(finger[len(finger) == 5 :][:4] if len(finger) > 1 else ()):
            columns[column] = side, 4 * digit + (4 if position == _TIP else index + 1)
    return columns and columns | {min(candidates)[1]: (side, 0) for side, candidates in wrists.items()}
