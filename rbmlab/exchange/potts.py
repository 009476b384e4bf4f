"""adabmDCA's parameters: lines `J i j a b value` and `h i a value`, with the sites from 0.

The states are letters or, in older files, numbers. What has no line is 0.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations, product
from pathlib import Path

import numpy as np
import pandas as pd

from rbmlab.errors import require, some
from rbmlab.exchange.parameters import Parameters
from rbmlab.exchange.records import numbers_in, places_in, records_in, write_text
from rbmlab.io.examples import Array
from rbmlab.io.text import pieces_of
from rbmlab.memory import require_memory
from rbmlab.modalities.sequences.encoder import ALPHABETS
from rbmlab.progress import track


def read(path: Path) -> Parameters:
    symbols: dict[str, int] = {}
    fields, pairs = [], []

    def states_in(cells: Array) -> Array:
        codes, distinct = pd.factorize(cells.ravel())
        numbers = np.array([symbols.setdefault(symbol, len(symbols)) for symbol in distinct], int)
        return np.asarray(numbers[codes], np.int32).reshape(cells.shape)

    for piece in pieces_of(path, None):
        records = records_in(piece, 6, shortest=4)
        is_field, is_pair = records[:, 0] == "h", records[:, 0] == "J"
        is_sound = (is_field & (records[:, 4] == "")) | (is_pair & (records[:, 5] != ""))
        faulty = [" ".join(record).strip() for record in records[~is_sound][:1]]
        require(not faulty, f"{some(faulty)} is neither `J i j a b value` nor `h i a value`.")
        h, J = records[is_field], records[is_pair]
        fields.append((places_in(h[:, 1]), states_in(h[:, 2]), numbers_in(h[:, 3])))
        pairs.append((places_in(J[:, 1:3]), states_in(J[:, 3:5]), numbers_in(J[:, 5])))
    sites, states, biases = map(np.concatenate, zip(*fields, strict=True))
    pair_sites, pair_states, values = map(np.concatenate, zip(*pairs, strict=True))
    require(len(sites), "It has no line `h i a value`. Those come last, so it may be cut short.")
    letters, order = _states_of([*symbols])
    count = len(letters) if letters else int(order.max()) + 1
    size = count * (1 + int(max(sites.max(), pair_sites.max(initial=0))))
    require_memory(size, size, 16, "A Potts model holds a coupling for every pair.")
    units = count * sites + order[states]
    rows, columns = (count * pair_sites + order[pair_states]).T
    require(
        pd.Index(units).is_unique and pd.Index(rows * size + columns).is_unique,
        "It gives one of its parameters twice.",
    )
    bias, couplings = np.zeros(size, np.float32), np.zeros((size, size), np.float32)
    bias[units], couplings[rows, columns] = biases, 2 * values
    parameters = replace(Parameters.without_hidden(bias, couplings), states=count, letters=letters)
    return parameters.with_symmetric_couplings()


def _states_of(symbols: list[str]) -> tuple[str | None, Array]:
    """Any letters, and each symbol's place among the states."""
    if all(symbol.isdecimal() for symbol in symbols):
        return None, places_in(np.array(symbols))
    require(
        all(len(symbol) == 1 for symbol in symbols),
        f"Its states must be single letters or numbers, not {some(symbols)}.",
    )
    known = (letters for letters in ALPHABETS.values() if {*letters} == {*symbols})
    letters = next(known, "".join(symbols))
    return letters, np.array([letters.index(symbol) for symbol in symbols])


def write(parameters: Parameters, path: Path) -> None:
    require(
        parameters.states and not len(parameters.hidden_bias),
        "The format potts needs a Potts model without hidden units, as sequences/potts trains it.",
    )
    write_text(_lines_of(parameters.with_gap_first()), path)


def _lines_of(parameters: Parameters) -> Iterator[str]:
    assert parameters.couplings is not None
    sites, states = parameters.sites, parameters.letters or range(parameters.states)
    couplings = parameters.couplings.reshape(sites, len(states), sites, len(states))
    names = [f"{a} {b}" for a, b in product(states, repeat=2)]
    for i, j in track(combinations(range(sites), 2), "Writing", sites * (sites - 1) // 2):
        start, values = f"J {i} {j}", zip(names, couplings[i, :, j].ravel().tolist(), strict=True)
        yield "".join([f"{start} {name} {value:.9g}\n" for name, value in values])
    for (i, a), value in zip(product(range(sites), states), parameters.visible_bias, strict=True):
        yield f"h {i} {a} {value:.9g}\n"
