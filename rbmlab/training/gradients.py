"""Which gradient trains an RBM, under its stage's settings."""

from collections.abc import Callable
from functools import partial

from rbmlab import registry
from rbmlab.config.pretraining import PretrainingConfig
from rbmlab.core.contracts import set_up
from rbmlab.core.machines.folded import Folded, MeanFieldGradient
from rbmlab.core.objectives.autoencoder import AutoencoderGradient
from rbmlab.core.objectives.autograd import AutogradGradient
from rbmlab.core.objectives.contrastive import ContrastiveGradient, ordered_units
from rbmlab.core.objectives.losses import Likelihood, Reconstruction
from rbmlab.core.objectives.pairwise import PairwiseGradient
from rbmlab.core.rbm import RBM
from rbmlab.core.samplers.base import Persistent, PersistentSweeps, Sampler, Tempering
from rbmlab.core.samplers.trajectory import Trajectory
from rbmlab.core.semirestricted import SemiRestricted
from rbmlab.errors import require
from rbmlab.training.stage import Place

CLOSED_FORMS: dict[type, type[ContrastiveGradient]] = {
    Likelihood: ContrastiveGradient,
    Reconstruction: AutoencoderGradient,
}


def _sweeping(sampler: Sampler) -> Sampler:
    require(
        not isinstance(sampler, Tempering | Trajectory),
        "A pairwise machine has no tempering. Set model.sampler to persistent.",
    )
    if type(sampler) is not Persistent:
        return sampler
    return PersistentSweeps(sampler.steps, sampler.chain_count, sampler.turns)


def objective_for(rbm: RBM, settings: PretrainingConfig, place: Place) -> ContrastiveGradient:
    """A layer's objective, with a new sampler and penalty."""
    penalty = None
    if settings.penalty is not None:
        penalty = registry.create("penalties", settings.penalty)
        set_up(penalty, rbm.hidden_size // rbm.positions)
        penalty.to(place.device)
    sampler = registry.create("samplers", settings.sampler)
    objective = registry.create("objectives", settings.objective)
    centred = settings.centred
    if centred is None:
        centred = rbm.is_plain and type(objective) is Likelihood and penalty is None
    kind: Callable[..., ContrastiveGradient] = partial(AutogradGradient, objective=objective)
    if isinstance(rbm, SemiRestricted):
        kind, sampler = partial(PairwiseGradient, objective=objective), _sweeping(sampler)
        centred = offsets_steps = settings.centred is not False
    elif isinstance(rbm, Folded):  # whose biases follow the step, which absent weights do not take
        kind, offsets_steps = MeanFieldGradient, centred
    else:
        kind = CLOSED_FORMS.get(type(objective), kind) if rbm.is_plain else kind
        # An optimiser that scales each gradient by itself leaves the biases behind the weights.
        # Bounded units on chains that start at the data recover from that, and others run away.
        recovers = rbm.hidden.is_bounded(rbm.hidden_size) and not isinstance(sampler, Persistent)
        is_smoothed = any(map(ordered_units, rbm.blocks.values()))
        offsets_steps = centred and (is_smoothed or (settings.is_adaptive and not recovers))
    return kind(
        rbm,
        sampler,
        penalty,
        centred,
        place.dtype,
        place.ranks,
        settings.non_negative,
        offsets_steps,
        place.may_round,
    )
