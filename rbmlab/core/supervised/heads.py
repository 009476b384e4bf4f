"""What a network's outputs mean, and how far they are from the targets."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Generator, Tensor, nn

from rbmlab.core.random import normal


@dataclass
class Head(ABC):
    """The meaning of `size` outputs, which are shaped [..., rows, size].

    Soft targets have that same shape, which is how training takes them.
    """

    size: int

    def for_training(self, targets: Tensor, smoothing: float) -> "Head":
        """The head to train with, given the known targets and `label_smoothing`."""
        return self

    def noise_scale(self, grad: Tensor) -> Tensor:
        """The targets' noise as each row's gradient shows it, to scale a prior: [..., rows, 1]."""
        return torch.ones_like(grad[..., :1])

    @abstractmethod
    def predictions(self, outputs: Tensor) -> Tensor:
        """What users get of the outputs."""

    @abstractmethod
    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Each row's loss, as it is reported: [..., rows]."""

    @abstractmethod
    def soft_targets(self, targets: Tensor) -> Tensor:
        """What the outputs are trained towards. For a row without a target they mean nothing."""

    @abstractmethod
    def pseudo_targets(self, outputs: Tensor, unlabelled: Tensor) -> Tensor:
        """Soft targets for the `unlabelled` rows, from the network's prediction."""

    @abstractmethod
    def grad(self, outputs: Tensor, soft_targets: Tensor) -> Tensor:
        """The gradient, with respect to its outputs, of the loss that each row is trained on."""

    @abstractmethod
    def adversarial_direction(
        self, outputs: Tensor, soft_targets: Tensor, generator: Generator
    ) -> Tensor:
        """A direction, of any length, in which each row's loss rises fastest."""

    @abstractmethod
    def pseudo_labels(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """The soft targets nearest to the outputs, and whether each is confident enough to use."""


@dataclass
class Classes(Head):
    """A softmax under the cross-entropy. Training spreads `smoothing` of a target over all."""

    smoothing: float = 0.0
    frequencies: Tensor | None = None
    """Each class's share of the labelled rows."""

    CONFIDENT = 0.95
    """A pseudo-label is used once its probability reaches this share of a label's soft target."""
    TEMPERATURE = 0.7
    """Below 1, it sharpens the pseudo-targets, which moves boundaries away from dense regions."""

    def __post_init__(self) -> None:
        self._table = torch.empty(0)

    def for_training(self, targets: Tensor, smoothing: float) -> Head:
        return Classes(self.size, smoothing, targets.bincount(minlength=self.size) / len(targets))

    def predictions(self, outputs: Tensor) -> Tensor:
        return outputs.double().softmax(-1)

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        # Softmax along the last axis is many times slower when that axis is short.
        return -outputs.mT.double().log_softmax(-2).gather(-2, targets.unsqueeze(-2)).squeeze(-2)

    def soft_targets(self, targets: Tensor) -> Tensor:
        return nn.functional.embedding(targets.clamp(min=0), self._targets_by_class(targets))

    def pseudo_targets(self, outputs: Tensor, unlabelled: Tensor) -> Tensor:
        """Aligned to the labels' `frequencies`, or one class would grow at another's expense."""
        if self.frequencies is not None:
            predicted = (outputs.softmax(-1) * unlabelled[..., None]).sum(-2, keepdim=True)
            wanted = self.frequencies * predicted.sum(-1, keepdim=True)
            outputs = outputs + wanted.log1p() - predicted.log1p()
        return (outputs / self.TEMPERATURE).softmax(-1)

    def grad(self, outputs: Tensor, soft_targets: Tensor) -> Tensor:
        return outputs.mT.softmax(-2).mT - soft_targets

    def adversarial_direction(
        self, outputs: Tensor, soft_targets: Tensor, generator: Generator
    ) -> Tensor:
        """The cross-entropy's gradient over 1 - p(class), so that it never vanishes.

        It ignores smoothing, under which the loss falls as a very confident row gets worse.
        """
        best = soft_targets.argmax(-1, keepdim=True)
        return outputs.scatter(-1, best, -torch.inf).softmax(-1).scatter_(-1, best, -1.0)

    def pseudo_labels(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        confidence, classes = outputs.softmax(-1).max(-1)
        threshold = self.CONFIDENT * self._targets_by_class(outputs)[0, 0]
        return self.soft_targets(classes), confidence > threshold

    def _targets_by_class(self, like: Tensor) -> Tensor:
        if not self._table.numel():
            eye = torch.eye(self.size, device=like.device)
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

    def soft_targets(self, targets: Tensor) -> Tensor:
        return targets

    def pseudo_targets(self, outputs: Tensor, unlabelled: Tensor) -> Tensor:
        return outputs

    def noise_scale(self, grad: Tensor) -> Tensor:
        """The errors' size. Their square would fade as a network overfits, and so let it."""
        return grad.abs().mean(-1, keepdim=True)

    def grad(self, outputs: Tensor, soft_targets: Tensor) -> Tensor:
        """The loss here is half the sum of the squares."""
        return (outputs - soft_targets).masked_fill_(soft_targets.isnan(), 0)

    def adversarial_direction(
        self, outputs: Tensor, soft_targets: Tensor, generator: Generator
    ) -> Tensor:
        """Where the outputs equal their targets, every direction is as bad, so it is random."""
        grad = self.grad(outputs, soft_targets)
        return grad.where(grad.any(-1, keepdim=True), normal(grad, generator))

    def pseudo_labels(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        return outputs, torch.ones_like(outputs[..., 0], dtype=torch.bool)
