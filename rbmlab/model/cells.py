"""The part of a model that fills and scores cells in one pass, where its kind of data has one."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from rbmlab.io.examples import Array, Examples

if TYPE_CHECKING:
    from rbmlab.model.model import Model

VALUE, MEAN, DRAW = "value", "mean", "draw"
"""What a gap is filled with: a value that its column can take, the unrounded mean, or a draw."""

Fills = dict[str, tuple[Array, Any]]
"""For each column with gaps, which rows have them, and the cells for those."""


class Strangeness(NamedTuple):
    scores: Array
    """Higher is stranger."""
    costs: dict[str, Array]
    """About the nats that each column adds."""


class CellModel(ABC):
    @classmethod
    @abstractmethod
    def of(cls, model: Model, examples: Callable[[], Examples], *, private: bool) -> Self | None:
        """If the model is to have one. It learns when it is first needed, so no other job waits."""

    @abstractmethod
    def learn(self, *, scores: bool) -> None:
        """Learn now what fills need and, if asked, what scores need."""

    @abstractmethod
    def filled(self, model: Model, examples: Examples, fill: str, seed: int) -> Fills: ...

    @abstractmethod
    def strangeness(self, model: Model, inputs: Any) -> Strangeness: ...

    @property
    @abstractmethod
    def held_out_scores(self) -> Array:
        """Those of rows that it did not learn from, sorted."""

    @abstractmethod
    def state(self) -> dict[str, Any]:
        """Plain values, for checkpoints."""

    @classmethod
    @abstractmethod
    def from_state(cls, state: dict[str, Any]) -> Self: ...
