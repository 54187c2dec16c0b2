"""Which takes a tool runs on."""

import bpy
from bpy.props import BoolProperty, CollectionProperty, EnumProperty, IntProperty, PointerProperty, StringProperty

_SCOPES = [
    ("ACTIVE", "Active Take", "What the active armature plays"),
    ("CHOSEN_ACTIONS", "Chosen Actions", "The actions that are ticked below, each by itself"),
    ("ALL_ACTIONS", "All Actions", "Every action that animates the active armature, each by itself"),
    ("SELECTED_RIGS", "Selected Rigs", "What each selected armature plays"),
]


class ScopeOption:
    """For an operator that can run on many takes. Its button passes the panel's choice."""

    scope: EnumProperty(name="Takes", items=_SCOPES, options={"SKIP_SAVE", "HIDDEN"})


class ChosenAction(bpy.types.PropertyGroup):
    action: PointerProperty(type=bpy.types.Action)


class SetSettings:
    """The tools of Make Animation Set."""

    use_clean: BoolProperty(name="Clean", description="Run Clean Motion on each take", default=True)
    use_ground: BoolProperty(name="Ground", description="Put each take on a level floor", default=True)
    use_retarget: BoolProperty(name="Retarget", description="Take the actions from the other selected armature")
    use_loop: BoolProperty(name="Loop", description="Close the best cycle of each take", default=True)
    use_reduce: BoolProperty(name="Reduce", description="Reduce each result's keys", default=True)


class ScopeSettings(SetSettings):
    scope: EnumProperty(name="Takes", description="The takes that the tools run on", items=_SCOPES)
    chosen_actions: CollectionProperty(type=ChosenAction)
    action_index: IntProperty(default=-1)
    summary: StringProperty()  # of the last run on many takes, one sentence per line


def get_first_original(action: bpy.types.Action) -> bpy.types.Action:
    """Return the action that a chain of results started from, which identifies the take."""
    return (action.rigflow.job and action.rigflow.original.action) or action


def is_chosen(scene: bpy.types.Scene, action: bpy.types.Action) -> bool:
    return any(row.action == get_first_original(action) for row in scene.rigflow.chosen_actions)
