"""A layer's first weights, and the means of its rows."""

import math
from typing import Literal

import torch
from torch import Generator, Tensor

from rbmlab.config.pretraining import PretrainingConfig
from rbmlab.core.labels import LABEL, label_block
from rbmlab.core.machines.base import Machine
from rbmlab.core.ranks import Ranks
from rbmlab.core.rbm import RBM
from rbmlab.core.supervised.network import weights_of
from rbmlab.data.rows import Rows
from rbmlab.training.clusters import start_from_clusters

IMAGINED = 0.002
"""The share of neutral rows in the base rates, which keeps a binary unit's 0.001 from 0 and 1."""


OF_THE_FIRST, OF_COUNTS = 0.05, 0.01
"""The default deviations of the weights that face the data. A count's field grows with it."""


def _deviation(rbm: RBM, layer: int, given: float | Literal["auto"] | None) -> float:
    if given is None and not layer:
        return OF_COUNTS if rbm.has_draws else OF_THE_FIRST
    return 4 * math.sqrt(2 / sum(rbm.weight.shape)) if given in (None, "auto") else float(given)


def totals(machine: Machine, layer: int, rows: Rows) -> dict[str, tuple[Tensor, float]]:
    """For each of a layer's blocks, the weighted sum of its `rows`, and their rows or draws."""
    rbm = machine.layers[layer]
    found = {k: (torch.zeros_like(block.bias).double(), 0.0) for k, block in rbm.blocks.items()}
    for _, chunk in rows.chunks():
        visible = chunk.dense() if layer else machine.from_data(chunk.dense())
        weights: dict[str, Tensor | None] = dict.fromkeys(visible, chunk.weights)
        if (label := label_block(rbm)) is not None:
            visible[LABEL] = label.codes[chunk.labelled.labels]
            weights[LABEL] = chunk.labelled.weights
        for name, values in visible.items():
            own, draws = weights[name], rbm.blocks[name].units.draws(values)
            own = values.new_ones(len(values)) if own is None else own
            count = (own if draws is None else own @ draws).sum().item()
            found[name] = found[name][0] + own @ values, found[name][1] + count
    return found


@torch.no_grad()
def initialise(
    machine: Machine,
    layer: int,
    rows: Rows,
    settings: PretrainingConfig,
    generator: Generator,
    ranks: Ranks,
) -> None:
    """Give a layer its first weights, and the base rates of its `rows`."""
    rbm = machine.layers[layer]
    deviation = _deviation(rbm, layer, settings.init_std)
    for name, (sums, count) in totals(machine, layer, rows).items():
        block = rbm.blocks[name]
        # Imagined rows, or one draw of each word, keep the field of a constant unit finite.
        prior = block.size if block.has_draws else max(1, IMAGINED * count)
        neutral = block.units.mean(torch.zeros_like(block.bias))
        rates = (sums + prior * neutral) / (count + prior)
        block.base_field.copy_(block.units.field_for(rates.to(block.bias.dtype)))
        block.bias.copy_(block.base_field if settings.bias_from_data else 0 * block.bias)
    for own in rbm.parameters(recurse=False):  # the hidden bias, or that of each filter
        own.fill_(settings.offset - rbm.offset)
    for own in weights_of(rbm):
        own.copy_(torch.randn(own.shape, generator=generator) * deviation)
    if settings.init_from_clusters:
        start_from_clusters(machine, layer, rows, settings.non_negative, generator, ranks)
