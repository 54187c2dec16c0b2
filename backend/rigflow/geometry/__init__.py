"""Rotations, manifolds, forward kinematics and smoothing: pure functions on tensors."""
