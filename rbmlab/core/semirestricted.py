"""An RBM whose visible units are also coupled with each other.

    -E(v, h) = -E_RBM(v, h) + v J v / 2

Without hidden units it is a Potts or an Ising model. Given h the sites still depend on each other,
so a Gibbs step sweeps over them.
"""

import copy
from typing import Any, Self

import torch
from torch import Generator, Tensor, nn

from rbmlab.core.blocks import Beta
from rbmlab.core.couplings import Couplings, sites_of
from rbmlab.core.rbm import RBM, Phase, State, Visible, side_by_side
from rbmlab.errors import RbmlabError, require
from rbmlab.memory import require_memory

BYTES_PER_COUPLING = 32
"""In training: J and its copy for the kernels, two moments, gradients and a checkpoint."""
_TOO_WIDE = "Couplings grow with the square of the sites. Use fewer sites, or an RBM."
_NEEDS_RBM = "That needs an RBM: in a pairwise machine, the visible units depend on each other."


class SemiRestricted(RBM):
    """`couplings` is J, over all blocks side by side."""

    is_plain = False
    _at_work: Couplings | None = None

    def __init__(self, rbm: RBM) -> None:
        super().__init__(rbm.blocks, rbm.hidden, rbm.hidden_size)
        self.sites = sites_of(self.blocks.values())
        require_memory(self.visible_size, self.visible_size, BYTES_PER_COUPLING, _TOO_WIDE)
        self.couplings = nn.Parameter(torch.zeros(self.visible_size, self.visible_size))
        for parameter in self.parameters():
            parameter.requires_grad &= parameter.numel() > 0

    @property
    def pairs(self) -> Couplings:
        return self._at_work or Couplings(self.couplings, self.sites)

    def using(self, pairs: Couplings) -> Self:
        """The same model, with the same parameters, in which `pairs` does the work on J."""
        twin = copy.copy(self)
        twin._at_work = pairs
        return twin

    def _in_order(self, visible: Visible) -> Tensor:
        return side_by_side({name: visible[name] for name in self.blocks})

    def _pair_score(self, visible: Visible) -> Tensor:
        rows = self._in_order(visible)
        return (self.pairs.field(rows) * rows).sum(-1) / 2

    def visible_score(self, visible: Visible) -> Tensor:
        return super().visible_score(visible) + self._pair_score(visible)

    def annealed_score(self, visible: Visible) -> Tensor:
        return super().annealed_score(visible) + self._pair_score(visible)

    def fields_at(self, visible: Visible, hidden: Tensor) -> Visible:
        from_sites = self.pairs.field(self._in_order(visible))
        return self.as_blocks(self._external_field(hidden, None) + from_sites)

    def _external_field(self, hidden: Tensor, beta: Beta) -> Tensor:
        """All of the visible units' field but that from each other."""
        hidden = hidden if self.hidden_size else hidden.new_empty(1, 0)  # one row serves all
        return side_by_side({k: block.field(hidden, beta) for k, block in self.blocks.items()})

    def in_gauge(self, couplings: Tensor) -> Tensor:
        """A matrix like J, with the units' gauge along both axes."""
        for _ in range(2):
            parts = self.as_blocks(couplings).items()
            couplings = torch.cat([self.blocks[k].units.in_gauge(part.mT) for k, part in parts])
        return couplings

    def redraw_visible(
        self,
        visible: Visible,
        hidden: Tensor,
        beta: float,
        held: Visible,
        generator: Generator,
        sweeps: int = 1,
    ) -> tuple[Visible, Visible]:
        is_held = None
        if held:
            free = {name: torch.full_like(values, torch.nan) for name, values in visible.items()}
            is_held = self._in_order(free | held).isfinite()
        external, rows = self._external_field(hidden, beta), self._in_order(visible)
        rows, fields = self.pairs.sweep(rows, external, beta, is_held, generator, sweeps)
        return self.as_blocks(rows), self.as_blocks(fields.mul_(beta).add_(external))

    def gibbs(
        self, start: State, generator: Any = None, steps: int = 1, temperature: float = 1.0
    ) -> State:
        if not isinstance(start, Phase):
            return super().gibbs(start, generator, steps, temperature)
        phase, rows, beta = start, self._in_order(start.visible), 1 / temperature
        for sweeps in [1] * steps if self.hidden_size else [steps]:
            hidden = self.hidden.sample(beta * phase.field, generator)
            external = beta * self._external_field(hidden, None)
            rows, _ = self.pairs.sweep(rows, external, beta, None, generator, sweeps)
            phase = self.phase(rows)
        return phase

    def sample_visible(
        self, hidden: Tensor, generator: Generator, draws: Tensor | None = None, beta: Beta = None
    ) -> Visible:
        """Only at β = 0, where the sites are independent."""
        require(isinstance(beta, float) and beta == 0, _NEEDS_RBM)
        return super().sample_visible(hidden, generator, draws, beta)

    def mean_visible(self, hidden: Tensor, draws: Tensor | None = None) -> Visible:
        raise RbmlabError(_NEEDS_RBM)

    def hidden_free_energy(self, hidden: Tensor, draws: Tensor | None = None) -> Tensor:
        raise RbmlabError(_NEEDS_RBM)
