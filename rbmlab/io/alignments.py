"""Alignments in FASTA, A2M, A3M and Stockholm. Biopython parses them; here, insertions go."""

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
    records = _records(Path(source).expanduser(), encoding) if is_file else _listed(source)
    require(records, "It has no sequences. Give FASTA, in which a line with > names each one.")
    names, texts = [name for name, _ in records], [text.rstrip("*\0") for _, text in records]
    readings = [*_readings(texts, is_file and suffix_of(Path(source)) in (".a2m", ".a3m"))]
    # The reading and the length on which most sequences agree.
    counts = [Counter(len(text) for text in own if text) for own in readings]
    lengths = [sites or max(own, key=own.__getitem__, default=1) for own in counts]
    best = max(range(len(readings)), key=lambda at: counts[at][lengths[at]])
    _require_length(names, readings[best], lengths[best], sites is not None)
    sequences = [text.upper().replace(".", "-").replace("~", "-") for text in readings[best]]
    return Examples(sequences, source=SourceFacts(names=names))


def _require_length(names: list[str], texts: list[str], length: int, is_models: bool) -> None:
    if odd := [at for at, text in enumerate(texts) if len(text) != length]:
        usual = (name for name, text in zip(names, texts, strict=True) if len(text) == length)
        other = "the model" if is_models else repr(next(usual, "an alignment")[:80])
        more = f", and {counted(len(odd) - 1, 'more differs', 'more differ')}" * (len(odd) > 1)
        raise RbmlabError(
            f"The sequence {names[odd[0]][:80]!r} has {counted(len(texts[odd[0]]), 'site')}, but "
            f"{other} has {length:,}{more}. Align the sequences first, as with hmmalign or MAFFT."
        )


def _readings(texts: list[str], is_a2m: bool) -> Iterator[list[str]]:
    """Lower case marks insertions in some files, and in others is only a way to write letters."""
    stripped = [text.translate(_INSERTIONS) for text in texts]
    if not any(map(str.isupper, stripped)):  # without capitals, the case marks nothing
        yield texts
        return
    if is_a2m:
        yield stripped
        if not all(text == text.upper() for text in texts):  # else its dots may be gaps
            return
    if len({*map(len, texts)}) == 1:
        yield _at(texts, ~_insert_columns(as_bytes(texts)))
    yield from (texts, stripped)


def _insert_columns(letters: Array) -> Array:
    """Those that have lower case and no capitals and, beside them, those of dots alone."""
    upper, lower = (((letters >= ord(a)) & (letters <= ord(z))).any(0) for a, z in ("AZ", "az"))
    marked = np.asarray(lower & ~upper)
    return marked | (letters == ord(".")).all(0) if marked.any() else marked


def _at(texts: list[str], columns: Array) -> list[str]:
    return texts if columns.all() else [r.tobytes().decode() for r in as_bytes(texts)[:, columns]]


def _listed(source: Any) -> list[tuple[str, str]]:
    """Strings, or Biopython's records."""
    from Bio.Seq import Seq
    from Bio.SeqRecord import SeqRecord

    source = [source] if isinstance(source, Seq | SeqRecord) else source
    require(
        np.iterable(source) and getattr(source, "ndim", 1) == 1,
        "Give the sequences as a list of strings, or as the path of an alignment.",
    )
    records = []
    for number, own in enumerate(source.items() if isinstance(source, dict) else source, 1):
        name, text = own if isinstance(own, tuple) else (getattr(own, "id", number), own)
        text = str(getattr(text, "seq", text)) if isinstance(text, Seq | SeqRecord) else text
        require(isinstance(text, str), f"Sequence {number:,} is not a string, but {text!r:.60}.")
        records.append((str(name), text.strip()))
    return records


def _records(path: Path, encoding: str | None) -> list[tuple[str, str]]:
    from Bio.SeqIO.FastaIO import SimpleFastaParser

    with open_text(path, encoding) as file:
        text = file.read().lstrip().expandtabs(1)
    if text.startswith("# STOCKHOLM"):
        return _stockholm(io.StringIO(text))
    records = ((title.lstrip("> "), own) for title, own in SimpleFastaParser(io.StringIO(text)))
    return [
        (title.partition(" ")[0] or str(number), own)
        for number, (title, own) in enumerate(records, 1)
        if not title.startswith(_ANNOTATIONS)
    ]


def _stockholm(file: io.StringIO) -> list[tuple[str, str]]:
    """With a line `#=GC RF`, the columns that it marks."""
    from Bio.AlignIO.StockholmIO import StockholmIterator

    parser = StockholmIterator(file)
    try:
        alignment, second = next(parser, None), next(parser, None)
    except (ValueError, TypeError, AssertionError) as error:
        found = getattr(parser, "sequences", {})
        if len({*map(len, found.values())}) > 1:  # the caller names the one at fault
            return [(name, text.upper()) for name, text in found.items()]
        raise RbmlabError(f"It is not valid Stockholm: {str(error).strip()[:200]}") from error
    require(second is None, "It holds several alignments. Save one family in a file of its own.")
    names, texts = [own.id for own in alignment or ()], [str(own.seq) for own in alignment or ()]
    if alignment and (marks := alignment.column_annotations.get("reference_annotation")):
        matches = np.array([mark not in ".-_~" for mark in marks])
        texts = [text.upper() for text in _at(texts, matches)]
    return [*zip(names, texts, strict=True)]
