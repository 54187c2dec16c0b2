"""Clean Again: solve the original once more, and keep the previous result's corrections and unselected motion."""

from dataclasses import replace
from typing import Any

import bpy
import numpy as np

from ..properties import corrections
from ..properties.anchors import retime_ranges
from ..properties.contacts import copy_contacts, find_contacts_index, get_take_contacts
from ..scene import actions, evaluation
from ..scene.channel_blending import blend_channels
from ..scene.channel_samples import list_targets, sample_active_action
from ..scene.key_matching import TimeMap
from ..scene.key_sources import KeySource
from ..scene.snapshot import check_not_tweaking
from ..steps import JobError, Steps
from .clean import TakeOptions, clean_take

_RANGE_MARGIN = 30  # frames; the backend fades to the original within its range, so that must be outside the user's


def clean_again(scene: bpy.types.Scene, rig: bpy.types.Object, options: TakeOptions) -> Steps[str]:
    """Return a warning or "". If no result with a base is active, this is `clean_take`."""
    check_not_tweaking(rig)
    previous = rig.rigflow.get_result()
    if not (actions.is_cleaned_active(rig) and previous.has_base):
        return (yield from clean_take(scene, rig, options))
    rig.rigflow.follow_keys()
    start, end = previous.id_data.curve_frame_range
    first, last = options.frames or (start, end)
    if max(first, start) > min(last, end):
        raise JobError(f"frames {first:g} to {last:g} have no animation; give a range within {start:g} to {end:g}")
    _share_contacts_with_base(rig, previous)
    rig.rigflow.select_result(previous)
    actions.set_active_action(rig, previous.base.load())
    try:
        time_map = corrections.match_base(rig, previous)
        ends = sorted(time_map.apply(np.array(options.frames, float)).tolist()) if options.frames else None
        frames = (ends[0] - _RANGE_MARGIN, ends[1] + _RANGE_MARGIN) if ends else None
        warning = yield from clean_take(scene, rig, replace(options, frames=frames))
    except BaseException:
        actions.set_active_action(rig, previous.load())
        raise
    result = rig.rigflow.get_result()
    if options.frames or options.bones is not None:
        result = _merge_results(scene, rig, previous, result, time_map, options)
    else:
        _copy_corrections(previous, result, time_map)
    if result.samples or result.strengths or any(finding.rejected for finding in result.findings):
        corrections.apply_corrections(scene, rig, result)
    return warning


def _share_contacts_with_base(rig: bpy.types.Object, result: Any) -> None:
    """A base that is a result itself has its own contacts, which lack the edits that were made since."""
    base, index = result.base.action, find_contacts_index(rig, result.id_data, result)
    if base and base.rigflow.job and index is not None:
        take = copy_contacts(rig, index)
        take.action = base
        take.store_anchors("result", None)
        for anchor in take.anchors:
            anchor.role = "result"


def _is_overlapping(finding: Any, others: list[Any]) -> bool:
    return any(
        finding.name == other.name and finding.first <= other.last and other.first <= finding.last for other in others
    )


def _copy_corrections(previous: Any, result: Any, time_map: TimeMap) -> None:
    for row in previous.strengths:
        new_row = result.strengths.add()
        for name, value in row.items():
            new_row[name] = value
    retime_ranges(result.strengths, time_map)
    retime_ranges(result.findings, time_map.invert())
    for finding in result.findings:
        finding["rejected"] = _is_overlapping(finding, [other for other in previous.findings if other.rejected])
    retime_ranges(result.findings, time_map)


def _merge_results(
    scene: bpy.types.Scene, rig: bpy.types.Object, previous: Any, new: Any, time_map: TimeMap, options: TakeOptions
) -> Any:
    """Replace the active result `new` by a copy of `previous` that has its motion for `options`' bones and frames."""
    action, contacts = previous.id_data.copy(), get_take_contacts(rig, create=True)
    merged, targets = action.rigflow, list_targets(rig)
    for result in (merged, new):
        corrections.prepare_corrections(scene, rig, result)
    times = np.array(merged["times"])
    with actions.activate_temporarily(rig, merged.load()):
        old_channels = sample_active_action(targets, times, evaluation.read_channels(targets)[..., None])
    new_channels = sample_active_action(targets, time_map.apply(times), old_channels)
    first, last = options.frames or (-np.inf, np.inf)
    names = ["", *(bone.name for bone in targets[1:])]
    bones = set(names) if options.bones is None else {*options.bones, *new.samples.keys()}
    old_weights = 1 - corrections.make_range_weights(times, first, last)
    for bone in (index for index, name in enumerate(names) if name in bones):
        samples = next((item for item in merged.samples if item.name == names[bone]), None)
        samples = samples or corrections.add_samples(merged, names[bone], old_channels[bone], old_channels[bone])
        solved = corrections.read_samples(samples, "solved")
        samples["solved"] = blend_channels(targets[bone].rotation_mode, new_channels[bone], solved, old_weights).ravel()
        del samples["weights"]

    for index, finding in reversed(list(enumerate(merged.findings))):
        if finding.name in bones and first <= finding.first and finding.last <= last and not finding.rejected:
            merged.findings.remove(index)
    retime_ranges(new.findings, time_map.invert())
    for finding in new.findings:
        if finding.first <= last and first <= finding.last and not _is_overlapping(finding, list(merged.findings)):
            merged.add_finding(finding)
            merged.findings.move(
                len(merged.findings) - 1, sum(row.first <= finding.first for row in merged.findings) - 1
            )

    contacts.retime(time_map.invert())
    contacts.action, name, merged.serial, merged.finding = action, new.id_data.name, new.serial, -1
    contacts.store_anchors("result", KeySource(action, merged.slot))
    merged.settings.store(options)
    merged.property_unset("delivery")
    actions.set_active_action(rig, merged.load())
    actions.keep_action(action)
    rig.rigflow.select_result(merged)
    bpy.data.actions.remove(new.id_data)
    action.name = name
    return merged
