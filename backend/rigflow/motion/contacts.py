"""Conversion between contacts as frame ranges, for users, and as masks over frames and body.SUPPORTS, for jobs."""

from collections.abc import Sequence

import torch
from torch import Tensor

from rigflow.errors import RigFlowError
from rigflow.geometry import series
from rigflow_protocol.contacts import JOINTS, Contact


def contacts_to_masks(contacts: Sequence[Contact], frame_count: int) -> tuple[Tensor, Tensor]:
    """Return the planted and the free mask, (frames, SUPPORTS) each. Where contacts overlap, the later one applies."""
    states = torch.zeros(frame_count, len(JOINTS))
    for contact in contacts:
        if contact.joint not in JOINTS:
            raise RigFlowError(f"{contact.joint!r} cannot be planted; the joints that can are {', '.join(JOINTS)}")
        if not 0 <= contact.start < contact.stop <= frame_count:
            raise RigFlowError(
                f"the contact of {contact.joint} on frames {contact.start}:{contact.stop} is not in the clip; "
                f"give a range within 0:{frame_count}"
            )
        states[contact.start : contact.stop, JOINTS.index(contact.joint)] = 1 if contact.planted else -1
    return states > 0, states < 0


def mask_to_contacts(planted: Tensor, first_frame: int = 0) -> list[Contact]:
    """Return the contacts sorted by start frame. `first_frame` is the frame number of `planted[0]`."""
    contacts = [
        Contact(joint, first_frame + span.start, first_frame + span.stop)
        for joint, joint_mask in zip(JOINTS, planted.T, strict=True)
        for span in series.find_spans(joint_mask)
    ]
    return sorted(contacts, key=lambda contact: contact.start)
