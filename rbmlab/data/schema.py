"""All that a model remembers of its data."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Generator, Tensor

from rbmlab.core.random import bernoulli
from rbmlab.core.supervised.heads import Classes, Head, Quantities
from rbmlab.data.encoder import Encoder, Span, encoder_class
from rbmlab.data.labels import class_numbers
from rbmlab.data.reading import PLAIN_NUMBER, Reading
from rbmlab.data.rows import Rows
from rbmlab.data.targets import Targets
from rbmlab.errors import RbmlabError, counted, require, some
from rbmlab.io.cells import indices_in
from rbmlab.io.examples import Array, Examples, SourceFacts
from rbmlab.io.frames import as_frame
from rbmlab.io.names import as_list, default_names, require_columns
from rbmlab.warnings import gathered, warn_of

FILLED = (
    "filled with the column's training mean (for a category, with the frequencies of its values)."
)
LATENT = (
    "found. Pretraining and imputation infer such cells from their rows, while features, "
    "fine-tuning and predictions take the column's training mean."
)


@dataclass(frozen=True)
class Conventions:
    """Rules that decide which rows a model has. It keeps them, so its test rows stay its own."""

    finds_people: bool = True
    """Identifiers and any index are no input, and one person's rows and copies stay together."""
    protects: bool = True
    """Rare values are hidden unless the data is public, and the model is examined."""
    infers_label_markers: bool = True
    undoes_apostrophes: bool = True
    reads_whole: bool = True
    """Merged cells, linked folders, parts without a suffix and the like are read as what they are.
    Without it, only the training source is still read as it was."""
    knots_skip_gaps: bool = True
    """Whether the knots of the piecewise-linear encoding leave out filled cells."""
    avoids_seed_zero: bool = True
    """Whether test rows without classes are chosen by other draws than those of the seed 0."""


