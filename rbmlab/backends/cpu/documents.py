"""Products with documents, whose few words are quicker to visit one by one than to list."""

from rbmlab.backends.cpu.intrinsics import Floats, separate
from rbmlab.backends.cpu.nonzeros import Matrix, lowest_bit, nonzero_bits
from rbmlab.backends.cpu.records import Side
from rbmlab.backends.cpu.vectors import LANES, WIDE, load, store, vector
from rbmlab.backends.cpu.weights import in_strips, strip_width


@separate
def document_fields(visible: Side, hidden: Side, first: int, stop: int, lengths: Floats) -> None:
    """`compute_fields`, in which a document's length multiplies the bias."""
    size, height, width, weights = hidden.size, hidden.height, strip_width(hidden), hidden.weights
    for row in range(first, stop):
        words, fields = visible.states + row * visible.pitch, hidden.fields + row * hidden.pitch
        for j in range(0, size, LANES):
            store(fields + j, lengths[row] * load(hidden.bias + j) + hidden.unscaled)
        for start in range(0, visible.size, WIDE):
            bits = nonzero_bits(words + start, visible.size - start)
            while bits:
                word, bits = start + lowest_bit(bits), bits & (bits - 1)
                count = vector(words[word])
                for j in range(0, size, LANES):
                    weight = load(weights + in_strips(height, width, word, j))
                    store(fields + j, load(fields + j) + count * weight)


@separate
def add_document_products(
    states: Matrix,
    count: int,
    rows: int,
    hidden: Side,
    strips: Matrix,
    first: int,
    gradient: Floats,
) -> None:
    """`add_outer_products`."""
    size, pitch, width, offset = hidden.size, hidden.pitch, strip_width(hidden), hidden.offset
    for word in range(0 if first else count):
        for j in range(offset, offset + size, LANES):
            store(gradient + (word * pitch + j), 0.0)
    for row in range(rows):
        words = states.values + row * states.pitch
        bits = nonzero_bits(words, count)
        while bits:
            word, bits = lowest_bit(bits), bits & (bits - 1)
            times, out = vector(words[word]), gradient + word * pitch
            for j in range(offset, offset + size, LANES):
                grad = load(strips.values + in_strips(strips.pitch, width, first + row, j))
                store(out + j, load(out + j) + times * grad)
