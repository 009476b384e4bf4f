"""The feed-forward network that fine-tuning trains."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from rbmlab.core.labels import LABEL
from rbmlab.core.likelihood.partition import split_blocks
from rbmlab.core.rbm import RBM
from rbmlab.core.supervised.piecewise import Pieces
from rbmlab.core.units import Bernoulli, Units

_PIECES = "network.0.0."


class Ramp(nn.Module):
    """A sigmoid's tangent at 0, cut off below and not above, so that its slope never fades."""

    slope: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("slope", torch.tensor(0.25))

    def mean(self, field: Tensor) -> Tensor:
        return (field * self.slope).add_(0.5).relu_()

    def field_slope(self, field: Tensor, mean: Tensor, slope: Tensor) -> Tensor:
        return mean.sign().mul_(self.slope).mul_(slope)


class Activation(nn.Module):
    """The mean of hidden units, as a layer."""

    def __init__(self, units: Units) -> None:
        super().__init__()
        self.units: Units | Ramp = copy.deepcopy(units)

    def forward(self, field: Tensor) -> Tensor:
        return self.units.mean(field)


class Upward(nn.Module):
    """A copy of an RBM that is not plain, as a layer. So its weights keep their structure."""

    def __init__(self, rbm: RBM) -> None:
        super().__init__()
        self.rbm, self.names = copy.deepcopy(rbm), [name for name in rbm.blocks if name != LABEL]
        self.rbm.chains = None

    def forward(self, values: Tensor) -> Tensor:
        return self.rbm.output(split_blocks(self.rbm, self.names, values))


@torch.no_grad()
def unroll(rbms: Sequence[RBM], outputs: int) -> nn.Sequential:
    """The RBMs' upward pass on their blocks side by side, then a layer of outputs at zero."""
    layers = [
        nn.Sequential(_as_linear(rbm), Activation(rbm.hidden)) if rbm.is_plain else Upward(rbm)
        for rbm in rbms
    ]
    zeros = rbms[-1].bias.new_zeros
    return nn.Sequential(*layers, _linear(zeros(rbms[-1].output_size, outputs), zeros(outputs)))


def is_plain(network: nn.Sequential) -> bool:
    """Whether it has the form that `unroll` gives to plain RBMs."""
    *layers, head = network
    forms = [(nn.Linear, Activation), (Pieces, nn.Linear, Activation)]
    known = [isinstance(layer, nn.Sequential) and (*map(type, layer),) in forms for layer in layers]
    return type(head) is nn.Linear and bool(layers) and all(known)


def weights_of(module: nn.Module) -> list[nn.Parameter]:
    """Its parameters of several axes, but for any that belong to units."""
    all_units = [part for part in module.modules() if isinstance(part, Units)]
    of_units = {p for units in all_units for p in units.parameters()}
    return [p for p in module.parameters() if p.ndim > 1 and p not in of_units]


@torch.no_grad()
def add_pieces(network: nn.Sequential, pieces: Pieces) -> None:
    """Put them before the first layer, whose weights for the ramps start at zero."""
    first: Any = network[0]
    linear, activation = first
    weight = nn.functional.pad(linear.weight, (0, len(pieces.columns)))
    wider = _linear(weight.mT, linear.bias)
    network[0] = nn.Sequential(pieces.to(weight.device), wider, activation)


def linears_of(network: nn.Sequential) -> list[nn.Linear]:
    layers: list[Any] = list(network)
    return [*(layer[-2] for layer in layers[:-1]), layers[-1]]


def rectify(network: nn.Sequential) -> None:
    """Put ramps in place of its sigmoids."""
    for layer in sigmoids_of(network):
        layer.units = Ramp().to(next(network.parameters()).device)


def sigmoids_of(network: nn.Sequential) -> list[Activation]:
    activations = [layer for layer in network.modules() if isinstance(layer, Activation)]
    return [layer for layer in activations if type(layer.units) is Bernoulli]


def shape_as_stored(network: nn.Sequential, state: Mapping[str, Tensor]) -> None:
    """Add any ramps and pieces that a machine's state holds."""
    if any(key.startswith("network.") and key.endswith(".units.slope") for key in state):
        rectify(network)
    if f"{_PIECES}ramps" in state:
        parts = {k.removeprefix(_PIECES): v for k, v in state.items() if k.startswith(_PIECES)}
        add_pieces(network, Pieces(**parts))


def _as_linear(rbm: RBM) -> nn.Linear:
    # D is the sum of the counts, so D b is exactly b added to each word's weights.
    weights = [
        block.weight + rbm.bias if block.has_draws else block.weight
        for name, block in rbm.blocks.items()
        if name != LABEL
    ]
    bias = torch.full_like(rbm.bias, rbm.offset) if rbm.has_draws else rbm.bias
    return _linear(torch.cat(weights), bias)


def _linear(weight: Tensor, bias: Tensor) -> nn.Linear:
    # On the meta device nn.Linear draws nothing from the global generator.
    linear = nn.Linear(weight.shape[0], weight.shape[1], device="meta")
    linear.weight = nn.Parameter(weight.mT.clone(memory_format=torch.contiguous_format))
    linear.bias = nn.Parameter(bias.clone())
    return linear
