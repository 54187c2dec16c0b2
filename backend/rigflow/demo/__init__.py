"""A procedural take, and a plot of it before and after cleaning."""
