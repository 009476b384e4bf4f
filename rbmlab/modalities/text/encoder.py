"""Preprocessing for text: the vocabulary, and bags of words that stay sparse."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass
from itertools import pairwise, starmap
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
import scipy.sparse
from scipy.special import entr
from torch import Generator, Tensor

from rbmlab import registry
from rbmlab.config.pretraining import PretrainingConfig
from rbmlab.data.encoder import BlockPlan, Encoder
from rbmlab.data.prepare import Dataset
from rbmlab.data.privacy import MIN_PEOPLE
from rbmlab.data.rows import Rows
from rbmlab.data.schema import Schema
from rbmlab.errors import RbmlabError, counted, require, require_choice, require_positive, some
from rbmlab.io.cells import as_text
from rbmlab.io.documents import Documents
from rbmlab.io.examples import Array, Examples, SourceFacts
from rbmlab.io.names import as_list, find_columns
from rbmlab.modalities.text import topics
from rbmlab.modalities.text.tokens import Tokens
from rbmlab.model.folder import DOCUMENTS
from rbmlab.model.model import Model
from rbmlab.warnings import warn_of


def _membership(groups: Array) -> Any:
    """The sparse matrix of 0 and 1, [groups, rows], whose product sums the rows of each group."""
    return scipy.sparse.csr_array((np.ones(len(groups)), (groups, np.arange(len(groups)))))


def information_gain(counts: Any, labels: Array) -> Array:
    """The mutual information, in nats, between the class and each word's presence."""
    codes, _ = pd.factorize(labels)
    known = np.flatnonzero(codes >= 0)
    members = _membership(codes[known])
    joint = scipy.sparse.coo_array(members @ (counts[known] > 0)) / len(known)
    prior, present = (members.sum(axis=1) / len(known))[joint.row], joint.sum(axis=0)
    # The terms of a class that never has the word cancel against the class's own entropy.
    terms = entr(prior) - entr(joint.data) - entr(np.maximum(prior - joint.data, 0))
    gain: Array = entr(present) + entr(np.maximum(1 - present, 0))
    return gain + np.bincount(joint.col, terms, len(gain))


