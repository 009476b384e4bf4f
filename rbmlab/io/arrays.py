"""NumPy files and libsvm."""

import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from rbmlab import limits
from rbmlab.core.ranks import Ranks
from rbmlab.errors import RbmlabError, counted, require, some
from rbmlab.io.cells import LARGEST, as_labels
from rbmlab.io.examples import Array, Examples, Expected, SourceFacts
from rbmlab.io.frames import normalise_frame
from rbmlab.io.reader import Batch, Reader, done_with, is_small, rows_per_batch, share_of
from rbmlab.io.text import lines_of
from rbmlab.memory import SHRINK_ADVICE, require_room
from rbmlab.warnings import reworded, warn_of

BYTES_PER_ROW_OR_FEATURE = 400


@contextmanager
def _errors() -> Iterator[None]:
    try:
        yield
    except RbmlabError:
        raise
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        cause = "It is damaged, or holds Python objects and not numbers"
        raise RbmlabError(f"{cause}: {error}") from error


class Numpy(Reader):
    """A .npy file. Read whole, it stays mapped into memory."""

    def __init__(self, path: Path, expected: Expected) -> None:
        self.path, self.expected = path, expected
        whole = self._mapped()
        require(
            whole.ndim > 1 or (whole.ndim and whole.dtype.names),
            f"Expected rows of values, but the array has shape {whole.shape}.",
        )
        fields = [whole.dtype[name] for name in whole.dtype.names or ()]
        is_flat = not fields or (whole.ndim == 1 and all(field.kind != "V" for field in fields))
        require(is_flat, "Its records hold arrays. Give each value a field of its own.")
        limits.require_within(limits.FEATURES, whole[:1].size, "values a row")
        self.count, self.shape, self.names = len(whole), whole.shape[1:], whole.dtype.names
        self.step = rows_per_batch(whole[:1].size, whole[:1].nbytes)
        self.is_small = is_small(whole.size, whole.nbytes)

    def _mapped(self) -> Array:
        with _errors():
            return np.lib.format.open_memmap(self.path, "r")

    def read(self) -> Examples:
        whole = self._mapped()
        return Examples(normalise_frame(pd.DataFrame(whole)) if self.names else whole)

    def batches(self, ranks: Ranks) -> Iterator[Batch]:
        share = share_of(-(-self.count // self.step), ranks)
        for number in share:
            # Each batch maps the file anew, since pages stay with a process while they are mapped.
            values = np.array(self._mapped()[number * self.step :][: self.step], order="C")
            lines = number * self.step + 1 + np.arange(len(values))
            yield Batch(
                number, values, lines, self.path, done_with(number, share), values.view("B")
            )

    def frame(self, table: Array, lines: Array) -> pd.DataFrame:
        values = table if self.names else table.reshape(len(table), -1)
        if values.dtype.kind == "f" and (too_large := abs(values) > np.float64(LARGEST)).any():
            row, column = np.argwhere(too_large)[0]
            raise RbmlabError(
                f"{values[row, column]:g} at row {lines[row]:,}, column {column + 1:,} is "
                "infinite or far too large."
            )
        return pd.DataFrame(values, pd.Index(lines, name="row"), copy=False)

    def examples(self, frame: pd.DataFrame) -> Examples:
        return Examples(frame if self.names else frame.to_numpy().reshape(-1, *self.shape))

    def source_row_numbers(self, frame: pd.DataFrame) -> AbstractContextManager[None]:
        def renumber(match: re.Match[str]) -> str:
            return f"{match[1]} {frame.index[int(match[2].replace(',', '')) - 1]:,}"

        change = partial(re.sub, r"(at row|but document) (\d+(?:,\d{3})*)", renumber)
        return nullcontext() if self.names else reworded(change)


def require_sparse_fits(rows: int, features: int) -> None:
    """A few bytes can claim any shape, and each row and feature costs memory though it is empty."""
    limits.require_within(limits.SPARSE_ROWS, rows, "rows")
    limits.require_within(limits.FEATURES, features, "features", "Number them without gaps.")
    subject = f"For {counted(rows, 'row')} of {counted(features, 'feature')}, it would need"
    require_room(BYTES_PER_ROW_OR_FEATURE * (rows + features), subject, SHRINK_ADVICE)


def checked_sparse(matrix: Any) -> Any:
    """SciPy trusts the indices, and with wrong ones writes outside its arrays."""
    require_sparse_fits(matrix.shape[0], matrix.shape[-1])
    try:
        if hasattr(matrix, "check_format"):
            matrix.check_format(full_check=True)
    except ValueError as error:
        raise RbmlabError(
            f"The sparse matrix is not valid: {error}. Indices start at 0."
        ) from error
    return matrix


def read_npz(path: Path, label: object) -> Examples:
    """A sparse matrix, or an array of rows beside which `label` may name another array."""
    with _errors(), zipfile.ZipFile(path) as archive, np.load(path) as loaded:
        size = sum(part.file_size for part in archive.filelist)
        require_room(2 * size, "Reading it needs about", "Save it as .npy, which can be streamed.")
        if {"format", "shape", "data"} <= set(loaded.files):
            return Examples(scipy.sparse.csr_array(checked_sparse(scipy.sparse.load_npz(path))))
        arrays = dict(loaded)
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

    lines = [line for line in lines_of(path, encoding) if line.partition("#")[0].strip()]
    try:
        inputs = load_svmlight_file(io.BytesIO("".join(lines).encode()), zero_based=True)[0]
    except (ValueError, OverflowError) as error:
        raise RbmlabError(f"It is not valid libsvm: {error}") from error
    lowest = int(inputs.indices.min(initial=1))
    first = lowest if expected.first_index is None else expected.first_index
    width = min(expected.widths, default=inputs.shape[1] - first)
    require_sparse_fits(len(lines), width)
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
