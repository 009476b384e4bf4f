"""Writing tables, in which users' text stays text."""

import io
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from rbmlab.errors import RbmlabError, RbmlabWarning, require
from rbmlab.files import replacing

_FORMULA = r"(?s)(?:\s*[=+\-@]|[\t\r]).*"
_NUMBER = r"\s*[+-](?:[\d.,]+(?:[eE][+-]?\d+)?|-?)\s*"


def check_suffix(path: Path) -> None:
    """Refuse a name that promises a format other than the delimited text it would get."""
    require(
        path.suffix not in (".gz", ".jpg", ".json", ".npz", ".ods", ".png", ".xls", ".xlsx"),
        f"{path.suffix} files cannot be written. Use .csv, .tsv, .parquet, .jsonl or .npy.",
    )


def write_table(
    frame: pd.DataFrame, path: Path, *, separator: str | None = None, header: bool = True
) -> None:
    """Write Parquet, JSON Lines, .npy or else delimited text, as the suffix says."""
    with replacing(path) as file:
        if path.suffix == ".parquet":
            frame.to_parquet(file, index=False)
        elif path.suffix == ".jsonl":
            frame.to_json(
                file, orient="records", lines=True, force_ascii=False, double_precision=15
            )
        elif path.suffix == ".npy":
            try:
                np.save(file, frame.to_numpy(np.float64))
            except ValueError as error:
                raise RbmlabError(
                    f"{path.name} can hold numbers only. Write .csv or .parquet."
                ) from error
        else:
            separator = "\t" if path.suffix == ".tsv" else separator or ","
            text = io.TextIOWrapper(file, encoding="utf-8", newline="")
            _without_formulas(frame).to_csv(text, sep=separator, header=header, index=False)
            text.detach()


def _without_formulas(frame: pd.DataFrame) -> pd.DataFrame:
    """Put an apostrophe before any text that a spreadsheet would run. Signed numbers are safe."""
    changed = 0

    def defused(cells: pd.Series) -> pd.Series:
        nonlocal changed
        if is_numeric_dtype(cells):
            return cells
        text = cells.astype("string")
        risky = (text.str.fullmatch(_FORMULA) & ~text.str.fullmatch(_NUMBER)).fillna(False)
        changed += int(risky.sum())
        return text.mask(risky, "'" + text)

    safe = pd.concat([defused(cells) for _, cells in frame.items()], axis=1)
    safe.columns = defused(pd.Series(frame.columns, dtype=object))
    if changed:
        warnings.warn(
            f"{changed:,} cells begin like a spreadsheet formula, and were written after an "
            "apostrophe. Write .parquet or .jsonl to keep them as they are.",
            RbmlabWarning,
            stacklevel=3,
        )
    return safe
