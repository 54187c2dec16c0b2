"""Training: from a directory of clips to weights."""
