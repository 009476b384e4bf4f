"""Which sites of a family touch, judged by the strength of their couplings."""

from collections.abc import Callable, Iterable

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from rbmlab.core.semirestricted import SemiRestricted
from rbmlab.errors import require
from rbmlab.io.examples import Array
from rbmlab.memory import require_memory
from rbmlab.modalities.sequences.encoder import ALPHABETS, SITES, alignment_in
from rbmlab.modalities.sequences.wild_type import GAP, WildType
from rbmlab.model.model import Model
from rbmlab.progress import track
from rbmlab.warnings import warn

WHITENING, SAMPLED_SITES = 0.3, 64
PATCH_WEIGHT, PATCH_WIDTH, PATCH_APART = 2, 1.5, 4


def _zero_sum(letters: str, kept: str) -> Tensor:
    """[kept, letters]: what picks some letters' values, and subtracts their mean."""
    picks = torch.eye(len(letters))[[*map(letters.index, kept)]]
    return picks - picks.mean(0)


def _reader(model: Model, basis: Tensor) -> Callable[[int, int], Tensor]:
    """What gives a site's couplings with the sites from some one on, in a basis of the letters.

    They are [basis, sites, basis]. To second order, hidden units couple the letters a and b by
    sum_j W_aj W_bj Var(h_j | v).
    """
    encoder, rbm = alignment_in(model.schema), model.machine.rbm_for("Reading couplings")
    require(model.usage, "This checkpoint was saved before any training.")
    groups = rbm.hidden.states(rbm.hidden_size)
    is_one_hot = groups and len(groups) != rbm.hidden_size
    require(not is_one_hot, "Couplings need hidden units that are not one-hot.")
    size, weight = len(encoder.letters), rbm.blocks[SITES].weight.detach().cpu().float()
    weight = weight * model.usage["variance"].to(weight).clamp(min=0).sqrt()
    weight = basis @ weight.unflatten(0, (encoder.length, size))

    def of(site: int, start: int) -> Tensor:
        blocks: Tensor = weight[site] @ weight[start:].flatten(0, 1).mT
        blocks = blocks.unflatten(1, (-1, len(basis)))
        if isinstance(rbm, SemiRestricted):
            rows = rbm.couplings.detach()[site * size : (site + 1) * size, start * size :]
            blocks += (basis @ rows.to(basis)).unflatten(1, (-1, size)) @ basis.mT
        blocks[:, site - start] = 0
        return blocks

    return of


def site_couplings(model: Model) -> Tensor:
    """[sites, sites, letters, letters], in the zero-sum gauge."""
    encoder = alignment_in(model.schema)
    of = _reader(model, _zero_sum(encoder.letters, encoder.letters))
    blocks = torch.stack([of(site, 0).transpose(0, 1) for site in range(encoder.length)])
    return blocks.add(blocks.permute(1, 0, 3, 2)).div_(2)  # symmetric to the last bit


def _whitening(blocks: Iterable[Tensor]) -> Tensor:
    """A negative power of the letters' correlation in some couplings.

    A family's history couples whole classes of letters at once, as it does not single pairs.
    """
    products = sum(part.flatten(0, 1).mT @ part.flatten(0, 1) for part in blocks)
    assert isinstance(products, Tensor)
    scale = products.diagonal().clamp(min=1e-30).rsqrt()
    values, vectors = torch.linalg.eigh(products * scale.outer(scale) + 0.05)
    whitening: Tensor = vectors * values.clamp(min=0.01) ** -WHITENING @ vectors.mT
    return whitening - whitening.mean(0)


def _support(scores: Tensor) -> Tensor:
    """The mean score around each pair. Where two residues touch, their neighbours tend to."""
    from scipy.ndimage import gaussian_filter

    distant = scores.triu(PATCH_APART).clamp(min=0)
    return torch.from_numpy(gaussian_filter(distant + distant.mT, PATCH_WIDTH, mode="constant"))


def contact_scores(model: Model) -> Tensor:
    """The norm of each pair's whitened couplings without the gap, less the average product.

    Sites count less the more gaps they have, since those are the ones that are aligned wrongly.
    """
    encoder = alignment_in(model.schema)
    require((sites := encoder.length) > 1, "A single site has no contacts.")
    require_memory(sites, sites, 64, "Contacts need a shorter alignment.")
    residues = _zero_sum(encoder.letters, encoder.letters.replace(GAP, ""))
    plain = _reader(model, residues)
    whitening = _whitening(plain(site, 0) for site in range(0, sites, 1 + sites // SAMPLED_SITES))
    whitened, norms = _reader(model, whitening @ residues), torch.zeros(sites, sites)
    for site in track(range(sites), "Finding contacts"):
        norms[site, site:] = whitened(site, site).square_().sum(0).sum(1).sqrt()
    norms = norms + norms.mT
    totals = norms.sum(0)
    expected = totals.outer(totals) / totals.sum().clamp(min=1e-30) * sites / (sites - 1)
    rates = encoder.by_site(model.machine.blocks[SITES].base_field.cpu()).softmax(-1)
    filled = rates[:, [letter != GAP for letter in encoder.letters]].sum(1).square()
    scores = (norms - expected) * filled.outer(filled)
    if encoder.letters == ALPHABETS["protein"]:
        scores += PATCH_WEIGHT * _support(scores)
    return scores.fill_diagonal_(0)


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
