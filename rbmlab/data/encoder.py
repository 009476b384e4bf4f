"""The interface of preprocessing: raw rows to visible blocks, and back."""

import warnings
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple

import psutil
from torch import Tensor

from rbmlab.config import Spec
from rbmlab.errors import RbmlabWarning, require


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


def require_memory(rows: int, columns: int, bytes_each: int = 4) -> None:
    """Refuse at once a matrix that cannot fit in the memory that is free."""
    needed, free = rows * columns * bytes_each, psutil.virtual_memory().available
    require(
        needed <= free,
        f"{rows:,} rows of {columns:,} values need {needed / 1e9:,.1f} GB of memory, and "
        f"{free / 1e9:,.1f} GB is free. Use fewer rows, columns or units.",
    )


def warn_of_missing(cells: int, where: str = "") -> None:
    if cells:
        warnings.warn(
            f"{cells:,} missing cells{where} were filled with their column's training mean "
            "(for a category, with the frequencies of its values).",
            RbmlabWarning,
            stacklevel=2,
        )
