"""The copies of the weights that the products read: strips for the way up, and for the way down.

Over many updates a block is `resident`: its strips are stepped, with moments laid out like them,
and the model's tensors get the result at the end.
"""

from rbmlab.backends.cpu.fixed_point import store_rounded, transpose_fixed
from rbmlab.backends.cpu.intrinsics import Floats, kernel, separate, stack_array
from rbmlab.backends.cpu.records import SGD, Block, Net, Side
from rbmlab.backends.cpu.step import step
from rbmlab.backends.cpu.threads import Thread, local_hidden, share, wait
from rbmlab.backends.cpu.vectors import LANES, WIDE, load, load_first, store, store_first, transpose


@kernel
def strip_width(side: Side) -> int:
    return LANES if side.size <= LANES else WIDE


@kernel
def in_strips(height: int, width: int, row: int, column: int) -> int:
    within = column & (width - 1)
    return (column - within) * height + row * width + within


@separate
def copy_transposed(
    side: Side, block: Block, first: int, tensor: Floats, strips: Floats, back: bool
) -> None:
    width, size, tile = strip_width(side), block.size, stack_array(LANES * LANES)
    for j in range(0, side.size, LANES):
        address = strips + in_strips(side.height, width, first, j)
        if back:
            transpose(address, width, tile, LANES)
        for n in range(LANES):
            row, count = tensor + ((j + n) * size + first), (size - first) * (j + n < side.size)
            if back:
                store_first(row, count, load(tile + n * LANES))
            else:
                store(tile + n * LANES, load_first(row, count))
        if not back:
            transpose(tile, LANES, address, width)


@separate
def copy_strips(
    part: Side, size: int, block: Block, first: int, tensor: Floats, strips: Floats, back: bool
) -> None:
    """Copy 16 rows of a block's matrix, or its last few, into strips or back."""
    width, gain = strip_width(part), block.gain
    if block.transposed:
        return copy_transposed(part, block, first, tensor, strips, back)
    for i in range(first, min(first + LANES, block.size)):
        for j in range(part.offset, part.offset + part.size, LANES):
            address = strips + in_strips(part.height, width, block.start + i, j)
            if back:
                store_first(tensor + (i * size + j), size - j, load(address))
            else:
                store(address, gain * load_first(tensor + (i * size + j), size - j))
    return None


@separate
def round_weights(net: Net, part: Side, unit: int) -> None:
    """Copy 16 visible units' weights from the upward strips into both kinds in fixed point."""
    visible, hidden, scale = net.visible, net.hidden, 1 / net.hidden.quanta[0]
    floats, ups, downs = hidden.weights, hidden.fixed_weights, visible.fixed_weights
    for j in range(part.offset, part.offset + part.size, LANES):
        up = in_strips(hidden.height, WIDE, unit, j)
        for at in range(up, up + LANES * WIDE, WIDE):
            store_rounded(ups + at, scale * load(floats + at))
        transpose_fixed(ups + up, WIDE, downs + in_strips(visible.height, WIDE, j, unit), WIDE)


@kernel
def _copy_downward(net: Net, part: Side, unit: int) -> None:
    """Copy 16 visible units' weights from the upward strips into the downward ones."""
    if net.hidden.is_fixed:
        return round_weights(net, part, unit)
    if not net.goes_down:
        return None
    visible, hidden = net.visible, net.hidden
    up_width, down_width = strip_width(hidden), strip_width(visible)
    for j in range(part.offset, part.offset + part.size, LANES):
        up = hidden.weights + in_strips(hidden.height, up_width, unit, j)
        down = visible.weights + in_strips(visible.height, down_width, j, unit)
        transpose(up, up_width, down, down_width)
    return None


@separate
def repack(net: Net, part: Side, block: Block, first: int) -> None:
    """Copy 16 rows of a block's weights, or its last few, into both kinds of strips."""
    copy_strips(part, net.hidden.size, block, first, block.weight.values, net.strips.values, False)
    _copy_downward(net, part, block.start + first)


@separate
def step_weights(
    net: Net, part: Side, block: Block, first: int, gradient: Floats, update: int
) -> None:
    """Step the weights between some hidden units and 16 visible ones, or a block's last few."""
    rows, size, width = min(LANES, block.size - first), net.hidden.size, strip_width(part)
    weight, unit, stop = block.weight, block.start + first, part.offset + part.size
    if block.resident:
        for j in range(part.offset, stop, width):
            at, columns = in_strips(part.height, width, unit, j), min(width, stop - j)
            step(weight, net.strips, at, rows, columns, width, gradient + j, part.pitch, update)
        _copy_downward(net, part, unit)
    else:
        at = first * size + part.offset
        step(weight, weight, at, rows, part.size, size, gradient + part.offset, part.pitch, update)
        repack(net, part, block, first)


@separate
def pack_biases(net: Net) -> None:
    for number in range(net.block_count):
        block = net.blocks[number]
        for i in range(0, block.size, LANES):
            bias = load_first(block.bias.values + i, block.size - i)
            store(net.visible.bias + (block.start + i), bias)
    for j in range(0, net.hidden.size, LANES):
        store(net.hidden.bias + j, load_first(net.bias.values + j, net.hidden.size - j))


@separate
def pack(net: Net, thread: Thread, back: bool) -> None:
    """Copy the model's parameters into the strips or, if `back`, the resident ones out of them."""
    part, size, strips = local_hidden(net, thread), net.hidden.size, net.strips
    for number in range(net.block_count):
        block = net.blocks[number]
        weight, vectors = block.weight, (block.size + LANES - 1) // LANES
        low, high = share(0, vectors, thread.local_id, thread.local_total)
        for first in range(low * LANES, high * LANES, LANES):
            if block.resident or not back:
                copy_strips(part, size, block, first, weight.values, strips.values, back)
            if block.resident and (weight.momentum or weight.rule != SGD):
                copy_strips(
                    part, size, block, first, weight.first_moment, strips.first_moment, back
                )
            if block.resident and weight.rule != SGD:
                copy_strips(
                    part, size, block, first, weight.second_moment, strips.second_moment, back
                )
            if not back:
                _copy_downward(net, part, block.start + first)
    if thread.id == 0:
        pack_biases(net)
    wait(thread)
