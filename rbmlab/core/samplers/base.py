"""Where the negative phase comes from. Samplers hold settings; the caller holds the chains."""

from abc import ABC, abstractmethod

import torch
from torch import Generator, Tensor

from rbmlab.core.component import Component
from rbmlab.core.mcmc.gibbs import (
    ChainRunner,
    GibbsSchedule,
    base_sample,
    constant_betas,
    run_chains,
)
from rbmlab.core.random import uniform
from rbmlab.core.rbm import RBM, VISIBLE, Chains, Phase, side_by_side
from rbmlab.errors import require, require_positive
from rbmlab.limits import require_at_most


class Sampler(Component, ABC):
    """Draws the rows that stand for the model's distribution in an update."""

    registry_group = "samplers"

    chain_count: int | None = None
    """How many rows `start` gets over all processes; None means the batch size."""

    def start(self, rbm: RBM, data: Phase, generator: Generator) -> Chains:
        """The first chains, from some training rows. Raise `ValueError` to refuse the model."""
        return {}

    @abstractmethod
    def draw(
        self, rbm: RBM, data: Phase, chains: Chains, generator: Generator
    ) -> tuple[Phase, Chains]:
        """The negative phase for the batch `data`, and the next chains."""

    def statistics(self, chains: Chains) -> dict[str, float]:
        """Metrics to log, by name."""
        return {}


class ContrastiveDivergence(Sampler):
    """CD-k: a few Gibbs steps from each row of the batch.

    Args:
        steps: Gibbs steps an update (k).
    """

    def __init__(self, steps: int = 1) -> None:
        require_positive(steps=steps)
        require_at_most(steps=steps)
        self.steps = steps

    def draw(
        self, rbm: RBM, data: Phase, chains: Chains, generator: Generator
    ) -> tuple[Phase, Chains]:
        return rbm.gibbs(data, generator, self.steps), chains


class Persistent(Sampler):
    """Persistent CD: Gibbs chains that carry on from one update to the next.

    Args:
        steps: Gibbs steps an update.
        chains: The chains in an update, over all processes; by default the batch size.
        turns: That many sets of chains take turns. They cover more modes at the same cost.
    """

    def __init__(self, steps: int = 1, chains: int | None = None, turns: int = 1) -> None:
        require_positive(steps=steps, chains=chains, turns=turns)
        require_at_most(steps=steps, chains=(chains or 1) * turns)
        self.steps, self.chain_count, self.turns = steps, chains, turns

    def start(self, rbm: RBM, data: Phase, generator: Generator) -> Chains:
        draws = rbm.draws(data.visible)
        require(draws is None or self.turns == 1, "Chains of documents cannot take turns.")
        lengths = {} if draws is None else {"draws": draws}
        field = torch.cat([data.field] * self.turns, -2)
        return {"hidden": rbm.hidden.sample(field, generator), **lengths}

    def draw(
        self, rbm: RBM, data: Phase, chains: Chains, generator: Generator
    ) -> tuple[Phase, Chains]:
        """The first set of chains moves, and then waits behind the others."""
        chains = with_lengths(rbm.draws(data.visible), chains)
        moving, *waiting = chains["hidden"].chunk(self.turns, -2)
        first = rbm.phase(rbm.sample_visible(moving, generator, chains.get("draws")))
        last = rbm.gibbs(first, generator, self.steps - 1)
        moved = rbm.hidden.sample(last.field, generator)
        return last, chains | {"hidden": torch.cat([*waiting, moved], -2) if waiting else moved}

    def joined(self, by_rank: list[Chains]) -> Chains:
        """What the finished model keeps of all processes' chains."""
        return {"hidden": torch.cat([chains["hidden"] for chains in by_rank], -2)}


class PersistentSweeps(Persistent):
    """What `persistent` is where couplings make the visible units part of a chain's state.

    Chains start at the base rates, as the model does, so no training row is ever stored as one.
    """

    def __init__(self, steps: int = 1, chains: int | None = None, turns: int = 1) -> None:
        super().__init__(steps, chains, turns)
        self.run_chains: ChainRunner = run_chains

    def start(self, rbm: RBM, data: Phase, generator: Generator) -> Chains:
        rows = base_sample(rbm, len(data.field) * self.turns, None, generator)
        return {VISIBLE: side_by_side(rows).to(torch.int8)}

    def draw(
        self, rbm: RBM, data: Phase, chains: Chains, generator: Generator
    ) -> tuple[Phase, Chains]:
        moving, *waiting = chains[VISIBLE].tensor_split(self.turns)
        schedule = GibbsSchedule(constant_betas(self.steps))
        last = rbm.phase(self.run_chains(rbm, rbm.as_blocks(moving), schedule, generator).visible)
        return last, {VISIBLE: torch.cat([*waiting, side_by_side(last.visible).to(torch.int8)])}

    def joined(self, by_rank: list[Chains]) -> Chains:
        return {VISIBLE: torch.cat([chains[VISIBLE] for chains in by_rank])}


