"""Checks that a plugin's author runs from pytest. Each raises AssertionError with what is wrong."""

from rbmlab.testing.machines import check_machine
from rbmlab.testing.objectives import check_objective
from rbmlab.testing.penalties import check_penalty
from rbmlab.testing.samplers import check_sampler
from rbmlab.testing.units import check_units

__all__ = ["check_machine", "check_objective", "check_penalty", "check_sampler", "check_units"]
