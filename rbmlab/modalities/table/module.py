"""The data module for users' tables, arrays and images."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import pandas as pd
import scipy.sparse

from rbmlab.config.changes import Until, setting
from rbmlab.data.encoder import Encoder
from rbmlab.data.files import FileModule, require_names, with_people
from rbmlab.data.infer_types import infer_types
from rbmlab.data.labels import among_classes, check_labels, common_classes, take_label
from rbmlab.data.prepare import Dataset, Loaded
from rbmlab.data.privacy import found_identifiers
from rbmlab.data.reading import Reading, with_unused
from rbmlab.data.schema import Schema
from rbmlab.data.streams.reservoir import Reservoir
from rbmlab.data.targets import take_targets
from rbmlab.errors import require, require_positive, some
from rbmlab.io.examples import Array, Examples, Expected, facts_of, note
from rbmlab.io.folders import image_column, stack_images
from rbmlab.io.frames import as_frame
from rbmlab.io.names import Choice, find_columns, listed, matching
from rbmlab.memory import STREAM, require_memory
from rbmlab.modalities.array.encoder import ArrayEncoder
from rbmlab.modalities.table.encoder import TableEncoder
from rbmlab.modalities.table.select_columns import CATEGORICAL, IDENTIFIER, KINDS, chosen_units
from rbmlab.warnings import warn

MOST_COLUMNS_TYPED_SINGLY = 256
MOST_BINS = 500

_EXAMPLES = {"units": "'{zip: categorical}'", "dates": """'{joined: "%d/%m/%Y"}'"""}


@dataclass
class LoadedColumns(Loaded):
    reading: Reading
    units: dict[str, str]
    """The user's choice, by column."""


