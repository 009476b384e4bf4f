"""How like real rows some samples are. Rows are matrices, with NaN for a missing cell."""

from collections.abc import Sequence
from itertools import starmap
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import pairwise_distances_argmin_min, roc_auc_score
from sklearn.model_selection import StratifiedKFold, cross_val_predict

from rbmlab.io.examples import Array

FOLDS = 3
MOST_COLUMNS, COMPONENTS = 256, 50
"""Wider rows, unless cells are missing, reach the classifier as principal components."""


def detection_auc(real: Array, samples: Array) -> float:
    """The cross-validated ROC AUC with which boosting tells samples from real rows."""
    rows, is_real = np.vstack([real, samples]), np.arange(len(real) + len(samples)) < len(real)
    if rows.shape[1] > MOST_COLUMNS and not np.isnan(rows).any():
        rows = np.vstack(components(real, samples, COMPONENTS, on_both=True))
    rows = np.where(
        np.isnan(rows), np.nan_to_num(np.fmin.reduce(rows) - 1), rows
    )  # the lowest value
    folds = StratifiedKFold(FOLDS, shuffle=True, random_state=0)
    boosting = HistGradientBoostingClassifier(
        min_samples_leaf=min(20, len(rows) // 10), early_stopping=False, random_state=0
    )
    scores = cross_val_predict(boosting, rows, is_real, cv=folds, method="decision_function")
    return float(roc_auc_score(is_real, scores))


def components(real: Array, samples: Array, count: int, on_both: bool = False) -> list[Array]:
    """Both sets along the real rows' first principal components, or along those of both."""
    basis = np.vstack([real, samples]) if on_both else real
    with np.errstate(invalid="ignore"):  # rows that are all alike have no variance to explain
        pca = PCA(min(count, *basis.shape), random_state=0).fit(basis)
    return [pca.transform(rows) for rows in (real, samples)]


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
    distances = (pairwise_distances_argmin_min(rows, train)[1] for rows in (real, samples))
    return Nearness(*(nearest.round(5) for nearest in distances))


def as_points(tables: Sequence[pd.DataFrame], categories: dict[str, int]) -> list[Array]:
    """Tables with categories one-hot, and numbers standardised as in the first.

    Another category lies as far away as a number that differs by one standard deviation. A missing
    cell takes the first table's mean.
    """

    def encoded(name: Any, cells: pd.Series) -> pd.Series | pd.DataFrame:
        cells = cells.reset_index(drop=True)
        if name not in categories:
            return cells / (tables[0][name].std() or 1)
        one_hot = np.equal.outer(cells.to_numpy(), range(categories[name]))
        return pd.DataFrame(one_hot / 2**0.5).mask(cells.isna())

    points = [
        pd.concat(starmap(encoded, table.items()), axis=1, ignore_index=True) for table in tables
    ]
    return [(table - points[0].mean()).fillna(0).to_numpy() for table in points]


def correlations(real: Array, samples: Array, owners: Array) -> tuple[Array, Array, Array]:
    """For each pair of values from different columns: their columns, and both correlations."""
    first, second = np.triu_indices(len(owners), 1)
    with np.errstate(invalid="ignore", divide="ignore"):
        wanted = np.atleast_2d(np.corrcoef(real.T))[first, second]
        drawn = np.atleast_2d(np.corrcoef(samples.T))[first, second]
    kept = (owners[first] != owners[second]) & np.isfinite(wanted)
    pairs = np.stack([owners[first], owners[second]], 1)
    return pairs[kept], wanted[kept], np.nan_to_num(drawn[kept])
