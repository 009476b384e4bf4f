"""The interface of preprocessing: raw rows to visible blocks, and back."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import pandas as pd
import psutil
from torch import Tensor

from rbmlab.config import Spec
from rbmlab.errors import counted, require
from rbmlab.notices import warn_of


class BlockPlan(NamedTuple):
    """A visible block's size and the units that suit its data."""

    size: int
    units: Spec


@dataclass
class Encoder(ABC):
    """Preprocessing fitted on training rows. Its fields are plain values, stored in checkpoints."""

    @abstractmethod
    def blocks(self) -> dict[str, BlockPlan]:
        """The blocks that `encode` returns."""

    @abstractmethod
    def encode(self, inputs: Any, *, fill: bool = True) -> dict[str, Any]:
        """Float32 tensors or CSR matrices by block. Missing cells are filled, or else NaN."""

    @abstractmethod
    def decode(self, blocks: dict[str, Tensor]) -> Any:
        """Rows in the data's own units."""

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
        """A name for each visible unit. Here and below, `names` are for columns without any."""
        return names

    def spreads(self, names: list[str]) -> dict[str, float]:
        """The scale of each column of numbers."""
        return {}

    def as_table(self, rows: Any, names: list[str], text: str) -> pd.DataFrame:
        """Decoded rows with named columns. `text` names a column that holds a whole row."""
        return rows if isinstance(rows, pd.DataFrame) else pd.DataFrame(rows, columns=names)

    def merging_lookalikes(self) -> Self:
        return self


def require_memory(rows: int, columns: int, bytes_each: int = 4) -> None:
    """Refuse at once a matrix that cannot fit in the memory that is free."""
    needed, free = rows * columns * bytes_each, psutil.virtual_memory().available
    require(
        needed <= free,
        f"For {counted(rows, 'row')} of {counted(columns, 'value')}, it would need "
        f"{needed / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB is free. "
        "Use fewer rows, columns or units.",
    )


def warn_of_missing(cells: int) -> None:
    warn_of(
        cells,
        ("missing cell was", "missing cells were"),
        "{count} filled with the column's training mean (for a category, with the frequencies of "
        "its values).",
    )
