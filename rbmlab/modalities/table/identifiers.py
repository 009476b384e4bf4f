"""Keys, names and the like, made up from a column's form alone."""

import math
import re
import string
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from rbmlab.data.privacy import MIN_PEOPLE
from rbmlab.io.examples import Array

Mask = tuple[str, ...]
"""For each character, the alphabet that it comes from."""

DIGITS, NOT_ZERO = string.digits, string.digits[1:]
SYLLABLE = ("bcdfghjklmnprstvwz", "aeiou")
LITERAL_SHARE = 0.25
"""A part that this share of the distinct cells have, such as `INV` or `com`, is in the form."""
COVERED_SHARE = 0.8
MOST_CELLS, MOST_MASKS, LONGEST = 5000, 100, 200
LARGEST_COUNTER = 2**31
_RUNS, _WORDS = re.compile(r"[^\W\d_]+|\d+|.", re.DOTALL), re.compile(r"[^\W_]+|.", re.DOTALL)


@dataclass
class Identifier:
    """The masks that five cells or more have, and how many have each."""

    masks: list[Mask]
    counts: list[int]
    is_key: bool
    """Whether no two cells were alike."""

    @classmethod
    def fit(cls, cells: Sequence[str]) -> Self:
        """By runs of letters and of digits; or else by words, as for a digest; or else roughly."""
        distinct = [*dict.fromkeys(cells)]
        texts = [text[:LONGEST] for text in distinct[:: 1 + len(distinct) // MOST_CELLS]]
        is_padded = any(re.search(r"(?<!\d)0\d", text) for text in texts)
        mixed = _alphabet(texts)
        ways: list[tuple[re.Pattern[str], Callable[[str], Mask]]] = [
            (_RUNS, lambda run: _mask(run, len(run), is_padded=is_padded)),
            (_WORDS, lambda word: (mixed,) * len(word)),
            (_RUNS, lambda run: _mask(run, 6 if run.isalpha() else 3, is_padded=is_padded)),
        ]
        if sum(" " in text or "@" in text for text in texts) > len(texts) / 2:
            del ways[1]
        found = [_common_masks(texts, *way) for way in ways]
        masks = max(found, key=lambda masks: min(masks.total(), COVERED_SHARE * len(texts)))
        masks = masks or Counter([_mask("1" if mixed == DIGITS else "A", 6, is_padded=False)])
        return cls([*masks], [*masks.values()], len(distinct) == len(cells))

    @property
    def is_whole_number(self) -> bool:
        """Whether its cells can be read as integers, and written as they were."""
        return all(m[0] == NOT_ZERO and len(m) < 19 and "".join(m).isdecimal() for m in self.masks)

    def made_up(self, numbers: Array, total: int, seed: int) -> Array:
        """Cells for the rows with these `numbers` among a `total`, in which a key never repeats."""
        roomy = [_room(mask) >= total or not self.is_key for mask in self.masks]
        masks, shares = self.masks, np.array(self.counts) * roomy
        if not shares.any():
            masks, shares = [_widened(max(masks, key=_room), total)], np.ones(1)
        rng = np.random.default_rng([seed, numbers[0]])
        chosen = rng.choice(len(masks), len(numbers), p=shares / shares.sum())
        cells = np.empty(len(numbers), object)
        for at in np.unique(chosen):
            cells[chosen == at] = _filled(masks[at], numbers[chosen == at], seed, rng)
        return cells


def _alphabet(texts: list[str]) -> str:
    """Digits and the letters of each case that occur, up to f if they go no further."""
    seen, alphabet = set("".join(texts)), DIGITS
    for letters in string.ascii_lowercase, string.ascii_uppercase:
        alphabet += letters if seen & {*letters[6:]} else letters[:6] * bool(seen & {*letters})
    return alphabet


def _mask(run: str, length: int, *, is_padded: bool) -> Mask:
    if run.isdecimal():
        return (DIGITS if is_padded else NOT_ZERO, *[DIGITS] * (length - 1))
    if run.isupper() and len(run) == length:
        return (string.ascii_uppercase,) * length
    first, *others = (SYLLABLE[at % 2] for at in range(length))
    return (first.upper() if run[0].isupper() else first, *others)


def _common_masks(
    texts: list[str], pattern: re.Pattern[str], mask_of: Callable[[str], Mask]
) -> Counter[Mask]:
    parts = [pattern.findall(text) for text in texts]
    holders = Counter(part for cell in parts for part in {*cell})
    least = max(MIN_PEOPLE, LITERAL_SHARE * len(texts))
    by_part = {
        part: mask_of(part) if part.isalnum() and count < least else tuple(part)
        for part, count in holders.items()
    }
    masks = Counter(tuple(letters for part in cell for letters in by_part[part]) for cell in parts)
    return Counter({mask: n for mask, n in masks.most_common(MOST_MASKS) if n >= MIN_PEOPLE})


def _room(mask: Mask) -> int:
    return math.prod(map(len, mask))


def _widened(mask: Mask, total: int) -> Mask:
    """With more characters after the last that varies."""
    end = max((at + 1 for at, letters in enumerate(mask) if len(letters) > 1), default=len(mask))
    letters = DIGITS if mask[end - 1].isdecimal() or _room(mask) == 1 else mask[end - 1]
    while _room(mask) < total:
        mask = (*mask[:end], letters, *mask[end:])
    return mask


def _filled(mask: Mask, numbers: Array, seed: int, rng: np.random.Generator) -> Array:
    """Its last characters spell each row's number, scrambled, and any others are random."""
    start = next((at for at in range(len(mask)) if _room(mask[at:]) <= LARGEST_COUNTER), 0)
    room, keys = _room(mask[start:]), np.random.default_rng(seed)
    counter = numbers.astype(np.int64)
    for _ in range(2):  # an affine map alone would leave a pattern in the last character
        factor = next(n for n in keys.integers(1, room + 1, 999).tolist() if math.gcd(n, room) == 1)
        counter = (counter * factor + keys.integers(room)) % room
        counter = counter // len(mask[-1]) + counter % len(mask[-1]) * (room // len(mask[-1]))
    points = np.empty((len(numbers), len(mask)), np.uint32)
    for at, letters in reversed([*enumerate(mask)]):
        if at < start:
            index = rng.integers(len(letters), size=len(numbers))
        else:
            counter, index = np.divmod(counter, len(letters))
        points[:, at] = np.array([*map(ord, letters)])[index]
    return points.view(f"U{len(mask)}")[:, 0]
