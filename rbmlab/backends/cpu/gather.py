"""A batch, from the training rows."""

from rbmlab.backends.cpu.intrinsics import Floats, Longs, prefetch, separate
from rbmlab.backends.cpu.noise import fold_in, uniform
from rbmlab.backends.cpu.records import Side, Source
from rbmlab.backends.cpu.vectors import (
    LANES,
    if_less,
    load,
    load_first,
    store_first,
    total,
    vector,
)


@separate
def gather(
    source: Source, numbers: Longs, first: int, stop: int, key: int, side: Side, lengths: Floats
) -> None:
    """Copy a block's rows into the states, with any noise, and find the lengths of counts."""
    size, values, dropout = source.size, source.values, source.dropout
    low, span = source.low, source.high - source.low
    for row in range(first, stop):
        states, sums = side.states + (row * side.pitch + source.start), vector(0.0)
        if source.sparse:
            for j in range(0, size, LANES):
                store_first(states + j, size - j, 0.0)
            for n in range(source.starts[numbers[row]], source.starts[numbers[row] + 1]):
                states[source.columns[n]] += values[n]
        else:
            here, later = numbers[row] * size, numbers[min(row + 2, stop - 1)] * size
            for j in range(0, size, LANES):
                prefetch(values + (later + j))
                store_first(states + j, size - j, load_first(values + (here + j), size - j))
        if source.drawn or source.counts:
            for j in range(0, size, LANES):
                state = load_first(states + j, size - j)
                if source.drawn:
                    state = if_less(uniform(fold_in(key, row), j), state, 1.0, 0.0)
                elif dropout:
                    state = if_less(uniform(fold_in(key, row), j), dropout, 0.0, state)
                store_first(states + j, size - j, state)
                sums = sums + state
        if low or span != 1:
            for j in range(0, size, LANES):
                store_first(states + j, size - j, low + span * load(states + j))
        if source.counts:
            lengths[row] = total(sums)
