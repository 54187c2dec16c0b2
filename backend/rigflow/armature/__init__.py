"""Blender's armature, keyed or driven by controls, as a clip and back. It never imports bpy."""
