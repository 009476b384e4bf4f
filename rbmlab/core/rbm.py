"""One restricted Boltzmann machine for every model.

    -E(v, h) = sum_k [a_k . v_k + base_k(v_k)] + base(h) + h . (sum_k gain_k v_k W_k + D b + c)

If a block has a number of draws, such as a document's length, that is D, and c is a fixed offset.
Otherwise D is 1 and c is 0.
Tensors are shaped [..., rows, units].
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from typing import Any, NamedTuple, Self, TypeVar

import torch
from torch import Generator, Tensor, nn

from rbmlab.core.blocks import Beta, Block, add_zeros
from rbmlab.core.random import seeded
from rbmlab.core.units import Bernoulli, Units
from rbmlab.errors import require, require_positive
from rbmlab.limits import require_at_most

Visible = dict[str, Tensor]
"""The values of visible blocks by name. A block that is left out counts as zeros."""

Chains = dict[str, Tensor]
"""Whatever a sampler carries from one update to the next. Each process has its own."""
VISIBLE = "visible"
"""The key of persistent chains in a machine with couplings. An RBM's are `hidden`."""


class Phase(NamedTuple):
    """Visible rows with the hidden field and the mean hidden activity that they give."""

    visible: Visible
    """The rows, as a dict of matrices by block."""
    field: Tensor
    """What each hidden unit gets from them, with its bias: [rows, hidden]."""
    activity: Tensor
    """Each hidden unit's mean under that field."""


State = TypeVar("State", Phase, Tensor)