@dataclass
class BagOfWordsEncoder(Encoder):
    """Counts of the vocabulary's words, as they are or as round(log(1 + n))."""

    kind = "words"
    panels = "rbmlab.modalities.text.panels:TextPanels"
    estimator = "TopicModel"
    holds_documents = True
    why_no_imputation = "Bags of words have no empty cells to fill."

    vocabulary: list[str]
    tokens: dict[str, Any]
    log_counts: bool
    lengths: list[int]
    """Percentiles of the training documents' lengths, from which samples take theirs."""
    ignored: Sequence[str] = ()
    """The training documents' words that were left out as stop words, or as too common."""
    revealing: bool = False
    """Whether it holds words that too few people use, because there were no others."""

    @classmethod
    def fit(
        cls,
        examples: Examples,
        size: int | None = 2000,
        select: Literal["frequency", "information_gain"] = "frequency",
        log_counts: bool = True,
        tokens: Tokens = Tokens(),
        stop_words: Sequence[str] = (),
        min_df: float | None = None,
        max_df: float | None = None,
        *,
        private: bool = False,
    ) -> Self:
        """Keep the best `size` words of training documents, or with None all that are allowed.

        If `private`, and without a `min_df`, those are the words of five people or more.
        """
        require_positive(vocabulary=size)
        require_choice("select", select, ["frequency", "information_gain"])
        documents = as_documents(examples.inputs, tokens)
        scores = totals = documents.counts.sum(axis=0)
        require(totals.any(), "The training documents have no words, once stop words are removed.")
        rare, common = _rare_and_common(documents.counts, min_df, max_df)
        stopped = tokens.stopped(documents.words, stop_words) if stop_words else set()
        ignored = common | np.array([word in stopped for word in documents.words])
        allowed, revealing = ~(rare | ignored), False
        if private and min_df is None and not all(map(str.isdecimal, documents.words)):
            by_person = documents.counts
            if examples.groups is not None:
                by_person = _membership(examples.groups) @ by_person
            widespread = (by_person > 0).sum(axis=0) >= MIN_PEOPLE
            revealing = not (allowed & widespread).any()
            ignored &= widespread | ~common  # these are stored too
            allowed &= widespread | revealing
        require(
            totals[allowed].any(),
            f"None of the {counted(int((totals > 0).sum()), 'word')} of the "
            f"{counted(len(documents), 'training document')} is left. Loosen data.min_df or "
            "data.max_df, or give fewer stop words.",
        )
        if examples.weights is not None:
            scores = examples.weights @ documents.counts
        if select == "information_gain":
            labelled = examples.labels is not None and pd.notna(examples.labels).any()
            require(labelled, "select: information_gain needs labels. Use frequency.")
            scores = information_gain(documents.counts, examples.labels).round(12)
        best = np.flatnonzero(allowed)
        if size is not None:
            seen = np.flatnonzero(totals * allowed)
            best = np.sort(seen[np.argsort(-scores[seen], kind="stable")[:size]])
        vocabulary = [documents.words[number] for number in best]
        left_out = [documents.words[number] for number in np.flatnonzero(ignored * totals)]
        encoder = cls(vocabulary, asdict(tokens), log_counts, [], left_out, revealing)
        lengths = encoder.counts(documents).sum(axis=1)
        encoder.lengths = np.percentile(lengths[lengths > 0], range(1, 100)).astype(int).tolist()
        return encoder

    def counts(self, inputs: Any) -> Any:
        """A CSR matrix of documents by the vocabulary's words."""
        if not isinstance(inputs, Documents) and _is_matrix(inputs):
            require(
                inputs.shape[1] == len(self.vocabulary),
                f"The model knows {counted(len(self.vocabulary), 'word')}, but these counts have "
                f"{counted(inputs.shape[1], 'column')}.",
            )
            inputs = Documents.from_counts(inputs, self.vocabulary)
        if isinstance(inputs, Documents):
            counts = inputs.counts @ self._tally([word] for word in inputs.words)
        else:
            # The vocabulary alone decides which words count, so no list of stop words is needed.
            counts = self._tally(map(Tokens(**self.tokens | {"stop_words": False}), _texts(inputs)))
        if self.log_counts:
            counts.data = np.round(np.log1p(counts.data))
        return counts

    def unknown(self, inputs: Any) -> list[dict[str, float]]:
        """For each document, the counts of its words that the vocabulary lacks."""
        known = {*self.vocabulary, *self.ignored}
        if isinstance(inputs, Documents):
            words, counts = np.array(inputs.words, object), inputs.counts
            spans = starmap(slice, pairwise(counts.indptr))
            bags = [dict(zip(words[counts.indices[s]], counts.data[s], strict=True)) for s in spans]
        elif _is_matrix(inputs):
            bags = [{}] * inputs.shape[0]
        else:
            bags = [*map(Counter, map(Tokens(**self.tokens), _texts(inputs)))]
        scaled = (lambda count: round(math.log1p(count))) if self.log_counts else float
        return [{word: scaled(n) for word, n in bag.items() if word not in known} for bag in bags]

    def _tally(self, bags: Iterable[list[str]]) -> Any:
        """How often each bag holds each of the vocabulary's words."""
        places = {word: place for place, word in enumerate(self.vocabulary)}
        columns, edges = list[int](), [0]
        for bag in bags:
            columns += [places[word] for word in bag if word in places]
            edges.append(len(columns))
        cells = np.ones(len(columns), np.float32), np.array(columns, int), edges
        counts = scipy.sparse.csr_array(cells, (len(edges) - 1, len(self.vocabulary)))
        counts.sum_duplicates()
        return counts

    def blocks(self) -> dict[str, BlockPlan]:
        return {"words": BlockPlan(len(self.vocabulary), registry.full_spec("units", "counts"))}

    def encode(self, inputs: Any) -> dict[str, Any]:
        counts = self.counts(inputs)
        warn_of(
            (counts.sum(axis=1) == 0).sum(),
            ("document is empty or has", "documents are empty or have"),
            "{count} no word of the vocabulary, which gives the features of length 0.",
        )
        return {"words": counts}

    def decode(self, blocks: dict[str, Tensor], generator: Generator | None = None) -> Array:
        counts = blocks["words"].cpu().double()
        if self.log_counts:
            # The cap, about 1,100 repeats, keeps a word that is drawn often from exploding.
            counts = counts.clamp(max=7).expm1().round().where(counts > 1, counts)
        return counts.numpy()

    @property
    def is_revealing(self) -> bool:
        return self.revealing

    @property
    def usual_draws(self) -> list[int]:
        return self.lengths

    def as_table(self, rows: Any, names: list[str], text: str) -> pd.DataFrame:
        """Each bag of words as text, commonest words first."""
        words = np.array(self.vocabulary, dtype=object)
        orders = np.argsort(-rows, axis=1, kind="stable")
        texts = [
            " ".join(np.repeat(words[order], row[order].round().astype(int)))
            for row, order in zip(rows, orders, strict=True)
        ]
        return pd.DataFrame({text: texts})

    def samples_as_given(self, rows: Any, schema: Schema) -> Any:
        if all(map(str.isdecimal, self.vocabulary)):  # the numbers of a matrix's columns
            return self.as_given(rows, schema)
        return self.as_table(rows, [], "text")["text"].tolist()

    def inputs_in(self, table: pd.DataFrame, source: SourceFacts) -> Any:
        holds_counts = source.text is None and source.columns is not None
        return table if holds_counts else texts_in(table, text_columns(table, source.text))

    def accepted(self, inputs: Any, source: SourceFacts) -> Any:
        is_table = isinstance(inputs, pd.DataFrame)
        has_text = is_table and (source.text or len(inputs.select_dtypes(exclude="number").columns))
        return texts_in(inputs, text_columns(inputs, source.text)) if has_text else inputs

    def explain(self, model: Model, inputs: Any) -> pd.DataFrame:
        return topics.anomalies(model, self, inputs)

    def usage(self, model: Model, rows: Rows) -> dict[str, Tensor]:
        return topics.usage_of(model, rows)

    def problems(self, model: Model, settings: PretrainingConfig) -> dict[str, str]:
        from rbmlab.modalities.text.metrics import diagnose_topics  # which imports torchmetrics

        return diagnose_topics(model, settings)

    def metrics(
        self,
        model: Model,
        rows: Rows,
        general: dict[str, float],
        training: Callable[[], Rows | None],
    ) -> dict[str, float]:
        from rbmlab.modalities.text.metrics import retrieval_metrics, topic_metrics

        index = training() if (rows.labels >= 0).any() else None
        retrieval = retrieval_metrics(model, index, rows) if index and len(index.labelled) else {}
        return topic_metrics(model, rows) | retrieval

    def save_beside(self, folder: Path, model: Model, dataset: Dataset) -> None:
        from rbmlab.modalities.text.index import write_index

        write_index(folder / DOCUMENTS, model, dataset)


