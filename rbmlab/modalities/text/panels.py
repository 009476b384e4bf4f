"""A text's part of the report, with its cards of topics."""

from collections import Counter
from pathlib import Path
from typing import Any

import regex
import torch

from rbmlab.data.rows import Rows
from rbmlab.io.documents import SNIPPET_LENGTH
from rbmlab.io.examples import Array
from rbmlab.modalities.text import search
from rbmlab.modalities.text.encoder import text_encoder_of
from rbmlab.modalities.text.index import Index
from rbmlab.modalities.text.metrics import repeated_topics
from rbmlab.modalities.text.tokens import UNSPACED
from rbmlab.modalities.text.topics import top_words, topics_by_share, word_scores
from rbmlab.model.model import Model
from rbmlab.report.panel import Panel, TopicCard, View
from rbmlab.report.panels import Panels
from rbmlab.warnings import withheld


class TextPanels(Panels):
    def add_model(self, view: View, checkpoint: Path) -> None:
        index = Index.beside(checkpoint, self.model)
        view.topics = _cards(self.model, index, quotes=view.shows_rows)

    def reconstructions(self, rows: Rows, split: str) -> list[Panel]:
        return []

    def as_shown(self, samples: Any, caption: str) -> tuple[Any, str]:
        return samples.clip(max=1), f"{caption} Each word is shown once."

    def points(self, inputs: Any, *, binarize: bool) -> Array:
        return torch.nn.functional.normalize(self.model.encode(inputs).dense()["words"]).numpy()


def _cards(model: Model, index: Index | None, *, quotes: bool) -> list[TopicCard]:
    """Most used first. Without the index of documents, they have no examples and no classes."""
    ranked, tops = topics_by_share(model, text_encoder_of(model).vocabulary), top_words(model)
    scores = word_scores(model).gather(1, tops).clamp(min=1e-30)
    examples = {} if index is None or not quotes else search.typical_documents(model, index)
    classes = {} if index is None else _class_notes(model, index)
    repeated, cards = (
        repeated_topics(tops[[topic.unit for topic in ranked]], model.schema.width),
        [],
    )
    for place, (unit, words, share) in enumerate(ranked):
        sizes = dict(zip(words, (scores[unit] / scores[unit, 0]).tolist(), strict=True))
        cards.append(card := TopicCard(unit, share, sizes, example=[], notes=[]))
        if unit in examples:
            card.example = _split_at(words, examples[unit].snippet)
            card.notes.append(f"From document {examples[unit].number:,}.")
        if unit in classes:
            card.notes.append(classes[unit])
        if place in repeated:
            card.notes.append(f"Much like topic {ranked[repeated[place]].unit}.")
    return cards


def _split_at(words: list[str], snippet: str) -> list[str]:
    patterns = [
        regex.escape(word) if UNSPACED.match(word) else rf"\b{regex.escape(word)}\b"
        for word in words
    ]
    if len(snippet) == SNIPPET_LENGTH:
        snippet += "…"
    return list(regex.split(f"({'|'.join(patterns)})", snippet, flags=regex.IGNORECASE))


def _class_notes(model: Model, index: Index) -> dict[int, str]:
    """The commonest class among the documents whose strongest topic each unit is."""
    if not model.schema.classes:
        return {}
    with withheld():
        rows, rbm = model.encode(index.documents), model.machine.rbm_for("A topic")
    units = model.apply(lambda visible, _: rbm.hidden_field(visible).argmax(1), rows).tolist()
    lengths, counters = rows.blocks["words"].sum(axis=1), dict[int, Counter[object]]()
    for unit, label, length in zip(units, index.labels, lengths, strict=True):
        if length and label is not None:
            counters.setdefault(unit, Counter())[label] += 1
    return {
        unit: f"{count / counter.total():.0%} of the topic's documents are {label}."
        for unit, counter in counters.items()
        for label, count in counter.most_common(1)
    }
