"""Ground: a take's floor, its tilt and drift, and the root path that agrees with its feet."""
