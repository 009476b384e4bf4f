"""How well a head's outputs meet their targets, for one model or along leading axes of several."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torchmetrics.utilities import dim_zero_cat

from rbmlab.core.supervised.heads import Head, Quantities
from rbmlab.evaluation.metrics.base import Metric, weights_for

OF = "_of_"
"""Joins a metric's name to that of one class or quantity, as in `recall_of_fraud`."""
ERRORS = ("loss", "rmse", "mae")
"""The metrics here of which less is better, and so also of their parts."""


class HeadMetrics(Metric):
    """`names` are those of the head's outputs. A metric that the rows leave undefined is NaN."""

    OVERALL: tuple[str, ...]
    """The metrics of the whole, the usual one first."""
    EACH: tuple[str, ...]
    """Those that each output has."""
    full_state_update = False

    def __init__(self, head: Head, names: Sequence[str]) -> None:
        super().__init__()
        self.head, self.names = head, names

    @property
    def reported(self) -> list[str]:
        return [*self.OVERALL, *(kind + OF + name for name in self.names for kind in self.EACH)]

    def _add_sums(self, name: str, *shape: int) -> None:
        self.add_state(name, torch.zeros(shape, dtype=torch.float64), dist_reduce_fx="sum")

    def _each(self, **values: Tensor) -> dict[str, Tensor]:
        pairs = enumerate(self.names)
        return {kind + OF + name: values[kind][..., at] for at, name in pairs for kind in self.EACH}


class Classification(HeadMetrics):
    """Over the rows that have a label, with scikit-learn's definitions.

    A label past the last class is one that training never saw: an error, with no loss.
    `top_class_share` is the share of rows given the class that is predicted most. `roc_auc` needs
    every row's scores, and so is left out unless they are `ranked`.
    """

    OVERALL = ("accuracy", "loss", "balanced_accuracy", "f1_macro", "roc_auc")
    EACH = ("precision", "recall")

    counts: Tensor
    loss: Tensor
    scores: list[Tensor]
    labels: list[Tensor]
    weights: list[Tensor]

    def __init__(self, head: Head, names: Sequence[str], *lead: int, ranked: bool = True) -> None:
        super().__init__(head, names)
        self.ranked = ranked
        self._add_sums("counts", 3, *lead, head.size + 1)  # true, predicted, and both
        self._add_sums("loss", *lead, 2)
        for name in ("scores", "labels", "weights") if ranked else ():
            self.add_state(name, [], dist_reduce_fx="cat")

    def update(self, outputs: Tensor, labels: Tensor, weights: Tensor | None = None) -> None:
        best, known = outputs.argmax(-1), labels >= 0
        weights = weights_for(labels.shape, weights, outputs)
        seen = known & (labels < self.head.size)
        losses = self.head.losses(outputs, labels * seen).where(seen, 0)
        self.loss += torch.stack([(weights * losses).sum(-1), (weights * seen).sum(-1)], -1)
        classes = torch.stack([(labels * known).clamp(max=self.head.size), best, best])
        self.counts.scatter_add_(-1, classes, torch.stack([known, known, best == labels]) * weights)
        if self.ranked:  # with the rows first, along which ranks are joined
            self.scores.append(outputs.mT.double().log_softmax(-2).movedim(-1, 0))
            self.labels.append(labels.movedim(-1, 0))
            self.weights.append(weights.movedim(-1, 0))

    def compute(self) -> dict[str, Tensor]:
        true, predicted, both = self.counts
        rows, recall = true.sum(-1), both / true
        return {
            "accuracy": both.sum(-1) / rows,
            "loss": self.loss[..., 0] / self.loss[..., 1],
            "top_class_share": predicted.amax(-1) / rows,
            "balanced_accuracy": recall.nanmean(-1),
            "f1_macro": (2 * both / (true + predicted)).nanmean(-1),
            **({"roc_auc": self._areas().nanmean(-1)} if self.ranked else {}),
            **self._each(precision=both / predicted.clamp(min=1e-300), recall=recall),
        }

    def _areas(self) -> Tensor:
        """For each class, how often one of its rows outscores another row. A tie counts half."""
        each = self.scores, self.labels, self.weights
        scores, labels, weights = (dim_zero_cat(own).movedim(0, -1) for own in each)
        labels, weights, scores = labels.unsqueeze(-2), weights.unsqueeze(-2), scores.contiguous()
        is_own = labels == torch.arange(self.head.size, device=labels.device)[:, None]
        own, others = is_own * weights, (~is_own & (labels >= 0)) * weights
        ranked, order = scores.sort()
        below = torch.nn.functional.pad(others.gather(-1, order).cumsum(-1), (1, 0))
        beaten = (
            below.gather(-1, torch.searchsorted(ranked, scores, right=r)) for r in (False, True)
        )
        areas: Tensor = (sum(beaten) * own).sum(-1) / (2 * own.sum(-1) * others.sum(-1))
        return areas


class Regression(HeadMetrics):
    """Each target's R², RMSE and MAE in its own units, over the rows that have it, and their means.

    `loss` is the mean squared error of the standardised targets.
    """

    OVERALL = ("r2", "rmse", "mae", "loss")
    EACH = ("r2", "rmse", "mae")

    head: Quantities
    sums: Tensor
    loss: Tensor

    def __init__(self, head: Quantities, names: Sequence[str]) -> None:
        super().__init__(head, names if len(names) > 1 else ())
        self._add_sums("sums", 5, head.size)
        self._add_sums("loss", 2)

    def update(self, outputs: Tensor, targets: Tensor, weights: Tensor | None = None) -> None:
        known, targets = ~targets.isnan(), targets.double()
        errors, rows = outputs - targets, known.any(-1)
        weights = weights_for(rows.shape, weights, outputs)
        parts = known.double(), targets, targets.square(), errors.square(), errors.abs()
        self.sums += weights @ torch.stack(parts).where(known, 0)
        self.loss += (
            torch.stack([self.head.losses(outputs, targets).where(rows, 0), rows]) @ weights
        )

    def compute(self) -> dict[str, Tensor]:
        mean, square, squared_error, error = self.sums[1:] / self.sums[0]
        variance, scale = square - mean.square(), self.head.scale.to(mean.device)
        r2 = (1 - squared_error / variance).where(variance > 1e-12 * square, torch.nan)
        each = {"r2": r2, "rmse": squared_error.sqrt() * scale, "mae": error * scale}
        means = {name: own.nanmean() for name, own in each.items()}
        return means | {"loss": self.loss[0] / self.loss[1]} | self._each(**each)


def head_metrics_of(head: Head, names: Sequence[str]) -> HeadMetrics:
    return Regression(head, names) if isinstance(head, Quantities) else Classification(head, names)
