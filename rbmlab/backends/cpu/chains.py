"""`core.walks.walk`, by the kernels."""

import torch
from torch import Generator

from rbmlab.backends.cpu.entry import Runner
from rbmlab.backends.cpu.records import PACK, Walk
from rbmlab.backends.cpu.tables import Table
from rbmlab.backends.cpu.workspace import Workspace
from rbmlab.core.mcmc.gibbs import Route, Walked
from rbmlab.core.random import keys
from rbmlab.core.rbm import RBM, Visible

WORK_A_CALL = 2e10
"""Ctrl-C waits for a call to end, so each is kept to a fraction of a second."""
WORK_A_ROW = 5000
"""What a step costs beside its products, in multiplications."""


def walk(rbm: RBM, visible: Visible, route: Route, generator: Generator) -> Walked:
    rows = len(next(iter(visible.values())))
    space, log_weights = Workspace(rbm, rows), torch.zeros(rows, dtype=torch.float64)
    side = space.visible
    held, sums = side.matrix(bool(route.held)).fill_(torch.nan), side.matrix(route.averaged > 0)
    states = space.blocks_of(side.states[:rows])
    for name, values in visible.items():
        states[name].copy_(values)
    for name, values in route.held.items():
        held[:rows, space.places[name]] = values
    if (draws := rbm.draws(visible)) is not None:
        space.lengths[:rows] = draws[:, 0]
    job = Table(Walk, 1).set(
        net=space.table,
        rows=rows,
        betas=route.betas.float().double(),  # as the fields will meet them
        keys=keys((route.steps,), generator),
        holds=bool(route.held),
        held=held,
        log_weights=log_weights,
        first_summed=route.steps - route.averaged,
        sums=sums,
    )
    work = rows * (space.work + WORK_A_ROW)
    run, at_once = Runner(job, work), max(1, int(WORK_A_CALL // max(work, 1)))
    for first in range(0, route.steps, at_once):
        run(0 if first else PACK, first, min(first + at_once, route.steps))
    means = space.blocks_of(sums[:rows] / route.averaged) if route.averaged else {}
    return Walked({name: own.contiguous() for name, own in states.items()}, log_weights, means)
