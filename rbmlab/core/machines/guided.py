"""A DBN's rows of one class, where only its fine-tuned network knows the classes."""

from itertools import chain, repeat
from typing import NamedTuple

from torch import Generator, Tensor

from rbmlab.core.machines.dbn import DBN
from rbmlab.core.mcmc.gibbs import ChainRunner, GibbsSchedule, constant_betas
from rbmlab.core.mcmc.sampling import equilibrate
from rbmlab.core.random import systematic_resample, uniform
from rbmlab.core.rbm import Visible

STARTS_PER_CLASS = 10
LONG_MOVES, SHORT_MOVES, MOST_LAST_MOVES = 6, 4, 200
MOVED = 0.99
"""Short moves go on until this share of the chains have left their start, which others share."""


class Guided(NamedTuple):
    top: Visible
    rows: Visible
    scores: Tensor
    """log p(the class | row)."""


def sample_class(
    dbn: DBN, number: int, classes: int, count: int, steps: int, generator: Generator,
    run_chains: ChainRunner, *, mean: bool = False,
) -> Guided:  # fmt: skip
    """Draws from p(row) p(class | row), by resampling plain chains and then moving them apart.

    Gibbs steps are reversible, so Metropolis takes them by the ratio of p(class | row) alone.
    """

    def scored(top: Visible) -> Guided:
        hidden = dbn.pass_down(dbn.top.hidden_field(top), generator, mean=mean)
        first = dbn.first
        rows = first.mean_visible(hidden) if mean else first.sample_visible(hidden, generator)
        return Guided(top, rows, dbn.outputs(rows).log_softmax(-1)[:, number])

    starts = max(count, STARTS_PER_CLASS * classes)
    top, rows, scores = scored(
        equilibrate(dbn.top, starts, steps, generator, {}, None, run_chains).visible
    )
    index = systematic_resample(scores, count, generator)
    top, rows = ({name: values[index] for name, values in part.items()} for part in (top, rows))
    scores, moved = scores[index], index < 0
    lengths = chain(
        repeat(steps // 8, LONG_MOVES), repeat(steps // 100, SHORT_MOVES + MOST_LAST_MOVES)
    )
    for move, length in enumerate(lengths):
        if move >= LONG_MOVES + SHORT_MOVES and moved.float().mean() >= MOVED:
            break
        schedule = GibbsSchedule(constant_betas(max(1, length)))
        new = scored(run_chains(dbn.top, top, schedule, generator).visible)
        taken = uniform(scores, generator).log() < new.scores - scores
        top, rows = (
            {name: values.where(taken[:, None], old[name]) for name, values in part.items()}
            for part, old in ((new.top, top), (new.rows, rows))
        )
        scores, moved = new.scores.where(taken, scores), moved | taken
    return Guided(top, rows, scores)
