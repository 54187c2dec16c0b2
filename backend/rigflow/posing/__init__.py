"""Posing one frame: its targets, its weight, and its fingers."""
