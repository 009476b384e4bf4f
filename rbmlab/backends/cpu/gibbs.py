"""The two passes of a Gibbs step, the swaps of tempering, and annealing, for a range of rows."""

import math

from rbmlab.backends.cpu.intrinsics import Floats, kernel
from rbmlab.backends.cpu.noise import branch, fraction
from rbmlab.backends.cpu.products import ROWS, Matrix, multiply
from rbmlab.backends.cpu.records import Net, Side, Updates, Walk
from rbmlab.backends.cpu.threads import Team, own_side, share, wait_for_other_half
from rbmlab.backends.cpu.units import average, draw, log_partition
from rbmlab.backends.cpu.vectors import LANES, if_less, load, store, total, vector


@kernel
def send(source: Side, target: Side, first: int, stop: int, lengths: Floats) -> None:
    """The target's fields from the source's states."""
    pitch, strips = target.pitch, Matrix(target.weights, target.height)
    for low in range(first, stop, ROWS):
        rows, start = min(ROWS, stop - low), Matrix(target.bias, 0)
        states = Matrix(source.states + low * source.pitch, source.pitch)
        fields = Matrix(target.fields + low * pitch, pitch)
        if target.scaled:
            for row in range(rows):
                for j in range(0, target.size, LANES):
                    bias = lengths[low + row] * load(target.bias + j) + target.unscaled
                    store(fields.values + (row * pitch + j), bias)
            start = fields
        multiply(states, rows, source.size, strips, target.size, start, fields)


@kernel
def _score(net: Net, row: int, before: float, beta: float) -> float:
    """How much a row's -F gains when β takes the place of `before`."""
    visible, tilt = net.visible, vector(0.0)
    for j in range(0, visible.size, LANES):
        state = load(visible.states + (row * visible.pitch + j))
        tilt = tilt + state * (load(visible.bias + j) - load(visible.base + j))
    gain = log_partition(net.hidden, row, beta) - log_partition(net.hidden, row, before)
    return gain + (beta - before) * total(tilt)


@kernel
def _exchange(matrix: Floats, pitch: int, row: int, other: int) -> None:
    for j in range(0, pitch, LANES):
        kept = load(matrix + (row * pitch + j))
        store(matrix + (row * pitch + j), load(matrix + (other * pitch + j)))
        store(matrix + (other * pitch + j), kept)


@kernel
def _swap(job: Updates, first: int, stop: int, key: int) -> None:
    """Metropolis swaps between the even pairs of rungs, then the odd ones."""
    net, top = job.net, job.rungs - 1
    for parity in range(2):
        for rung in range(parity, top, 2):
            for chain in range(first, stop):
                number, low, high = rung * job.chains + chain, rung / top, (rung + 1) / top
                hot = job.first_chain + number
                cold = hot + job.chains
                gain = _score(net, hot, low, high) + _score(net, cold, high, low)
                if math.log(fraction(branch(key, number))) < gain:
                    _exchange(net.visible.states, net.visible.pitch, hot, cold)
                    _exchange(net.hidden.fields, net.hidden.pitch, hot, cold)
                    job.swaps[number] += 1


@kernel
def _draw_visible(
    net: Net, team: Team, first: int, count: int, beta: float, key: int, origin: int
) -> None:
    """Each part's share of the fields, and then the rows from their sum."""
    visible, (low, high) = net.visible, share(first, count, team.mate, team.mates)
    for part in range(team.first_part, team.stop_part):
        send(net.parts[part].hidden, net.parts[part].visible, low, high, net.lengths)
    wait_for_other_half(team)
    low, high = share(first, count, team.thread, team.threads)
    for part in range(1, net.part_count):
        fields, more = visible.fields, net.parts[part].visible.fields
        for at in range(low * visible.pitch, high * visible.pitch, LANES):
            store(fields + at, load(fields + at) + load(more + at))
    average(visible, low, high, beta, False)
    draw(visible, low, high, 0, beta, net.lengths, key, origin)
    wait_for_other_half(team)


@kernel
def run_chains(job: Updates, team: Team, count: int, key: int) -> None:
    """The negative phase. Contrastive divergence starts each chain at the row with its number."""
    net, origin, rungs = job.net, job.first_chain, job.rungs
    hidden, lengths = own_side(net, team), net.lengths
    if not job.persistent:
        low, high = share(origin, count, team.mate, team.mates)
        draw(hidden, low, high, origin, 1.0, lengths, branch(key, -1), origin)
    for step in range(job.steps):
        for rung in range(rungs):
            first, beta = origin + rung * job.chains, rung / (rungs - 1) if rungs > 1 else 1.0
            _draw_visible(net, team, first, count, beta, branch(key, 3 * step), origin)
            low, high = share(first, count, team.mate, team.mates)
            send(net.visible, hidden, low, high, lengths)
        if rungs > 1:
            wait_for_other_half(team)
            low, high = share(0, count, team.thread, team.threads)
            _swap(job, low, high, branch(key, 3 * step + 1))
            wait_for_other_half(team)
        for rung in range(rungs):
            low, high = share(origin + rung * job.chains, count, team.mate, team.mates)
            beta = rung / (rungs - 1) if rungs > 1 else 1.0
            average(hidden, low, high, beta, step + 1 == job.steps)
            if job.persistent or step + 1 < job.steps:
                draw(hidden, low, high, 0, beta, lengths, branch(key, 3 * step + 2), origin)


@kernel
def walk(job: Walk, first: int, stop: int, first_step: int, last_step: int) -> None:
    """Each step weighs the rows for its change of β, and then draws both sides at the new β."""
    net = job.net
    visible, hidden, lengths = net.visible, net.hidden, net.lengths
    for low in range(first, stop, ROWS):
        high = min(low + ROWS, stop)
        values = range(low * visible.pitch, high * visible.pitch, LANES)
        for step in range(first_step, last_step):
            before, beta, key = job.betas[step], job.betas[step + 1], job.keys[step]
            send(visible, hidden, low, high, lengths)
            for row in range(low, high if before != beta else low):
                job.log_weights[row] += _score(net, row, before, beta)
            average(hidden, low, high, beta, False)
            draw(hidden, low, high, 0, beta, lengths, branch(key, 0), 0)
            send(hidden, visible, low, high, lengths)
            average(visible, low, high, beta, step >= job.first_summed)
            if step >= job.first_summed:
                for at in values:
                    store(job.sums + at, load(job.sums + at) + load(visible.means + at))
            draw(visible, low, high, 0, beta, lengths, branch(key, 1), 0)
            if job.holds:
                for at in values:
                    held, drawn = load(job.held + at), load(visible.states + at)
                    store(visible.states + at, if_less(held, math.inf, held, drawn))
