"""One update, in phases, as each thread makes its share of it.

No sum is cut where the threads' shares happen to end, so their number changes no result.
"""

from typing import NamedTuple

from rbmlab.backends.cpu.fixed_point import FixedStrips
from rbmlab.backends.cpu.gather import gather
from rbmlab.backends.cpu.gibbs import compute_fields, run_chains
from rbmlab.backends.cpu.gradient import (
    add_outer_products,
    centre_rows,
    column_sums,
    field_gradient,
)
from rbmlab.backends.cpu.intrinsics import Floats, Longs, kernel, separate, stack_array
from rbmlab.backends.cpu.labels import add_labels, correct_gradient, discriminative_gradient
from rbmlab.backends.cpu.noise import fold_in
from rbmlab.backends.cpu.nonzeros import Matrix
from rbmlab.backends.cpu.penalties import add_l1_gradient, l1_gradient
from rbmlab.backends.cpu.records import (
    CHAINS,
    DATA,
    DOUBLE_RELU,
    FIELD_GRADS,
    FROM_DATA,
    GRADIENT,
    HIDDEN_MEANS,
    MEANS,
    PACK,
    STEP,
    UNPACK,
    Call,
    Updates,
)
from rbmlab.backends.cpu.shaping import plain_step, shape_steps
from rbmlab.backends.cpu.step import clip, step
from rbmlab.backends.cpu.threads import (
    Thread,
    local_hidden,
    models_of,
    share,
    thread_for,
    wait,
    wait_for_other_half,
)
from rbmlab.backends.cpu.units.gaussian import variance_gradient, variance_of
from rbmlab.backends.cpu.units.layer import ask_torch, compute_means
from rbmlab.backends.cpu.units.rectified import shape_gradient
from rbmlab.backends.cpu.vectors import (
    LANES,
    WIDE,
    load,
    load_first,
    store,
    store_first,
)
from rbmlab.backends.cpu.weights import pack, pack_biases, step_weights


@kernel
def _data_phase(
    job: Updates, thread: Thread, numbers: Longs, rows: int, size: int, key: int
) -> None:
    net, visible, hidden = job.net, job.net.visible, local_hidden(job.net, thread)
    low, high = share(0, rows, thread.id, thread.total)
    for number in range(job.source_count):
        gather(job.sources[number], numbers, low, high, fold_in(key, number), visible, net.lengths)
    for row in range(low, high):
        if hidden.scaled and not job.persistent:
            net.lengths[job.first_chain + row] = net.lengths[row]
        for i in range(0, job.labels.block.size if job.has_labels else 0, LANES):
            store(visible.states + (row * visible.pitch + job.labels.block.start + i), 0.0)
    ask_torch(net, thread, FROM_DATA, 0, rows, 0, 0)
    wait_for_other_half(thread)
    low, high = share(0, rows, thread.local_id, thread.local_total)
    compute_fields(visible, hidden, low, high, net.lengths)
    if job.has_labels:
        add_labels(job, thread, numbers, rows, size, fold_in(key, -1))
    compute_means(hidden, low, high, 1.0)
    ask_torch(net, thread, HIDDEN_MEANS, 0, rows, 0, 0)


class Sizes(NamedTuple):
    """This rank's rows and chains, and the weight of each in the loss."""

    rows: int
    chains: int
    coldest: int
    """The first row of the chains that count."""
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
    chains = data + sizes.coldest * pitch
    grads, fixed = job.field_grads, FixedStrips(job.fixed_grads, job.height, job.grad_quanta)
    add_outer_products(Matrix(data, pitch), count, sizes.rows, hidden, grads, fixed, 0, gradient)
    add_outer_products(
        Matrix(chains, pitch), count, sizes.chains, hidden, grads, fixed, job.first_chain, gradient
    )
    for i in range(0, count, LANES):
        sums = sizes.data_sign * column_sums(data + i, pitch, sizes.rows)
        sums = sums + sizes.chain_sign * column_sums(chains + i, pitch, sizes.chains)
        store(bias_grads + i, sums)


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
                if block.is_label and job.labels.discriminative:
                    correct_gradient(
                        job.labels, hidden, sizes.rows, first, count, gradient, bias_grads
                    )
                for i in range(0, 0 if thread.first_part else count, LANES):
                    store(job.visible_grads + (unit + i), load(bias_grads + i))
                if (job.l1 or job.l1_squared) and not block.is_label:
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
def _shift(values: Floats, shifts: Floats, size: int, pitch: int, rows: int) -> None:
    """Take the sum of some rows of shifts from the values."""
    for j in range(0, size, LANES):
        shifted = load_first(values + j, size - j) - column_sums(shifts + j, pitch, rows)
        store_first(values + j, size - j, shifted)


