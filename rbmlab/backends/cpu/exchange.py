"""`climb` of `core/samplers/trajectory.py`. A thread takes some chains of every rung."""

import math

from rbmlab.backends.cpu.gibbs import compute_fields, swap_values
from rbmlab.backends.cpu.intrinsics import Doubles, kernel, separate
from rbmlab.backends.cpu.noise import fold_in, uniform_scalar
from rbmlab.backends.cpu.records import GAUSSIAN, Call, Ladder
from rbmlab.backends.cpu.threads import share, thread_for
from rbmlab.backends.cpu.units import gaussian
from rbmlab.backends.cpu.units.arguments import Rows
from rbmlab.backends.cpu.units.layer import draw, log_partition
from rbmlab.backends.cpu.vectors import LANES, load, total, vector
from rbmlab.backends.cpu.weights import pack


@kernel
def _scores(job: Ladder, rung: int, other: int) -> Doubles:
    return job.scores + (5 * rung + other - rung + 2) * job.chains


@kernel
def _score(job: Ladder, rung: int, other: int, first: int, stop: int) -> None:
    """One rung's fields and scores for the rows of another, or for its own."""
    net, rows, scores = job.rungs[rung], job.rungs[other].visible, _scores(job, rung, other)
    visible, hidden = net.visible, net.hidden if other == rung else job.spares[rung]
    compute_fields(rows, hidden, first, stop, net.lengths)
    for row in range(first, stop):
        states, sums = rows.states + row * rows.pitch, vector(0.0)
        for j in range(0, visible.size, LANES):
            sums = sums + load(states + j) * load(visible.bias + j)
        scores[row] = total(sums) + log_partition(hidden, row, 1.0)
        for number in range(visible.group_count):
            if visible.groups[number].kind == GAUSSIAN:
                scores[row] += gaussian.log_base(visible.groups[number], states)


@kernel
def _swap(job: Ladder, low: int, first: int, stop: int, key: int) -> None:
    """Between a rung and the next."""
    high, visible, hidden = low + 1, job.rungs[low].visible, job.rungs[low].hidden
    _score(job, low, high, first, stop)
    _score(job, high, low, first, stop)
    for row in range(first, stop):
        gain = _scores(job, low, high)[row] + _scores(job, high, low)[row]
        gain -= _scores(job, low, low)[row] + _scores(job, high, high)[row]
        if math.log(uniform_scalar(fold_in(key, row))) < gain:
            at = row * visible.pitch
            swap_values(visible.states + at, job.rungs[high].visible.states + at, visible.size)
            for rung, other in (low, high), (high, low):
                at, fields = row * hidden.pitch, job.rungs[rung].hidden.fields
                swap_values(job.spares[rung].fields + at, fields + at, hidden.size)
                _scores(job, rung, rung)[row] = _scores(job, rung, other)[row]


@separate
def climb(args: Call) -> None:
    job, thread = args.ladder, thread_for(args, 1)
    for rung in range(job.packed, job.count):
        pack(job.rungs[rung], thread, False)
    first, stop = share(0, job.chains, thread.id, thread.total)
    rows = Rows(first, stop, 0, 1.0, 0)
    for number in range(args.first, args.stop):
        for rung in range(job.count):
            net, key = job.rungs[rung], fold_in(job.keys[number], rung)
            compute_fields(net.hidden, net.visible, first, stop, net.lengths)
            draw(net.visible, rows, fold_in(key, 0), net.lengths)
            _score(job, rung, rung, first, stop)
            if rung and (rung + number) % 2:
                _swap(job, rung - 1, first, stop, fold_in(key, 1))
        for rung in range(job.count):
            net, key = job.rungs[rung], fold_in(job.keys[number], rung)
            draw(net.hidden, rows, fold_in(key, 2), net.lengths)
    for rung in range(job.count):
        for other in range(max(0, rung - 2), min(job.count, rung + 3)):
            if other != rung:
                _score(job, rung, other, first, stop)
