"""Bringing a model and its data together, and refusing what cannot work before training."""

from dataclasses import replace
from itertools import pairwise
from typing import TYPE_CHECKING

import torch

from rbmlab.config.changes import Until
from rbmlab.config.config import Config
from rbmlab.config.pretraining import PretrainingConfig
from rbmlab.core.contracts import verify_machine
from rbmlab.core.machines.base import Machine
from rbmlab.core.ranks import Ranks
from rbmlab.data.prepare import Splits, dataset_of, prepare, schema_for_further_training
from rbmlab.errors import counted, require
from rbmlab.memory import BYTES_PER_WEIGHT, require_memory, require_room
from rbmlab.model.architecture import build_machine, plan_of, sizes_of
from rbmlab.model.devices import CPU
from rbmlab.model.model import Model
from rbmlab.training.dry_run import dry_run
from rbmlab.training.first_weights import set_base_rates
from rbmlab.training.progress import Progress
from rbmlab.training.stage import require_suited
from rbmlab.training.trials import Trials

if TYPE_CHECKING:
    from rbmlab.data.module import DataModule

BYTES_PER_HIDDEN_UNIT = 48
"""For one row of a batch: the fields and activities of both phases, with their gradients."""


def new_model(config: Config, splits: Splits) -> Model:
    """An untrained model."""
    settings, schema = config.model, splits.schema
    plan = plan_of(settings, schema)
    for below, size in pairwise(sizes_of(plan)):
        require_memory(below, size, BYTES_PER_WEIGHT)
    machine = build_machine(settings, plan, schema)
    require_rows_fit(machine, splits, CPU)
    for rbm in machine.layers:
        require_memory(splits.module.batch_size, rbm.hidden_size, BYTES_PER_HIDDEN_UNIT)
    verify_machine(machine)
    require(machine.has_draws or not settings.word_dropout, "word_dropout needs counts.")
    require_suited(machine, splits.pretrain)
    dry_run(machine, settings, splits)
    return Model(machine, plan, schema, config.stored(), origin=_files_of(splits.module))


def require_rows_fit(machine: Machine, splits: Splits, device: torch.device) -> None:
    """Unless they are streamed, a stage has all rows on its device, with its input for each."""
    if not splits.module.is_streamed:
        rows, cure = splits.pretrain, splits.module.memory_advice
        needed = 4 * len(rows) * max([0, *(rbm.output_size for rbm in machine.layers[:-1])])
        if rows.is_dense and device.type != "cpu":
            needed += rows.bytes
        if rows.is_dense and rows.observed:  # the copy in which missing cells are redrawn
            needed += rows.bytes
        require_room(needed, f"Training on {counted(len(rows), 'row')} needs", cure, device)


def _files_of(data: "DataModule") -> dict[str, list[str]]:
    """Recorded, so that a command can spare them without importing the data module."""
    return {"files": [*map(str, data.source_files())]}


def start_model(config: Config, data: "DataModule", ranks: Ranks) -> tuple[Model, Splits]:
    splits = prepare(data, config.seed, units=config.model.visible_units, ranks=ranks)
    if not (config.model.trials and config.model.open_choices):
        return new_model(config, splits), splits
    require_alone(config, ranks.size)
    chosen = Trials(config, splits, new_model).chosen()
    model = new_model(replace(config, model=config.model.with_choices(chosen)), splits)
    model.config, model.origin["chosen"] = config.stored(), chosen
    return model, splits


def require_alone(config: Config, processes: int) -> None:
    """Processes might not agree on what the trials show."""
    require(
        processes == 1 or not (config.model.trials and config.model.open_choices),
        "model.trials needs a single process. Set it to 0, and give the size, the penalty "
        "and the epochs that a run on one device has chosen.",
    )


def settings_for(model: Model, given: PretrainingConfig) -> PretrainingConfig:
    """The `given` settings, for a model whose layers exist and are to be trained further."""
    own, usual = model.config.model.arguments, PretrainingConfig().arguments
    fixed = [key for key in own if model.config.until(f"model.{key}") == Until.WEIGHTS]
    late = [key for key in fixed if given.arguments[key] not in (own[key], usual[key], ["auto"])]
    require(not late, f"{', '.join(late)} cannot change once there are weights.")
    return replace(given, **{key: own[key] for key in fixed})


def adopt_data(model: Model, data: "DataModule", seed: int, ranks: Ranks) -> Splits:
    """Give a model other data, to train it further."""
    keep_classes, keep_scales = model.machine.label is not None, model.machine.network is not None
    model.schema = schema_for_further_training(
        data, seed, model.schema, ranks, keep_classes=keep_classes, keep_scales=keep_scales
    )
    model.config = replace(model.config, seed=seed, data=data.spec())
    model.origin["earlier_files"] = [*dict.fromkeys(map(str, model.source_files()))]
    model.origin |= _files_of(data)
    return prepare(data, seed, model.schema, ranks=ranks)


def prepare_further(model: Model, data: "DataModule", seed: int, ranks: Ranks) -> Splits:
    """Make a model ready for more pretraining."""
    splits = adopt_data(model, data, seed, ranks)
    require_suited(model.machine, splits.pretrain)
    model.machine.keep_layers_alone()
    model.snapshots = []
    if model.origin.pop("imported", False):  # whose base rates were a guess
        set_base_rates(model.machine, 0, splits.pretrain)
    return splits


def prepare_resume(
    model: Model, progress: Progress, config: Config, data: "DataModule", ranks: Ranks
) -> Splits:
    """Make ready to resume under `config`. What has changed too late is refused."""
    model.comparable(config).check_changes(config, progress.stage, progress.updates)
    dataset_of(data, model.schema, ranks).require_matches(model.schema)
    model.config, model.origin = config.stored(), model.origin | _files_of(data)
    if progress.updates == 0:  # the settings may have changed, so the stage begins anew
        model.machine.network = None
    return prepare(data, config.seed, model.schema, ranks=ranks)
