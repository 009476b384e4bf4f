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
from rbmlab.core.rbm import RBM
from rbmlab.core.samplers.base import Persistent
from rbmlab.training.stage import Place

CLOSED_FORMS: dict[type, type[ContrastiveGradient]] = {
    Likelihood: ContrastiveGradient,
    Reconstruction: AutoencoderGradient,
}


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
    if isinstance(rbm, Folded):  # whose biases follow the step, which absent weights do not take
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
