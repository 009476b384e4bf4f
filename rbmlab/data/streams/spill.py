"""A rank's preprocessed training rows, in a temporary Arrow file.

Parsing a source costs more than training on it, and few can be entered at any row. So it is
preprocessed once, and epochs read the result. The file has no name, and goes with its process.
"""

import errno
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse
import torch
from torch import Tensor

from rbmlab.core.labels import UNLABELLED
from rbmlab.core.ranks import Ranks
from rbmlab.data.rows import Rows
from rbmlab.data.schema import Schema
from rbmlab.errors import RbmlabError
from rbmlab.files import scratch_folder

BYTES_PER_WINDOW, MOST_ROWS_PER_WINDOW = 2**25, 2**17
"""A window is the rows that are shuffled in memory at once."""
FEWEST_ROWS_PER_BLOCK, FEWEST_BLOCKS_PER_WINDOW = 32, 64

ROWS, LABELLED, WEIGHT = range(3)
"""The measures of a block, by which an epoch can be shared out."""


class Spill:
    """Blocks of rows. Each is a random part of one segment, a window's worth of consecutive rows.

    Every rank must make its spill at the same time. `sample` holds some such rows, and
    `expected_rows` is roughly how many this rank has.
    """

    def __init__(
        self, chunks: Iterable[Rows], schema: Schema, sample: Rows, expected_rows: int, ranks: Ranks
    ) -> None:
        self.schema, self.ranks, self._template = schema, ranks, sample.spread(1)
        self.bytes_per_row = sample.bytes / len(sample)
        self.window = int(min(MOST_ROWS_PER_WINDOW, max(1, BYTES_PER_WINDOW // self.bytes_per_row)))
        # So that a window can have a block of every segment.
        size = min(self.window**2 // max(1, expected_rows), self.window // FEWEST_BLOCKS_PER_WINDOW)
        self.by_class = torch.zeros_like(self._template.by_class(len(schema.classes)))
        """As `Rows.by_class`, over all ranks."""
        self._max_weight, self.has_missing = 0.0, False
        with _full_disk_errors():
            self._file = tempfile.TemporaryFile(dir=scratch_folder())  # noqa: SIM115
            weakref.finalize(self, self._file.raw.close)  # what a full disk left is dropped
            self.segments = self._write(map(self._tally, chunks), max(size, FEWEST_ROWS_PER_BLOCK))
        """For each segment, the measures of its blocks: [blocks, 3]."""
        options = pa.ipc.IpcReadOptions(use_threads=False)
        self._reader = pa.ipc.open_file(self._file, options=options)
        self.blocks = np.concatenate([np.zeros((0, 3)), *self.segments])
        totals = self.blocks.sum(0), self.by_class, self._max_weight, self.has_missing
        shares, by_class, max_weights, has_missing = zip(*ranks.gather(totals), strict=True)
        self.shares = np.array(shares)
        """Each rank's measures: [ranks, 3]."""
        self.by_class, self.has_missing = torch.stack(by_class).sum(0), any(has_missing)
        self.effective = float(self.shares[:, WEIGHT].sum() / max(max_weights))

    def __len__(self) -> int:
        return int(self.shares[:, ROWS].sum())

    @property
    def has_weights(self) -> bool:
        return self._template.weights is not None

    def _tally(self, rows: Rows) -> pa.Table:
        self.by_class += rows.by_class(len(self.schema.classes))
        max_weight = 1 if rows.weights is None else rows.weights.max().item()
        self._max_weight = max(self._max_weight, max_weight)
        self.has_missing |= bool(rows.observed)
        return _to_arrow(rows)

    def _write(self, tables: Iterable[pa.Table], block_size: int) -> list[Any]:
        segments, generator = [], np.random.default_rng(self.ranks.rank)
        schema = _to_arrow(self._template).schema
        options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
        with pa.ipc.new_file(self._file, schema, options=options) as writer:
            for segment in _segments(tables, self.window):
                order, measures = generator.permutation(len(segment)), []
                for numbers in np.array_split(order, -(-len(segment) // block_size)):
                    block = segment.take(numbers)
                    writer.write_batch(block)
                    measures.append(self._measures(block))
                segments.append(np.array(measures, float))
        self._file.flush()
        return segments

    def _measures(self, block: pa.RecordBatch) -> tuple[float, float, float]:
        labelled = (block["labels"].to_numpy() != UNLABELLED).sum()
        weight = block["weights"].to_numpy().sum(dtype=float) if self.has_weights else len(block)
        return len(block), labelled, weight

    def block(self, number: int) -> pa.RecordBatch:
        return self._reader.get_batch(number)

    def rows(self, blocks: list[pa.RecordBatch]) -> Rows:
        """Some blocks, or parts of them, end to end."""
        table = pa.Table.from_batches(blocks, self._reader.schema)
        inputs: dict[str, Any] = {}
        for at, (name, template) in enumerate(self._template.blocks.items()):
            width = template.shape[1]
            if isinstance(template, Tensor):
                inputs[name] = _unpacked(table[f"values{at}"], width)
            else:
                values = table[f"values{at}"].combine_chunks()
                columns = table[f"columns{at}"].combine_chunks()
                csr = tuple(map(np.array, (values.values, columns.values, values.offsets)))
                inputs[name] = scipy.sparse.csr_array(csr, (len(table), width))
        inputs, observed = self.schema.filled(inputs)
        rows = Rows(inputs, torch.tensor(table["labels"].to_numpy()), observed=observed)
        if self.has_weights:
            rows.weights = torch.tensor(table["weights"].to_numpy())
        if self._template.values is not None:
            rows.values = _unpacked(table["targets"], self._template.values.shape[1])
        return rows


def _to_arrow(rows: Rows) -> pa.Table:
    """A dense matrix is one cell a row, with NaN where it is missing; a sparse one is two lists."""
    columns = {"labels": pa.array(rows.labels.numpy())}
    for at, (name, matrix) in enumerate(rows.blocks.items()):
        if isinstance(matrix, Tensor):
            known = (rows.observed or {}).get(name)
            values = matrix if known is None else matrix.where(known, np.nan)
            columns[f"values{at}"] = _packed(values)
        else:
            starts, indices = pa.array(matrix.indptr, pa.int32()), matrix.indices.astype(np.int32)
            columns[f"values{at}"] = pa.ListArray.from_arrays(starts, matrix.data)
            columns[f"columns{at}"] = pa.ListArray.from_arrays(starts, indices)
    if rows.weights is not None:
        columns["weights"] = pa.array(rows.weights.numpy())
    if rows.values is not None:
        columns["targets"] = _packed(rows.values)
    return pa.table(columns)


def _packed(values: Tensor) -> pa.Array:
    content = pa.py_buffer(values.contiguous().numpy())
    return pa.Array.from_buffers(pa.binary(4 * values.shape[1]), len(values), [None, content])


def _unpacked(cells: pa.ChunkedArray, width: int) -> Tensor:
    parts = [
        np.frombuffer(part.buffers()[1], np.float32, len(part) * width, 4 * part.offset * width)
        for part in cells.chunks
        if len(part)
    ]
    return torch.from_numpy(np.concatenate([np.empty(0, np.float32), *parts])).view(-1, width)


def _segments(tables: Iterable[pa.Table], size: int) -> Iterator[pa.RecordBatch]:
    pending: list[pa.RecordBatch] = []
    for table in tables:
        pending += table.to_batches()
        if sum(map(len, pending)) >= size:
            combined, pending = pa.Table.from_batches(pending).combine_chunks(), []
            yield from combined.to_batches()
    if sum(map(len, pending)):
        yield from pa.Table.from_batches(pending).combine_chunks().to_batches()


@contextmanager
def _full_disk_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise RbmlabError(
            f"The preprocessed rows could not be kept in {scratch_folder()}: "
            f"{error.strerror or error}. Set TMPDIR to a folder on a disk with more room."
        ) from error
