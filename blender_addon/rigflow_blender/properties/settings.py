"""`Scene.rigflow`, the panel's settings. Operators inherit the same mixins, so that scripts can pass them."""

import bpy
from bpy.props import BoolProperty, FloatProperty, IntProperty

from .scope import ScopeSettings


class RangeSettings:
    use_range: BoolProperty(name="Frame Range", description="Change only these frames, blending in at both ends")
    frame_start: IntProperty(name="Start", description="The first frame to change", default=1)
    frame_end: IntProperty(name="End", description="The last frame to change", default=250)


class SelectionSettings(RangeSettings):
    selected_only: BoolProperty(
        name="Selected Bones Only", description="Leave the bones that are not selected as they are"
    )


class ReduceSettings:
    tolerance: FloatProperty(
        name="Tolerance",
        description="How far any joint may move, on a body of ordinary size. Planted feet move half as far",
        default=0.01,
        min=0.0005,
        max=0.2,
        step=0.1,
        precision=3,
        subtype="DISTANCE",
    )
    whole_poses: BoolProperty(
        name="Whole Poses", description="Key all bones on the same frames. That takes more keys, and is easier to edit"
    )


class VariationSettings:
    variation: IntProperty(
        name="Variation", description="0 is the most probable result; other numbers seed random samples", min=0
    )


class FillSettings(VariationSettings):
    between_keys: BoolProperty(
        name="Keep Keys", description="Keep the keys in the range exactly, and generate only the frames between them"
    )


class FingerSettings:
    fingers: BoolProperty(
        name="Clean Fingers", description="Remove the fingers' jitter, pops, freezes and impossible bends", default=True
    )


class CleanSettings(FingerSettings, SelectionSettings):
    strength: FloatProperty(
        name="Strength",
        description="1 suits any take. Lower keeps some of the noise but still repairs pops; higher smooths further",
        default=1.0,
        min=0.0,
        max=2.0,
    )
    avoid_collisions: BoolProperty(name="Arms Out of the Body", description="Also move the arms out of the body")
    smooth_others: BoolProperty(
        name="Smooth Extra Bones", description="Also smooth the animated bones that are not in the bone map"
    )


class SceneSettings(ScopeSettings, CleanSettings, ReduceSettings, FillSettings, bpy.types.PropertyGroup):
    show_contacts: BoolProperty(
        name="Show in the Timeline", description="Draw the contacts as bars in the Timeline", default=True
    )
