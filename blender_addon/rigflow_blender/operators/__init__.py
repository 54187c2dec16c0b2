"""One module for each section of the panel, and their base classes."""
