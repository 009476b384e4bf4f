"""Preprocessing for text: the vocabulary, and bags of words that stay sparse."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from itertools import chain, pairwise, starmap
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
import scipy.sparse
from scipy.special import entr
from torch import Generator, Tensor

from rbmlab import registry
from rbmlab.data.anonymity import FEWEST
from rbmlab.data.encoder import BlockPlan, Encoder
from rbmlab.data.rows import Array, Examples
from rbmlab.errors import RbmlabError, counted, require, require_choice, require_positive
from rbmlab.modalities.text.tokens import Tokens
from rbmlab.warnings import warn_of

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
    def from_texts(cls, texts: Sequence[str], tokens: Tokens) -> Self:
        from sklearn.feature_extraction.text import CountVectorizer

        snippets = [snippet_of(text) for text in texts]
        counter = CountVectorizer(analyzer=tokens, dtype=np.float32)
        if any(map(tokens, texts)):
            counts, words = counter.fit_transform(texts), counter.get_feature_names_out().tolist()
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


def information_gain(counts: Any, labels: Array) -> Array:
    """The mutual information, in nats, between the class and each word's presence."""
    codes, _ = pd.factorize(labels)
    known = np.flatnonzero(codes >= 0)
    members = scipy.sparse.csr_array((np.ones(len(known)), (codes[known], np.arange(len(known)))))
    joint = scipy.sparse.coo_array(members @ (counts[known] > 0)) / len(known)
    prior, present = (members.sum(axis=1) / len(known))[joint.row], joint.sum(axis=0)
    # The terms of a class that never has the word cancel against the class's own entropy.
    terms = entr(prior) - entr(joint.data) - entr(np.maximum(prior - joint.data, 0))
    gain: Array = entr(present) + entr(np.maximum(1 - present, 0))
    return gain + np.bincount(joint.col, terms, len(gain))


