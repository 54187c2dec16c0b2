"""Everything that is saved in a .blend file or in the preferences. Later releases must read these property names."""
