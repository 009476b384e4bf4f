"""What every reader shares: its options, and the raw rows that it gives."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Literal, NamedTuple, Self, cast

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from rbmlab.core.labels import UNLABELLED
from rbmlab.errors import RbmlabError, counted, require, require_choice, require_non_negative

Array = NDArray[Any]


@dataclass(frozen=True)
class SourceFacts:
    """How a source was laid out, so that new ones are read in the same way. None is unknown."""

    columns: list[str] | None = None
    """All of a table's columns, the label's included."""
    header: bool | None = None
    width: int | None = None
    """The columns of an array whose columns are taken singly."""
    label: Any = None
    label_type: str | None = None
    """The dtype of labels that were dates."""
    pooled_classes: bool = False
    """Whether its rare classes count as one."""
    target_reading: dict[str, Any] | None = None
    """The fields of the `Reading` of a regressor's targets."""
    missing: Sequence[str] = ()
    """What stands for a missing label."""
    text: str | list[str] | None = None
    images: str | None = None
    identifiers: Sequence[str] = ()
    optional: Sequence[str] | None = None
    """The fields that some records lack."""
    zones: dict[str, str] | None = None
    """The time zone, or "", of each column that had a type of time."""
    polars: bool = False
    separator: str | None = None
    quoted: bool | None = None
    units_row: bool | None = None
    named_classes: bool = True
    first_index: int | None = None
    files: list[str] | None = field(default=None, metadata={"stored": False})
    names: list[str] | None = field(default=None, metadata={"stored": False})
    """Each row's file in a folder, or its name in an alignment."""
    first: str | None = field(default=None, metadata={"stored": False})
    """An alignment's first sequence, with its residues between the sites in lower case."""

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        return cls(**{key: values[key] for key in values if key in cls.__dataclass_fields__})

    def state(self) -> dict[str, Any]:
        """The fields that are set, without those that describe single rows."""
        known = [f for f in fields(self) if getattr(self, f.name) != f.default]
        return {f.name: getattr(self, f.name) for f in known if f.metadata.get("stored", True)}

    @property
    def has_names(self) -> bool:
        return self.width is None if self.header is None else self.header


class FrameFacts(NamedTuple):
    """What a reader found out about a frame. It follows the frame through pandas' operations."""

    separator: str | None = None
    """None unless it was delimited text."""
    header: bool = True
    quoted: bool | None = None
    quoted_na: Mapping[str, bool] = {}
    """By column, whether its NA has quotes, where that tells text from a missing cell."""
    units_row: bool | None = None
    decimal: str | None = None
    """The mark that the user gave."""
    index_columns: Sequence[str] = ()
    """The columns that were an index."""
    optional: Sequence[str] | None = None
    paths: Sequence[str] = ()
    """The columns that were fields of nested objects."""
    lists: Mapping[str, Any] = {}
    """The shape of each column of lists that was spread over several."""
    written_names: Sequence[str] | None = None
    dates: Mapping[str, str] = {}
    """The strptime format of each column for which the file declares one."""


def facts_of(frame: Any) -> FrameFacts:
    facts = getattr(frame, "attrs", {}).get("rbmlab")
    return facts if isinstance(facts, FrameFacts) else FrameFacts()


def set_facts(frame: pd.DataFrame, **facts: Any) -> None:
    frame.attrs["rbmlab"] = facts_of(frame)._replace(**facts)


def _plain_labels(raw: Any) -> Array:
    """Labels as objects that a checkpoint can hold, with dates as text and None where missing."""
    is_datetime = getattr(getattr(raw, "dtype", None), "kind", "") == "M"
    labels = np.array(pd.Series(raw) if is_datetime else raw, dtype=object)
    if pd.api.types.infer_dtype(labels.ravel()) in ("date", "datetime", "datetime64"):
        known = pd.notna(labels)
        labels[known] = [str(label).removesuffix(" 00:00:00") for label in labels[known]]
    labels[pd.isna(labels)] = None
    return labels


