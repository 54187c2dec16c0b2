"""What glTF and FBX have in common: nodes, named animations of curves, and their conversion to and from clips."""
