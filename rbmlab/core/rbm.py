"""One restricted Boltzmann machine for every model.

    -E(v, h) = sum_k [a_k . v_k + base_k(v_k)] + base(h) + h . (sum_k gain_k v_k W_k + D b)

D is the number of draws in a row (a document's length) if a block has one, else 1.
Tensors are shaped [..., rows, units].
"""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Generator, Tensor, nn

from rbmlab.core.products import product
from rbmlab.core.units import Units
from rbmlab.errors import require

Visible = dict[str, Tensor]
"""The values of visible blocks by name. A block that is left out counts as zeros."""

Beta = Tensor | float | None
"""An inverse temperature: 0 is the base rates alone; 1, or None, is the model."""


class Phase(NamedTuple):
    """Visible rows with the hidden field and the mean hidden activity that they give."""

    visible: Visible
    field: Tensor
    activity: Tensor


class Block(nn.Module):
    """Visible units of one type, with their weights W and biases a."""

    base_field: Tensor
    """The field that gives the training rows' base rates, from which annealing starts."""

    def __init__(self, units: Units, size: int, hidden_size: int, gain: float = 1.0) -> None:
        super().__init__()
        units.setup(size)
        self.units, self.size, self.gain = units, size, gain
        self.has_draws = units.draws(torch.zeros(1, size)) is not None
        self.weight = nn.Parameter(torch.zeros(size, hidden_size))
        self.bias = nn.Parameter(torch.zeros(size))
        self.register_buffer("base_field", torch.zeros(size))
        self.rounded_weight: Tensor | None = None

    def _times_weight(self, values: Tensor, bias: Tensor | None, transposed: bool) -> Tensor:
        weight = self.rounded_weight
        if weight is None:
            weight = self.weight
        else:
            values = values.to(weight.dtype)
        values = values if self.gain == 1 else self.gain * values
        return product(values, weight.mT if transposed else weight, bias)

    def up(self, values: Tensor, bias: Tensor | None = None) -> Tensor:
        """This block's share of the hidden field, with `bias` added."""
        return self._times_weight(values, bias, transposed=False)

    def field(self, hidden: Tensor, beta: Beta = None) -> Tensor:
        """a + W h, or a0 + β (a - a0 + W h)."""
        field = self._times_weight(hidden, self.bias, transposed=True)
        return field if beta is None else self.base_field + beta * (field - self.base_field)

    def sample(self, field: Tensor, draws: Tensor | None, generator: Generator) -> Tensor:
        if self.has_draws and draws is not None:
            return self.units.sample_sum(field, draws, generator)
        return self.units.sample(field, generator)

    def mean(self, field: Tensor, draws: Tensor | None) -> Tensor:
        mean = self.units.mean(field)
        return draws * mean if self.has_draws and draws is not None else mean

    def log_partition(self, field: Tensor, draws: Tensor | None) -> Tensor:
        one = self.units.log_partition(field)
        return draws[..., 0] * one if self.has_draws and draws is not None else one


