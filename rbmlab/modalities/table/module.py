"""The data module for users' tables, arrays and images."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd
import pyarrow as pa
import scipy.sparse

from rbmlab.data.encoder import Encoder
from rbmlab.data.files import require_names
from rbmlab.data.identifiers import found_identifiers
from rbmlab.data.infer_types import infer_types
from rbmlab.data.labels import POOLED, among_classes, check_labels, common_classes, take_label
from rbmlab.data.new_rows import image_column
from rbmlab.data.reading import Reading
from rbmlab.data.rows import Array, Examples
from rbmlab.data.streaming import Streamable
from rbmlab.data.streams.reservoir import Reservoir
from rbmlab.data.targets import take_targets
from rbmlab.errors import require, require_positive, some
from rbmlab.io.folders import stack_images
from rbmlab.io.formats import naming
from rbmlab.io.frames import as_frame
from rbmlab.io.names import Choice, find_columns, listed, matching
from rbmlab.io.options import Expected
from rbmlab.memory import STREAM, require_memory
from rbmlab.migrations.tables import first_identifiers, with_unused
from rbmlab.modalities.array.encoder import ArrayEncoder
from rbmlab.modalities.table.encoder import TableEncoder
from rbmlab.modalities.table.select_columns import CATEGORICAL, IDENTIFIER, KINDS, chosen_units
from rbmlab.warnings import warn

MOST_COLUMNS_TYPED_SINGLY = 256
MOST_BINS = 500

_EXAMPLES = {"units": "'{zip: categorical}'", "dates": """'{joined: "%d/%m/%Y"}'"""}


@dataclass(eq=False, kw_only=True)
class Table(Streamable):
    """Your own table, array or folder of images, with units chosen for each column."""

    ignore: Choice = None
    """Columns to leave out, by name or position."""
    units: dict[str, str] | None = None
    """Units by column: real, binary, categorical or a registered name. `*` is all other numbers."""
    bins: int | None = None
    """Make each column of numbers or dates one-hot: up to this many bins, beside common values."""
    dates: dict[str, str] | None = None
    """The strptime format of each column of dates that are not written as in ISO 8601."""
    image_size: int | None = None
    """Resize images to this many pixels a side; by default as the first, up to 64."""
    regression: bool = False
    """The label is a number to predict, or a list of such columns, and not a class."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_names(ignore=self.ignore)
        require(
            self.bins is None or 2 <= self.bins <= MOST_BINS,
            f"data.bins must be from 2 to {MOST_BINS}, not {self.bins}.",
        )
        for key, own in {"units": self.units or {}, "dates": self.dates or {}}.items():
            require(
                isinstance(own, Mapping) and all(isinstance(value, str) for value in own.values()),
                f"data.{key} takes a value for each column, as in {_EXAMPLES[key]}, not {own!r}.",
            )

    def read(self) -> Examples:
        require_positive(image_size=self.image_size)
        source, ignore = self.training_source(), listed(self.ignore)
        expected = Expected(
            label=self.label,
            names=[
                *listed(self.label),
                *ignore,
                *listed(self.weight),
                *(self.units or {}),
                *(self.dates or {}),
            ],
            ignore=ignore,
            image_shape=self.image_size and (self.image_size, self.image_size),
        )
        with naming(source):
            opened = self.open_training(expected)
            if isinstance(opened.inputs, pd.DataFrame):
                examples = self._from_frame(opened, expected)
            else:
                examples = self._with_label(opened, self.markers or ())
                # Rows that come ready-made, from the estimators, stay as they are.
                if not isinstance(source, Examples) or self._goes_by_column:
                    examples = self._from_array(examples)
            check_labels(examples)
            examples = self._with_rare_classes_pooled(examples)
        del opened
        pa.default_memory_pool().release_unused()  # Arrow would hold on to the file's cells
        return examples

    def _with_rare_classes_pooled(self, examples: Examples) -> Examples:
        """With bins, samples hold the label like any other column."""
        if self.stored is not None:
            classes = self.stored.classes if self.stored.source.get(POOLED) else None
        else:
            pools = self.bins and self.is_private and examples.labels is not None
            classes = common_classes(examples) if pools else None
        if classes is None:
            return examples
        labels = among_classes(examples.labels, classes)
        return replace(examples, labels=labels, source=examples.source | {POOLED: True})

    def survey(self) -> Reservoir:
        named = [name for name, kind in (self.units or {}).items() if kind == CATEGORICAL]
        told = self.label, self.markers or (), not self.regression, True, self.ignore
        return Reservoir(*told, named, self.bins or 1)

    @property
    def _goes_by_column(self) -> bool:
        told = self.ignore or self.identifiers or self.dates or self.missing or self.bins
        told = told or self.weight is not None
        return bool(told or set(self.units or "*") != {"*"})

    def _from_array(self, examples: Examples) -> Examples:
        inputs = examples.inputs
        require(
            inputs.ndim > 1, f"Expected rows of values, but the array has shape {inputs.shape}."
        )
        if inputs.ndim > 2 or (inputs.shape[1] > MOST_COLUMNS_TYPED_SINGLY and not self.bins):
            require(
                not self._goes_by_column,
                f"Images and arrays of over {MOST_COLUMNS_TYPED_SINGLY} columns are one block, so "
                "ignore, identifiers, dates, missing, weight and bins do not apply, and units "
                "takes only the key '*'.",
            )
            if not scipy.sparse.issparse(inputs):
                require_memory(len(inputs), inputs[:1].size, 4 + inputs.itemsize, STREAM)
            return examples
        require_memory(inputs.shape[0], inputs.shape[1], 32, STREAM)
        frame = as_frame(inputs)
        typed, people = self._typed(self._kept(frame), frame, is_array=True)
        source, weights = (
            examples.source | {"width": frame.shape[1]},
            self._weights(examples, frame),
        )
        examples = replace(examples, inputs=typed, source=source, weights=weights)
        return self.with_people(examples, frame, people)

    def _from_frame(self, opened: Examples, expected: Expected) -> Examples:
        frame = opened.inputs
        label = self.label if opened.labels is None and opened.targets is None else []
        kept = self._kept(frame, find_columns(frame.columns, label, "the label"))
        if (name := image_column(kept)) is not None:
            if len(others := kept.columns.drop(name)):
                warn(
                    f"The model takes the images in {name!r}, and leaves out {some(others)}. To "
                    f"use those instead, name {name!r} in --data.ignore."
                )
            require(not self.bins, "Images cannot be put in bins. Set data.bins to null.")
            inputs = stack_images(kept[name].tolist(), expected.image_shape)
            source: dict[str, Any] = {"images": name, "missing": self._label_markers(opened)}
            told = self.told_identifiers(frame, [name, *frame.columns.difference(kept.columns)])
            people = [own for own in told if told[own]]
        else:
            inputs, people = self._typed(kept, frame)
            source = {"missing": self._label_markers(opened, self._reading)}
            if dated := [name for name, dtype in kept.dtypes.items() if dtype.kind in "mM"]:
                source["zones"] = {
                    name: str(getattr(kept[name].dt, "tz", "") or "") for name in dated
                }
        examples = self._with_label(opened, source["missing"])
        source, weights = examples.source | source, self._weights(opened, frame)
        examples = replace(examples, inputs=inputs, source=source, weights=weights)
        return self.with_people(examples, frame, people)

    def _label_markers(self, opened: Examples, reading: Reading | None = None) -> list[str]:
        if reading is None:
            return self.label_markers(opened)
        return reading.missing or self.label_markers(opened, reading.among_numbers)

    def _with_label(self, opened: Examples, markers: Sequence[str]) -> Examples:
        if self.regression:
            return take_targets(opened, self.label, self.markers, self.decimal)
        return take_label(opened, self.label, markers)

    def _weights(self, examples: Examples, frame: pd.DataFrame) -> Array | None:
        require(
            examples.weights is None or self.weight is None,
            "The rows have weights already, so data.weight cannot take effect.",
        )
        return self.weights_in(frame) if examples.weights is None else examples.weights

    def _kept(self, frame: pd.DataFrame, label: list[str] | None = None) -> pd.DataFrame:
        ignored = find_columns(frame.columns, self.ignore, "data.ignore")
        weight = find_columns(frame.columns, self.weight, "data.weight")
        require(not {*weight} & {*(label or ())}, "One column cannot be the label and the weight.")
        named = [*chosen_units(list(frame.columns), self.units)] if self.stored is None else []
        named += self.stored.encoder.known if self.stored else []
        index = [name for name in frame.attrs.get("index", ()) if name not in named]
        return frame.drop(
            columns=[*ignored, *weight, *(label or []), *index * (not self.is_legacy)]
        )

    def _typed(
        self, frame: pd.DataFrame, whole: pd.DataFrame, *, is_array: bool = False
    ) -> tuple[pd.DataFrame, list[str]]:
        """The columns as a bound model reads them or as they decide; and the identifiers."""
        if self.stored is not None and self.stored.encoder.known:
            names, frame.attrs["decimal"] = self.stored.encoder.known, self.decimal
            self._reading = with_unused(self.stored.reading, frame, names)
            found = matching(frame.columns, names) | self.stored.columns_in(frame)
            known = found.keys() & self._reading.forms.keys()
            typed = self._reading.typed(frame, {n: found[n] for n in names if n in known})
            return typed, [*self.told_identifiers(whole, ())]
        require(
            frame.shape[1],
            "No column is left to learn from. If the cells ran together, set --data.separator.",
        )
        columns = list(whole.columns)
        self._chosen = chosen_units(columns, self.units)
        ignored = [
            *find_columns(columns, self.ignore, "data.ignore"),
            *whole.attrs.get("index", ()),
        ]
        used = {*columns} - {*frame.columns, *ignored}
        told = self.told_identifiers(whole, [*used, *self._chosen, *(self.dates or ())])
        people = [name for name in told if told[name]]
        both = [name for name in people if name in self._chosen]
        require(not both, f"{some(both)} cannot be in both data.identifiers and data.units.")
        self._reading = reading = self._decided(frame, columns, people, is_array)
        cells = reading.cells(frame, {name: name for name in frame.columns})
        if self.is_legacy or not is_array:
            shown = (first_identifiers if self.is_legacy else found_identifiers)(cells, reading)
            people += [name for name in shown if name not in told and name not in self._chosen]
        for name in filter(reading.forms.__contains__, people):
            reading.forms[name]["unfit"] = IDENTIFIER
        return reading.as_frame(cells).set_axis(frame.index), people

    def _decided(
        self, frame: pd.DataFrame, columns: list[str], people: list[str], is_array: bool
    ) -> Reading:
        patterns, chosen = self.dates or {}, self._chosen
        dated = find_columns(columns, list(patterns), "data.dates")
        dates = {n: own for n, own in zip(dated, patterns.values(), strict=True) if n in frame}
        texts = [n for n in frame.columns if n in people or chosen.get(n) == CATEGORICAL]
        quantities = {*columns} if is_array or "*" in chosen else chosen
        told = frame, texts, dates, self.markers, self.decimal
        return infer_types(*told, quantities=quantities, legacy=self.is_legacy)

    def fit_encoder(self, examples: Examples) -> Encoder:
        inputs, groups, private = examples.inputs, examples.groups, self.is_private
        if isinstance(inputs, pd.DataFrame):
            told = self._chosen, self._reading, self.merge_lookalikes, self.bins
            source = Examples(self.examples.inputs, groups=self.groups)
            return TableEncoder.fit(
                inputs, *told, examples.weights, groups, private=private, source=source
            )
        units = (self.units or {}).get("*")
        return ArrayEncoder.fit(inputs, units and KINDS.get(units, units), groups, private=private)
