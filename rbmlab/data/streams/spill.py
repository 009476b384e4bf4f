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

BYTES_A_WINDOW, MOST_ROWS_A_WINDOW = 2**25, 2**17
"""Of the rows that are shuffled in memory at once."""
FEWEST_ROWS_A_BLOCK, FEWEST_BLOCKS_A_WINDOW = 32, 64

ROWS, LABELLED, WEIGHT = range(3)
"""The measures of a block, by which an epoch can be shared out."""


class Spill:
    """Blocks of rows. Each is a random part of one `load`, a window's worth of consecutive rows.

    Every rank must make its own at the same time. `like` holds some such rows, and `about` is
    roughly how many this rank has.
    """

    def __init__(
        self, pieces: Iterable[Rows], schema: Schema, like: Rows, about: int, ranks: Ranks
    ) -> None:
        self.schema, self.ranks, self._like = schema, ranks, like.spread(1)
        self.bytes_a_row = like.bytes / len(like)
        self.window = int(min(MOST_ROWS_A_WINDOW, max(1, BYTES_A_WINDOW // self.bytes_a_row)))
        # So that a window can have a block of every load.
        block = min(self.window**2 // max(1, about), self.window // FEWEST_BLOCKS_A_WINDOW)
        self._by_class = torch.zeros_like(self._like.by_class(len(schema.classes)))
        self._heaviest, self._has_gaps = 0.0, False
        with _on_scratch():
            self._file = tempfile.TemporaryFile(dir=scratch_folder())  # noqa: SIM115
            weakref.finalize(self, self._file.raw.close)  # what a full disk left is dropped
            self.loads = self._write(map(self._noted, pieces), max(block, FEWEST_ROWS_A_BLOCK))
        """For each load, the measures of its blocks: [blocks, 3]."""
        self._reader = pa.ipc.open_file(
            self._file, options=pa.ipc.IpcReadOptions(use_threads=False)
        )
        self.blocks = np.concatenate([np.zeros((0, 3)), *self.loads])
        mine = self.blocks.sum(0), self._by_class, self._heaviest, self._has_gaps
        shares, by_class, heaviest, gaps = zip(*ranks.gather(mine), strict=True)
        self.shares = np.array(shares)
        """Each rank's measures: [ranks, 3]."""
        self.by_class = torch.stack(by_class).sum(0)
        """As `Rows.by_class`, over all ranks."""
        self.effective = float(self.shares[:, WEIGHT].sum() / max(heaviest))
        self.has_gaps = any(gaps)

    def __len__(self) -> int:
        return int(self.shares[:, ROWS].sum())

    @property
    def has_weights(self) -> bool:
        return self._like.weights is not None

    def _noted(self, rows: Rows) -> pa.Table:
        self._by_class += rows.by_class(len(self.schema.classes))
        heaviest = 1 if rows.weights is None else rows.weights.max().item()
        self._heaviest = max(self._heaviest, heaviest)
        self._has_gaps |= bool(rows.observed)
        return _table(rows)

    def _write(self, tables: Iterable[pa.Table], block: int) -> list[Any]:
        loads, generator = [], np.random.default_rng(self.ranks.rank)
        options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
        with pa.ipc.new_file(self._file, _table(self._like).schema, options=options) as writer:
            for load in _in_loads(tables, self.window):
                order, measures = generator.permutation(len(load)), []
                for numbers in np.array_split(order, -(-len(load) // block)):
                    writer.write_batch(own := load.take(numbers))
                    measures.append(self._measures(own))
                loads.append(np.array(measures, float))
        self._file.flush()
        return loads

    def _measures(self, block: pa.RecordBatch) -> tuple[float, float, float]:
        labelled = (block["labels"].to_numpy() != UNLABELLED).sum()
        weight = block["weights"].to_numpy().sum(dtype=float) if self.has_weights else len(block)
        return len(block), labelled, weight

    def block(self, number: int) -> pa.RecordBatch:
        return self._reader.get_batch(number)

    def rows(self, blocks: list[pa.RecordBatch]) -> Rows:
        """Some blocks, or parts of them, end to end."""
        table = pa.Table.from_batches(blocks, self._reader.schema)
        found: dict[str, Any] = {}
        for at, (name, like) in enumerate(self._like.blocks.items()):
            if isinstance(like, Tensor):
                found[name] = _unpacked(table[f"values{at}"], like.shape[1])
            else:
                values, columns = (
                    table[f"{k}{at}"].combine_chunks() for k in ("values", "columns")
                )
                parts = [np.array(own) for own in (values.values, columns.values, values.offsets)]
                found[name] = scipy.sparse.csr_array(tuple(parts), (len(table), like.shape[1]))
        found, observed = self.schema.filled(found)
        rows = Rows(found, torch.tensor(table["labels"].to_numpy()), observed=observed)
        if self.has_weights:
            rows.weights = torch.tensor(table["weights"].to_numpy())
        if self._like.values is not None:
            rows.values = _unpacked(table["targets"], self._like.values.shape[1])
        return rows


def _table(rows: Rows) -> pa.Table:
    """A dense block is one cell a row, with NaN for its gaps, and a sparse one two lists."""
    columns = {"labels": pa.array(rows.labels.numpy())}
    for at, (name, block) in enumerate(rows.blocks.items()):
        if isinstance(block, Tensor):
            known = (rows.observed or {}).get(name)
            columns[f"values{at}"] = _packed(block if known is None else block.where(known, np.nan))
        else:
            starts = pa.array(block.indptr, pa.int32())
            for key, own in (("values", block.data), ("columns", block.indices.astype(np.int32))):
                columns[f"{key}{at}"] = pa.ListArray.from_arrays(starts, own)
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
        np.frombuffer(own.buffers()[1], np.float32, len(own) * width, 4 * own.offset * width)
        for own in cells.chunks
        if len(own)
    ]
    return torch.from_numpy(np.concatenate([np.empty(0, np.float32), *parts])).view(-1, width)


def _in_loads(tables: Iterable[pa.Table], size: int) -> Iterator[pa.RecordBatch]:
    held: list[pa.RecordBatch] = []
    for table in tables:
        held += table.to_batches()
        if sum(map(len, held)) >= size:
            load, held = pa.Table.from_batches(held).combine_chunks().to_batches(), []
            yield from load
    if sum(map(len, held)):
        yield from pa.Table.from_batches(held).combine_chunks().to_batches()


@contextmanager
def _on_scratch() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise RbmlabError(
            f"The preprocessed rows could not be kept in {scratch_folder()}: "
            f"{error.strerror or error}. Set TMPDIR to a folder on a disk with more room."
        ) from error
