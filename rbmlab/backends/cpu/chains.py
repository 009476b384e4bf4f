"""`run_chains` of `core/mcmc/gibbs.py`, by the kernels."""

import math

import torch
from torch import Generator, Tensor

from rbmlab.backends.cpu.entry import Runner
from rbmlab.backends.cpu.fixed_point import LARGEST
from rbmlab.backends.cpu.gibbs import walk
from rbmlab.backends.cpu.loading import load
from rbmlab.backends.cpu.products import DEPTH
from rbmlab.backends.cpu.records import PACK, Walk
from rbmlab.backends.cpu.table import Table
from rbmlab.backends.cpu.units.layer import log_partition
from rbmlab.backends.cpu.workspace import FIXED_FROM, Workspace
from rbmlab.core.mcmc.gibbs import ChainResult, GibbsSchedule
from rbmlab.core.random import kernel_keys
from rbmlab.core.rbm import RBM, Visible
from rbmlab.progress import track

WORK_PER_CALL = 2e10
"""Ctrl-C and the progress bar wait for a call to end, so each is kept to a fraction of a second."""
WORK_PER_ROW, WORK_PER_DRAW = 5000, 200
"""What a step costs beside its products, in multiplications."""
FIXED_FROM_STEPS, COARSEST = 10_000, 2**-7
"""The steps of all rows from which the weights are rounded, and the largest quantum for that."""


def _quantum(rbm: RBM) -> float | None:
    """The finest at which no sum of weights can overflow, unless that is too coarse."""
    weight = rbm.weight.detach()
    if min(weight.shape) < FIXED_FROM:
        return None
    bounds = []
    for matrix in weight.abs(), weight.abs().mT:
        sums = torch.nn.functional.pad(matrix.cumsum(0), (0, 0, DEPTH, 0))
        bounds.append((sums[DEPTH:] - sums[:-DEPTH]).max().item())
    quantum = 2.0 ** math.ceil(math.log2(min(max(*bounds, 1), LARGEST) / (LARGEST - DEPTH)))
    return quantum if quantum <= COARSEST else None


def _rounding_error(rbm: RBM, quantum: float, visible: Visible, beta: float) -> Tensor:
    """The rows' log p* at β, less what it is with rounded weights."""
    weight, field = rbm.weight, rbm.hidden_field(visible)
    values = torch.cat([visible[name] for name in rbm.blocks], -1)
    rounded = field + values @ ((weight / quantum).round() * quantum - weight)
    exact, found = (rbm.hidden.log_partition(beta * f.double()) for f in (field, rounded))
    return exact - found


@torch.no_grad()
def run_chains(
    rbm: RBM, visible: Visible, schedule: GibbsSchedule, generator: Generator
) -> ChainResult:
    rows = len(next(iter(visible.values())))
    quantum = _quantum(rbm) if rows * schedule.steps >= FIXED_FROM_STEPS else None
    space = Workspace(rbm, rows, quantum, keeps_fields=schedule.averaged > 0)
    log_weights = torch.zeros(rows, dtype=torch.float64)
    if anneals := len(schedule.betas.unique()) > 1:
        load(log_partition)
    held = space.visible.matrix(needed=bool(schedule.held)).fill_(torch.nan)
    sums = space.visible.matrix(needed=schedule.averaged > 0)
    states = space.blocks_of(space.visible.states[:rows])
    for name, values in visible.items():
        states[name].copy_(values)
    for name, values in schedule.held.items():
        held[:rows, space.slices[name]] = values
    if (draws := rbm.draws(visible)) is not None:
        space.lengths[:rows] = draws[:, 0]
    job = Table(Walk, 1).set(
        net=space.table,
        rows=rows,
        betas=schedule.betas.float().double(),  # rounded as they are when they scale the fields
        keys=kernel_keys((schedule.steps,), generator),
        holds=bool(schedule.held),
        held=held,
        log_weights=log_weights,
        first_summed=schedule.steps - schedule.averaged,
        sums=sums,
    )
    work = rows * (space.work + WORK_PER_ROW)
    work += 0 if draws is None else WORK_PER_DRAW * int(draws.sum())
    run, steps_per_call = Runner(walk, job, work), max(1, int(WORK_PER_CALL // max(work, 1)))
    for first in track(range(0, schedule.steps, steps_per_call)):
        run(0 if first else PACK, first, min(first + steps_per_call, schedule.steps))
    means = space.blocks_of(sums[:rows] / schedule.averaged) if schedule.averaged else {}
    states = {name: values.contiguous() for name, values in states.items()}
    if anneals and quantum and space.is_fixed:  # one more step at each end keeps AIS unbiased
        first_beta, *_, last_beta = schedule.betas.tolist()
        log_weights -= _rounding_error(rbm, quantum, visible, first_beta)
        log_weights += _rounding_error(rbm, quantum, states, last_beta)
    return ChainResult(states, log_weights, means)
