"""Trajectory tempering (Béreux et al., arXiv 2405.15376): earlier models are the ladder.

The chains hold `hidden` [rungs, chains, units] and, under `ladder/NAME`, each parameter of every
rung but the last, which is the model as it now is. The first rung has no weights. Only the last
changes, so only its chains move in every update. `rounds` counts the updates.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from rbmlab.core.random import uniform
from rbmlab.core.rbm import RBM, Chains, Phase, Visible
from rbmlab.core.samplers.base import Persistent
from rbmlab.errors import require

LADDER = "ladder/"
CLIMB_EVERY = 10
"""The updates between two climbs of the whole ladder, after each of which it is adapted."""
MOVES_A_CLIMB = 24
"""About how many Gibbs steps the rungs make in all, for each of the sampler's `steps`."""
COMPARED_CHAINS = 200
"""The most chains from which swap rates are estimated."""
SLACK = 0.2
"""In the logarithm of a swap rate, so that a rung is not added and dropped by turns."""

Rungs = dict[str, Tensor]
"""An RBM's parameters by name, along a first axis of rungs."""


class Climbed(NamedTuple):
    hidden: Tensor
    differences: list[tuple[Tensor, Tensor]]
    """`rung_differences` of the last rows, for neighbours and for rungs with one between them."""


def climb(rbm: RBM, chains: Chains, rounds: int, generator: Generator) -> Climbed:
    """Some rounds of `replica_exchange`."""
    hidden = chains["hidden"]
    with as_ladder(rbm, rungs_of(rbm, chains)):
        for number in range(rounds):
            visible, field = replica_exchange(rbm, hidden, chains.get("draws"), number, generator)
            hidden = rbm.hidden.sample(field, generator)
        return Climbed(hidden, [rung_differences(rbm, visible, apart) for apart in (1, 2)])


