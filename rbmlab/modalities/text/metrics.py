"""How good topics are: their coherence, their diversity, and search by them."""

import math

import torch
from torch import Tensor
from torch.nn.functional import normalize

from rbmlab.config.pretraining import PretrainingConfig
from rbmlab.data.rows import Rows
from rbmlab.evaluation import Metrics
from rbmlab.evaluation.health import MANY_UNITS
from rbmlab.evaluation.measuring import rank_chunks, results
from rbmlab.evaluation.metrics.base import Metric, weights_for
from rbmlab.modalities.text.topics import top_words
from rbmlab.model.model import Model


def diversity(topics: Tensor) -> float:
    """The share of distinct words among all those of the topics: [topics, words]."""
    return len(topics.unique()) / topics.numel()


def repeated_topics(topics: Tensor, vocabulary: int) -> dict[int, int]:
    """For each topic that has most of its words in common with an earlier one, that one's place.

    In a small vocabulary all lists overlap, so only as many words count as make a quarter of it.
    """
    count = min(topics.shape[1], max(1, vocabulary // 4))
    lists = topics.new_zeros(len(topics), vocabulary, dtype=torch.float32)
    lists.scatter_(1, topics[:, :count], 1)
    common, earlier = (lists @ lists.mT).tril(-1).max(1)
    return {place: int(earlier[place]) for place in (common > count / 2).nonzero()[:, 0].tolist()}


class Coherence(Metric):
    """Normalised pointwise mutual information (NPMI) between the pairs of each topic's words.

    Words co-occur when a document has both. The result is the mean over pairs and topics, from
    -1 (never together) to 1 (always together). `topics` holds word numbers: [topics, words].
    """

    together: Tensor
    documents: Tensor

    def __init__(self, topics: Tensor) -> None:
        super().__init__()
        self.topics = topics
        pairs = torch.zeros(*topics.shape, topics.shape[1], dtype=torch.float64)
        self.add_state("together", pairs, dist_reduce_fx="sum")
        self.add_state("documents", torch.zeros((), dtype=torch.float64), dist_reduce_fx="sum")

    def update(self, counts: Tensor, weights: Tensor | None = None) -> None:
        present = (counts[:, self.topics] > 0).double().transpose(0, 1)
        weights = weights_for(counts.shape[:1], weights, counts)
        self.together += (present.mT * weights) @ present
        self.documents += weights.sum()

    def compute(self) -> Tensor:
        joint = self.together / self.documents
        alone = joint.diagonal(dim1=1, dim2=2)
        npmi = (joint / (alone[:, :, None] * alone[:, None, :])).log() / -joint.log()
        npmi = npmi.masked_fill(joint == 0, -1).masked_fill(joint > 1 - 1e-12, 1)
        first, second = torch.triu_indices(npmi.shape[1], npmi.shape[2], offset=1)
        return npmi[:, first, second].mean()


SIMILARITIES_AT_ONCE = 2**22


class Retrieval(Metric):
    """Precision and recall at 1, 2, 4, ... when each query ranks the indexed rows.

    A row is relevant to a query of the same class. Rows and queries without a label (-1) take no
    part. Queries are ranked a few at a time, so memory does not grow with their number.
    """

    sums: Tensor
    queries: Tensor

    def __init__(self, features: Tensor, labels: Tensor) -> None:
        super().__init__()
        self.index, self.labels = normalize(features[labels >= 0], dim=-1), labels[labels >= 0]
        self.depths = [2**power for power in range(len(self.labels).bit_length())]
        zeros = torch.zeros(2, len(self.depths), dtype=torch.float64)
        self.add_state("sums", zeros, dist_reduce_fx="sum")
        self.add_state("queries", torch.zeros((), dtype=torch.float64), dist_reduce_fx="sum")

    def update(self, features: Tensor, labels: Tensor, weights: Tensor | None = None) -> None:
        weights = weights_for(labels.shape, weights, features)[labels >= 0]
        features, labels = normalize(features[labels >= 0], dim=-1), labels[labels >= 0]
        depths = torch.tensor(self.depths, device=labels.device)
        rows = max(1, SIMILARITIES_AT_ONCE // len(self.labels))
        chunks = zip(features.split(rows), labels.split(rows), weights.split(rows), strict=True)
        for queries, classes, query_weights in chunks:
            ranking = (queries @ self.index.T).argsort(dim=-1, descending=True, stable=True)
            relevant = (self.labels[ranking] == classes[:, None]).cumsum(-1)
            hits = relevant[:, depths - 1].double()
            precision, recall = hits / depths, hits / relevant[:, -1:].clamp(min=1)
            self.sums += query_weights @ torch.stack([precision, recall])
        self.queries += weights.sum()

    def compute(self) -> dict[str, Tensor]:
        return {
            f"{name}_at_{depth}": value
            for name, values in zip(["precision", "recall"], self.sums / self.queries, strict=True)
            for depth, value in zip(self.depths, values, strict=True)
        }


MOST_PAIRS = 10**8
FEWEST_QUERIES = 1000


def topic_metrics(model: Model, rows: Rows) -> Metrics:
    topics = top_words(model)
    if topics.shape[1] < 2:
        return {}
    metric = Coherence(topics).to(topics.device)
    for _, visible, chunk in rank_chunks(model, rows):
        metric.update(visible["words"], chunk.weights)
    return {"coherence": metric.compute().item(), "topic_diversity": diversity(topics)}


def retrieval_metrics(model: Model, index: Rows, queries: Rows) -> Metrics:
    """Each query ranks the whole index, so in a large corpus only some rows are queries."""
    queries = queries.labelled.spread(max(FEWEST_QUERIES, MOST_PAIRS // len(index)))
    features = model.apply(model.machine.features, index)
    metric = Retrieval(features, index.labels.to(features.device)).to(features.device)
    for _, visible, chunk in rank_chunks(model, queries):
        metric.update(model.machine.features(visible), chunk.labels, chunk.weights)
    return results(metric)


def diagnose_topics(model: Model, settings: PretrainingConfig) -> dict[str, str]:
    """Whether many topics are nearly copies, or all draw on the same few words."""
    topics, vocabulary = top_words(model), model.schema.width
    repeated, distinct = len(repeated_topics(topics, vocabulary)), len(topics.unique())
    if repeated <= MANY_UNITS * len(topics) and distinct >= min(topics.numel(), vocabulary) / 3:
        return {}
    fewer = min(len(topics) - repeated, math.ceil(distinct / 4))
    cure = (
        f"Ask for fewer, such as with model.hidden_sizes [{fewer}], or drop words that many "
        "documents share with data.extra_stop_words or data.max_df."
        if settings.init_from_clusters
        else "If you want to read them, start from the recipe text/topics."
    )
    return {
        "repeats": f"the topics repeat: {repeated} of {len(topics)} have most of their words in "
        f"common with another, and {diversity(topics):.0%} of all their words are distinct. {cure}"
    }
