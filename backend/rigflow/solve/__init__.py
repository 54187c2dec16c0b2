"""Riemannian D-Flow, its optimisers and its terms."""
