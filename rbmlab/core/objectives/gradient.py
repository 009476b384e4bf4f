"""What the training loop asks of any objective: the gradients for a batch."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

from torch import Generator, Tensor, nn

from rbmlab.core.rbm import Chains, Visible

Gradients = dict[nn.Parameter, Tensor]


@dataclass
class Batch:
    """One rank's share of a batch of `size` rows."""

    visible: Visible
    size: int
    targets: Tensor | None = None
    """What a head or a label block is to predict, such as class numbers: [..., rows]."""
    weights: Tensor | None = None
    """In fine-tuning, how much each row counts, where they differ: [..., rows]."""
    unlabelled: Tensor | None = None
    """In fine-tuning, the rows that have no target and learn from the network's prediction."""


class Gradient(ABC):
    """An objective with the parameters that it trains. The caller holds the chains."""

    @property
    @abstractmethod
    def trained(self) -> list[nn.Parameter]: ...

    @property
    def non_negative(self) -> list[nn.Parameter]:
        """The parameters that are held at 0 or above after each step."""
        return []

    def stepping(self) -> AbstractContextManager[None]:
        """What surrounds each step of the optimiser."""
        return nullcontext()

    @abstractmethod
    def gradients(
        self, batch: Batch, chains: Chains, generator: Generator
    ) -> tuple[Gradients, Chains]:
        """The loss's gradient over the whole batch, the same on all ranks, and the next chains."""
