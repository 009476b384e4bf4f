"""Penalties: the interface and the built-ins."""

from rbmlab.core.penalties.base import Penalty
from rbmlab.core.penalties.combined import Combined
from rbmlab.core.penalties.sparsity import CrossEntropy, L1Activity, Laplace, Quadratic

__all__ = ["Combined", "CrossEntropy", "L1Activity", "Laplace", "Penalty", "Quadratic"]
