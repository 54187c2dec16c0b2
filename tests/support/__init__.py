"""Helpers shared by the tests and benchmarks. Every fixture is procedural: none contains captured data."""
