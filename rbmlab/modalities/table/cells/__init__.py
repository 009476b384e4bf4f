"""Filling and scoring the cells of a binned table. Start at model.py."""
