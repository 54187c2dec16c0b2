"""The reconstruction pipeline: from 2D or 3D points to an animated skeleton."""
