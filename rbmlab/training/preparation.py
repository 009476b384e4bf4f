"""Bringing a model and its data together, and refusing what cannot work before training."""

from itertools import pairwise

import torch

from rbmlab import registry
from rbmlab.config.merging import PlainConfig
from rbmlab.config.stages import refuse_changes
from rbmlab.core.contracts import (
    verify_machine,
)
from rbmlab.core.machines.base import Machine
from rbmlab.data.prepare import Data
from rbmlab.errors import counted, require
from rbmlab.memory import FEWER, STREAM, require_memory, require_room
from rbmlab.model.architecture import build_machine, hidden_sizes, plan_of, sizes_of
from rbmlab.model.model import Model
from rbmlab.training.dry_run import dry_run
from rbmlab.training.progress import Progress
from rbmlab.training.stage import CPU, require_suited

# The weights, their gradient, two moments of the optimiser, and a checkpoint being written.
BYTES_A_WEIGHT = 4 * 7
# The fields and activities of both phases, with their slopes.
BYTES_A_UNIT = 4 * 12


def new_model(config: PlainConfig, data: Data) -> Model:
    """An untrained model for a `model` section and some data."""
    require(isinstance(data, Data), "The data must be one of rbmlab's data modules.")
    data.serve(config["visible_units"])
    plan = plan_of(config, data.schema)
    for below, size in pairwise(sizes_of(plan)):
        require_memory(below, size, BYTES_A_WEIGHT)
    machine = build_machine(config, plan, data.schema)
    require_rows_fit(machine, data, CPU)
    require_memory(data.batch_size, max(rbm.hidden_size for rbm in machine.layers), BYTES_A_UNIT)
    verify_machine(machine)
    require(machine.first.has_draws or not config["word_dropout"], "word_dropout needs counts.")
    require_suited(machine, data.pretrain)
    dry_run(machine, config, data)
    stored = {"seed_everything": data.seed, "data": data.spec(), "model": config}
    stored |= {"finetune": None, "trainer": {}}
    return Model(machine, plan, data.schema, stored, origin=_files_of(data))


def require_rows_fit(machine: Machine, data: Data, device: torch.device) -> None:
    """Unless they are streamed, a stage has all rows on its device, with its input for each."""
    if not data.is_streamed:
        rows = data.pretrain
        needed = 4 * len(rows) * max([0, *(rbm.output_size for rbm in machine.layers[:-1])])
        copies = (device.type != "cpu") + bool(rows.observed)
        needed += rows.bytes * copies * rows.is_dense
        cure = STREAM if data.can_stream else FEWER
        require_room(needed, f"Training on {counted(len(rows), 'row')} needs", cure, device)


def _files_of(data: Data) -> dict[str, list[str]]:
    """Recorded, so that a command can spare them without importing the data module."""
    return {"files": [*map(str, data.source_files())]}


def take_up(model: Model, data: Data, seed: int) -> None:
    """Make some data the model's own, to train it further."""
    model.origin["earlier_files"] = [*dict.fromkeys(map(str, model.source_files()))]
    data.bind(seed, model.schema)
    data.prepare_data()
    machine = model.machine
    data.adopt(keep_classes=machine.label is not None, keep_scales=machine.network is not None)
    model.config = model.config | {"seed_everything": data.seed, "data": data.spec()}
    model.origin |= _files_of(data)


def take_up_again(model: Model, progress: Progress, config: PlainConfig, data: Data) -> None:
    """Make ready to resume under `config`. What has changed too late is refused."""
    old = model.config | {"data": registry.full_spec("datamodules", model.config["data"])}
    if hidden_sizes(old["model"], model.schema) == hidden_sizes(config["model"], model.schema):
        old["model"] = old["model"] | {"hidden_sizes": config["model"]["hidden_sizes"]}
    refuse_changes(old, config, progress.stage, progress.updates, data.free_keys())
    data.bind(config["seed_everything"], model.schema)
    data.prepare_data()
    data.require_unchanged()
    model.config, model.origin = config, model.origin | _files_of(data)
    if progress.updates == 0:  # the settings may have changed, so the stage begins anew
        model.machine.network = None
