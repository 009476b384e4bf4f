"""A trial of each stage of pretraining, so that none fails after another has taken its time."""

import torch

from rbmlab import registry
from rbmlab.config.pretraining import PretrainingConfig
from rbmlab.core.contracts import ROWS, trial_rows, verify_objective, verify_penalty, verify_sampler
from rbmlab.core.machines.base import Machine
from rbmlab.core.mcmc.sampling import with_held
from rbmlab.core.objectives.contrastive import ContrastiveGradient
from rbmlab.core.objectives.losses import uses_sampler
from rbmlab.core.random import seeded
from rbmlab.core.rbm import RBM, Visible
from rbmlab.core.samplers.trajectory import Trajectory
from rbmlab.core.semirestricted import SemiRestricted
from rbmlab.data.prepare import Splits
from rbmlab.errors import RbmlabError, require
from rbmlab.memory import BYTES_PER_UNIT, BYTES_PER_WEIGHT, require_room
from rbmlab.training.gradients import objective_for
from rbmlab.training.stage import Place


@torch.no_grad()
def dry_run(machine: Machine, config: PretrainingConfig, splits: Splits) -> None:
    """Try each stage of an RBM on a few training rows, with draws for whatever they lack."""
    few = splits.pretrain.take(torch.arange(ROWS) * len(splits.pretrain) // ROWS)
    rows = machine.from_data(splits.schema.drawn(few.dense(), seeded()))
    observed = (few.observed or {}).items()
    with_missing = rows | {name: rows[name].where(known, torch.nan) for name, known in observed}
    batch = min(splits.module.batch_size, len(splits.pretrain))
    stages = [stage for stage in config.declared.values() if stage.kind == "rbm"]
    for number, stage in enumerate(stages):
        inputs = machine.input_of(stage.layer, rows) if number else with_missing
        try:
            rbm = machine.part(stage, lambda: rows)
            trial = with_held(trial_rows(rbm), inputs)
            _dry_run_stage(rbm, config.stages[stage.name], trial, batch)
        except RbmlabError as error:
            if not number:
                raise
            raise RbmlabError(f"In {stage.name}: {error}") from error
    machine.keep_layers_alone()


def _dry_run_stage(rbm: RBM, settings: PretrainingConfig, rows: Visible, batch: int) -> None:
    gradient = objective_for(rbm, settings, Place())
    if gradient.penalty is not None:
        verify_penalty(gradient.penalty, rbm.hidden_size // rbm.positions, rbm.hidden)
    _require_plain_where_needed(gradient, settings)
    objective = registry.create("objectives", settings.objective)
    verify_objective(objective, rbm, rows)
    chains = (gradient.sampler.chain_count or batch) * getattr(gradient.sampler, "temperatures", 1)
    units, weights = rbm.visible_size + rbm.hidden_size, sum(map(torch.numel, rbm.parameters()))
    snapshots = settings.snapshots
    require_room(
        BYTES_PER_UNIT * (batch + chains) * units + (BYTES_PER_WEIGHT + 8 * snapshots) * weights,
        f"Training {units:,} units on batches of {batch:,} with {chains:,} chains needs about",
        "Use a smaller batch, or fewer chains, units or snapshots.",
    )
    verify_sampler(gradient.sampler, rbm, rbm.phase(rows))
    require(
        uses_sampler(type(objective)) or settings.sampler == registry.full_spec("samplers", "cd"),
        f"The objective {settings.objective['class_path']} draws nothing, so model.sampler "
        "cannot take effect. Set it to cd.",
    )
    settings.build(rbm.parameters())


def _require_plain_where_needed(gradient: ContrastiveGradient, settings: PretrainingConfig) -> None:
    rbm = gradient.rbm
    cures = {
        "model.centred to false": settings.centred and not isinstance(rbm, SemiRestricted),
        "model.init_from_clusters to false": settings.init_from_clusters,
        "model.non_negative to false": not {*gradient.non_negative} <= {*rbm.parameters()}
        or (settings.non_negative and isinstance(rbm, SemiRestricted)),
        "model.sampler to another than trajectory": isinstance(gradient.sampler, Trajectory),
    }
    needed = [cure for cure, is_asked in cures.items() if is_asked]
    require(
        rbm.is_plain or not needed,
        f"Some settings need a plain matrix of weights, which this machine's layers lack. Set "
        f"{', and '.join(needed)}.",
    )
