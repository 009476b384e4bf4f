"""Documents as counts of all their tokens."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy.sparse

from rbmlab.errors import RbmlabError
from rbmlab.io.examples import Array
from rbmlab.progress import track

SNIPPET_LENGTH = 200


def snippet_of(text: str) -> str:
    return " ".join(text[: 2 * SNIPPET_LENGTH].split())[:SNIPPET_LENGTH]


@dataclass
class Documents:
    """Counts of every token, with the start of each text."""

    counts: Any
    words: list[str]
    snippets: Array

    @classmethod
    def from_texts(cls, texts: Sequence[str], tokens: Callable[[str], list[str]]) -> Self:
        from sklearn.feature_extraction.text import CountVectorizer

        snippets = [snippet_of(text) for text in texts]
        counter = CountVectorizer(analyzer=tokens, dtype=np.float32)
        if any(map(tokens, texts)):
            counts = counter.fit_transform(track(texts, "Counting words"))
            words = counter.get_feature_names_out().tolist()
        else:
            counts, words = np.zeros((len(texts), 0), np.float32), []
        return cls(scipy.sparse.csr_array(counts), words, np.array(snippets, dtype=object))

    @classmethod
    def from_counts(cls, counts: Any, words: list[str] | None = None) -> Self:
        """Documents given as counts. Without `words`, a column's number is its word."""
        counts = scipy.sparse.csr_array(counts, dtype=np.float32)
        wrong = (counts.data < 0) | (counts.data != np.round(counts.data))
        if wrong.any():
            first = int(wrong.argmax())
            raise RbmlabError(
                f"Counts must be whole numbers and not negative, but document "
                f"{np.searchsorted(counts.indptr, first, side='right'):,} has "
                f"{counts.data[first]:g} for word {counts.indices[first] + 1:,}. "
                "Give raw counts, not tf-idf."
            )
        words = words or [str(number) for number in range(counts.shape[1])]
        return cls(counts, words, np.full(counts.shape[0], "", dtype=object))

    def __len__(self) -> int:
        return int(self.counts.shape[0])

    def __getitem__(self, numbers: Array) -> Self:
        return type(self)(self.counts[numbers], self.words, self.snippets[numbers])
