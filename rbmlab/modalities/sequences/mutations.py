"""What mutations of a wild type do to log p, under the model and under independent sites."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from rbmlab.core.semirestricted import SemiRestricted
from rbmlab.errors import RbmlabError, require
from rbmlab.io.examples import Array, Expected, FileOptions
from rbmlab.io.formats import errors_naming, read_source
from rbmlab.io.names import match_names
from rbmlab.modalities.sequences.encoder import SITES, AlignmentEncoder, alignment_in
from rbmlab.modalities.sequences.wild_type import GAP, WildType
from rbmlab.model.model import Model
from rbmlab.warnings import warn, warn_of

MUTANT, SCORES = "mutant", ["effect", "independent"]
VALUES_AT_ONCE = 2**21
_CHANGE = re.compile(r"([A-Z])(\d{1,12})([A-Z*-])")

Mutant = Sequence[tuple[int, str]]
"""Sites from 0, each with its new letter."""


def substitutions(model: Model, wild: WildType) -> pd.DataFrame:
    """Every change of one site to another residue."""
    residues, numbers = alignment_in(model.schema).letters.replace(GAP, ""), wild.numbers
    if wild.why_unnumbered:
        warn(wild.why_unnumbered)
    changes = [
        (site, old, new) for site, old in enumerate(wild.aligned) for new in residues if new != old
    ]
    table = pd.DataFrame(changes, columns=["position", "from", "to"])
    names = [None if numbers[at] is None else f"{a}{numbers[at]}{b}" for at, a, b in changes]
    effects = _effects(model, wild, [[(site, new)] for site, _, new in changes])
    return table.assign(
        position=table.position + 1,
        effect=effects[:, 0],
        mutant=pd.array(names, dtype="str"),
        independent=effects[:, 1],
    )


def read_scan(source: Any, options: FileOptions) -> pd.DataFrame:
    """A file or a frame with the column `mutant`, or a list of mutants."""
    if isinstance(source, list | tuple | pd.Series | np.ndarray):
        source = pd.DataFrame({MUTANT: source})
    with errors_naming(source, "--"):
        table = read_source(source, options, Expected(names=[MUTANT])).inputs
        columns = match_names(getattr(table, "columns", ()), [MUTANT])
        require(columns, f"It needs a column `{MUTANT}`, with cells such as A24G or A24G:K30R.")
        for name in SCORES:
            require(
                name not in table.columns,
                f"It has a column `{name}`, which the scores would replace. Rename it.",
            )
    return source if isinstance(source, pd.DataFrame) else table


def scored(model: Model, wild: WildType, scan: pd.DataFrame) -> pd.DataFrame:
    """The scan with its scores, which are empty for a mutant that the model cannot express."""
    encoder, cells = alignment_in(model.schema), scan[match_names(scan.columns, [MUTANT])[MUTANT]]
    mutants = [None if pd.isna(cell) else _parsed(str(cell), wild, encoder) for cell in cells]
    is_scored = np.array([mutant is not None for mutant in mutants], bool)
    effects = np.full((len(scan), len(SCORES)), np.nan)
    effects[is_scored] = _effects(model, wild, [m for m in mutants if m is not None])
    if len(left_out := cells[~is_scored].dropna()):
        text = "{count} outside the modelled sites or the alphabet, without a score: {examples}."
        warn_of(len(left_out), ("mutant is", "mutants are"), text, [*left_out[:10]])
    return scan.assign(**dict(zip(SCORES, effects.T, strict=True)))


def _parsed(text: str, wild: WildType, encoder: AlignmentEncoder) -> Mutant | None:
    parts = re.findall(r"[^\s:,;+/]+", text.upper())
    if parts in ([], ["WT"]):
        return [] if parts else None
    changes = {}
    for part in parts:
        match = _CHANGE.fullmatch(part.translate(encoder.synonyms))
        if not match:
            raise RbmlabError(f"{text[:80]!r} is no mutant. Write them as A24G or A24G:K30R.")
        require(int(match[2]) not in changes, f"{text[:80]!r} changes one residue twice.")
        changes[int(match[2])] = wild.site_of(match[1], int(match[2]), part), match[3]
    known = [(at, new) for at, new in changes.values() if at is not None and new in encoder.letters]
    return known if len(known) == len(changes) else None


@torch.no_grad()
def _effects(model: Model, wild: WildType, mutants: Sequence[Mutant]) -> Array:
    """[mutants, `SCORES`]. A change of -F needs only the units that are switched on and off."""
    encoder, machine = alignment_in(model.schema), model.in_float64().machine
    rbm, size = machine.rbm_for("Scoring mutations"), len(encoder.letters)
    block, [sequence] = rbm.blocks[SITES], encoder.completed([wild.aligned], likeliest=True)
    row = model.encode([sequence]).dense()[SITES].to(rbm.bias)
    hidden_field = rbm.phase({SITES: row}).field
    [field] = rbm.fields_at({SITES: row}, torch.zeros_like(hidden_field))[SITES]

    def of(units: Tensor) -> Tensor:
        """From the units that go off and on, by turns: [mutants, 2 x changes]."""
        signs = row.new_tensor([-1, 1]).repeat(units.shape[1] // 2)
        moved = hidden_field + signs @ block.weight[units]
        effect = rbm.hidden.log_partition(moved) - rbm.hidden.log_partition(hidden_field)
        if isinstance(rbm, SemiRestricted):
            effect += rbm.couplings[units[:, :, None], units[:, None]] @ signs @ signs / 2
        return torch.stack([effect + field[units] @ signs, block.base_field[units] @ signs], 1)

    effects, by_count = np.zeros((len(mutants), len(SCORES))), defaultdict(list)
    for number, mutant in enumerate(mutants):
        by_count[len(mutant)].append(number)
    by_count.pop(0, None)
    for count, numbers in by_count.items():
        units = [
            [
                at * size + encoder.letters.index(x)
                for at, new in mutants[n]
                for x in (sequence[at], new)
            ]
            for n in numbers
        ]
        at_once = max(1, VALUES_AT_ONCE // (2 * count * (2 * count + rbm.hidden_size)))
        chunks = torch.tensor(units, device=row.device).split(at_once)
        effects[numbers] = torch.cat([*map(of, chunks)]).cpu().numpy()
    return effects.round(6)
