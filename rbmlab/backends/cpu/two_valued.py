"""`run_chains` for a pairwise machine whose units all have two values."""

import numpy as np
import torch
from torch import Generator, Tensor

from rbmlab.backends.cpu.entry import Runner
from rbmlab.backends.cpu.flips import flip
from rbmlab.backends.cpu.records import Flips
from rbmlab.backends.cpu.table import Table
from rbmlab.backends.cpu.vectors import LANES
from rbmlab.core.couplings import TIGHT
from rbmlab.core.mcmc.gibbs import ChainResult, GibbsSchedule
from rbmlab.core.random import kernel_keys
from rbmlab.core.rbm import Visible
from rbmlab.core.semirestricted import SemiRestricted
from rbmlab.core.units import Bernoulli, Spin
from rbmlab.io.examples import Array
from rbmlab.progress import track

MOST_FOLLOWERS = 15
WORK_PER_CALL, WORK_PER_UNIT = 2e10, 200
"""In multiplications. Ctrl-C and the progress bar wait for a call to end."""
MOST_STEPS = 1000
"""Of one call, which sums the fields afresh, so that no rounding builds up."""


def suits(rbm: SemiRestricted, schedule: GibbsSchedule) -> bool:
    are_two_valued = all(type(units) in (Bernoulli, Spin) for units, _ in rbm.sized_units)
    return are_two_valued and not (schedule.held or schedule.averaged)


def _moves(couplings: Array, tight: float) -> tuple[Tensor, Tensor]:
    """The sets of units that may flip together, as the starts and the members of a CSR matrix.

    A unit's followers are itself and those that it binds tightly to agree with it. The sets are
    the tight pairs, each unit's followers, and those of both units of a tight pair that disagree.
    """
    size, places = len(couplings), np.flatnonzero(np.abs(couplings) > tight)
    (left, right), agree = np.divmod(places, size), couplings.ravel()[places] > 0
    leaders, led = left[agree], right[agree]
    ranks = 1 + np.arange(len(leaders)) - np.searchsorted(leaders, leaders)
    most, fits = min(MOST_FOLLOWERS, ranks.max(initial=0)), ranks <= MOST_FOLLOWERS
    followers = np.arange(size)[:, None].repeat(1 + most, 1)
    followers[leaders[fits], ranks[fits]] = led[fits]
    rivals, pairs = (left < right) & ~agree, np.stack([left, right], 1)[left < right]
    sets = np.hstack([followers[left[rivals]], followers[right[rivals]]])
    sets = np.sort(np.vstack([sets, np.hstack([followers, followers])]))
    is_new = np.diff(sets, prepend=-1) > 0
    is_new &= (sizes := is_new.sum(1))[:, None] > 2
    starts = np.concatenate([[0], np.full(len(pairs), 2), sizes[sizes > 2]]).cumsum()
    members = np.concatenate([pairs.ravel(), sets[is_new]])
    return torch.from_numpy(starts).int(), torch.from_numpy(members).int()


def run_chains(
    rbm: SemiRestricted, visible: Visible, schedule: GibbsSchedule, generator: Generator
) -> ChainResult:
    states = torch.cat([visible[name] for name in rbm.blocks], 1)
    (rows, width), couplings = states.shape, rbm.couplings.detach().numpy()
    size, weight = width + rbm.hidden_size, rbm.weight.detach().numpy()
    pitch = -(-size // LANES) * LANES
    matrix, vectors = np.empty((size, pitch), np.float32), np.zeros((4, pitch), np.float32)
    matrix[:width, :width], matrix[:width, width:size] = couplings, weight
    matrix[width:, :width], matrix[width:, width:], matrix[:, size:] = weight.T, 0, 0
    base, bias, lows, highs = vectors
    base[:width] = np.concatenate([block.base_field.numpy() for block in rbm.blocks.values()])
    bias[:size] = torch.cat([rbm.visible_bias, rbm.bias]).detach().numpy() - base[:size]
    start = 0
    for units, count in rbm.sized_units:
        lows[start : start + count], highs[start : start + count] = units.bounds(count)
        start += count
    starts, members = _moves(couplings, TIGHT / (highs - lows)[:width].max() ** 2)
    log_weights = torch.zeros(rows, dtype=torch.float64)
    job = Table(Flips, 1).set(
        rows=rows,
        visible=width,
        size=size,
        pitch=pitch,
        matrix=torch.from_numpy(matrix),
        **dict(zip(["base", "bias", "lows", "highs"], torch.from_numpy(vectors), strict=True)),
        moves=len(starts) - 1,
        starts=starts,
        members=members,
        states=states,
        betas=schedule.betas.double().contiguous(),
        keys=kernel_keys((schedule.steps,), generator),
        log_weights=log_weights,
    )
    work = max(1, rows) * size * (size + WORK_PER_UNIT)
    run, at_once = Runner(flip, job, work), int(min(MOST_STEPS, max(1, WORK_PER_CALL // work)))
    for first in track(range(0, schedule.steps, at_once)):
        run(0, first, min(first + at_once, schedule.steps))
    return ChainResult(rbm.as_blocks(states), log_weights, {})
