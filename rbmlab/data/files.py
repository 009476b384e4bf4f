"""What the data modules for tables and for text share."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import pandas as pd

from rbmlab.data.groups import linked, people_in
from rbmlab.data.identifiers import named_as_personal, told_identifiers
from rbmlab.data.infer_types import text_markers
from rbmlab.data.labels import as_numbers_if_plain, find_classes
from rbmlab.data.new_rows import expected_by, open_like, part_like
from rbmlab.data.paths import FromPaths
from rbmlab.data.rows import Array, Examples, Rows
from rbmlab.data.schema import Schema
from rbmlab.data.weights import read_weights
from rbmlab.errors import RbmlabError, require, require_choice
from rbmlab.io import hub
from rbmlab.io.formats import naming, read_source
from rbmlab.io.names import Choice, find_columns, listed, matching
from rbmlab.io.options import Expected, FileOptions
from rbmlab.migrations.tables import habits_in

_OPTIONS = [field.name for field in dataclasses.fields(FileOptions)]


@dataclass(eq=False, kw_only=True)
class FromFiles(FileOptions, FromPaths):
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
    identifiers: Choice | dict[str, bool] = None
    """Columns that identify people, beside those that are found. They are no input, and rows that
    share a value stay on one side of a split. `{branch: false}` clears a column, and `[]` all."""
    merge_lookalikes: bool = False
    """Take values for one if they differ only in letter case, spacing or a final full stop."""
    test_path: str | None = None
    """The file or folder to test on."""
    test_options: FileOptions | None = None
    """How to read `test_path`, where that differs from `path`: any key from `separator` to
    `sheet`, as in `--data.test_options.skip_rows 1`."""

    testing_keys = ("test_options", "merge_lookalikes")

    def __post_init__(self) -> None:
        super().__post_init__()
        require_names(label=self.label, missing=self.missing, sheet=self.sheet, weight=self.weight)
        require(len(listed(self.weight)) < 2, f"data.weight takes one column, not {self.weight}.")
        own: Any = self.test_options or {}
        own = own if isinstance(own, Mapping) else vars(own)
        for key in own:
            require_choice("key of data.test_options:", key, _OPTIONS)
        own = {key: value for key, value in own.items() if value is not None}
        self._test_options = FileOptions(**{key: getattr(self, key) for key in _OPTIONS} | own)
        self._own_test_options = own
        self._people: dict[str, Array] = {}
        self.check_options()
        self._test_options.check_options()

    @property
    def markers(self) -> list[str] | None:
        return None if self.missing is None else [str(own).strip() for own in listed(self.missing)]

    def bind(self, seed: int, schema: Schema | None = None) -> None:
        if schema is not self.stored and (schema is None or schema is not vars(self).get("schema")):
            self.forget("examples")  # another model may read the columns in another way
        super().bind(seed, schema)

    def find_classes(self) -> list[Any]:
        classes = find_classes(self.examples.labels, self.merge_lookalikes)
        written = self.examples.source.get("label") in self.examples.source.get("columns", ())
        is_text = all(isinstance(name, str) for name in classes)
        return as_numbers_if_plain(classes) if written and is_text else classes

    @property
    def tests_on_held_out_rows(self) -> bool:
        return self.test_path is None and not (self._has_test_split and not self._held_out)

    @cached_property
    def _has_test_split(self) -> bool:
        with naming(self.path):
            return self.test_fraction is None and hub.has_test_split(self.path, self.label)

    def open_training(self, expected: Expected) -> Examples:
        """The training source, laid out as a stored model found it."""
        habits = habits_in(self.stored.source) if self.stored else {}
        return self._open(replace(expected, **habits, undoes_apostrophes=not self.is_legacy))

    def label_markers(self, opened: Examples, among_numbers: Sequence[str] = ()) -> list[str]:
        """What stands for a missing label."""
        frame = opened.inputs
        if self.markers is not None or self.is_legacy or not isinstance(frame, pd.DataFrame):
            return self.markers or []
        is_column = opened.labels is None and opened.targets is None
        names = find_columns(frame.columns, self.label if is_column else None, "the label")
        return text_markers(frame, names[0], among_numbers)["marked"] if len(names) == 1 else []

    def told_identifiers(self, frame: pd.DataFrame, used: Collection[str]) -> dict[str, bool]:
        """Whether each column is one, as far as the user, its name or a bound model says.

        The settings have another use for the columns `used`.
        """
        if self.stored is not None or self.is_legacy:
            stored = self.stored.source.get("identifiers", []) if self.stored else []
            return dict.fromkeys(matching(frame.columns, stored).values(), True)
        given = told_identifiers(list(frame.columns), self.identifiers)
        rest = frame.drop(columns=[*used, *given], errors="ignore")
        index = [name for name in frame.attrs.get("index", ()) if name in rest]
        return dict.fromkeys([*index, *named_as_personal(rest)], True) | given

    def with_people(self, examples: Examples, frame: pd.DataFrame, names: list[str]) -> Examples:
        """The rows, linked by the identifiers of those `names` in the frame that they came from."""
        if self.is_legacy or not names:
            return examples
        keys = {name: people_in(frame[name]) for name in names}
        self._people = keys if self.is_streamed else {}
        source = examples.source | {"identifiers": names}
        return replace(examples, source=source, groups=linked([*keys.values(), examples.groups]))

    def _open(self, expected: Expected) -> Examples:
        return read_source(self.path, self, expected)

    def _open_test(self, schema: Schema, options: FileOptions) -> Examples:
        return open_like(schema, self._test_file, options, expected_by(schema, "test"))

    def weights_in(self, frame: pd.DataFrame) -> Array | None:
        return None if self.weight is None else read_weights(frame, self.weight, self.decimal)

    def test_share(self) -> float:
        return 0.0 if self.test_path is None and self._has_test_split else super().test_share()

    @property
    def _testing_schema(self) -> Schema:
        # A model fitted in memory may not know which column is the label.
        schema = replace(self.schema, source={"label": self.label} | self.schema.source)
        return schema.merging_lookalikes() if self.merge_lookalikes else schema

    def _naming_the_test_file(self) -> AbstractContextManager[None]:
        return naming(self._test_file, "--data.test_options.")

    def test_examples(self) -> Examples:
        if self.tests_on_held_out_rows:
            return self.examples.take(self.split.test)
        schema, options = self._testing_schema, self._test_options
        told = schema.reading.decimal if schema.encoder.known else None
        if options.decimal == told and "decimal" not in self._own_test_options:
            options = replace(options, decimal=None)  # so that another mark is noticed
        with self._naming_the_test_file():
            examples = part_like(schema, opened := self._open_test(schema, options))
            schema.require_known_labels(examples)
            return replace(examples, weights=self._test_weights(opened.inputs))

    def _test_weights(self, frame: Any) -> Array | None:
        """Those in the column that training had, if a test file has it too."""
        columns = self.schema.source.get("columns")
        if self.weight is None or not (columns and isinstance(frame, pd.DataFrame)):
            return None
        found = matching(frame.columns, find_columns(columns, self.weight, "data.weight"))
        return read_weights(frame, [*found.values()], self._test_options.decimal) if found else None

    @cached_property
    def test(self) -> Rows:
        examples = self.test_examples()
        if self.tests_on_held_out_rows:
            return self.schema.encode(examples)
        with self._naming_the_test_file():
            return self._testing_schema.encode(examples)


def require_names(**settings: Any) -> None:
    """Refuse any setting that is neither a name, nor a position, nor a list of them."""
    for key, value in settings.items():
        for name in listed(value):
            if name is None or isinstance(name, Mapping | list):
                raise RbmlabError(f"data.{key} takes a name, or a list of names, not {value!r}.")
