"""One-sided SOAP (Vyas et al. 2024): Adam along the principal axes of each layer's gradients.

A table's columns are often nearly collinear, and what tells rows apart lies in their small
differences. Adam alone takes several times the updates to find those.
"""

from typing import cast

import torch
from torch import Tensor

MOMENTUM, MEMORY = 0.9, 50
MOST_ROTATED = 400
"""A layer with more inputs gets plain Adam."""
GATHER_EVERY, ROTATE_EVERY = 4, 64


class Soap:
    """The state of one weight, [outputs, inputs]."""

    def __init__(self, weight: Tensor) -> None:
        self.weight, self.steps = weight, 0
        self.mean, self.square = torch.zeros_like(weight), torch.zeros_like(weight)
        inputs = weight.shape[1]
        self.axes = torch.eye(inputs) if 1 < inputs <= MOST_ROTATED else None
        self.covariance = torch.zeros(()) if self.axes is None else 1e-12 * self.axes

    @torch.no_grad()
    def step(self, grad: Tensor, lr: float, decay: float) -> None:
        if self.axes is not None:
            if self.steps % GATHER_EVERY == 0:
                self.covariance = 0.9 * self.covariance + (grad.mT @ grad).float()
            if self.steps % ROTATE_EVERY == ROTATE_EVERY // 4:
                self.axes = self._rotated(self.axes)
            grad = (grad @ self.axes).float()
        self.steps += 1
        self.mean.lerp_(grad, 1 - MOMENTUM)
        self.square.lerp_(grad * grad, 1 / min(self.steps, MEMORY))
        step = self.mean / self.square.sqrt().add_(1e-8)
        self.weight.mul_(1 - lr * decay)
        self.weight.sub_(step if self.axes is None else step @ self.axes.mT, alpha=lr)

    def _rotated(self, before: Tensor) -> Tensor:
        """The new axes, to which it carries its moments."""
        with torch.autocast("cpu", enabled=False):
            variances, axes = (t.float() for t in torch.linalg.eigh(self.covariance.double()))
            self.mean = self.mean @ (before.mT @ axes)
            self.square = self.square.mean(1, keepdim=True) * (variances.abs() / variances.mean())
        return cast(Tensor, axes)
