"""The first layer of a model of text, read as topics."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import one_hot, softplus

from rbmlab.data.rows import Rows
from rbmlab.errors import RbmlabError, require_positive
from rbmlab.modalities.text.encoder import BagOfWordsEncoder
from rbmlab.model.model import Model

WORDS = 10
"""The words by which a topic is judged."""
LEAST_WEIGHT = 1e-3
"""Above 0, so that a topic's own words are followed by those that are common in its documents."""


class Topic(NamedTuple):
    unit: int
    words: list[str]
    share: float | None
    """Of the training documents, those whose strongest topic it is. Older models do not know."""


def words_of(model: Model) -> BagOfWordsEncoder:
    if not isinstance(model.schema.encoder, BagOfWordsEncoder):
        raise RbmlabError("This model was not trained on text.")
    return model.schema.encoder


@torch.no_grad()
def usage_of(model: Model, rows: Rows) -> dict[str, Tensor]:
    """Each unit's `shares` of the documents, and the `frequencies` of words in its documents.

    For the frequencies, [units, words], a document counts by the softplus of its field. That is
    near the unit's activity while it is low, but goes on rising where the activity has stopped.
    """
    rbm = model.machine.first
    found = torch.zeros_like(rbm.blocks["words"].weight.mT)
    firing, leading = torch.zeros_like(rbm.bias), torch.zeros_like(rbm.bias)
    for _, chunk in rows.chunks():
        chunk = chunk.to(model.machine.device)
        present = (data := chunk.dense())["words"] > 0
        weights = present.any(1) * (1.0 if chunk.weights is None else chunk.weights)
        field = rbm.hidden_field(model.machine.from_data(data))
        strengths = softplus(field) * weights[:, None]
        found += strengths.mT @ present.to(found)
        firing += strengths.sum(0)
        leading += weights @ one_hot(field.argmax(1), rbm.hidden_size).to(weights)
    frequencies = found / firing[:, None].clamp(min=1e-30)
    return {"frequencies": frequencies.cpu(), "shares": (leading / leading.sum()).cpu()}


def centred_weights(model: Model) -> Tensor:
    """[units, words], less what a unit gives the average word, which a softmax cannot see."""
    block = model.machine.first.blocks["words"]
    weights = block.weight.detach().mT
    return weights - (weights @ block.base_field.softmax(-1))[:, None]


def word_scores(model: Model) -> Tensor:
    """A word's weight times its frequency in the documents where the unit fires: [units, words].

    A model of an earlier version has no frequencies. Its weights alone would read as noise, so
    they are blended with those of the units that go with it, and tilted towards common words.
    """
    weights = centred_weights(model)
    if model.usage is not None:
        return weights.clamp(min=LEAST_WEIGHT) * model.usage["frequencies"].to(weights)
    rates = model.machine.first.blocks["words"].base_field.softmax(-1)
    return (weights * rates) @ weights.mT @ weights * rates**0.25


def top_words(model: Model, count: int = WORDS) -> Tensor:
    """The numbers of each unit's words, best first: [units, count]."""
    scores = word_scores(model)
    return scores.topk(min(count, scores.shape[1])).indices


def topics(model: Model, count: int = WORDS) -> list[Topic]:
    """In the order of their units."""
    require_positive(words=count)
    vocabulary = words_of(model).vocabulary
    lists = top_words(model, count).tolist()
    shares = [None] * len(lists) if model.usage is None else model.usage["shares"].tolist()
    return [
        Topic(unit, [vocabulary[number] for number in numbers], share)
        for unit, (numbers, share) in enumerate(zip(lists, shares, strict=True))
    ]


def by_use(model: Model, count: int = WORDS) -> list[Topic]:
    return sorted(topics(model, count), key=lambda topic: -(topic.share or 0))
