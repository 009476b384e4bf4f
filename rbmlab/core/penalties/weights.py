"""Penalties that make the weights small or sparse."""

from typing import TYPE_CHECKING, Literal

import torch
from torch import Tensor
from torch.nn.functional import normalize

from rbmlab.core.penalties.base import Penalty
from rbmlab.errors import require, require_non_negative

if TYPE_CHECKING:
    from rbmlab.core.semirestricted import SemiRestricted


class CouplingPenalty(Penalty):
    """One that treats a pairwise machine's couplings otherwise than its weights."""

    def require_suited(self, rbm: "SemiRestricted") -> None:
        """Refuse a machine that it cannot serve."""

    def add_coupling_slope(self, rbm: "SemiRestricted", grad: Tensor, factor: float) -> None:
        raise NotImplementedError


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
        strength: The weight of the penalty (λ). With auto it is `scale` times the data's columns
            over its rows, so that a column's couplings are expected to add up alike at any width.
        scale: That factor.
    """

    def __init__(self, strength: float | Literal["auto"] = "auto", scale: float = 0.4) -> None:
        super().__init__(1.0 if strength == "auto" else strength)
        require_non_negative(scale=scale)
        self.is_auto, self.scale = strength == "auto", scale

    def scale_to_data(self, rows: float, columns: int) -> None:
        if self.is_auto:
            self.strength = self.scale * columns / rows

    def weight_cost(self, weight: Tensor) -> Tensor:
        return weight.square().sum((-2, -1)) / 2

    def add_weight_slope(self, weight: Tensor, grad: Tensor, factor: float) -> None:
        grad.add_(weight, alpha=factor)


class SimilarLetters(L2, CouplingPenalty):
    """`l2` for a pairwise machine of sequences, in which similar letters get similar couplings.

    Letters are similar if they are common at the same sites. With C their correlation over the
    sites and K = (1 - s) I + s C, the couplings of two sites have the prior covariance K x K.

    Args:
        strength: As for `l2`.
        scale: As for `l2`.
        similarity: s, from 0 to below 1.
    """

    def __init__(
        self,
        strength: float | Literal["auto"] = "auto",
        scale: float = 0.4,
        similarity: float = 0.7,
    ) -> None:
        super().__init__(strength, scale)
        require(0 <= similarity < 1, f"similarity must be from 0 to below 1, not {similarity}.")
        self.similarity = similarity

    def precision(self, log_rates: Tensor) -> Tensor:
        """The inverse of K, from the letters' log-frequencies: [sites, letters]."""
        profiles = log_rates - log_rates.mean(0)
        profiles = normalize(profiles - profiles.mean(1, keepdim=True), dim=0, eps=1e-3)
        correlation = (self.similarity * profiles.mT @ profiles).fill_diagonal_(1)
        precision: Tensor = torch.linalg.inv(correlation)
        return precision

    def require_suited(self, rbm: "SemiRestricted") -> None:
        size, *other_sizes = {site.stop - site.start for site in rbm.sites}
        require(
            size > 1 and len(rbm.blocks) == 1 and not other_sizes,
            "similar_letters needs the same letters at every site. Use the penalty l2.",
        )

    def add_coupling_slope(self, rbm: "SemiRestricted", grad: Tensor, factor: float) -> None:
        [block], size = rbm.blocks.values(), rbm.visible_size // len(rbm.sites)
        precision = self.precision(block.base_field.view(-1, size))
        for rows, its_grad in zip(rbm.couplings.split(size), grad.split(size), strict=True):
            halfway = (rows.view(-1, size) @ precision).view(size, -1)
            its_grad.addmm_(precision, halfway, alpha=factor)


class SparseCouplings(CouplingPenalty):
    """The sum of |W| over the weights, and a multiple of that of log(1 + |J|) over any couplings.

    The logarithm lets go of a coupling once it is large, as that of columns which exclude each
    other must be.

    Args:
        strength: The weight of the penalty (λ). With auto it is 0.025 over the root of the data's
            rows, which is how the correlations that arise by chance fall.
        ratio: That multiple. With auto it is 4.
    """

    def __init__(
        self, strength: float | Literal["auto"] = "auto", ratio: float | Literal["auto"] = "auto"
    ) -> None:
        super().__init__(1.0 if strength == "auto" else strength)
        self.is_auto, self.ratio = strength == "auto", 4.0 if ratio == "auto" else ratio
        require_non_negative(ratio=self.ratio)

    def scale_to_data(self, rows: float, columns: int) -> None:
        if self.is_auto:
            self.strength = 0.025 / rows**0.5

    def weight_cost(self, weight: Tensor) -> Tensor:
        return weight.abs().sum((-2, -1))

    def add_weight_slope(self, weight: Tensor, grad: Tensor, factor: float) -> None:
        grad.add_(weight.sign(), alpha=factor)

    def add_coupling_slope(self, rbm: "SemiRestricted", grad: Tensor, factor: float) -> None:
        couplings = rbm.couplings.detach()
        grad.addcdiv_(couplings.sign(), couplings.abs().add_(1), value=factor * self.ratio)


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
