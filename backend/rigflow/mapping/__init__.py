"""Bone mapping and calibration, and conversion between a rig and the canonical body."""
