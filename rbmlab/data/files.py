"""The bases of the data modules that read users' files."""

import dataclasses
import os
from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar

import pandas as pd
import pyarrow as pa

from rbmlab.config.changes import Until, setting
from rbmlab.core.ranks import Ranks
from rbmlab.data.infer_types import text_markers
from rbmlab.data.labels import find_classes
from rbmlab.data.module import DataModule, known_classes
from rbmlab.data.new_rows import (
    expected_by,
    inputs_and_labels,
    with_training_names,
)
from rbmlab.data.prepare import ALONE, Dataset, HeldOut, Loaded, Part, dataset_of
from rbmlab.data.privacy import declared_identifiers, named_as_personal
from rbmlab.data.schema import Schema
from rbmlab.data.splits import Split, linked, people_in
from rbmlab.data.streams.reservoir import Reservoir
from rbmlab.data.streams.source import StreamLoader, load_sample
from rbmlab.data.targets import read_weights
from rbmlab.errors import RbmlabError, require, require_choice, require_fraction
from rbmlab.io import hub
from rbmlab.io.cells import as_numbers_if_plain
from rbmlab.io.examples import Array, Examples, Expected, FileOptions, SourceFacts, facts_of
from rbmlab.io.folders import require_one_split_of_classes
from rbmlab.io.formats import errors_naming, open_source, read_opened, read_source
from rbmlab.io.names import Choice, as_list, find_columns, match_names
from rbmlab.io.reader import Reader
from rbmlab.memory import STREAM_ADVICE

_OPTIONS = [field.name for field in dataclasses.fields(FileOptions)]


@dataclass(eq=False, kw_only=True)
class PathModule(DataModule):
    """Rows from a path or, in Python, the rows themselves."""

    path: str | None = None
    """The file to train on."""
    test_path: str | None = None
    """The file to test on."""
    test_fraction: float | None = None
    """The share of the rows held out for testing; 0.2 by default, and none with `test_path`."""
    validation_path: str | None = None
    """A file of validation rows, laid out like `path`. With it, none are held out of `path`."""

    locations = ("path", "test_path", "validation_path")
    usual_test_share: ClassVar[float] = 0.2

    def __post_init__(self) -> None:
        super().__post_init__()
        require_fraction(test_fraction=self.test_fraction)

    @property
    def has_training_rows(self) -> bool:
        return self.path is not None

    def read(self) -> Examples:
        return self.load(None, ALONE).examples

    @abstractmethod
    def load(self, schema: Schema | None, ranks: Ranks) -> Loaded: ...

    def training_source(self, schema: Schema | None) -> Any:
        in_memory = (
            "This model was fitted in memory. Give --data.test_path, or --data.path to train on."
        )
        require(self.has_training_rows, in_memory if schema else "Name the data with --data.path.")
        return self.path

    def prepare_data(self) -> None:
        """Say before training, and not hours later, that a file is not there."""
        for key in ("test_path", "validation_path"):
            path = getattr(self, key)
            if isinstance(path, str | os.PathLike) and not hub.is_dataset(path):
                exists = Path(path).expanduser().exists()
                require(exists, f"There is no file or folder {path} for data.{key}.")

    @property
    def validation_share(self) -> float:
        return self.validation if self.validation_path is None else 0.0

    def test_share(self) -> float:
        if self.test_fraction is not None:
            return self.test_fraction
        return self.usual_test_share if self.test_path is None else 0.0

    @property
    def source_name(self) -> str:
        return name_of_source(self.path)


