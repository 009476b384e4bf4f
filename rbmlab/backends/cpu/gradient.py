"""The gradient of `core/objectives/contrastive.py`, for a range of hidden or of visible units."""

from rbmlab.backends.cpu.intrinsics import Floats, kernel, stack_array
from rbmlab.backends.cpu.products import DEPTH, Matrix, multiply
from rbmlab.backends.cpu.records import (
    CROSS_ENTROPY,
    LAPLACE,
    ONE_HOT,
    QUADRATIC,
    Side,
    Term,
    Updates,
)
from rbmlab.backends.cpu.rectified import shape_grads, shape_of
from rbmlab.backends.cpu.vectors import (
    LANES,
    WIDE,
    Vector,
    absolute,
    exp,
    if_less,
    load,
    load_first,
    maximum,
    sign,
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
def _penalty_grad(term: Term, mean: Vector, unit: int, count: int) -> Vector:
    """A penalty's gradient for the mean activity. It also updates any running average."""
    excess, scale = mean - term.target, term.scale
    if term.kind == LAPLACE:
        return sign(excess) * exp(absolute(excess) / -scale) / (2 * scale * scale)
    if term.kind == QUADRATIC:
        return 2 * excess
    if term.kind == CROSS_ENTROPY:
        if term.decay:
            mean = term.decay * load_first(term.average + unit, count) + (1 - term.decay) * mean
            store_first(term.average + unit, count, mean)
        q = if_less(mean, 1 - term.margin, maximum(mean, term.margin), 1 - term.margin)
        return (q - term.target) / (q * (1 - q))
    return vector(1.0)


@kernel
def field_gradient(
    job: Updates, unit: int, rows: int, size: int, chains: int, chain_sign: float, update: int
) -> None:
    """The loss's gradient for the fields of 16 hidden units, and so for their biases."""
    net, mean, penalty_grad = job.net, load(job.mean + unit), vector(0.0)
    hidden, lengths, count = net.hidden, net.lengths, net.hidden.size - unit
    for number in range(job.term_count):
        term = job.terms[number]
        penalty_grad = penalty_grad + term.strength / size * _penalty_grad(term, mean, unit, count)
    if job.centring:
        centre = load_first(job.centre + unit, count)
        rate = max(job.centring, job.warm_up / (job.seen + update + job.warm_up))
        store_first(job.centre + unit, count, centre + rate * (mean - centre))

    width, pitch, means, sums = strip_width(hidden), hidden.pitch, hidden.means + unit, vector(0.0)
    out, data_sign = job.field_grads + in_strips(job.height, width, 0, unit), -job.generative / size
    for row in range(rows):
        activity = load(means + row * pitch)
        grad = activity * (data_sign + penalty_grad * (1 - activity))
        if job.has_extra_grads:
            grad = grad + load(job.extra_grads + (row * pitch + unit))
        store(out + row * width, grad)
        sums = sums + lengths[row] * grad
    coldest = job.first_chain + (job.rungs - 1) * job.chains
    for row in range(chains):
        grad = chain_sign * load(means + (coldest + row) * pitch)
        store(out + (job.first_chain + row) * width, grad)
        sums = sums + lengths[coldest + row] * grad
    store(job.hidden_grads + unit, sums)


@kernel
def shape_gradient(job: Updates, unit: int, first: int, rows: int, weight: float) -> None:
    """Of 16 double ReLUs' gaps and skews: the data's share, or the chains' from row `first` on."""
    hidden = job.net.hidden
    shape, gap_sums, skew_sums = shape_of(hidden, unit), vector(0.0), vector(0.0)
    if first:
        gap_sums, skew_sums = load(job.gap_grads + unit), load(job.skew_grads + unit)
    for row in range(first, first + rows):
        gap_grad, skew_grad = shape_grads(shape, load(hidden.fields + (row * hidden.pitch + unit)))
        gap_sums, skew_sums = gap_sums + weight * gap_grad, skew_sums + weight * skew_grad
    store(job.gap_grads + unit, gap_sums)
    store(job.skew_grads + unit, skew_sums)


@kernel
def add_phase(
    job: Updates, hidden: Side, states: Floats, count: int, first: int, rows: int, gradient: Floats
) -> None:
    """The data's share of the gradient of `count` rows of weights, or the chains' added to that.

    `first` is the row of `field_grads` at which they begin, which for the data is 0.
    """
    pitch, transposed = job.net.visible.pitch, stack_array((WIDE + 1) * TRANSPOSED_PITCH)
    columns = Matrix(transposed, TRANSPOSED_PITCH)
    out, zeros = Matrix(gradient + hidden.offset, hidden.pitch), Matrix(hidden.base, 0)
    for low in range(0, max(rows, 1), DEPTH):
        depth = min(DEPTH, rows - low)
        for i in range(0, count, LANES):
            for row in range(0, depth, LANES):
                source = states + ((low + row) * pitch + i)
                target = transposed + (i * TRANSPOSED_PITCH + row)
                transpose(source, pitch, target, TRANSPOSED_PITCH)
        at = in_strips(job.height, strip_width(hidden), first + low, hidden.offset)
        strips, start = Matrix(job.field_grads + at, job.height), out if first + low else zeros
        multiply(columns, count, depth, strips, hidden.size, start, out)


@kernel
def l1_gradient(job: Updates, unit: int) -> None:
    """For 16 hidden units: the weights' signs in the zero-sum gauge, and each block's factors."""
    net, block_number = job.net, 0
    visible, hidden, width = net.visible, net.hidden, strip_width(net.hidden)
    weights, pitch = hidden.weights + in_strips(hidden.height, width, 0, unit), hidden.pitch
    signs, norms = job.signs + unit, vector(0.0)
    for number in range(visible.group_count):
        group, block = visible.groups[number], net.blocks[block_number]
        stop, share = group.start + group.size, 1 / group.size if group.kind == ONE_HOT else 0.0
        sums, sign_sums = vector(0.0), vector(0.0)
        for i in range(group.start, stop):
            sums = sums + load(weights + i * width)
        for i in range(group.start, stop):
            weight = load(weights + i * width) - share * sums
            norms, sign_sums = norms + absolute(weight), sign_sums + sign(weight)
        for i in range(group.start, stop):
            weight = load(weights + i * width) - share * sums
            store(signs + i * pitch, sign(weight) - share * sign_sums)
        if stop == block.start + block.size:
            factors = job.l1 + job.l1_squared / block.size * norms
            store(job.factors + (block_number * pitch + unit), factors)
            block_number, norms = block_number + 1, vector(0.0)


@kernel
def add_l1_gradient(
    job: Updates, hidden: Side, block_number: int, unit: int, count: int, gradient: Floats
) -> None:
    """Add signs times factors to the gradient of some rows of a block's weights."""
    for i in range(count):
        row, signs = gradient + i * hidden.pitch, job.signs + (unit + i) * hidden.pitch
        for j in range(hidden.offset, hidden.offset + hidden.size, LANES):
            grad = load(signs + j) * load(job.factors + (block_number * hidden.pitch + j))
            store(row + j, load(row + j) + grad)


@kernel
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
