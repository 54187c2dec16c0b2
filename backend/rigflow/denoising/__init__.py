"""The denoising pipeline: whole-take analysis, windows through the motion prior, and contact detection."""
