"""A side's units, group by group, whatever their kind."""

from rbmlab.backends.cpu.intrinsics import Floats, call, kernel, separate
from rbmlab.backends.cpu.noise import fold_in
from rbmlab.backends.cpu.records import (
    BINARY,
    COUNTS,
    DOUBLE_RELU,
    GAUSSIAN,
    LEVELS,
    ONE_HOT,
    RELU,
    Net,
    Side,
)
from rbmlab.backends.cpu.threads import Thread, wait
from rbmlab.backends.cpu.units import binary, gaussian, levels, rectified, softmax
from rbmlab.backends.cpu.units.arguments import Rows

KERNELS = {
    ONE_HOT: [softmax.means, softmax.draw_one_hot],
    COUNTS: [softmax.means, softmax.draw_counts],
    RELU: [rectified.means, rectified.draw, rectified.log_partition],
    LEVELS: [levels.means, levels.draw, levels.log_partition],
    GAUSSIAN: [gaussian.means, gaussian.draw, gaussian.log_partition, gaussian.log_base],
}
"""What each kind needs loaded."""
KERNELS[DOUBLE_RELU] = [*KERNELS[RELU], rectified.shape_gradient]


@separate
def compute_means(side: Side, first: int, stop: int, beta: float) -> None:
    for number in range(side.group_count):
        group = side.groups[number]
        if group.kind == BINARY:
            binary.means(side, group, first, stop, beta)
        elif group.kind < BINARY:
            softmax.means(side, group, first, stop, beta)
        elif group.kind < GAUSSIAN:
            rectified.means(side, group, first, stop, beta)
        elif group.kind == GAUSSIAN:
            gaussian.means(side, group, first, stop, beta)
        elif group.kind == LEVELS:
            levels.means(side, group, first, stop, beta)


@separate
def draw(side: Side, rows: Rows, key: int, lengths: Floats) -> None:
    for number in range(side.group_count):
        group, group_key = side.groups[number], fold_in(key, number)
        if group.kind == BINARY:
            binary.draw(side, group, rows, group_key)
        elif group.kind == ONE_HOT:
            softmax.draw_one_hot(side, group, rows, group_key)
        elif group.kind == COUNTS:
            softmax.draw_counts(side, group, rows, group_key, lengths)
        elif group.kind < GAUSSIAN:
            rectified.draw(side, group, rows, group_key)
        elif group.kind == GAUSSIAN:
            gaussian.draw(side, group, rows, group_key)
        elif group.kind == LEVELS:
            levels.draw(side, group, rows, group_key)


@separate
def log_partition(side: Side, row: int, beta: float) -> float:
    """Of the hidden side at β, less a constant of its units. It may overwrite the row's means."""
    result = 0.0
    for number in range(side.group_count):
        group = side.groups[number]
        if group.kind == BINARY:
            result += binary.log_partition(side, group, row, beta)
        elif group.kind < BINARY:
            result += softmax.means(side, group, row, row + 1, beta)
        elif group.kind < GAUSSIAN:
            result += rectified.log_partition(side, group, row, beta)
        elif group.kind == GAUSSIAN:
            result += gaussian.log_partition(side, group, row, beta)
        else:
            result += levels.log_partition(side, group, row, beta)
    return result


@kernel
def ask_torch(
    net: Net, thread: Thread, question: int, first: int, count: int, shift: int, key: int
) -> None:
    """For a plugin's units, which the functions above pass over. All threads call it."""
    if net.answer:
        wait(thread)
        if thread.id == 0:
            asked = net.question
            asked[0], asked[1], asked[2], asked[3], asked[4] = question, first, count, shift, key
            call(net.answer)
        wait(thread)
