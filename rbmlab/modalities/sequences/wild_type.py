"""The sequence whose mutations are scored, with the numbers that its own residues have."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from rbmlab.errors import require

GAP = "-"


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
        first, site = self.range[0] if self.range and rises else 1, 0
        found: dict[int, tuple[str, int | None]] = {}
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
