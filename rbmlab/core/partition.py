"""The partition function: exact where a layer can be enumerated, else by annealing."""

import math
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from rbmlab.core.annealing import base_log_partition, base_sample
from rbmlab.core.rbm import RBM, Visible
from rbmlab.core.states import States
from rbmlab.core.walks import Route, Walk, rising, walk

MOST_STATES = 2**20
VALUES_AT_ONCE = 2**21


class Estimate(NamedTuple):
    """log Z by AIS, for each number of draws."""

    log_z: Tensor
    error: Tensor
    """The standard error of `log_z`."""
    effective_chains: Tensor


def _rows_at_once(rbm: RBM, extra: int = 0) -> int:
    width = rbm.hidden_size + sum(block.size for block in rbm.blocks.values())
    return max(1, VALUES_AT_ONCE // (width + extra))


def visible_states(rbm: RBM, names: list[str]) -> States | None:
    """The states of the named blocks side by side."""
    return States.of([(rbm.blocks[k].units, rbm.blocks[k].size) for k in names], rbm.bias)


def split_blocks(rbm: RBM, names: list[str], values: Tensor) -> Visible:
    """Cut rows that hold the named blocks side by side."""
    return dict(zip(names, values.split([rbm.blocks[k].size for k in names], -1), strict=True))


def exact_log_partition(rbm: RBM, lengths: Tensor | None = None) -> Tensor | None:
    """log Z for each of `lengths` (one value without counts), or None if no layer is small."""
    names = list(rbm.blocks)
    hidden = States.of([(rbm.hidden, rbm.hidden_size)], rbm.bias)
    visible = None if rbm.has_draws else visible_states(rbm, names)
    smallest = min(filter(None, [hidden, visible]), key=lambda s: s.count, default=None)
    if smallest is None or smallest.count > MOST_STATES:
        return None
    parts = []
    for states in smallest.batches(_rows_at_once(rbm, 0 if lengths is None else len(lengths))):
        if smallest is visible:
            energies = rbm.free_energy(split_blocks(rbm, names, states))[None]
        elif lengths is None:
            energies = rbm.hidden_free_energy(states)[None]
        else:
            # The hidden free energy is linear in the length, so two lengths give them all.
            empty, one = (
                rbm.hidden_free_energy(states, states.new_full((1, 1), d)) for d in (0, 1)
            )
            energies = empty + lengths[:, None].double() * (one - empty)
        parts.append((-energies.double()).logsumexp(-1))
    return torch.stack(parts).logsumexp(0)


def annealed_log_partition(
    rbm: RBM,
    chains: int,
    steps: int,
    generator: Generator,
    lengths: Tensor | None = None,
    walk: Walk = walk,
) -> Estimate:
    """Annealed importance sampling (AIS), with `chains` chains for each of `lengths`."""
    each = [None] if lengths is None else lengths.split(max(1, _rows_at_once(rbm) // (4 * chains)))
    parts = []
    for some in each:
        draws = None if some is None else some.repeat_interleave(chains)[:, None]
        start = base_sample(rbm, chains if draws is None else len(draws), draws, generator)
        log_weights = walk(rbm, start, Route(rising(steps)), generator).log_weights
        parts.append((log_weights + base_log_partition(rbm, draws)).view(-1, chains))
    log_weights = torch.cat(parts)
    shares = log_weights.softmax(-1)
    return Estimate(
        log_z=log_weights.logsumexp(-1) - math.log(chains),
        error=shares.std(-1) * math.sqrt(chains),
        effective_chains=1 / shares.square().sum(-1),
    )


def reverse_log_partition(
    rbm: RBM, visible: Visible, steps: int, generator: Generator, walk: Walk = walk
) -> Tensor:
    """Reverse AIS: an estimate of log Z from each of some held-out rows, which errs high."""
    log_weights = walk(rbm, visible, Route(rising(steps).flip(0)), generator).log_weights
    return base_log_partition(rbm, rbm.draws(visible)) - log_weights
