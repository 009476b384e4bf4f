"""The gradients of the penalties."""

from rbmlab.backends.cpu.intrinsics import Floats, kernel, separate, stack_array
from rbmlab.backends.cpu.plugins import POINTS, REACH
from rbmlab.backends.cpu.records import (
    CROSS_ENTROPY,
    LAPLACE,
    ONE_HOT,
    QUADRATIC,
    TABULATED,
    Group,
    Side,
    Term,
    Updates,
)
from rbmlab.backends.cpu.vectors import (
    LANES,
    Vector,
    absolute,
    exp,
    if_less,
    load,
    load_first,
    log,
    maximum,
    sign,
    store,
    store_first,
    vector,
)
from rbmlab.backends.cpu.weights import in_strips, strip_width


@kernel
def _looked_up(table: Floats, group: Group, mean: Vector, unit: int) -> Vector:
    logit = log(maximum(mean - group.low, 1e-30) / maximum(group.high - mean, 1e-30))
    places, grads = stack_array(LANES), stack_array(LANES)
    logit = if_less(logit, REACH, maximum(logit, -REACH), REACH)
    store(places, (logit + REACH) * ((POINTS - 1) / (2 * REACH)))
    store(grads, 0.0)
    for lane in range(min(LANES, group.size - unit)):
        point = min(int(places[lane]), POINTS - 2)
        below = table + (point * group.size + unit + lane)
        grads[lane] = below[0] + (places[lane] - point) * (below[group.size] - below[0])
    return load(grads)


@kernel
def penalty_grad(term: Term, group: Group, mean: Vector, unit: int) -> Vector:
    """A penalty's gradient for the mean activity. It also updates any running average."""
    excess, scale, count = mean - term.target, term.scale, group.size - unit
    if term.kind == TABULATED:
        return _looked_up(term.table, group, mean, unit)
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


@separate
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


@separate
def add_l1_gradient(
    job: Updates, hidden: Side, block_number: int, unit: int, count: int, gradient: Floats
) -> None:
    """Add signs times factors to the gradient of some rows of a block's weights."""
    for i in range(count):
        row, signs = gradient + i * hidden.pitch, job.signs + (unit + i) * hidden.pitch
        for j in range(hidden.offset, hidden.offset + hidden.size, LANES):
            grad = load(signs + j) * load(job.factors + (block_number * hidden.pitch + j))
            store(row + j, load(row + j) + grad)
