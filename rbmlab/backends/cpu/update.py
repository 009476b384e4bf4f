"""One update, in phases, as each thread of a team makes its share of it.

No sum is cut where the threads' shares happen to end, so their number changes no result.
"""

from typing import NamedTuple

from rbmlab.backends.cpu.gibbs import run_chains, send
from rbmlab.backends.cpu.gradient import add_phase, centre_rows, column_sums, shape_gradient, slopes
from rbmlab.backends.cpu.intrinsics import Floats, Longs, kernel, prefetch, room
from rbmlab.backends.cpu.l1 import add_weight_slopes, weight_slopes
from rbmlab.backends.cpu.noise import branch, uniform
from rbmlab.backends.cpu.records import (
    CHAINS,
    DATA,
    DOUBLE_RELU,
    GRADIENT,
    MEANS,
    SLOPES,
    STEP,
    Updates,
)
from rbmlab.backends.cpu.step import step
from rbmlab.backends.cpu.threads import Team, own_side, share, wait, wait_for_other_half
from rbmlab.backends.cpu.units import average
from rbmlab.backends.cpu.vectors import (
    LANES,
    WIDE,
    if_less,
    load,
    load_first,
    store,
    store_first,
    total,
    vector,
)
from rbmlab.backends.cpu.weights import pack_biases, step_weights


@kernel
def _gather(job: Updates, numbers: Longs, first: int, stop: int, key: int) -> None:
    """Copy rows of the batch into the visible states, with any noise, and find their lengths."""
    visible, lengths = job.net.visible, job.net.lengths
    for number in range(job.source_count):
        source, own = job.sources[number], branch(key, number)
        size, values, dropout = source.block.size, source.values, source.dropout
        for row in range(first, stop):
            states, sums = visible.states + (row * visible.pitch + source.block.start), vector(0.0)
            if source.sparse:
                for j in range(0, size, LANES):
                    store(states + j, 0.0)
                for n in range(source.starts[numbers[row]], source.starts[numbers[row] + 1]):
                    states[source.columns[n]] += values[n]
            else:
                here, later = numbers[row] * size, numbers[min(row + 2, stop - 1)] * size
                for j in range(0, size, LANES):
                    prefetch(values + (later + j))
                    store(states + j, load_first(values + (here + j), size - j))
            if source.drawn or source.counts:
                for j in range(0, size, LANES):
                    state = load(states + j)
                    if source.drawn:
                        state = if_less(uniform(branch(own, row), j), state, 1.0, 0.0)
                    elif dropout:
                        state = if_less(uniform(branch(own, row), j), dropout, 0.0, state)
                    store(states + j, state)
                    sums = sums + state
            for j in range(0, size if source.signed else 0, LANES):
                store_first(states + j, size - j, 2 * load(states + j) - 1)
            if source.counts:
                lengths[row] = total(sums)
                if not job.persistent:
                    lengths[job.first_chain + row] = total(sums)


class Sizes(NamedTuple):
    """This rank's rows and chains, and the weight of each in the loss."""

    rows: int
    chains: int
    data_sign: float
    chain_sign: float


@kernel
def _gradient(
    job: Updates, team: Team, sizes: Sizes, unit: int, count: int, gradient: Floats, on_bias: Floats
) -> None:
    """Of the weights and the biases of some visible units, before any centring."""
    own, pitch, data = own_side(job.net, team), job.net.visible.pitch, job.net.visible.states + unit
    chains = data + (job.first_chain + (job.rungs - 1) * job.chains) * pitch
    add_phase(job, own, data, count, 0, sizes.rows, gradient)
    add_phase(job, own, chains, count, job.first_chain, sizes.chains, gradient)
    for i in range(0, count, LANES):
        sums = sizes.data_sign * column_sums(data + i, pitch, sizes.rows)
        sums = sums + sizes.chain_sign * column_sums(chains + i, pitch, sizes.chains)
        store(on_bias + i, sums)
        if team.first_part == 0:
            store(job.on_visible + (unit + i), sums)


