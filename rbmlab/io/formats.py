"""Choosing the reader for a source."""

import dataclasses
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from rbmlab.errors import RbmlabError, require
from rbmlab.io import arrays, corpora, folders, frames, hub, parquet
from rbmlab.io.delimited import Delimited
from rbmlab.io.examples import Examples, Expected, FileOptions
from rbmlab.io.reader import Reader
from rbmlab.io.records import JsonLines, read_json
from rbmlab.io.text import LARGEST, Lines, start_of, suffix_of
from rbmlab.io.weka import read_arff
from rbmlab.io.workbooks import read_workbook
from rbmlab.progress import titled

FASTA_SUFFIXES = (".fasta", ".fa", ".faa", ".fna", ".fas", ".afa", ".a2m", ".a3m")
ALIGNMENT_SUFFIXES = (*FASTA_SUFFIXES, ".sto", ".stk")
TABLE_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".xlsx", ".xlsm", *parquet.SUFFIXES)
_UNSUPPORTED = (".xls", ".ods", ".zip", ".pkl", ".pdf", ".docx")
_OPTION = re.compile(
    rf"--data\.(?=({'|'.join(f.name for f in dataclasses.fields(FileOptions))})\b)"
)


@contextmanager
def errors_naming(source: object, flags: str = "--data.") -> Iterator[None]:
    """Put the file's name before any error in reading it, and `flags` before its options."""
    try:
        yield
    except RbmlabError as error:
        message = _OPTION.sub(flags, str(error))
        if isinstance(source, str | os.PathLike) and os.fspath(source) not in message:
            message = f"{os.fspath(source)}: {message}"
        raise RbmlabError(message) from error


def has_known_suffix(path: Path) -> bool:
    """Whether a name says that the file is in one of the formats that are read here."""
    others = ".arff", ".npy", ".npz", ".txt", *folders.IMAGE_SUFFIXES
    return suffix_of(path) in (*TABLE_SUFFIXES, *others)


def read_source(source: Any, options: FileOptions, expected: Expected) -> Examples:
    """Whatever a path or an object holds. A table comes back whole, its label included."""
    return read_opened(open_source(source, options, expected))


@titled("Reading")
def read_opened(opened: Reader | Callable[[], Examples]) -> Examples:
    return opened.read() if isinstance(opened, Reader) else opened()


def open_source(
    source: Any, options: FileOptions, expected: Expected
) -> Reader | Callable[[], Examples]:
    """Its reader or, if it cannot be streamed, a function that reads it.

    A file goes by its suffix or, if that does not tell, by its start.
    """
    if hub.is_dataset(source):
        return hub.Hub(source, expected)
    if not isinstance(source, str | os.PathLike):
        return partial(_in_memory, source, expected)
    path, encoding = Path(source).expanduser(), options.encoding
    require(
        path.exists(),
        "There is no such file or folder. For a Hugging Face data set, write "
        f"{hub.HUB_PREFIX}OWNER/NAME.",
    )
    if parts := parquet.parts_in(path, expected):
        return parquet.Parquet(path, parts, expected)
    if path.is_dir() and expected.documents:
        return partial(folders.read_text_folder, path, encoding, expected)
    if path.is_dir() or (suffix := suffix_of(path)) in folders.IMAGE_SUFFIXES:
        return partial(folders.read_images, path, expected)
    require(
        suffix not in (*_UNSUPPORTED, *parquet.SUFFIXES),
        f"{path.suffix} files cannot be read. Save it as CSV, xlsx or Parquet.",
    )
    require(
        suffix not in ALIGNMENT_SUFFIXES,
        "This is an alignment. Use --config sequences/potts or sequences/protein.",
    )
    match suffix:
        case ".csv" | ".tsv":
            return Delimited(path, options, expected)
        case ".json" | ".jsonl" | ".ndjson":
            lines = r"\s*\{.*\}\s*\n\s*\{" if suffix == ".json" else r"(?!\s*\[)"
            if not re.match(lines, start_of(path, encoding, LARGEST if suffix == ".json" else 99)):
                return partial(read_json, path, encoding, expected)
            return JsonLines(path, options, expected)
        case ".npy":
            return arrays.Numpy(path, expected)
        case ".npz":
            return partial(arrays.read_npz, path, expected.label)
        case ".xlsx" | ".xlsm":
            return lambda: Examples(read_workbook(path, options, expected))
        case ".arff":
            return lambda: Examples(read_arff(path, encoding))
    start = start_of(path, encoding)
    if re.match(r"\s*(\d+[^\S\n]*\n\s*){3}\d+[ \t]+\d+[ \t]+\S+[^\S\n]*(\n|$)", start):
        require(expected.documents, "This is a bag of words. Use text/topics.")
        return lambda: Examples(corpora.read_bag_of_words(path, encoding))
    is_libsvm = re.search(r"(?m)^\s*[+-]?[\d.]+\s+(qid:\d+\s+)?\d+:[+-]?[\d.]", start)
    if is_libsvm and not expected.documents:
        return partial(arrays.read_libsvm, path, encoding, expected)
    is_prose = expected.documents and (suffix in (".txt", ".text") or not expected.names)
    return (Lines if is_prose and not options.separator else Delimited)(path, options, expected)


def _in_memory(source: Any, expected: Expected) -> Examples:
    examples = source if isinstance(source, Examples) else Examples(frames.as_pandas(source))
    if isinstance(inputs := examples.inputs, pd.DataFrame):
        return dataclasses.replace(examples, inputs=frames.normalise_frame(inputs, expected.ignore))
    if hasattr(inputs, "nnz"):
        arrays.checked_sparse(inputs)
    return examples
