"""The index of a run's documents, for searching and for the examples of topics.

It stays out of `model.ckpt`, so that sharing a model does not share its documents.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import scipy.sparse
import torch

from rbmlab.data.prepare import Dataset
from rbmlab.errors import RbmlabError, require
from rbmlab.io.documents import Documents, snippet_of
from rbmlab.migrations.index import upgraded_index
from rbmlab.modalities.text.encoder import as_documents, text_encoder_of
from rbmlab.modalities.text.tokens import Tokens
from rbmlab.model.checkpoint import FORMAT_VERSION, read_verified, write_checkpoint
from rbmlab.model.folder import DOCUMENTS
from rbmlab.model.model import Model
from rbmlab.warnings import warn

SHOWN_WORDS = 20
"""Of a document that came as counts, the words that stand for its text."""


@dataclass
class Index:
    """Each document's place in the source, from 1, its label, its snippet and all its words."""

    numbers: list[int]
    labels: list[Any]
    documents: Documents

    @classmethod
    def read(cls, path: Path, model: Model) -> Self:
        vocabulary = text_encoder_of(model).vocabulary
        require(path.is_file(), f"{path} is missing. A finished `rbmlab fit` writes it.")
        try:
            stored = upgraded_index(read_verified(path), model)
            require(stored["vocabulary"] == vocabulary, "")
            shape = len(stored["numbers"]), len(stored["words"])
            counts = scipy.sparse.csr_array(tuple(part.numpy() for part in stored["counts"]), shape)
            counts.check_format()
            documents = Documents(counts, stored["words"], np.array(stored["snippets"], object))
            labels = np.array([*model.schema.classes, None], object)[stored["labels"].numpy()]
            return cls(stored["numbers"], labels.tolist(), documents)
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
        if snippet := self.documents.snippets[place]:
            return str(snippet)
        row = self.documents.counts[[place]]
        common = row.indices[np.argsort(-row.data, kind="stable")[:SHOWN_WORDS]]
        return snippet_of(", ".join(self.documents.words[number] for number in common))


def write_index(path: Path, model: Model, dataset: Dataset) -> None:
    """Store every document that was read, since users look for held-out ones too."""
    encoder, stream = text_encoder_of(model), dataset.loaded.stream
    documents = as_documents(dataset.examples.inputs, Tokens(**encoder.tokens))
    places = stream.sample.places if stream else np.arange(len(documents))
    labels = model.schema.class_numbers(dataset.examples.labels, len(documents))
    ignored = {*encoder.ignored}
    kept = [number for number, word in enumerate(documents.words) if word not in ignored]
    counts = documents.counts[:, kept]
    csr_arrays = counts.data, counts.indices.astype(np.int32), counts.indptr
    index = {
        "format_version": FORMAT_VERSION,
        "vocabulary": encoder.vocabulary,
        "words": [documents.words[number] for number in kept],
        "counts": [torch.from_numpy(array) for array in csr_arrays],
        "labels": torch.from_numpy(labels),
        "numbers": (places + 1).tolist(),
        "snippets": documents.snippets.tolist(),
    }
    write_checkpoint(path, index)
