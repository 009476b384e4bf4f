"""The interface of preprocessing: raw rows to visible blocks, and back."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import pandas as pd
from torch import Generator, Tensor

from rbmlab.config.merging import Spec
from rbmlab.data.rows import Array


class BlockPlan(NamedTuple):
    """A visible block's size and the units that suit its data."""

    size: int
    units: Spec


class Span(NamedTuple):
    """Where a column's units lie."""

    block: str
    units: slice


@dataclass
class Encoder(ABC):
    """Preprocessing fitted on training rows. Its fields are plain values, stored in checkpoints."""

    @abstractmethod
    def blocks(self) -> dict[str, BlockPlan]:
        """The blocks that `encode` returns."""

    @abstractmethod
    def encode(self, inputs: Any) -> dict[str, Any]:
        """Float32 tensors or CSR matrices by block, with NaN for a missing cell."""

    @abstractmethod
    def decode(self, blocks: dict[str, Tensor], generator: Generator | None = None) -> Any:
        """Rows in the data's own units. With a generator, a number is drawn within its bin."""

    def fills(self) -> dict[str, Tensor]:
        """Each block's training mean, if it can have gaps."""
        return {}

    def spans(self, names: list[str]) -> dict[str, Span]:
        """The units of each column. Here and below, `names` are for columns without any."""
        [block] = self.blocks()
        return {name: Span(block, slice(at, at + 1)) for at, name in enumerate(names)}

    def ends(self) -> dict[str, Tensor]:
        """For blocks of numbers, each unit's lowest and highest value in training: [2, units]."""
        return {}

    def overshoots(self, inputs: Any) -> dict[str, Array]:
        """For columns that `encode` brings within what training saw, how far beyond each cell lies.

        That is in widths of the training range, and infinite for a category that was never seen.
        """
        return {}

    def describe(self) -> list[str]:
        """Lines that tell the user what became of the inputs."""
        return []

    def unscale(self) -> None:  # noqa: B027
        """Let the first block's numbers through as they are, if their scaling was fitted."""

    @property
    def known(self) -> list[str]:
        """The training columns, if it takes them by name and reads their cells itself."""
        return []

    @property
    def used(self) -> list[str]:
        """Those of the `known` columns that reach the model."""
        return []

    @property
    def is_binned(self) -> bool:
        """Whether some of its numbers are one-hot."""
        return False

    @property
    def lower_state(self) -> int | None:
        """-1 if it scales all its columns as spins, and 0 if it takes them as bits."""
        return None

    @property
    def is_revealing(self) -> bool:
        """Whether it had to keep what too few rows have, for want of anything else."""
        return False

    @property
    def generative_recipe(self) -> str | None:
        """The recipe that samples and scores its kind of rows well, if that is none for tables."""
        return "table/rbm --data.binarize sample" if self.picture_shape else None

    @property
    def picture_shape(self) -> list[int] | None:
        """The shape in which a decoded row is an image."""
        return None

    @property
    def usual_draws(self) -> list[int]:
        """The lengths from which samples of counts take theirs."""
        return [100]

    def texts(self) -> set[str]:
        """The values that its cells of text may have."""
        return set()

    def value_names(self, names: list[str]) -> list[str]:
        """A name for each visible unit."""
        return names

    def decimals(self, names: list[str]) -> dict[str, int]:
        """The decimal places to which each column of numbers is worth writing."""
        return {}

    def as_table(self, rows: Any, names: list[str], text: str) -> pd.DataFrame:
        """Decoded rows with named columns. `text` names a column that holds a whole row."""
        return rows if isinstance(rows, pd.DataFrame) else pd.DataFrame(rows, columns=names)

    def for_filling(self) -> tuple[Self, list[Span]]:
        """One that takes every marker for a gap, and the units that no gap is filled with."""
        return self, []

    def typed(self, table: pd.DataFrame) -> pd.DataFrame:
        """Such a table with booleans, numbers and times in place of their text."""
        return table

    def merging_lookalikes(self) -> Self:
        return self


def decimals_for(spread: float) -> int:
    """Five digits of a column's spread, however far the column lies from 0."""
    return max(0, 4 - math.floor(math.log10(spread)))


def lower_state_of(units: Spec, shift: Tensor, scale: Tensor) -> int | None:
    for low, kind in (-1, "spin"), (0, "bernoulli"):
        if kind in units["class_path"] and (shift == low).all() and (scale == 1 - low).all():
            return low
    return None