class RBM(nn.Module):
    """Named visible blocks and one hidden block with biases b."""

    def __init__(self, blocks: Mapping[str, Block], hidden: Units, hidden_size: int) -> None:
        super().__init__()
        hidden.setup(hidden_size)
        self.hidden, self.hidden_size = hidden, hidden_size
        self.blocks = dict(blocks)
        self.visible = nn.ModuleDict(blocks)
        self.bias = nn.Parameter(torch.zeros(hidden_size))
        self._refuse_impossible()

    def _refuse_impossible(self) -> None:
        hidden = type(self.hidden).__name__
        require(
            self.hidden.draws(torch.zeros(1, self.hidden_size)) is None,
            f"{hidden} units cannot be hidden: only data can give their number of draws.",
        )
        require(
            sum(block.has_draws for block in self.blocks.values()) <= 1,
            "Only one block can hold counts, since its length scales the hidden bias.",
        )
        for block in self.blocks.values():
            require(
                block.has_draws
                or _bounded(block.units, block.size)
                or _bounded(self.hidden, self.hidden_size),
                f"{type(block.units).__name__} visible units and {hidden} hidden units are both "
                "unbounded, so the model may have no partition function. Bound one of the two.",
            )

    @property
    def has_draws(self) -> bool:
        return any(block.has_draws for block in self.blocks.values())

    @contextmanager
    def products_in(self, dtype: torch.dtype | None) -> Iterator[None]:
        """Multiply by copies of the weights rounded to `dtype`; all else keeps its precision."""
        blocks = [] if dtype is None else list(self.blocks.values())
        try:
            for block in blocks:
                block.rounded_weight = block.weight.detach().to(dtype)
            yield
        finally:
            for block in blocks:
                block.rounded_weight = None

    def draws(self, visible: Visible) -> Tensor | None:
        """D, shaped [..., rows, 1], or None if no block has a number of draws."""
        for name, values in visible.items():
            if self.blocks[name].has_draws:
                return self.blocks[name].units.draws(values)
        return None

    def hidden_bias(self, draws: Tensor | None) -> Tensor:
        """D b."""
        bias = self.bias.unsqueeze(-2)
        return bias if draws is None else draws * bias

    def hidden_field(self, visible: Visible) -> Tensor:
        """sum_k gain_k v_k W_k + D b."""
        draws = self.draws(visible)
        field = None if draws is None else self.hidden_bias(draws)
        for name, values in visible.items():
            block = self.blocks[name]
            field = block.up(values, self.bias) if field is None else block.up(values) + field
        return self.hidden_bias(draws) if field is None else field

    def phase(self, visible: Visible) -> Phase:
        """One upward pass."""
        field = self.hidden_field(visible)
        return Phase(visible, field, self.hidden.mean(field))

    def sample_visible(
        self, hidden: Tensor, generator: Generator, draws: Tensor | None = None, beta: Beta = None
    ) -> Visible:
        """A draw of every block from p(v | h)."""
        return {
            name: block.sample(block.field(hidden, beta), draws, generator)
            for name, block in self.blocks.items()
        }

    def mean_visible(self, hidden: Tensor, draws: Tensor | None = None) -> Visible:
        """E[v | h] for every block."""
        return {name: block.mean(block.field(hidden), draws) for name, block in self.blocks.items()}

    def gibbs(self, start: Phase, generator: Generator, steps: int = 1) -> Phase:
        """`steps` rounds of drawing h from v and v from h."""
        phase, draws = start, self.draws(start.visible)
        for _ in range(steps):
            hidden = self.hidden.sample(phase.field, generator)
            phase = self.phase(self.sample_visible(hidden, generator, draws))
        return phase

    def visible_score(self, visible: Visible) -> Tensor:
        """The terms of -E in v alone: sum_k a_k . v_k + base_k(v_k)."""
        scores = [
            (values * self.blocks[name].bias.unsqueeze(-2)).sum(-1)
            + self.blocks[name].units.log_base(values)
            for name, values in visible.items()
        ]
        return sum(scores[1:], scores[0])

    def free_energy(self, visible: Visible) -> Tensor:
        """F(v) = -log sum_h exp(-E(v, h)), shaped [..., rows]."""
        return -self.visible_score(visible) - self.hidden.log_partition(self.hidden_field(visible))

    def hidden_free_energy(self, hidden: Tensor, draws: Tensor | None = None) -> Tensor:
        """-log sum_v exp(-E(v, h)), shaped [..., rows]."""
        score = (hidden * self.hidden_bias(draws)).sum(-1) + self.hidden.log_base(hidden)
        for block in self.blocks.values():
            score = score + block.log_partition(block.field(hidden), draws)
        return -score

    def tilt(self, visible: Visible) -> Tensor:
        """sum_k (a_k - a0_k) . v_k: what β multiplies in -F, beside the hidden field."""
        tilts = [
            values @ (self.blocks[name].bias - self.blocks[name].base_field)
            for name, values in visible.items()
        ]
        return sum(tilts[1:], tilts[0])


def _bounded(units: Units, size: int) -> bool:
    return all(map(math.isfinite, units.bounds(size)))
