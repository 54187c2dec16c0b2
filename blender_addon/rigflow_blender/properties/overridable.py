"""Property definitions that Blender saves on a library override. Every property of `Object.rigflow` must use them.

An override can add items to a collection, and remove or move those that it added, but not those of its library.
"""

from functools import partial

import bpy

BoolProperty = partial(bpy.props.BoolProperty, override={"LIBRARY_OVERRIDABLE"})
FloatProperty = partial(bpy.props.FloatProperty, override={"LIBRARY_OVERRIDABLE"})
IntProperty = partial(bpy.props.IntProperty, override={"LIBRARY_OVERRIDABLE"})
PointerProperty = partial(bpy.props.PointerProperty, override={"LIBRARY_OVERRIDABLE"})
StringProperty = partial(bpy.props.StringProperty, override={"LIBRARY_OVERRIDABLE"})
# Items are matched with the library's by index, because their names need not be unique.
CollectionProperty = partial(
    bpy.props.CollectionProperty, override={"LIBRARY_OVERRIDABLE", "USE_INSERTION", "NO_PROPERTY_NAME"}
)


def prepare_override(rig: bpy.types.Object) -> None:
    """Make Blender compare `rig.rigflow` with its library's property by property, if `rig` is an override.

    If the library has no such group, Blender records one replacement of the entire group, which it cannot load.
    """
    if not (override := rig.override_library) or not override.reference:
        return
    override.reference.rigflow.uncertainty  # noqa: B018  # reading a group creates it, in memory only
    for overridden in [item for item in override.properties if item.rna_path in ("rigflow", "rigflow.uncertainty")]:
        override.properties.remove(overridden)
