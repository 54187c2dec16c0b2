"""Capture faults to train on, by mechanism. Angles are radians, lengths metres, and times frames at about 30 fps."""
