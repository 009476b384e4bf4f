"""The gradient of `core/objectives/contrastive.py`, for a range of hidden or of visible units."""

from rbmlab.backends.cpu.documents import add_document_products
from rbmlab.backends.cpu.fixed_point import LARGEST, FixedStrips, multiply_fixed, store_rounded
from rbmlab.backends.cpu.intrinsics import Floats, kernel, separate, stack_array
from rbmlab.backends.cpu.nonzeros import Matrix
from rbmlab.backends.cpu.penalties import penalty_grad
from rbmlab.backends.cpu.products import DEPTH, multiply
from rbmlab.backends.cpu.records import LEVELS, Side, Updates
from rbmlab.backends.cpu.vectors import (
    LANES,
    WIDE,
    Vector,
    absolute,
    load,
    load_first,
    maximum,
    store,
    store_first,
    total,
    transpose,
    vector,
)
from rbmlab.backends.cpu.weights import in_strips, strip_width

TRANSPOSED_PITCH = DEPTH + 2 * LANES
"""The pitch of transposed states: an odd number of lines of the cache."""


@kernel
def column_sums(matrix: Floats, pitch: int, rows: int) -> Vector:
    sums = vector(0.0)
    for row in range(rows):
        sums = sums + load(matrix + row * pitch)
    return sums


@kernel
def field_gradient(
    job: Updates, unit: int, rows: int, size: int, chains: int, chain_sign: float, update: int
) -> None:
    """The loss's gradient for the fields of 16 hidden units, and so for their biases."""
    net, mean, penalties = job.net, load(job.mean + unit), vector(0.0)
    hidden, lengths, count = net.hidden, net.lengths, net.hidden.size - unit
    for number in range(job.term_count):
        term = job.terms[number]
        penalties = penalties + term.strength / size * penalty_grad(term, hidden.groups, mean, unit)
    if job.centring:
        centre = load_first(job.centre + unit, count)
        rate = max(job.centring, job.warm_up / (job.seen + update + job.warm_up))
        store_first(job.centre + unit, count, centre + rate * (mean - centre))

    width, pitch, means, sums = strip_width(hidden), hidden.pitch, hidden.means + unit, vector(0.0)
    out, data_sign = job.field_grads + in_strips(job.height, width, 0, unit), -job.generative / size
    low, high, has_levels = hidden.groups.low, hidden.groups.high, hidden.groups.kind == LEVELS
    has_extra_grads = job.has_extra_grads or (job.has_labels and job.labels.discriminative)
    for row in range(rows):
        activity = load(means + row * pitch)
        variance = (activity - low) * (high - activity)
        if has_levels:
            variance = load(hidden.variances + (row * pitch + unit))
        grad = data_sign * activity + penalties * variance
        if has_extra_grads:
            grad = grad + load(job.extra_grads + (row * pitch + unit))
        store(out + row * width, grad)
        sums = sums + lengths[row] * grad
    coldest = job.first_chain + (job.rungs - 1) * job.chains
    for row in range(chains):
        grad = chain_sign * load(means + (coldest + row) * pitch)
        store(out + (job.first_chain + row) * width, grad)
        sums = sums + lengths[coldest + row] * grad
    store(job.hidden_grads + unit, sums)
    if hidden.is_fixed:
        round_grads(job, unit, rows, chains)


@separate
def round_grads(job: Updates, unit: int, rows: int, chains: int) -> None:
    """Copy 16 units' gradients into fixed point, as finely as lets no sum of them overflow."""
    start, bound = in_strips(job.height, WIDE, 0, unit), vector(1e-30)
    grads, fixed = job.field_grads + start, job.fixed_grads + start
    phases = (0, rows), (job.first_chain, job.first_chain + chains)
    for first, stop in phases:
        for low in range(first, stop, DEPTH):
            sums = vector(0.0)
            for row in range(low, min(low + DEPTH, stop)):
                sums = sums + absolute(load(grads + row * WIDE))
            bound = maximum(bound, sums)
    scale = (LARGEST - DEPTH) / bound
    store(job.grad_quanta + unit, 1 / scale)
    for first, stop in phases:
        for row in range(first, stop):
            store_rounded(fixed + row * WIDE, scale * load(grads + row * WIDE))


@separate
def add_outer_products(
    states: Matrix, count: int, rows: int, hidden: Side, grads: Floats, fixed: FixedStrips,
    first: int, gradient: Floats,
) -> None:  # fmt: skip
    """The gradient of `count` rows of weights from some rows of states, and their fields' `grads`.

    Those are strips, whose rows from `first` on are used. Unless it is 0, the result is added.
    """
    if hidden.scaled:
        tall = Matrix(grads, fixed.height)
        return add_document_products(states, count, rows, hidden, tall, first, gradient)
    transposed = stack_array((WIDE + 1) * TRANSPOSED_PITCH)
    columns, height = Matrix(transposed, TRANSPOSED_PITCH), fixed.height
    out, zeros = Matrix(gradient + hidden.offset, hidden.pitch), Matrix(hidden.base, 0)
    for low in range(0, max(rows, 1), DEPTH):
        depth = min(DEPTH, rows - low)
        for i in range(0, count, LANES):
            for row in range(0, depth, LANES):
                source = states.values + ((low + row) * states.pitch + i)
                target = transposed + (i * TRANSPOSED_PITCH + row)
                transpose(source, states.pitch, target, TRANSPOSED_PITCH)
        at = in_strips(height, strip_width(hidden), first + low, hidden.offset)
        start = out if first + low else zeros
        if hidden.is_fixed:
            strips = FixedStrips(fixed.values + at, height, fixed.quanta + hidden.offset)
            multiply_fixed(columns, count, depth, strips, hidden.size, start, out)
        else:
            multiply(columns, count, depth, Matrix(grads + at, height), hidden.size, start, out)
    return None


@separate
def centre_rows(
    job: Updates,
    part: int,
    gain: float,
    unit: int,
    count: int,
    bias_grads: Floats,
    gradient: Floats,
    hidden_shift: Floats,
) -> None:
    """Apply a block's gain, and any centring, to some rows of a part's weights' gradient."""
    hidden, hidden_grads, centre = job.net.parts[part].hidden, job.hidden_grads, job.centre
    stop = hidden.offset + hidden.size
    for j in range(hidden.offset, stop, LANES):
        store(hidden_shift + j, 0.0)
    for i in range(count):
        row, visible_shift = gradient + i * hidden.pitch, vector(0.0)
        rate = job.base_rates[unit + i] if job.centring else 0.0
        factor = gain * bias_grads[i] if job.centring else 0.0
        for j in range(hidden.offset, stop, LANES):
            q = load_first(centre + j, stop - j)
            centred = gain * load(row + j) - rate * load(hidden_grads + j) - factor * q
            store(row + j, centred)
            store(hidden_shift + j, load(hidden_shift + j) + rate * centred)
            visible_shift = visible_shift + centred * q
        job.visible_shifts[part * job.net.visible.pitch + unit + i] = gain * total(visible_shift)
