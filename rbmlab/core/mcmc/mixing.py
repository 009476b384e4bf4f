"""How long chains take to forget their start.

Their memory is how much more a chain is like its own start than like another chain's, as a share of
the most that it could be: 1 at first, and 0 once they have mixed.
"""

import math
from typing import NamedTuple

from torch import Generator, Tensor

from rbmlab.core.mcmc.gibbs import ChainRunner, GibbsSchedule, constant_betas
from rbmlab.core.rbm import RBM, Visible, side_by_side
from rbmlab.progress import titled

FORGOTTEN = 0.02
"""The memory, beyond two standard errors, below which chains count as mixed."""
FIRST_STEPS, EXTRAPOLATED_FROM, MOST_STEPS = 50, 800, 12_800
BURN_IN, LONGEST_LAG = 100, 1024


class Mixing(NamedTuple):
    steps: int
    memory: float
    """What was left after those steps."""
    has_mixed: bool

    def __str__(self) -> str:
        return f"after {self.steps:,} steps they keep {self.memory:.0%} of their start"


def memory_of(first: Tensor, last: Tensor) -> tuple[float, float]:
    """The correlation of each row of `last` with that of `first`, and its standard error."""
    first, last = first - first.mean(0), last - last.mean(0)
    overlaps = (first * last).sum(1) * len(first) / (first.norm() * last.norm()).clamp(min=1e-6)
    return overlaps.mean().item(), overlaps.std().item() / len(first) ** 0.5


@titled("Timing the chains")
def mixing_of(
    rbm: RBM,
    start: Visible,
    held: Visible,
    generator: Generator,
    run_chains: ChainRunner,
    most: int = MOST_STEPS,
) -> Mixing:
    """Double the steps until the chains have mixed, or plainly will not within `most`."""
    visible, done, earlier = start, 0, 1.0
    while True:
        steps = min(most, max(FIRST_STEPS, 2 * done))
        schedule = GibbsSchedule(constant_betas(steps - done), held)
        visible = run_chains(rbm, visible, schedule, generator).visible
        memory, error = memory_of(
            *(side_by_side({k: v[k] for k in start}) for v in (start, visible))
        )
        if memory <= (enough := FORGOTTEN + 2 * error):
            return Mixing(steps, memory, True)
        # The slowest modes are the last to fade, so the latest rate flatters what is to come.
        rate = math.log(earlier / (memory - error)) / (steps - done)
        is_hopeless = steps >= EXTRAPOLATED_FROM and rate * (most - steps) < math.log(
            memory / enough
        )
        if steps == most or is_hopeless:
            return Mixing(steps, memory, False)
        done, earlier = steps, memory


def autocorrelation_time(
    rbm: RBM, start: Visible, generator: Generator, run_chains: ChainRunner
) -> float:
    """1/2 plus the sum of the chains' memory over all lags, which is 1/2 for independent draws.

    The memory is measured at lags that double, and taken to decay exponentially between them. The
    sum ends once it is forgotten, or at `LONGEST_LAG`.
    """

    def moved(visible: Visible, steps: int) -> Visible:
        return run_chains(rbm, visible, GibbsSchedule(constant_betas(steps)), generator).visible

    visible = moved(start, BURN_IN)
    first, lag, earlier, time = side_by_side(visible), 0, 1.0, 0.5
    while lag < LONGEST_LAG:
        visible = moved(visible, steps := max(1, lag))
        memory, error = memory_of(first, side_by_side(visible))
        memory = max(memory, 1e-9)
        time += sum(earlier * (memory / earlier) ** (n / steps) for n in range(1, steps + 1))
        if memory < 2 * error + FORGOTTEN / 4:
            break
        lag, earlier = lag + steps, memory
    return time
