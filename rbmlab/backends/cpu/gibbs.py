"""The two passes of a Gibbs step, the swaps of tempering, and annealing, for a range of rows."""

import math

from rbmlab.backends.cpu.documents import document_fields
from rbmlab.backends.cpu.fixed_point import FixedStrips, multiply_fixed
from rbmlab.backends.cpu.intrinsics import Floats, kernel, separate
from rbmlab.backends.cpu.noise import fold_in, uniform_scalar
from rbmlab.backends.cpu.nonzeros import Matrix
from rbmlab.backends.cpu.products import ROWS, multiply
from rbmlab.backends.cpu.records import (
    DRAW_HIDDEN,
    DRAW_VISIBLE,
    HIDDEN_MEANS,
    PACK,
    Call,
    Net,
    Side,
    Updates,
)
from rbmlab.backends.cpu.threads import Thread, local_hidden, share, thread_for, wait_for_other_half
from rbmlab.backends.cpu.units.arguments import Rows
from rbmlab.backends.cpu.units.layer import ask_torch, compute_means, draw, log_partition
from rbmlab.backends.cpu.vectors import LANES, if_less, load, store, total, vector
from rbmlab.backends.cpu.weights import pack


@separate
def compute_fields(source: Side, target: Side, first: int, stop: int, lengths: Floats) -> None:
    """The target's fields from the source's states."""
    if target.scaled:
        return document_fields(source, target, first, stop, lengths)
    pitch, strips = target.pitch, Matrix(target.weights, target.height)
    for low in range(first, stop, ROWS):
        rows, start = min(ROWS, stop - low), Matrix(target.bias, 0)
        states = Matrix(source.states + low * source.pitch, source.pitch)
        fields = Matrix(target.fields + low * pitch, pitch)
        if target.is_fixed:
            fixed = FixedStrips(target.fixed_weights, target.height, target.quanta)
            multiply_fixed(states, rows, source.size, fixed, target.size, start, fields)
        else:
            multiply(states, rows, source.size, strips, target.size, start, fields)
    return None


@kernel
def _log_ratio(net: Net, row: int, before: float, beta: float) -> float:
    """log p*(row at β) - log p*(row at `before`), where log p* = -F."""
    visible, tilt = net.visible, vector(0.0)
    for j in range(0, visible.size, LANES):
        state = load(visible.states + (row * visible.pitch + j))
        tilt = tilt + state * (load(visible.bias + j) - load(visible.base + j))
    gain = log_partition(net.hidden, row, beta) - log_partition(net.hidden, row, before)
    return gain + (beta - before) * total(tilt)


@kernel
def swap_values(first: Floats, second: Floats, size: int) -> None:
    for j in range(0, size, LANES):
        saved = load(first + j)
        store(first + j, load(second + j))
        store(second + j, saved)


@separate
def swap(job: Updates, first: int, stop: int, key: int) -> None:
    """Metropolis swaps between the even pairs of rungs, then the odd ones."""
    net, top = job.net, job.rungs - 1
    for parity in range(2):
        for rung in range(parity, top, 2):
            for chain in range(first, stop):
                number, low, high = rung * job.chains + chain, rung / top, (rung + 1) / top
                hot = job.first_chain + number
                cold = hot + job.chains
                gain = _log_ratio(net, hot, low, high) + _log_ratio(net, cold, high, low)
                if math.log(uniform_scalar(fold_in(key, number))) < gain:
                    states, pitch = net.visible.states, net.visible.pitch
                    swap_values(states + hot * pitch, states + cold * pitch, pitch)
                    fields, pitch = net.hidden.fields, net.hidden.pitch
                    swap_values(fields + hot * pitch, fields + cold * pitch, pitch)
                    job.swaps[number] += 1


@kernel
def _draw_visible(
    net: Net, thread: Thread, first: int, count: int, beta: float, key: int, origin: int
) -> None:
    """Each part's share of the fields, and then the rows from their sum."""
    visible, (low, high) = net.visible, share(first, count, thread.local_id, thread.local_total)
    for part in range(thread.first_part, thread.stop_part):
        compute_fields(net.parts[part].hidden, net.parts[part].visible, low, high, net.lengths)
    wait_for_other_half(thread)
    low, high = share(first, count, thread.id, thread.total)
    for part in range(1, net.part_count):
        fields, part_fields = visible.fields, net.parts[part].visible.fields
        for at in range(low * visible.pitch, high * visible.pitch, LANES):
            store(fields + at, load(fields + at) + load(part_fields + at))
    draw(visible, Rows(low, high, 0, beta, origin), key, net.lengths)
    ask_torch(net, thread, DRAW_VISIBLE, first, count, 0, key)
    wait_for_other_half(thread)


