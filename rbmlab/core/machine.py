"""A whole model, as everything above the core sees it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Generator, Tensor, nn

from rbmlab.core.labels import LABEL, LabelBlock, hidden_activity, label_block
from rbmlab.core.rbm import RBM, Phase, Visible
from rbmlab.core.walks import Walk, walk


class Machine(nn.Module, ABC):
    """Layers of couplings, and any network fine-tuned from them. A subclass says how they act."""

    def __init__(self, rbms: Sequence[RBM]) -> None:
        super().__init__()
        self.layers = list(rbms)
        self.rbms = nn.ModuleList(rbms)
        self.network: nn.Sequential | None = None

    @property
    def first(self) -> RBM:
        """The layer that faces the data."""
        return self.layers[0]

    @property
    def top(self) -> RBM:
        """The layer that gives the features. It alone can have a label block."""
        return self.layers[-1]

    @property
    def device(self) -> torch.device:
        return self.first.bias.device

    @property
    def label(self) -> LabelBlock | None:
        return label_block(self.top)

    @property
    def predicts(self) -> bool:
        """Whether it has `outputs`."""
        return self.network is not None or self.label is not None

    @property
    def weight(self) -> Tensor:
        """This, and the members down to `gibbs`, are those of the first RBM."""
        return self.first.weight

    @property
    def visible_bias(self) -> Tensor:
        return self.first.visible_bias

    @property
    def hidden_bias(self) -> Tensor:
        return self.first.hidden_bias

    @property
    def energy(self) -> Callable[..., Tensor]:
        return self.first.energy

    @property
    def free_energy(self) -> Callable[..., Tensor]:
        return self.first.free_energy

    @property
    def log_partition(self) -> Callable[..., float]:
        return self.first.log_partition

    @property
    def gibbs(self) -> Callable[..., Any]:
        return self.first.gibbs

    def from_data(self, data: Mapping[str, Tensor]) -> Visible:
        """Preprocessed rows as values of the first layer's blocks."""
        blocks = self.first.blocks
        return {name: blocks[name].units.from_data(values) for name, values in data.items()}

    def to_data(self, visible: Visible) -> dict[str, Tensor]:
        """The inverse of `from_data`, without any label."""
        blocks = self.first.blocks
        return {k: blocks[k].units.to_data(v) for k, v in visible.items() if k != LABEL}

    def reconstruct(self, layer: int, visible: Visible) -> tuple[Visible, Tensor, Visible]:
        """What the layer at that index sees of some rows, its activity, and the mean given that."""
        rbm, seen = self.layers[layer], self.input_of(layer, visible)
        hidden = hidden_activity(rbm, seen)
        again = rbm.mean_visible(hidden, rbm.draws(seen))
        return seen, hidden, {name: again[name] for name in seen}

    @abstractmethod
    def input_of(self, layer: int, visible: Visible) -> Visible:
        """What the layer at that index sees of the first layer's rows."""

    @abstractmethod
    def features(self, visible: Visible, labels: Tensor | None = None) -> Tensor:
        """The top layer's mean activity. Give `labels` for training rows only."""

    @abstractmethod
    def outputs(self, visible: Visible) -> Tensor:
        """What a head takes, such as class scores."""

    @abstractmethod
    def unrolled(self, outputs: int) -> nn.Sequential:
        """A new network for fine-tuning."""

    @abstractmethod
    def sample(
        self,
        rows: int,
        steps: int,
        generator: Generator,
        *,
        code: Tensor | None = None,
        given: Visible | None = None,
        draws: Tensor | None = None,
        mean: bool = False,
        walk: Walk = walk,
    ) -> tuple[Visible, Phase]:
        """Rows of the first layer, and the top layer's chains that they came from.

        The label is held at any `code`, and the first layer at the one row `given`, which has NaN
        for the values that are free. `mean` skips the noise on the way down.
        """

    @abstractmethod
    def decode(self, features: Tensor, draws: Tensor | None = None) -> Visible:
        """The mean of the first layer's rows, given the top layer's activity."""

    @abstractmethod
    def climb(self, visible: Visible, generator: Generator) -> tuple[Visible, Tensor]:
        """Rows of the top layer, and what the layers below add to their log-likelihood."""


def side_by_side(visible: Visible) -> Tensor:
    """The blocks as one matrix, which is what the fine-tuned network takes."""
    blocks = list(visible.values())
    return blocks[0] if len(blocks) == 1 else torch.cat(blocks, -1)
