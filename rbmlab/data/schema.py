"""All that a model remembers of its data."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Generator, Tensor

from rbmlab.core.draws import bernoulli
from rbmlab.core.labels import UNLABELLED
from rbmlab.data.columns import Columns
from rbmlab.data.encoder import Encoder
from rbmlab.data.matrix import Matrix
from rbmlab.data.rows import Array, Examples, Rows
from rbmlab.data.words import Words
from rbmlab.errors import RbmlabWarning, some

ENCODERS: dict[str, type[Encoder]] = {"matrix": Matrix, "columns": Columns, "words": Words}


def find_classes(labels: Array | None) -> list[Any]:
    """The distinct labels in order: by value if all read as numbers, else as text."""
    if labels is None:
        return []
    found = [np.asarray(label).item() for label in pd.unique(labels[pd.notna(labels)])]
    try:
        return sorted(found, key=float)
    except (TypeError, ValueError):
        return sorted(found, key=str)


def class_numbers(labels: Array | None, classes: Sequence[Any], rows: int) -> Array:
    """Each label's place in `classes`: `UNLABELLED` if it is empty, `len(classes)` if absent."""
    if labels is None or not classes:
        return np.full(rows, UNLABELLED)
    codes, found = pd.factorize(labels)
    # Another file may spell a number in another way, such as 1, +1, 1.0 or 1,0.
    places = {key(name): place for key in (_number, str) for place, name in enumerate(classes)}
    numbers = [places.get(str(name), places.get(_number(name), len(classes))) for name in found]
    return np.array([*numbers, UNLABELLED]).take(np.asarray(codes, np.intp))


def _number(label: Any) -> Any:
    try:
        return float(str(label).replace(",", "."))
    except (TypeError, ValueError):
        return str(label)


@dataclass
class Schema:
    """The fitted preprocessing, the class names, and what identifies the training rows."""

    encoder: Encoder
    classes: list[Any]
    binarize: str | None = None
    held_out: float = 0.0
    """The share of the training source that was set aside as test rows."""
    fingerprint: str = ""
    source: dict[str, Any] = field(default_factory=dict)
    """How the training file was laid out, so that new files are read in the same way."""

    def encode(self, examples: Examples, *, fill: bool = True) -> Rows:
        blocks = self.encoder.encode(examples.inputs, fill=fill)
        if self.binarize == "threshold":
            blocks |= {name: _rounded(blocks[name]) for name in self._fractions()}
        numbers = class_numbers(examples.labels, self.classes, len(examples))
        if (unseen := numbers == len(self.classes)).any():
            warnings.warn(
                f"{unseen.sum():,} rows have a label that no training row has "
                f"({some(pd.unique(examples.labels[unseen]))}). They count as errors.",
                RbmlabWarning,
                stacklevel=2,
            )
        return Rows(blocks, torch.from_numpy(numbers).long())

    def drawn(self, data: dict[str, Tensor], generator: Generator) -> dict[str, Tensor]:
        """Dense rows with their fractions drawn as 0 or 1, if binarising is by sampling."""
        if self.binarize != "sample":
            return data
        return data | {name: bernoulli(data[name], generator) for name in self._fractions()}

    def _fractions(self) -> list[str]:
        plans = self.encoder.blocks()
        return [name for name, plan in plans.items() if plan.units["class_path"] == "bernoulli"]

    @property
    def can_binarize(self) -> bool:
        return bool(self._fractions())

    def state(self) -> dict[str, Any]:
        [kind] = [name for name, cls in ENCODERS.items() if type(self.encoder) is cls]
        return vars(self) | {"encoder": {"kind": kind, **vars(self.encoder)}}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        fields = dict(state["encoder"])
        rest = {key: value for key, value in state.items() if key != "encoder"}
        return cls(ENCODERS[fields.pop("kind")](**fields), **rest)


def _rounded(block: Any) -> Any:
    if isinstance(block, Tensor):
        return block.clamp(0, 1).round()
    return (block > 0.5).astype(np.float32)
