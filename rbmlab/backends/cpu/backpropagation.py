"""`core/supervised/backpropagation.py`: each thread takes some rows, and then some weights."""

import math

from rbmlab.backends.cpu.fixed_point import FixedStrips
from rbmlab.backends.cpu.gather import gather
from rbmlab.backends.cpu.gibbs import compute_fields
from rbmlab.backends.cpu.gradient import add_outer_products, column_sums
from rbmlab.backends.cpu.intrinsics import Floats, Longs, kernel, separate
from rbmlab.backends.cpu.noise import fold_in, uniform
from rbmlab.backends.cpu.nonzeros import Matrix
from rbmlab.backends.cpu.records import (
    DATA,
    GRADIENT,
    PACK,
    STEP,
    UNPACK,
    Call,
    Layer,
    Side,
    Tunings,
)
from rbmlab.backends.cpu.step import step
from rbmlab.backends.cpu.threads import Thread, models_of, share, thread_for, wait
from rbmlab.backends.cpu.units.layer import compute_means
from rbmlab.backends.cpu.vectors import LANES, if_less, load, maximum, store, store_first, vector
from rbmlab.backends.cpu.weights import in_strips, pack, pack_biases, step_weights, strip_width


@separate
def expand(job: Tunings, first: int, stop: int) -> None:
    """`Pieces.forward`, in place."""
    inputs, size, count, ends = job.layers.net.visible, job.input_count, job.ramp_count, job.ends
    starts, widths = job.ramps, job.ramps + count
    slopes, heights = job.ramps + 2 * count, job.ramps + 3 * count
    for row in range(first, stop):
        values = inputs.states + row * inputs.pitch
        for i in range(size):
            values[i] = min(max(values[i], ends[i]), ends[size + i])
            value = vector(values[i])
            for n in range(job.runs[i], job.runs[i + 1], LANES):
                offset = value - load(starts + n)
                ramp = offset / load(widths + n)
                ramp = if_less(ramp, 1.0, maximum(ramp, 0.0), 1.0)
                line = load(heights + n) + load(slopes + n) * offset
                store_first(values + (size + n), count - n, job.ramp_gain * (ramp - line))


@kernel
def _take_inputs(
    layer: Layer, source: Floats, ramp: float, first: int, stop: int, key: int
) -> None:
    """Values laid out as its inputs are, through any ramp and its dropout."""
    inputs, rate = layer.net.visible, layer.dropout
    states, size, pitch, scale = inputs.states, inputs.size, inputs.pitch, vector(1 / (1 - rate))
    for row in range(first, stop):
        row_key = fold_in(key, row)
        for j in range(0, size, LANES):
            value = load(source + (row * pitch + j))
            if ramp:
                value = maximum(ramp * value + 0.5, 0.0)
            if rate:
                value = if_less(uniform(row_key, j), rate, 0.0, scale * value)
            store(states + (row * pitch + j), value)


@kernel
def _head_gradient(job: Tunings, outputs: Side, row: int, number: int, size: int) -> None:
    """`Head.grad` times the row's weight, and its share of the prior's scale."""
    fields, grads = outputs.fields + row * outputs.pitch, outputs.states + row * outputs.pitch
    count, weight = outputs.size, (job.weights[number] if job.weighted else 1.0) / size
    if job.regression:
        errors = 0.0
        for j in range(count):
            target = job.targets[number * count + j]
            error = fields[j] - target if target == target else 0.0
            grads[j], errors = weight * error, errors + abs(error)
        job.noise[row] = weight * errors / count
        return
    top, total = fields[0], 0.0
    for j in range(count):
        top = max(top, fields[j])
    for j in range(count):
        grads[j] = math.exp(fields[j] - top)
        total += grads[j]
    for j in range(count):
        target = job.smoothing / count + (1 - job.smoothing) * (j == job.classes[number])
        grads[j] = weight * (grads[j] / total - target)
    job.noise[row] = weight


@kernel
def _pass_down(above: Layer, below: Layer, first: int, stop: int) -> None:
    """The gradient for the lower layer's outputs. An input that was dropped is 0."""
    inputs, outputs = above.net.visible, below.net.hidden
    compute_fields(above.net.hidden, inputs, first, stop, above.net.lengths)
    states, fields, means, grads = inputs.states, inputs.fields, outputs.means, outputs.states
    ramp = below.ramp / (1 - above.dropout)
    for at in range(first * inputs.pitch, stop * inputs.pitch, LANES):
        state = load(states + at)
        slope = if_less(0.0, state, ramp, 0.0) if ramp else state * (1 - load(means + at))
        store(grads + at, slope * load(fields + at))


