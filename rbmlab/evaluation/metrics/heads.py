"""How well a head's outputs meet their targets, for one model or along leading axes of several."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torchmetrics.utilities import dim_zero_cat

from rbmlab.core.supervised.heads import Head, Quantities
from rbmlab.evaluation.metrics.base import Metric, weights_for

OUTPUT_SEPARATOR = "_of_"
"""Joins a metric's name to that of one class or quantity, as in `recall_of_fraud`."""
ERRORS = ("loss", "rmse", "mae")
"""The metrics here of which less is better, and so also of their parts."""


class HeadMetrics(Metric):
    """`names` are those of the head's outputs. A metric that the rows leave undefined is NaN."""

    OVERALL: tuple[str, ...]
    """The metrics of the whole, the usual one first."""
    PER_OUTPUT: tuple[str, ...]
    """Those that each output has."""

    def __init__(self, head: Head, names: Sequence[str]) -> None:
        super().__init__()
        self.head, self.names = head, names

    @property
    def reported(self) -> list[str]:
        return [
            *self.OVERALL,
            *(kind + OUTPUT_SEPARATOR + name for name in self.names for kind in self.PER_OUTPUT),
        ]

    def _by_output(self, **values: Tensor) -> dict[str, Tensor]:
        return {
            kind + OUTPUT_SEPARATOR + name: values[kind][..., output]
            for output, name in enumerate(self.names)
            for kind in self.PER_OUTPUT
        }


class Classification(HeadMetrics):
    """Over the rows that have a label, with scikit-learn's definitions.

    A label past the last class is one that training never saw: an error, with no loss.
    `top_class_share` is the share of rows given the class that is predicted most. `roc_auc` needs
    every row's scores, and so is left out unless they are `ranked`.
    """

    OVERALL = ("accuracy", "loss", "balanced_accuracy", "f1_macro", "roc_auc")
    PER_OUTPUT = ("precision", "recall")

    counts: Tensor
    loss: Tensor
    scores: list[Tensor]
    labels: list[Tensor]
    weights: list[Tensor]

    def __init__(
        self, head: Head, names: Sequence[str], *stack_shape: int, ranked: bool = True
    ) -> None:
        super().__init__(head, names)
        self.ranked = ranked
        self.add_sum("counts", 3, *stack_shape, head.size + 1)  # true, predicted, and both
        self.add_sum("loss", *stack_shape, 2)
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
            **({"roc_auc": self._roc_areas().nanmean(-1)} if self.ranked else {}),
            **self._by_output(precision=both / predicted.clamp(min=1e-300), recall=recall),
        }

    def _roc_areas(self) -> Tensor:
        """For each class, how often one of its rows outscores another row. A tie counts half."""
        scores = dim_zero_cat(self.scores).movedim(0, -1).contiguous()
        labels = dim_zero_cat(self.labels).movedim(0, -1).unsqueeze(-2)
        weights = dim_zero_cat(self.weights).movedim(0, -1).unsqueeze(-2)
        in_class = labels == torch.arange(self.head.size, device=labels.device)[:, None]
        positives, negatives = in_class * weights, (~in_class & (labels >= 0)) * weights
        ranked, order = scores.sort()
        cumulative = torch.nn.functional.pad(negatives.gather(-1, order).cumsum(-1), (1, 0))
        below = cumulative.gather(-1, torch.searchsorted(ranked, scores))
        not_above = cumulative.gather(-1, torch.searchsorted(ranked, scores, right=True))
        pairs = 2 * positives.sum(-1) * negatives.sum(-1)
        return ((below + not_above) * positives).sum(-1) / pairs


class Regression(HeadMetrics):
    """Each target's R², RMSE and MAE in its units, over the rows that have it, and their means.

    `loss` is the mean squared error of the standardised targets.
    """

    OVERALL = ("r2", "rmse", "mae", "loss")
    PER_OUTPUT = ("r2", "rmse", "mae")

    head: Quantities
    sums: Tensor
    loss: Tensor

    def __init__(self, head: Quantities, names: Sequence[str]) -> None:
        super().__init__(head, names if len(names) > 1 else ())
        self.add_sum("sums", 5, head.size)
        self.add_sum("loss", 2)

    def update(self, outputs: Tensor, targets: Tensor, weights: Tensor | None = None) -> None:
        known, targets = ~targets.isnan(), targets.double()
        errors, rows = outputs - targets, known.any(-1)
        weights = weights_for(rows.shape, weights, outputs)
        parts = known.double(), targets, targets.square(), errors.square(), errors.abs()
        self.sums += weights @ torch.stack(parts).where(known, 0)
        losses = self.head.losses(outputs, targets).where(rows, 0)
        self.loss += torch.stack([losses, rows]) @ weights

    def compute(self) -> dict[str, Tensor]:
        mean, square, squared_error, error = self.sums[1:] / self.sums[0]
        variance, scale = square - mean.square(), self.head.scale.to(mean.device)
        r2 = (1 - squared_error / variance).where(variance > 1e-12 * square, torch.nan)
        by_target = {"r2": r2, "rmse": squared_error.sqrt() * scale, "mae": error * scale}
        means = {name: values.nanmean() for name, values in by_target.items()}
        return means | {"loss": self.loss[0] / self.loss[1]} | self._by_output(**by_target)
