"""The feed-forward network that fine-tuning trains."""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from rbmlab.core.labels import LABEL
from rbmlab.core.rbm import RBM
from rbmlab.core.units import Units


class Activation(nn.Module):
    """The mean of hidden units, as a layer."""

    def __init__(self, units: Units) -> None:
        super().__init__()
        self.units = copy.deepcopy(units)

    def forward(self, field: Tensor) -> Tensor:
        return self.units.mean(field)


@torch.no_grad()
def unroll(rbms: Sequence[RBM], outputs: int) -> nn.Sequential:
    """The RBMs' upward pass on their blocks side by side, then a layer of outputs at zero."""
    layers = [nn.Sequential(_upward(rbm), Activation(rbm.hidden)) for rbm in rbms]
    bias = rbms[-1].bias
    head = _linear(bias.new_zeros(len(bias), outputs), bias.new_zeros(outputs))
    return nn.Sequential(*layers, head)


def _upward(rbm: RBM) -> nn.Linear:
    # D is the sum of the counts, so D b is exactly b added to each word's weights.
    weights = [
        block.weight + rbm.bias if block.has_draws else block.weight
        for name, block in rbm.blocks.items()
        if name != LABEL
    ]
    return _linear(torch.cat(weights), 0 * rbm.bias + rbm.offset if rbm.has_draws else rbm.bias)


def _linear(weight: Tensor, bias: Tensor) -> nn.Linear:
    # On the meta device nn.Linear draws nothing from the global generator.
    linear = nn.Linear(weight.shape[0], weight.shape[1], device="meta")
    linear.weight = nn.Parameter(weight.mT.clone(memory_format=torch.contiguous_format))
    linear.bias = nn.Parameter(bias.clone())
    return linear