@separate
def take_turn(job: Updates, thread: Thread, count: int, update: int, back: bool) -> None:
    """Copy the thread's share of the set of chains whose turn it is into the states, or back."""
    hidden, pitch = local_hidden(job.net, thread), job.net.hidden.pitch
    waiting = job.waiting + (update % job.turns * job.chains * pitch + hidden.offset)
    moving = hidden.states + job.first_chain * pitch
    source, target = (moving, waiting) if back else (waiting, moving)
    low, high = share(0, count, thread.local_id, thread.local_total)
    for row in range(low, high):
        for at in range(row * pitch, row * pitch + hidden.size, LANES):
            store(target + at, load(source + at))


@kernel
def run_chains(job: Updates, thread: Thread, count: int, key: int, update: int) -> None:
    """The negative phase. Contrastive divergence starts each chain at the row with its number."""
    net, origin, rungs = job.net, job.first_chain, job.rungs
    hidden, lengths = local_hidden(net, thread), net.lengths
    if not job.persistent:
        low, high = share(origin, count, thread.local_id, thread.local_total)
        draw(hidden, Rows(low, high, origin, 1.0, origin), fold_in(key, -1), lengths)
        ask_torch(net, thread, DRAW_HIDDEN, origin, count, origin, fold_in(key, -1))
    if job.turns > 1:
        take_turn(job, thread, count, update, False)
    for step in range(job.steps):
        for rung in range(rungs):
            first, beta = origin + rung * job.chains, rung / (rungs - 1) if rungs > 1 else 1.0
            _draw_visible(net, thread, first, count, beta, fold_in(key, 3 * step), origin)
            low, high = share(first, count, thread.local_id, thread.local_total)
            compute_fields(net.visible, hidden, low, high, lengths)
        if rungs > 1:
            wait_for_other_half(thread)
            low, high = share(0, count, thread.id, thread.total)
            swap(job, low, high, fold_in(key, 3 * step + 1))
            wait_for_other_half(thread)
        for rung in range(rungs):
            first, beta = origin + rung * job.chains, rung / (rungs - 1) if rungs > 1 else 1.0
            low, high = share(first, count, thread.local_id, thread.local_total)
            if step + 1 == job.steps and rung + 1 == rungs:
                compute_means(hidden, low, high, beta)
                ask_torch(net, thread, HIDDEN_MEANS, first, count, 0, 0)
            if job.persistent or step + 1 < job.steps:
                draw(hidden, Rows(low, high, 0, beta, origin), fold_in(key, 3 * step + 2), lengths)
                ask_torch(net, thread, DRAW_HIDDEN, first, count, 0, fold_in(key, 3 * step + 2))
    if job.turns > 1:
        take_turn(job, thread, count, update, True)


@separate
def walk(args: Call) -> None:
    """Each step weighs the rows for its change of β, and then draws both sides at the new β."""
    job, net, thread = args.walk, args.walk.net, thread_for(args, args.walk.net.part_count)
    if args.phases & PACK:
        pack(net, thread, False)
    first, stop = share(0, job.rows, thread.id, thread.total)
    visible, hidden, lengths = net.visible, net.hidden, net.lengths
    for low in range(first, stop, ROWS):
        high = min(low + ROWS, stop)
        values = range(low * visible.pitch, high * visible.pitch, LANES)
        for step in range(args.first, args.stop):
            before, beta, key = job.betas[step], job.betas[step + 1], job.keys[step]
            compute_fields(visible, hidden, low, high, lengths)
            if before != beta:
                for row in range(low, high):
                    job.log_weights[row] += _log_ratio(net, row, before, beta)
            rows = Rows(low, high, 0, beta, 0)
            draw(hidden, rows, fold_in(key, 0), lengths)
            compute_fields(hidden, visible, low, high, lengths)
            if step >= job.first_summed:
                compute_means(visible, low, high, beta)
                for at in values:
                    store(job.sums + at, load(job.sums + at) + load(visible.means + at))
            draw(visible, rows, fold_in(key, 1), lengths)
            if job.holds:
                for at in values:
                    held, drawn = load(job.held + at), load(visible.states + at)
                    store(visible.states + at, if_less(held, math.inf, held, drawn))
