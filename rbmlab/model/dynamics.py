"""How a model changed in training, from the snapshots that it kept."""

from __future__ import annotations

import copy
from dataclasses import replace
from typing import TYPE_CHECKING

import pandas as pd
import torch

from rbmlab.core.semirestricted import SemiRestricted
from rbmlab.errors import require, some

if TYPE_CHECKING:
    from rbmlab.model.model import Model

SINGULAR_VALUE = "singular_value_"


def _updates(model: Model) -> list[int]:
    require(model.snapshots, "This model kept no snapshots. Train it with --model.snapshots 20.")
    return [snapshot["update"] for snapshot in model.snapshots]


def at_update(model: Model, update: int) -> Model:
    updates = _updates(model)
    require(update in updates, f"No snapshot is of update {update}. Known: {some(updates, 100)}.")
    machine = copy.deepcopy(model.machine)
    machine.network = None
    machine.load_state_dict(model.snapshots[updates.index(update)]["weights"])
    for rbm in machine.rbms_with_chains:  # they are of later weights
        rbm.chains = None
    # The verdict on copying stays, so that no earlier state gives away what the last one may not.
    verdict = replace(model.examined(), calibration={}, held_out_scores=[])
    config = replace(model.config, finetune=None)
    return replace(model, machine=machine, config=config, verdict=verdict, cells=None, snapshots=[])


@torch.no_grad()
def dynamics(model: Model) -> pd.DataFrame:
    updates, rows = _updates(model), []
    for update, snapshot in zip(updates, model.snapshots, strict=True):
        rbm = at_update(model, update).machine.layers[0]
        has_couplings_alone = isinstance(rbm, SemiRestricted) and not rbm.hidden_size
        values = torch.linalg.svdvals(rbm.couplings if has_couplings_alone else rbm.weight).tolist()
        named = {f"{SINGULAR_VALUE}{rank}": value for rank, value in enumerate(values, 1)}
        rows.append(snapshot["figures"] | named)
    return pd.DataFrame(rows, pd.Index(updates, name="update"))
