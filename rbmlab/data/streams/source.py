"""`data.stream`: a sample of the source serves as its examples, and batches come from the disk."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from rbmlab import registry
from rbmlab.core.labels import UNLABELLED
from rbmlab.core.ranks import Ranks
from rbmlab.data.new_rows import inputs_and_labels
from rbmlab.data.prepare import Loaded, Splits
from rbmlab.data.rows import Rows
from rbmlab.data.schema import LATENT, Schema
from rbmlab.data.splits import Split, digests, people_in
from rbmlab.data.streams.chunks import chunks_of, parts_of
from rbmlab.data.streams.reservoir import Sample
from rbmlab.data.streams.spill import ROWS, Spill
from rbmlab.data.streams.windows import Windows
from rbmlab.errors import RbmlabError, counted, require
from rbmlab.io.cells import FactorisedText
from rbmlab.io.examples import Array, Examples, Expected, set_facts
from rbmlab.io.formats import errors_naming, open_source
from rbmlab.io.frames import as_frame, require_list_lengths
from rbmlab.io.reader import Reader
from rbmlab.io.text import Lines
from rbmlab.warnings import pooled, reworded, withheld

if TYPE_CHECKING:
    from rbmlab.data.files import FileModule


def load_sample(
    module: FileModule, expected: Expected, schema: Schema | None, ranks: Ranks
) -> Loaded:
    """The first pass."""
    with errors_naming(module.path):
        stream = open_source(module.path, module, expected)
        if not isinstance(stream, Reader) or stream.is_pipe:
            raise RbmlabError(
                "data.stream takes Parquet, delimited text, JSON Lines, .npy, one document a line, "
                "or a Hugging Face data set. Save the rows as one of those, or set it to false."
            )
        if isinstance(stream, Lines):
            stream.keeps_blank_lines = False
        sample = module.reservoir().of(stream, ranks)
    with stream.source_row_numbers(sample.frame), errors_naming(module.path):
        opened = stream.examples(sample.frame)
        frame = opened.inputs
        loaded = module.interpret(opened, schema)
    people = {name: people_in(frame[name]) for name in loaded.examples.source.identifiers}
    # The rows live on as the examples. Their names and places are all that is needed again.
    sample = replace(sample, frame=sample.frame.iloc[:, :0].copy())
    loaded.stream = StreamedSource(module, stream, sample, getattr(frame, "columns", []), people)
    return loaded


@dataclass(frozen=True)
class StreamedSource:
    module: FileModule
    stream: Reader
    sample: Sample
    columns: Sequence[str]
    people: dict[str, Array]
    """Each identifier's values in the sample."""

    def split(self, usual: Callable[[], Split], groups: Array | None) -> Split:
        """The sample's usual split, with the rows that stand for a value kept for training."""
        size = counted(len(self.sample.ids), "row")
        with reworded(lambda cause: f"{cause} A stream takes them from its sample of {size}."):
            split = usual()
        rare = np.flatnonzero(self.sample.must_train)
        if groups is not None:  # a person stays whole, on either side
            rare = rare[np.bincount(groups)[groups[rare]] == 1]
        val, test = np.setdiff1d(split.val, rare), np.setdiff1d(split.test, rare)
        return split._replace(train=np.union1d(split.train, rare), val=val, test=test)

    def spill(self, splits: Splits, ranks: Ranks) -> Spill:
        """The second pass."""
        chunks, rows_per_rank = self._training_rows(splits, ranks), self.sample.total // ranks.size
        with pooled(ranks.gather):
            return Spill(chunks, splits.schema, splits.train, rows_per_rank, ranks)

    def _training_rows(self, splits: Splits, ranks: Ranks) -> Iterator[Rows]:
        stream, sample, split, checksum = self.stream, self.sample, splits.split, 0
        held_out, weights = np.r_[split.val, split.test], splits.dataset.examples.weights
        mean_weight = 1.0 if weights is None else weights[split.train].mean()
        fractions = self._min_max_scaled_blocks(splits)
        people, copies = self._reserved_for_held_out(splits, held_out)
        with errors_naming(self.module.path):
            for chunk in chunks_of(stream, "Preparing the rows", ranks, splits.schema.width):
                checksum += chunk.checksum
                is_kept = ~np.isin(chunk.ids, sample.ids[held_out])
                for name, reserved in people.items():
                    is_kept &= ~pd.Index(FactorisedText.of(chunk.frame[name]).cells).isin(reserved)
                for part in parts_of(np.flatnonzero(is_kept), splits.schema.width):
                    frame = chunk.frame.take(part)
                    with errors_naming(chunk.file), stream.source_row_numbers(frame):
                        rows = self._encoded(splits.schema, stream.examples(frame), mean_weight)
                    for name in fractions:
                        rows.blocks[name].clamp_(0, 1)
                    batches = chunk.ids[part] >> 32  # by which the spill is laid out
                    if len(copies):
                        batches[np.isin(digests(rows), copies)] = -1
                    for number in np.unique(batches[batches >= 0]):
                        yield rows.take(torch.tensor(np.flatnonzero(batches == number)))
            require(
                sum(ranks.gather(checksum)) == sample.checksum,
                "It changed while it was being read, or does not give the same rows each time.",
            )

    def _reserved_for_held_out(
        self, splits: Splits, held_out: Array
    ) -> tuple[dict[str, Array], Array]:
        """The identifiers' values, and the rows' digests, that only held-out rows may have."""
        train = splits.split.train
        people = {
            name: pd.Index(values[held_out]).dropna().difference(values[train], sort=False)
            for name, values in self.people.items()
        }
        if not splits.dataset.has_copies or not len(held_out):
            return people, np.empty(0)
        with withheld():
            rows = splits.schema.encode(splits.dataset.examples.take(held_out))
        return people, np.setdiff1d(digests(rows), digests(splits.train))

    def _min_max_scaled_blocks(self, splits: Splits) -> list[str]:
        """The blocks that the sample's lowest and highest values brought within 0..1."""
        return [
            name
            for name, plan in splits.schema.encoder.blocks().items()
            if registry.create("units", plan.units).scaling == "fraction"
            and 0 <= splits.train.blocks[name].min() <= splits.train.blocks[name].max() <= 1
        ]

    def _encoded(self, schema: Schema, opened: Examples, mean_weight: float) -> Rows:
        frame = opened.inputs
        if is_frame := isinstance(frame, pd.DataFrame):
            require_list_lengths(frame, schema.encoder.used)
            opened.inputs = frame = frame.reindex(columns=self.columns)
            set_facts(frame, decimal=self.module.decimal)
        examples = inputs_and_labels(schema, opened)
        rows = schema.encode(examples, missing_note=LATENT)
        if self.module.weight is not None:
            frame = frame if is_frame else as_frame(examples.inputs)
            rows.weights = torch.tensor(self.module.weights_in(frame)).div(mean_weight).float()
        if schema.classes:
            rows.labels[rows.labels == len(schema.classes)] = UNLABELLED
        return rows


@dataclass
class StreamLoader:
    """A loader of this rank's batches, in another order each time."""

    windows: Windows
    epoch: int = -1

    @classmethod
    def of(cls, splits: Splits) -> StreamLoader:
        assert splits.spill is not None
        return cls(Windows(splits.spill, ROWS, splits.module.batch_size, splits.seed))

    def __len__(self) -> int:
        return self.windows.count

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        self.epoch += 1
        return (self.windows.rows(self.epoch, at, at + 1).tensors() for at in range(len(self)))
