"""Samplers, which draw the negative phase of an update."""
