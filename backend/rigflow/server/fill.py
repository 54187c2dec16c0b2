"""The request that regenerates frames of a take."""

from dataclasses import replace

from rigflow.jobs.fill import FillOptions, fill_clip
from rigflow.models.context import Context
from rigflow.motion import body
from rigflow.server.fields import Fields, parse_fields
from rigflow.server.rigs import Rig


def handle_fill(fields: Fields, context: Context) -> Fields:
    rig = Rig(fields, context)
    rig.find_handles(with_fingers=True)
    rig.take.binding.require_unambiguous()
    clip = replace(rig.take.original, fps=rig.take.clip.fps)
    body_bones = [rig.take.binding.bone_map[joint] for joint in body.NAMES]
    pins = [pin for pin in rig.pins if pin.bone in body_bones]
    options = parse_fields(FillOptions, fields, bones=rig.selected, pinned=pins)
    return rig.encode_result(fill_clip(clip, rig.take.binding.bone_map, options, context))
