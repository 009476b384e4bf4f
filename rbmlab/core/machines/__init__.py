"""Whole models: the interface and the built-ins."""
