"""Search among a run's documents, and the documents that are typical of each topic."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn.functional import normalize

from rbmlab.errors import require, require_positive
from rbmlab.io.documents import Documents
from rbmlab.io.examples import Array
from rbmlab.modalities.text.encoder import words_of
from rbmlab.modalities.text.index import Index
from rbmlab.modalities.text.topics import centred_weights, top_words
from rbmlab.model.model import Model

OF_TOPICS = 0.2
"""The part of a score that comes from shared topics. The rest comes from shared words."""
CANDIDATES = 20
"""The most typical documents of a topic, among which the start that shows it best is chosen."""


class Match(NamedTuple):
    score: float
    number: int
    """The document's place in the source, from 1."""
    label: Any
    snippet: str


def _match(index: Index, place: int, score: float) -> Match:
    return Match(float(score), index.numbers[place], index.labels[place], index.snippet(place))


def nearest(model: Model, index: Index, query: str, count: int) -> list[Match]:
    """The documents that share most words and topics with the query, best first."""
    require_positive(count=count)
    by_words = _by_words(model, index.documents, query)
    by_topics = _directions(model, index.documents) @ _directions(model, [query])[0]
    scores = (1 - OF_TOPICS) * by_words + OF_TOPICS * by_topics
    return [_match(index, n, scores[n]) for n in np.argsort(-scores, kind="stable")[:count]]


def _directions(model: Model, inputs: Any) -> Array:
    """The direction in which each document's words push the hidden field.

    Unlike the activity, it does not depend on the length, so three words can meet three hundred.
    """
    fields = words_of(model).counts(inputs) @ centred_weights(model).mT.cpu().numpy()
    return normalize(torch.from_numpy(fields)).numpy()


def _by_words(model: Model, documents: Documents, query: str) -> Array:
    """The cosine between tf-idf vectors over all words, also those outside the vocabulary."""
    every = replace(words_of(model), vocabulary=documents.words, log_counts=False)
    asked, counts = every.counts([query]).log1p().toarray()[0], documents.counts.log1p()
    require(asked.any(), "None of the query's words is in the documents, stop words aside.")
    rarity = 1 + np.log((1 + len(documents)) / (1 + (counts > 0).sum(axis=0)))
    lengths = np.sqrt(counts.power(2) @ rarity**2) * np.linalg.norm(asked * rarity)
    cosines: Array = counts @ (asked * rarity**2) / np.maximum(lengths, 1e-12)
    return cosines


def examples(model: Model, index: Index) -> dict[int, Match]:
    """For each unit, a document that has many of its words and is about little else."""
    words, directions = words_of(model), _directions(model, index.documents)
    present, found = (words.counts(index.documents) > 0).tocsc(), dict[int, Match]()
    shown: list[int] = []
    for unit, numbers in enumerate(top_words(model).tolist()):
        scores = present[:, numbers].sum(axis=1) * directions[:, unit].clip(min=0) ** 2
        scores[shown] /= 10  # better not to show one twice
        best = np.argsort(-scores, kind="stable")[:CANDIDATES]
        if len(best := best[scores[best] > 0]):
            starts = words.counts([index.snippet(place) for place in best])
            place = best[(starts[:, numbers] > 0).sum(axis=1).argmax()]
            found[unit] = _match(index, place, directions[place, unit])
            shown.append(place)
    return found