@kernel
def _pass_rows(job: Tunings, numbers: Longs, first: int, stop: int, size: int, key: int) -> None:
    net, top = job.layers.net, job.layer_count - 1
    for number in range(job.source_count):
        gather(job.sources[number], numbers, first, stop, key, net.visible, net.lengths)
    if job.ramp_count:
        expand(job, first, stop)
    if job.layers.dropout:
        _take_inputs(job.layers, net.visible.states, 0.0, first, stop, fold_in(key, 0))
    for number in range(top + 1):
        layer = job.layers[number]
        outputs, ramp = layer.net.hidden, layer.ramp
        compute_fields(layer.net.visible, outputs, first, stop, net.lengths)
        if number < top:
            if not ramp:
                compute_means(outputs, first, stop, 1.0)
            source, layer_key = outputs.fields if ramp else outputs.means, fold_in(key, number + 1)
            _take_inputs(job.layers[number + 1], source, ramp, first, stop, layer_key)
    for row in range(first, stop):
        _head_gradient(job, job.layers[top].net.hidden, row, numbers[row], size)
    for number in range(top, job.frozen - 1, -1):
        layer = job.layers[number]
        outputs, width = layer.net.hidden, strip_width(layer.net.hidden)
        if number < top:
            _pass_down(job.layers[number + 1], layer, first, stop)
        for j in range(0, outputs.size, LANES):
            strip = layer.field_grads + in_strips(job.height, width, 0, j)
            grads = outputs.states + j
            for row in range(first, stop):
                store(strip + row * width, load(grads + row * outputs.pitch))


@kernel
def _weight_gradient(
    job: Tunings, layer: Layer, rows: int, unit: int, count: int, decay: float, gradient: Floats
) -> None:
    inputs, outputs = layer.net.visible, layer.net.hidden
    states, strips = Matrix(inputs.states + unit, inputs.pitch), layer.field_grads
    unused = FixedStrips(outputs.fixed_weights, job.height, outputs.quanta)
    add_outer_products(states, count, rows, outputs, strips, unused, 0, gradient)
    width, pitch = strip_width(outputs), outputs.pitch
    for j in range(0, outputs.size if decay else 0, LANES):
        weights = outputs.weights + in_strips(outputs.height, width, unit, j)
        means = layer.prior_means + (unit * pitch + j)
        for i in range(count):
            at = gradient + (i * pitch + j)
            excess = load(weights + i * width) - load(means + i * pitch)
            store(at, load(at) + decay * excess)


@kernel
def _update_layers(job: Tunings, thread: Thread, rows: int, update: int, phases: int) -> None:
    """A chunk of weights at a time. A gradient that is used at once stays in the cache."""
    decay, turn = 0.0, 0
    for row in range(rows):
        decay += job.prior * job.noise[row]
    for number in range(job.frozen, job.layer_count):
        layer = job.layers[number]
        net, outputs, size = layer.net, layer.net.hidden, layer.net.visible.size
        for unit in range(0, size, net.chunk):
            turn += 1
            if turn % thread.total != thread.id:
                continue
            count, is_fused = min(net.chunk, size - unit), phases & GRADIENT and phases & STEP
            place = unit % (net.chunk * thread.total) if is_fused else unit
            gradient = layer.weight_grads + place * outputs.pitch
            if phases & GRADIENT:
                _weight_gradient(job, layer, rows, unit, count, decay, gradient)
            for i in range(0, count if phases & STEP else 0, LANES):
                step_weights(
                    net, outputs, net.blocks, unit + i, gradient + i * outputs.pitch, update
                )
        if (turn + 1) % thread.total == thread.id:
            for j in range(0, outputs.size if phases & GRADIENT else 0, LANES):
                store(layer.bias_grads + j, column_sums(outputs.states + j, outputs.pitch, rows))
            if phases & STEP:
                step(net.bias, net.bias, 0, 1, outputs.size, 0, layer.bias_grads, 0, update)
                pack_biases(net)


@separate
def tunings(args: Call) -> None:
    (low, high), thread, phases = models_of(args), thread_for(args, 1), args.phases
    for model in range(low, high):
        job = args.tunings[model]
        for number in range(job.layer_count if phases & PACK else 0):
            pack(job.layers[number].net, thread, False)
        for update in range(args.first, args.stop):
            numbers, rows = job.order + job.edges[update], job.edges[update + 1] - job.edges[update]
            if phases & DATA:
                first, stop = share(0, rows, thread.id, thread.total)
                _pass_rows(job, numbers, first, stop, job.batch_size or rows, job.keys[update])
            wait(thread)
            _update_layers(job, thread, rows, update, phases)
            wait(thread)
        for number in range(job.frozen, job.layer_count if phases & UNPACK else 0):
            pack(job.layers[number].net, thread, True)