def text_encoder_of(model: Model) -> BagOfWordsEncoder:
    if not isinstance(model.schema.encoder, BagOfWordsEncoder):
        raise RbmlabError("This model was not trained on text.")
    return model.schema.encoder


def _rare_and_common(counts: Any, least: float | None, most: float | None) -> tuple[Array, Array]:
    """Which words are in too few documents, and which in too many.

    A limit is a share below 1 and a number from there on, but a `most` of 1 is all documents.
    """
    numbers = (counts > 0).sum(axis=0)
    shares, least, most = numbers / counts.shape[0], least or 0, most or 1
    rare = (shares if least < 1 else numbers) < least
    common = (shares if most <= 1 else numbers) > most
    return rare, common


def _is_matrix(inputs: Any) -> bool:
    return len(getattr(inputs, "shape", ())) == 2


def as_documents(inputs: Any, tokens: Tokens) -> Documents:
    if isinstance(inputs, Documents):
        return inputs
    if _is_matrix(inputs):
        return Documents.from_counts(inputs)
    return Documents.from_texts(_texts(inputs), tokens)


def _texts(inputs: Any) -> list[str]:
    require(not isinstance(inputs, str), "Expected a list of documents, not one string.")
    return ["" if pd.isna(text) else str(text) for text in inputs]


def text_columns(frame: pd.DataFrame, wanted: Any) -> list[str]:
    """The columns named or, if there is no doubt, the one that holds prose."""
    if as_list(wanted):
        return find_columns(frame.columns, wanted, "the text")
    lengths = [sum(len(cell or "") for cell in cells) for cells in as_text(frame.head(500))]
    prose = frame.columns[[total > 25 * min(500, len(frame)) for total in lengths]]
    candidates = list(frame.columns if frame.shape[1] == 1 else prose)
    require(
        len(candidates) == 1,
        f"Name the column that holds the text with --data.text: {some(frame.columns)}.",
    )
    return candidates


def texts_in(frame: pd.DataFrame, names: list[str]) -> list[str]:
    """Each row's document, which has a line for each of the columns."""
    return ["\n".join(filter(None, row)) for row in as_text(frame[names]).T]
