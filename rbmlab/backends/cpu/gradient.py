"""The gradient of `core/gradients.py`, for a range of hidden or of visible units."""

from rbmlab.backends.cpu.intrinsics import Floats, kernel, room
from rbmlab.backends.cpu.products import DEPTH, Matrix, multiply
from rbmlab.backends.cpu.records import CROSS_ENTROPY, LAPLACE, QUADRATIC, Side, Term, Updates
from rbmlab.backends.cpu.rectified import shape_of, shape_slopes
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

TURNED = DEPTH + 2 * LANES
"""The pitch of states turned into columns: an odd number of lines of the cache."""


@kernel
def column_sums(matrix: Floats, pitch: int, rows: int) -> Vector:
    sums = vector(0.0)
    for row in range(rows):
        sums = sums + load(matrix + row * pitch)
    return sums


@kernel
def _pull(term: Term, mean: Vector, unit: int, count: int) -> Vector:
    """A penalty's `observe` and `mean_slope`."""
    gap, scale = mean - term.target, term.scale
    if term.kind == LAPLACE:
        return sign(gap) * exp(absolute(gap) / -scale) / (2 * scale * scale)
    if term.kind == QUADRATIC:
        return 2 * gap
    if term.kind == CROSS_ENTROPY:
        if term.decay:
            mean = term.decay * load_first(term.average + unit, count) + (1 - term.decay) * mean
            store_first(term.average + unit, count, mean)
        q = if_less(mean, 1 - term.margin, maximum(mean, term.margin), 1 - term.margin)
        return (q - term.target) / (q * (1 - q))
    return vector(1.0)


@kernel
def slopes(
    job: Updates, unit: int, rows: int, size: int, chains: int, chain_sign: float, update: int
) -> None:
    """The loss's slopes for the field of 16 hidden units, and so their biases' gradient."""
    net, mean, pull = job.net, load(job.mean + unit), vector(0.0)
    hidden, lengths, count = net.hidden, net.lengths, net.hidden.size - unit
    for number in range(job.term_count):
        pull = pull + job.terms[number].strength / size * _pull(
            job.terms[number], mean, unit, count
        )
    if job.centring:
        centre = load_first(job.centre + unit, count)
        rate = max(job.centring, job.haste / (job.seen + update + job.haste))
        store_first(job.centre + unit, count, centre + rate * (mean - centre))

    width, pitch, means, sums = strip_width(hidden), hidden.pitch, hidden.means + unit, vector(0.0)
    out, data_sign = job.slopes + in_strips(job.height, width, 0, unit), -job.generative / size
    for row in range(rows):
        activity = load(means + row * pitch)
        slope = activity * (data_sign + pull * (1 - activity))
        if job.has_extra:
            slope = slope + load(job.extra + (row * pitch + unit))
        store(out + row * width, slope)
        sums = sums + lengths[row] * slope
    coldest = job.first_chain + (job.rungs - 1) * job.chains
    for row in range(chains):
        slope = chain_sign * load(means + (coldest + row) * pitch)
        store(out + (job.first_chain + row) * width, slope)
        sums = sums + lengths[coldest + row] * slope
    store(job.on_hidden + unit, sums)


@kernel
def shape_gradient(job: Updates, unit: int, first: int, rows: int, weight: float) -> None:
    """The data's share of that of 16 double ReLUs, or the chains' added to it, from row `first`."""
    hidden = job.net.hidden
    shape, gaps, skews = shape_of(hidden, unit), vector(0.0), vector(0.0)
    if first:
        gaps, skews = load(job.on_gap + unit), load(job.on_skew + unit)
    for row in range(first, first + rows):
        on_gap, on_skew = shape_slopes(shape, load(hidden.fields + (row * hidden.pitch + unit)))
        gaps, skews = gaps + weight * on_gap, skews + weight * on_skew
    store(job.on_gap + unit, gaps)
    store(job.on_skew + unit, skews)


@kernel
def add_phase(
    job: Updates, own: Side, states: Floats, count: int, slope: int, rows: int, gradient: Floats
) -> None:
    """The data's share of the gradient of `count` rows of weights, or the chains' added to that.

    `slope` is the row at which their slopes begin, which for the data is 0.
    """
    pitch, turned = job.net.visible.pitch, room((WIDE + 1) * TURNED)
    out, zeros = Matrix(gradient + own.offset, own.pitch), Matrix(own.base, 0)
    for low in range(0, max(rows, 1), DEPTH):
        depth = min(DEPTH, rows - low)
        for i in range(0, count, LANES):
            for row in range(0, depth, LANES):
                source, target = states + ((low + row) * pitch + i), turned + (i * TURNED + row)
                transpose(source, pitch, target, TURNED)
        at = in_strips(job.height, strip_width(own), slope + low, own.offset)
        strips, start = Matrix(job.slopes + at, job.height), out if slope + low else zeros
        multiply(Matrix(turned, TURNED), count, depth, strips, own.size, start, out)


@kernel
def centre_rows(
    job: Updates,
    part: int,
    gain: float,
    unit: int,
    count: int,
    on_bias: Floats,
    gradient: Floats,
    shift: Floats,
) -> None:
    """Apply a block's gain, and any centring, to some rows of a part's weights' gradient."""
    own, on_hidden, centre = job.net.parts[part].hidden, job.on_hidden, job.centre
    stop = own.offset + own.size
    for j in range(own.offset, stop, LANES):
        store(shift + j, 0.0)
    for i in range(count):
        row, along = gradient + i * own.pitch, vector(0.0)
        rate, factor = (job.rates[unit + i], gain * on_bias[i]) if job.centring else (0.0, 0.0)
        for j in range(own.offset, stop, LANES):
            q = load_first(centre + j, stop - j)
            centred = gain * load(row + j) - rate * load(on_hidden + j) - factor * q
            store(row + j, centred)
            store(shift + j, load(shift + j) + rate * centred)
            along = along + centred * q
        job.along[part * job.net.visible.pitch + unit + i] = gain * total(along)
