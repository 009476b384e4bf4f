"""The index of documents in format 1, which held their features in place of their words."""

from typing import Any

import numpy as np
import torch

from rbmlab.io.documents import SNIPPET_LENGTH
from rbmlab.modalities.text.encoder import text_encoder_of
from rbmlab.modalities.text.tokens import Tokens
from rbmlab.model.model import Model

LIKELIEST_WORDS = 20


@torch.no_grad()
def upgraded_index(index: dict[str, Any], model: Model) -> dict[str, Any]:
    """A document gets its snippet's words and, if that is cut, those its features make likelier."""
    if "features" not in index:
        return index
    from sklearn.feature_extraction.text import CountVectorizer

    words, features = text_encoder_of(model), index["features"]
    once = features.new_ones(1, 1)
    usual = model.machine.decode(features.mean(0, keepdim=True), once)["words"]
    texts = []
    for part in features.split(1000):
        gains = model.machine.decode(part, once.expand(len(part), 1))["words"] - usual
        best = gains.topk(min(LIKELIEST_WORDS, gains.shape[1]))
        for values, places in zip(best.values, best.indices, strict=True):
            texts.append([words.vocabulary[at] for at in places[values > 0]])
    tokens = Tokens(**words.tokens)
    bags = [
        tokens(start) + ([] if 0 < len(start) < SNIPPET_LENGTH else likely)
        for likely, start in zip(texts, index["snippets"], strict=True)
    ]
    counter = CountVectorizer(analyzer=list, dtype=np.float32)
    counts = counter.fit_transform(bags)
    return index | {
        "vocabulary": words.vocabulary,
        "words": counter.get_feature_names_out().tolist(),
        "counts": [torch.from_numpy(part) for part in (counts.data, counts.indices, counts.indptr)],
    }
