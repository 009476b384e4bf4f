"""What a network's outputs mean, and how far they are from the targets."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor, nn


@dataclass
class Head(ABC):
    """The meaning of `size` outputs, which are shaped [..., rows, size]."""

    size: int

    def smoothed(self, share: float) -> "Head":
        """The head to train with under `label_smoothing`."""
        return self

    @abstractmethod
    def predictions(self, outputs: Tensor) -> Tensor:
        """What users get of the outputs."""

    @abstractmethod
    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Each row's loss, as it is reported: [..., rows]."""

    @abstractmethod
    def slope(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """The gradient, with respect to its outputs, of the loss that each row is trained on."""

    @abstractmethod
    def guesses(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """The targets that the outputs stand for, and whether each is sure enough to train on."""


@dataclass
class Classes(Head):
    """A softmax under the cross-entropy. Training spreads `smoothing` of a target over all."""

    smoothing: float = 0.0

    SURE = 0.95
    """A guess is sure once its probability reaches this share of a label's target."""

    def __post_init__(self) -> None:
        self._table = torch.empty(0)

    def smoothed(self, share: float) -> Head:
        return Classes(self.size, share)

    def predictions(self, outputs: Tensor) -> Tensor:
        return outputs.double().softmax(-1)

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        # Softmax along the last axis is many times slower when that axis is short.
        return -outputs.mT.double().log_softmax(-2).gather(-2, targets.unsqueeze(-2)).squeeze(-2)

    def slope(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return outputs.mT.softmax(-2).mT - nn.functional.embedding(targets, self._targets(outputs))

    def guesses(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        certainty, classes = outputs.softmax(-1).max(-1)
        return classes, certainty > self.SURE * self._targets(outputs)[0, 0]

    def _targets(self, like: Tensor) -> Tensor:
        if not self._table.numel():
            eye = torch.eye(self.size).to(like)
            self._table = eye * (1 - self.smoothing) + self.smoothing / self.size
        return self._table
