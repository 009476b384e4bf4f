"""Which sites of a family touch, judged by the strength of their couplings."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from rbmlab.errors import require
from rbmlab.io.examples import Array
from rbmlab.memory import require_memory
from rbmlab.modalities.sequences.encoder import alignment_in
from rbmlab.modalities.sequences.wild_type import GAP, WildType
from rbmlab.model.couplings import coupling_rows
from rbmlab.model.model import Model
from rbmlab.progress import track
from rbmlab.warnings import warn


def _by_site(model: Model) -> Iterator[Tensor]:
    """For each site, its couplings: [its letters, sites, letters]."""
    encoder = alignment_in(model.schema)
    rows = coupling_rows(model, [len(encoder.letters)] * encoder.length)
    for site, part in enumerate(track(rows, "Reading couplings", encoder.length)):
        yield encoder.by_site(part).index_fill_(1, torch.tensor(site), 0)


def _zero_sum(blocks: Tensor) -> Tensor:
    blocks = blocks - blocks.mean(0)
    return blocks - blocks.mean(2, keepdim=True)


def site_couplings(model: Model) -> Tensor:
    """[sites, sites, letters, letters], in the zero-sum gauge."""
    return torch.stack([_zero_sum(blocks).transpose(0, 1) for blocks in _by_site(model)])


def contact_scores(model: Model) -> Tensor:
    """The norm of each pair's couplings without the gap, less the average product correction."""
    encoder = alignment_in(model.schema)
    require(model.usage, "This checkpoint was saved before any training.")
    require(encoder.length > 1, "A single site has no contacts.")
    require_memory(encoder.length, encoder.length, 64, "Contacts need a shorter alignment.")
    kept = torch.tensor([letter != GAP for letter in encoder.letters])
    norms = torch.stack([_zero_sum(b)[kept][..., kept].norm(dim=(0, 2)) for b in _by_site(model)])
    totals = norms.sum(0)
    expected = totals.outer(totals) / totals.sum().clamp(min=1e-30) * len(norms) / (len(norms) - 1)
    return (norms - expected).fill_diagonal_(0)


def ranked_pairs(scores: Array, apart: int, wild: WildType | None) -> pd.DataFrame:
    """The pairs of sites, from 1, that are at least that far apart, best first."""
    require(0 < apart < len(scores), f"apart must be from 1 to {len(scores) - 1}, not {apart}.")
    first, second = np.triu_indices(len(scores), apart)
    numbers = pd.array(wild.numbers if wild else [None] * len(scores), dtype="Int64")
    table = pd.DataFrame({"i": first + 1, "j": second + 1, "score": scores[first, second]})
    table = table.assign(residue_i=numbers[first], residue_j=numbers[second])
    return table.sort_values("score", ascending=False, kind="stable", ignore_index=True)


def contacts(model: Model, apart: int, wild: WildType | None) -> pd.DataFrame:
    if wild and wild.why_unnumbered:
        warn(wild.why_unnumbered)
    return ranked_pairs(contact_scores(model).numpy(), apart, wild)
