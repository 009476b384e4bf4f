"""Text with one record a line, whose cells are parted by spaces."""

import csv
import io
from collections.abc import Iterable
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pandas as pd

from rbmlab.errors import RbmlabError, require, some
from rbmlab.files import replacing
from rbmlab.io.examples import Array
from rbmlab.io.text import OPENERS


def records_in(text: str, width: int, shortest: int | None = None) -> Array:
    """The cells as text, [records, width], with "" for any that a shorter record lacks."""
    cells = f"{width} cells" if shortest is None else f"{shortest} or {width} cells"
    try:
        table = pd.read_csv(
            io.StringIO(f"{'- ' * width}\n{text}"),  # a header, so that no longer line passes
            sep=r"\s+",
            header=None,
            comment="#",
            dtype=object,
            na_filter=False,
            quoting=csv.QUOTE_NONE,
        )
    except pd.errors.ParserError as error:
        raise RbmlabError(f"Each line must have {cells}, and one has more.") from error
    records: Array = table[table[0] != ""].to_numpy()[1:]
    is_short = records[:, (shortest or width) - 1] == ""
    short = [" ".join(record).strip() for record in records[is_short][:1]]
    require(not short, f"Each line must have {cells}, and {some(short)} has fewer.")
    return records


def numbers_in(cells: Array) -> Array:
    try:
        return cells.astype(np.float64)
    except ValueError as error:
        raise RbmlabError(f"It has text where a number belongs: {error}.") from error


def places_in(cells: Array) -> Array:
    """Whole numbers from 0."""
    numbers = numbers_in(cells)
    is_place = (numbers >= 0) & (numbers < 2**31) & (numbers == numbers.round())
    require(is_place.all(), f"Places are whole numbers from 0, not {some(cells[~is_place][:1])}.")
    return numbers.astype(np.int64)


def write_text(pieces: Iterable[str], path: Path) -> None:
    """Compressed, if its name says so."""
    opener = OPENERS.get(path.suffix.lower())
    with replacing(path) as raw, opener(raw, "wb") if opener else nullcontext(raw) as file:
        file.writelines(piece.encode() for piece in pieces)
