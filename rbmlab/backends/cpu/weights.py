"""The copies of the weights that the products read: strips for the way up, and for the way down.

Over many updates a block is `resident`: its strips are stepped, with moments laid out like them,
and the model's own tensors get the result at the end.
"""

from rbmlab.backends.cpu.intrinsics import Floats, kernel
from rbmlab.backends.cpu.records import SGD, Block, Net, Side
from rbmlab.backends.cpu.step import step
from rbmlab.backends.cpu.threads import Team, own_side, share, wait
from rbmlab.backends.cpu.vectors import LANES, WIDE, load, load_first, store, store_first, transpose


@kernel
def strip_width(side: Side) -> int:
    return LANES if side.size <= LANES else WIDE


@kernel
def in_strips(height: int, width: int, row: int, column: int) -> int:
    within = column & (width - 1)
    return (column - within) * height + row * width + within


@kernel
def _copy(
    own: Side, size: int, block: Block, first: int, tensor: Floats, strips: Floats, back: bool
) -> None:
    """Copy 16 rows of a block's matrix, or its last few, into strips or back."""
    width, gain = strip_width(own), block.gain
    for i in range(first, min(first + LANES, block.size)):
        for j in range(own.offset, own.offset + own.size, LANES):
            place = strips + in_strips(own.height, width, block.start + i, j)
            if back:
                store_first(tensor + (i * size + j), size - j, load(place))
            else:
                store(place, gain * load_first(tensor + (i * size + j), size - j))


@kernel
def _mirror(net: Net, own: Side, unit: int) -> None:
    """Bring the way down up to date for 16 visible units."""
    visible, hidden = net.visible, net.hidden
    up_width, down_width = strip_width(hidden), strip_width(visible)
    for j in range(own.offset, own.offset + own.size, LANES):
        up = hidden.weights + in_strips(hidden.height, up_width, unit, j)
        transpose(
            up,
            up_width,
            visible.weights + in_strips(visible.height, down_width, j, unit),
            down_width,
        )


@kernel
def step_weights(
    net: Net, own: Side, block: Block, first: int, gradient: Floats, update: int
) -> None:
    """Step the weights between some hidden units and 16 visible ones, or a block's last few."""
    rows, size, width = min(LANES, block.size - first), net.hidden.size, strip_width(own)
    weight, unit, stop = block.weight, block.start + first, own.offset + own.size
    if block.resident:
        for j in range(own.offset, stop, width):
            at = in_strips(own.height, width, unit, j)
            step(
                weight,
                net.strips,
                at,
                rows,
                min(width, stop - j),
                width,
                gradient + j,
                own.pitch,
                update,
            )
    else:
        at = first * size + own.offset
        step(weight, weight, at, rows, own.size, size, gradient + own.offset, own.pitch, update)
        _copy(own, size, block, first, weight.values, net.strips.values, False)
    _mirror(net, own, unit)


@kernel
def pack_biases(net: Net) -> None:
    for number in range(net.block_count):
        block = net.blocks[number]
        for i in range(0, block.size, LANES):
            store(
                net.visible.bias + (block.start + i),
                load_first(block.bias.values + i, block.size - i),
            )
    for j in range(0, net.hidden.size, LANES):
        store(net.hidden.bias + j, load_first(net.bias.values + j, net.hidden.size - j))


@kernel
def pack(net: Net, team: Team, back: bool) -> None:
    """Take up the model's parameters as they now are, or give `back` those that are resident."""
    own, size, strips = own_side(net, team), net.hidden.size, net.strips
    for number in range(net.block_count):
        block = net.blocks[number]
        weight, (low, high) = block.weight, share(0, -(-block.size // LANES), team.mate, team.mates)
        for first in range(low * LANES, high * LANES, LANES):
            if block.resident or not back:
                _copy(own, size, block, first, weight.values, strips.values, back)
            if block.resident and (weight.momentum or weight.rule != SGD):
                _copy(own, size, block, first, weight.first, strips.first, back)
            if block.resident and weight.rule != SGD:
                _copy(own, size, block, first, weight.second, strips.second, back)
            if not back:
                _mirror(net, own, block.start + first)
    if team.thread == 0:
        pack_biases(net)
    wait(team)
