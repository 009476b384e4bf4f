"""What the kernels can do. Numba is imported only once they are chosen."""

import os

import torch
from torch import Generator

from rbmlab import private
from rbmlab.backends.base import Backend, Work
from rbmlab.backends.eager import Update
from rbmlab.core.machines.folded import MeanFieldGradient
from rbmlab.core.mcmc.gibbs import ChainResult, GibbsSchedule
from rbmlab.core.objectives.autograd import AutogradGradient
from rbmlab.core.objectives.contrastive import ContrastiveGradient
from rbmlab.core.penalties.base import defines
from rbmlab.core.rbm import RBM, Visible, side_by_side
from rbmlab.core.samplers.base import ContrastiveDivergence, Persistent, Tempering
from rbmlab.core.units import Bernoulli, Categorical, Counts, DoubleReLU, ReLU, Spin

VISIBLE = (Bernoulli, Categorical, Counts, Spin, ReLU)
HIDDEN = (*VISIBLE, DoubleReLU)
DENSE_FROM = 0.4
"""The share of values above 0 from which the kernels save no multiplication on the data."""
BFLOAT16_FROM = 4e7
"""The multiplications by units that are on, in a pass, from which torch's products then win."""


class Kernels(Backend):
    name = "the compiled kernels, in float32"

    def cannot_walk(self, rbm: RBM) -> str | None:
        if os.environ.get("RBMLAB_KERNELS") == "0":
            return "RBMLAB_KERNELS is 0"
        if not all(parameter.is_cpu for parameter in rbm.parameters()):
            return "the kernels are for CPUs"
        if any(parameter.dtype != torch.float32 for parameter in rbm.parameters()):
            return "the kernels need weights in float32"
        if not rbm.is_plain:
            return "the kernels need a plain matrix of weights"
        for units in (*(block.units for block in rbm.blocks.values()), rbm.hidden):
            if type(units) not in (HIDDEN if units is rbm.hidden else VISIBLE):
                return f"there is no kernel for {type(units).__name__} units"
        try:
            import numba
        except ImportError as error:
            return f"Numba cannot be imported ({str(error).rstrip('.')})"
        return "NUMBA_DISABLE_JIT is set" if numba.config.DISABLE_JIT else None

    def cannot_update(self, work: Work) -> str | None:
        objective = work.objective
        if isinstance(objective, AutogradGradient):
            return "autograd finds its gradient"
        if isinstance(objective, MeanFieldGradient):
            return "there is no kernel for mean field"
        if type(objective) is not ContrastiveGradient:
            name = type(objective).__name__.removesuffix("Gradient")
            return f"there is no kernel for the objective {name}"
        if type(objective.sampler) not in (ContrastiveDivergence, Persistent, Tempering):
            return f"there is no kernel for the sampler {type(objective.sampler).__name__}"
        rbm = objective.rbm
        if reason := self.cannot_walk(rbm):
            return reason
        if len(objective.trained) != len([*rbm.parameters()]):
            return "some of the layer's parameters are frozen"
        if objective.unit_parameters and _has_activity_loss(objective):
            return "the kernels learn the units' own parameters from the likelihood alone"
        if objective.dtype is not None and private.cpu_has_bfloat16():
            values = side_by_side(work.rows()).clamp(max=1)
            rows = work.batch_size / objective.ranks.size
            products = rows * values.sum(-1).mean() * rbm.hidden_size
            if (values > 0).float().mean() > DENSE_FROM and products > BFLOAT16_FROM:
                return "products this large and dense are faster in bfloat16"
        return None

    def update_class(self) -> type[Update]:
        from rbmlab.backends.cpu.compiled import Compiled

        return Compiled

    def run_chains(
        self, rbm: RBM, visible: Visible, schedule: GibbsSchedule, generator: Generator
    ) -> ChainResult:
        from rbmlab.backends.cpu.chains import run_chains

        return run_chains(rbm, visible, schedule, generator)


def _has_activity_loss(objective: ContrastiveGradient) -> bool:
    """Whether a penalty or a discriminative term depends on the hidden activity."""
    terms = [] if objective.penalty is None else objective.penalty.terms()
    penalised = any(defines(term, cost) for _, term in terms for cost in ("mean_cost", "row_cost"))
    return penalised or (
        objective.label is not None and objective.label.settings.discriminative > 0
    )
