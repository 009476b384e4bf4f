"""The partition function: exact where a layer can be enumerated, else by a ladder or annealing."""

import math
from copy import deepcopy
from typing import TYPE_CHECKING, Literal, NamedTuple

import torch
from torch import Generator, Tensor
from torch.nn.functional import logsigmoid

from rbmlab.core.likelihood.states import States
from rbmlab.core.likelihood.unbounded import require_partition_function
from rbmlab.core.mcmc.gibbs import (
    ChainRunner,
    GibbsSchedule,
    ais_betas,
    base_log_partition,
    base_sample,
    run_chains,
)
from rbmlab.core.rbm import RBM, Visible
from rbmlab.core.samplers.trajectory import (
    as_ladder,
    has_ladder,
    replica_exchange,
    rung_differences,
    rungs_of,
)
from rbmlab.core.semirestricted import SemiRestricted
from rbmlab.progress import titled, track

if TYPE_CHECKING:
    from rbmlab.core.machines.base import Machine

MOST_STATES = 2**20
VALUES_AT_ONCE = 2**21
THINNING = 3
"""Rounds of a ladder between two samples of its rows, which change little in one."""


class Estimate(NamedTuple):
    """log Z in float64, for each number of draws."""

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
    run_chains: ChainRunner = run_chains,
) -> Estimate:
    """By the best method that applies. A ladder gets as many Gibbs steps in all as AIS would."""
    require_partition_function(rbm)
    if (exact := exact_log_partition(rbm, lengths)) is not None:
        return Estimate(exact, torch.zeros_like(exact), torch.full_like(exact, math.inf), "exact")
    if rbm.chains and has_ladder(rbm.chains) and not rbm.has_draws:
        rounds = chains * steps // rbm.chains["hidden"].shape[:2].numel()
        return ladder_log_partition(rbm, max(rounds, THINNING), generator)
    return annealed_log_partition(rbm, chains, steps, generator, lengths, run_chains)


