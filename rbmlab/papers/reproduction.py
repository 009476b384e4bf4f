"""Which work gives which table, and the folder that holds them all."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from rbmlab.errors import require, require_choice, some
from rbmlab.files import write_bytes
from rbmlab.model.folder import locked
from rbmlab.papers.cache import ResultCache
from rbmlab.papers.comparison import Comparison
from rbmlab.papers.newsgroups import Newsgroups
from rbmlab.papers.protocols import DEEP, METHODS, PROTOCOLS
from rbmlab.papers.tables import ResultTable
from rbmlab.papers.timing import training_time
from rbmlab.sweeps.workers import Workers

_SIX_TABLES: list[Callable[[Comparison], ResultTable]] = [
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
_SUFFIXES = (".csv", ".md", ".png")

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
    index = folder / INDEX
    resumes = index.is_file() and index.read_bytes().startswith(_HEAD)
    stems = {*_all_stems(), index.stem}
    used = [
        path.name for path in folder.glob("*") if path.stem in stems and path.suffix in _SUFFIXES
    ]
    require(resumes or not used, f"{folder} holds {some(used)}. Choose another --output.")
    with locked(folder), Workers(trainer) as workers:
        _write_index(folder)
        cache = ResultCache(folder / "cells", workers)
        for table in tables:
            for kind, result in _results(table, kinds, cache, quick):
                stem = folder / _stem(table, kind)
                result.write(stem, f"Table {table}. " if table.isdigit() else "")
                _write_index(folder)
                log.info("Wrote %s.md", stem)
    return index


def _results(
    table: str, kinds: Sequence[str], cache: ResultCache, quick: bool
) -> Iterator[tuple[str, ResultTable]]:
    protocols = {
        key: protocol.quick() if quick else protocol for key, protocol in PROTOCOLS.items()
    }
    if table in _COMPARISONS:
        data, make = _COMPARISONS[table]
        yield from ((kind, make(Comparison(protocols[data, kind], cache))) for kind in kinds)
    elif table == "13":
        tuned = {data: protocol for (data, kind), protocol in protocols.items() if kind == "tuned"}
        yield "", training_time(tuned, cache)
    else:
        yield "", getattr(Newsgroups(cache, quick), table)()


def _stem(table: str, kind: str) -> str:
    return "-".join(filter(None, [f"table{table:0>2}" if table.isdigit() else table, kind]))


def _all_stems() -> list[str]:
    return [_stem(table, kind) for table in TABLES for kind in [*KINDS, ""]]


def _write_index(folder: Path) -> None:
    paths = [folder / f"{stem}.md" for stem in _all_stems()]
    pages = [path.read_bytes() for path in paths if path.exists()]
    write_bytes(folder / INDEX, b"\n".join([_HEAD, *pages]))
