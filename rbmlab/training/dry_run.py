"""A trial of each stage of pretraining, so that none fails after another has taken its time."""

import torch

from rbmlab import registry
from rbmlab.config.layers import Layer, layer_stages
from rbmlab.config.merging import PlainConfig
from rbmlab.core.contracts import (
    ROWS,
    trial_rows,
    verify_objective,
    verify_penalty,
    verify_sampler,
)
from rbmlab.core.machines.base import Machine
from rbmlab.core.machines.dbm import DBM
from rbmlab.core.mcmc.sampling import with_held
from rbmlab.core.objectives.contrastive import ContrastiveGradient
from rbmlab.core.objectives.losses import uses_sampler
from rbmlab.core.random import seeded
from rbmlab.core.rbm import RBM, Visible
from rbmlab.core.samplers.trajectory import Trajectory
from rbmlab.data.prepare import Data
from rbmlab.errors import RbmlabError, require
from rbmlab.training.pretraining import objective_for
from rbmlab.training.stage import Place


@torch.no_grad()
def dry_run(machine: Machine, config: PlainConfig, data: Data) -> None:
    """Try each stage on a few training rows, with draws for whatever they lack."""
    few = data.pretrain.take(torch.arange(ROWS) * len(data.pretrain) // ROWS)
    rows = machine.from_data(data.schema.drawn(few.dense(), seeded()))
    parts = [(rbm, machine.input_of(n, rows)) for n, rbm in enumerate(machine.layers)]
    gaps = {name: rows[name].where(own, torch.nan) for name, own in (few.observed or {}).items()}
    parts[0] = machine.first, rows | gaps
    parts += [(machine.folded(), rows)] if isinstance(machine, DBM) else []
    for (rbm, seen), (name, settings) in zip(parts, layer_stages(config).items(), strict=True):
        try:
            _dry_run_stage(rbm, settings, with_held(trial_rows(rbm), seen))
        except RbmlabError as error:
            if rbm is machine.first:
                raise
            raise RbmlabError(f"In {name}: {error}") from error


def _dry_run_stage(rbm: RBM, settings: Layer, rows: Visible) -> None:
    learner = objective_for(rbm, settings, Place())
    if learner.penalty is not None:
        verify_penalty(learner.penalty, rbm.hidden_size // rbm.positions, rbm.hidden)
    _require_plain_where_needed(learner, settings)
    objective = registry.create("objectives", settings.objective)
    verify_objective(objective, rbm, rows)
    verify_sampler(learner.sampler, rbm, rbm.phase(rows))
    require(
        uses_sampler(type(objective)) or settings.sampler == registry.full_spec("samplers", "cd"),
        f"The objective {settings.objective['class_path']} draws nothing, so model.sampler "
        "cannot take effect. Set it to cd.",
    )
    settings.build(rbm.parameters())


def _require_plain_where_needed(learner: ContrastiveGradient, settings: Layer) -> None:
    rbm = learner.rbm
    cures = {
        "model.centred to false": settings.centred,
        "model.init_from_clusters to false": settings.init_from_clusters,
        "model.non_negative to false": not {*learner.non_negative} <= {*rbm.parameters()},
        "model.sampler to another than trajectory": isinstance(learner.sampler, Trajectory),
    }
    needed = [cure for cure, is_asked in cures.items() if is_asked]
    require(
        rbm.is_plain or not needed,
        f"Some settings need a plain matrix of weights, which this machine's layers lack. Set "
        f"{', and '.join(needed)}.",
    )