def _rows_at_once(rbm: RBM, extra: int = 0) -> int:
    return max(1, VALUES_AT_ONCE // (rbm.visible_size + rbm.hidden_size + extra))


def visible_states(owner: "RBM | Machine", names: list[str]) -> States | None:
    """The states of the named blocks side by side."""
    blocks = [owner.blocks[name] for name in names]
    return States.of([(block.units, block.size) for block in blocks], blocks[0].bias)


def split_blocks(rbm: RBM, names: list[str], values: Tensor) -> Visible:
    """Cut rows that hold the named blocks side by side."""
    return dict(zip(names, values.split([rbm.blocks[k].size for k in names], -1), strict=True))


def _enumerable_layers(rbm: RBM) -> dict[str, States]:
    """The states of each layer that is small enough to enumerate."""
    layers = {
        "hidden": None
        if isinstance(rbm, SemiRestricted)
        else States.of([(rbm.hidden, rbm.hidden_size)], rbm.bias),
        "visible": None if rbm.has_draws else visible_states(rbm, list(rbm.blocks)),
    }
    return {k: states for k, states in layers.items() if states and states.count <= MOST_STATES}


def can_enumerate(rbm: RBM) -> bool:
    return bool(_enumerable_layers(rbm))


def exact_log_partition(rbm: RBM, lengths: Tensor | None = None) -> Tensor | None:
    """log Z for each of `lengths` (one value without counts), or None if no layer is small."""
    if not (layers := _enumerable_layers(rbm)):
        return None
    side = min(layers, key=lambda name: layers[name].count)
    parts = []
    rows = _rows_at_once(rbm, 0 if lengths is None else len(lengths))
    for states in track(
        layers[side].batches(rows), "Summing log Z", -(-layers[side].count // rows)
    ):
        if side == "visible":
            energies = rbm.free_energy(states)[None]
        elif lengths is None:
            energies = rbm.hidden_free_energy(states)[None]
        else:
            # The hidden free energy is linear in the length, so two lengths give them all.
            empty = rbm.hidden_free_energy(states, states.new_zeros(1, 1))
            one = rbm.hidden_free_energy(states, states.new_ones(1, 1))
            energies = empty + lengths[:, None].double() * (one - empty)
        parts.append((-energies.double()).logsumexp(-1))
    return torch.stack(parts).logsumexp(0)


def annealed_log_partition(
    rbm: RBM,
    chains: int,
    steps: int,
    generator: Generator,
    lengths: Tensor | None = None,
    run_chains: ChainRunner = run_chains,
) -> Estimate:
    """Annealed importance sampling (AIS), with `chains` chains for each of `lengths`."""
    chunk_size = max(1, _rows_at_once(rbm) // (4 * chains))
    parts = []
    for chunk in track([None] if lengths is None else lengths.split(chunk_size), "AIS"):
        draws = None if chunk is None else chunk.repeat_interleave(chains)[:, None]
        start = base_sample(rbm, chains if draws is None else len(draws), draws, generator)
        log_weights = run_chains(rbm, start, GibbsSchedule(ais_betas(steps)), generator).log_weights
        parts.append((log_weights + base_log_partition(rbm, draws)).view(-1, chains))
    log_weights = torch.cat(parts)
    weights = log_weights.softmax(-1)
    return Estimate(
        log_z=log_weights.logsumexp(-1) - math.log(chains),
        error=weights.std(-1) * math.sqrt(chains),
        effective_chains=1 / weights.square().sum(-1),
    )


def ladder_log_partition(rbm: RBM, rounds: int, generator: Generator) -> Estimate:
    """The first rung's exact log Z, and each next one's from it by Bennett's acceptance ratio."""
    assert rbm.chains is not None
    rungs, hidden = rungs_of(rbm, rbm.chains), rbm.chains["hidden"].to(rbm.bias)
    rbm, works = deepcopy(rbm), []
    with as_ladder(rbm, rungs):
        for number in track(range(1, rounds + 1), "Climbing the ladder"):
            visible, field = replica_exchange(rbm, hidden, None, number, generator)
            hidden = rbm.hidden.sample(field, generator)
            if number % THINNING == 0:
                works.append(torch.stack(rung_differences(rbm, visible)).double())
        zeros = torch.zeros_like(hidden[:, :1])
        parts = [block.log_partition(block.field(zeros), None) for block in rbm.blocks.values()]
        first_log_z = (sum(parts) + rbm.hidden.log_partition(zeros))[0].double()
    lower, upper = torch.stack(works, 2)  # [pairs, samples, chains]
    log_ratios = (lower.mean((1, 2), keepdim=True) + upper.mean((1, 2), keepdim=True)) / 2
    for _ in range(30):
        up = logsigmoid(lower - log_ratios).logsumexp(1, keepdim=True)
        down = logsigmoid(log_ratios - upper).logsumexp(1, keepdim=True)
        log_ratios = log_ratios + up.logsumexp(2, keepdim=True) - down.logsumexp(2, keepdim=True)
    # Each chain goes up and down the ladder alone, so their weights are independent.
    weights = torch.stack([up, down]).softmax(-1)
    error = (weights[0] - weights[1]).sum(0).norm(dim=-1)
    effective_chains = 1 / weights.square().sum(-1).max()[None]
    return Estimate(first_log_z + log_ratios.sum(), error, effective_chains, "ladder")


@titled("Reverse AIS")
def reverse_log_partition(
    rbm: RBM,
    visible: Visible,
    steps: int,
    generator: Generator,
    run_chains: ChainRunner = run_chains,
) -> Tensor:
    """Reverse AIS: an estimate of log Z from each of some held-out rows, which errs high."""
    log_weights = run_chains(
        rbm, visible, GibbsSchedule(ais_betas(steps).flip(0)), generator
    ).log_weights
    return base_log_partition(rbm, rbm.draws(visible)) - log_weights