class Tempering(Persistent):
    """Parallel tempering: persistent chains that swap along a ladder of temperatures.

    Args:
        steps: Rounds of a Gibbs step and swaps an update.
        chains: Chains at each temperature over all processes; by default the batch size.
        temperatures: Rungs of the ladder, spaced evenly from the base rates to the model.
    """

    def __init__(self, steps: int = 1, chains: int | None = None, temperatures: int = 10) -> None:
        super().__init__(steps, chains)
        require(temperatures >= 2, f"temperatures must be 2 or more, not {temperatures}.")
        require_at_most(temperatures=temperatures)
        self.temperatures = temperatures

    def start(self, rbm: RBM, data: Phase, generator: Generator) -> Chains:
        chains = super().start(rbm, data, generator)
        hidden = chains["hidden"]
        return chains | {
            "hidden": hidden.repeat(self.temperatures, 1, 1),
            "swaps": hidden.new_zeros(self.temperatures - 1),
            "tries": hidden.new_zeros(()),
        }

    def draw(
        self, rbm: RBM, data: Phase, chains: Chains, generator: Generator
    ) -> tuple[Phase, Chains]:
        chains = with_lengths(rbm.draws(data.visible), chains)
        hidden, swaps = chains["hidden"], torch.zeros_like(chains["swaps"])
        beta = torch.linspace(0, 1, len(hidden), dtype=hidden.dtype, device=hidden.device)
        beta = beta[:, None, None]
        for _ in range(self.steps):
            visible = rbm.sample_visible(hidden, generator, chains.get("draws"), beta)
            field = rbm.hidden_field(visible)
            order, accepted = _swap(rbm, rbm.annealed_score(visible), field, beta, generator)
            field = field.take_along_dim(order[..., None], 0)
            hidden = rbm.hidden.sample(beta * field, generator)
            swaps += accepted
        coldest = {k: v.take_along_dim(order[-1:, :, None], 0)[0] for k, v in visible.items()}
        negative = Phase(coldest, field[-1], rbm.hidden.mean(field[-1]))
        return negative, self.counted(chains, swaps) | {"hidden": hidden}

    def counted(self, chains: Chains, swaps: Tensor) -> Chains:
        """The chains with one update's swaps added to their decaying counts."""
        tries = 0.99 * chains["tries"] + self.steps * chains["hidden"].shape[1]
        return chains | {"swaps": 0.99 * chains["swaps"] + swaps, "tries": tries}

    def statistics(self, chains: Chains) -> dict[str, float]:
        rates = chains["swaps"] / chains["tries"].clamp(min=1e-9)
        return {"swap_rate": rates.mean().item(), "min_swap_rate": rates.min().item()}


def with_lengths(draws: Tensor | None, chains: Chains) -> Chains:
    """Give chains of documents the batch's lengths, in order, so that each one's changes little."""
    if draws is None or not len(draws):
        return chains
    quantiles = torch.linspace(0, len(draws) - 1, len(chains["draws"]), device=draws.device)
    return chains | {"draws": draws.sort(0).values[quantiles.round().long()]}


def _swap(
    rbm: RBM, scores: Tensor, field: Tensor, beta: Tensor, generator: Generator
) -> tuple[Tensor, Tensor]:
    """Metropolis swaps between the even pairs of rungs, then the odd ones.

    `scores` are the rows' `annealed_score`.
    Returns the rung that each state comes from, [rungs, chains], and each pair's count of swaps.
    """

    def log_density(states: Tensor, betas: Tensor) -> Tensor:
        partition = rbm.hidden.log_partition(betas * field.take_along_dim(states[..., None], 0))
        return betas[..., 0] * scores.take_along_dim(states, 0) + partition

    rungs = len(scores)
    order = torch.arange(rungs, device=scores.device)[:, None].repeat(1, scores.shape[1])
    accepted = scores.new_zeros(rungs - 1)
    for first in (0, 1):
        low, high = slice(first, rungs - 1, 2), slice(first + 1, rungs, 2)
        hot, cold = order[low], order[high]
        log_ratio = log_density(hot, beta[high]) + log_density(cold, beta[low])
        log_ratio = log_ratio - log_density(hot, beta[low]) - log_density(cold, beta[high])
        swap = uniform(log_ratio, generator).log() < log_ratio
        order[low], order[high] = torch.where(swap, cold, hot), torch.where(swap, hot, cold)
        accepted[low] = swap.sum(-1)
    return order, accepted