@dataclass(eq=False, kw_only=True)
class Table(FileModule):
    """Your own table, array or folder of images, with units chosen for each column."""

    ignore: Choice = setting(None, Until.WEIGHTS)
    """Columns to leave out, by name or position."""
    units: dict[str, str] | None = setting(None, Until.WEIGHTS)
    """Units by column: real, binary, categorical or a registered name. `*` is all other numbers."""
    bins: int | None = setting(None, Until.WEIGHTS)
    """Make each column of numbers or dates one-hot: up to this many bins, beside common values."""
    dates: dict[str, str] | None = setting(None, Until.WEIGHTS)
    """The strptime format of each column of dates that are not written as in ISO 8601."""
    image_size: int | None = setting(None, Until.WEIGHTS)
    """Resize images to this many pixels a side; by default as the first, up to 64."""
    regression: bool = False
    """The label is a number to predict, or a list of such columns, and not a class."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_names(ignore=self.ignore)
        require_positive(image_size=self.image_size)
        require(
            self.bins is None or 2 <= self.bins <= MOST_BINS,
            f"data.bins must be from 2 to {MOST_BINS}, not {self.bins}.",
        )
        for key, own in {"units": self.units or {}, "dates": self.dates or {}}.items():
            require(
                isinstance(own, Mapping) and all(isinstance(value, str) for value in own.values()),
                f"data.{key} takes a value for each column, as in {_EXAMPLES[key]}, not {own!r}.",
            )

    def expected(self) -> Expected:
        named = self.label, self.ignore, self.weight, [*(self.units or ())], [*(self.dates or ())]
        return Expected(
            label=self.label,
            names=[name for choice in named for name in listed(choice)],
            ignore=listed(self.ignore),
            image_shape=self.image_size and (self.image_size, self.image_size),
        )

    def interpret(self, opened: Examples, schema: Schema | None) -> Loaded:
        if isinstance(opened.inputs, pd.DataFrame):
            loaded = self._from_frame(opened, schema)
        else:
            loaded = Loaded(self._with_label(opened, self.markers or ()))
            # Rows that come ready-made, from the estimators, stay as they are.
            if not isinstance(self.path, Examples) or self._goes_by_column:
                loaded = self._from_array(loaded.examples, schema)
        check_labels(loaded.examples)
        return replace(loaded, examples=self._with_rare_classes_pooled(loaded.examples, schema))

    def _with_rare_classes_pooled(self, examples: Examples, schema: Schema | None) -> Examples:
        """With bins, samples hold the label like any other column."""
        if schema is not None:
            classes = schema.classes if schema.source.pooled_classes else None
        else:
            pools = self.bins and self.conventions.protects and not self.public
            classes = common_classes(examples) if pools and examples.labels is not None else None
        if classes is None:
            return examples
        labels, source = among_classes(examples.labels, classes), examples.source
        return replace(examples, labels=labels, source=replace(source, pooled_classes=True))

    def reservoir(self) -> Reservoir:
        named = [name for name, kind in (self.units or {}).items() if kind == CATEGORICAL]
        told = self.label, self.markers or (), not self.regression, True, self.ignore
        return Reservoir(*told, named, self.bins or 1)

    @property
    def _goes_by_column(self) -> bool:
        told = self.ignore or self.identifiers or self.dates or self.missing or self.bins
        told = told or self.weight is not None
        return bool(told or set(self.units or "*") != {"*"})

    def _from_array(self, examples: Examples, schema: Schema | None) -> Loaded:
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
            return Loaded(examples)
        require_memory(inputs.shape[0], inputs.shape[1], 32, STREAM)
        frame = as_frame(inputs)
        typed = self._typed(self._kept(frame, schema), frame, schema, is_array=True)
        source = replace(examples.source, width=frame.shape[1])
        return self._loaded(replace(examples, source=source), frame, typed)

    def _from_frame(self, opened: Examples, schema: Schema | None) -> Loaded:
        frame = opened.inputs
        label = self.label if opened.labels is None and opened.targets is None else []
        kept = self._kept(frame, schema, find_columns(frame.columns, label, "the label"))
        if (name := image_column(kept)) is not None:
            return self._from_images(opened, kept, name, schema)
        typed = self._typed(kept, frame, schema)
        reading = typed.reading
        missing = reading.missing or self.label_markers(opened, schema, reading.among_numbers)
        dated = [name for name, dtype in kept.dtypes.items() if dtype.kind in "mM"]
        zones = {name: str(getattr(kept[name].dt, "tz", "") or "") for name in dated}
        examples = self._with_label(opened, missing)
        examples.source = replace(examples.source, missing=missing, zones=zones or None)
        return self._loaded(examples, frame, typed)

    def _loaded(self, examples: Examples, frame: pd.DataFrame, typed: "Typed") -> Loaded:
        examples = replace(examples, inputs=typed.frame, weights=self._weights(examples, frame))
        return LoadedColumns(with_people(examples, frame, typed.people), typed.reading, typed.units)

    def _from_images(
        self, opened: Examples, kept: pd.DataFrame, name: str, schema: Schema | None
    ) -> Loaded:
        if len(others := kept.columns.drop(name)):
            warn(
                f"The model takes the images in {name!r}, and leaves out {some(others)}. To use "
                f"those instead, name {name!r} in --data.ignore."
            )
        require(not self.bins, "Images cannot be put in bins. Set data.bins to null.")
        frame, missing = opened.inputs, self.label_markers(opened, schema)
        images = stack_images(kept[name].tolist(), self.expected().image_shape)
        told = self.told_identifiers(frame, [name, *frame.columns.difference(kept.columns)], schema)
        examples = self._with_label(opened, missing)
        source = replace(examples.source, images=name, missing=missing)
        examples = replace(
            examples, inputs=images, source=source, weights=self._weights(opened, frame)
        )
        return Loaded(with_people(examples, frame, [column for column in told if told[column]]))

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

    def _kept(
        self, frame: pd.DataFrame, schema: Schema | None, label: Sequence[str] = ()
    ) -> pd.DataFrame:
        ignored = find_columns(frame.columns, self.ignore, "data.ignore")
        weight = find_columns(frame.columns, self.weight, "data.weight")
        require(not {*weight} & {*label}, "One column cannot be the label and the weight.")
        named = schema.encoder.known if schema else chosen_units(list(frame.columns), self.units)
        index = facts_of(frame).index_columns if (schema or self).conventions.finds_people else ()
        unused = [name for name in index if name not in named]
        return frame.drop(columns=[*ignored, *weight, *label, *unused])

    def _typed(
        self,
        frame: pd.DataFrame,
        whole: pd.DataFrame,
        schema: Schema | None,
        *,
        is_array: bool = False,
    ) -> "Typed":
        """As a trained model reads the columns, or else as they decide."""
        if schema is not None and (names := schema.encoder.known):
            note(frame, decimal=self.decimal)
            reading = with_unused(schema.reading, frame, names)
            found = matching(frame.columns, names) | schema.columns_in(frame)
            known = {name: found[name] for name in names if name in found and name in reading.forms}
            people = [*self.told_identifiers(whole, (), schema)]
            return Typed(reading.typed(frame, known), reading, people, {})
        require(
            frame.shape[1],
            "No column is left to learn from. If the cells ran together, set --data.separator.",
        )
        columns = list(whole.columns)
        chosen, patterns = chosen_units(columns, self.units), self.dates or {}
        ignored = [
            *find_columns(columns, self.ignore, "data.ignore"),
            *facts_of(whole).index_columns,
        ]
        used = {*columns} - {*frame.columns, *ignored}
        told = self.told_identifiers(whole, [*used, *chosen, *patterns], schema)
        people = [name for name in told if told[name]]
        both = [name for name in people if name in chosen]
        require(not both, f"{some(both)} cannot be in both data.identifiers and data.units.")
        dated = zip(
            find_columns(columns, list(patterns), "data.dates"), patterns.values(), strict=True
        )
        reading = self.infer_types(
            frame,
            [name for name in frame.columns if name in people or chosen.get(name) == CATEGORICAL],
            {name: pattern for name, pattern in dated if name in frame},
            quantities={*columns} if is_array or "*" in chosen else chosen,
        )
        cells = reading.cells(frame, {name: name for name in frame.columns})
        found_by_values = self.find_identifiers(cells, reading, is_array=is_array)
        people += [name for name in found_by_values if name not in told and name not in chosen]
        for name in filter(reading.forms.__contains__, people):
            reading.forms[name]["unfit"] = IDENTIFIER
        people = people if self.conventions.finds_people else []
        return Typed(reading.as_frame(cells).set_axis(frame.index), reading, people, chosen)

    def infer_types(
        self,
        frame: pd.DataFrame,
        texts: list[str],
        dates: dict[str, str],
        quantities: Collection[str],
    ) -> Reading:
        return infer_types(frame, texts, dates, self.markers, self.decimal, quantities=quantities)

    def find_identifiers(
        self, cells: dict[str, Any], reading: Reading, *, is_array: bool
    ) -> list[str]:
        return [] if is_array else found_identifiers(cells, reading)

    def fit_encoder(self, train: Examples, dataset: Dataset) -> Encoder:
        if isinstance(loaded := dataset.loaded, LoadedColumns):
            return TableEncoder.fit(
                train,
                loaded.reading,
                loaded.units,
                merge_lookalikes=self.merge_lookalikes,
                bins=self.bins,
                private=dataset.is_private,
                source=Examples(dataset.examples.inputs, groups=dataset.groups),
            )
        units = (self.units or {}).get("*")
        return ArrayEncoder.fit(
            train, units and KINDS.get(units, units), private=dataset.is_private
        )


class Typed(NamedTuple):
    frame: pd.DataFrame
    """Its cells need no more parsing."""
    reading: Reading
    people: list[str]
    """The columns that are identifiers."""
    units: dict[str, str]
