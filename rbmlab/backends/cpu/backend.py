"""What the kernels can do. Numba is imported only once they are chosen."""

import os

import torch
from torch import Generator, nn

from rbmlab import private
from rbmlab.backends.base import Backend, Work
from rbmlab.backends.cpu.plugins import data_range, levels_of
from rbmlab.backends.eager import Update
from rbmlab.core.machines.folded import MeanFieldGradient
from rbmlab.core.mcmc.gibbs import ChainResult, GibbsSchedule
from rbmlab.core.objectives.autograd import AutogradGradient
from rbmlab.core.objectives.contrastive import ContrastiveGradient
from rbmlab.core.objectives.gradient import Gradient
from rbmlab.core.objectives.pairwise import PairwiseGradient
from rbmlab.core.penalties.base import defines
from rbmlab.core.rbm import RBM, Visible, side_by_side
from rbmlab.core.samplers.base import ContrastiveDivergence, Persistent, Tempering
from rbmlab.core.samplers.trajectory import Trajectory
from rbmlab.core.semirestricted import SemiRestricted
from rbmlab.core.supervised.backpropagation import Backpropagation
from rbmlab.core.supervised.network import Ramp
from rbmlab.core.units import Bernoulli, Categorical, Counts, DoubleReLU, Gaussian, ReLU, Units

VISIBLE = (Categorical, Counts, Gaussian, ReLU)
HIDDEN = (*VISIBLE, DoubleReLU)
"""Beside these, there is a kernel for any units that `levels_of` describes."""
PLAIN_SAMPLERS = ContrastiveDivergence, Persistent
DENSE_FROM = 0.4
"""The share of values above 0 from which the kernels save no multiplication on the data."""
BFLOAT16_FROM = 4e7
"""The multiplications by units that are on, in a pass, from which torch's products then win."""
TUNED_BY_TORCH_FROM = 2e7
"""The same for a network, in all of its multiplications."""


class Kernels(Backend):
    name = "the compiled kernels"

    def cannot_walk(self, rbm: RBM) -> str | None:
        if isinstance(rbm, SemiRestricted):
            return self._cannot_hold(rbm)
        return self._cannot_hold(rbm) or next(map(_no_kernel, _asked_units(rbm)), None)

    def _cannot_hold(self, part: nn.Module) -> str | None:
        if os.environ.get("RBMLAB_KERNELS") == "0":
            return "RBMLAB_KERNELS is 0"
        if not all(parameter.is_cpu for parameter in part.parameters()):
            return "the kernels are for CPUs"
        if any(parameter.dtype != torch.float32 for parameter in part.parameters()):
            return "the kernels need weights in float32"
        if isinstance(part, RBM) and not (part.is_plain or isinstance(part, SemiRestricted)):
            return "the kernels need a plain matrix of weights"
        try:
            import numba
        except ImportError as error:
            return f"Numba cannot be imported ({str(error).rstrip('.')})"
        return "NUMBA_DISABLE_JIT is set" if numba.config.DISABLE_JIT else None

    def cannot_update(self, work: Work) -> str | None:
        objective = work.objective
        if isinstance(objective, Backpropagation):
            return self._cannot_hold(objective.network) or _cannot_tune(objective, work)
        if isinstance(objective, PairwiseGradient):
            return self._cannot_hold(objective.rbm)
        if isinstance(objective, AutogradGradient):
            return "autograd finds its gradient"
        if isinstance(objective, MeanFieldGradient):
            return "there is no kernel for mean field"
        if type(objective) is not ContrastiveGradient:
            name = type(objective).__name__.removesuffix("Gradient")
            return f"there is no kernel for the objective {name}"
        if type(objective.sampler) not in (*PLAIN_SAMPLERS, Tempering, Trajectory):
            return f"there is no kernel for the sampler {type(objective.sampler).__name__}"
        rbm = objective.rbm
        if reason := self._cannot_hold(rbm):
            return reason
        for units in _asked_units(rbm):
            needs_partition = objective.label and units is rbm.hidden
            is_tempered = type(objective.sampler) not in PLAIN_SAMPLERS
            if needs_partition or is_tempered or rbm.has_draws or [*units.parameters()]:
                return _no_kernel(units)
        if type(rbm.hidden) is Gaussian and rbm.hidden.learn_variance:
            return "there is no kernel for hidden units that learn their variance"
        if len(objective.trained) != len([*rbm.parameters()]):
            return "some of the layer's parameters are frozen"
        if [*rbm.hidden.parameters()] and _has_activity_loss(objective):
            return "the kernels learn the units' own parameters from the likelihood alone"
        if objective.dtype is not None and private.cpu_has_bfloat16():
            values = side_by_side(work.rows()).clamp(max=1)
            rows = work.batch_size / objective.ranks.size
            products = rows * values.sum(-1).mean() * rbm.hidden_size
            if (values > 0).float().mean() > DENSE_FROM and products > BFLOAT16_FROM:
                return "products this large and dense are faster in bfloat16"
        return None

    def update_class(self, objective: Gradient) -> type[Update]:
        from rbmlab.backends.cpu.compiled import Compiled
        from rbmlab.backends.cpu.couplings import CompiledPairwise
        from rbmlab.backends.cpu.ladder import CompiledTrajectory
        from rbmlab.backends.cpu.tuning import CompiledTuning

        if isinstance(objective, PairwiseGradient):
            return CompiledPairwise
        if not isinstance(objective, ContrastiveGradient):
            return CompiledTuning
        return CompiledTrajectory if type(objective.sampler) is Trajectory else Compiled

    def run_chains(
        self, rbm: RBM, visible: Visible, schedule: GibbsSchedule, generator: Generator
    ) -> ChainResult:
        from rbmlab.backends.cpu import chains, couplings

        if isinstance(rbm, SemiRestricted):
            return couplings.run_chains(rbm, visible, schedule, generator)
        return chains.run_chains(rbm, visible, schedule, generator)


def _cannot_tune(objective: Backpropagation, work: Work) -> str | None:
    if type(objective) is not Backpropagation:
        return "autograd finds its gradient"
    if objective.adversarial or work.has_unlabelled:
        return "there is no kernel for adversarial or unlabelled rows"
    for units in objective.units:
        if type(units) not in (Bernoulli, Ramp):
            return f"there is no kernel for a network of {type(units).__name__} units"
    for name, rows in work.rows().items():
        if name in work.noise.units and not data_range(work.noise.units[name], rows.shape[1]):
            return "there is no kernel for these units' from_data"
    weights = sum(linear.weight.shape[-2:].numel() for linear in objective.linears)
    is_large = weights * work.batch_size / objective.ranks.size > TUNED_BY_TORCH_FROM
    if is_large and objective.dtype is not None and private.cpu_has_bfloat16():
        return "products this large and dense are faster in bfloat16"
    return None


def _asked_units(rbm: RBM) -> list[Units]:
    """Those without a kernel. In an update, torch can answer for them."""
    return [
        units
        for units, size in rbm.sized_units
        if type(units) not in (HIDDEN if units is rbm.hidden else VISIBLE)
        and not levels_of(units, size)
    ]


def _no_kernel(units: Units) -> str:
    return f"there is no kernel for {type(units).__name__} units"


def _has_activity_loss(objective: ContrastiveGradient) -> bool:
    """Whether a penalty or a discriminative term depends on the hidden activity."""
    terms = [] if objective.penalty is None else objective.penalty.terms()
    penalised = any(defines(term, cost) for _, term in terms for cost in ("mean_cost", "row_cost"))
    return penalised or (
        objective.label is not None and objective.label.settings.discriminative > 0
    )