@dataclass
class Examples:
    """Raw rows, and optionally their labels, with None or NaN where one is unknown.

    `inputs` is a matrix (dense or sparse), a stack of images, a DataFrame or a list of texts.
    """

    inputs: Any
    labels: Any = None
    source: SourceFacts = SourceFacts()
    """How the file was laid out. Give a dict, such as {"label": -1} for the label's column."""
    weights: Any = None
    """How much each row counts in training, if they differ."""
    targets: Any = None
    """For regression, in place of labels: a column of numbers for each quantity, NaN if unknown."""
    groups: Any = None
    """A value that is the same for rows which must stay on one side of a split, such as one
    person's."""

    def __post_init__(self) -> None:
        if isinstance(source := cast(Any, self.source), Mapping):
            self.source = SourceFacts.of(source)
        if self.targets is not None:
            self.targets = pd.DataFrame(self.targets, dtype=np.float64)
            require(
                len(self.targets) == len(self) and not np.isinf(self.targets.to_numpy()).any(),
                f"The targets of {counted(len(self), 'row')} must be as many numbers or NaN.",
            )
            require(self.labels is None, "Rows have labels or targets, and not both.")
        if self.labels is not None:
            self.labels = _plain_labels(self.labels)
            require(
                self.labels.shape == (len(self),),
                f"The labels of {counted(len(self), 'row')} have shape {self.labels.shape}.",
            )
        if self.groups is not None:
            self.groups = np.asarray(self.groups)
            require(self.groups.shape == (len(self),), "The groups must be one value for each row.")
        if self.weights is not None:
            self.weights = np.asarray(self.weights, np.float64)
            require(
                self.weights.shape == (len(self),)
                and np.isfinite(self.weights).all()
                and (self.weights >= 0).all(),
                "The weights must be one finite number of 0 or more for each row.",
            )

    def __len__(self) -> int:
        return int(self.inputs.shape[0]) if hasattr(self.inputs, "shape") else len(self.inputs)

    def take(self, numbers: Array) -> Self:
        if isinstance(self.inputs, list):
            inputs = [self.inputs[number] for number in numbers]
        else:
            inputs = getattr(self.inputs, "iloc", self.inputs)[numbers]
        return type(self)(
            inputs,
            labels=None if self.labels is None else self.labels[numbers],
            weights=None if self.weights is None else self.weights[numbers],
            targets=None if self.targets is None else self.targets.iloc[numbers],
            groups=None if self.groups is None else self.groups[numbers],
        )

    @property
    def target_labels(self) -> Array:
        """What regression has for class numbers: 0 if a row has any target, else `UNLABELLED`."""
        if self.targets is None:
            return np.full(len(self), UNLABELLED)
        return np.where(self.targets.notna().any(axis=1), 0, UNLABELLED)


@dataclass(eq=False, kw_only=True)
class FileOptions:
    """How to read a file. What is left unset is worked out from the file."""

    separator: str | None = None
    """The character between cells, or `tab` or `space`."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark."""
    header: bool | None = None
    """Whether the first row names the columns."""
    skip_rows: int | None = None
    """Lines to pass over at the top, such as a title."""
    units_row: bool | None = None
    """Whether the row below the header holds units, such as kg, and is to be passed over."""
    quoted: bool | None = None
    """Whether a double quote encloses a cell. Turn it off for files that never quote."""
    encoding: str | None = None
    """The text encoding, such as cp1252 or utf-16. The default is UTF-8, with or without a mark."""
    sheet: str | int | None = None
    """The sheet of a workbook, by name or position."""

    @property
    def delimiter(self) -> str | None:
        names = {"tab": "\t", "\\t": "\t", "space": " "}
        return None if self.separator is None else names.get(self.separator, self.separator)

    def check_options(self) -> None:
        require_choice("decimal", self.decimal, [None, ".", ","])
        require_non_negative(skip_rows=self.skip_rows)
        check_encoding(self.encoding)
        require(
            len(self.delimiter or ",") == 1 and self.delimiter not in ('"', "\n", "\r"),
            "separator must be one character, tab or space.",
        )


def check_encoding(encoding: str | None) -> None:
    try:
        "a".encode(encoding or "utf-8")
    except (LookupError, TypeError) as error:
        raise RbmlabError(f"Unknown encoding {encoding!r}.") from error


@dataclass(frozen=True)
class Expected:
    """What is known of a source before it is read, from the settings or from training."""

    documents: bool = False
    """Whether folders and .txt files hold text."""
    split: str = "train"
    """The part of a data set to take if none is named."""
    label: Any = None
    names: Sequence[Any] = ()
    """Columns that a header would have."""
    ignore: Sequence[Any] = ()
    widths: Sequence[int] = ()
    """The numbers of columns that the model takes."""
    values: Collection[str] = ()
    """The model's categories and classes."""
    unnamed: bool = False
    """Whether the training rows had no header."""
    named_classes: bool = True
    """Whether Hugging Face's classes in Parquet go by their names, and not by their numbers."""
    keeps_index: bool = False
    """Whether an index without a name becomes a column too, to be written again."""
    undoes_apostrophes: bool = True
    """Whether `'=1` is the text `=1`, as it is written for spreadsheets."""
    reads_whole: bool = True
    """See `Conventions`."""
    separator: str | None = None
    quoted: bool = True
    units_row: bool | None = None
    """Whether training skipped a row that looked like units, if the user set that."""
    image_shape: Any = None
    first_index: int | None = None
    """The number of the first feature in the libsvm file of training."""
