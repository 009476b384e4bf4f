"""A Gaussian RBM whose hidden layer is one categorical unit, and whose visible units are coupled.

That is a mixture of Gaussians with one precision P. With the hidden unit at its likeliest state, a
row's energy is half of q = min_k (x - centre_k)' P (x - centre_k). Since all states share P, and
the farthest rows are left out of each fit, a few anomalies among the rows gain no state of their
own, nor a wide one that would excuse them.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from rbmlab.io.examples import Array

ROUNDS, TRIMMED = 3, 0.05
RIDGE, RIDGE_FOR_FEW = 0.05, 1.0
"""In units of the mean variance about the centres. The second counts by the columns per row."""
LEAST_VARIANCE = 1e-3


@dataclass
class Mixture:
    centres: Array
    precision: Array

    @classmethod
    def fit(cls, rows: Array, people: Array, size: int, fewest: int) -> Self:
        """By hard EM from the first `size` rows. No centre is of under `fewest` people."""
        width = rows.shape[1]
        self = cls(rows[:size], np.eye(width))
        for _ in range(ROUNDS):
            distances = self._distances(rows)
            nearest, least = distances.argmin(1), distances.min(1)
            kept = least <= np.quantile(least, 1 - TRIMMED)
            counts = np.bincount(np.unique((people * size + nearest)[kept]) % size, minlength=size)
            if not (kept := kept & (counts[nearest] >= fewest)).any():
                kept, nearest = ~kept, 0 * nearest
            states, owners = np.unique(nearest[kept], return_inverse=True)
            members = np.eye(len(states))[owners]
            centres = members.T @ rows[kept] / members.sum(0)[:, None]
            errors = rows[kept] - centres[owners]
            covariance = errors.T @ errors / len(errors)
            ridge = (
                RIDGE + RIDGE_FOR_FEW * width / len(errors)
            ) * covariance.trace() / width + LEAST_VARIANCE
            self = cls(centres, np.linalg.inv(covariance + ridge * np.eye(width)))
        return self

    def _distances(self, rows: Array) -> Array:
        fields = self.centres @ self.precision
        own = ((rows @ self.precision) * rows).sum(1, keepdims=True)
        return np.asarray(own - 2 * rows @ fields.T + (fields * self.centres).sum(1))

    def distances(self, rows: Array) -> Array:
        """q of each row. A missing value is where it makes q least, as if it were summed out."""
        is_gap, rows = np.isnan(rows), np.nan_to_num(rows)
        distances, counts = self._distances(rows), is_gap.sum(1)
        for count in np.unique(counts[counts > 0]):
            at = np.flatnonzero(counts == count)
            gaps = is_gap[at].nonzero()[1].reshape(len(at), count)
            grads = np.take_along_axis(rows[at] @ self.precision, gaps, 1)[..., None]
            grads = grads - (self.precision @ self.centres.T)[gaps]
            covariances = np.linalg.inv(self.precision[gaps[..., None], gaps[:, None]])
            distances[at] -= (grads * (covariances @ grads)).sum(1)
        return np.asarray(distances.min(1).clip(min=0))
