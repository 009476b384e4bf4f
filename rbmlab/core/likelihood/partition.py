"""The partition function: exact where a layer can be enumerated, else by a ladder or annealing."""

import math
from copy import deepcopy
from typing import TYPE_CHECKING, Literal, NamedTuple

import torch
from torch import Generator, Tensor
from torch.nn.functional import logsigmoid

from rbmlab.core.likelihood.states import States
from rbmlab.core.likelihood.unbounded import require_partition_function
from rbmlab.core.mcmc.base_rates import base_log_partition, base_sample
from rbmlab.core.mcmc.gibbs import Route, Walk, rising, walk
from rbmlab.core.rbm import RBM, Visible
from rbmlab.core.samplers.trajectory import exchange, has_ladder, rungs_of, standing_for, works

if TYPE_CHECKING:
    from rbmlab.core.machines.base import Machine

MOST_STATES = 2**20
VALUES_AT_ONCE = 2**21
BETWEEN_LOOKS = 3
"""Rounds of a ladder between two uses of its rows, which change little in one."""


class Estimate(NamedTuple):
    """log Z, for each number of draws."""

    log_z: Tensor
    error: Tensor
    """The standard error of `log_z`."""
    effective_chains: Tensor
    method: Literal["exact", "ladder", "AIS"] = "AIS"


@torch.no_grad()
def log_partition(
    rbm: RBM,
    chains: int,
    steps: int,
    generator: Generator,
    lengths: Tensor | None = None,
    walk: Walk = walk,
) -> Estimate:
    """By the best method that applies. A ladder gets as many Gibbs steps in all as AIS would."""
    require_partition_function(rbm)
    if (exact := exact_log_partition(rbm, lengths)) is not None:
        return Estimate(exact, torch.zeros_like(exact), torch.full_like(exact, math.inf), "exact")
    if rbm.chains and has_ladder(rbm.chains) and not rbm.has_draws:
        rounds = chains * steps // rbm.chains["hidden"].shape[:2].numel()
        return ladder_log_partition(rbm, max(rounds, BETWEEN_LOOKS), generator)
    return annealed_log_partition(rbm, chains, steps, generator, lengths, walk)


def _rows_at_once(rbm: RBM, extra: int = 0) -> int:
    return max(1, VALUES_AT_ONCE // (rbm.visible_size + rbm.hidden_size + extra))


def visible_states(owner: "RBM | Machine", names: list[str]) -> States | None:
    """The states of the named blocks side by side."""
    blocks = [owner.blocks[name] for name in names]
    return States.of([(block.units, block.size) for block in blocks], blocks[0].bias)


def split_blocks(rbm: RBM, names: list[str], values: Tensor) -> Visible:
    """Cut rows that hold the named blocks side by side."""
    return dict(zip(names, values.split([rbm.blocks[k].size for k in names], -1), strict=True))


def _few_states(rbm: RBM) -> dict[str, States]:
    """Those of the layers that are small enough to enumerate."""
    sides = {
        "hidden": States.of([(rbm.hidden, rbm.hidden_size)], rbm.bias),
        "visible": None if rbm.has_draws else visible_states(rbm, list(rbm.blocks)),
    }
    return {side: own for side, own in sides.items() if own and own.count <= MOST_STATES}


def can_enumerate(rbm: RBM) -> bool:
    return bool(_few_states(rbm))


def exact_log_partition(rbm: RBM, lengths: Tensor | None = None) -> Tensor | None:
    """log Z for each of `lengths` (one value without counts), or None if no layer is small."""
    if not (sides := _few_states(rbm)):
        return None
    (side, smallest), parts = min(sides.items(), key=lambda own: own[1].count), []
    for states in smallest.batches(_rows_at_once(rbm, 0 if lengths is None else len(lengths))):
        if side == "visible":
            energies = rbm.free_energy(states)[None]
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


def ladder_log_partition(rbm: RBM, rounds: int, generator: Generator) -> Estimate:
    """The first rung's exact log Z, and each next one's from it by Bennett's acceptance ratio."""
    assert rbm.chains is not None
    rungs, hidden, found = rungs_of(rbm, rbm.chains), rbm.chains["hidden"].to(rbm.bias), []
    with standing_for(rbm := deepcopy(rbm), rungs):
        for number in range(1, rounds + 1):
            visible, field = exchange(rbm, hidden, None, number, generator)
            hidden = rbm.hidden.sample(field, generator)
            if number % BETWEEN_LOOKS == 0:
                found.append(torch.stack(works(rbm, visible)).double())
        nothing = torch.zeros_like(hidden[:, :1])
        parts = [block.log_partition(block.field(nothing), None) for block in rbm.blocks.values()]
        first = (sum(parts) + rbm.hidden.log_partition(nothing))[0].double()
    lower, upper = torch.stack(found, 2)  # [pairs, looks, chains]
    ratios = (lower.mean((1, 2), keepdim=True) + upper.mean((1, 2), keepdim=True)) / 2
    for _ in range(30):
        up, down = (
            own.logsumexp(1, keepdim=True)
            for own in (logsigmoid(lower - ratios), logsigmoid(ratios - upper))
        )
        ratios = ratios + up.logsumexp(2, keepdim=True) - down.logsumexp(2, keepdim=True)
    # Each chain goes up and down the ladder alone, so their shares are independent.
    shares = torch.stack([up, down]).softmax(-1)
    error = (shares[0] - shares[1]).sum(0).norm(dim=-1)
    return Estimate(first + ratios.sum(), error, 1 / shares.square().sum(-1).max()[None], "ladder")


def reverse_log_partition(
    rbm: RBM, visible: Visible, steps: int, generator: Generator, walk: Walk = walk
) -> Tensor:
    """Reverse AIS: an estimate of log Z from each of some held-out rows, which errs high."""
    log_weights = walk(rbm, visible, Route(rising(steps).flip(0)), generator).log_weights
    return base_log_partition(rbm, rbm.draws(visible)) - log_weights
