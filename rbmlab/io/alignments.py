"""Alignments in FASTA, A2M, A3M and Stockholm, or in a table's column, stripped of insertions."""

import os
import string
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain, takewhile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rbmlab import limits
from rbmlab.errors import RbmlabError, counted, require
from rbmlab.io.examples import Array, Examples, Expected, FileOptions, SourceFacts
from rbmlab.io.formats import TABLE_SUFFIXES, read_source
from rbmlab.io.frames import as_pandas
from rbmlab.io.names import match_names
from rbmlab.io.text import LINE_END, lines_of, start_of, suffix_of
from rbmlab.progress import titled

LONGEST = 100 * limits.SITES
"""Of a sequence with its insertions."""
_INSERTIONS = str.maketrans("", "", string.ascii_lowercase + ".")
_ANNOTATIONS = ("ss_dssp", "ss_pred", "ss_conf", "sa_dssp")
"""Records in which HH-suite keeps a structure."""


def as_bytes(sequences: list[str]) -> Array:
    """Sequences of one length as a matrix, with `?` for any character beyond ASCII."""
    text = "".join(sequences).encode("ascii", "replace")
    return np.frombuffer(text, np.uint8).reshape(len(sequences), -1)


def read_alignment(
    source: Any, encoding: str | None = None, sites: int | None = None, *, whole: bool = True
) -> Examples:
    """A file's sequences, or those of a list, in capitals and of one length, with their `names`.

    That length is `sites`, if a model is to take them. For `whole`, see `Conventions`.
    """
    records, is_a2m = _records_of(source, encoding, whole)
    names = [name for name, _ in records]
    texts, first = _best_reading([text for _, text in records], is_a2m, sites)
    length = _common_length(texts, sites)[0]
    limits.require_within(limits.SITES, length, "sites", "Cut it into domains.")
    if misfits := [at for at, text in enumerate(texts) if len(text) != length]:
        odd, others = misfits[0], len(misfits) - 1
        fitting = (name for name, text in zip(names, texts, strict=True) if len(text) == length)
        reference = repr(next(fitting, "an alignment")[:80]) if sites is None else "the model"
        more = f", and {counted(others, 'more differs', 'more differ')}" if others else ""
        raise RbmlabError(
            f"The sequence {names[odd][:80]!r} has {counted(len(texts[odd]), 'site')}, but "
            f"{reference} has {length:,}{more}. Align the sequences first, as with hmmalign or "
            "MAFFT."
        )
    return Examples([*map(_in_capitals, texts)], source=SourceFacts(names=names, first=first))


def read_first(source: Any, encoding: str | None, sites: int) -> tuple[str, str, int]:
    """The first sequence's name, its letters as in `SourceFacts.first`, and how many there are.

    It need not have that many `sites`.
    """
    records, is_a2m = _records_of(source, encoding, True)
    return records[0][0], _best_reading([records[0][1]], is_a2m, sites)[1], len(records)


def _records_of(
    source: Any, encoding: str | None, whole: bool
) -> tuple[list[tuple[str, str]], bool]:
    path = Path(source).expanduser() if isinstance(source, str | os.PathLike) else None
    records = _read_records(path, encoding, whole) if path else _as_records(source)
    require(records, "It has no sequences. Give FASTA, in which a line with > names each one.")
    records = [(name, text.rstrip("\0")) for name, text in records]
    limits.require_within(LONGEST, max(len(text) for _, text in records), "letters in one sequence")
    return records, path is not None and suffix_of(path) in (".a2m", ".a3m")


def _in_capitals(text: str) -> str:
    return text.upper().replace(".", "-").replace("~", "-")


def _best_reading(texts: list[str], is_a2m: bool, sites: int | None) -> tuple[list[str], str]:
    """The sequences without insertions, and the first with its own in lower case."""
    # A stop ends a sequence, or else fills its last sites as gaps do.
    bare = [text.rstrip("*") for text in texts]
    padded = [short.ljust(len(text), "-") for short, text in zip(bare, texts, strict=True)]
    candidates = chain(
        _candidates(bare, is_a2m), _candidates(padded, is_a2m) if bare != texts else ()
    )
    best, is_site = max(candidates, key=lambda found: _common_length(found[0], sites)[1])
    return best, _marked(padded[0], is_site).replace(".", "")


def _marked(text: str, is_site: Iterable[bool]) -> str:
    """With capitals or - at the sites, and lower case or a dot elsewhere."""
    return "".join(
        _in_capitals(letter) if kept else letter.lower() if letter.isalpha() else "."
        for letter, kept in zip(text, is_site, strict=False)
    )


def _common_length(texts: list[str], sites: int | None) -> tuple[int, int]:
    """`sites` or else the commonest length, and how many sequences have it."""
    counts = Counter(len(text) for text in texts if text)
    length = sites or max(counts, key=counts.__getitem__, default=1)
    return length, counts[length]


