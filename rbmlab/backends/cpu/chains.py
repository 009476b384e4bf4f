"""`run_chains` of `core/mcmc/gibbs.py`, by the kernels."""

import torch
from torch import Generator

from rbmlab.backends.cpu.entry import Runner
from rbmlab.backends.cpu.records import PACK, Table, Walk
from rbmlab.backends.cpu.workspace import Workspace
from rbmlab.core.mcmc.gibbs import ChainResult, GibbsSchedule
from rbmlab.core.random import kernel_keys
from rbmlab.core.rbm import RBM, Visible
from rbmlab.progress import track

WORK_PER_CALL = 2e10
"""Ctrl-C and the progress bar wait for a call to end, so each is kept to a fraction of a second."""
WORK_PER_ROW, WORK_PER_DRAW = 5000, 200
"""What a step costs beside its products, in multiplications."""


def run_chains(
    rbm: RBM, visible: Visible, schedule: GibbsSchedule, generator: Generator
) -> ChainResult:
    rows = len(next(iter(visible.values())))
    space, log_weights = Workspace(rbm, rows), torch.zeros(rows, dtype=torch.float64)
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
    run, steps_per_call = Runner(job, work), max(1, int(WORK_PER_CALL // max(work, 1)))
    for first in track(range(0, schedule.steps, steps_per_call)):
        run(0 if first else PACK, first, min(first + steps_per_call, schedule.steps))
    means = space.blocks_of(sums[:rows] / schedule.averaged) if schedule.averaged else {}
    states = {name: values.contiguous() for name, values in states.items()}
    return ChainResult(states, log_weights, means)
