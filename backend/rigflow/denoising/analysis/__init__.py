"""Whole-take analysis: properties that no single window reveals, measured before the prior runs."""
