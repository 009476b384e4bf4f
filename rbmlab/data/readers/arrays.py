"""NumPy files and libsvm."""

import io
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse

from rbmlab.data.cells import as_labels
from rbmlab.data.readers.options import open_text
from rbmlab.data.rows import Examples
from rbmlab.errors import RbmlabError, require, some


def read_numpy(path: Path, label: str | int | None) -> Examples:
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
    labels = as_labels(pd.Series(arrays.pop(label).ravel())) if label in arrays else None
    tables = [name for name, array in arrays.items() if array.ndim > 1]
    require(
        len(tables) == 1,
        f"It must hold one array of rows beside any labels, but has {some(arrays)}.",
    )
    return Examples(arrays[tables[0]], labels)


def read_libsvm(path: Path, encoding: str, like: dict[str, int]) -> Examples:
    """`like` has the training file's `first_index` and `width`, which another may not show."""
    from sklearn.datasets import load_svmlight_file

    with open_text(path, encoding) as file:
        lines = [line for line in file if line.partition("#")[0].strip()]
    try:
        inputs = load_svmlight_file(io.BytesIO("".join(lines).encode()), zero_based=True)[0]
    except ValueError as error:
        raise RbmlabError(f"It is not valid libsvm: {error}") from error
    first = like.get("first_index", min(1, int(inputs.indices.min(initial=1))))
    width = like.get("width", inputs.shape[1] - first)
    require(
        inputs.shape[1] <= first + width and inputs.indices.min(initial=first) >= first,
        f"It has features outside {first} to {first + width - 1}, the range that the model knows.",
    )
    inputs.resize((len(lines), first + width))
    labels = as_labels(pd.Series([line.split(maxsplit=1)[0] for line in lines]))
    return Examples(scipy.sparse.csr_array(inputs[:, first:]), labels, {"first_index": first})