class Trajectory(Persistent):
    """Trajectory tempering: persistent chains that swap with those of the run's earlier models.

    Args:
        steps: Gibbs steps an update. The ladder's steps and swaps grow in proportion.
        chains: Chains on each rung over all processes; by default the batch size.
        swap_rate: The model is kept as a new rung when it swaps with the last less often than this.
        rungs: The most rungs. Beyond them, the one that is least needed is dropped.
    """

    def __init__(
        self, steps: int = 1, chains: int | None = None, swap_rate: float = 0.25, rungs: int = 30
    ) -> None:
        super().__init__(steps, chains)
        require(0 < swap_rate < 1, f"swap_rate must lie between 0 and 1, not {swap_rate}.")
        require(rungs >= 3, f"rungs must be 3 or more, not {rungs}.")
        self.swap_rate, self.most_rungs = swap_rate, rungs

    def start(self, rbm: RBM, data: Phase, generator: Generator) -> Chains:
        chains, rungs = super().start(rbm, data, generator), _first_rungs(rbm)
        _require_stackable(rbm, rungs, data.visible)
        hidden = chains["hidden"].repeat(2, 1, 1)
        rounds = torch.zeros((), dtype=torch.int64)
        ladder = {LADDER + name: values[:1].clone() for name, values in rungs.items()}
        return chains | ladder | {"hidden": hidden, "rates": hidden.new_ones(1), "rounds": rounds}

    def draw(
        self, rbm: RBM, data: Phase, chains: Chains, generator: Generator
    ) -> tuple[Phase, Chains]:
        chains = self.climbed(rbm, chains, generator)
        model, top = super().draw(rbm, data, top_of(chains), generator)
        return model, with_top(chains, top, 1)

    def climbed(
        self, rbm: RBM, chains: Chains, generator: Generator, climb: Callable[..., Climbed] = climb
    ) -> Chains:
        """The chains after any climb that is due, on a ladder that is adapted to them."""
        updates, (count, rows, _) = int(chains["rounds"]), chains["hidden"].shape
        if updates % CLIMB_EVERY or not (updates and rows):
            return chains
        # An even number, since each pair of rungs swaps in every other round.
        rounds = 2 * max(1, round(self.steps * min(CLIMB_EVERY, MOVES_A_CLIMB / count) / 2))
        hidden, differences = climb(rbm, chains, rounds, generator)
        rates, skip_rates = (_log_swap_rates(rbm, *pair) for pair in differences)
        return chains | self._adapted(rbm, chains | {"hidden": hidden}, rates, skip_rates)

    def _adapted(
        self, rbm: RBM, chains: Chains, rates: list[float], skip_rates: list[float]
    ) -> Chains:
        """Drop a rung that can be spared, and add one where neighbours seldom swap.

        The log swap rates are those of neighbours, and of rungs with one between them.
        """
        hidden = chains["hidden"]
        places: list[float] = [*range(len(hidden))]
        wanted = math.log(self.swap_rate)
        # A rung can be spared if its neighbours swap well, or no worse than they do with it.
        needed = [min(wanted + SLACK, *pair) for pair in pairwise(rates)]
        if len(places) >= self.most_rungs:
            needed = [min(rates)] * len(needed)
        if spare := [pair for pair, rate in enumerate(skip_rates) if rate > needed[pair]]:
            best = max(spare, key=lambda pair: skip_rates[pair])
            rates[best : best + 2] = [skip_rates[best]]
            del places[best + 1]
        worst, has_room = rates.index(min(rates)), len(places) < self.most_rungs
        if has_room and rates[-1] < wanted:
            places.append(places[-1])
            rates.append(0.0)
        elif has_room and rates[worst] < wanted - 4 * SLACK:
            # The model has leapt here, or was trained elsewhere, so a rung goes halfway.
            places.insert(worst + 1, (places[worst] + places[worst + 1]) / 2)
            rates.insert(worst, rates[worst])
        adapted = {"hidden": hidden, "rates": hidden.new_tensor(rates).exp()}
        if places == [*range(len(hidden))]:
            return adapted
        for name, parameter in rbm.named_parameters():
            rungs = [*chains[LADDER + name].to(parameter), parameter]
            adapted[LADDER + name] = torch.stack([_rung_at(rungs, at) for at in places[:-1]])
        return adapted | {"hidden": hidden[[*map(math.ceil, places)]]}

    def joined(self, by_rank: list[Chains]) -> Chains:
        return by_rank[0]  # every process has a ladder of its own

    def statistics(self, chains: Chains) -> dict[str, float]:
        rates = chains["rates"]
        swaps = {"swap_rate": rates.mean().item(), "min_swap_rate": rates.min().item()}
        return swaps | {"rungs": len(chains["hidden"])}


def top_of(chains: Chains) -> Chains:
    """The model's own, as persistent chains."""
    lengths = {"draws": chains["draws"]} if "draws" in chains else {}
    return {"hidden": chains["hidden"][-1], **lengths}


def with_top(chains: Chains, top: Chains, updates: int) -> Chains:
    hidden = torch.cat([chains["hidden"][:-1], top["hidden"][None]])
    return chains | top | {"hidden": hidden, "rounds": chains["rounds"] + updates}


def has_ladder(chains: Chains | None) -> bool:
    return f"{LADDER}bias" in (chains or ())


def rungs_of(rbm: RBM, chains: Chains) -> Rungs:
    return {
        name: torch.cat([chains[LADDER + name].to(parameter), parameter[None]])
        for name, parameter in rbm.named_parameters()
    }


def _rung_at(rungs: list[Tensor], place: float) -> Tensor:
    """One of them, or the mean of the two around that place."""
    low, high = math.floor(place), math.ceil(place)
    return (rungs[low] if low == high else (rungs[low] + rungs[high]) / 2).detach()


def _first_rungs(rbm: RBM) -> Rungs:
    """The base rates alone, and the model."""
    base: dict[Tensor, Tensor] = {rbm.bias: torch.zeros_like(rbm.bias)}
    for block in rbm.blocks.values():
        base |= {block.weight: torch.zeros_like(block.weight), block.bias: block.base_field}
    return {name: torch.stack([base.get(p, p), p]).detach() for name, p in rbm.named_parameters()}


