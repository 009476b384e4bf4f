"""Couplings between sites, and the work that is done with them.

A site is a one-hot group of units, or one unit with two values. J is symmetric, [units, units], and
zero within each site.
"""

from collections.abc import Iterable
from functools import cached_property
from itertools import accumulate, pairwise
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from rbmlab.core.blocks import Block
from rbmlab.core.random import choice, uniform
from rbmlab.core.units import Categorical, Units
from rbmlab.errors import require

TIGHT = 2.0
"""Two units are tightly bound if one's flip changes the other's log-odds by more than this."""


class Site(NamedTuple):
    start: int
    stop: int
    low: float = 0.0
    high: float = 1.0
    """The two values of a unit that is a site by itself."""

    @property
    def units(self) -> slice:
        return slice(self.start, self.stop)

    @property
    def is_one_unit(self) -> bool:
        return self.stop == self.start + 1


def sites_of(blocks: Iterable[Block]) -> list[Site]:
    """Those of some blocks side by side."""
    sites, start = [], 0
    for block in blocks:
        units = block.units
        if isinstance(units, Categorical):
            edges = [*accumulate(units.sizes, initial=start)]
            sites += [Site(*ends, float(ends[1] == ends[0] + 1)) for ends in pairwise(edges)]
        else:
            values = units.values or ()
            require(
                {*values} in ({0, 1}, {-1, 1}) and type(units).log_base is Units.log_base,
                f"Couplings need categorical, bernoulli or spin units, not {type(units).__name__}. "
                "Set data.bins for a table's numbers.",
            )
            sites += [Site(at, at + 1, *sorted(values)) for at in range(start, start + block.size)]
        start += block.size
    return sites


class Couplings:
    """J at work, in plain torch. Rows have all blocks side by side."""

    def __init__(self, matrix: Tensor, sites: list[Site]) -> None:
        self.matrix, self.sites = matrix, sites

    @cached_property
    def _groups(self) -> list[slice]:
        return [site.units for site in self.sites if not site.is_one_unit]

    def renew(self) -> None:
        """Take note that J has changed."""

    def field(self, rows: Tensor) -> Tensor:
        """v J: what each unit gets from the other sites."""
        return rows @ self.matrix

    def products(self, rows: Tensor, weights: Tensor) -> Tensor:
        """The weighted sum over rows of v_i v_j."""
        return rows.mT @ (weights[:, None] * rows)

    def tied(self, gradient: Tensor) -> Tensor:
        """Both entries of a pair get the sum of their gradients. It may work in place."""
        return self._zero_within_sites(gradient + gradient.mT)

    def _zero_within_sites(self, matrix: Tensor) -> Tensor:
        matrix.diagonal().zero_()
        for units in self._groups:
            matrix[units, units] = 0
        return matrix

    def sweep(
        self,
        rows: Tensor,
        external: Tensor,
        beta: float,
        is_held: Tensor | None,
        generator: Generator,
        count: int = 1,
    ) -> tuple[Tensor, Tensor]:
        """Draw each free site in turn from the field `external` + β v J, `count` times over.

        Returns the new rows, and the v J of each site when it was drawn.
        """
        rows, fields = rows.clone(), torch.empty_like(rows)
        for site in self.sites * count:
            units = site.units
            fields[:, units] = rows @ self.matrix[units].mT
            field = external[:, units] + beta * fields[:, units]
            if site.is_one_unit:
                gap = site.high - site.low
                drawn = site.low + gap * (uniform(field, generator) < (gap * field).sigmoid())
            else:
                letters = choice(field.softmax(-1), generator)
                drawn = torch.zeros_like(field).scatter_(-1, letters[:, None], 1.0)
            rows[:, units] = (
                drawn if is_held is None else rows[:, units].where(is_held[:, units], drawn)
            )
        return rows, fields
