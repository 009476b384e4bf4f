"""From raw rows to the variables that a cell model works on."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, cast

import numpy as np

from rbmlab.io.examples import Array, Examples
from rbmlab.modalities.table.cells.residuals import with_residuals
from rbmlab.modalities.table.coding import Coding, Lazy

if TYPE_CHECKING:
    from rbmlab.data.schema import Schema
    from rbmlab.modalities.table.encoder import TableEncoder

CLASS = "(class)"
"""The variable of a label that the machine sees."""


@dataclass
class Reader:
    schema: Schema
    coding: Coding

    @property
    def encoder(self) -> TableEncoder:
        return cast("TableEncoder", self.schema.encoder)

    @cached_property
    def used(self) -> list[str]:
        return self.encoder.used

    @cached_property
    def unused(self) -> list[str]:
        """Such as identifiers. The coding may have a field for whether one is empty."""
        return [name for name in self.encoder.names if name not in self.used]

    def columns(self, examples: Examples) -> dict[str, Array]:
        """As numbers, which are infinite for what is neither known nor a gap."""
        classes = self.schema.class_numbers(examples.labels, len(examples))
        columns = dict.fromkeys(
            self.coding.fields.keys() & self.unused, np.full(len(classes), np.inf)
        )
        columns |= self.encoder.checked_numbers(self.schema.arranged(examples.inputs))
        return columns | {CLASS: np.where(classes < 0, np.nan, classes)}

    def values(self, columns: dict[str, Array]) -> Lazy:
        return with_residuals(self.coding, self.coding.variables(columns))
