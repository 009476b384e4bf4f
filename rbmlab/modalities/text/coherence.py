"""The coherence and the diversity of topics."""

import torch
from torch import Tensor

from rbmlab.evaluation.metrics.base import Metric, weights_for


def diversity(topics: Tensor) -> float:
    """The share of distinct words among all those of the topics: [topics, words]."""
    return len(topics.unique()) / topics.numel()


def repeats(topics: Tensor, vocabulary: int) -> dict[int, int]:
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
    full_state_update = False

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
