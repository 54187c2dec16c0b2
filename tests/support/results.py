"""Save and reopen a .blend file in a test."""

from tests.support.blender import bpy


def reload_file(rig, directory):
    """Save and open the file, and return the new object of `rig`."""
    name, path = rig.name, str(directory / "reloaded.blend")
    bpy.ops.wm.save_as_mainfile(filepath=path)
    bpy.ops.wm.open_mainfile(filepath=path)
    return bpy.data.objects[name, None]
