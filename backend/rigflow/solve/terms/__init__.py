"""The loss terms of the solvers."""
