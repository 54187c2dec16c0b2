"""Contacts, and their encoding as an array: a long take has more than fit in a header."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from rigflow_protocol.messages import ProtocolError

# The joints that can be planted, in the order of their indices in messages, and their labels for animators.
POINTS = {
    f"{side}{joint}": f"{side} {name}"
    for joint, name in (("Foot", "heel"), ("ToeBase", "toe"), ("Hand", "hand"), ("Leg", "knee"))
    for side in ("Left", "Right")
}
JOINTS = tuple(POINTS)


@dataclass(frozen=True)
class Contact:
    joint: str  # one of JOINTS
    start: int
    stop: int  # exclusive
    planted: bool = True  # False lets the point slide, whatever the prior predicts


def pack(contacts: Iterable[Contact]) -> np.ndarray:
    rows = [(JOINTS.index(contact.joint), contact.start, contact.stop, contact.planted) for contact in contacts]
    return np.array(rows, np.int32).reshape(-1, 4)


def unpack(rows: np.ndarray) -> list[Contact]:
    if not np.isin(rows[:, 0], range(len(JOINTS))).all() or rows.dtype.kind != "i":
        raise ProtocolError(f"contacts must be integers, with joints from 0 to {len(JOINTS) - 1}; see docs/protocol.md")
    return [Contact(JOINTS[joint], start, stop, bool(planted)) for joint, start, stop, planted in rows.tolist()]
