"""The weights at updates that are spaced evenly on a logarithmic scale, with their figures."""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from rbmlab.backends.choice import fastest_chains
from rbmlab.core.likelihood.scores import with_rest_drawn
from rbmlab.core.mcmc.mixing import autocorrelation_time
from rbmlab.core.random import seeded
from rbmlab.data.rows import Rows
from rbmlab.model.likelihood import brief_likelihoods
from rbmlab.model.mixing import CHAINS

if TYPE_CHECKING:
    from rbmlab.training.pretraining import LayerStage

AIS_STEPS = 1000
"""Unless `monitor_steps` says otherwise."""


def snapshot_updates(count: int, total: int) -> list[int]:
    """`count` different ones from 1 to `total`, if there are as many. The last is always one."""
    spaced = np.geomspace(total, 1, min(count, total))[::-1].round().astype(int).tolist()
    return [max(update, number) for number, update in enumerate(spaced, 1)]


@torch.no_grad()
def snapshot_of(stage: "LayerStage", rows: dict[str, Rows]) -> dict[str, Any]:
    """`rows` are some of each split. Its draws are its own, so that training is left as it is."""
    model, rbm = stage.model, stage.part
    generator = seeded("snapshot", device=stage.place.device)
    starts = rows["train"].take(torch.arange(CHAINS) % len(rows["train"]))
    visible = with_rest_drawn(rbm, stage.batch(starts, CHAINS, generator).visible, generator)
    likelihoods = brief_likelihoods(model, rows, model.config.model.monitor_steps or AIS_STEPS)
    return {
        "update": stage.progress.updates,
        "weights": {
            name: value.cpu().clone() for name, value in model.machine.state_dict().items()
        },
        "figures": {
            **{f"{split}/log_likelihood": value for split, value in likelihoods.items()},
            "autocorrelation_time": autocorrelation_time(rbm, visible, generator, fastest_chains()),
        },
    }