@separate
def update_variances(job: Updates, sizes: Sizes, number: int, phases: int) -> None:
    """Of visible Gaussian units, whose means at the base rates follow them."""
    visible = job.net.visible
    for index in range(visible.group_count):
        group = visible.groups[index]
        if group.learns and phases & GRADIENT:
            variance_gradient(visible, group, 0, sizes.rows, sizes.data_sign)
            variance_gradient(visible, group, sizes.coldest, sizes.chains, sizes.chain_sign)
        if group.learns and phases & STEP:
            excess = group.log_excess
            step(excess, excess, 0, 1, group.size, 0, excess.grads, 0, number)
        for j in range(0, group.size if group.learns and phases & DATA else 0, LANES):
            at = group.start + j
            store(job.base_rates + at, variance_of(group, j) * load(visible.base + at))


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
            for shape in (hidden.groups.gap, hidden.groups.skew):
                step(shape, shape, 0, 1, hidden.size, 0, shape.grads, 0, number)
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
def _update_parameters(
    job: Updates, thread: Thread, sizes: Sizes, number: int, phases: int
) -> None:
    chunks = _update_weights(job, thread, sizes, number, phases)
    wait(thread)
    if phases & STEP and job.shapes_steps:
        shape_steps(job, thread)
        wait(thread)
    if thread.id == 0:
        _update_biases(job, number, phases, chunks)
        if job.learns_variances:
            update_variances(job, sizes, number, phases & ~DATA)
    wait(thread)


@kernel
def _update(job: Updates, thread: Thread, number: int, phases: int) -> None:
    net, key, start = job.net, job.keys[number], job.edges[number]
    hidden, rows = local_hidden(net, thread), job.edges[number + 1] - start
    size = job.batch_size or rows
    chains = (job.chains if job.persistent else rows) if job.generative else 0
    chain_sign = job.generative / max(1, job.chain_total or chains)
    coldest = job.first_chain + (job.rungs - 1) * job.chains
    sizes = Sizes(rows, chains, coldest, -job.generative / size, chain_sign)
    if phases & DATA:
        if job.learns_variances and thread.id == 0:
            update_variances(job, sizes, number, DATA)
        _data_phase(job, thread, job.order + start, rows, size, fold_in(key, 0))
    if phases & CHAINS:
        run_chains(job, thread, chains, fold_in(key, 1), number)
    wait(thread)
    low, high = share(0, (hidden.size + LANES - 1) // LANES, thread.local_id, thread.local_total)
    for unit in range(hidden.offset + low * LANES, hidden.offset + high * LANES, LANES):
        if phases & MEANS:
            store(job.mean + unit, column_sums(net.hidden.means + unit, hidden.pitch, rows) / size)
        if phases & FIELD_GRADS:
            if job.has_labels and job.labels.discriminative:
                discriminative_gradient(job, unit, rows)
            field_gradient(job, unit, rows, size, chains, chain_sign, number)
            if hidden.groups.kind == DOUBLE_RELU:
                shape_gradient(hidden, unit, 0, rows, sizes.data_sign)
                shape_gradient(hidden, unit, coldest, chains, chain_sign)
            if job.l1 or job.l1_squared:
                l1_gradient(job, unit)
    wait(thread)
    if job.max_grad_norm and phases & STEP:  # which needs all of the gradient before any step
        _update_parameters(job, thread, sizes, number, phases & ~STEP)
        if thread.id == 0:
            clip(job.grads, job.grad_count, job.max_grad_norm)
        wait(thread)
        phases = STEP
    _update_parameters(job, thread, sizes, number, phases)


@separate
def updates(args: Call) -> None:
    low, high = models_of(args)
    for model in range(low, high):
        job = args.updates[model]
        thread = thread_for(args, job.net.part_count)
        if args.phases & PACK:
            pack(job.net, thread, False)
        for number in range(args.first, args.stop):
            _update(job, thread, number, args.phases)
        if args.phases & UNPACK:
            pack(job.net, thread, True)