@dataclass(eq=False, kw_only=True)
class FileModule(FileOptions, PathModule):
    """Rows from a path, or in Python from a DataFrame, an array or a `datasets.Dataset`."""

    path: str | None = None
    """The file or folder to train on, or `hf:OWNER/NAME` for a Hugging Face data set."""
    label: Choice = None
    """The label's column, by name or by position from 0 (-1 is the last); or a list of one-hot
    columns or, in regression, of several targets."""
    weight: str | int | None = None
    """A column of numbers from 0 up, which says how much each row counts in training."""
    missing: list[str] | str | None = None
    """Markers of a missing cell in any column. By default each column's own values decide."""
    identifiers: Choice | dict[str, bool] = setting(None, Until.WEIGHTS)
    """Columns that identify people, beside those that are found. They are no input, and rows that
    share a value stay on one side of a split. `{branch: false}` clears a column, and `[]` all."""
    merge_lookalikes: bool = setting(False, Until.RUN_START, in_test=True)
    """Take values for one if they differ only in letter case, spacing or a final full stop."""
    test_path: str | None = None
    """The file or folder to test on."""
    test_options: FileOptions | None = setting(None, Until.ALWAYS)
    """How to read `test_path`, where that differs from `path`: any key from `separator` to
    `sheet`, as in `--data.test_options.skip_rows 1`."""
    stream: bool = False
    """Read the source a chunk at a time. Validation and test rows come from a sample of it."""

    memory_advice = STREAM_ADVICE

    def __post_init__(self) -> None:
        super().__post_init__()
        require_names(label=self.label, missing=self.missing, sheet=self.sheet, weight=self.weight)
        require(len(as_list(self.weight)) < 2, f"data.weight takes one column, not {self.weight}.")
        require(
            not (self.stream and self.per_class),
            "data.per_class keeps few rows, so it cannot go with data.stream.",
        )
        for key in self._given_test_options:
            require_choice("key of data.test_options:", key, _OPTIONS)
        self.check_options()
        self._test_options.check_options()

    @abstractmethod
    def expected(self) -> Expected:
        """What the settings say of the training source."""

    @abstractmethod
    def interpret(self, opened: Examples, schema: Schema | None) -> Loaded:
        """What a reader gave, with the label, the weights and any identifiers taken out."""

    def reservoir(self) -> Reservoir:
        return Reservoir(self.label, self.markers or ())

    def load(self, schema: Schema | None, ranks: Ranks) -> Loaded:
        path = self.training_source(schema)
        trained_on = schema.source if schema else SourceFacts()
        expected = replace(
            self.expected(),
            units_row=trained_on.units_row,
            named_classes=trained_on.named_classes,
            undoes_apostrophes=(schema or self).conventions.undoes_apostrophes,
            reads_whole=(schema or self).conventions.reads_whole,
        )
        if self.stream:
            return load_sample(self, expected, schema, ranks)
        with errors_naming(path):
            opened = read_source(path, self, expected)
            if opened.source.files and expected.reads_whole:
                require_one_split_of_classes(opened.source.files)
            loaded = self.interpret(opened, schema)
        del opened
        pa.default_memory_pool().release_unused()  # Arrow would hold on to the file's cells
        return loaded

    def split(self, dataset: Dataset, seed: int, held_out: float) -> Split:
        split = partial(super().split, dataset, seed, held_out)
        stream = dataset.loaded.stream
        return split() if stream is None else stream.split(split, dataset.groups)

    @property
    def is_streamed(self) -> bool:
        return self.stream

    def _training_loader(self) -> Any:
        if not self.stream:
            return super()._training_loader()
        return StreamLoader.of(self.splits.spilled(Ranks.current()))

    @property
    def markers(self) -> list[str] | None:
        if self.missing is None:
            return None
        return [str(marker).strip() for marker in as_list(self.missing)]

    def classes_in(self, examples: Examples, schema: Schema | None) -> list[Any]:
        if known := known_classes(examples, schema):
            return known
        classes, source = find_classes(examples.labels, self.merge_lookalikes), examples.source
        is_text = all(isinstance(name, str) for name in classes)
        is_column = source.label in (source.columns or ())
        return as_numbers_if_plain(classes) if is_column and is_text else classes

    def label_markers(
        self, opened: Examples, schema: Schema | None, among_numbers: Sequence[str] = ()
    ) -> list[str]:
        """What stands for a missing label."""
        frame, infers = opened.inputs, (schema or self).conventions.infers_label_markers
        if self.markers is not None or not infers or not isinstance(frame, pd.DataFrame):
            return self.markers or []
        is_column = opened.labels is None and opened.targets is None
        names = find_columns(frame.columns, self.label if is_column else None, "the label")
        return text_markers(frame, names[0], among_numbers)["marked"] if len(names) == 1 else []

    def known_identifiers(
        self, frame: pd.DataFrame, used: Collection[str], schema: Schema | None
    ) -> dict[str, bool]:
        """Whether a column is an identifier, for those that the user, a name or a model decides.

        The settings have another use for the columns in `used`.
        """
        if schema is not None:
            return dict.fromkeys(
                match_names(frame.columns, schema.source.identifiers).values(), True
            )
        if not self.conventions.finds_people:
            return {}
        declared = declared_identifiers(list(frame.columns), self.identifiers)
        rest = frame.drop(columns=[*used, *declared], errors="ignore")
        index = [name for name in facts_of(frame).index_columns if name in rest]
        return dict.fromkeys([*index, *named_as_personal(rest)], True) | declared

    def weights_in(self, frame: pd.DataFrame) -> Array | None:
        return None if self.weight is None else read_weights(frame, self.weight, self.decimal)

    # Test rows

    @cached_property
    def _has_test_split(self) -> bool:
        with errors_naming(self.path):
            is_unset = self.test_path is None and self.test_fraction is None
            return is_unset and hub.has_test_split(self.path, self.label)

    def test_share(self) -> float:
        return 0.0 if self._has_test_split else super().test_share()

    @property
    def _given_test_options(self) -> dict[str, Any]:
        given: Any = self.test_options or {}
        return dict(given if isinstance(given, Mapping) else vars(given))

    @property
    def _test_options(self) -> FileOptions:
        return self._options(self._given_test_options)

    def _options(self, changes: Mapping[str, Any]) -> FileOptions:
        given = {key: value for key, value in changes.items() if value is not None}
        return FileOptions(**{key: getattr(self, key) for key in _OPTIONS} | given)

    def separate_rows(self, schema: Schema, part: Part) -> HeldOut | None:
        path: Any = self.test_path if part == "test" else self.validation_path
        if path is not None:
            origin = f"from {name_of_source(path)}"
        elif (
            part != "test"
            or not self._has_test_split
            or (schema.held_out and dataset_of(self, schema).matches(schema))
        ):
            return None
        else:
            path, origin = self.path, f"from the test split of {self.source_name}"
        if schema.source.label is None:  # a model fitted in memory may not know its column
            schema = replace(schema, source=replace(schema.source, label=self.label))
        schema = schema.merging_lookalikes() if self.merge_lookalikes else schema
        options = self._test_options if part == "test" else self._options({})
        trained_with = schema.reading.decimal if schema.encoder.known else None
        if options.decimal == trained_with and not self._given_test_options.get("decimal"):
            options = replace(options, decimal=None)  # so that another mark is noticed
        with errors_naming(path, "--data.test_options." if part == "test" else "--data."):
            reader, total = open_source(path, options, expected_by(schema, "test")), 0
            if self.stream and isinstance(reader, Reader):
                sample = Reservoir().of(reader, ALONE)
                opened, total = reader.examples(sample.frame), sample.total
            else:
                opened = read_opened(reader)
            opened = with_training_names(schema, opened, options)
            origin += f", a sample of its {total:,}" if len(opened) < total else ""
            examples = inputs_and_labels(schema, opened)
            schema.require_known_labels(examples)
            examples = replace(examples, weights=self._test_weights(opened.inputs, schema))
            return HeldOut(part, examples, schema.encode(examples), origin)

    def _test_weights(self, frame: Any, schema: Schema) -> Array | None:
        """The weights in the column that training had, if the test file has it too."""
        columns = schema.source.columns
        if self.weight is None or not (columns and isinstance(frame, pd.DataFrame)):
            return None
        names = match_names(frame.columns, find_columns(columns, self.weight, "data.weight"))
        return read_weights(frame, [*names.values()], self._test_options.decimal) if names else None


def name_of_source(source: Any) -> str:
    return str(source) if isinstance(source, str | os.PathLike) else "the rows in memory"


def grouped_by_person(examples: Examples, frame: pd.DataFrame, names: list[str]) -> Examples:
    """The examples, grouped by person. `names` are the identifier columns of `frame`."""
    if not names:
        return examples
    groups = linked([*(people_in(frame[name]) for name in names), examples.groups])
    return replace(examples, source=replace(examples.source, identifiers=names), groups=groups)


def require_names(**settings: Any) -> None:
    """Refuse any setting that is neither a name, nor a position, nor a list of them."""
    for key, value in settings.items():
        for name in as_list(value):
            if name is None or isinstance(name, Mapping | list):
                raise RbmlabError(f"data.{key} takes a name, or a list of names, not {value!r}.")
