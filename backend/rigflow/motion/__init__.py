"""Data types: clips, the canonical body and its motion, contacts, skeleton templates and measured points."""
