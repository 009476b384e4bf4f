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
from rbmlab.modalities.text.encoder import words_of
from rbmlab.modalities.text.index import Index
from rbmlab.modalities.text.metrics import repeats
from rbmlab.modalities.text.tokens import UNSPACED
from rbmlab.modalities.text.topics import by_use, top_words, word_scores
from rbmlab.model.model import Model
from rbmlab.report.panel import Card, Panel, View
from rbmlab.report.panels import Panels
from rbmlab.warnings import withheld


class TextPanels(Panels):
    def add_model(self, view: View, checkpoint: Path) -> None:
        view.topics = cards_of(
            self.model, Index.beside(checkpoint, self.model), quotes=view.shows_rows
        )

    def reconstructions(self, rows: Rows, split: str) -> list[Panel]:
        return []

    def as_shown(self, samples: Any, caption: str) -> tuple[Any, str]:
        return samples.clip(max=1), f"{caption} Each word is shown once."

    def points(self, inputs: Any, *, drawn: bool) -> Array:
        return torch.nn.functional.normalize(self.model.encode(inputs).dense()["words"]).numpy()


def cards_of(model: Model, index: Index | None, *, quotes: bool) -> list[Card]:
    """Most used first. Without the index of documents, they have no examples and no classes."""
    ranked, tops = by_use(model, words_of(model).vocabulary), top_words(model)
    scores = word_scores(model).gather(1, tops).clamp(min=1e-30)
    examples = {} if index is None or not quotes else search.examples(model, index)
    classes = {} if index is None else _classes(model, index)
    twins, cards = repeats(tops[[topic.unit for topic in ranked]], model.schema.width), []
    for place, (unit, words, share) in enumerate(ranked):
        match = examples.get(unit)
        notes = [] if match is None else [f"From document {match.number:,}."]
        notes += [classes[unit]] if unit in classes else []
        notes += [f"Much like topic {ranked[twins[place]].unit}."] if place in twins else []
        sizes = dict(zip(words, (scores[unit] / scores[unit, 0]).tolist(), strict=True))
        pieces = [] if match is None else _pieces(match.snippet, words)
        cards.append(Card(unit, share, sizes, pieces, notes))
    return cards


def _pieces(snippet: str, words: list[str]) -> list[str]:
    patterns = [
        regex.escape(word) if UNSPACED.match(word) else rf"\b{regex.escape(word)}\b"
        for word in words
    ]
    snippet += "…" * (len(snippet) == SNIPPET_LENGTH)
    return list(regex.split(f"({'|'.join(patterns)})", snippet, flags=regex.IGNORECASE))


def _classes(model: Model, index: Index) -> dict[int, str]:
    """The commonest class among the documents whose strongest topic each unit is."""
    if not model.schema.classes:
        return {}
    with withheld():
        rows, rbm = model.encode(index.documents), model.machine.rbm_for("A topic")
    units = model.apply(lambda visible, _: rbm.hidden_field(visible).argmax(1), rows).tolist()
    labels: dict[int, Counter[object]] = {}
    for unit, label, length in zip(
        units, index.labels, rows.blocks["words"].sum(axis=1), strict=True
    ):
        if length and label is not None:
            labels.setdefault(unit, Counter())[label] += 1
    return {
        unit: f"{count / own.total():.0%} of the topic's documents are {label}."
        for unit, own in labels.items()
        for label, count in own.most_common(1)
    }
