"""Run one tool on many takes: a rig's actions, or the selected rigs."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field

import bpy

from rigflow_protocol.messages import ProtocolError

from ..backend.process import BACKEND
from ..properties.scope import get_first_original, is_chosen
from ..scene import actions, takes
from ..scene.actions import ActiveAction
from ..scene.selection import describe_read_only
from ..scene.snapshot import check_not_tweaking
from ..steps import JobError, Steps, scale_progress

Item = tuple[bpy.types.Object, ActiveAction | None]  # a rig and one of its actions, or None for what it plays
RunJob = Callable[[bpy.types.Object], Steps[str]]


@dataclass
class Summary:
    take_count: int = 0
    done_count: int = 0
    messages: list[str] = field(default_factory=list)  # failures and warnings, each after its take's name

    def describe(self) -> str:
        return f"{self.done_count} of {self.take_count} takes are done"


def list_latest_actions(rig: bpy.types.Object) -> list[ActiveAction]:
    """Return one action for each of the rig's takes: the active one, or else its newest result, or else itself."""
    active, matches, latest = actions.get_active_action(rig).action, takes.list_matching_actions(rig), {}
    own = {take.action for take in matches}
    for take in sorted(matches, key=lambda take: (take.action == active, take.action.rigflow.serial)):
        original, is_layer = get_first_original(take.action), take.action.rigflow.delivery.result
        if take.action == active or (original in own and not (is_layer or take.action.asset_data)):
            latest[original] = take
    return sorted(latest.values(), key=lambda take: take.action.name)


def run_in_scope(
    context: bpy.types.Context, rig: bpy.types.Object, scope: str, run_job: RunJob, summary: Summary
) -> Steps[str]:
    if scope == "SELECTED_RIGS":
        items = _list_selected_rigs(context, rig)
    else:
        items = select_actions(context.scene, rig, list_latest_actions(rig), scope)
    return (yield from run_on_items(context.scene, items, run_job, summary))


def run_on_items(scene: bpy.types.Scene, items: list[Item], run_job: RunJob, summary: Summary) -> Steps[str]:
    """A failure does not stop the other takes, and cancelling keeps those that are done. Return a warning or ""."""
    summary.take_count = len(items)
    try:
        for index, (item_rig, take) in enumerate(items):
            name = take.action.name if take else item_rig.name
            try:
                message = yield from scale_progress(
                    _run_item(item_rig, take, run_job), index / len(items), (index + 1) / len(items)
                )
                summary.done_count += 1
            except (JobError, ProtocolError) as error:
                message = f"skipped, because {error}"
            summary.messages += [f"{name}: {message}"] * bool(message)
            if BACKEND.state == "failed":
                break
    finally:
        scene.rigflow.summary = "\n".join([summary.describe(), *summary.messages])
    if not summary.done_count:
        raise JobError(summary.messages[0])
    return f"{summary.describe()}; the panel lists {len(summary.messages)} messages" if summary.messages else ""


def select_actions(scene: bpy.types.Scene, rig: bpy.types.Object, takes: list[ActiveAction], scope: str) -> list[Item]:
    """Return those of the rig's `takes` that are in `scope`, and raise JobError if there are none."""
    check_not_tweaking(rig)
    if not (takes := [take for take in takes if scope == "ALL_ACTIONS" or is_chosen(scene, take.action)]):
        raise JobError(
            f"no {'chosen ' * (scope != 'ALL_ACTIONS')}action animates {rig.name!r}; choose some under Takes"
        )
    return [(rig, take) for take in takes]


def _list_selected_rigs(context: bpy.types.Context, rig: bpy.types.Object) -> list[Item]:
    rigs = {obj if obj.type == "ARMATURE" else obj.find_armature() for obj in context.view_layer.objects.selected}
    ghosts = {obj.rigflow.ghost for obj in bpy.data.objects}
    return [(obj, None) for obj in sorted((rigs | {rig}) - ghosts - {None}, key=lambda obj: obj.name)]


def _run_item(rig: bpy.types.Object, take: ActiveAction | None, run_job: RunJob) -> Steps[str]:
    """The rig plays what it played before or, if that was `take`, its result."""
    if reason := describe_read_only(rig):
        raise JobError(reason[0].lower() + reason[1:].rstrip("."))
    was_active = take and take.action == actions.get_active_action(rig).action
    with ExitStack() as stack:
        if take:
            stack.enter_context(takes.play_alone(rig, take))
        rig.rigflow.follow_keys()
        warning = yield from run_job(rig)
        result = actions.get_active_action(rig)
    if was_active:
        actions.set_active_action(rig, result)
    return warning
