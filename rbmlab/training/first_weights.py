"""A layer's first weights, and the means of its rows."""

import math
from collections.abc import Iterator
from typing import Literal

import numpy as np
import scipy.sparse
import torch
from torch import Generator, Tensor

from rbmlab.config.pretraining import PretrainingConfig
from rbmlab.core.labels import LABEL, label_block
from rbmlab.core.machines.base import Machine
from rbmlab.core.ranks import Ranks
from rbmlab.core.rbm import RBM, side_by_side
from rbmlab.core.semirestricted import SemiRestricted
from rbmlab.core.supervised.network import weights_of
from rbmlab.core.units import Counts
from rbmlab.data.rows import Rows, resample_by_weight
from rbmlab.io.examples import Array
from rbmlab.warnings import ignoring

NEUTRAL_SHARE = 0.002
"""The share of neutral rows in the base rates, which keeps a binary unit's 0.001 from 0 and 1."""
FIRST_LAYER_STD, COUNTS_STD = 0.05, 0.01
"""The default deviations of the weights that face the data. A count's field grows with it."""
MOST_CLUSTERED_ROWS = 20_000
MOST_DIMENSIONS = 100
CLUSTER_PRIOR = 2.0
"""Rows at the base rates that are added to each cluster, in sizes of the average cluster."""


def _init_std(rbm: RBM, layer: int, given: float | Literal["auto"] | None) -> float:
    if given is None and not layer:
        return COUNTS_STD if rbm.has_draws else FIRST_LAYER_STD
    return 4 * math.sqrt(2 / sum(rbm.weight.shape)) if given in (None, "auto") else float(given)


def totals(machine: Machine, layer: int, rows: Rows) -> dict[str, tuple[Tensor, float]]:
    """For each of a layer's blocks, the weighted sum of its `rows`, and their rows or draws."""
    rbm = machine.layers[layer]
    sums = {name: torch.zeros_like(block.bias).double() for name, block in rbm.blocks.items()}
    counts = dict.fromkeys(sums, 0.0)
    for _, chunk in rows.chunks():
        visible = chunk.dense() if layer else machine.from_data(chunk.dense())
        if (label := label_block(rbm)) is not None:
            visible[LABEL] = label.codes[chunk.labelled.labels]
        for name, values in visible.items():
            weights = chunk.labelled.weights if name == LABEL else chunk.weights
            weights = values.new_ones(len(values)) if weights is None else weights
            draws = rbm.blocks[name].units.draws(values)
            sums[name] = sums[name] + weights @ values
            counts[name] += (weights if draws is None else weights @ draws).sum().item()
    return {name: (sums[name], counts[name]) for name in sums}


@torch.no_grad()
def set_base_rates(machine: Machine, layer: int, rows: Rows) -> None:
    for name, (sums, count) in totals(machine, layer, rows).items():
        block = machine.layers[layer].blocks[name]
        # Neutral rows, or one draw of each word, keep the field of a constant unit finite.
        prior = block.size if block.has_draws else max(1, NEUTRAL_SHARE * count)
        neutral = block.units.mean(torch.zeros_like(block.bias))
        rates = (sums + prior * neutral) / (count + prior)
        block.base_field.copy_(block.units.field_for(rates.to(block.bias.dtype)))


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
    std = _init_std(rbm, layer, settings.init_std)
    set_base_rates(machine, layer, rows)
    for block in rbm.blocks.values():
        block.bias.copy_(block.base_field if settings.bias_from_data else 0 * block.bias)
    for bias in rbm.parameters(recurse=False):  # of each hidden unit, or of each filter
        if bias.ndim == 1:
            bias.fill_(settings.offset - rbm.offset)
    for weight in weights_of(rbm):
        if not (isinstance(rbm, SemiRestricted) and weight is rbm.couplings):  # which stay at 0
            weight.copy_(torch.randn(weight.shape, generator=generator) * std)
    if settings.init_from_clusters:
        _start_from_clusters(machine, layer, rows, settings.non_negative, generator, ranks)


def _clusters_of(matrix: scipy.sparse.csr_array, count: int, seed: int) -> Array:
    """Each row's cluster, by k-means on its direction among the leading singular vectors.

    Columns are first brought to one length. So a word counts for the words that it goes with,
    and not for being common.
    """
    from sklearn.cluster import KMeans
    from sklearn.preprocessing import normalize
    from sklearn.utils.extmath import randomized_svd

    rows = normalize(normalize(matrix.astype(np.float32), axis=0))
    left, values, _ = randomized_svd(
        rows, min(count + 5, MOST_DIMENSIONS), n_iter=4, random_state=seed
    )
    k_means = KMeans(min(count, rows.shape[0]), n_init=3, random_state=seed)
    with ignoring(["Number of distinct clusters"]):
        clusters: Array = k_means.fit_predict(normalize(left * values).astype(np.float64))
    return clusters


def _sparse_parts(
    machine: Machine, layer: int, rows: Rows, numbers: Tensor
) -> Iterator[scipy.sparse.csr_array]:
    if not rows.is_dense and [type(machine.blocks[name].units) for name in rows.blocks] == [Counts]:
        yield from rows.take(numbers).blocks.values()
        return
    for _, chunk in rows.chunks(numbers):
        visible = chunk.dense() if layer else machine.from_data(chunk.dense())
        yield scipy.sparse.csr_array(side_by_side(visible).cpu())


def _start_from_clusters(
    machine: Machine, layer: int, rows: Rows, non_negative: bool, generator: Generator, ranks: Ranks
) -> None:
    """Add to each unit's field the log-likelihood ratio of its cluster to the base rates.

    From small random weights, many sparse units set out towards the same large theme, and
    contrastive divergence never parts them. A unit that starts with a cluster tends to keep it.
    """
    rbm = machine.layers[layer]
    weights = torch.ones(len(rows)) if rows.weights is None else rows.weights
    numbers = resample_by_weight(weights, generator)
    numbers = numbers[torch.randperm(len(rows), generator=generator)[:MOST_CLUSTERED_ROWS]]
    matrix = scipy.sparse.vstack([*_sparse_parts(machine, layer, rows, numbers)])
    matrix = matrix[np.diff(matrix.indptr) > 0]
    if not matrix.nnz:
        return
    seed = int(torch.randint(2**31, (), generator=generator))
    # Ranks on unlike processors might not agree.
    clusters = ranks.gather(_clusters_of(matrix, rbm.hidden_size, seed))[0]
    members = np.equal.outer(np.arange(rbm.hidden_size), clusters)
    sums = torch.as_tensor((scipy.sparse.csr_array(members) @ matrix).toarray()).to(rbm.bias)
    sizes = torch.as_tensor(members.sum(1, keepdims=True)).to(rbm.bias)
    blocks = [block for name, block in rbm.blocks.items() if name != LABEL]
    for block, total in zip(blocks, sums.split([block.size for block in blocks], 1), strict=True):
        units, base = block.units, block.base_field
        lengths = units.draws(total)
        draws = sizes if lengths is None else lengths
        prior = CLUSTER_PRIOR * draws.mean()
        shift = units.field_for((total + prior * units.mean(base)) / (draws + prior)) - base
        shift = shift.clamp(min=0) if non_negative else shift
        block.weight.add_(shift.mT)
        rbm.bias.sub_(units.log_partition(base + shift) - units.log_partition(base))
