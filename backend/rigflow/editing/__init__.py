"""Edits of whole takes on their own rig: loops, joins, root motion, frame rate and trimming."""
