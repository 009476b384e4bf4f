"""`data.stream`: a sample of the source serves as its examples, and batches come from the disk."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from rbmlab import registry
from rbmlab.core.labels import UNLABELLED
from rbmlab.core.ranks import Ranks
from rbmlab.data.files import FromFiles
from rbmlab.data.groups import digests
from rbmlab.data.new_rows import expected_by, named_like, part_like
from rbmlab.data.rows import Array, Examples, Rows
from rbmlab.data.schema import LATENT, Schema
from rbmlab.data.splits import Split
from rbmlab.data.streams.chunks import Stream
from rbmlab.data.streams.lines import Prose
from rbmlab.data.streams.opening import open_stream, parts_of, watched
from rbmlab.data.streams.reservoir import Reservoir, Sample, ids_of
from rbmlab.data.streams.spill import ROWS, Spill
from rbmlab.data.streams.windows import Windows
from rbmlab.errors import RbmlabError, counted, require
from rbmlab.io.cells import Coded
from rbmlab.io.formats import naming
from rbmlab.io.frames import as_frame, require_spread
from rbmlab.io.options import Expected, FileOptions
from rbmlab.warnings import pooled, reworded, withheld


@dataclass(eq=False, kw_only=True)
class Streamable(FromFiles):
    """Files that may be larger than memory."""

    stream: bool = False
    """Read the source a piece at a time. Validation and test rows come from a sample of it."""

    can_stream = True

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            not (self.stream and self.per_class),
            "data.per_class keeps few rows, so it cannot go with data.stream.",
        )
        self._ranks, self._tested = Ranks(), 0
        self._stream: Stream
        self._sample: Sample

    @property
    def is_streamed(self) -> bool:
        return self.stream

    def survey(self) -> Reservoir:
        return Reservoir(self.label, self.markers or ())

    @contextmanager
    def among(self, ranks: Ranks) -> Iterator[None]:
        if (spill := vars(self).get("spill")) and spill.ranks != ranks:
            self.forget("spill")
        before, self._ranks = self._ranks, ranks
        try:
            yield
        finally:
            self._ranks = before

    def _open(self, expected: Expected) -> Examples:
        if not self.stream:
            return super()._open(expected)
        stream = open_stream(self.path, self, expected)
        if stream is None:
            raise RbmlabError(
                "data.stream takes Parquet, delimited text, JSON Lines, .npy, one document a line, "
                "or a Hugging Face data set. Save the rows as one of those, or set it to false."
            )
        if isinstance(stream, Prose):
            stream.keeps_blank_lines = False
        sample = self.survey().of(stream, self._ranks)
        # The rows live on as the examples. Their names and places are all that is needed again.
        self._stream, self._sample = stream, replace(sample, frame=sample.frame.iloc[:, :0].copy())
        opened = stream.examples(sample.frame)
        self._columns = getattr(opened.inputs, "columns", [])
        return opened

    @cached_property
    def examples(self) -> Examples:
        try:
            return super().examples
        except RbmlabError:
            if not hasattr(self, "_sample"):
                raise
            with self._stream.numbering(self._sample.frame):
                raise

    @property
    def places(self) -> Array:
        return self._sample.places if self.stream and self.examples else super().places

    @cached_property
    def fingerprint(self) -> str:
        digest = super().fingerprint
        return f"{digest}{self._sample.checksum:016x}" if self.stream else digest

    @cached_property
    def split(self) -> Split:
        if not self.stream:
            return super().split
        size = counted(len(self._numbers), "row")
        with reworded(lambda cause: f"{cause} A stream takes them from its sample of {size}."):
            split = super().split
        rare = np.flatnonzero(self._sample.stand_for_a_value)
        if self.groups is not None:  # a person stays whole, on either side
            rare = rare[np.bincount(self.groups)[self.groups[rare]] == 1]
        val, test = (np.setdiff1d(own, rare) for own in (split.val, split.test))
        return split._replace(train=np.union1d(split.train, rare), val=val, test=test)

    @cached_property
    def pretrain(self) -> Rows:
        _ = self.schema
        with withheld() if self.stream else nullcontext():  # these rows are met again
            return super().pretrain

    @cached_property
    def spill(self) -> Spill | None:
        if not self.stream:
            return None
        like, about = self.train, self._sample.total // self._ranks.size
        with pooled(self._ranks.gather):
            return Spill(self._training_rows(), self.schema, like, about, self._ranks)

    def _training_rows(self) -> Iterator[Rows]:
        stream, sample, split, checksum = self._stream, self._sample, self.split, 0
        held_out, weights = sample.ids[np.r_[split.val, split.test]], self.examples.weights
        usual = 1.0 if weights is None else weights[split.train].mean()
        fractions, (people, copies) = self._scaled_by_their_range(), self._kin_of_held_out_rows()
        with naming(self.path):
            for piece in watched(stream, "preparing", self._ranks):
                checksum += piece.checksum
                frame = piece.frame[~np.isin(ids_of(piece), held_out)]
                for name, own in people.items():
                    frame = frame[~pd.Index(Coded.of(frame[name]).cells).isin(own)]
                for part in parts_of(frame, self.schema.width):
                    with naming(piece.file), stream.numbering(part):
                        rows = self._encoded(stream.examples(part), usual)
                    for name in fractions:
                        rows.blocks[name].clamp_(0, 1)
                    if len(copies):
                        rows = rows.take(
                            torch.tensor(np.flatnonzero(~np.isin(digests(rows), copies)))
                        )
                    yield rows
            require(
                sum(self._ranks.gather(checksum)) == sample.checksum,
                "It changed while it was being read, or does not give the same rows each time.",
            )

    def _kin_of_held_out_rows(self) -> tuple[dict[str, Array], Array]:
        """The identifiers' values, and the rows' digests, that only held-out rows may have."""
        split = self.split
        held_out = np.r_[split.val, split.test]
        people = {
            name: pd.Index(own[held_out]).dropna().difference(own[split.train], sort=False)
            for name, own in self._people.items()
        }
        if self.groups is None or self.copies is None or not len(held_out):
            return people, np.empty(0)
        with withheld():
            rows = self.schema.encode(self.examples.take(held_out))
        return people, np.setdiff1d(digests(rows), digests(self.train))

    def _scaled_by_their_range(self) -> list[str]:
        """The blocks that the sample's lowest and highest values brought within 0..1."""
        return [
            name
            for name, plan in self.schema.encoder.blocks().items()
            if registry.create("units", plan.units).scaling == "fraction"
            and 0 <= self.train.blocks[name].min() <= self.train.blocks[name].max() <= 1
        ]

    def _encoded(self, opened: Examples, usual_weight: float) -> Rows:
        schema, frame = self.schema, opened.inputs
        if is_frame := isinstance(frame, pd.DataFrame):
            require_spread(frame, schema.encoder.used)
            opened.inputs = frame = frame.reindex(columns=self._columns)
            frame.attrs["decimal"] = self.decimal
        examples = part_like(schema, opened)
        rows = schema.encode(examples, of_gaps=LATENT)
        if self.weight is not None:
            frame = frame if is_frame else as_frame(examples.inputs)
            rows.weights = torch.tensor(self.weights_in(frame)).div(usual_weight).float()
        if schema.classes:
            rows.labels[rows.labels == len(schema.classes)] = UNLABELLED
        return rows

    def _open_test(self, schema: Schema, options: FileOptions) -> Examples:
        expected = expected_by(schema, "test")
        if not (stream := self.stream and open_stream(self._test_file, options, expected)):
            return super()._open_test(schema, options)
        sample = Reservoir().of(stream, Ranks())
        self._tested = sample.total * (len(sample.frame) < sample.total)
        return named_like(schema, stream.examples(sample.frame), options)

    def test_origin(self) -> str:
        origin = super().test_origin()
        return f"{origin}, a sample of its {self._tested:,}" if self._tested else origin

    def train_dataloader(self) -> Any:
        if not self.stream:
            return super().train_dataloader()
        with self.among(Ranks.current()):
            assert self.spill is not None
            return _Epochs(Windows(self.spill, ROWS, self.batch_size, self.seed))


@dataclass
class _Epochs:
    """A loader of this rank's batches, in another order each time."""

    windows: Windows
    epoch: int = -1

    def __len__(self) -> int:
        return self.windows.count

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        self.epoch += 1
        return (self.windows.rows(self.epoch, at, at + 1).tensors() for at in range(len(self)))
