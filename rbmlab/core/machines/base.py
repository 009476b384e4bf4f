"""A whole model, as everything above the core sees it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, Self

import torch
from torch import Generator, Tensor, nn

from rbmlab.core.blocks import Block
from rbmlab.core.component import Component
from rbmlab.core.labels import LabelBlock, hidden_activity
from rbmlab.core.likelihood.partition import Estimate
from rbmlab.core.mcmc.gibbs import ChainRunner, run_chains
from rbmlab.core.rbm import RBM, Visible
from rbmlab.errors import RbmlabError

SAMPLING_STEPS = 2000


@dataclass(frozen=True)
class Layout:
    """What the first layer's units stand for."""

    picture_shape: Sequence[int] | None = None
    """For images, their height, their width and any channels, in the order of the units."""
    columns: Mapping[str, tuple[str, slice]] = field(default_factory=dict)
    """Each column's block, and its units in that block."""


class StageSpec(NamedTuple):
    """A stage of pretraining, as its machine declares it."""

    name: str
    layer: int
    """The index of the layer whose input it trains on."""
    defaults: Mapping[str, Any] = {}
    """Settings that take the place of the section's."""
    keys: Sequence[str] = ()
    """The settings that `model.layers` may give it, if not all."""
    kind: str = "rbm"
    """Which `Stage` trains it."""

    @property
    def is_greedy(self) -> bool:
        return self.name == f"layer{self.layer + 1}"


Attribution = Callable[[str, slice, Tensor], Tensor]
"""(block, some of its units, candidates for them) -> what `log_score` gains: [rows, candidates]."""


