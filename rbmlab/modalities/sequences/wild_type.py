"""The sequence whose mutations are scored, with the numbers that its own residues have."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from rbmlab.errors import require

GAP = "-"
LEAST_IDENTITY, LEAST_COVERED = 0.3, 0.25
"""Of a plain sequence with its template, and of the sites, for it to count as one of the family."""


@dataclass(frozen=True)
class WildType:
    name: str
    letters: str
    """As in A2M: a capital or a gap for each site, and lower case for its residues between them."""

    @cached_property
    def aligned(self) -> str:
        return re.sub("[a-z]", "", self.letters)

    @cached_property
    def residues(self) -> str:
        return self.letters.replace(GAP, "").upper()

    @cached_property
    def range(self) -> tuple[int, int] | None:
        """The first and last residue, from a name such as BLAT_ECOLX/24-286."""
        match = re.search(r"/(\d{1,12})-(\d{1,12})$", self.name)
        return match and (int(match[1]), int(match[2]))

    @property
    def why_unnumbered(self) -> str | None:
        """An alignment that was stripped of its insertions has lost where they were."""
        if self.range and (count := abs(self.range[1] - self.range[0]) + 1) != len(self.residues):
            return (
                f"The name {self.name!r} stands for {count:,} residues, but the sequence has "
                f"{len(self.residues):,}, so their numbers are unknown. Give the whole wild type."
            )
        return None

    @cached_property
    def numbered(self) -> dict[int, tuple[str, int | None]]:
        """By number, each residue's letter and its site from 0, if it has one."""
        rises = self.range is not None and self.range[0] <= self.range[1]
        first, site, found = self.range[0] if self.range and rises else 1, 0, {}
        for letter in "" if self.why_unnumbered else self.letters:
            if letter != GAP:
                found[first + len(found)] = letter.upper(), None if letter.islower() else site
            site += not letter.islower()
        return found

    @property
    def numbers(self) -> list[int | None]:
        """Each site's residue number."""
        by_site = {site: number for number, (_, site) in self.numbered.items()}
        return [by_site.get(site) for site in range(len(self.aligned))]

    def site_of(self, letter: str, number: int, written: str) -> int | None:
        """None for a residue that the model leaves out."""
        require(not self.why_unnumbered, str(self.why_unnumbered))
        own, site = self.numbered.get(number, (letter, None))
        require(
            own == letter,
            f"{written} does not fit the wild type {self.name!r}, whose residue {number} is {own}. "
            f"Its residues are numbered from {min(self.numbered, default=1)}.",
        )
        return site

    def numbered_like(self, known: Self | None) -> Self:
        """The family's own wild type keeps its numbers, unless it comes with others that fit."""
        if known is None or known.why_unnumbered or (self.range and not self.why_unnumbered):
            return self
        return known if self.letters in (known.letters, known.aligned) else self

    def aligned_to(self, templates: list[str], *, is_protein: bool) -> Self:
        """Its residues on the sites of whichever template fits best, by local alignment.

        A template is written like `letters`, without gaps.
        """
        from Bio.Align import PairwiseAligner

        aligner = PairwiseAligner(scoring="blastp" if is_protein else "blastn", end_gap_score=0)
        known = aligner.substitution_matrix.alphabet

        def readable(text: str) -> str:
            return re.sub(f"[^{known}]", "X" if is_protein else "N", text.upper().replace("U", "T"))

        own = readable(self.residues)
        template = max(templates, key=lambda text: aligner.score(readable(text), own))
        alignment, letters, same = aligner.align(readable(template), own)[0], [], 0
        for at, own_at in alignment.indices.T:
            residue = self.residues[own_at] if own_at >= 0 else GAP
            if at >= 0 and template[at].isupper():
                letters.append(residue)
                same += residue == template[at]
            elif own_at >= 0:
                letters.append(residue.lower())
        placed = replace(self, letters="".join(letters))
        covered = len(placed.aligned.replace(GAP, ""))
        require(
            covered >= LEAST_COVERED * len(placed.aligned) and same >= LEAST_IDENTITY * covered,
            f"The sequence {self.name!r} has {len(self.aligned):,} sites and the model "
            f"{len(placed.aligned):,}, and it is too unlike the family to be aligned here. Align "
            "it first, as with hmmalign.",
        )
        return placed
