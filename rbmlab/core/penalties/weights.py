"""Penalties that make the weights small or sparse."""

from typing import Literal

from torch import Tensor

from rbmlab.core.penalties.base import Penalty


class L1(Penalty):
    """The sum of the weights' absolute values, in the zero-sum gauge.

    Args:
        strength: The weight of the penalty (λ).
    """

    gauged = True

    def __init__(self, strength: float = 0.001) -> None:
        super().__init__(strength)

    def weight_cost(self, weight: Tensor) -> Tensor:
        return weight.abs().sum((-2, -1))


class L2(Penalty):
    """Half the sum of the squared weights, which is a normal prior on each.

    Args:
        strength: The weight of the penalty (λ). With auto it is 0.4 times the data's columns over
            its rows, so that the prior expects a column's couplings to add up alike at any width.
    """

    def __init__(self, strength: float | Literal["auto"] = "auto") -> None:
        super().__init__(1.0 if strength == "auto" else strength)
        self.is_auto = strength == "auto"

    def scale_to_data(self, rows: float, columns: int) -> None:
        if self.is_auto:
            self.strength = 0.4 * columns / rows

    def weight_cost(self, weight: Tensor) -> Tensor:
        return weight.square().sum((-2, -1)) / 2

    def add_weight_slope(self, weight: Tensor, grad: Tensor, factor: float) -> None:
        grad.add_(weight, alpha=factor)


class L1Squared(Penalty):
    """Each hidden unit's L1 norm, squared, over twice the visible units, in the zero-sum gauge.

    The pull on a unit's weights grows with their norm, so it thins them and leaves no unit empty.

    Args:
        strength: The weight of the penalty (λ). With auto it is the root of the data's columns
            over its rows, which is how the correlations that arise by chance grow.
    """

    gauged = True

    def __init__(self, strength: float | Literal["auto"] = 0.1) -> None:
        super().__init__(1.0 if strength == "auto" else strength)
        self.is_auto = strength == "auto"

    def scale_to_data(self, rows: float, columns: int) -> None:
        if self.is_auto:
            self.strength = (columns / rows) ** 0.5

    def weight_cost(self, weight: Tensor) -> Tensor:
        return weight.abs().sum(-2).square().sum(-1) / (2 * weight.shape[-2])
