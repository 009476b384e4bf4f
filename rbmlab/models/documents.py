"""The index of training documents that `rbmlab retrieve` searches."""

from pathlib import Path

import numpy as np

from rbmlab.data.prepared import Data
from rbmlab.data.words import Documents, Words, snippet_of
from rbmlab.models.checkpoint import FORMAT_VERSION, write_checkpoint
from rbmlab.models.model import Model


def write_documents(path: Path, model: Model, data: Data) -> None:
    """For text, store each training document's features, label, place and first words.

    They stay out of `model.ckpt`, so that sharing a model does not share its documents.
    """
    if not isinstance(model.schema.encoder, Words):
        return
    inputs = data.examples.take(data.split.train).inputs
    if isinstance(inputs, Documents):
        snippets = inputs.snippets.tolist()
    else:
        snippets = [snippet_of(text) if isinstance(text, str) else "" for text in inputs]
    index = {
        "format_version": FORMAT_VERSION,
        "features": model.apply(model.machine.features, data.train).cpu(),
        "labels": data.train.labels,
        "numbers": (np.asarray(data.split.train) + 1).tolist(),
        "snippets": snippets,
    }
    write_checkpoint(path, index)
