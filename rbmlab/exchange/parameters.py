"""A machine of one layer as plain arrays.

-E(v, h) = a . v + b . h + v W h + v J v / 2
"""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from rbmlab.config.merging import Spec
from rbmlab.errors import require
from rbmlab.io.examples import Array
from rbmlab.modalities.sequences.encoder import ALPHABETS, letters_of
from rbmlab.modalities.sequences.wild_type import GAP


def gap_first(letters: str) -> str:
    """The order in which rbms and adabmDCA number an alphabet."""
    return GAP + letters.replace(GAP, "") if GAP in letters else letters


@dataclass(frozen=True)
class Parameters:
    weight: Array
    visible_bias: Array
    hidden_bias: Array
    couplings: Array | None = None
    visible: Spec | str = "bernoulli"
    hidden: Spec | str = "bernoulli"
    states: int = 0
    """In a Potts model, the one-hot units of each site. They take the place of `visible`."""
    letters: str | None = None
    """The states' letters, if the rows are sequences."""
    names: list[str] | None = None
    """Those of the columns."""
    samples: Array | None = field(default=None, kw_only=True)
    """Visible rows that are typical of it, such as its chains."""

    def __post_init__(self) -> None:
        shapes = [[*array.shape] for array in (self.weight, self.visible_bias, self.hidden_bias)]
        require(
            shapes[0] == shapes[1] + shapes[2] and len(shapes[0]) == 2 and shapes[0][0],
            f"Its weights and its two biases have the shapes {shapes}, which do not fit together.",
        )
        arrays = self.weight, self.visible_bias, self.hidden_bias, self.couplings
        require(
            all(array is None or (abs(array) < 1e30).all() for array in arrays),
            "Some of its numbers are NaN, infinite or far too large.",
        )

    @classmethod
    def without_hidden(cls, fields: Array, couplings: Array) -> Self:
        return cls(np.empty((len(fields), 0)), fields, np.empty(0), couplings)

    @property
    def sites(self) -> int:
        return len(self.visible_bias) // (self.states or 1)

    def lettered(self, alphabet: str | None) -> Self:
        """With letters for any numbered states, and with a known alphabet in our own order."""
        if alphabet is None:
            is_protein = self.states == len(ALPHABETS["protein"])
            letters = self.letters or (gap_first(ALPHABETS["protein"]) if is_protein else None)
        else:
            require(self.states, "An alphabet is for a Potts model, and this is none.")
            letters = letters_of(alphabet)
            letters = gap_first(letters) if alphabet.lower() in ALPHABETS else letters
            require(
                len(letters) == self.states and {*letters} == {*(self.letters or letters)},
                f"Its sites have {self.letters or f'{self.states} states'}, and not {letters}.",
            )
            letters = self.letters or letters
        if letters is None:
            return self
        ours = next((known for known in ALPHABETS.values() if {*known} == {*letters}), letters)
        return replace(self, letters=letters).in_order(ours)

    def in_order(self, letters: str) -> Self:
        """The same model, with each site's units in the order of those letters."""
        assert self.letters is not None
        places = [self.letters.index(letter) for letter in letters]
        units = np.add.outer(self.states * np.arange(self.sites), places).ravel()
        return replace(
            self,
            weight=self.weight[units],
            visible_bias=self.visible_bias[units],
            couplings=None if self.couplings is None else self.couplings[np.ix_(units, units)],
            letters=letters,
            samples=None if self.samples is None else self.samples[:, units],
        )

    def with_gap_first(self) -> Self:
        return self if self.letters is None else self.in_order(gap_first(self.letters))

    def with_symmetric_couplings(self) -> Self:
        """The same energy of one-hot rows, with J symmetric and zero within each site."""
        assert self.couplings is not None
        couplings, sites = (self.couplings + self.couplings.T) / 2, np.arange(self.sites)
        fields = self.visible_bias + couplings.diagonal() / 2
        couplings.reshape(self.sites, self.states, self.sites, self.states)[sites, :, sites] = 0
        return replace(self, visible_bias=fields, couplings=couplings)
