"""Checks that a plugin's author runs from pytest. Each raises AssertionError with what is wrong."""

from rbmlab.testing.penalties import check_penalty
from rbmlab.testing.samplers import check_sampler
from rbmlab.testing.units import check_units

__all__ = ["check_penalty", "check_sampler", "check_units"]