class RBM(nn.Module):
    """Named blocks of visible units, and one layer of hidden units.

    Its methods take rows as a matrix with all blocks side by side, or as a dict of matrices by
    block. Each argument is also an attribute.

    Args:
        blocks: The visible `Block`s by name.
        hidden: The `Units` of the hidden layer.
        hidden_size: Their number.
        offset: For counts, a fixed part of the hidden bias.
    """

    chains: Chains | None = None
    """Where training left any persistent chains, from which sampling goes on."""

    bias: nn.Parameter
    positions = 1
    """At how many positions each hidden unit is repeated with the same weights and bias."""

    def __init__(
        self, blocks: Mapping[str, Block], hidden: Units, hidden_size: int, offset: float = 0.0
    ) -> None:
        super().__init__()
        hidden.setup(hidden_size)
        self.hidden, self.hidden_size = hidden, hidden_size
        self.blocks = dict(blocks)
        self.visible = nn.ModuleDict(blocks)
        add_zeros(self, "bias", hidden_size)
        self.offset = offset if self.has_draws else 0.0
        self._check_units()

    @classmethod
    def from_weights(
        cls,
        weight: Any,
        visible_bias: Any,
        hidden_bias: Any,
        visible: Units | None = None,
        hidden: Units | None = None,
    ) -> Self:
        """An RBM with copies of W [visible, hidden], a and b, and by default Bernoulli units.

        Give others as objects, such as `visible=rbmlab.create("units", "gaussian")`.
        """
        tensors = [torch.as_tensor(array).detach() for array in (weight, visible_bias, hidden_bias)]
        w, a, b = tensors
        require(
            a.ndim == b.ndim == 1 and w.shape == (len(a), len(b)) and w.numel(),
            "W, a and b must have the shapes [visible, hidden], [visible] and [hidden], not "
            f"{list(w.shape)}, {list(a.shape)}, {list(b.shape)}.",
        )
        require(all(tensor.isfinite().all() for tensor in tensors), "W, a and b must be finite.")
        require(
            isinstance(visible, Units | None) and isinstance(hidden, Units | None),
            "Give the units as objects, such as rbmlab.create('units', 'gaussian').",
        )
        block = Block(deepcopy(visible) or Bernoulli(), *w.shape)
        rbm = cls({"inputs": block}, deepcopy(hidden) or Bernoulli(), len(b))
        rbm.to(w.device, torch.promote_types(w.dtype, torch.float32))
        for parameter, values in zip((block.weight, block.bias, rbm.bias), tensors, strict=True):
            parameter.detach().copy_(values)
        return rbm

    def _check_units(self) -> None:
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
                or block.units.is_bounded(block.size)
                or self.hidden.is_bounded(self.hidden_size)
                or self.hidden.can_face(block.units),
                f"{type(block.units).__name__} visible units and {hidden} hidden units are both "
                "unbounded, so the model may have no partition function. Bound one of the two.",
            )

    @property
    def is_plain(self) -> bool:
        """Whether the closed forms and the kernels are known to hold. Else autograd trains it."""
        return type(self) is RBM and all(block.is_plain for block in self.blocks.values())

    @property
    def shared_parameters(self) -> list[nn.Parameter]:
        """The trained parameters that serve all `positions`."""
        return []

    @property
    def visible_size(self) -> int:
        return sum(block.size for block in self.blocks.values())

    @property
    def sized_units(self) -> list[tuple[Units, int]]:
        """Each block's units and then the hidden ones, with their numbers."""
        visible = [(block.units, block.size) for block in self.blocks.values()]
        return [*visible, (self.hidden, self.hidden_size)]

    @property
    def has_draws(self) -> bool:
        return any(block.has_draws for block in self.blocks.values())

    @property
    def weight(self) -> Tensor:
        """W: [visible, hidden]. That of several blocks is a copy, with any label last."""
        blocks = self.blocks.values()
        return _cat([b.weight if b.gain == 1 else b.gain * b.weight for b in blocks], -2)

    @property
    def visible_bias(self) -> Tensor:
        """a, in the order of W's rows."""
        return _cat([block.bias for block in self.blocks.values()], -1)

    @property
    def hidden_bias(self) -> Tensor:
        """b, in the order of W's columns."""
        return self.bias

    def as_blocks(self, rows: Any) -> Visible:
        """Rows by block, as they are or from a matrix that holds all blocks side by side."""
        if isinstance(rows, dict):
            return rows
        values = self._as_matrix(rows, self.visible_size, "visible")
        parts = values.split([block.size for block in self.blocks.values()], -1)
        return dict(zip(self.blocks, parts, strict=True))

    def _as_matrix(self, rows: Any, width: int, side: str) -> Tensor:
        values = torch.as_tensor(rows).to(self.bias)
        require(
            values.ndim > 1 and values.shape[-1] == width,
            f"Expected rows of {width} {side} values, not the shape {list(values.shape)}.",
        )
        return values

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
        """Each row's number of draws D, such as of words: [..., rows, 1]. None without counts."""
        for name, values in visible.items():
            if self.blocks[name].has_draws:
                return self.blocks[name].units.draws(values)
        return None

    def _scaled_bias(self, draws: Tensor | None) -> Tensor:
        """D b + c."""
        bias = self.bias.unsqueeze(-2)
        return bias if draws is None else draws * bias + self.offset

    def hidden_field(self, visible: Visible) -> Tensor:
        """sum_k gain_k v_k W_k + D b + c."""
        draws = self.draws(visible)
        field = None if draws is None else self._scaled_bias(draws)
        for name, values in visible.items():
            block = self.blocks[name]
            field = block.up(values, self.bias) if field is None else block.up(values) + field
        return self._scaled_bias(draws) if field is None else field

    def phase(self, visible: Visible | Tensor) -> Phase:
        """One upward pass: a `Phase` with the rows' hidden field and mean activity."""
        visible = self.as_blocks(visible)
        field = self.hidden_field(visible)
        return Phase(visible, field, self.hidden.mean(field))

    @property
    def output_size(self) -> int:
        return self.hidden_size

    def output(self, visible: Visible) -> Tensor:
        """What the next layer sees of some rows."""
        return self.hidden.mean(self.hidden_field(visible))

    def sample_visible(
        self, hidden: Tensor, generator: Generator, draws: Tensor | None = None, beta: Beta = None
    ) -> Visible:
        """A draw of every block from p(v | h), as a dict. Counts need their `draws`."""
        return {
            name: block.sample(block.field(hidden, beta), draws, generator)
            for name, block in self.blocks.items()
        }

    def mean_visible(self, hidden: Tensor, draws: Tensor | None = None) -> Visible:
        """E[v | h] for every block, as a dict. Counts need their `draws`."""
        return {name: block.mean(block.field(hidden), draws) for name, block in self.blocks.items()}

    def fields_at(self, visible: Visible, hidden: Tensor) -> Visible:
        """Each visible unit's field, given the hidden units and the other visible ones."""
        return {name: block.field(hidden) for name, block in self.blocks.items()}

    def redraw_visible(
        self, visible: Visible, hidden: Tensor, beta: float, held: Visible, generator: Generator
    ) -> tuple[Visible, Visible]:
        """Half a Gibbs step at β: the new rows, and the fields from which they were drawn.

        Values of `held` stay, but for its NaNs.
        """
        draws, drawn, fields = self.draws(visible), {}, {}
        for name, block in self.blocks.items():
            fields[name] = block.field(hidden, None if beta == 1 else beta)
            drawn[name] = block.sample(fields[name], draws, generator)
            if name in held:
                drawn[name] = torch.where(held[name].isnan(), drawn[name], held[name])
        return drawn, fields

    def gibbs(
        self, start: State, generator: Any = None, steps: int = 1, temperature: float = 1.0
    ) -> State:
        """`steps` rounds of drawing h from v and v from h, with W, a and b over `temperature`.

        A `Phase` gives a `Phase`, and a matrix a matrix. The generator is by default torch's own.
        The temperature leaves a Gaussian unit's variance as it is.
        """
        require_positive(temperature=temperature)
        if not isinstance(start, Phase):
            with torch.no_grad():
                given = self.as_blocks(start)
                last = self.gibbs(self.phase(given), generator, steps, temperature)
            return _cat([last.visible[name] for name in given], -1)

        def tempered(field: Tensor) -> Tensor:
            return field if temperature == 1 else field / temperature

        phase, draws = start, self.draws(start.visible)
        for _ in range(steps):
            hidden = self.hidden.sample(tempered(phase.field), generator)
            visible = {
                name: block.sample(tempered(block.field(hidden)), draws, generator)
                for name, block in self.blocks.items()
            }
            phase = self.phase(visible)
        return phase

    def visible_score(self, visible: Visible) -> Tensor:
        """The terms of -E in v alone: sum_k a_k . v_k + base_k(v_k)."""
        scores = [
            (values * self.blocks[name].bias.unsqueeze(-2)).sum(-1)
            + self.blocks[name].units.log_base(values)
            for name, values in visible.items()
        ]
        return sum(scores[1:], scores[0])

    def energy(self, visible: Visible | Tensor, hidden: Tensor) -> Tensor:
        """E(v, h), shaped [..., rows]."""
        visible, h = self.as_blocks(visible), self._as_matrix(hidden, self.hidden_size, "hidden")
        coupled = (h * self.hidden_field(visible)).sum(-1)
        return -self.visible_score(visible) - self.hidden.log_base(h) - coupled

    def free_energy(self, visible: Visible | Tensor) -> Tensor:
        """F(v) = -log sum_h exp(-E(v, h)), shaped [..., rows]."""
        visible = self.as_blocks(visible)
        return -self.visible_score(visible) - self.hidden.log_partition(self.hidden_field(visible))

    def hidden_free_energy(self, hidden: Tensor, draws: Tensor | None = None) -> Tensor:
        """-log sum_v exp(-E(v, h)), shaped [..., rows]."""
        score = (hidden * self._scaled_bias(draws)).sum(-1) + self.hidden.log_base(hidden)
        for block in self.blocks.values():
            score = score + block.log_partition(block.field(hidden), draws)
        return -score

    def log_partition(
        self, *, length: int | None = None, chains: int = 100, steps: int = 10_000, seed: int = 0
    ) -> float:
        """log Z: exact if a layer is small, else from the ladder of training, else by AIS.

        With counts it is that of documents of `length` words.
        """
        from rbmlab.core.likelihood.partition import log_partition  # which is built on this class

        require_positive(length=length, chains=chains, steps=steps)
        require_at_most(length=length, chains=chains, steps=steps)
        require(self.has_draws == bool(length), "Give a length for counts, and for counts alone.")
        lengths = self.bias.new_tensor([length]) if length else None
        generator = seeded("log Z", seed, device=self.bias.device)
        return log_partition(self, chains, steps, generator, lengths).log_z.item()

    def annealed_score(self, visible: Visible) -> Tensor:
        """sum_k (a_k - a0_k) . v_k: what β multiplies in -F, beside the hidden field."""
        scores = [
            values @ (self.blocks[name].bias - self.blocks[name].base_field)
            for name, values in visible.items()
        ]
        return sum(scores[1:], scores[0])


def _cat(parts: list[Tensor], axis: int) -> Tensor:
    """`torch.cat`, without the copy of a single part."""
    return parts[0] if len(parts) == 1 else torch.cat(parts, axis)


def side_by_side(visible: Visible) -> Tensor:
    """The blocks as one matrix, which is what the fine-tuned network takes."""
    return _cat(list(visible.values()), -1)
