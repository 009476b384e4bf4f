"""The data module for users' tables, arrays and images."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import pandas as pd
import scipy.sparse

from rbmlab.config.changes import Until, setting
from rbmlab.data.encoder import Encoder
from rbmlab.data.files import FileModule, grouped_by_person, require_names
from rbmlab.data.infer_types import infer_types
from rbmlab.data.labels import among_classes, check_labels, common_classes, take_label
from rbmlab.data.prepare import Dataset, Loaded
from rbmlab.data.privacy import FLAG_VALUES, identifiers_by_value
from rbmlab.data.reading import Reading, with_unused
from rbmlab.data.schema import Schema
from rbmlab.data.streams.reservoir import Reservoir
from rbmlab.data.targets import take_targets
from rbmlab.data.times import zone_of
from rbmlab.errors import require, require_positive, some
from rbmlab.io.examples import Array, Examples, Expected, facts_of, set_facts
from rbmlab.io.folders import image_column, stack_images
from rbmlab.io.frames import as_frame
from rbmlab.io.names import Choice, as_list, find_columns, match_names
from rbmlab.memory import STREAM_ADVICE, require_memory
from rbmlab.modalities.array.encoder import ArrayEncoder
from rbmlab.modalities.table.binned import BinnedEncoder
from rbmlab.modalities.table.bins import USUAL_BINS
from rbmlab.modalities.table.dtypes import types_in
from rbmlab.modalities.table.encoder import TableEncoder
from rbmlab.modalities.table.select_columns import CATEGORICAL, IDENTIFIER, KINDS
from rbmlab.warnings import warn

MOST_COLUMNS_TYPED_SINGLY = 256
MOST_BINS = 500

_EXAMPLES = {"units": "'{zip: categorical}'", "dates": """'{joined: "%d/%m/%Y"}'"""}


class Parsed(NamedTuple):
    """A table's input columns, whose cells need no more parsing."""

    frame: pd.DataFrame
    reading: Reading
    identifiers: list[str]
    units: dict[str, str]
    """The user's choice, by column."""


@dataclass
class LoadedColumns(Loaded):
    reading: Reading
    units: dict[str, str]
    dtypes: dict[str, Any]
    """The types that samples are to have, where the source has any."""
    bins: int


