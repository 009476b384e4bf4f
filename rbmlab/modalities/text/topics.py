"""The first layer of a model of text, read as topics."""

from heapq import nlargest
from typing import TYPE_CHECKING, Any, NamedTuple

import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import one_hot, softplus

from rbmlab.core.labels import with_likeliest_label
from rbmlab.core.likelihood.attribution import word_costs
from rbmlab.data.rows import Rows
from rbmlab.errors import require, require_positive
from rbmlab.model.anomalies import MOST_NAMED, anomaly_table, free_energy
from rbmlab.model.model import Model
from rbmlab.warnings import withheld

if TYPE_CHECKING:
    from rbmlab.modalities.text.encoder import BagOfWordsEncoder

WORDS = 10
"""How many words stand for a topic."""
LEAST_WEIGHT = 1e-3
"""Above 0, so that a topic's own words are followed by those that are common in its documents."""


class Topic(NamedTuple):
    unit: int
    words: list[str]
    share: float | None
    """Of the training documents, those whose strongest topic it is. None if it is not known."""


@torch.no_grad()
def usage_of(model: Model, rows: Rows) -> dict[str, Tensor]:
    """Each unit's `shares` of the documents, and the `frequencies` of words in its documents.

    For the frequencies, [units, words], a document counts by the softplus of its field. That is
    near the unit's activity while it is low, but goes on rising where the activity has stopped.
    """
    rbm = model.machine.rbm_for("A topic")
    word_totals = torch.zeros_like(rbm.blocks["words"].weight.mT)
    totals, strongest = torch.zeros_like(rbm.bias), torch.zeros_like(rbm.bias)
    for _, chunk in rows.chunks():
        chunk = chunk.to(model.machine.device)
        data = chunk.dense()
        present = data["words"] > 0
        weights = present.any(1) * (1.0 if chunk.weights is None else chunk.weights)
        field = rbm.hidden_field(model.machine.from_data(data))
        strengths = softplus(field) * weights[:, None]
        word_totals += strengths.mT @ present.to(word_totals)
        totals += strengths.sum(0)
        strongest += weights @ one_hot(field.argmax(1), rbm.hidden_size).to(weights)
    frequencies = word_totals / totals[:, None].clamp(min=1e-30)
    return {"frequencies": frequencies.cpu(), "shares": (strongest / strongest.sum()).cpu()}


def centred_weights(model: Model) -> Tensor:
    """[units, words], less what a unit gives the average word, which a softmax cannot see."""
    block = model.machine.rbm_for("A topic").blocks["words"]
    weights = block.weight.detach().mT
    return weights - (weights @ block.base_field.softmax(-1))[:, None]


def word_scores(model: Model) -> Tensor:
    """A word's weight times its frequency in the documents where the unit fires: [units, words]."""
    weights = centred_weights(model)
    require(model.usage, "This checkpoint was saved before any training.")
    return weights.clamp(min=LEAST_WEIGHT) * model.usage["frequencies"].to(weights)


def top_words(model: Model, count: int = WORDS) -> Tensor:
    """The numbers of each unit's words, best first: [units, count]."""
    scores = word_scores(model)
    return scores.topk(min(count, scores.shape[1])).indices


def topics(model: Model, vocabulary: list[str], count: int = WORDS) -> list[Topic]:
    """In the order of their units."""
    require_positive(words=count)
    lists = top_words(model, count).tolist()
    shares = model.usage["shares"].tolist() if "shares" in model.usage else [None] * len(lists)
    return [
        Topic(unit, [vocabulary[number] for number in numbers], share)
        for unit, (numbers, share) in enumerate(zip(lists, shares, strict=True))
    ]


def topics_by_share(model: Model, vocabulary: list[str], count: int = WORDS) -> list[Topic]:
    return sorted(topics(model, vocabulary, count), key=lambda topic: -(topic.share or 0))


@withheld()
def anomalies(model: Model, encoder: "BagOfWordsEncoder", inputs: Any) -> pd.DataFrame:
    """The nats that a word costs on average. One outside the vocabulary counts as its rarest."""
    rbm = model.machine.rbm_for("A topic")
    rows, unknown = model.encode(inputs), encoder.unknown(model.schema.arranged(inputs))
    rarest = -rbm.blocks["words"].base_field.log_softmax(-1).min().item()
    scores, reasons = torch.empty(len(rows), dtype=torch.float64), []
    for numbers, chunk in rows.chunks():
        visible = model.machine.from_data(chunk.to(model.machine.device).dense())
        counts = visible["words"]
        costs = word_costs(rbm, rbm.phase(with_likeliest_label(rbm, visible)), "words")
        unknowns = counts.new_tensor([sum(unknown[number].values()) for number in numbers])
        mean = ((counts * costs).sum(-1) + unknowns * rarest) / (counts.sum(-1) + unknowns)
        scores[numbers] = mean.nan_to_num(rarest).double().cpu()
        top = (costs * (counts > 0)).topk(min(MOST_NAMED, counts.shape[1]))
        top_costs, top_places = top.values.tolist(), top.indices.tolist()
        for row, number in enumerate(numbers.tolist()):
            costliest = zip(top_places[row], top_costs[row], strict=True)
            words = {encoder.vocabulary[at]: cost for at, cost in costliest if cost}
            words |= {word: rarest + count for word, count in unknown[number].items()}
            reasons.append("; ".join(nlargest(MOST_NAMED, words, key=words.__getitem__)))
    return anomaly_table(free_energy(model, inputs), scores, reasons)
