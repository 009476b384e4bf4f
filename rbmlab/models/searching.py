"""Topics, and search among the training documents."""

from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rbmlab.data.words import Words
from rbmlab.errors import RbmlabError, require, require_positive
from rbmlab.models.checkpoint import read_verified
from rbmlab.models.model import Model


class Match(NamedTuple):
    score: float
    number: int
    """The document's place in the training source, from 1."""
    label: Any
    snippet: str


def _words(model: Model) -> Words:
    if not isinstance(model.schema.encoder, Words):
        raise RbmlabError("This model was not trained on text.")
    return model.schema.encoder


def top_words(model: Model, count: int) -> Tensor:
    """The numbers of each first-layer unit's words, best first: [units, count].

    A unit's own weights show only what it adds to the units that fire with it, which reads as
    noise. So they are blended with those of the units whose fields go with its own, and
    then tilted gently towards common words.
    """
    block = model.machine.first.blocks["words"]
    rates, weights = block.base_field.softmax(-1), block.weight.detach().mT
    weights = weights - (weights @ rates)[:, None]
    covariance = (weights * rates) @ weights.mT
    scores = covariance @ weights * rates**0.25
    return scores.topk(min(count, block.size)).indices


def topics(model: Model, count: int) -> list[list[str]]:
    """The words of each hidden unit of the first layer."""
    require_positive(words=count)
    vocabulary = _words(model).vocabulary
    return [[vocabulary[number] for number in unit] for unit in top_words(model, count).tolist()]


def nearest(model: Model, index_path: Path, query: str, count: int) -> list[Match]:
    """The training documents whose features have the highest cosine similarity to the query's."""
    require_positive(count=count)
    words = _words(model)
    require(
        words.counts([query]).sum(),
        f"None of the query's words is among the model's {len(words.vocabulary):,}. Try others.",
    )
    require(index_path.is_file(), f"{index_path} is missing. A finished `rbmlab fit` writes it.")
    try:
        index = read_verified(index_path)
        scores = torch.cosine_similarity(
            index["features"], model.features_of(model.encode([query]))
        )
    except Exception as error:
        raise RbmlabError(f"{index_path} is damaged, or belongs to another model.") from error
    labels = [*model.schema.classes, None]
    return [
        Match(
            scores[n].item(), index["numbers"][n], labels[index["labels"][n]], index["snippets"][n]
        )
        for n in scores.argsort(descending=True, stable=True)[:count].tolist()
    ]
