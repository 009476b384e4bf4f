"""First weights from clusters of rows.

From small random weights, many sparse units set out towards the same large theme, and contrastive
divergence never parts them. A unit that starts with a cluster of its own tends to keep it.
"""

import numpy as np
import scipy.sparse
import torch
from torch import Generator

from rbmlab.core.labels import LABEL
from rbmlab.core.machines.base import Machine
from rbmlab.core.ranks import Ranks
from rbmlab.core.rbm import side_by_side
from rbmlab.data.rows import Rows, by_weight
from rbmlab.io.examples import Array
from rbmlab.warnings import ignoring

MOST_ROWS = 20_000
MOST_DIMENSIONS = 100
IMAGINED = 2.0
"""Rows at the base rates that are added to each cluster, in sizes of the average cluster."""


def _clusters_of(matrix: scipy.sparse.csr_array, count: int, seed: int) -> Array:
    """Each row's cluster, by k-means on its direction among the leading singular vectors.

    Columns are first brought to one length. So a word counts for the words that it goes with,
    and not for being common.
    """
    from sklearn.cluster import KMeans
    from sklearn.preprocessing import normalize
    from sklearn.utils.extmath import randomized_svd

    rows = normalize(normalize(matrix.astype(np.float64), axis=0))
    left, values, _ = randomized_svd(rows, min(count + 5, MOST_DIMENSIONS), random_state=seed)
    means = KMeans(min(count, rows.shape[0]), n_init=3, random_state=seed)
    with ignoring(["Number of distinct clusters"]):
        found: Array = means.fit_predict(normalize(left * values))
    return found


def start_from_clusters(
    machine: Machine, layer: int, rows: Rows, non_negative: bool, generator: Generator, ranks: Ranks
) -> None:
    """Add to each unit's field the log-likelihood ratio of its cluster to the base rates."""
    rbm = machine.layers[layer]
    weights = torch.ones(len(rows)) if rows.weights is None else rows.weights
    numbers = by_weight(weights, generator)
    numbers = numbers[torch.randperm(len(rows), generator=generator)[:MOST_ROWS]]
    chunks = (chunk.dense() for _, chunk in rows.chunks(numbers))
    matrix = scipy.sparse.vstack(
        [
            scipy.sparse.csr_array(side_by_side(own if layer else machine.from_data(own)).cpu())
            for own in chunks
        ]
    )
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
    for block, own in zip(blocks, sums.split([block.size for block in blocks], 1), strict=True):
        units, base = block.units, block.base_field
        draws = sizes if (lengths := units.draws(own)) is None else lengths
        prior = IMAGINED * draws.mean()
        shift = units.field_for((own + prior * units.mean(base)) / (draws + prior)) - base
        shift = shift.clamp(min=0) if non_negative else shift
        block.weight.add_(shift.mT)
        rbm.bias.sub_(units.log_partition(base + shift) - units.log_partition(base))
