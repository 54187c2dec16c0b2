"""Make Animation Set: several tools in a row on each of a rig's actions, with one result for each."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import bpy

from ..properties.scope import get_first_original
from ..scene import actions
from ..scene.actions import ActiveAction
from ..scene.takes import play_alone
from ..steps import Steps, scale_progress
from .clean import TakeOptions, clean_take
from .ground import ground_take
from .loop import LoopOptions, make_loop
from .reduce_keys import reduce_keys
from .retarget import list_source_actions, read_meshes, retarget_take
from .scope import Summary, list_latest_actions, run_on_items, select_actions

_JOB = "set"


@dataclass(frozen=True)
class SetOptions:
    """The fields are in the order in which the tools run. None skips a tool."""

    clean: TakeOptions | None
    ground: bool
    source: bpy.types.Object | None  # the armature with the takes, which are retargeted
    loop: bool
    tolerance: float | None
    whole_poses: bool = False


def make_animation_set(
    scene: bpy.types.Scene, rig: bpy.types.Object, options: SetOptions, scope: str, summary: Summary
) -> Steps[str]:
    """Make a new action of `rig` from each take in `scope`. Return a warning or ""."""
    performer = options.source or rig
    takes = list_source_actions(performer) if options.source else list_latest_actions(rig)
    items = select_actions(scene, performer, takes, scope)
    meshes = (yield from scale_progress(read_meshes(scene, rig, performer), 0, 0.01)) if options.source else {}
    steps = run_on_items(scene, items, partial(_process_take, scene, rig, options, meshes), summary)
    return (yield from scale_progress(steps, 0.01, 1))


def _process_take(
    scene: bpy.types.Scene,
    rig: bpy.types.Object,
    options: SetOptions,
    meshes: dict[str, Any],
    performer: bpy.types.Object,
) -> Steps[str]:
    """Only the last tool's action remains, and none if a tool fails."""
    floor = None if options.source else scene.rigflow_floor
    tools: list[tuple[object, Callable[[], Steps[Any]]]] = [
        (options.clean, lambda: clean_take(scene, performer, options.clean or TakeOptions())),
        (options.ground, lambda: ground_take(scene, performer, floor, {})),
        (options.source, lambda: retarget_take(scene, rig, performer, None, meshes)),
        (options.loop, lambda: make_loop(scene, rig, LoopOptions())),
        (
            options.tolerance,
            lambda: reduce_keys(scene, rig, options.tolerance or 0, options.whole_poses, TakeOptions()),
        ),
    ]
    enabled = [run_tool for is_enabled, run_tool in tools if is_enabled]
    take, kept, warnings = actions.get_active_action(performer), set(bpy.data.actions), []
    name = f"{get_first_original(take.action).name}.{rig.name if options.source else _JOB}"
    with ExitStack() as stack:
        stack.callback(_remove_other_actions, kept)
        for each in {rig, performer}:
            stack.callback(actions.set_active_action, each, actions.get_active_action(each))
        if options.source:
            stack.enter_context(play_alone(rig, ActiveAction(None)))
        for index, run_tool in enumerate(enabled):
            warnings.append((yield from scale_progress(run_tool(), index / len(enabled), (index + 1) / len(enabled))))
        result = actions.get_active_action(rig)
        kept.add(result.action)
    actions.set_active_action(rig, result)
    result.action.name, state = name, result.action.rigflow
    state.job = "" if options.source else _JOB  # a retargeted take has no original on this rig
    state.has_base &= bool(state.base.action)
    return next((warning for warning in warnings if isinstance(warning, str) and warning), "")


def _remove_other_actions(kept: set[bpy.types.Action]) -> None:
    for action in set(bpy.data.actions) - kept:
        bpy.data.actions.remove(action)
