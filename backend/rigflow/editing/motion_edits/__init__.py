"""Edit Motion: the smallest natural change of a frame range that meets targets and follows a path."""
