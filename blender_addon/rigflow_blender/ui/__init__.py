"""Panels, lists, gizmos and overlays. They only draw."""
