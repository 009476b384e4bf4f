"""Search among a run's documents, and the documents that are typical of each topic."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn.functional import normalize

from rbmlab.errors import require, require_positive
from rbmlab.io.documents import Documents
from rbmlab.io.examples import Array
from rbmlab.modalities.text.encoder import text_encoder_of
from rbmlab.modalities.text.index import Index
from rbmlab.modalities.text.topics import centred_weights, top_words
from rbmlab.model.model import Model

TOPIC_WEIGHT = 0.2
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
    by_words = _tfidf_cosines(model, index.documents, query)
    by_topics = _directions(model, index.documents) @ _directions(model, [query])[0]
    scores = (1 - TOPIC_WEIGHT) * by_words + TOPIC_WEIGHT * by_topics
    return [_match(index, n, scores[n]) for n in np.argsort(-scores, kind="stable")[:count]]


def _directions(model: Model, inputs: Any) -> Array:
    """The direction in which each document's words push the hidden field.

    Unlike the activity, it does not depend on the length, so three words can meet three hundred.
    """
    fields = text_encoder_of(model).counts(inputs) @ centred_weights(model).mT.cpu().numpy()
    return normalize(torch.from_numpy(fields)).numpy()


def _tfidf_cosines(model: Model, documents: Documents, query: str) -> Array:
    """Between the query and each document, over all words, also those outside the vocabulary."""
    encoder = replace(text_encoder_of(model), vocabulary=documents.words, log_counts=False)
    query_tf, tf = encoder.counts([query]).log1p().toarray()[0], documents.counts.log1p()
    require(query_tf.any(), "None of the query's words is in the documents, stop words aside.")
    idf = 1 + np.log((1 + len(documents)) / (1 + (tf > 0).sum(axis=0)))
    norms = np.sqrt(tf.power(2) @ idf**2) * np.linalg.norm(query_tf * idf)
    cosines: Array = tf @ (query_tf * idf**2) / np.maximum(norms, 1e-12)
    return cosines


def typical_documents(model: Model, index: Index) -> dict[int, Match]:
    """For each unit, a document that has many of its words and is about little else."""
    encoder, directions = text_encoder_of(model), _directions(model, index.documents)
    present, matches = (encoder.counts(index.documents) > 0).tocsc(), {}
    shown: list[int] = []
    for unit, numbers in enumerate(top_words(model).tolist()):
        scores = present[:, numbers].sum(axis=1) * directions[:, unit].clip(min=0) ** 2
        scores[shown] /= 10  # better not to show one twice
        best = np.argsort(-scores, kind="stable")[:CANDIDATES]
        if len(best := best[scores[best] > 0]):
            snippets = encoder.counts([index.snippet(place) for place in best])
            place = best[(snippets[:, numbers] > 0).sum(axis=1).argmax()]
            matches[unit] = _match(index, place, directions[place, unit])
            shown.append(place)
    return matches
