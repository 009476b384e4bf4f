"""A wild type from a file or a string, placed on a family's sites."""

import re
from contextlib import suppress
from dataclasses import replace
from operator import eq
from typing import Any

from rbmlab.errors import RbmlabError, counted, require
from rbmlab.io.alignments import read_first
from rbmlab.io.formats import errors_naming
from rbmlab.modalities.sequences.encoder import ALPHABETS, AlignmentEncoder, as_source
from rbmlab.modalities.sequences.wild_type import GAP, WildType
from rbmlab.warnings import warn

LEAST_IDENTITY, LEAST_COVERED = 0.3, 0.25
"""Of a plain sequence with its template, and of the sites, for it to count as one of the family."""


def read_wild_type(encoder: AlignmentEncoder, source: Any, encoding: str | None = None) -> WildType:
    """The source's first sequence, aligned here if it is plain. For None, the family's."""
    known = encoder.wild_type
    if source is None:
        if known is None:
            raise RbmlabError("This model keeps no wild type. Give one, as with --input.")
        return known
    with errors_naming(source := as_source(source), "--"):
        name, letters, count = read_first(source, encoding, encoder.length)
        if count > 1:
            warn(f"Of the {counted(count, 'sequence')}, the first is the wild type: {name!r}.")
        wild = WildType(name, encoder.without_synonyms(letters))
        if known and wild.letters == known.residues:
            wild = replace(wild, letters=known.letters)
        elif len(wild.aligned) != encoder.length:
            wild = _aligned(encoder, wild)
        elif _identity(encoder, wild) < LEAST_IDENTITY:  # it may have that length by chance
            with suppress(RbmlabError):
                placed = _aligned(encoder, wild)
                wild = placed if _identity(encoder, placed) > 2 * _identity(encoder, wild) else wild
    return wild.numbered_like(known)


def _identity(encoder: AlignmentEncoder, wild: WildType) -> float:
    return sum(map(eq, wild.aligned, encoder.consensus)) / encoder.length


def _templates(encoder: AlignmentEncoder) -> list[str]:
    """The consensus, and the family's wild type with the consensus in its gaps."""
    if (known := encoder.wild_type) is None:
        return [encoder.consensus]
    usual = iter(encoder.consensus)
    filled = re.sub("[^a-z]", lambda site: site[0].replace(GAP, next(usual)), known.letters)
    return [filled, encoder.consensus]


def _aligned(encoder: AlignmentEncoder, wild: WildType) -> WildType:
    """Its residues on the sites of whichever template fits best. Either may overhang freely."""
    from Bio.Align import PairwiseAligner

    misfit = (
        f"The sequence {wild.name[:80]!r} has {counted(len(wild.aligned), 'site')}, but the model "
        f"has {encoder.length:,}"
    )
    cure = "Align it first, as with hmmalign."
    is_plain = wild.letters.isalpha() and encoder.letters in ALPHABETS.values()
    require(is_plain and len(wild.letters) * encoder.length <= 10**8, f"{misfit}. {cure}")
    is_protein = encoder.letters == ALPHABETS["protein"]
    aligner = PairwiseAligner(scoring="blastp" if is_protein else "blastn", end_gap_score=0)
    unknown = re.compile(f"[^{aligner.substitution_matrix.alphabet}]")

    def readable(text: str) -> str:
        return unknown.sub("X" if is_protein else "N", text.upper().replace("U", "T"))

    own = readable(wild.residues)
    template = max(_templates(encoder), key=lambda text: aligner.score(readable(text), own))
    letters, same = [], 0
    for at, own_at in aligner.align(readable(template), own)[0].indices.T:
        residue = wild.residues[own_at] if own_at >= 0 else GAP
        if at >= 0 and template[at].isupper():
            letters.append(residue)
            same += residue == template[at]
        elif own_at >= 0:
            letters.append(residue.lower())
    placed = replace(wild, letters="".join(letters))
    covered = len(placed.aligned.replace(GAP, ""))
    require(
        covered >= LEAST_COVERED * encoder.length and same >= LEAST_IDENTITY * covered,
        f"{misfit}, and it is too unlike the family to be aligned here. {cure}",
    )
    return placed
