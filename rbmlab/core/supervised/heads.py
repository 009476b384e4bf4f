"""What a network's outputs mean, and how far they are from the targets."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Generator, Tensor, nn

from rbmlab.core.random import normal


@dataclass
class Head(ABC):
    """The meaning of `size` outputs, which are shaped [..., rows, size].

    `aims` are targets in that same shape, which is how training takes them.
    """

    size: int

    def for_training(self, targets: Tensor, smoothing: float) -> "Head":
        """The head to train with, given the known targets and `label_smoothing`."""
        return self

    def noise(self, slope: Tensor) -> Tensor:
        """The targets' noise as each row's slope shows it, to scale a prior: [..., rows, 1]."""
        return torch.ones_like(slope[..., :1])

    @abstractmethod
    def predictions(self, outputs: Tensor) -> Tensor:
        """What users get of the outputs."""

    @abstractmethod
    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Each row's loss, as it is reported: [..., rows]."""

    @abstractmethod
    def aims(self, targets: Tensor) -> Tensor:
        """What the outputs are trained towards. Those of a row without a target mean nothing."""

    @abstractmethod
    def own_aims(self, outputs: Tensor, guessed: Tensor) -> Tensor:
        """The aims of the rows `guessed`, which take the network's prediction for their target."""

    @abstractmethod
    def slope(self, outputs: Tensor, aims: Tensor) -> Tensor:
        """The gradient, with respect to its outputs, of the loss that each row is trained on."""

    @abstractmethod
    def worsening(self, outputs: Tensor, aims: Tensor, generator: Generator) -> Tensor:
        """A direction, of any length, in which each row's outputs leave its aims fastest."""

    @abstractmethod
    def guesses(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """The aims that the outputs come nearest, and whether each is sure enough to train on."""


@dataclass
class Classes(Head):
    """A softmax under the cross-entropy. Training spreads `smoothing` of a target over all."""

    smoothing: float = 0.0
    shares: Tensor | None = None
    """Of each class among the labelled rows."""

    SURE = 0.95
    """A guess is sure once its probability reaches this share of a label's target."""
    TEMPERATURE = 0.7
    """Below 1, it sharpens the network's own aims, which moves boundaries out of crowds."""

    def __post_init__(self) -> None:
        self._table = torch.empty(0)

    def for_training(self, targets: Tensor, smoothing: float) -> Head:
        return Classes(self.size, smoothing, targets.bincount(minlength=self.size) / len(targets))

    def predictions(self, outputs: Tensor) -> Tensor:
        return outputs.double().softmax(-1)

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        # Softmax along the last axis is many times slower when that axis is short.
        return -outputs.mT.double().log_softmax(-2).gather(-2, targets.unsqueeze(-2)).squeeze(-2)

    def aims(self, targets: Tensor) -> Tensor:
        return nn.functional.embedding(targets.clamp(min=0), self._aims_by_class(targets))

    def own_aims(self, outputs: Tensor, guessed: Tensor) -> Tensor:
        """Tilted towards the labels' `shares`, or one class would grow at another's expense."""
        if self.shares is not None:
            found = (outputs.softmax(-1) * guessed[..., None]).sum(-2, keepdim=True)
            wanted = self.shares * found.sum(-1, keepdim=True)
            outputs = outputs + wanted.log1p() - found.log1p()
        return (outputs / self.TEMPERATURE).softmax(-1)

    def slope(self, outputs: Tensor, aims: Tensor) -> Tensor:
        return outputs.mT.softmax(-2).mT - aims

    def worsening(self, outputs: Tensor, aims: Tensor, generator: Generator) -> Tensor:
        """The cross-entropy's gradient over 1 - p(class), so that a sure row's does not vanish.

        It is that of the plain class, since a smoothed loss falls as a very sure row gets worse.
        """
        best = aims.argmax(-1, keepdim=True)
        return outputs.scatter(-1, best, -torch.inf).softmax(-1).scatter_(-1, best, -1.0)

    def guesses(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        certainty, classes = outputs.softmax(-1).max(-1)
        return self.aims(classes), certainty > self.SURE * self._aims_by_class(outputs)[0, 0]

    def _aims_by_class(self, beside: Tensor) -> Tensor:
        if not self._table.numel():
            eye = torch.eye(self.size, device=beside.device)
            self._table = eye * (1 - self.smoothing) + self.smoothing / self.size
        return self._table


@dataclass
class Quantities(Head):
    """Standardised numbers under the squared error. A target that is NaN adds nothing."""

    shift: Tensor
    scale: Tensor

    def predictions(self, outputs: Tensor) -> Tensor:
        return outputs * self.scale.to(outputs.device) + self.shift.to(outputs.device)

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return (outputs.double() - targets).square().nanmean(-1)

    def aims(self, targets: Tensor) -> Tensor:
        return targets

    def own_aims(self, outputs: Tensor, guessed: Tensor) -> Tensor:
        return outputs

    def noise(self, slope: Tensor) -> Tensor:
        """The errors' size. Their square would fade as a network overfits, and so let it."""
        return slope.abs().mean(-1, keepdim=True)

    def slope(self, outputs: Tensor, aims: Tensor) -> Tensor:
        """That of half the sum of the squares."""
        return (outputs - aims).masked_fill_(aims.isnan(), 0)

    def worsening(self, outputs: Tensor, aims: Tensor, generator: Generator) -> Tensor:
        """From outputs that are their own aims, every direction is as bad."""
        slope = self.slope(outputs, aims)
        return slope.where(slope.any(-1, keepdim=True), normal(slope, generator))

    def guesses(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        return outputs, torch.ones_like(outputs[..., 0], dtype=torch.bool)