def _candidates(texts: list[str], is_a2m: bool) -> Iterator[tuple[list[str], Iterable[bool]]]:
    """The ways to read the sequences, each with which of the first one's letters are sites.

    Lower case marks insertions in some files only.
    """
    bare = [text.translate(_INSERTIONS) for text in texts]
    as_written = texts, [True] * len(texts[0])
    stripped = bare, [ord(letter) not in _INSERTIONS for letter in texts[0]]
    if not any(map(str.isupper, bare)):  # without capitals, the case marks nothing
        yield as_written
        return
    if is_a2m:
        yield stripped
        if not all(text == text.upper() for text in texts):  # else its dots may be gaps
            return
    if len({*map(len, texts)}) == 1:
        is_site = ~_insert_columns(as_bytes(texts))
        yield _keep_columns(texts, is_site), is_site
    yield from (as_written, stripped)


def _insert_columns(letters: Array) -> Array:
    """The columns with lower case and no capitals and, if there are any, those of dots alone."""
    upper, lower = (((letters >= ord(a)) & (letters <= ord(z))).any(0) for a, z in ("AZ", "az"))
    marked = np.asarray(lower & ~upper)
    return marked | (letters == ord(".")).all(0) if marked.any() else marked


def _keep_columns(texts: list[str], mask: Array) -> list[str]:
    return texts if mask.all() else [row.tobytes().decode() for row in as_bytes(texts)[:, mask]]


def _as_records(source: Any) -> list[tuple[str, str]]:
    """The name and the letters of each string, or of each of Biopython's records."""
    from Bio.Seq import Seq
    from Bio.SeqRecord import SeqRecord

    if isinstance(table := as_pandas(source), pd.DataFrame):
        columns = match_names(table.columns, ["sequence", "name"])
        require("sequence" in columns, "It has no sequences. Give FASTA, or a column `sequence`.")
        names = table[columns["name"]] if "name" in columns else range(1, len(table) + 1)
        source = [*zip(names, table[columns["sequence"]], strict=True)]
    source = [source] if isinstance(source, Seq | SeqRecord) else source
    require(
        np.iterable(source) and getattr(source, "ndim", 1) == 1,
        "Give the sequences as a list of strings, or as the path of an alignment.",
    )
    records = []
    for number, entry in enumerate(source.items() if isinstance(source, dict) else source, 1):
        name, text = entry if isinstance(entry, tuple) else (getattr(entry, "id", number), entry)
        text = str(getattr(text, "seq", text)) if isinstance(text, Seq | SeqRecord) else text
        require(isinstance(text, str), f"Sequence {number:,} is not a string, but {text!r:.60}.")
        records.append((str(name), text.strip()))
    return records


@titled("Reading")
def _read_records(path: Path, encoding: str | None, whole: bool) -> list[tuple[str, str]]:
    from Bio.SeqIO.FastaIO import SimpleFastaParser

    require(path.exists(), "No such file.")
    is_table = suffix_of(path) in TABLE_SUFFIXES
    start = "" if is_table else start_of(path, encoding).lstrip()
    if is_table or start.startswith("sequence\n"):
        options, expected = FileOptions(encoding=encoding), Expected(names=["sequence"])
        return _as_records(read_source(path, options, expected).inputs)
    lines = lines_of(path, encoding, rb"[\r\n](?=>)" if start.startswith(">") else LINE_END)
    lines = (line.strip().expandtabs(1) for line in lines if not (line[0] == ";" and whole))
    if (first := next(filter(None, lines), "")).startswith("# STOCKHOLM"):
        return _read_stockholm(lines, whole)
    records, fasta = [], SimpleFastaParser(f"{line}\n" for line in chain([first], lines))
    for number, (title, sequence) in enumerate(fasta, 1):
        name = title.lstrip("> ").partition(" ")[0]
        if not (name in _ANNOTATIONS if whole else name.startswith(_ANNOTATIONS)):
            records.append((name or str(number), sequence))
    return records


def _read_stockholm(lines: Iterator[str], whole: bool) -> list[tuple[str, str]]:
    """If there is a line `#=GC RF`, only the columns that it marks are kept.

    Biopython's parsers join two sequences of one name, and refuse an empty annotation.
    """
    parts, marks, block = defaultdict[str, list[str]](list), "", set[str]()
    for words in map(str.split, takewhile(lambda line: line != "//", lines)):
        if words[:1] in ([], ["#=GC"]):  # either ends a block
            block.clear()
            marks += words[-1] if words[1:2] == ["RF"] else ""
        elif words[0][0] != "#":
            name, *letters = words
            require(letters, f"It is not valid Stockholm: {name[:80]!r} has no sequence.")
            require(
                name not in block or not whole, f"Two sequences are named {name!r}. Rename one."
            )
            block.add(name)
            parts[name] += letters
            limits.require_within(limits.SITES, len(parts[name]), "or more blocks")
    is_alone = not any(line.startswith("# STOCKHOLM") for line in lines)
    require(is_alone, "It holds several alignments. Save one family in a file of its own.")
    texts = ["".join(letters).replace(".", "-") for letters in parts.values()]
    if len({*map(len, texts)}) > 1:  # the caller names the one at fault
        texts = [text.upper() for text in texts]
    elif texts and marks:
        require(len(marks) == len(texts[0]), "It is not valid Stockholm: `#=GC RF` does not fit.")
        matches = np.array([mark not in ".-_~" for mark in marks])
        # As in A3M, so that the first keeps the residues by which its others are numbered.
        first, *texts = texts
        kept = _keep_columns(texts, matches) if texts else []
        texts = [_marked(first, matches).replace(".", ""), *map(str.upper, kept)]
    return [*zip(parts, texts, strict=True)]
