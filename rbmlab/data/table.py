"""The data module for users' tables, arrays and images."""

from dataclasses import dataclass

import pandas as pd
import scipy.sparse

from rbmlab.data.cells import as_text, find_column, typed
from rbmlab.data.columns import CATEGORICAL, KINDS, Columns, chosen_units
from rbmlab.data.encoder import Encoder, require_memory
from rbmlab.data.files import FromFiles
from rbmlab.data.matrix import Matrix
from rbmlab.data.readers.delimited import numbered
from rbmlab.data.readers.formats import naming, read_source
from rbmlab.data.rows import Examples
from rbmlab.data.sources import check_labels, take_label
from rbmlab.errors import require, require_positive

MOST_COLUMNS_TYPED_SINGLY = 256


@dataclass(eq=False, kw_only=True)
class Table(FromFiles):
    """Your own table, array or folder of images, with units chosen for each column."""

    ignore: list[str | int] | str | None = None
    """Columns to leave out, by name or position."""
    units: dict[str, str] | None = None
    """Units by column: real, binary, categorical or a registered name. `*` is all other numbers."""
    image_size: int | None = None
    """Resize images to this many pixels a side; by default as the first, up to 64."""

    @property
    def _ignored(self) -> list[str | int]:
        return [self.ignore] if isinstance(self.ignore, str) else self.ignore or []

    def read(self) -> Examples:
        require_positive(image_size=self.image_size)
        source = self.training_source()
        names = [*self._ignored, *(self.units or {})]
        like = {"image_shape": self.image_size and (self.image_size, self.image_size)}
        with naming(source):
            opened = read_source(source, self, label=self.label, names=names, like=like)
            examples = take_label(opened, self.label)
            check_labels(examples)
            if not isinstance(examples.inputs, pd.DataFrame):
                # Rows that come ready-made, from the estimators, stay as they are.
                return examples if isinstance(source, Examples) else self._from_array(examples)
            examples.inputs = self._typed(examples.inputs, examples.source["columns"])
            return examples

    def _from_array(self, examples: Examples) -> Examples:
        inputs = examples.inputs
        require(
            inputs.ndim > 1, f"Expected rows of values, but the array has shape {inputs.shape}."
        )
        if inputs.ndim > 2 or inputs.shape[1] > MOST_COLUMNS_TYPED_SINGLY:
            require(
                not self.ignore and set(self.units or "*") == {"*"},
                f"Images and arrays of over {MOST_COLUMNS_TYPED_SINGLY} columns are one block, so "
                "ignore does not apply and units takes only the key '*'.",
            )
            if not scipy.sparse.issparse(inputs):
                require_memory(len(inputs), inputs[:1].size, 4 + inputs.itemsize)
            return examples
        require_memory(inputs.shape[0], inputs.shape[1], 32)
        names = numbered(inputs.shape[1])
        frame = pd.DataFrame(
            inputs.toarray() if scipy.sparse.issparse(inputs) else inputs, columns=names
        )
        frame.index += 1
        return Examples(
            self._typed(frame, names), examples.labels, examples.source | {"width": len(names)}
        )

    def _typed(self, frame: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
        self._chosen = chosen_units(columns, self.units)
        ignored = [find_column(columns, name, "data.ignore") for name in self._ignored]
        frame, decimal = (
            frame.drop(columns=ignored, errors="ignore"),
            frame.attrs.get("decimal", "."),
        )
        kept = {
            name: as_text(cells) if self._chosen.get(name) == CATEGORICAL else typed(cells, decimal)
            for name, cells in frame.items()
        }
        require(kept, "No column is left to learn from. If the cells ran together, set separator.")
        return pd.DataFrame(kept)

    def fit_encoder(self, examples: Examples) -> Encoder:
        if isinstance(examples.inputs, pd.DataFrame):
            return Columns.fit(examples.inputs, self._chosen)
        units = (self.units or {}).get("*")
        return Matrix.fit(examples.inputs, units and KINDS.get(units, units))
