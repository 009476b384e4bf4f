"""The coherence of topics."""

import torch
from torch import Tensor
from torchmetrics import Metric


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
        self.add_state("documents", torch.tensor(0), dist_reduce_fx="sum")

    def update(self, counts: Tensor) -> None:
        present = (counts[:, self.topics] > 0).float().transpose(0, 1)
        self.together += present.mT @ present
        self.documents += len(counts)

    def compute(self) -> Tensor:
        joint = self.together / self.documents
        alone = joint.diagonal(dim1=1, dim2=2)
        npmi = (joint / (alone[:, :, None] * alone[:, None, :])).log() / -joint.log()
        npmi = npmi.masked_fill(joint == 0, -1).masked_fill(joint == 1, 1)
        first, second = torch.triu_indices(npmi.shape[1], npmi.shape[2], offset=1)
        return npmi[:, first, second].mean()
