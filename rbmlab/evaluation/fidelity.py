"""How like real rows some samples are. Rows are matrices of numbers, with NaN for a gap."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import pairwise_distances_argmin_min, roc_auc_score
from sklearn.model_selection import StratifiedKFold, cross_val_predict

from rbmlab.io.examples import Array

FOLDS = 5
MOST_COLUMNS, COMPONENTS = 256, 50
"""Wider rows, unless they have gaps, reach the classifier as principal components."""


def separability(real: Array, samples: Array) -> float:
    """The cross-validated ROC AUC with which boosting tells samples from real rows."""
    rows, is_real = np.vstack([real, samples]), np.arange(len(real) + len(samples)) < len(real)
    if rows.shape[1] > MOST_COLUMNS and not np.isnan(rows).any():
        rows = np.vstack(components(real, samples, COMPONENTS, on_both=True))
    rows = rows[:, ~np.isnan(rows).all(0)]
    folds = StratifiedKFold(FOLDS, shuffle=True, random_state=0)
    judge = HistGradientBoostingClassifier(max_iter=50, min_samples_leaf=10, random_state=0)
    found = cross_val_predict(judge, rows, is_real, cv=folds, method="decision_function")
    return float(roc_auc_score(is_real, found))


def components(real: Array, samples: Array, count: int, on_both: bool = False) -> list[Array]:
    """Both sets along the real rows' first principal components, or along those of both."""
    basis = np.vstack([real, samples]) if on_both else real
    with np.errstate(invalid="ignore"):  # rows that are all alike have no variance to explain
        found = PCA(min(count, *basis.shape), random_state=0).fit(basis)
    return [found.transform(own) for own in (real, samples)]


class Nearness(NamedTuple):
    """Each row's distance from the nearest training row."""

    real: Array
    samples: Array

    @property
    def nearer(self) -> float:
        """How often a sample is the nearer of a sample and a held-out row, with ties as half."""
        is_real = np.arange(len(self.real) + len(self.samples)) < len(self.real)
        return float(roc_auc_score(is_real, np.concatenate(self)))


def nearness(train: Array, real: Array, samples: Array) -> Nearness:
    found = (pairwise_distances_argmin_min(own, train)[1] for own in (real, samples))
    return Nearness(*(own.round(5) for own in found))


def as_points(tables: Sequence[pd.DataFrame], categories: dict[str, int]) -> list[Array]:
    """Tables with categories one-hot, and numbers standardised as in the first. Gaps take its mean.

    Another category lies as far away as a number that differs by one standard deviation.
    """

    def spread(table: pd.DataFrame) -> pd.DataFrame:
        parts = [
            pd.DataFrame(np.equal.outer(cells.to_numpy(), range(categories[name])) / 2**0.5).mask(
                cells.isna().reset_index(drop=True)
            )
            if name in categories
            else cells.reset_index(drop=True) / (tables[0][name].std() or 1)
            for name, cells in table.items()
        ]
        return pd.concat(parts, axis=1, ignore_index=True)

    wide = [*map(spread, tables)]
    return [(own - wide[0].mean()).fillna(0).to_numpy() for own in wide]


def correlations(real: Array, samples: Array, owners: Array) -> tuple[Array, Array, Array]:
    """For each pair of values from different columns: their columns, and both correlations."""
    first, second = np.triu_indices(len(owners), 1)
    with np.errstate(invalid="ignore", divide="ignore"):
        found = np.stack(
            [np.atleast_2d(np.corrcoef(own.T))[first, second] for own in (real, samples)]
        )
    kept = (owners[first] != owners[second]) & np.isfinite(found[0])
    return (
        np.stack([owners[first], owners[second]], 1)[kept],
        found[0, kept],
        np.nan_to_num(found[1, kept]),
    )
