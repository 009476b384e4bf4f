"""Drawing rows from a model, whole or in part."""

from collections.abc import Iterator

import torch
from torch import Generator, Tensor

from rbmlab.core.blocks import Block
from rbmlab.core.likelihood.unbounded import require_partition_function
from rbmlab.core.mcmc.chain_init import ChainInit, chain_init_of, reweighted
from rbmlab.core.mcmc.gibbs import (
    ChainRunner,
    GibbsSchedule,
    annealing_betas,
    base_sample,
    constant_betas,
    run_chains,
)
from rbmlab.core.random import systematic_resample
from rbmlab.core.rbm import RBM, VISIBLE, Phase, Visible

LAST_STEPS = 100
"""Enough for chains with the same start to part, and too few to change the proportions."""
FITTING_ROUNDS = 20
POOL, POOL_DIRECTIONS = 8192, 200
"""A pool's states, and the directions along which they are balanced."""
SPREAD_CHAINS, SPREAD_STEPS = 2048, 8
"""The chains that give a pool's states, and their steps before each."""
FIRST_STEPS, THINNING, ROWS_PER_CHAIN = 12, 3, 8
"""A chain from the pool makes these steps before its first row, and between its others."""


def with_held(visible: Visible, held: Visible) -> Visible:
    """The rows with the values of `held` in place, but for its NaNs."""
    return visible | {k: values.where(values.isfinite(), visible[k]) for k, values in held.items()}


def equilibrate(
    rbm: RBM,
    rows: int,
    steps: int,
    generator: Generator,
    given: Visible,
    draws: Tensor | None,
    run_chains: ChainRunner,
) -> Phase:
    """Chains after some `steps`. `given` has one row of values to hold, with NaN for the others.

    If training left no chains to start from, they anneal from the base rates for the first half.
    A long run forgets its weighted starts, so chains that hold nothing are resampled near the end.
    """
    require_partition_function(rbm)
    held = {name: values.expand(rows, -1) for name, values in given.items()}
    if rbm.chains and VISIBLE in rbm.chains:
        states = rbm.chains[VISIBLE].to(rbm.bias.device)
        picks = systematic_resample(rbm.bias.new_zeros(len(states)), rows, generator)
        visible, betas = rbm.as_blocks(states[picks]), constant_betas(steps)
    elif (chain_init := chain_init_of(rbm, steps, generator)) is None:
        visible = base_sample(rbm, rows, draws, generator)
        betas = torch.cat([annealing_betas((steps + 1) // 2), constant_betas(steps // 2)[1:]])
    else:
        visible = chain_init.draw(rbm, given, rows, generator)
        if not given and steps > LAST_STEPS:
            visible = run_chains(
                rbm, visible, GibbsSchedule(constant_betas(steps - LAST_STEPS)), generator
            ).visible
            hidden = rbm.hidden.sample(rbm.hidden_field(visible), generator)
            visible = reweighted(rbm, hidden, generator).draw(rbm, given, rows, generator)
            steps = LAST_STEPS
        betas = constant_betas(steps)
    return rbm.phase(
        run_chains(rbm, with_held(visible, held), GibbsSchedule(betas, held), generator).visible
    )


def sample_stream(
    rbm: RBM,
    rows: int,
    steps: int | None,
    generator: Generator,
    given: Visible,
    run_chains: ChainRunner,
) -> Iterator[Visible]:
    """Sets of rows without end, from a model that has kept its chains of training.

    Those are spread into a pool and balanced. Chains from the pool give a few rows each, and then
    start again, before they can drift. With `steps`, each row has a chain of that length.
    """

    def moved(visible: Visible, steps: int, held: Visible) -> Visible:
        return run_chains(
            rbm, visible, GibbsSchedule(constant_betas(steps), held), generator
        ).visible

    kept = chain_init_of(rbm, LAST_STEPS, generator)
    assert kept is not None
    visible, states = kept.draw(rbm, {}, SPREAD_CHAINS, generator), []
    for _ in range(POOL // SPREAD_CHAINS):
        visible = moved(visible, SPREAD_STEPS, {})
        states.append(rbm.hidden.sample(rbm.hidden_field(visible), generator))
    pool = reweighted(rbm, torch.cat(states), generator, POOL_DIRECTIONS)
    held = {name: values.expand(rows, -1) for name, values in given.items()}
    while True:
        visible = with_held(pool.draw(rbm, given, rows, generator), held)
        yield (visible := moved(visible, steps or (LAST_STEPS if given else FIRST_STEPS), held))
        for _ in range(0 if steps else ROWS_PER_CHAIN - 1):
            yield (visible := moved(visible, THINNING, held))


def complete(
    rbm: RBM,
    visible: Visible,
    steps: int,
    generator: Generator,
    *,
    mean: bool = True,
    chains: int = 1,
    init: ChainInit | None = None,
    run_chains: ChainRunner = run_chains,
) -> Visible:
    """Fill the NaNs of `visible` by Gibbs sampling with the other values held.

    The result is the conditional mean over some `chains` for each row, after a fifth of the steps
    for burn-in, or the last draw of one. Without an `init` they anneal in that fifth.
    """
    require_partition_function(rbm)
    chains = chains if mean else 1
    burn_in = steps // 5
    held = {name: values.repeat_interleave(chains, 0) for name, values in visible.items()}
    if init is None:
        start = base_sample(rbm, len(next(iter(held.values()))), rbm.draws(held), generator)
        betas = torch.cat([annealing_betas(burn_in), constant_betas(steps - burn_in)[1:]])
    else:
        start = init.draw(rbm, visible, chains, generator)
        betas = constant_betas(steps)
    schedule = GibbsSchedule(betas, held, averaged=steps - burn_in if mean else 0)
    walked = run_chains(rbm, with_held(start, held), schedule, generator)
    filled = walked.means if mean else walked.visible
    return with_held({k: filled[k].unflatten(0, (-1, chains)).mean(1) for k in visible}, visible)


def mixing_warning(rbm: RBM, before: Phase | None, after: Phase) -> str | None:
    """The evidence, if any, that chains seen at two distant times do not explore the data.

    Chains that each stay in a mode stay correlated. Chains that all fell into one do not, but
    their mean misses the data's base rates.
    """
    if len(after.field) < 10:
        return None
    if before is not None:
        first, last = (phase.activity - phase.activity.mean(0) for phase in (before, after))
        correlation = (first * last).sum() / (first.norm() * last.norm()).clamp(min=1e-6)
        if correlation > 0.9:
            return f"they keep a correlation of {correlation:.2f} with their earlier states"
    for name, block in rbm.blocks.items():
        values = after.visible[name]
        distance = (values.mean(0) - block.units.mean(block.base_field)).abs().mean()
        if distance > 0.1 + 3 * values.std(0).mean() / len(values) ** 0.5:
            return f"their mean is {distance:.2f} away from the data's, averaged over the units"
    return None


def at_base_rates(block: Block, means: Tensor, generator: Generator) -> Tensor:
    """Counts drawn from those means, [rows, words], once each word has its base rate over all rows.

    Chains of documents favour some topics, and so their words. One bias a word undoes that, and is
    found by iterative proportional fitting.
    """
    draws, wanted = means.sum(-1, keepdim=True).round(), block.base_field.softmax(-1)
    field = means.clamp(min=1e-30).log()
    for _ in range(FITTING_ROUNDS):
        rates = (draws * field.softmax(-1)).sum(0) / draws.sum()
        field = field + (wanted / rates.clamp(min=1e-30)).log()
    return block.units.sample_sum(field, draws, generator)