class Machine(Component, nn.Module, ABC):
    """A whole model: its layers, and any network fine-tuned from them.

    In its methods, `visible` holds the blocks of the data by name. To write a machine, subclass
    `DBN`.
    """

    registry_group = "machines"

    layers: list[RBM]
    """The RBMs that the stages layer1, layer2 and so on train, as `build` returned them."""

    def __init__(self) -> None:
        super().__init__()
        self.network: nn.Sequential | None = None

    # Its parts, and the stages that train them

    def build(self, rbms: list[RBM], layout: Layout) -> list[RBM]:
        """Its layers, given plain RBMs of the sizes and units that the settings ask for.

        Raise `ValueError` to refuse them. A machine without RBMs keeps the first one's blocks, and
        returns an empty list.
        """
        return rbms

    def holding(self, rbms: Sequence[RBM]) -> Self:
        self.layers, self.rbms = list(rbms), nn.ModuleList(rbms)
        return self

    def stages(self, settings: Mapping[str, Any]) -> list[StageSpec]:
        """The stages of its pretraining, in order, under a config's section `model`."""
        return [StageSpec(f"layer{n + 1}", n) for n in range(len(settings["hidden_sizes"]))]

    def part(self, stage: StageSpec, rows: Callable[[], Visible]) -> RBM:
        """What a stage of the kind `rbm` trains. A part that is made now may look at some rows."""
        return self.layers[stage.layer]

    def keep_layers_alone(self) -> None:
        """Drop what later stages made of the layers, which are to be trained further."""
        self.network = None

    def rbm_for(self, purpose: str) -> RBM:
        """The RBM that faces the data, for what only an RBM can do."""
        raise RbmlabError(f"{purpose} needs a machine whose first layer is an RBM.")

    @property
    def rbms_with_chains(self) -> list[RBM]:
        """The RBMs whose `chains` a checkpoint stores."""
        return self.layers

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def growth(self) -> int:
        """The memory that a row takes, in multiples of its width. Shared weights raise it."""
        return 1

    @property
    def multiplications(self) -> int:
        """About how many multiplications a Gibbs step of one row takes."""
        return sum(parameter.numel() for parameter in self.parameters())

    # The data's side

    @property
    @abstractmethod
    def blocks(self) -> Mapping[str, Block]:
        """The units and the biases that face the data, and any label that is seen with it."""

    @property
    def has_draws(self) -> bool:
        """Whether a row is a sum of draws, as a bag of words is."""
        return any(block.has_draws for block in self.blocks.values())

    def from_data(self, data: Mapping[str, Tensor]) -> Visible:
        """Preprocessed rows as values of its blocks."""
        return {name: self.blocks[name].units.from_data(values) for name, values in data.items()}

    def to_data(self, visible: Visible) -> dict[str, Tensor]:
        """The inverse of `from_data`, without any block that is not the data's."""
        blocks = self._data_blocks
        return {k: blocks[k].units.to_data(values) for k, values in visible.items() if k in blocks}

    @property
    def _data_blocks(self) -> Mapping[str, Block]:
        return self.blocks

    # Features and predictions

    @property
    def feature_count(self) -> int:
        """The width of what `features` returns."""
        return self.layers[-1].output_size if self.layers else 0

    @abstractmethod
    def input_of(self, layer: int, visible: Visible) -> Visible:
        """The blocks that the layer at that index sees. Above the first there is one, `below`."""

    def reconstruct(self, layer: int, visible: Visible) -> tuple[Visible, Tensor, Visible]:
        """What the layer at that index sees of some rows, its activity, and the mean given that."""
        rbm, inputs = self.layers[layer], self.input_of(layer, visible)
        hidden = hidden_activity(rbm, inputs)
        means = rbm.mean_visible(hidden, rbm.draws(inputs))
        return inputs, hidden, {name: means[name] for name in inputs}

    @abstractmethod
    def features(self, visible: Visible, labels: Tensor | None = None) -> Tensor:
        """The top layer's mean activity. Give `labels` for training rows only."""

    @abstractmethod
    def decode(self, features: Tensor, draws: Tensor | None = None) -> Visible:
        """The mean of the first layer's rows, given the top layer's activity."""

    @property
    def label(self) -> LabelBlock | None:
        return None

    @property
    def predicts(self) -> bool:
        """Whether it has `outputs`."""
        return self.network is not None or self.label is not None

    @abstractmethod
    def outputs(self, visible: Visible) -> Tensor:
        """What a head takes, such as class scores."""

    @abstractmethod
    def unrolled(self, outputs: int) -> nn.Sequential:
        """A new network for fine-tuning, from the blocks side by side to that many outputs.

        `finetune.dropout` acts before each of its members, and it may have no dropout or batch norm
        of its own.
        """

    def new_network(self, outputs: int, seed: int = 0) -> nn.Sequential:
        """`unrolled`, with the first weights of any of torch's own layers drawn from the seed."""
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            return self.unrolled(outputs).to(self.device)

    # Drawing rows. `run_chains` makes an RBM's Gibbs steps, and NaN marks a value to draw.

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
        run_chains: ChainRunner = run_chains,
    ) -> tuple[Visible, Visible]:
        """Rows, and what any label block sees of them if that is not the rows themselves.

        The label is held at any `code`, and the data at the one row `given`. `mean` skips the last
        noise.
        """

    @property
    def usual_steps(self) -> int:
        """The Gibbs steps that a sample gets by default."""
        return SAMPLING_STEPS

    def label_scores(self, seen: Visible) -> Tensor:
        """Each class's score under the label block, given what that sees."""
        raise RbmlabError("This model cannot classify: it has no fine-tuning or label block.")

    def shorten_sampling(self, generator: Generator) -> None:
        """Make its samples quicker to draw, at some cost to their quality. Meant for a copy."""

    @abstractmethod
    def completion(
        self, steps: int, generator: Generator, run_chains: ChainRunner = run_chains
    ) -> "Completion":
        """What fills rows' NaNs. Any work that all rows share is done now."""

    @abstractmethod
    def redraw(
        self,
        visible: Visible,
        held: Visible,
        labels: Tensor,
        betas: Tensor,
        generator: Generator,
        run_chains: ChainRunner = run_chains,
    ) -> Visible:
        """The rows after a Gibbs step at each inverse temperature, with some values `held`."""

    # The probability of rows

    @abstractmethod
    def log_score(self, visible: Visible) -> Tensor:
        """log p(row) plus a constant, with any label summed out."""

    @abstractmethod
    def marginal_log_score(
        self, visible: Visible, generator: Generator, run_chains: ChainRunner = run_chains
    ) -> Tensor:
        """The same with the NaNs summed out too."""

    @abstractmethod
    def attribution(self, visible: Visible) -> Attribution:
        """How other values would change these rows' `log_score`."""

    def log_bound(self, visible: Visible, generator: Generator) -> Tensor:
        """log p(row) + log Z or, if `is_deep`, a draw whose mean is a lower bound on that."""
        return self.log_score(visible)

    @property
    def is_deep(self) -> bool:
        return False

    @abstractmethod
    def log_z(
        self,
        chains: int,
        steps: int,
        generator: Generator,
        lengths: Tensor | None = None,
        run_chains: ChainRunner = run_chains,
    ) -> Estimate:
        """log Z. With draws and not `is_deep`, there is one for each of the `lengths`."""

    @property
    def has_exact_z(self) -> bool:
        return False

    @abstractmethod
    def reverse_log_z(
        self,
        visible: Visible,
        steps: int,
        generator: Generator,
        run_chains: ChainRunner = run_chains,
    ) -> Tensor:
        """An estimate of log Z by reverse AIS from each of these rows."""

    def require_distribution(self) -> None:
        """Refuse weights under which Z is infinite."""

    @property
    def about_likelihood(self) -> str | None:
        """What its log-likelihood is, if it is not simply that of the whole model."""
        return None


class Completion(Protocol):
    def __call__(self, visible: Visible, labels: Tensor, *, mean: bool, chains: int) -> Visible:
        """The conditional mean over some chains for each row, or else a draw."""
