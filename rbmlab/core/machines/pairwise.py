"""The pairwise Boltzmann machine."""

import copy
from collections.abc import Mapping
from typing import Any

from torch import Generator, Tensor, nn

from rbmlab.core.labels import LABEL
from rbmlab.core.machines.base import Layout, StageSpec
from rbmlab.core.machines.dbn import DBN
from rbmlab.core.mcmc.gibbs import ChainRunner, run_chains
from rbmlab.core.mcmc.sampling import equilibrate, with_held
from rbmlab.core.objectives.centring import base_rates
from rbmlab.core.rbm import RBM, Visible
from rbmlab.core.semirestricted import SemiRestricted
from rbmlab.core.supervised.network import unroll
from rbmlab.errors import require

SWEEPS = 200
MEAN_FIELD_STEPS = 30


class Pairwise(DBN):
    """Couplings between the visible units: a Potts or Ising model, with or without hidden units."""

    def build(self, rbms: list[RBM], layout: Layout) -> list[RBM]:
        require(len(rbms) == 1, "It takes one of hidden_sizes, or [] for none.")
        require(LABEL not in rbms[0].blocks, "It takes no label block. Make the label a column.")
        return [SemiRestricted(rbms[0])]

    def stages(self, settings: Mapping[str, Any]) -> list[StageSpec]:
        return super().stages(settings) or [StageSpec("layer1", 0)]

    @property
    def multiplications(self) -> int:
        """A one-hot site takes one row of J."""
        rbm = self.first
        assert isinstance(rbm, SemiRestricted)
        return super().multiplications + len(rbm.sites) * rbm.visible_size

    def _means(self, fields: Visible) -> Visible:
        return {name: self.blocks[name].units.mean(field) for name, field in fields.items()}

    def reconstruct(self, layer: int, visible: Visible) -> tuple[Visible, Tensor, Visible]:
        """Each site from the others, and from the mean activity."""
        phase = self.first.phase(visible)
        return visible, phase.activity, self._means(self.first.fields_at(visible, phase.activity))

    def decode(self, features: Tensor, draws: Tensor | None = None) -> Visible:
        """By damped mean field, from the base rates."""
        rows = {k: base_rates(block).expand(len(features), -1) for k, block in self.blocks.items()}
        for _ in range(MEAN_FIELD_STEPS):
            means = self._means(self.first.fields_at(rows, features))
            rows = {name: rows[name].lerp(means[name], 0.5) for name in rows}
        return rows

    def unrolled(self, outputs: int) -> nn.Sequential:
        """The couplings have no part in the upward pass."""
        rbm = self.first
        require(rbm.hidden_size, "Fine-tuning needs hidden units. Give model.hidden_sizes.")
        plain = RBM(rbm.blocks, copy.deepcopy(rbm.hidden), rbm.hidden_size)
        plain.hidden, plain.bias = rbm.hidden, rbm.bias
        return unroll([plain], outputs)

    @property
    def usual_steps(self) -> int:
        return SWEEPS

    def sample(
        self,
        rows: int,
        steps: int,
        generator: Generator,
        *,
        code: Tensor | None = None,
        given: Visible | None = None,
        draws: Tensor | None = None,
        mean: bool = False,
        run_chains: ChainRunner = run_chains,
    ) -> tuple[Visible, Visible]:
        phase = equilibrate(self.first, rows, steps, generator, given or {}, None, run_chains)
        if not mean:
            return phase.visible, {}
        return with_held(self.reconstruct(0, phase.visible)[2], given or {}), {}
