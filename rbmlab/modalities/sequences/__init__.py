"""Aligned sequences, with their contacts and mutations."""