@dataclass(eq=False, kw_only=True)
class Table(FileModule):
    """Your own table, array or folder of images, with units chosen for each column."""

    ignore: Choice = setting(None, Until.WEIGHTS)
    """Columns to leave out, by name or position."""
    units: dict[str, str] | None = setting(None, Until.WEIGHTS)
    """Units by column: real, binary, categorical or a registered name. `*` is all other numbers."""
    bins: int | Literal["auto"] | None = setting(None, Until.WEIGHTS)
    """Make each column of numbers or dates one-hot: up to this many bins, beside common values.
    With auto there are 32, but none for images, over 256 columns, or only bits or spins."""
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
            self.bins in (None, "auto") or 2 <= self._given_bins <= MOST_BINS,
            f"data.bins must be auto, or from 2 to {MOST_BINS}, not {self.bins}.",
        )
        for key, given in {"units": self.units or {}, "dates": self.dates or {}}.items():
            require(
                isinstance(given, Mapping) and all(isinstance(v, str) for v in given.values()),
                f"data.{key} takes a value for each column, as in {_EXAMPLES[key]}, not {given!r}.",
            )

    @property
    def _given_bins(self) -> int:
        return self.bins if isinstance(self.bins, int) else 0

    def _bins_for(self, frame: pd.DataFrame) -> int:
        """Of parsed cells. 0 stands for none."""
        if self.bins != "auto":
            return self._given_bins
        if frame.shape[1] > MOST_COLUMNS_TYPED_SINGLY:
            return 0
        are_flags = (frame.isin(FLAG_VALUES) | frame.isna()).all(axis=None)
        return 0 if are_flags and frame.nunique().le(2).all() else USUAL_BINS

    def expected(self) -> Expected:
        named = self.label, self.ignore, self.weight, [*(self.units or ())], [*(self.dates or ())]
        return Expected(
            label=self.label,
            names=[name for choice in named for name in as_list(choice)],
            ignore=as_list(self.ignore),
            image_shape=self.image_size and (self.image_size, self.image_size),
        )

    def reservoir(self) -> Reservoir:
        return Reservoir(
            self.label,
            self.markers or (),
            has_classes=not self.regression,
            is_table=True,
            ignore=self.ignore,
            categorical=[name for name, kind in (self.units or {}).items() if kind == CATEGORICAL],
            units_per_number=USUAL_BINS if self.bins == "auto" else self._given_bins or 1,
        )

    def interpret(self, opened: Examples, schema: Schema | None) -> Loaded:
        if isinstance(opened.inputs, pd.DataFrame):
            loaded = self._from_frame(opened, schema)
        else:
            loaded = self._from_array(self._with_label(opened, self.markers or ()), schema)
        check_labels(loaded.examples)
        return replace(loaded, examples=self._with_rare_classes_pooled(loaded, schema))

    def _from_frame(self, opened: Examples, schema: Schema | None) -> Loaded:
        frame = opened.inputs
        label = self.label if opened.labels is None and opened.targets is None else []
        inputs = self._input_columns(frame, schema, find_columns(frame.columns, label, "the label"))
        if (name := image_column(inputs)) is not None:
            return self._from_images(opened, inputs, name, schema)
        parsed = self._parse(inputs, frame, schema)
        reading = parsed.reading
        missing = reading.missing or self.label_markers(opened, schema, reading.among_numbers)
        dated = [name for name, dtype in inputs.dtypes.items() if dtype.kind in "mM"]
        zones = {name: str(zone_of(inputs[name].dtype) or "") for name in dated}
        examples = self._with_label(opened, missing)
        examples.source = replace(examples.source, missing=missing, zones=zones or None)
        return self._with_columns(examples, frame, parsed)

    def _from_array(self, examples: Examples, schema: Schema | None) -> Loaded:
        by_column = self._has_column_settings
        if isinstance(self.path, Examples) and not by_column:  # an estimator's rows stay as given
            return Loaded(examples)
        array = examples.inputs
        require(array.ndim > 1, f"Expected rows of values, but the array has shape {array.shape}.")
        if array.ndim > 2 or (array.shape[1] > MOST_COLUMNS_TYPED_SINGLY and not self._given_bins):
            require(
                not by_column,
                f"Images and arrays of over {MOST_COLUMNS_TYPED_SINGLY} columns are one block, so "
                "ignore, identifiers, dates, missing, weight and bins do not apply, and units "
                "takes only the key '*'.",
            )
            if not scipy.sparse.issparse(array):
                require_memory(len(array), array[:1].size, 4 + array.itemsize, STREAM_ADVICE)
            return Loaded(examples)
        require_memory(array.shape[0], array.shape[1], 32, STREAM_ADVICE)
        frame = as_frame(array)
        parsed = self._parse(self._input_columns(frame, schema), frame, schema, is_array=True)
        source = replace(examples.source, width=frame.shape[1])
        return self._with_columns(replace(examples, source=source), frame, parsed)

    @property
    def _has_column_settings(self) -> bool:
        settings = self.ignore, self.identifiers, self.dates, self.missing, self._given_bins
        return any(settings) or self.weight is not None or bool({*(self.units or ())} - {"*"})

    def _from_images(
        self, opened: Examples, inputs: pd.DataFrame, name: str, schema: Schema | None
    ) -> Loaded:
        if len(others := inputs.columns.drop(name)):
            warn(
                f"The model takes the images in {name!r}, and leaves out {some(others)}. To use "
                f"those instead, name {name!r} in --data.ignore."
            )
        require(not self._given_bins, "Images cannot be put in bins. Set data.bins to null.")
        frame, missing = opened.inputs, self.label_markers(opened, schema)
        images = stack_images(inputs[name].tolist(), self.expected().image_shape)
        used = [name, *frame.columns.difference(inputs.columns)]
        is_identifier = self.known_identifiers(frame, used, schema)
        examples = self._with_label(opened, missing)
        source = replace(examples.source, images=name, missing=missing)
        weights = self._weights(opened, frame)
        examples = replace(examples, inputs=images, source=source, weights=weights)
        identifiers = [column for column in is_identifier if is_identifier[column]]
        return Loaded(grouped_by_person(examples, frame, identifiers))

    def _input_columns(
        self, frame: pd.DataFrame, schema: Schema | None, label: Sequence[str] = ()
    ) -> pd.DataFrame:
        ignored = find_columns(frame.columns, self.ignore, "data.ignore")
        weight = find_columns(frame.columns, self.weight, "data.weight")
        require(not {*weight} & {*label}, "One column cannot be the label and the weight.")
        named = schema.encoder.known if schema else self._units_by_column(frame)
        index = facts_of(frame).index_columns if (schema or self).conventions.finds_people else ()
        unused = [name for name in index if name not in named]
        return frame.drop(columns=[*ignored, *weight, *label, *unused])

    def _units_by_column(self, frame: pd.DataFrame) -> dict[str, str]:
        """The user's units by column name. The key `*` stays, for all other columns of numbers."""
        kinds = {key: KINDS.get(name, name) for key, name in (self.units or {}).items()}
        others = {"*": kinds.pop("*")} if "*" in kinds else {}
        names = find_columns(frame.columns, list(kinds), "data.units")
        return others | dict(zip(names, kinds.values(), strict=True))

    def _parse(
        self,
        inputs: pd.DataFrame,
        frame: pd.DataFrame,
        schema: Schema | None,
        *,
        is_array: bool = False,
    ) -> Parsed:
        """The `inputs` among a frame's columns: as a model reads them, or by inferred types."""
        if schema is not None and schema.encoder.known:
            return self._parse_as_trained(inputs, frame, schema)
        require(
            inputs.shape[1],
            "No column is left to learn from. If the cells ran together, set --data.separator.",
        )
        units, patterns = self._units_by_column(frame), self.dates or {}
        ignored = find_columns(frame.columns, self.ignore, "data.ignore")
        label_and_weight = {*frame} - {*inputs, *ignored, *facts_of(frame).index_columns}
        is_identifier = self.known_identifiers(
            frame, [*label_and_weight, *units, *patterns], schema
        )
        identifiers = [name for name in is_identifier if is_identifier[name]]
        both = [name for name in identifiers if name in units]
        require(not both, f"{some(both)} cannot be in both data.identifiers and data.units.")

        texts = [name for name in inputs if name in identifiers or units.get(name) == CATEGORICAL]
        dated = find_columns(frame.columns, list(patterns), "data.dates")
        dates = {n: form for n, form in zip(dated, patterns.values(), strict=True) if n in inputs}
        quantities = {*frame} if is_array or "*" in units else units
        reading = self.infer_types(inputs, texts, dates, quantities)
        cells = reading.cells(inputs)

        by_value = self.find_identifiers(cells, reading, is_array=is_array)
        identifiers += [n for n in by_value if n not in is_identifier and n not in units]
        for name in reading.forms.keys() & identifiers:
            reading.forms[name]["unfit"] = IDENTIFIER
        identifiers = identifiers if self.conventions.finds_people else []
        return Parsed(reading.as_frame(cells, inputs.index), reading, identifiers, units)

    def _parse_as_trained(
        self, inputs: pd.DataFrame, frame: pd.DataFrame, schema: Schema
    ) -> Parsed:
        names = schema.encoder.known
        set_facts(inputs, decimal=self.decimal)
        reading = with_unused(schema.reading, inputs, names)
        present = match_names(inputs.columns, names) | schema.columns_in(inputs)
        known = {name: present[name] for name in names if name in present and name in reading.forms}
        identifiers = list(self.known_identifiers(frame, (), schema))
        cells = reading.cells(inputs, known)
        return Parsed(reading.as_frame(cells, inputs.index), reading, identifiers, {})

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
        return [] if is_array else identifiers_by_value(cells, reading)

    def _with_label(self, opened: Examples, markers: Sequence[str]) -> Examples:
        if self.regression:
            return take_targets(opened, self.label, self.markers, self.decimal)
        return take_label(opened, self.label, markers)

    def _with_columns(self, examples: Examples, frame: pd.DataFrame, parsed: Parsed) -> Loaded:
        examples = replace(examples, inputs=parsed.frame, weights=self._weights(examples, frame))
        examples = grouped_by_person(examples, frame, parsed.identifiers)
        bins = self._bins_for(parsed.frame.drop(columns=parsed.identifiers, errors="ignore"))
        dtypes = types_in(frame) if bins else {}
        return LoadedColumns(examples, parsed.reading, parsed.units, dtypes, bins)

    def _weights(self, examples: Examples, frame: pd.DataFrame) -> Array | None:
        require(
            examples.weights is None or self.weight is None,
            "The rows have weights already, so data.weight cannot take effect.",
        )
        return self.weights_in(frame) if examples.weights is None else examples.weights

    def _with_rare_classes_pooled(self, loaded: Loaded, schema: Schema | None) -> Examples:
        """With bins, samples hold the label like any other column."""
        examples, has_bins = loaded.examples, isinstance(loaded, LoadedColumns) and loaded.bins
        if schema is not None:
            classes = schema.classes if schema.source.pooled_classes else None
        else:
            pools = has_bins and self.conventions.protects and not self.public
            classes = common_classes(examples) if pools and examples.labels is not None else None
        if classes is None:
            return examples
        labels, source = among_classes(examples.labels, classes), examples.source
        return replace(examples, labels=labels, source=replace(source, pooled_classes=True))

    def fit_encoder(self, train: Examples, dataset: Dataset) -> Encoder:
        if isinstance(loaded := dataset.loaded, LoadedColumns):
            options: dict[str, Any] = {
                "merge_lookalikes": self.merge_lookalikes,
                "private": dataset.is_private,
                "all_rows": Examples(dataset.examples.inputs, groups=dataset.groups),
            }
            if loaded.bins:
                return BinnedEncoder.fit_bins(
                    train, loaded.reading, loaded.units, loaded.dtypes, loaded.bins, **options
                )
            return TableEncoder.fit(train, loaded.reading, loaded.units, **options)
        units = (self.units or {}).get("*")
        units = units and KINDS.get(units, units)
        return ArrayEncoder.fit(train, units, private=dataset.is_private)
