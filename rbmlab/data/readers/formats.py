"""Choosing the reader for a source."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
import psutil

from rbmlab.data.cells import decimal_mark
from rbmlab.data.readers import arrays, corpora, folders, frames
from rbmlab.data.readers.delimited import read_delimited
from rbmlab.data.readers.options import FileOptions, open_text
from rbmlab.data.rows import Examples
from rbmlab.errors import RbmlabError, require

# A text file's cells, their numbers and the preprocessed copy take about this many times its size.
MEMORY_A_BYTE = 8

_UNSUPPORTED = (".xls", ".xlsx", ".ods", ".zip", ".pkl", ".pdf", ".docx")


@contextmanager
def naming(source: object) -> Iterator[None]:
    """Put the file's name before any error in reading it."""
    try:
        yield
    except RbmlabError as error:
        if not isinstance(source, str | os.PathLike) or os.fspath(source) in str(error):
            raise
        raise RbmlabError(f"{os.fspath(source)}: {error}") from error


def read_source(
    source: Any,
    options: FileOptions,
    *,
    label: str | int | None = None,
    names: Iterable[object] = (),
    documents: bool = False,
    like: dict[str, Any] | None = None,
) -> Examples:
    """Whatever a path or an object holds. A table comes back whole, its label included.

    `names` are columns that a header would have; `documents` makes folders and .txt files text;
    `like` is the layout of the training source.
    """
    like = like or {}
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        saved = any((path / name).is_file() for name in ("state.json", "dataset_dict.json"))
        if not saved and not os.fspath(source).startswith(frames.HUB_PREFIX):
            return _read_path(path, options, label, [label, *names], documents, like)
        source = frames.open_dataset(str(path if saved else source))
    if type(source).__module__.startswith("datasets."):
        return frames.from_dataset(source, label, like.get("image_shape"))
    if isinstance(source, pd.DataFrame):
        return Examples(frames.tidy(source))
    return source if isinstance(source, Examples) else Examples(source)


def _read_path(
    path: Path,
    options: FileOptions,
    label: str | int | None,
    names: list[object],
    documents: bool,
    like: dict[str, Any],
) -> Examples:
    require(
        path.exists(),
        "There is no such file or folder. For a Hugging Face data set, write "
        f"{frames.HUB_PREFIX}NAME.",
    )
    suffix, encoding = Path(path.name.removesuffix(".gz")).suffix.lower(), options.encoding
    require(
        suffix not in _UNSUPPORTED, f"{suffix} files cannot be read. Save it as CSV or Parquet."
    )
    if path.is_dir() and documents:
        return folders.read_text_folder(path, encoding)
    if path.is_dir() or suffix in folders.IMAGE_SUFFIXES:
        return folders.read_images(path, like.get("image_shape"))
    if suffix in (".npy", ".npz"):
        return arrays.read_numpy(path, label)
    if suffix in (".parquet", ".pq"):
        return Examples(frames.read_parquet(path))
    needed, free = MEMORY_A_BYTE * path.stat().st_size, psutil.virtual_memory().available
    require(
        needed <= free,
        f"Reading it needs about {needed / 1e9:,.1f} GB of memory, and "
        f"{free / 1e9:,.1f} GB is free.",
    )
    if suffix in (".jsonl", ".ndjson", ".json"):
        return Examples(frames.read_json_lines(path, encoding))
    if documents and suffix not in (".csv", ".tsv"):
        if corpora.is_bag_of_words(path, encoding):
            return Examples(corpora.read_bag_of_words(path, encoding))
        if not options.separator and (
            suffix in (".txt", ".text") or not any(n is not None for n in names)
        ):
            return Examples(corpora.read_lines(path, encoding))
    elif suffix not in (".csv", ".tsv"):
        require(
            not corpora.is_bag_of_words(path, encoding), "This is a bag of words. Use text/topics."
        )
        if _is_libsvm(path, encoding):
            return arrays.read_libsvm(path, encoding, like)
    frame = read_delimited(path, options, names)
    frame.attrs["decimal"] = options.decimal or ("." if documents else decimal_mark(frame))
    return Examples(frame)


def _is_libsvm(path: Path, encoding: str) -> bool:
    with open_text(path, encoding) as file:
        return bool(
            re.search(r"(?m)^\s*[+-]?[\d.]+\s+(qid:\d+\s+)?\d+:[+-]?[\d.]", file.read(10_000))
        )
