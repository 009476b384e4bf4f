"""Alignments in FASTA, A2M, A3M and Stockholm, parsed by Biopython and stripped of insertions."""

import io
import os
import string
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from rbmlab.errors import RbmlabError, counted, require
from rbmlab.io.examples import Array, Examples, SourceFacts, open_text, suffix_of

FASTA_SUFFIXES = (".fasta", ".fa", ".faa", ".fna", ".fas", ".afa", ".a2m", ".a3m")
SUFFIXES = (*FASTA_SUFFIXES, ".sto", ".stk")

_INSERTIONS = str.maketrans("", "", string.ascii_lowercase + ".")
_ANNOTATIONS = ("ss_dssp", "ss_pred", "ss_conf", "sa_dssp")
"""Records in which HH-suite keeps a structure."""


def as_bytes(sequences: list[str]) -> Array:
    """Sequences of one length as a matrix, with `?` for any character beyond ASCII."""
    text = "".join(sequences).encode("ascii", "replace")
    return np.frombuffer(text, np.uint8).reshape(len(sequences), -1)


def read_alignment(source: Any, encoding: str | None = None, sites: int | None = None) -> Examples:
    """A file's sequences, or those of a list, in capitals and of one length, with their `names`.

    That length is `sites`, if a model is to take them.
    """
    is_file = isinstance(source, str | os.PathLike)
    records = _read_records(Path(source).expanduser(), encoding) if is_file else _as_records(source)
    require(records, "It has no sequences. Give FASTA, in which a line with > names each one.")
    names, texts = [name for name, _ in records], [text.rstrip("*\0") for _, text in records]
    is_a2m = is_file and suffix_of(Path(source)) in (".a2m", ".a3m")
    texts = max(_candidates(texts, is_a2m), key=lambda rows: _common_length(rows, sites)[1])
    length = _common_length(texts, sites)[0]
    if misfits := [at for at, text in enumerate(texts) if len(text) != length]:
        first, others = misfits[0], len(misfits) - 1
        fitting = (name for name, text in zip(names, texts, strict=True) if len(text) == length)
        reference = repr(next(fitting, "an alignment")[:80]) if sites is None else "the model"
        more = f", and {counted(others, 'more differs', 'more differ')}" if others else ""
        raise RbmlabError(
            f"The sequence {names[first][:80]!r} has {counted(len(texts[first]), 'site')}, but "
            f"{reference} has {length:,}{more}. Align the sequences first, as with hmmalign or "
            "MAFFT."
        )
    sequences = [text.upper().replace(".", "-").replace("~", "-") for text in texts]
    return Examples(sequences, source=SourceFacts(names=names))


def _common_length(texts: list[str], sites: int | None) -> tuple[int, int]:
    """`sites` or else the commonest length, and how many sequences have it."""
    counts = Counter(len(text) for text in texts if text)
    length = sites or max(counts, key=counts.__getitem__, default=1)
    return length, counts[length]


def _candidates(texts: list[str], is_a2m: bool) -> Iterator[list[str]]:
    """The ways to read the sequences, since lower case marks insertions in some files only."""
    stripped = [text.translate(_INSERTIONS) for text in texts]
    if not any(map(str.isupper, stripped)):  # without capitals, the case marks nothing
        yield texts
        return
    if is_a2m:
        yield stripped
        if not all(text == text.upper() for text in texts):  # else its dots may be gaps
            return
    if len({*map(len, texts)}) == 1:
        yield _keep_columns(texts, ~_insert_columns(as_bytes(texts)))
    yield from (texts, stripped)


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


def _read_records(path: Path, encoding: str | None) -> list[tuple[str, str]]:
    from Bio.SeqIO.FastaIO import SimpleFastaParser

    with open_text(path, encoding) as file:
        text = file.read().lstrip().expandtabs(1)
    if text.startswith("# STOCKHOLM"):
        return _read_stockholm(io.StringIO(text))
    records = []
    for number, (title, sequence) in enumerate(SimpleFastaParser(io.StringIO(text)), 1):
        title = title.lstrip("> ")
        if not title.startswith(_ANNOTATIONS):
            records.append((title.partition(" ")[0] or str(number), sequence))
    return records


def _read_stockholm(file: io.StringIO) -> list[tuple[str, str]]:
    """If there is a line `#=GC RF`, only the columns that it marks are kept."""
    from Bio.AlignIO.StockholmIO import StockholmIterator

    parser = StockholmIterator(file)
    try:
        alignment, second = next(parser, None), next(parser, None)
    except (ValueError, TypeError, AssertionError) as error:
        parsed = getattr(parser, "sequences", {})
        if len({*map(len, parsed.values())}) > 1:  # the caller names the one at fault
            return [(name, text.upper()) for name, text in parsed.items()]
        raise RbmlabError(f"It is not valid Stockholm: {str(error).strip()[:200]}") from error
    require(second is None, "It holds several alignments. Save one family in a file of its own.")
    texts = [str(record.seq) for record in alignment or ()]
    if alignment and (marks := alignment.column_annotations.get("reference_annotation")):
        matches = np.array([mark not in ".-_~" for mark in marks])
        texts = [text.upper() for text in _keep_columns(texts, matches)]
    return [(record.id, text) for record, text in zip(alignment or (), texts, strict=True)]