@kernel
def _weights(job: Updates, team: Team, sizes: Sizes, number: int, phases: int) -> int:
    """The gradient and the step of the weights, a chunk at a time. Returns the number of chunks."""
    net, chunk, on_bias = job.net, -1, room(WIDE)
    own, pitch = own_side(net, team), net.hidden.pitch
    # A gradient that is used at once stays in the cache, where the thread's last one was.
    at_once = phases & GRADIENT and phases & STEP
    mine = (team.first_part + net.part_count * team.mate) * net.chunk
    for place in range(net.block_count):
        block = net.blocks[place]
        for first in range(0, block.size, net.chunk):
            chunk += 1
            if chunk % team.mates != team.mate:
                continue
            unit, count = block.start + first, min(net.chunk, block.size - first)
            gradient = job.on_weights + (mine if at_once else unit) * pitch
            if phases & GRADIENT:
                _gradient(job, team, sizes, unit, count, gradient, on_bias)
            if phases & GRADIENT and (job.l1 or job.l1_squared):
                add_weight_slopes(job, own, place, unit, count, gradient)
            if phases & GRADIENT and (job.centring or block.gain != 1):
                for part in range(team.first_part, team.stop_part):
                    shift = job.shifts + chunk * pitch
                    centre_rows(job, part, block.gain, unit, count, on_bias, gradient, shift)
            if phases & STEP:
                for i in range(0, count, LANES):
                    step_weights(net, own, block, first + i, gradient + i * pitch, number)
    return chunk + 1


@kernel
def _biases(job: Updates, number: int, phases: int, chunks: int) -> None:
    """The rest of their centring, and their step, with that of the units' own parameters."""
    net, visible, hidden = job.net, job.net.visible, job.net.hidden
    if phases & GRADIENT and job.centring:
        for j in range(0, hidden.size, LANES):
            shift = column_sums(job.shifts + j, hidden.pitch, chunks)
            store(job.on_hidden + j, load(job.on_hidden + j) - shift)
        for j in range(0, visible.size, LANES):
            shift = column_sums(job.along + j, visible.pitch, net.part_count)
            store(job.on_visible + j, load(job.on_visible + j) - shift)
    if phases & STEP:
        step(net.bias, net.bias, 0, 1, hidden.size, 0, job.on_hidden, 0, number)
        if hidden.groups.kind == DOUBLE_RELU:
            step(hidden.gap, hidden.gap, 0, 1, hidden.size, 0, job.on_gap, 0, number)
            step(hidden.skew, hidden.skew, 0, 1, hidden.size, 0, job.on_skew, 0, number)
        for place in range(net.block_count):
            block = net.blocks[place]
            step(
                block.bias, block.bias, 0, 1, block.size, 0, job.on_visible + block.start, 0, number
            )
        pack_biases(net)


@kernel
def update(job: Updates, team: Team, number: int, phases: int) -> None:
    net, key, start = job.net, job.keys[number], job.edges[number]
    own, rows = own_side(net, team), job.edges[number + 1] - start
    size = job.batch_size or rows
    chains = (job.chains if job.persistent else rows) if job.generative else 0
    chain_sign = job.generative / max(1, job.chain_total or chains)
    sizes = Sizes(rows, chains, -job.generative / size, chain_sign)
    if phases & DATA:
        low, high = share(0, rows, team.thread, team.threads)
        _gather(job, job.order + start, low, high, branch(key, 0))
        wait_for_other_half(team)
        low, high = share(0, rows, team.mate, team.mates)
        send(net.visible, own, low, high, net.lengths)
        average(own, low, high, 1.0, True)
    if phases & CHAINS:
        run_chains(job, team, chains, branch(key, 1))
    wait(team)
    low, high = share(0, (own.size + LANES - 1) // LANES, team.mate, team.mates)
    for unit in range(own.offset + low * LANES, own.offset + high * LANES, LANES):
        if phases & MEANS:
            store(job.mean + unit, column_sums(net.hidden.means + unit, own.pitch, rows) / size)
        if phases & SLOPES:
            slopes(job, unit, rows, size, chains, chain_sign, number)
        if phases & SLOPES and own.groups.kind == DOUBLE_RELU:
            shape_gradient(job, unit, 0, rows, sizes.data_sign)
            coldest = job.first_chain + (job.rungs - 1) * job.chains
            shape_gradient(job, unit, coldest, chains, chain_sign)
        if phases & SLOPES and (job.l1 or job.l1_squared):
            weight_slopes(job, unit)
    wait(team)
    chunks = _weights(job, team, sizes, number, phases)
    wait(team)
    if team.thread == 0:
        _biases(job, number, phases, chunks)
    wait(team)
