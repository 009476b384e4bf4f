"""`ContrastiveGradient.stepping`: a step that neighbouring bins share, and that offsets the biases.

Between its two halves, `weight_grads` holds the optimiser's plain step.
"""

from rbmlab.backends.cpu.intrinsics import Floats, kernel, separate
from rbmlab.backends.cpu.records import Block, Net, Side, Updates
from rbmlab.backends.cpu.step import step
from rbmlab.backends.cpu.threads import Thread
from rbmlab.backends.cpu.vectors import (
    LANES,
    Vector,
    load,
    load_first,
    maximum,
    store,
    store_first,
    total,
    vector,
)
from rbmlab.backends.cpu.weights import in_strips, repack, strip_width


@separate
def plain_step(
    net: Net, part: Side, block: Block, first: int, count: int, gradient: Floats, update: int
) -> None:
    """Step some rows of weights, and leave the change in place of their gradient."""
    weight, size, pitch = block.weight, net.hidden.size, part.pitch
    at, width = first * size + part.offset, strip_width(part)
    step(weight, weight, at, count, part.size, size, gradient + part.offset, pitch, update)
    for i in range(count):
        for j in range(part.offset, part.offset + part.size, LANES):
            old = load(
                net.strips.values + in_strips(part.height, width, block.start + first + i, j)
            )
            new = load_first(weight.values + ((first + i) * size + j), size - j)
            store(gradient + (i * pitch + j), new - old / block.gain)


@kernel
def _smoothed(shares: Floats, changes: Floats, count: int, pitch: int) -> Vector:
    even, odd = vector(0.0), vector(0.0)
    for k in range(0, count - 1, 2):
        even = even + shares[k] * load(changes + k * pitch)
        odd = odd + shares[k + 1] * load(changes + (k + 1) * pitch)
    if count % 2:
        even = even + shares[count - 1] * load(changes + (count - 1) * pitch)
    return even + odd


@kernel
def _shape_step(
    job: Updates, number: int, block: Block, first: int, count: int, chunk: int
) -> None:
    """Smooth the change of a chunk's weights to a part of the hidden layer, and find the shifts."""
    net, part = job.net, job.net.parts[number].hidden
    size, pitch, stop = net.hidden.size, part.pitch, part.offset + part.size
    changes, hidden_shift = (
        job.weight_grads + block.start * pitch,
        job.hidden_shifts + chunk * pitch,
    )
    for j in range(part.offset, stop, LANES):
        store(hidden_shift + j, 0.0)
    for i in range(first, first + count):
        start, length = (block.runs[2 * i], block.runs[2 * i + 1]) if block.longest_run else (0, 0)
        rate, visible_shift = job.base_rates[block.start + i], vector(0.0)
        for j in range(part.offset, stop, LANES):
            change = load(changes + (i * pitch + j))
            if length:
                weights, shares = (
                    block.weight.values + (i * size + j),
                    block.smoothing + i * block.longest_run,
                )
                old = load_first(weights, size - j) - change
                change = _smoothed(shares, changes + (start * pitch + j), length, pitch)
                if block.weight.non_negative:
                    change = maximum(change, -1 * old)
                store_first(weights, size - j, old + change)
            store(hidden_shift + j, load(hidden_shift + j) + rate * change)
            visible_shift = visible_shift + change * load_first(job.centre + j, stop - j)
        at = number * net.visible.pitch + block.start + i
        job.visible_shifts[at] = block.gain * total(visible_shift)
    for i in range(first, first + count, LANES):
        repack(net, part, block, i)


@separate
def shape_steps(job: Updates, thread: Thread) -> None:
    """For the same chunks, once all have had their plain step."""
    net, chunk = job.net, -1
    for block_number in range(net.block_count):
        block = net.blocks[block_number]
        for first in range(0, block.size, net.chunk):
            chunk += 1
            if chunk % thread.local_total == thread.local_id:
                for part in range(thread.first_part, thread.stop_part):
                    _shape_step(job, part, block, first, min(net.chunk, block.size - first), chunk)
