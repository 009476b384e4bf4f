"""`ContrastiveGradient.labelled`: a label block's part in the data's phase, and in the gradient."""

import math

from rbmlab.backends.cpu.intrinsics import Floats, Longs, kernel, separate
from rbmlab.backends.cpu.noise import fold_in, uniform_scalar
from rbmlab.backends.cpu.records import Labels, Side, Updates
from rbmlab.backends.cpu.threads import Thread, share, wait
from rbmlab.backends.cpu.units.layer import compute_means, log_partition
from rbmlab.backends.cpu.vectors import LANES, load, store, vector
from rbmlab.backends.cpu.weights import in_strips, strip_width


@kernel
def _find_shift(labels: Labels, hidden: Side, number: int) -> None:
    block, shift = labels.block, labels.shifts + number * hidden.pitch
    for j in range(0, hidden.size, LANES):
        store(shift + j, 0.0)
    for i in range(block.size):
        if labels.codes[number * block.size + i]:
            for j in range(0, hidden.size, LANES):
                at = in_strips(hidden.height, strip_width(hidden), block.start + i, j)
                store(shift + j, load(shift + j) + load(hidden.weights + at))


@kernel
def _shifted(field: Floats, shift: Floats, size: int, out: Floats) -> None:
    for j in range(0, size, LANES):
        store(out + j, load(field + j) + load(shift + j))


@kernel
def _posterior(labels: Labels, field: Floats, row: int, out: Floats) -> None:
    """p(class | row). The trials are kept only for a discriminative term."""
    trials, block, count, top = labels.trials, labels.block, labels.count, -math.inf
    for number in range(count):
        trial = row * count + number if labels.discriminative else row
        shift = labels.shifts + number * trials.pitch
        _shifted(field, shift, trials.size, trials.fields + trial * trials.pitch)
        score = log_partition(trials, trial, 1.0)
        for i in range(block.size):
            score += labels.codes[number * block.size + i] * block.bias.values[i]
        out[number], top = score, max(top, score)
    total = 0.0
    for number in range(count):
        out[number] = math.exp(out[number] - top)
        total += out[number]
    for number in range(count):
        out[number] /= total


@separate
def add_labels(
    job: Updates, thread: Thread, numbers: Longs, rows: int, size: int, key: int
) -> None:
    """Give each row its class's code and field. One without a class draws it from its posterior."""
    labels, visible, hidden = job.labels, job.net.visible, job.net.hidden
    block, count = labels.block, labels.count
    low, high = share(0, count, thread.id, thread.total)
    for number in range(low, high):
        _find_shift(labels, hidden, number)
    wait(thread)
    low, high = share(0, rows, thread.id, thread.total)
    for row in range(low, high):
        field, grads = hidden.fields + row * hidden.pitch, labels.score_grads + row * count
        chosen = labels.classes[numbers[row]]
        weight = labels.discriminative / size if chosen >= 0 else 0.0
        if weight or chosen < 0:
            _posterior(labels, field, row, grads)
        if chosen < 0:
            chosen, rest = 0, uniform_scalar(fold_in(key, row)) - grads[0]
            while rest > 0 and chosen + 1 < count:
                chosen, rest = chosen + 1, rest - grads[chosen + 1]
        if labels.discriminative:
            compute_means(labels.trials, row * count, (row + 1) * count, 1.0)
            for number in range(count):
                grads[number] = weight * (grads[number] - (number == chosen))
        _shifted(field, labels.shifts + chosen * hidden.pitch, hidden.size, field)
        for i in range(block.size):
            code = labels.codes[chosen * block.size + i]
            visible.states[row * visible.pitch + block.start + i] = code
    wait(thread)


@separate
def discriminative_gradient(job: Updates, unit: int, rows: int) -> None:
    """For 16 hidden units: add the term's gradient to the fields', and find the corrections."""
    labels, visible, pitch = job.labels, job.net.visible, job.net.hidden.pitch
    block, count, corrections = labels.block, labels.count, labels.corrections + unit
    means, grads = labels.trials.means + unit, labels.score_grads
    for i in range(block.size):
        store(corrections + i * pitch, 0.0)
    for number in range(count):
        sums = vector(0.0)
        for trial in range(number, rows * count, count):
            sums = sums + grads[trial] * load(means + trial * pitch)
        for i in range(block.size):
            code = labels.codes[number * block.size + i]
            store(corrections + i * pitch, load(corrections + i * pitch) + code * sums)
    for row in range(rows):
        sums, extra = vector(0.0), job.extra_grads + (row * pitch + unit)
        for trial in range(row * count, (row + 1) * count):
            sums = sums + grads[trial] * load(means + trial * pitch)
        store(extra, sums + load(extra) if job.has_extra_grads else sums)
        for i in range(block.size):
            code = visible.states[row * visible.pitch + block.start + i]
            store(corrections + i * pitch, load(corrections + i * pitch) - code * sums)


@separate
def correct_gradient(
    labels: Labels, hidden: Side, rows: int, first: int, count: int, gradient: Floats,
    bias_grads: Floats,
) -> None:  # fmt: skip
    """Of some of the block's units."""
    for i in range(count):
        row = gradient + i * hidden.pitch
        correction = labels.corrections + (first + i) * hidden.pitch
        for j in range(hidden.offset, hidden.offset + hidden.size, LANES):
            store(row + j, load(row + j) + load(correction + j))
        for number in range(labels.count):
            if labels.codes[number * labels.block.size + first + i]:
                for trial in range(number, rows * labels.count, labels.count):
                    bias_grads[i] += labels.score_grads[trial]
