"""Hugging Face data sets, and their splits."""

import logging
import os
import re
from pathlib import Path
from typing import Any

import pandas as pd

from rbmlab.errors import RbmlabError, require, some
from rbmlab.io.arrow import from_arrow, require_table_fits
from rbmlab.io.names import as_list, find_columns
from rbmlab.memory import STREAM_ADVICE

HUB_PREFIX = "hf:"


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


def open_split(source: Any, split: str) -> Any:
    dataset = _open_dataset(source)
    if isinstance(dataset, dict):
        require(
            split in dataset,
            f"It has no split {split!r}, but {some(dataset)}. Name the one to use, as in "
            f"{HUB_PREFIX}OWNER/NAME:SPLIT or FOLDER/SPLIT.",
        )
        if len(dataset) > 1:
            logging.getLogger("rbmlab").info("Reading the data set's split %r.", split)
        dataset = dataset[split]
    return dataset


def read_dataset(source: Any, split: str) -> pd.DataFrame:
    dataset = open_split(source, split)
    require(
        hasattr(dataset, "num_rows"), f"A streamed data set cannot be read whole. {STREAM_ADVICE}"
    )
    size = dataset.data.nbytes * len(dataset) // max(1, len(dataset.data))
    require_table_fits(len(dataset), dataset.num_columns, size)
    return from_arrow(dataset.with_format("arrow")[:], classes_of(dataset))


def classes_of(dataset: Any) -> dict[str, list[str]]:
    import datasets

    kinds = (dataset.features or {}).items()
    return {name: kind.names for name, kind in kinds if isinstance(kind, datasets.ClassLabel)}
