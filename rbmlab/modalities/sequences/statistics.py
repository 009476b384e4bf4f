"""The frequencies of letters at one site and at two, for comparing samples with real sequences."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rbmlab.io.examples import Array

MOST_SITES = 150
"""Pairs are taken among this many sites at most, evenly spaced."""
ROWS_AT_ONCE = 2000


class SiteStatistics(NamedTuple):
    single: Tensor
    """f_i(a), for every site and letter."""
    connected: Tensor
    """f_ij(a, b) - f_i(a) f_j(b), for every pair of letters at two different sites."""


def site_statistics(codes: Array, letters: int, weights: Array | None = None) -> SiteStatistics:
    """Of sequences given as their letters' places in the alphabet, [sequences, sites]."""
    shares = np.ones(len(codes)) if weights is None else weights
    shares = shares / shares.sum()
    single = torch.tensor(np.stack([np.bincount(site, shares, letters) for site in codes.T]))
    sites = np.linspace(0, len(single) - 1, min(len(single), MOST_SITES)).round().astype(int)
    means, pairs = single[sites].flatten().float(), torch.zeros(2 * [len(sites) * letters])
    chunks = torch.tensor(codes[:, sites]).split(ROWS_AT_ONCE)
    for chunk, chunk_shares in zip(chunks, torch.tensor(shares).split(ROWS_AT_ONCE), strict=True):
        centred = torch.eye(letters)[chunk.long()].flatten(1) - means
        pairs.addmm_(centred.mT, chunk_shares.float()[:, None] * centred)
    site_of_unit = torch.arange(len(sites)).repeat_interleave(letters)
    return SiteStatistics(single.flatten(), pairs[site_of_unit[:, None] < site_of_unit])


def pearson(first: Tensor, second: Tensor) -> float:
    return torch.cosine_similarity(first - first.mean(), second - second.mean(), dim=0).item()
