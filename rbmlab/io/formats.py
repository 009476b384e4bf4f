"""Choosing the reader for a source."""

import dataclasses
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from rbmlab.errors import RbmlabError, require
from rbmlab.io import alignments, arrays, arrow, corpora, folders, frames, hub
from rbmlab.io.delimited import read_delimited
from rbmlab.io.examples import Examples, Expected, FileOptions, open_text, suffix_of, unpacked_size
from rbmlab.memory import STREAM_ADVICE, require_room

# A text file's cells, their numbers and the preprocessed copy take about this many times its size.
MEMORY_PER_BYTE = 8

PARQUET = (".parquet", ".pq")
_BY_SUFFIX = {
    **dict.fromkeys([".csv", ".tsv"], "delimited"),
    **dict.fromkeys([".json", ".jsonl", ".ndjson"], "jsonl"),
    **dict.fromkeys([".xlsx", ".xlsm"], "xlsx"),
    **{".arff": "arff", ".npy": "npy", ".npz": "npz"},
}
CONVERT_AND_STREAM = "Save it as CSV or Parquet, and set --data.stream true."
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
    return suffix_of(path) in (*_BY_SUFFIX, ".txt", *PARQUET, *folders.IMAGE_SUFFIXES)


def read_source(source: Any, options: FileOptions, expected: Expected) -> Examples:
    """Whatever a path or an object holds. A table comes back whole, its label included."""
    if hub.is_dataset(source):
        source = hub.read_dataset(source, expected.split)
    elif isinstance(source, str | os.PathLike):
        return _read_path(Path(source).expanduser(), options, expected)
    examples = source if isinstance(source, Examples) else Examples(frames.as_pandas(source))
    if isinstance(examples.inputs, pd.DataFrame):
        return dataclasses.replace(
            examples, inputs=frames.normalise_frame(examples.inputs, expected.ignore)
        )
    return examples


def parquet_files(path: Path) -> list[Path]:
    files = folders.files_in(path) if path.is_dir() else [path]
    return [file for file in files if suffix_of(file) in PARQUET]


def format_of(path: Path, options: FileOptions, expected: Expected) -> str:
    """By its suffix or, for a text file whose suffix may not tell, by its first lines."""
    require(
        path.exists(),
        "There is no such file or folder. For a Hugging Face data set, write "
        f"{hub.HUB_PREFIX}OWNER/NAME.",
    )
    suffix = suffix_of(path)
    if parquet_files(path):
        return "parquet"
    if path.is_dir() or suffix in folders.IMAGE_SUFFIXES:
        return "texts" if path.is_dir() and expected.documents else "images"
    require(
        suffix not in _UNSUPPORTED,
        f"{suffix} files cannot be read. Save it as CSV, xlsx or Parquet.",
    )
    require(
        suffix not in alignments.SUFFIXES,
        "This is an alignment. Use --config sequences/protein or sequences/rna.",
    )
    if suffix in _BY_SUFFIX:
        return _BY_SUFFIX[suffix]
    if corpora.is_bag_of_words(path, options.encoding):
        require(expected.documents, "This is a bag of words. Use text/topics.")
        return "bag of words"
    if not expected.documents and _is_libsvm(path, options.encoding):
        return "libsvm"
    is_prose = suffix in (".txt", ".text") or not expected.names
    return "lines" if expected.documents and is_prose and not options.separator else "delimited"


def _read_path(path: Path, options: FileOptions, expected: Expected) -> Examples:
    encoding = options.encoding
    match kind := format_of(path, options, expected):
        case "parquet":
            table = arrow.read_parquet(path, parquet_files(path), expected.named_classes)
            table = frames.with_named_index(table) if expected.keeps_index else table
            return read_source(table, options, expected)
        case "texts":
            return folders.read_text_folder(path, encoding)
        case "images":
            return folders.read_images(path, expected.image_shape)
        case "npy" | "npz":
            return arrays.read_numpy(path, expected.label)
    cure = STREAM_ADVICE if kind in ("jsonl", "lines", "delimited") else CONVERT_AND_STREAM
    require_room(MEMORY_PER_BYTE * unpacked_size(path), "Reading it needs about", cure)
    match kind:
        case "xlsx":
            return Examples(frames.read_workbook(path, options, expected))
        case "arff":
            return read_source(frames.read_arff(path, encoding), options, expected)
        case "jsonl":
            return Examples(frames.read_json_lines(path, encoding, expected.ignore))
        case "bag of words":
            return Examples(corpora.read_bag_of_words(path, encoding))
        case "libsvm":
            return arrays.read_libsvm(path, encoding, expected)
        case "lines":
            return Examples(corpora.read_lines(path, encoding))
    return Examples(read_delimited(path, options, expected))


def _is_libsvm(path: Path, encoding: str | None) -> bool:
    with open_text(path, encoding) as file:
        start = file.read(10_000)
    return bool(re.search(r"(?m)^\s*[+-]?[\d.]+\s+(qid:\d+\s+)?\d+:[+-]?[\d.]", start))
