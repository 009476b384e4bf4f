"""A whole model, as everything above the core sees it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import torch
from torch import Generator, Tensor, nn

from rbmlab.core.component import Component
from rbmlab.core.labels import LABEL, LabelBlock, hidden_activity, label_block
from rbmlab.core.mcmc.gibbs import Walk, walk
from rbmlab.core.rbm import RBM, Phase, Visible


@dataclass(frozen=True)
class Layout:
    """What the first layer's units stand for."""

    picture_shape: Sequence[int] | None = None
    """For images, their height, their width and any channels, in the order of the units."""
    columns: Mapping[str, tuple[str, slice]] = field(default_factory=dict)
    """Each column's block, and its units in that block."""


class Machine(Component, nn.Module, ABC):
    """A whole model: its layers, and any network fine-tuned from them.

    It also has the first RBM's `weight`, `visible_bias`, `hidden_bias`, `energy`, `free_energy`,
    `log_partition` and `gibbs`. In its other methods, `visible` holds the first layer's blocks by
    name. To write a machine, subclass `DBN`.
    """

    registry_group = "machines"

    layers: list[RBM]
    """The RBMs that the stages layer1, layer2 and so on train, as `build` returned them."""

    def __init__(self) -> None:
        super().__init__()
        self.network: nn.Sequential | None = None

    def build(self, rbms: list[RBM], layout: Layout) -> list[RBM]:
        """Its layers, given plain RBMs of the sizes and units that the settings ask for.

        Raise `ValueError` to refuse them.
        """
        return rbms

    def holding(self, rbms: Sequence[RBM]) -> Self:
        self.layers, self.rbms = list(rbms), nn.ModuleList(rbms)
        return self

    def new_network(self, outputs: int, seed: int = 0) -> nn.Sequential:
        """`unrolled`, with the first weights of any of torch's own layers drawn from the seed."""
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            return self.unrolled(outputs).to(self.device)

    def keep_layers_alone(self) -> None:
        """Drop what later stages made of the layers, which are to be trained further."""
        self.network = None

    @property
    def stack(self) -> list[RBM]:
        """The RBMs that make the generative model, from the data up."""
        return self.layers

    @property
    def first(self) -> RBM:
        """The RBM that faces the data."""
        return self.stack[0]

    @property
    def top(self) -> RBM:
        """The RBM whose chains give samples. It alone can have a label block."""
        return self.stack[-1]

    @property
    def every_rbm(self) -> list[RBM]:
        return [*dict.fromkeys([*self.layers, *self.stack])]

    @property
    def feature_count(self) -> int:
        """The width of what `features` returns."""
        return self.layers[-1].output_size

    @property
    def growth(self) -> int:
        """How many times a row's values it holds at once, where shared weights make that many."""
        width = self.first.visible_size
        return max([1, *(rbm.hidden_size // width for rbm in self.layers if rbm.positions > 1)])

    @property
    def about_likelihood(self) -> str | None:
        """What its log-likelihood is, if it is not simply that of the whole model."""
        return None

    @property
    def device(self) -> torch.device:
        return next(self.first.parameters()).device

    @property
    def label(self) -> LabelBlock | None:
        return label_block(self.top)

    @property
    def predicts(self) -> bool:
        """Whether it has `outputs`."""
        return self.network is not None or self.label is not None

    @property
    def weight(self) -> Tensor:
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
        """The inverse of `from_data`, without any block that is not the data's."""
        blocks = {name: own for name, own in self.layers[0].blocks.items() if name != LABEL}
        return {k: blocks[k].units.to_data(v) for k, v in visible.items() if k in blocks}

    def reconstruct(self, layer: int, visible: Visible) -> tuple[Visible, Tensor, Visible]:
        """What the layer at that index sees of some rows, its activity, and the mean given that."""
        rbm, seen = self.layers[layer], self.input_of(layer, visible)
        hidden = hidden_activity(rbm, seen)
        again = rbm.mean_visible(hidden, rbm.draws(seen))
        return seen, hidden, {name: again[name] for name in seen}

    @abstractmethod
    def input_of(self, layer: int, visible: Visible) -> Visible:
        """The blocks that the layer at that index sees. Above the first there is one, `below`."""

    @abstractmethod
    def features(self, visible: Visible, labels: Tensor | None = None) -> Tensor:
        """The top layer's mean activity. Give `labels` for training rows only."""

    @abstractmethod
    def outputs(self, visible: Visible) -> Tensor:
        """What a head takes, such as class scores."""

    @abstractmethod
    def unrolled(self, outputs: int) -> nn.Sequential:
        """A new network for fine-tuning, from the blocks side by side to that many outputs.

        `finetune.dropout` acts before each of its members, and it may have no dropout or batch norm
        of its own.
        """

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
