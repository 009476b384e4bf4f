"""NumPy files and libsvm."""

import io
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse

from rbmlab.errors import RbmlabError, require, some
from rbmlab.io.cells import as_labels
from rbmlab.io.examples import Examples, Expected, SourceFacts, open_text
from rbmlab.warnings import warn_of


def read_numpy(path: Path, label: object) -> Examples:
    """A .npy file, memory-mapped, or a .npz file, in which `label` may name another array."""
    try:
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return Examples(loaded)
        with loaded:
            if {"format", "shape", "data"} <= set(loaded.files):
                return Examples(scipy.sparse.csr_array(scipy.sparse.load_npz(path)))
            arrays = dict(loaded)
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise RbmlabError(
            f"It is damaged, or holds Python objects and not numbers: {error}"
        ) from error
    has_labels = isinstance(label, str) and label in arrays
    labels = as_labels(pd.Series(arrays.pop(label).ravel())) if has_labels else None
    tables = [name for name, array in arrays.items() if array.ndim > 1]
    require(
        len(tables) == 1,
        f"It must hold one array of rows beside any labels, but has {some(arrays)}.",
    )
    return Examples(arrays[tables[0]], labels)


def read_libsvm(path: Path, encoding: str | None, expected: Expected) -> Examples:
    """A later file takes the training file's first index and width, which it may not show."""
    from sklearn.datasets import load_svmlight_file

    with open_text(path, encoding) as file:
        lines = [line for line in file if line.partition("#")[0].strip()]
    try:
        inputs = load_svmlight_file(io.BytesIO("".join(lines).encode()), zero_based=True)[0]
    except ValueError as error:
        raise RbmlabError(f"It is not valid libsvm: {error}") from error
    lowest = int(inputs.indices.min(initial=1))
    first = lowest if expected.first_index is None else expected.first_index
    width = min(expected.widths, default=inputs.shape[1] - first)
    require(
        lowest >= first,
        "It counts its features from 0, where the training file counted from 1. Write both alike.",
    )
    unknown = inputs.indices[inputs.indices >= first + width]
    warn_of(
        len(unknown),
        ("value was", "values were"),
        "{count} left out, of features that the training file lacks: {examples}.",
        np.unique(unknown).tolist(),
    )
    inputs.resize((len(lines), first + width))
    labels = as_labels(pd.Series([line.split(maxsplit=1)[0] for line in lines]))
    return Examples(
        scipy.sparse.csr_array(inputs[:, first:]), labels, SourceFacts(first_index=first)
    )
