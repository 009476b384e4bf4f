"""The slopes of `core/penalties/weights.py`, in the zero-sum gauge."""

from rbmlab.backends.cpu.intrinsics import Floats, kernel
from rbmlab.backends.cpu.records import ONE_HOT, Side, Updates
from rbmlab.backends.cpu.vectors import LANES, absolute, load, sign, store, vector
from rbmlab.backends.cpu.weights import in_strips, strip_width


@kernel
def weight_slopes(job: Updates, unit: int) -> None:
    """For 16 hidden units: the weights' signs in the gauge, and each block's factors for them."""
    net, place = job.net, 0
    visible, hidden, width = net.visible, net.hidden, strip_width(net.hidden)
    weights, pitch = hidden.weights + in_strips(hidden.height, width, 0, unit), hidden.pitch
    signs, norms = job.signs + unit, vector(0.0)
    for number in range(visible.group_count):
        group, block = visible.groups[number], net.blocks[place]
        stop, share = group.start + group.size, (group.kind == ONE_HOT) / group.size
        sums, of_signs = vector(0.0), vector(0.0)
        for i in range(group.start, stop):
            sums = sums + load(weights + i * width)
        for i in range(group.start, stop):
            weight = load(weights + i * width) - share * sums
            norms, of_signs = norms + absolute(weight), of_signs + sign(weight)
        for i in range(group.start, stop):
            own = sign(load(weights + i * width) - share * sums)
            store(signs + i * pitch, own - share * of_signs)
        if stop == block.start + block.size:
            factors = job.l1 + job.l1_squared / block.size * norms
            store(job.factors + (place * pitch + unit), factors)
            place, norms = place + 1, vector(0.0)


@kernel
def add_weight_slopes(
    job: Updates, own: Side, place: int, unit: int, count: int, gradient: Floats
) -> None:
    """Add them to the gradient of some rows of the block at that place."""
    for i in range(count):
        row, signs = gradient + i * own.pitch, job.signs + (unit + i) * own.pitch
        for j in range(own.offset, own.offset + own.size, LANES):
            slope = load(signs + j) * load(job.factors + (place * own.pitch + j))
            store(row + j, load(row + j) + slope)
