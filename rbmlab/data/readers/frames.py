"""Typed tables: Parquet, JSON Lines and Hugging Face data sets."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from rbmlab.data.cells import as_labels, find_column
from rbmlab.data.encoder import require_memory
from rbmlab.data.readers.folders import stack_images
from rbmlab.data.readers.options import open_text
from rbmlab.data.rows import Examples
from rbmlab.errors import RbmlabError, require, some

HUB_PREFIX = "hf:"


def tidy(frame: pd.DataFrame) -> pd.DataFrame:
    """Rows numbered from 1, names as text, and a column of equal lists as one for each place."""
    frame = frame.reset_index(drop=frame.index.name is None).rename(columns=str)
    parts = []
    for name, cells in frame.items():
        if cells.dtype == object and len(cells) and isinstance(cells.iloc[0], list | np.ndarray):
            require(cells.map(np.size).nunique() == 1, f"The lists in {name!r} differ in length.")
            cells = pd.DataFrame(np.stack([np.ravel(cell) for cell in cells])).add_prefix(
                f"{name}_"
            )
        parts.append(cells)
    require(parts, "The table has no columns.")
    return pd.concat(parts, axis=1).set_axis(pd.RangeIndex(1, len(frame) + 1, name="row"))


def read_parquet(path: Path) -> pd.DataFrame:
    try:
        about = pyarrow.parquet.read_metadata(path)
        require_memory(about.num_rows, about.num_columns, 32)
        return tidy(pd.read_parquet(path))
    except pa.ArrowException as error:
        raise RbmlabError(f"It is not a readable Parquet file: {error}") from error


def read_json_lines(path: Path, encoding: str) -> pd.DataFrame:
    rows = {}
    with open_text(path, encoding) as file:
        for number, line in enumerate(file, 1):
            if line.strip():
                try:
                    rows[number] = json.loads(line)
                except json.JSONDecodeError as error:
                    message = f"Line {number} is not JSON ({error.msg}). Give one object a line."
                    raise RbmlabError(message) from error
                require(isinstance(rows[number], dict), f"Line {number} is not one JSON object.")
    return tidy(pd.json_normalize(list(rows.values()))).set_axis(pd.Index(list(rows), name="line"))


def open_dataset(source: str) -> Any:
    """A saved data set's folder, or `hf:NAME`, `hf:NAME:SPLIT` or `hf:NAME:SUBSET:SPLIT`."""
    import datasets

    try:
        if not source.startswith(HUB_PREFIX):
            return datasets.load_from_disk(source)
        name, *rest = source.removeprefix(HUB_PREFIX).split(":")
        return datasets.load_dataset(name, *rest[:-1], split=rest[-1] if rest else "train")
    except (OSError, ValueError, RuntimeError) as error:
        raise RbmlabError(f"The data set could not be loaded: {error}") from error


def from_dataset(dataset: Any, label: str | int | None, shape: Sequence[int] | None) -> Examples:
    """A `datasets.Dataset` as its images if it has any, else as a frame, with classes by name."""
    import datasets

    if isinstance(dataset, datasets.DatasetDict):
        require("train" in dataset, f"Choose one of the data set's splits: {some(dataset)}.")
        dataset = dataset["train"]
    dataset = dataset.with_format(None)
    images = [name for name, kind in dataset.features.items() if isinstance(kind, datasets.Image)]
    frame = dataset.remove_columns(images).to_pandas()
    for name, kind in dataset.features.items():
        if isinstance(kind, datasets.ClassLabel):
            frame[name] = frame[name].map(dict(enumerate(kind.names)))
    if not images:
        return Examples(tidy(frame))
    labels = None if label is None else as_labels(frame[find_column(frame, label, "the label")])
    return Examples(stack_images(dataset[images[0]], shape), labels)
