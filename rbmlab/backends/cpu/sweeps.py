"""The kernels of pairwise couplings: sums of the rows of a matrix, a panel of columns at a time.

A row of data has one unit on at each site, so its product with J is a sum of that many rows. A
panel is 64 columns of all rows, laid end to end, and stays in the cache while it is used.
"""

import math

from rbmlab.backends.cpu.intrinsics import Floats, Ints, kernel, separate, stack_array
from rbmlab.backends.cpu.noise import fold_in, uniform_scalar
from rbmlab.backends.cpu.records import Call, Sweeps
from rbmlab.backends.cpu.threads import place_of, share
from rbmlab.backends.cpu.vectors import (
    LANES,
    WIDE,
    exp,
    largest,
    load,
    load_first,
    maximum,
    only_first,
    store,
    store_first,
    total,
    vector,
)

TILE = 32
CHAINS_AT_ONCE = 256


@kernel
def _sum_rows(panel: Floats, units: Ints, values: Floats, count: int, sums: Floats) -> None:
    a = b = c = d = vector(0.0)
    for n in range(count):
        row, value = panel + WIDE * units[n], vector(values[n])
        a = a + value * load(row)
        b = b + value * load(row + LANES)
        c = c + value * load(row + 2 * LANES)
        d = d + value * load(row + 3 * LANES)
    store(sums, a)
    store(sums + LANES, b)
    store(sums + 2 * LANES, c)
    store(sums + 3 * LANES, d)


@separate
def sparse_product(args: Call) -> None:
    """The threads share the panels."""
    job, sums = args.product, stack_array(WIDE)
    number, threads = place_of(args)
    first, stop = share(0, -(-job.columns // WIDE), number, threads)
    for column in range(first * WIDE, stop * WIDE, WIDE):
        panel, left = job.panels + column * job.depth, min(WIDE, job.columns - column)
        for row in range(job.rows):
            start, target = job.starts[row], job.result + (row * job.columns + column)
            count = job.starts[row + 1] - start
            _sum_rows(panel, job.units + start, job.values + start, count, sums)
            for j in range(0, left, LANES):
                store_first(target + j, left - j, load(sums + j))


@separate
def symmetrise(args: Call) -> None:
    """Add its transpose to a square `result`."""
    size, matrix = args.product.columns, args.product.result
    number, threads = place_of(args)
    for top in range(number * TILE, size, threads * TILE):
        for left in range(top, size, TILE):
            for i in range(top, min(top + TILE, size)):
                for j in range(max(left, i), min(left + TILE, size)):
                    both = matrix[i * size + j] + matrix[j * size + i]
                    matrix[i * size + j] = matrix[j * size + i] = both


@kernel
def _draw_letter(
    external: Floats, field: Floats, beta: float, size: int, odds: Floats, noise: float
) -> int:
    top = vector(-math.inf)
    for j in range(0, size, LANES):
        score = load_first(external + j, size - j) + beta * load(field + j)
        score = only_first(size - j, score, -math.inf)
        store(odds + j, score)
        top = maximum(top, score)
    peak, sums = largest(top), vector(0.0)
    for j in range(0, size, LANES):
        value = exp(load(odds + j) - peak)
        store(odds + j, value)
        sums = sums + value
    point, letter = noise * total(sums), 0
    for j in range(size - 1):
        point -= odds[j]
        letter += point > 0
    return letter


@kernel
def _draw_site(job: Sweeps, row: int, site: int, column: int, odds: Floats, key: int) -> None:
    """The site ends in the panel at that column, whose later sites must see its change."""
    start, stop, at = job.edges[site], job.edges[site + 1], row * job.sites + site
    external, fields = job.external + row * job.external_pitch, job.fields + row * job.pitch
    noise, unit, value = uniform_scalar(fold_in(key, at)), int(start), 1.0
    if stop == start + 1:
        low, high = job.lows[site], job.highs[site]
        odds_against = math.exp((low - high) * (external[start] + job.beta * fields[start]))
        value = high if noise * (1 + odds_against) < 1 else low
    else:
        unit += _draw_letter(external + start, fields + start, job.beta, stop - start, odds, noise)
    old_unit, old_value = job.units[at], job.values[at]
    if unit != old_unit or value != old_value:
        job.units[at], job.values[at] = unit, value
        panel = job.panels + column * (job.edges[job.sites] - 1)
        for j in range(stop, column + WIDE, LANES):
            new, old = load(panel + (WIDE * unit + j)), load(panel + (WIDE * old_unit + j))
            store(fields + j, load(fields + j) + (value * new - old_value * old))


@separate
def sweep(args: Call) -> None:
    """The threads share the chains."""
    job = args.sweeps
    sites, size, odds = job.sites, job.edges[job.sites], stack_array(job.widest + LANES)
    number, threads = place_of(args)
    first, stop = share(0, job.rows, number, threads)
    for top in range(first, stop, CHAINS_AT_ONCE):
        for step in range(args.first, args.stop):
            done = 0
            for column in range(0, size, WIDE):
                panel, complete = job.panels + column * size, done
                while complete < sites and job.edges[complete + 1] <= column + WIDE:
                    complete += 1
                for row in range(top, min(top + CHAINS_AT_ONCE, stop)):
                    at, fields = row * sites, job.fields + (row * job.pitch + column)
                    _sum_rows(panel, job.units + at, job.values + at, sites, fields)
                    for site in range(done, complete):
                        if not (job.holds and job.held[at + site]):
                            _draw_site(job, row, site, column, odds, job.keys[step])
                done = complete
