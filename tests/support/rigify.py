"""Generated Rigify rigs, and a heavy mesh to skin to any rig. They need only bpy and numpy."""

import numpy as np

from tests.support.blender import activate, bpy


def generate_rig(has_fingers_and_face=False):
    """Return a Rigify rig in an otherwise empty file."""
    bpy.ops.wm.read_homefile(use_empty=True)
    bpy.ops.preferences.addon_enable(module="rigify")
    objects = bpy.ops.object
    (objects.armature_human_metarig_add if has_fingers_and_face else objects.armature_basic_human_metarig_add)()
    metarig = bpy.context.active_object
    bpy.ops.pose.rigify_generate()
    bpy.data.objects.remove(metarig)
    return bpy.data.objects["rig"]


def switch_limbs(rig, is_fk):
    """Return the bones that hold the switches."""
    switches = [bone for bone in rig.pose.bones if "IK_FK" in bone]
    for bone in switches:
        bone["IK_FK"] = float(is_fk)
    rig.update_tag()
    return switches


def add_heavy_mesh(rig, side_count=500):
    """Skin a sheet of `side_count` squared vertices to the rig's deforming bones, four to each vertex."""
    bpy.ops.mesh.primitive_grid_add(
        x_subdivisions=side_count, y_subdivisions=side_count, size=1.6, location=(0, 0, 0.8), rotation=(np.pi / 2, 0, 0)
    )
    mesh, names = bpy.context.active_object, [bone.name for bone in rig.data.bones if bone.use_deform]
    blocks = np.array_split(np.arange(len(mesh.data.vertices)), len(names))
    for index, name in enumerate(names):
        vertices = np.concatenate([blocks[index - offset] for offset in range(4)])
        mesh.vertex_groups.new(name=name).add(vertices.tolist(), 0.25, "REPLACE")
    mesh.modifiers.new("Armature", "ARMATURE").object = rig
    activate(rig)
    return mesh