@dataclass
class BagOfWordsEncoder(Encoder):
    """Counts of the vocabulary's words, as they are or as round(log(1 + n))."""

    vocabulary: list[str]
    tokens: dict[str, Any]
    log_counts: bool
    lengths: list[int]
    """Percentiles of the training documents' lengths, from which samples take theirs."""
    ignored: Sequence[str] = ()
    """The training documents' words that were left out as stop words, or as too common."""
    revealing: bool = False

    @classmethod
    def fit(
        cls,
        examples: Examples,
        size: int | None = 2000,
        select: Literal["frequency", "information_gain"] = "frequency",
        log_counts: bool = True,
        tokens: Tokens = Tokens(),
        stop_words: Sequence[str] = (),
        min_df: float | None = None,
        max_df: float | None = None,
        *,
        private: bool = False,
    ) -> Self:
        """Keep the best `size` words of training documents, or with None all that are allowed.

        If `private`, and without a `min_df`, those are the words of five people or more.
        """
        require_positive(vocabulary=size)
        require_choice("select", select, ["frequency", "information_gain"])
        documents = as_documents(examples.inputs, tokens)
        scores = totals = documents.counts.sum(axis=0)
        require(totals.any(), "The training documents have no words, once stop words are removed.")
        rare, common = _beyond_limits(documents.counts, min_df, max_df)
        stopped = tokens.stopped(documents.words, stop_words) if stop_words else set()
        ignored = common | np.array([word in stopped for word in documents.words])
        allowed, revealing = ~(rare | ignored), False
        if private and min_df is None and not all(map(str.isdecimal, documents.words)):
            shared = _writers(documents.counts, examples.groups) >= FEWEST
            revealing, ignored = not (allowed & shared).any(), ignored & (shared | ~common)
            allowed &= shared | revealing
        require(
            totals[allowed].any(),
            f"None of the {counted(int((totals > 0).sum()), 'word')} of the "
            f"{counted(len(documents), 'training document')} is left. Loosen data.min_df or "
            "data.max_df, or give fewer stop words.",
        )
        if examples.weights is not None:
            scores = examples.weights @ documents.counts
        if select == "information_gain":
            labelled = examples.labels is not None and pd.notna(examples.labels).any()
            require(labelled, "select: information_gain needs labels. Use frequency.")
            scores = information_gain(documents.counts, examples.labels).round(12)
        best = np.flatnonzero(allowed)
        if size is not None:
            seen = np.flatnonzero(totals * allowed)
            best = np.sort(seen[np.argsort(-scores[seen], kind="stable")[:size]])
        words = cls([documents.words[number] for number in best], asdict(tokens), log_counts, [])
        words.ignored = [documents.words[number] for number in np.flatnonzero(ignored * totals)]
        words.revealing, lengths = revealing, words.counts(documents).sum(axis=1)
        words.lengths = np.percentile(lengths[lengths > 0], range(1, 100)).astype(int).tolist()
        return words

    def counts(self, inputs: Any) -> Any:
        """A CSR matrix of documents by the vocabulary's words."""
        if not isinstance(inputs, Documents) and len(getattr(inputs, "shape", ())) == 2:
            require(
                inputs.shape[1] == len(self.vocabulary),
                f"The model knows {counted(len(self.vocabulary), 'word')}, but these counts have "
                f"{counted(inputs.shape[1], 'column')}.",
            )
            inputs = Documents.from_counts(inputs, self.vocabulary)
        if isinstance(inputs, Documents):
            counts = inputs.counts @ self._tally([word] for word in inputs.words)
        else:
            # The vocabulary alone decides which words count, so no list of stop words is needed.
            counts = self._tally(map(Tokens(**self.tokens | {"stop_words": False}), _texts(inputs)))
        if self.log_counts:
            counts.data = np.round(np.log1p(counts.data))
        return counts

    def unknown(self, inputs: Any) -> list[dict[str, float]]:
        """For each document, the counts of its words that the vocabulary lacks."""
        known = {*self.vocabulary, *self.ignored}
        if isinstance(inputs, Documents):
            words, counts = np.array(inputs.words, object), inputs.counts
            spans = starmap(slice, pairwise(counts.indptr))
            bags = [dict(zip(words[counts.indices[s]], counts.data[s], strict=True)) for s in spans]
        elif len(getattr(inputs, "shape", ())) == 2:
            bags = [{}] * inputs.shape[0]
        else:
            bags = [*map(Counter, map(Tokens(**self.tokens), _texts(inputs)))]
        tally = (lambda count: round(math.log1p(count))) if self.log_counts else float
        return [{word: tally(n) for word, n in bag.items() if word not in known} for bag in bags]

    def _tally(self, bags: Iterable[list[str]]) -> Any:
        """How often each bag holds each of the vocabulary's words."""
        places = {word: place for place, word in enumerate(self.vocabulary)}
        found = [[places[word] for word in bag if word in places] for bag in bags]
        rows = np.arange(len(found)).repeat([len(own) for own in found])
        cells = np.ones(len(rows), np.float32), (rows, np.fromiter(chain(*found), int))
        return scipy.sparse.csr_array(cells, (len(found), len(self.vocabulary)))

    def blocks(self) -> dict[str, BlockPlan]:
        return {"words": BlockPlan(len(self.vocabulary), registry.full_spec("units", "counts"))}

    def encode(self, inputs: Any) -> dict[str, Any]:
        counts = self.counts(inputs)
        warn_of(
            (counts.sum(axis=1) == 0).sum(),
            ("document is empty or has", "documents are empty or have"),
            "{count} no word of the vocabulary, which gives the features of length 0.",
        )
        return {"words": counts}

    def decode(self, blocks: dict[str, Tensor], generator: Generator | None = None) -> Array:
        counts = blocks["words"].cpu().double()
        if self.log_counts:
            # The cap, about 1,100 repeats, keeps a word that is drawn often from exploding.
            counts = counts.clamp(max=7).expm1().round().where(counts > 1, counts)
        return counts.numpy()

    @property
    def is_numbered(self) -> bool:
        """Whether its words are only the numbers of a matrix's columns."""
        return all(map(str.isdecimal, self.vocabulary))

    @property
    def is_revealing(self) -> bool:
        return self.revealing

    @property
    def usual_draws(self) -> list[int]:
        return self.lengths

    def as_table(self, rows: Any, names: list[str], text: str) -> pd.DataFrame:
        """Each bag of words as text, commonest words first."""
        words = np.array(self.vocabulary, dtype=object)
        orders = np.argsort(-rows, axis=1, kind="stable")
        texts = [
            " ".join(np.repeat(words[order], row[order].round().astype(int)))
            for row, order in zip(rows, orders, strict=True)
        ]
        return pd.DataFrame({text: texts})


def _writers(counts: Any, groups: Array | None) -> Array:
    """How many people have each word in a document."""
    if groups is not None:
        counts = (
            scipy.sparse.csr_array((np.ones(len(groups)), (groups, np.arange(len(groups)))))
            @ counts
        )
    return np.asarray((counts > 0).sum(axis=0))


def _beyond_limits(counts: Any, least: float | None, most: float | None) -> tuple[Array, Array]:
    """Which words are in too few documents, and which in too many.

    A limit is a share below 1 and a number from there on, but a `most` of 1 is all documents.
    """
    numbers = (counts > 0).sum(axis=0)
    shares, least, most = numbers / counts.shape[0], least or 0, most or 1
    rare = (shares if least < 1 else numbers) < least
    common = (shares if most <= 1 else numbers) > most
    return rare, common


def as_documents(inputs: Any, tokens: Tokens) -> Documents:
    if isinstance(inputs, Documents):
        return inputs
    if len(getattr(inputs, "shape", ())) == 2:
        return Documents.from_counts(inputs)
    return Documents.from_texts(_texts(inputs), tokens)


def _texts(inputs: Any) -> list[str]:
    require(not isinstance(inputs, str), "Expected a list of documents, not one string.")
    return ["" if pd.isna(text) else str(text) for text in inputs]
