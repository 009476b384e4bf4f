"""The values that a column of numbers can be written with."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from rbmlab.io.examples import Array

MOST_DIGITS = 10
"""After the point, and after any zeros with which all of a column's fractions begin."""
OFF_GRID_SHARE = 0.1
"""The share of values that may have more decimals than draws get, as infants' ages do."""


@dataclass
class Grid:
    """The origin plus multiples of the step; or, without `decimals`, all numbers."""

    origin: float = 0.0
    step: float = 0.0
    decimals: int | None = None

    @classmethod
    def fit(cls, numbers: Array, counts: Array, spikes: Array) -> Self:
        """The coarsest that holds the `spikes` among some distinct numbers, and most others."""
        is_float32 = np.abs(numbers).max() < 2**24 and (numbers == numbers.astype(np.float32)).all()
        zeros = int(np.clip(-np.log10(np.abs(numbers).max() or 1), 0, 12))
        for decimals in range(zeros + MOST_DIGITS + 1):
            whole = np.round(numbers * 10.0**decimals)
            back = whole / 10.0**decimals
            if is_float32:
                exact = back.astype(np.float32) == numbers
            else:
                exact = np.isclose(back, numbers, rtol=1e-14, atol=0)
            mostly_exact = counts[~exact].sum() <= OFF_GRID_SHARE * counts[~spikes].sum()
            if exact[spikes].all() and mostly_exact and np.abs(whole).max() < 2**53:
                whole = whole[exact]
                step = max(1, int(np.gcd.reduce((whole - whole[0]).astype(np.int64))))
                return cls(float(whole[0] % step / 10**decimals), step / 10**decimals, decimals)
        return cls()

    def round(self, values: Array) -> Array:
        if self.decimals is None:
            return values
        steps = np.floor((values - self.origin) / self.step + 0.5 + 1e-7)  # halves go up
        return np.asarray((self.origin + steps * self.step).round(self.decimals) + 0.0)  # not -0.0
