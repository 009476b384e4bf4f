"""One update, in phases, as each thread makes its share of it.

No sum is cut where the threads' shares happen to end, so their number changes no result.
"""

from typing import NamedTuple

from rbmlab.backends.cpu.gibbs import compute_fields, run_chains
from rbmlab.backends.cpu.gradient import (
    add_l1_gradient,
    add_phase,
    centre_rows,
    column_sums,
    field_gradient,
    l1_gradient,
    shape_gradient,
)
from rbmlab.backends.cpu.intrinsics import Floats, Longs, kernel, prefetch, stack_array
from rbmlab.backends.cpu.noise import fold_in, uniform
from rbmlab.backends.cpu.records import (
    CHAINS,
    DATA,
    DOUBLE_RELU,
    FIELD_GRADS,
    GRADIENT,
    MEANS,
    STEP,
    Updates,
)
from rbmlab.backends.cpu.shaping import plain_step, shape_step
from rbmlab.backends.cpu.step import step
from rbmlab.backends.cpu.threads import Thread, local_hidden, share, wait, wait_for_other_half
from rbmlab.backends.cpu.units import compute_means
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
        source, block_key = job.sources[number], fold_in(key, number)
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
                        state = if_less(uniform(fold_in(block_key, row), j), state, 1.0, 0.0)
                    elif dropout:
                        state = if_less(uniform(fold_in(block_key, row), j), dropout, 0.0, state)
                    store(states + j, state)
                    sums = sums + state
            if source.signed:
                for j in range(0, size, LANES):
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
    job: Updates,
    thread: Thread,
    sizes: Sizes,
    unit: int,
    count: int,
    gradient: Floats,
    bias_grads: Floats,
) -> None:
    """Of the weights and the biases of some visible units, before any centring."""
    hidden, pitch = local_hidden(job.net, thread), job.net.visible.pitch
    data = job.net.visible.states + unit
    chains = data + (job.first_chain + (job.rungs - 1) * job.chains) * pitch
    add_phase(job, hidden, data, count, 0, sizes.rows, gradient)
    add_phase(job, hidden, chains, count, job.first_chain, sizes.chains, gradient)
    for i in range(0, count, LANES):
        sums = sizes.data_sign * column_sums(data + i, pitch, sizes.rows)
        sums = sums + sizes.chain_sign * column_sums(chains + i, pitch, sizes.chains)
        store(bias_grads + i, sums)
        if thread.first_part == 0:
            store(job.visible_grads + (unit + i), sums)


@kernel
def _update_weights(job: Updates, thread: Thread, sizes: Sizes, number: int, phases: int) -> int:
    """The gradient and the step of the weights, a chunk at a time. Returns the number of chunks."""
    net, chunk, bias_grads = job.net, -1, stack_array(WIDE)
    hidden, pitch = local_hidden(net, thread), net.hidden.pitch
    # A gradient that is used at once stays in the cache, where the thread's last one was.
    is_fused = phases & GRADIENT and phases & STEP and not job.shapes_steps
    scratch_row = (thread.first_part + net.part_count * thread.local_id) * net.chunk
    for block_number in range(net.block_count):
        block = net.blocks[block_number]
        for first in range(0, block.size, net.chunk):
            chunk += 1
            if chunk % thread.local_total != thread.local_id:
                continue
            unit, count = block.start + first, min(net.chunk, block.size - first)
            gradient = job.weight_grads + (scratch_row if is_fused else unit) * pitch
            if phases & GRADIENT:
                _gradient(job, thread, sizes, unit, count, gradient, bias_grads)
                if job.l1 or job.l1_squared:
                    add_l1_gradient(job, hidden, block_number, unit, count, gradient)
                if job.centring or block.gain != 1:
                    shift = job.hidden_shifts + chunk * pitch
                    for part in range(thread.first_part, thread.stop_part):
                        centre_rows(job, part, block.gain, unit, count, bias_grads, gradient, shift)
            if phases & STEP and job.shapes_steps:
                plain_step(net, hidden, block, first, count, gradient, number)
            elif phases & STEP:
                for i in range(0, count, LANES):
                    step_weights(net, hidden, block, first + i, gradient + i * pitch, number)
    return chunk + 1


