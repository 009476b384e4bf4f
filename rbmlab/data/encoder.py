"""The interface of a kind of data. The rest of rbmlab asks it, and never tests its type."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import pandas as pd
from torch import Generator, Tensor

from rbmlab.config.merging import Spec
from rbmlab.data.reading import Reading
from rbmlab.data.rows import Rows
from rbmlab.io.examples import Array, Examples, FileOptions, SourceFacts

if TYPE_CHECKING:
    from PIL.Image import Image

    from rbmlab.config.pretraining import PretrainingConfig
    from rbmlab.data.prepare import Dataset
    from rbmlab.data.schema import Schema
    from rbmlab.model.model import Model

ENCODERS = {
    "matrix": "array.encoder:ArrayEncoder",
    "columns": "table.encoder:TableEncoder",
    "bins": "table.binned:BinnedEncoder",
    "words": "text.encoder:BagOfWordsEncoder",
    "sites": "sequences.encoder:AlignmentEncoder",
}
"""Each `kind`, with its class in `rbmlab.modalities`."""


def encoder_class(kind: str) -> Any:
    return resolve_name(f"rbmlab.modalities.{ENCODERS[kind]}")


class Affine(NamedTuple):
    """Preprocessing that torch can do alone: (rows[:, columns] - shift) / scale."""

    columns: Mapping[int | None, list[int]]
    """By the width of the rows, with None for any."""
    shift: Tensor
    scale: Tensor
    fill: Tensor
    markers: list[float]
    """The numbers that stand for a missing cell, which gets the `fill`."""
    knots: dict[int, Tensor]
    """The knots of any column's quantile transform, which comes first."""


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
    """Preprocessing fitted on training rows. Its `state` is plain values, for checkpoints."""

    kind: ClassVar[str]
    panels: ClassVar[str] = "rbmlab.report.panels:Panels"
    """The class that draws its part of the report."""
    sampler: ClassVar[str] = "rbmlab.model.sampling:RowSampler"
    """The class that turns a machine's chains into its rows."""
    cell_model: ClassVar[str | None] = None
    """The `CellModel` that may fill and score its rows. Without one, the machine does."""
    estimator: ClassVar[str | None] = None
    """The estimator that `rbmlab.load` gives, unless that follows from what the model predicts."""
    holds_documents: ClassVar[bool] = False
    """Whether folders and .txt files are read as text."""
    sample_suffixes: ClassVar[tuple[str, ...]] = ()
    """The suffixes that `write_samples` can write, the usual one first."""
    why_no_imputation: ClassVar[str | None] = None
    times_chains: ClassVar[bool] = False
    """Whether samples need chains that are shown to have forgotten their start."""

    def state(self) -> dict[str, Any]:
        return {"kind": self.kind, **vars(self)}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return cls(**state)

    # Raw rows to blocks, and back
    @abstractmethod
    def blocks(self) -> dict[str, BlockPlan]:
        """The blocks that `encode` returns."""

    @abstractmethod
    def encode(self, inputs: Any) -> dict[str, Any]:
        """Float32 tensors or CSR matrices by block, with NaN for a missing cell."""

    @abstractmethod
    def decode(self, blocks: dict[str, Tensor], generator: Generator | None = None) -> Any:
        """Rows in the data's own units. With a generator, a number is drawn within its bin."""

    def reader(self) -> Callable[[Any, FileOptions], Examples] | None:
        """What reads a new source, if the readers of tables do not."""
        return None

    def inputs_in(self, table: pd.DataFrame, source: SourceFacts) -> Any:
        """What `encode` takes of a new source's table."""
        return table

    def accepted(self, inputs: Any, source: SourceFacts) -> Any:
        """What `encode` takes of the rows that a program gives."""
        return inputs

    @property
    def column_reading(self) -> Reading | None:
        """How it reads a table's cells, if not all as plain numbers."""
        return None

    def fills(self) -> dict[str, Tensor]:
        """Each block's training mean, if it can have missing cells."""
        return {}

    def spans(self, names: list[str]) -> dict[str, Span]:
        """The units of each column. Here and below, `names` are for columns without any."""
        [block] = self.blocks()
        return {name: Span(block, slice(at, at + 1)) for at, name in enumerate(names)}

    def ends(self) -> dict[str, Tensor]:
        """For blocks of numbers, each unit's lowest and highest value in training: [2, units]."""
        return {}

    def two_valued(self) -> dict[str, list[bool]]:
        """For such blocks, whether each unit's column has no value between its `ends`."""
        return {}

    def overshoots(self, inputs: Any) -> dict[str, Array]:
        """For columns that `encode` brings within what training saw, how far beyond each cell lies.

        That is in widths of the training range, and infinite for a category that was never seen.
        """
        return {}

    def describe(self) -> list[str]:
        """Lines that tell the user what became of the inputs."""
        return []

    def relations(self) -> list[str]:
        """In words, what it has found to hold between columns."""
        return []

    def unscale(self) -> None:  # noqa: B027
        """Let the first block's numbers through as they are, if their scaling was fitted."""

    @property
    def known(self) -> list[str]:
        """The training columns, if it takes them by name and reads their cells itself."""
        return []

    @property
    def used(self) -> list[str]:
        """The `known` columns that reach the model."""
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
        """The document lengths from which a sample of counts draws its length."""
        return [100]

    def value_names(self, names: list[str]) -> list[str]:
        """A name for each visible unit."""
        return names

    def decimals(self, names: list[str]) -> dict[str, int]:
        """The decimal places to which each column of numbers is worth writing."""
        return {}

    def as_table(self, rows: Any, names: list[str], text: str) -> pd.DataFrame:
        """Decoded rows with named columns. `text` names a column that holds a whole row."""
        return rows if isinstance(rows, pd.DataFrame) else pd.DataFrame(rows, columns=names)

    def never_filled(self) -> list[Span]:
        """The units with which imputing must not fill a cell."""
        return []

    def typed(self, table: pd.DataFrame) -> pd.DataFrame:
        """A decoded table with booleans, numbers and times in place of their text."""
        return table

    def typed_column(self, name: str, cells: pd.Series, times: Collection[str] | None) -> pd.Series:
        """The same for one column. If `times` is given, only the times named there are typed."""
        return cells

    def as_given(self, rows: Any, schema: Schema, *, as_table: bool = False) -> Any:
        """Decoded rows in the container and the types that the training rows had in Python."""
        names = schema.feature_names or ()
        is_named = len(names) == rows.shape[1] and not as_table
        return pd.DataFrame(rows, columns=names) if is_named else rows

    def samples_as_given(self, rows: Any, schema: Schema) -> Any:
        return self.as_given(rows, schema)

    def write_samples(self, rows: Any, path: Path) -> None:
        raise NotImplementedError

    def picture(self, rows: Array, columns: int | None = None) -> Image:
        """Decoded rows in a grid, if it has a `picture_shape`."""
        raise NotImplementedError

    def affine(self, schema: Schema) -> Affine | None:
        """None if its preprocessing is more than scaling."""
        return None

    def unrounded(self) -> Self:
        """A copy that decodes whole numbers with their fractions."""
        return self

    def merging_lookalikes(self) -> Self:
        return self

    # What a model does with this kind of data. With None, rows are taken column by column.

    def condition(self, values: Mapping[str, Any]) -> dict[str, Tensor] | None:
        """One row that has the values which samples are given, and NaN elsewhere."""
        return None

    def categories_of(self, column: str) -> list[str] | None:
        return None

    def explain(self, model: Model, inputs: Any) -> pd.DataFrame | None:
        """Each raw row's anomaly score, with its reasons."""
        return None

    def couplings(self, model: Model) -> Array | None:
        return None

    def usage(self, model: Model, rows: Rows) -> dict[str, Tensor]:
        """What its tasks must remember of how the training rows use the first layer."""
        return {}

    def problems(self, model: Model, settings: PretrainingConfig) -> dict[str, str]:
        """What has gone wrong in the first layer without an error, by kind."""
        return {}

    def metrics(
        self,
        model: Model,
        rows: Rows,
        general: dict[str, float],
        training: Callable[[], Rows | None],
    ) -> dict[str, float]:
        """Its own metrics of held-out rows, beside the `general` ones."""
        return {}

    def save_beside(self, folder: Path, model: Model, dataset: Dataset) -> None:  # noqa: B027
        """Write any files of its own into the folder of a finished run."""


def decimals_for(spread: float) -> int:
    """Five digits of a column's spread, however far the column lies from 0."""
    return max(0, 4 - math.floor(math.log10(spread)))


def lower_state_of(units: Spec, shift: Tensor, scale: Tensor) -> int | None:
    for low, kind in (-1, "spin"), (0, "bernoulli"):
        if kind in units["class_path"] and (shift == low).all() and (scale == 1 - low).all():
            return low
    return None
