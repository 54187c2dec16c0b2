"""In-betweens: the whole body between known frames, with steps, flight and pins, above the floor."""
