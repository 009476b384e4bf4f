"""Precision and recall of search by cosine similarity."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from rbmlab.evaluation.metrics.base import Metric, weights_for

SIMILARITIES_AT_ONCE = 2**22


class Retrieval(Metric):
    """Precision and recall at 1, 2, 4, ... when each query ranks the indexed rows.

    A row is relevant to a query of the same class. Rows and queries without a label (-1) take no
    part. Queries are ranked a few at a time, so memory does not grow with their number.
    """

    sums: Tensor
    queries: Tensor
    full_state_update = False

    def __init__(self, features: Tensor, labels: Tensor) -> None:
        super().__init__()
        self.index, self.labels = normalize(features[labels >= 0], dim=-1), labels[labels >= 0]
        self.depths = [2**power for power in range(len(self.labels).bit_length())]
        zeros = torch.zeros(2, len(self.depths), dtype=torch.float64)
        self.add_state("sums", zeros, dist_reduce_fx="sum")
        self.add_state("queries", torch.zeros((), dtype=torch.float64), dist_reduce_fx="sum")

    def update(self, features: Tensor, labels: Tensor, weights: Tensor | None = None) -> None:
        weights = weights_for(labels.shape, weights, features)[labels >= 0]
        features, labels = normalize(features[labels >= 0], dim=-1), labels[labels >= 0]
        depths = torch.tensor(self.depths, device=labels.device)
        rows = max(1, SIMILARITIES_AT_ONCE // len(self.labels))
        parts = (own.split(rows) for own in (features, labels, weights))
        for queries, classes, own in zip(*parts, strict=True):
            ranking = (queries @ self.index.T).argsort(dim=-1, descending=True, stable=True)
            found = (self.labels[ranking] == classes[:, None]).cumsum(-1)
            hits = found[:, depths - 1].double()
            self.sums += own @ torch.stack([hits / depths, hits / found[:, -1:].clamp(min=1)])
        self.queries += weights.sum()

    def compute(self) -> dict[str, Tensor]:
        return {
            f"{name}_at_{depth}": value
            for name, values in zip(["precision", "recall"], self.sums / self.queries, strict=True)
            for depth, value in zip(self.depths, values, strict=True)
        }
