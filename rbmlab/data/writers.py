"""Writing tables, in which users' text stays text."""

import io
import json
import operator
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from rbmlab.data.readers.alignments import FASTA_SUFFIXES
from rbmlab.errors import RbmlabError, require
from rbmlab.files import replacing
from rbmlab.notices import warn_of

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"\s*[+-](?:[\d.,]+(?:[eE][+-]?\d+)?|-?)\s*")
_MISLEADING = ".arff .bz2 .ckpt .gz .jpg .json .npz .ods .png .sto .xls .xlsx .xz .zip"


def check_suffix(path: Path) -> None:
    """Refuse a name that promises a format other than the delimited text it would get."""
    require(
        path.suffix.lower() not in _MISLEADING.split(),
        f"{path.suffix} files cannot be written. Use .csv, .tsv, .parquet, .jsonl or .npy.",
    )
    require(
        path.suffix.lower() not in FASTA_SUFFIXES,
        f"{path.suffix} is for samples of sequences. Use .csv, .tsv, .parquet, .jsonl or .npy.",
    )


def write_fasta(sequences: list[str], path: Path) -> None:
    with replacing(path) as file:
        file.writelines(f">sample_{n}\n{own}\n".encode() for n, own in enumerate(sequences, 1))


def write_table(
    frame: pd.DataFrame, path: Path, *, separator: str | None = None, header: bool = True
) -> None:
    """Write Parquet, JSON Lines, .npy or else delimited text, as the suffix says."""
    suffix = path.suffix.lower()
    with replacing(path) as file:
        if suffix == ".parquet":
            _of_one_type(frame).to_parquet(file, index=False)
        elif suffix == ".jsonl":
            file.writelines(_json_lines(frame))
        elif suffix == ".npy":
            try:
                np.save(file, frame.to_numpy(np.float64))
            except ValueError as error:
                raise RbmlabError(
                    f"{path.name} can hold numbers only. Write .csv or .parquet."
                ) from error
        else:
            separator = "\t" if suffix == ".tsv" else separator or ","
            text = io.TextIOWrapper(file, encoding="utf-8", newline="")
            _without_formulas(frame).to_csv(text, sep=separator, header=header, index=False)
            text.detach()


def _json_lines(frame: pd.DataFrame) -> Iterator[bytes]:
    """Rows as pandas writes them, but with their floats whole, which it cuts at 15 decimals."""
    lines = frame.to_json(orient="records", lines=True, date_format="iso", double_precision=15)
    for line, cells in zip(lines.splitlines(), frame.to_numpy(object), strict=False):
        row = {
            key: cell if isinstance(cell, float) and own is not None else own
            for (key, own), cell in zip(json.loads(line).items(), cells, strict=True)
        }
        yield f"{json.dumps(row, ensure_ascii=False, separators=(',', ':'))}\n".encode()


def _of_one_type(frame: pd.DataFrame) -> pd.DataFrame:
    """A sheet's column can hold both numbers and words, which Parquet takes as text alone."""
    objects = frame.loc[:, frame.dtypes == "object"]
    mixed = [n for n, cells in objects.items() if {str} < {*map(type, cells.dropna())}]
    return frame.astype(dict.fromkeys(mixed, "string"))


def _without_formulas(frame: pd.DataFrame) -> pd.DataFrame:
    """Put an apostrophe before any text that a spreadsheet would run. Signed numbers are safe."""
    changed = 0

    def defused(cell: object) -> object:
        nonlocal changed
        if isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell):
            changed += 1
            return f"'{cell}"
        return cell

    safe = frame.set_axis([*map(defused, frame.columns)], axis=1)
    texts = np.flatnonzero([dtype.kind == "O" for dtype in frame.dtypes])
    cells = frame.iloc[:, texts].to_numpy(object)
    new = np.frompyfunc(defused, 1, 1)(cells)
    for at in np.flatnonzero(np.frompyfunc(operator.is_not, 2, 1)(new, cells).any(0)):
        safe.isetitem(texts[at], new[:, at])
    warn_of(
        changed,
        ("cell that begins", "cells that begin"),
        "An apostrophe was put before {count} like a spreadsheet formula. Write .parquet or .jsonl "
        "to keep the text as it is.",
    )
    return safe
