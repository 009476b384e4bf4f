"""Choosing the reader for a source."""

import dataclasses
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
import psutil

from rbmlab.data.readers import alignments, arrays, arrow, corpora, folders, frames, hub
from rbmlab.data.readers.delimited import read_delimited
from rbmlab.data.readers.options import Expected, FileOptions, open_text, suffix_of
from rbmlab.data.rows import Examples
from rbmlab.errors import RbmlabError, require

# A text file's cells, their numbers and the preprocessed copy take about this many times its size.
MEMORY_A_BYTE = 8

_PARQUET = (".parquet", ".pq")
_NAMED = ".arff .csv .json .jsonl .ndjson .npy .npz .tsv .txt .xlsx"
_UNSUPPORTED = (".xls", ".ods", ".zip", ".pkl", ".pdf", ".docx")
_OPTION = re.compile(
    rf"--data\.(?=({'|'.join(f.name for f in dataclasses.fields(FileOptions))})\b)"
)


@contextmanager
def naming(source: object, flags: str = "--data.") -> Iterator[None]:
    """Put the file's name before any error in reading it, and `flags` before its options."""
    try:
        yield
    except RbmlabError as error:
        message = _OPTION.sub(flags, str(error))
        if isinstance(source, str | os.PathLike) and os.fspath(source) not in message:
            message = f"{os.fspath(source)}: {message}"
        raise RbmlabError(message) from error


def is_usual(path: Path) -> bool:
    """Whether a name says that the file is in one of the formats that are read here."""
    return suffix_of(path) in (*_NAMED.split(), *_PARQUET, *folders.IMAGE_SUFFIXES)


def read_source(source: Any, options: FileOptions, expected: Expected) -> Examples:
    """Whatever a path or an object holds. A table comes back whole, its label included."""
    if hub.is_dataset(source):
        source = hub.read_dataset(source, expected.split)
    elif isinstance(source, str | os.PathLike):
        return _read_path(Path(source).expanduser(), options, expected)
    examples = source if isinstance(source, Examples) else Examples(source)
    if isinstance(examples.inputs, pd.DataFrame):
        return dataclasses.replace(examples, inputs=frames.tidy(examples.inputs, expected.ignore))
    return examples


def _read_path(path: Path, options: FileOptions, expected: Expected) -> Examples:
    require(
        path.exists(),
        "There is no such file or folder. For a Hugging Face data set, write "
        f"{hub.HUB_PREFIX}OWNER/NAME.",
    )
    suffix = suffix_of(path)
    if path.is_dir():
        if parts := [own for own in folders.files_in(path) if own.suffix.lower() in _PARQUET]:
            table = arrow.read_parquet(parts, expected.named_classes, path)
            return read_source(table, options, expected)
        if expected.documents:
            return folders.read_text_folder(path, options.encoding)
    if path.is_dir() or suffix in folders.IMAGE_SUFFIXES:
        return folders.read_images(path, expected.image_shape)
    require(
        suffix not in _UNSUPPORTED,
        f"{suffix} files cannot be read. Save it as CSV, xlsx or Parquet.",
    )
    require(
        suffix not in alignments.SUFFIXES,
        "This is an alignment. Use --config sequences/protein or sequences/rna.",
    )
    if suffix in (".npy", ".npz"):
        return arrays.read_numpy(path, expected.label)
    if suffix in _PARQUET:
        return read_source(arrow.read_parquet([path], expected.named_classes), options, expected)
    needed, free = MEMORY_A_BYTE * path.stat().st_size, psutil.virtual_memory().available
    require(
        needed <= free,
        f"Reading it needs about {needed / 1e9:,.1f} GB of memory, and "
        f"{free / 1e9:,.1f} GB is free.",
    )
    if suffix in (".xlsx", ".xlsm"):
        return Examples(frames.read_workbook(path, options, expected))
    if suffix == ".arff":
        return read_source(frames.read_arff(path, options.encoding), options, expected)
    if suffix in (".jsonl", ".ndjson", ".json"):
        return Examples(frames.read_json_lines(path, options.encoding, expected.ignore))
    return _read_text(path, suffix, options, expected)


def _read_text(path: Path, suffix: str, options: FileOptions, expected: Expected) -> Examples:
    """A text file whose suffix may not tell what it holds."""
    encoding = options.encoding
    if suffix not in (".csv", ".tsv"):
        if corpora.is_bag_of_words(path, encoding):
            require(expected.documents, "This is a bag of words. Use text/topics.")
            return Examples(corpora.read_bag_of_words(path, encoding))
        if not expected.documents and _is_libsvm(path, encoding):
            return arrays.read_libsvm(path, encoding, expected)
        is_prose = suffix in (".txt", ".text") or not expected.names
        if expected.documents and is_prose and not options.separator:
            return Examples(corpora.read_lines(path, encoding))
    return Examples(read_delimited(path, options, expected))


def _is_libsvm(path: Path, encoding: str | None) -> bool:
    with open_text(path, encoding) as file:
        return bool(
            re.search(r"(?m)^\s*[+-]?[\d.]+\s+(qid:\d+\s+)?\d+:[+-]?[\d.]", file.read(10_000))
        )
