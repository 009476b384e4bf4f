"""Which work gives which table, and the folder that holds them all."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from rbmlab.errors import require, require_choice, some
from rbmlab.files import write_bytes
from rbmlab.model.folder import locked
from rbmlab.papers.cache import Cells
from rbmlab.papers.comparison import Comparison
from rbmlab.papers.newsgroups import Newsgroups
from rbmlab.papers.protocols import DEEP, METHODS, PROTOCOLS
from rbmlab.papers.sheets import Sheet
from rbmlab.papers.timing import training_time
from rbmlab.sweeps.workers import Workers

_SIX_TABLES: list[Callable[[Comparison], Sheet]] = [
    Comparison.sparseness,
    *(partial(Comparison.settings, method=method) for method in ("SR-RBM", "SRBM", "LS-RBM")),
    *(partial(Comparison.accuracy, methods=list(methods)) for methods in (METHODS, DEEP)),
]
_COMPARISONS = {
    str(first + number): (data, table)
    for first, data in [(1, "mnist"), (7, "pendigits")]
    for number, table in enumerate(_SIX_TABLES)
} | {"filters": ("mnist", Comparison.filters)}

TABLES = [*_COMPARISONS, "13", "reconstruction", "retrieval"]
KINDS = ["paper", "tuned"]
INDEX = "tables.md"

_HEAD = b"# The papers' tables\n\nWritten by `rbmlab reproduce`.\n"
_WRITTEN = (".csv", ".md", ".png")

log = logging.getLogger("rbmlab")


def reproduce(
    folder: Path,
    tables: Sequence[str],
    kinds: Sequence[str],
    trainer: Mapping[str, Any],
    *,
    quick: bool,
) -> Path:
    """Write the tables, and return the page that holds all that the folder has."""
    for table in tables:
        require_choice("table", table, TABLES)
    ours = (folder / INDEX).is_file() and (folder / INDEX).read_bytes().startswith(_HEAD)
    stems = {_stem(table, kind) for table in TABLES for kind in [*KINDS, ""]} | {"tables"}
    used = [p.name for p in folder.glob("*") if p.stem in stems and p.suffix in _WRITTEN]
    require(ours or not used, f"{folder} holds {some(used)}. Choose another --output.")
    with locked(folder), Workers(trainer) as workers:
        write_bytes(folder / INDEX, _index(folder))
        cells = Cells(folder / "cells", workers)
        for table in tables:
            for kind, sheet in _sheets(table, kinds, cells, quick):
                stem = folder / _stem(table, kind)
                sheet.write(stem, f"Table {table}. " if table.isdigit() else "")
                write_bytes(folder / INDEX, _index(folder))
                log.info("Wrote %s.md", stem)
    return folder / INDEX


def _sheets(
    table: str, kinds: Sequence[str], cells: Cells, quick: bool
) -> Iterator[tuple[str, Sheet]]:
    protocols = {key: own.quick() if quick else own for key, own in PROTOCOLS.items()}
    if table in _COMPARISONS:
        data, make = _COMPARISONS[table]
        yield from ((kind, make(Comparison(protocols[data, kind], cells))) for kind in kinds)
    elif table == "13":
        tuned = {data: own for (data, kind), own in protocols.items() if kind == "tuned"}
        yield "", training_time(tuned, cells)
    else:
        yield "", getattr(Newsgroups(cells, quick), table)()


def _stem(table: str, kind: str) -> str:
    return "-".join(filter(None, [f"table{table:0>2}" if table.isdigit() else table, kind]))


def _index(folder: Path) -> bytes:
    pages = [folder / f"{_stem(table, kind)}.md" for table in TABLES for kind in [*KINDS, ""]]
    return b"\n".join([_HEAD, *(page.read_bytes() for page in pages if page.exists())])
