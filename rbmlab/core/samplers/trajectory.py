"""Trajectory tempering (Béreux et al., arXiv 2405.15376): earlier models are the ladder.

The chains hold `hidden` [rungs, chains, units] and, under `ladder/NAME`, each parameter of every
rung but the last, which is the model as it now is. The first rung has no weights.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise

import torch
from torch import Generator, Tensor

from rbmlab.core.random import uniform
from rbmlab.core.rbm import RBM, Chains, Phase, Visible
from rbmlab.core.samplers.base import Persistent, with_lengths
from rbmlab.errors import require

LADDER = "ladder/"
REVIEW = 10
"""The rounds between two looks at the ladder."""
JUDGES = 200
"""The most chains whose states are compared at such a look."""
SLACK = 0.2
"""In the logarithm of a swap rate, so that a rung is not added and dropped by turns."""

Rungs = dict[str, Tensor]
"""An RBM's parameters by name, along a first axis of rungs."""


class Trajectory(Persistent):
    """Trajectory tempering: persistent chains that swap with those of the run's earlier models.

    Args:
        steps: Rounds of a Gibbs step and swaps an update.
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
        return chains | _stored(rungs, hidden, hidden.new_ones(1)) | {"rounds": rounds}

    def draw(
        self, rbm: RBM, data: Phase, chains: Chains, generator: Generator
    ) -> tuple[Phase, Chains]:
        chains = with_lengths(rbm.draws(data.visible), chains)
        rungs, hidden, before = rungs_of(rbm, chains), chains["hidden"], int(chains["rounds"])
        with standing_for(rbm, rungs):
            for number in range(before, before + self.steps):
                visible, field = exchange(rbm, hidden, chains.get("draws"), number, generator)
                hidden = rbm.hidden.sample(field, generator)
        chains = chains | {"hidden": hidden, "rounds": chains["rounds"] + self.steps}
        if (before + self.steps) // REVIEW > before // REVIEW and hidden.shape[1]:
            chains |= self._reviewed(rbm, rungs, visible, hidden)
        top = {name: values[-1] for name, values in visible.items()}
        return Phase(top, field[-1], rbm.hidden.mean(field[-1])), chains

    def _reviewed(self, rbm: RBM, rungs: Rungs, visible: Visible, hidden: Tensor) -> Chains:
        """Drop a rung that can be spared, and add one where neighbours seldom swap."""
        with standing_for(rbm, rungs):
            links, skips = (_log_swap_rates(rbm, visible, apart).tolist() for apart in (1, 2))
        places: list[float] = [*range(len(hidden))]
        wanted, is_full = math.log(self.swap_rate), len(places) >= self.most_rungs
        # A rung can be spared if its neighbours swap well, or no worse than they do with it.
        needs = [min(wanted + SLACK, *pair) for pair in pairwise(links)]
        needs = [min(links)] * len(needs) if is_full else needs
        if spare := [at for at, skip in enumerate(skips) if skip > needs[at]]:
            at = max(spare, key=skips.__getitem__)
            links[at : at + 2], places[at + 1 : at + 2] = [skips[at]], []
        at = links.index(min(links))
        if len(places) < self.most_rungs and links[-1] < wanted:
            places.append(places[-1])
            links.append(0.0)
        elif len(places) < self.most_rungs and links[at] < wanted - 4 * SLACK:
            # The model has leapt here, or was trained elsewhere, so a rung goes halfway.
            places.insert(at + 1, (places[at] + places[at + 1]) / 2)
            links.insert(at, links[at])
        low, high = ([rounding(own) for own in places] for rounding in (math.floor, math.ceil))
        rungs = {name: (values[low] + values[high]) / 2 for name, values in rungs.items()}
        return _stored(rungs, hidden[high], hidden.new_tensor(links).exp())

    def joined(self, each: list[Chains]) -> Chains:
        return each[0]  # every process has a ladder of its own

    def statistics(self, chains: Chains) -> dict[str, float]:
        rates = chains["rates"]
        swaps = {"swap_rate": rates.mean().item(), "min_swap_rate": rates.min().item()}
        return swaps | {"rungs": len(chains["hidden"])}


def has_ladder(chains: Chains | None) -> bool:
    return f"{LADDER}bias" in (chains or ())


def rungs_of(rbm: RBM, chains: Chains) -> Rungs:
    return {
        name: torch.cat([chains[LADDER + name].to(own), own[None]])
        for name, own in rbm.named_parameters()
    }


def _stored(rungs: Rungs, hidden: Tensor, rates: Tensor) -> Chains:
    ladder = {LADDER + name: values[:-1].clone() for name, values in rungs.items()}
    return ladder | {"hidden": hidden, "rates": rates}


def _first_rungs(rbm: RBM) -> Rungs:
    """The base rates alone, and the model."""
    base: dict[Tensor, Tensor] = {rbm.bias: torch.zeros_like(rbm.bias)}
    for block in rbm.blocks.values():
        base |= {block.weight: torch.zeros_like(block.weight), block.bias: block.base_field}
    return {k: torch.stack([base.get(own, own), own]).detach() for k, own in rbm.named_parameters()}


@contextmanager
def standing_for(rbm: RBM, rungs: Rungs) -> Iterator[None]:
    """Let the RBM be a stack of models for a while, which takes rows as [rungs, rows, units]."""
    parameters, blocks = dict(rbm.named_parameters()), list(rbm.blocks.values())
    linear = {rbm.bias, *(own for block in blocks for own in (block.weight, block.bias))}
    before = [own.data for own in parameters.values()], [b.rounded_weight for b in blocks]
    try:
        for name, own in parameters.items():
            # The units' own parameters meet the rows by broadcasting.
            own.data = rungs[name] if own in linear else _for_rows(rungs[name])
        for block in blocks:
            block.rounded_weight = None
        yield
    finally:
        for own, values in zip(parameters.values(), before[0], strict=True):
            own.data = values
        for block, rounded in zip(blocks, before[1], strict=True):
            block.rounded_weight = rounded


def _for_rows(values: Tensor) -> Tensor:
    return values.view(len(values), 1, *values.shape[1:] or [1])


def _require_stackable(rbm: RBM, rungs: Rungs, visible: Visible) -> None:
    stacked = {name: values.expand(2, -1, -1) for name, values in visible.items()}
    try:
        with standing_for(rbm, rungs):
            found = rbm.free_energy(stacked)[-1]
        fits = torch.allclose(found, rbm.free_energy(visible), rtol=1e-3, atol=1e-3)
    except (RuntimeError, IndexError):
        fits = False
    require(fits, "The sampler trajectory needs units whose parameters broadcast. Use tempering.")


def exchange(
    rbm: RBM, hidden: Tensor, draws: Tensor | None, number: int, generator: Generator
) -> tuple[Visible, Tensor]:
    """Rows of every rung and their fields, after Metropolis swaps of the even pairs, or the odd."""
    visible, own = rbm.sample_visible(hidden, generator, draws), range(len(hidden))
    partners = [min(max(at + 1 - 2 * ((at + number) % 2), 0), own[-1]) for at in own]
    offered = {name: values[partners] for name, values in visible.items()}
    field, other = rbm.hidden_field(visible), rbm.hidden_field(offered)
    gain = rbm.visible_score(offered) + rbm.hidden.log_partition(other)
    gain -= rbm.visible_score(visible) + rbm.hidden.log_partition(field)
    luck = uniform(gain, generator).log()[[*map(min, own, partners)]]
    swap = (luck < gain + gain[partners]).unsqueeze(-1)
    return {k: offered[k].where(swap, v) for k, v in visible.items()}, other.where(swap, field)


def works(rbm: RBM, visible: Visible, apart: int = 1) -> tuple[Tensor, Tensor]:
    """For rungs that far apart, F(lower) - F(upper) of the lower's rows and of the upper's."""
    own, of_lower, of_upper = (
        rbm.free_energy({name: values.roll(shift, 0) for name, values in visible.items()})
        for shift in (0, apart, -apart)
    )
    return own[:-apart] - of_lower[apart:], of_upper[:-apart] - own[apart:]


def _log_swap_rates(rbm: RBM, visible: Visible, apart: int) -> Tensor:
    lower, upper = works(rbm, {k: values[:, :JUDGES] for k, values in visible.items()}, apart)
    # Rows with a number of draws only ever meet those of their own chain.
    gains = (lower - upper)[:, None] if rbm.has_draws else lower[:, None] - upper[:, :, None]
    return gains.clamp(max=0).logsumexp((1, 2)) - math.log(gains.shape[1:].numel())