@contextmanager
def as_ladder(rbm: RBM, rungs: Rungs) -> Iterator[None]:
    """Let the RBM be a stack of models for a while, which takes rows as [rungs, rows, units]."""
    parameters, blocks = dict(rbm.named_parameters()), list(rbm.blocks.values())
    linear = {rbm.bias, *(p for block in blocks for p in (block.weight, block.bias))}
    originals = {parameter: parameter.data for parameter in parameters.values()}
    rounded_weights = {block: block.rounded_weight for block in blocks}
    try:
        for name, parameter in parameters.items():
            values = rungs[name]
            if parameter not in linear:  # the units' parameters meet the rows by broadcasting
                values = values.view(len(values), 1, *values.shape[1:] or [1])
            parameter.data = values
        for block in blocks:
            block.rounded_weight = None
        yield
    finally:
        for parameter, values in originals.items():
            parameter.data = values
        for block, rounded_weight in rounded_weights.items():
            block.rounded_weight = rounded_weight


def _require_stackable(rbm: RBM, rungs: Rungs, visible: Visible) -> None:
    stacked = {name: values.expand(2, -1, -1) for name, values in visible.items()}
    try:
        with as_ladder(rbm, rungs):
            top_energy = rbm.free_energy(stacked)[-1]
        fits = torch.allclose(top_energy, rbm.free_energy(visible), rtol=1e-3, atol=1e-3)
    except (RuntimeError, IndexError):
        fits = False
    require(fits, "The sampler trajectory needs units whose parameters broadcast. Use tempering.")


def replica_exchange(
    rbm: RBM, hidden: Tensor, draws: Tensor | None, number: int, generator: Generator
) -> tuple[Visible, Tensor]:
    """Rows of every rung and their fields, after Metropolis swaps of the even pairs, or the odd."""
    visible, rungs = rbm.sample_visible(hidden, generator, draws), range(len(hidden))
    neighbours = [rung - 1 if (rung + number) % 2 else rung + 1 for rung in rungs]
    partners = [min(max(neighbour, 0), rungs[-1]) for neighbour in neighbours]
    proposed = {name: values[partners] for name, values in visible.items()}
    field, proposed_field = rbm.hidden_field(visible), rbm.hidden_field(proposed)
    log_ratio = rbm.visible_score(proposed) + rbm.hidden.log_partition(proposed_field)
    log_ratio -= rbm.visible_score(visible) + rbm.hidden.log_partition(field)
    # Both rungs of a pair take the lower one's random number.
    threshold = uniform(log_ratio, generator).log()[[*map(min, rungs, partners)]]
    swap = (threshold < log_ratio + log_ratio[partners]).unsqueeze(-1)
    swapped = {name: proposed[name].where(swap, values) for name, values in visible.items()}
    return swapped, proposed_field.where(swap, field)


def rung_differences(rbm: RBM, visible: Visible, apart: int = 1) -> tuple[Tensor, Tensor]:
    """For rungs that far apart, F(lower) - F(upper) of the lower's rows and of the upper's."""
    energy, of_lower, of_upper = (
        rbm.free_energy({name: values.roll(shift, 0) for name, values in visible.items()})
        for shift in (0, apart, -apart)
    )
    return energy[:-apart] - of_lower[apart:], of_upper[:-apart] - energy[apart:]


def _log_swap_rates(rbm: RBM, lower: Tensor, upper: Tensor) -> list[float]:
    lower, upper = lower[:, :COMPARED_CHAINS], upper[:, :COMPARED_CHAINS]
    # Rows with a number of draws only ever meet the rows of the same chain.
    log_ratios = (lower - upper)[:, None] if rbm.has_draws else lower[:, None] - upper[:, :, None]
    sums = log_ratios.clamp(max=0).logsumexp((1, 2))
    return (sums - math.log(log_ratios.shape[1:].numel())).tolist()
