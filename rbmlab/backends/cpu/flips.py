"""The kernel of Gibbs steps in a pairwise machine whose units all have two values.

Its visible and hidden units are one state s, with one symmetric matrix M. Each chain keeps its
fields c + s M, and adds a row of M when a unit flips. Units that are tightly bound, such as copies
or a one-hot group, could never flip singly, so they also get the chance to flip together.
"""

from rbmlab.backends.cpu.intrinsics import Floats, inlined, kernel, separate, stack_array
from rbmlab.backends.cpu.noise import fold_in, uniform
from rbmlab.backends.cpu.records import Call, Flips
from rbmlab.backends.cpu.threads import place_of, share
from rbmlab.backends.cpu.vectors import LANES, load, log, store, total, vector


@inlined
def _set(job: Flips, unit: int, value: float, state: Floats, fields: Floats) -> None:
    pitch, visible = job.pitch, job.visible
    row, change = job.matrix + unit * pitch, vector(value - state[unit])
    state[unit] = value
    for j in range(0, pitch if unit < visible else visible, LANES):
        store(fields + j, load(fields + j) + change * load(row + j))


@kernel
def _logistic_noise(key: int, count: int, noise: Floats) -> None:
    """A log-odds lies above such a draw with the probability that it stands for."""
    for j in range(0, count, LANES):
        draws = uniform(key, j)
        store(noise + j, log(draws / (vector(1.0) - draws)))


@kernel
def _draw_units(
    job: Flips, first: int, stop: int, beta: float, state: Floats, fields: Floats, noise: Floats
) -> None:
    lows, highs, base = job.lows, job.highs, job.base
    for unit in range(first, stop):
        low, high = lows[unit], highs[unit]
        is_high = (high - low) * (base[unit] + beta * fields[unit]) > noise[unit]
        value = high if is_high else low
        if value != state[unit]:
            _set(job, unit, value, state, fields)


@kernel
def _flip_sets(
    job: Flips, first: int, stop: int, beta: float, state: Floats, fields: Floats, noise: Floats
) -> None:
    lows, highs, base, starts, members = job.lows, job.highs, job.base, job.starts, job.members
    matrix, pitch, changes = job.matrix, job.pitch, stack_array(job.visible)
    for move in range(first, stop):
        units, count, log_odds = members + starts[move], starts[move + 1] - starts[move], 0.0
        for n in range(count):
            unit = units[n]
            field, row = fields[unit], matrix + unit * pitch
            for m in range(n):
                field += row[units[m]] * changes[m]
            changes[n] = lows[unit] + highs[unit] - state[unit] - state[unit]
            log_odds += changes[n] * (base[unit] + beta * field)
        if log_odds > noise[move - first]:
            for n in range(count):
                unit = units[n]
                _set(job, unit, lows[unit] + highs[unit] - state[unit], state, fields)


@kernel
def _score(job: Flips, state: Floats, fields: Floats) -> float:
    """What β multiplies in -E: c . s + s M s / 2."""
    sums = vector(0.0)
    for j in range(0, job.pitch, LANES):
        sums = sums + load(state + j) * (load(fields + j) + load(job.bias + j))
    return total(sums) / 2


@separate
def flip(args: Call) -> None:
    """The threads share the chains."""
    job = args.flips
    visible, size, pitch = job.visible, job.size, job.pitch
    state, fields, noise = stack_array(pitch), stack_array(pitch), stack_array(pitch)
    number, threads = place_of(args)
    first, stop = share(0, job.rows, number, threads)
    for row in range(first, stop):
        values = job.states + row * visible
        for j in range(0, pitch, LANES):
            store(state + j, vector(0.0))
            store(fields + j, load(job.bias + j))
        for unit in range(visible):
            if values[unit] != 0:
                _set(job, unit, values[unit], state, fields)
        for step in range(args.first, args.stop):
            key, last_beta, beta = (
                fold_in(job.keys[step], row),
                job.betas[step],
                job.betas[step + 1],
            )
            _logistic_noise(key, size, noise)
            _draw_units(job, visible, size, last_beta, state, fields, noise)
            if beta != last_beta:
                job.log_weights[row] += (beta - last_beta) * _score(job, state, fields)
            _draw_units(job, 0, visible, beta, state, fields, noise)
            for top in range(0, job.moves, pitch):
                count = min(pitch, job.moves - top)
                _logistic_noise(fold_in(key, top), count, noise)
                _flip_sets(job, top, top + count, beta, state, fields, noise)
        for unit in range(visible):
            values[unit] = state[unit]
