"""Penalties: the interface and the built-ins."""

from rbmlab.core.penalties.base import Penalty
from rbmlab.core.penalties.combined import Combined
from rbmlab.core.penalties.sparsity import CrossEntropy, L1Activity, Laplace, Quadratic
from rbmlab.core.penalties.weights import L1, L2, L1Squared, SimilarLetters, SparseCouplings

__all__ = [
    "L1",
    "L2",
    "Combined",
    "CrossEntropy",
    "L1Activity",
    "L1Squared",
    "Laplace",
    "Penalty",
    "Quadratic",
    "SimilarLetters",
    "SparseCouplings",
]