@kernel
def _shape_steps(job: Updates, thread: Thread) -> None:
    """For the same chunks, once all have had their plain step."""
    net, chunk = job.net, -1
    for block_number in range(net.block_count):
        block = net.blocks[block_number]
        for first in range(0, block.size, net.chunk):
            chunk += 1
            if chunk % thread.local_total == thread.local_id:
                for part in range(thread.first_part, thread.stop_part):
                    shape_step(job, part, block, first, min(net.chunk, block.size - first), chunk)


@kernel
def _shift(values: Floats, shifts: Floats, size: int, pitch: int, rows: int) -> None:
    """Take the sum of some rows of shifts from the values."""
    for j in range(0, size, LANES):
        shifted = load_first(values + j, size - j) - column_sums(shifts + j, pitch, rows)
        store_first(values + j, size - j, shifted)


@kernel
def _update_biases(job: Updates, number: int, phases: int, chunks: int) -> None:
    """The rest of the biases' centring, and their step, with that of any gaps and skews."""
    net, visible, hidden, parts = job.net, job.net.visible, job.net.hidden, job.net.part_count
    if phases & GRADIENT and job.centring and not job.offsets_steps:
        _shift(job.hidden_grads, job.hidden_shifts, hidden.size, hidden.pitch, chunks)
        _shift(job.visible_grads, job.visible_shifts, visible.size, visible.pitch, parts)
    if phases & STEP:
        step(net.bias, net.bias, 0, 1, hidden.size, 0, job.hidden_grads, 0, number)
        if hidden.groups.kind == DOUBLE_RELU:
            step(hidden.gap, hidden.gap, 0, 1, hidden.size, 0, job.gap_grads, 0, number)
            step(hidden.skew, hidden.skew, 0, 1, hidden.size, 0, job.skew_grads, 0, number)
        for block_number in range(net.block_count):
            block = net.blocks[block_number]
            grads = job.visible_grads + block.start
            step(block.bias, block.bias, 0, 1, block.size, 0, grads, 0, number)
            if job.offsets_steps:
                shifts = job.visible_shifts + block.start
                _shift(block.bias.values, shifts, block.size, visible.pitch, parts)
        if job.offsets_steps:
            _shift(net.bias.values, job.hidden_shifts, hidden.size, hidden.pitch, chunks)
        pack_biases(net)


@kernel
def update(job: Updates, thread: Thread, number: int, phases: int) -> None:
    net, key, start = job.net, job.keys[number], job.edges[number]
    hidden, rows = local_hidden(net, thread), job.edges[number + 1] - start
    size = job.batch_size or rows
    chains = (job.chains if job.persistent else rows) if job.generative else 0
    chain_sign = job.generative / max(1, job.chain_total or chains)
    sizes = Sizes(rows, chains, -job.generative / size, chain_sign)
    if phases & DATA:
        low, high = share(0, rows, thread.id, thread.total)
        _gather(job, job.order + start, low, high, fold_in(key, 0))
        wait_for_other_half(thread)
        low, high = share(0, rows, thread.local_id, thread.local_total)
        compute_fields(net.visible, hidden, low, high, net.lengths)
        compute_means(hidden, low, high, 1.0, True)
    if phases & CHAINS:
        run_chains(job, thread, chains, fold_in(key, 1), number)
    wait(thread)
    low, high = share(0, (hidden.size + LANES - 1) // LANES, thread.local_id, thread.local_total)
    for unit in range(hidden.offset + low * LANES, hidden.offset + high * LANES, LANES):
        if phases & MEANS:
            store(job.mean + unit, column_sums(net.hidden.means + unit, hidden.pitch, rows) / size)
        if phases & FIELD_GRADS:
            field_gradient(job, unit, rows, size, chains, chain_sign, number)
            if hidden.groups.kind == DOUBLE_RELU:
                shape_gradient(job, unit, 0, rows, sizes.data_sign)
                coldest = job.first_chain + (job.rungs - 1) * job.chains
                shape_gradient(job, unit, coldest, chains, chain_sign)
            if job.l1 or job.l1_squared:
                l1_gradient(job, unit)
    wait(thread)
    chunks = _update_weights(job, thread, sizes, number, phases)
    wait(thread)
    if phases & STEP and job.shapes_steps:
        _shape_steps(job, thread)
        wait(thread)
    if thread.id == 0:
        _update_biases(job, number, phases, chunks)
    wait(thread)
