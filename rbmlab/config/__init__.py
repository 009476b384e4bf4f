"""Configs: their typed form, what may still change, the recipes, and merging plain settings."""