@dataclass
class Schema:
    """The fitted preprocessing, the class names, and what identifies the training rows."""

    encoder: Encoder
    classes: list[Any]
    binarize: str | None = None
    held_out: float = 0.0
    """The share of the training source that was set aside as test rows."""
    fingerprint: str = ""
    source: SourceFacts = field(default_factory=SourceFacts)
    """How the training file was laid out, so that new files are read in the same way."""
    merge_lookalikes: bool = False
    """Whether a label that it does not know stands for its one known lookalike."""
    targets: Targets | None = None
    """What a regressor predicts. It has no classes."""
    rows: int = 0
    """The number of training rows."""
    conventions: Conventions = field(default_factory=Conventions)

    @property
    def head(self) -> Head:
        """What a network that predicts the targets has at its end."""
        if targets := self.targets:
            return Quantities(len(targets.names), targets.shift, targets.scale)
        return Classes(len(self.classes))

    @property
    def output_names(self) -> list[str]:
        """The class or the quantity that each of the head's outputs stands for."""
        return self.targets.names if self.targets else [*map(str, self.classes)]

    def merging_lookalikes(self) -> Self:
        """A copy that takes a new file's lookalikes for the classes and categories it knows."""
        return replace(self, encoder=self.encoder.merging_lookalikes(), merge_lookalikes=True)

    @property
    def width(self) -> int:
        return sum(plan.size for plan in self.encoder.blocks().values())

    @property
    def input_names(self) -> list[str] | None:
        """The training table's columns, used or not, less the label. An array's have no names."""
        source = self.source
        if source.columns is not None and not source.images:
            return [name for name in source.columns if name not in as_list(source.label)]
        return (self.encoder.known or None) if source.width is None else default_names(source.width)

    @property
    def feature_names(self) -> list[str] | None:
        """The `input_names`, if a program would know the columns by them."""
        is_named = self.source.header is not False or self.encoder.known
        return self.input_names if is_named and self.source.text is None else None

    @property
    def layouts(self) -> dict[int, list[str]]:
        """The columns that rows without names must have, by their number, the fullest first."""
        layouts = (
            self.input_names or default_names(self.width),
            self.encoder.known,
            self.encoder.used,
        )
        return {len(names): names for names in layouts if names}

    def layout(self, width: int) -> list[str]:
        takes = counted(max(self.layouts), "column")
        require(width in self.layouts, f"The model takes {takes}, but these rows have {width:,}.")
        return self.layouts[width]

    @property
    def plain_names(self) -> list[str]:
        """Names for the columns of an encoder that has none of its own."""
        return self.layouts.get(self.width) or default_names(self.width)

    @property
    def spans(self) -> dict[str, Span]:
        return self.encoder.spans(self.plain_names)

    def columns_in(self, frame: pd.DataFrame) -> dict[str, Any]:
        """The frame's column for each one that the model uses: by name, if training had names."""
        used = self.encoder.used or self.layout(self.width)
        named = self.input_names and self.source.has_names
        if named or {*used} <= {*frame.columns} <= {*(self.encoder.known or used)}:
            return require_columns(frame.columns.tolist(), used)
        columns = dict(zip(self.layout(frame.shape[1]), frame.columns, strict=True))
        return {name: columns[key] for name, key in require_columns([*columns], used).items()}

    @property
    def reading(self) -> Reading:
        reading = self.encoder.column_reading
        return reading or Reading(dict.fromkeys(self.layout(self.width), PLAIN_NUMBER))

    def split(self, inputs: Tensor) -> dict[str, Tensor]:
        """The blocks of preprocessed rows that lie side by side, in any shape."""
        sizes = {name: plan.size for name, plan in self.encoder.blocks().items()}
        if inputs.ndim < 2 or inputs.shape[1:].numel() != sum(sizes.values()):
            raise RbmlabError(
                f"The model takes rows of {counted(self.width, 'preprocessed value')}, but this "
                f"batch has the shape {list(inputs.shape)}."
            )
        return dict(zip(sizes, inputs.flatten(1).float().split([*sizes.values()], 1), strict=True))

    def arranged(self, inputs: Any) -> Any:
        """Tables and arrays as the encoder takes them. Every route to the model passes here."""
        if not self.encoder.known:
            if not isinstance(inputs, pd.DataFrame):
                return inputs
            return np.column_stack([*self.reading.cells(inputs, self.columns_in(inputs)).values()])
        if not isinstance(inputs, pd.DataFrame):
            require(np.ndim(inputs) == 2, "Expected a DataFrame or a matrix, even for one row.")
            frame = as_frame(inputs)
            return frame.set_axis(self.layout(frame.shape[1]), axis=1)
        columns = self.columns_in(inputs)
        if all(name == column for name, column in columns.items()):
            return inputs
        return inputs[list(columns.values())].set_axis(list(columns), axis=1)

    @gathered()
    def encode(self, examples: Examples, *, missing_note: str | None = FILLED) -> Rows:
        """Preprocessed rows. `missing_note` is what a warning says becomes of any missing cells."""
        blocks, observed = self.filled(self.encoder.encode(self.arranged(examples.inputs)))
        self._require_same_states(blocks, observed or {})
        if observed and missing_note:
            counts = {name: (~known).sum(0).tolist() for name, known in observed.items()}
            spans = self.spans.values()
            cells = sum(counts[block][units.start] for block, units in spans if block in counts)
            warn_of(cells, ("missing cell was", "missing cells were"), f"{{count}} {missing_note}")
        numbers, values = self.class_numbers(examples.labels, len(examples)), None
        if self.targets:
            numbers, values = examples.target_labels, self.targets.encode(examples)
        elif (unseen := numbers == len(self.classes)).any():
            labels = pd.unique(examples.labels[unseen])
            warn_of(
                unseen.sum(),
                ("row has", "rows have"),
                "{count} a label that no training row has, which counts as an error: {examples}."
                + self._lookalike_hint(labels),
                labels,
            )
        weights = examples.weights
        if weights is not None:
            weights = torch.from_numpy(weights / (weights.mean() if weights.any() else 1)).float()
        return Rows(blocks, torch.from_numpy(numbers).long(), weights, observed, values)

    def _require_same_states(self, blocks: dict[str, Any], observed: dict[str, Tensor]) -> None:
        """Refuse 0 and 1 for a model of spins, and the other way round."""
        if (low := self.encoder.lower_state) is None:
            return
        [(name, values)] = blocks.items()
        known = values[observed[name]] if name in observed else values
        known = known if isinstance(known, Tensor) else torch.from_numpy(known.data)
        wrong = 0.5 if low else -1  # the other kind's lower state, once it is scaled
        if known.numel() and known.min() == wrong and ((known == wrong) | (known == 1)).all():
            raise RbmlabError(
                f"The model was trained on {low} and 1, but these rows hold {-1 - low} and 1. "
                "Convert them."
            )

    def filled(self, blocks: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Tensor] | None]:
        """Blocks with each NaN filled, rounded if `binarize` says so; and the observed masks."""
        dense = {name: block for name, block in blocks.items() if isinstance(block, Tensor)}
        observed = {name: ~block.isnan() for name, block in dense.items() if block.sum().isnan()}
        blocks = dict(blocks)
        for name, known in observed.items():
            blocks[name] = dense[name].where(known, self.encoder.fills()[name])
        if self.binarize == "threshold":
            blocks |= {name: _rounded(blocks[name]) for name in self._binary_blocks()}
        return blocks, observed or None

    def class_numbers(self, labels: Array | None, rows: int) -> Array:
        return class_numbers(labels, self.classes, rows, self.merge_lookalikes)

    def require_known_labels(self, examples: Examples) -> None:
        """Refuse test rows on which the accuracy would be 0 for their spelling alone."""
        numbers = self.class_numbers(examples.labels, len(examples))
        if len(labelled := np.flatnonzero(numbers >= 0)):
            labels = pd.unique(examples.labels[labelled])
            hint = self._lookalike_hint(labels)
            cure = hint or " Check that it is the same column, written alike."
            require(
                (numbers[labelled] < len(self.classes)).any(),
                f"None of its labels, {some(labels, 4)}, is one of the model's classes, "
                f"{some(self.classes, 4)}.{cure}",
            )

    def _lookalike_hint(self, unseen: Array) -> str:
        alike = (indices_in(unseen, self.classes, merge_lookalikes=True) < len(self.classes)).any()
        return " To match those that look alike, set --data.merge_lookalikes true." if alike else ""

    def drawn(self, data: dict[str, Tensor], generator: Generator) -> dict[str, Tensor]:
        """Dense rows with their fractions drawn as 0 or 1, if binarising is by sampling."""
        return data | {name: bernoulli(data[name], generator) for name in self.drawn_blocks}

    @property
    def drawn_blocks(self) -> list[str]:
        return self._binary_blocks() if self.binarize == "sample" else []

    def _binary_blocks(self) -> list[str]:
        kinds = {name: plan.units["class_path"] for name, plan in self.encoder.blocks().items()}
        return [name for name, kind in kinds.items() if kind in ("bernoulli", "spin")]

    @property
    def can_binarize(self) -> bool:
        return bool(self._binary_blocks())

    def state(self) -> dict[str, Any]:
        return vars(self) | {
            "encoder": self.encoder.state(),
            "source": self.source.state(),
            "targets": self.targets and vars(self.targets),
            "conventions": vars(self.conventions),
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        encoder = dict(state["encoder"])
        parts = {
            "encoder": encoder_class(encoder.pop("kind")).from_state(encoder),
            "source": SourceFacts.of(state["source"]),
            "targets": state["targets"] and Targets(**state["targets"]),
            "conventions": Conventions(**state["conventions"]),
        }
        return cls(**state | parts)


def _rounded(block: Any) -> Any:
    if isinstance(block, Tensor):
        return block.clamp(0, 1).round()
    return (block > 0.5).astype(np.float32)
