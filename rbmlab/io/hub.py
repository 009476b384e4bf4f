"""Hugging Face data sets, and their splits."""

import logging
import os
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from rbmlab.core.ranks import Ranks
from rbmlab.errors import RbmlabError, require, some
from rbmlab.io.arrow import from_arrow
from rbmlab.io.examples import Array, Examples, Expected
from rbmlab.io.frames import numbered_rows
from rbmlab.io.names import as_list, find_columns
from rbmlab.io.reader import Batch, Reader, done_with, is_small, rows_per_batch, share_of
from rbmlab.memory import STREAM_ADVICE

HUB_PREFIX = "hf:"
ROWS_OF_UNKNOWN_SIZE = 2000


def is_dataset(source: Any) -> bool:
    if not isinstance(source, str | os.PathLike):
        return type(source).__module__.startswith("datasets.")
    files = (Path(source).expanduser() / name for name in ("state.json", "dataset_dict.json"))
    return os.fspath(source).startswith(HUB_PREFIX) or any(map(Path.is_file, files))


def _open_dataset(source: Any) -> Any:
    """A `Dataset`, or a `DatasetDict` if no split is named. See docs/data.md for the names."""
    import datasets

    if not isinstance(source, str | os.PathLike):
        return source
    try:
        if not (text := os.fspath(source)).startswith(HUB_PREFIX):
            return datasets.load_from_disk(str(Path(source).expanduser()))
        name, *rest = re.split(r":(?![^\[]*\]|[/\\])", text.removeprefix(HUB_PREFIX))
        return datasets.load_dataset(name, *rest[:-1], split=(rest and rest[-1]) or None)
    except Exception as error:  # its builders raise errors of many kinds
        cause = f" ({error.__cause__})" if error.__cause__ else ""
        raise RbmlabError(f"The data set could not be loaded: {error}{cause}") from error


def has_test_split(source: Any, label: Any) -> bool:
    """Whether a source has a test split. One whose labels are withheld does not count."""
    splits = _open_dataset(source) if is_dataset(source) else None
    if not isinstance(splits, dict) or "test" not in splits:
        return False
    if not as_list(label):
        return True
    test, train = splits["test"], splits["train" if "train" in splits else "test"]
    names = find_columns(train.column_names, label, "the label")
    if not {*names} <= {*test.column_names}:
        return False
    tables = test.select_columns(names).with_format("arrow").iter(2**16)
    return any(from_arrow(table, classes_of(test)).notna().any(axis=None) for table in tables)


class Hub(Reader):
    """A `Dataset`, or an `IterableDataset`, which every rank has to go through."""

    def __init__(self, source: Any, expected: Expected) -> None:
        self.source, self.expected, dataset = source, expected, _split(source, expected.split)
        self.rows = dataset.with_format("arrow")
        self.step, self.is_small = ROWS_OF_UNKNOWN_SIZE, False
        self.classes, self.transformed = classes_of(dataset), None
        if hasattr(dataset, "num_rows"):
            stored, shown = dataset.data, dataset.format
            self.step = rows_per_batch(stored.num_columns, stored.nbytes / max(1, len(stored)))
            self.is_small = is_small(len(stored) * stored.num_columns, stored.nbytes)
            if shown["type"] == "custom" and expected.reads_whole:
                self.transformed = dataset
                old, new = self.rows[: self.step], self._table(0)
                kept = [n for n in self.classes if n in new.column_names and new[n].equals(old[n])]
                self.classes = {name: self.classes[name] for name in kept}
            elif not shown["output_all_columns"] and expected.reads_whole:
                self.rows = dataset.with_format("arrow", columns=shown["columns"])

    def _table(self, number: int) -> pa.Table:
        rows = slice(number * self.step, (number + 1) * self.step)
        if self.transformed is None:
            return self.rows[rows]
        return type(self.rows).from_dict(dict(self.transformed[rows])).with_format("arrow")[:]

    def batches(self, ranks: Ranks) -> Iterator[Batch]:
        if hasattr(self.rows, "num_rows"):
            share = share_of(-(-len(self.rows) // self.step), ranks)
            tables = ((n, self._table(n), done_with(n, share)) for n in share)
        else:
            every = ((n, table, None) for n, table in enumerate(self.rows.iter(self.step)))
            tables = islice(every, ranks.rank, None, ranks.size)  # type: ignore[assignment]
        for number, table, done in tables:
            lines = number * self.step + 1 + np.arange(len(table))
            yield Batch(number, table, lines, self.source, done)

    def frame(self, table: pa.Table, lines: Array) -> pd.DataFrame:
        return numbered_rows(from_arrow(table, self.classes), int(lines[0]))

    def read(self) -> Examples:
        is_sized = hasattr(self.rows, "num_rows")
        require(is_sized, f"A streamed data set cannot be read whole. {STREAM_ADVICE}")
        return super().read()


def _split(source: Any, split: str) -> Any:
    dataset = _open_dataset(source)
    if not isinstance(dataset, dict):
        return dataset
    require(
        split in dataset,
        f"It has no split {split!r}, but {some(dataset)}. Name the one to use, as in "
        f"{HUB_PREFIX}OWNER/NAME:SPLIT or FOLDER/SPLIT.",
    )
    if len(dataset) > 1:
        logging.getLogger("rbmlab").info("Reading the data set's split %r.", split)
    return dataset[split]


def classes_of(dataset: Any) -> dict[str, list[str]]:
    import datasets

    kinds = (dataset.features or {}).items()
    return {name: kind.names for name, kind in kinds if isinstance(kind, datasets.ClassLabel)}
