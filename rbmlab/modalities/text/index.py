"""The index of a run's documents, for searching and for the examples of topics.

It stays out of `model.ckpt`, so that sharing a model does not share its documents.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from rbmlab.data.prepare import Data
from rbmlab.errors import RbmlabError, require
from rbmlab.modalities.text.encoder import BagOfWordsEncoder, Documents, as_documents, snippet_of
from rbmlab.modalities.text.tokens import Tokens
from rbmlab.modalities.text.topics import words_of
from rbmlab.model.checkpoint import FORMAT_VERSION, read_verified, write_checkpoint
from rbmlab.model.folder import DOCUMENTS
from rbmlab.model.model import Model
from rbmlab.warnings import warn

SHOWN_WORDS = 20
"""Of a document that came as counts, the words that stand for its text."""


@dataclass
class Index:
    """Each document's place in the source, from 1, its label and its first words."""

    numbers: list[int]
    labels: list[Any]
    snippets: list[str]
    documents: Documents | None
    """Their counts of all words. Up to format 4, an index had `features` in their place."""
    features: Tensor | None

    @classmethod
    def read(cls, path: Path, model: Model) -> Self:
        vocabulary = words_of(model).vocabulary
        require(path.is_file(), f"{path} is missing. A finished `rbmlab fit` writes it.")
        try:
            stored, documents = read_verified(path), None
            if "features" in stored:
                require(stored["features"].shape[1] == model.machine.feature_count, "")
            else:
                require(stored["vocabulary"] == vocabulary, "")
                shape = len(stored["numbers"]), len(stored["words"])
                counts = scipy.sparse.csr_array(
                    tuple(own.numpy() for own in stored["counts"]), shape
                )
                counts.check_format()
                documents = Documents(counts, stored["words"], np.array(stored["snippets"], object))
            labels = [*model.schema.classes, None]
            labels = [labels[number] for number in stored["labels"].tolist()]
            return cls(
                stored["numbers"], labels, stored["snippets"], documents, stored.get("features")
            )
        except Exception as error:
            raise RbmlabError(f"{path} is damaged, or belongs to another model.") from error

    @classmethod
    def beside(cls, checkpoint: Path, model: Model) -> Self | None:
        """For what can do without it, since a checkpoint may be shared alone."""
        if (path := checkpoint.with_name(DOCUMENTS)).is_file():
            try:
                return cls.read(path, model)
            except RbmlabError as error:
                warn(f"{error} So the topics have no examples.")
        return None

    def snippet(self, place: int) -> str:
        """The start of a document or, if it came as counts, its commonest words."""
        if self.snippets[place] or self.documents is None:
            return self.snippets[place]
        row = self.documents.counts[[place]]
        common = row.indices[np.argsort(-row.data, kind="stable")[:SHOWN_WORDS]]
        return snippet_of(", ".join(self.documents.words[number] for number in common))


def write_documents(path: Path, model: Model, data: Data) -> None:
    """For text, store every document that was read, since users look for held-out ones too."""
    if not isinstance(words := model.schema.encoder, BagOfWordsEncoder):
        return
    documents = as_documents(data.examples.inputs, Tokens(**words.tokens))
    ignored = {*words.ignored}
    kept = [number for number, word in enumerate(documents.words) if word not in ignored]
    counts = documents.counts[:, kept]
    parts = counts.data, counts.indices.astype(np.int32), counts.indptr
    index = {
        "format_version": FORMAT_VERSION,
        "vocabulary": words.vocabulary,
        "words": [documents.words[number] for number in kept],
        "counts": [torch.from_numpy(own) for own in parts],
        "labels": torch.from_numpy(
            model.schema.class_numbers(data.examples.labels, len(documents))
        ),
        "numbers": (data.places + 1).tolist(),
        "snippets": documents.snippets.tolist(),
    }
    write_checkpoint(path, index)
