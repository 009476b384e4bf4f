"""From a data module to its splits: read, split, fit the preprocessing, and encode."""

from __future__ import annotations

import hashlib
import json
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
import torch

from rbmlab import registry
from rbmlab.config.merging import Spec
from rbmlab.core.ranks import Ranks
from rbmlab.data.labels import class_numbers
from rbmlab.data.rows import Rows
from rbmlab.data.schema import Conventions, Schema
from rbmlab.data.splits import Split, copies_in, linked
from rbmlab.data.streams.spill import Spill
from rbmlab.data.targets import Targets
from rbmlab.errors import counted, require, some
from rbmlab.io.cells import value_key, warn_of_lookalikes
from rbmlab.io.documents import Documents
from rbmlab.io.examples import Array, Examples, SourceFacts
from rbmlab.warnings import gathered, withheld

if TYPE_CHECKING:
    from rbmlab.data.module import DataModule
    from rbmlab.data.streams.source import StreamedSource

Part = Literal["train", "val", "test"]
ALONE = Ranks()


@dataclass
class Loaded:
    """What a data module has read. A subclass adds what its `fit_encoder` needs."""

    examples: Examples
    stream: StreamedSource | None = field(default=None, kw_only=True)
    """The source that the examples are a sample of."""


@dataclass(frozen=True)
class Dataset:
    """Those rows, with all that follows from them and from no seed."""

    loaded: Loaded
    classes: list[Any]
    numbers: Array
    """Each row's class or, in regression, whether it has a target."""
    groups: Array | None
    """A number that is the same for one person's rows, and for copies; None if all differ."""
    has_copies: bool
    fingerprint: str
    """A digest of the rows and labels, by which a run knows its own training data."""
    conventions: Conventions
    is_private: bool
    """Whether its model must not give a row away."""

    @property
    def examples(self) -> Examples:
        return self.loaded.examples

    def is_that_of(self, schema: Schema) -> bool:
        """A schema may hold only the start of the digest."""
        return self.fingerprint.startswith(schema.fingerprint)

    def require_that_of(self, schema: Schema) -> None:
        require(
            self.is_that_of(schema),
            "The training data has changed since the model was trained, so its rows can no longer "
            "be split as they were. Restore it, or start a new run.",
        )


@dataclass(frozen=True)
class Splits:
    """The preprocessed rows that a model is trained and validated on."""

    module: DataModule
    seed: int
    dataset: Dataset
    split: Split
    schema: Schema
    pretrain: Rows
    """The training rows and, with `pretrain_on_all`, the spare ones without their labels."""
    train: Rows
    val: Rows
    spill: Spill | None = None
    """In a stream, all of this rank's training rows. The others are then a sample."""

    def spilled(self, ranks: Ranks) -> Splits:
        """Ready for training. A stream makes its second pass now."""
        stream = self.dataset.loaded.stream
        return self if stream is None else replace(self, spill=stream.spill(self, ranks))

    def held_out(self, part: Part) -> HeldOut:
        return held_out(self.module, self.seed, self.schema, part)

    def summary(self) -> str:
        """The number of rows in each part, for the console."""
        classes, targets = self.schema.classes, self.schema.targets
        count = len(self.spill or self.train)
        sums = self.spill.by_class if self.spill else self.train.by_class(len(classes))
        parts = [counted(count, "streamed training row" if self.spill else "training row")]
        if (classes or targets) and (unknown := count - int(sums[0].sum())):
            parts[0] += f" ({unknown:,} without a label)"
        if self.module.pretrain_on_all:
            parts.append(f"{len(self.split.spare):,} more for pretraining")
        parts.append(counted(len(self.val), "validation row"))
        if len(self.split.test):
            parts.append(f"{len(self.split.test):,} held out for testing")
        if self.dataset.groups is not None and len(self.split.train) < len(self.dataset.groups):
            parts.append("with one person's rows, and copies, on one side")
        if classes:
            parts.append(f"{counted(len(classes), 'class', 'classes')} ({some(classes, 6)})")
        if targets:
            parts.append(f"predicting {some(targets.names, 6)}")
        return ", ".join(parts)


@dataclass(frozen=True)
class HeldOut:
    """Validation or test rows."""

    part: Part
    examples: Examples
    rows: Rows
    origin: str
    """Where they come from, to follow their number."""
    is_of_the_split: bool = False
    """Whether they were held out of the training source."""

    @property
    def role(self) -> str:
        return "validation" if self.part == "val" else self.part


@gathered()
def prepare(
    module: DataModule,
    seed: int,
    schema: Schema | None = None,
    *,
    units: Spec | None = None,
    ranks: Ranks = ALONE,
) -> Splits:
    """Under a trained model's `schema` or else a new one, for a first block of any `units`."""
    dataset = dataset_of(module, schema, ranks)
    share = _test_share(module, dataset, schema)
    split = module.split(dataset, seed, share)
    examples = _pretraining_examples(module, dataset, split)
    if schema is None:
        schema = _fit_schema(module, dataset, examples, share, units)
        schema.targets = _fit_targets(dataset, split)
        module.last_read = dataset, [None, schema]
    with withheld() if module.is_streamed else nullcontext():  # a stream meets these rows again
        pretrain = module.encode(schema, examples, "train")
    pretrain.groups = None if examples.groups is None else torch.from_numpy(examples.groups)
    train = pretrain.take(torch.arange(len(split.train))) if module.pretrain_on_all else pretrain
    val = module.encode(schema, dataset.examples.take(split.val), "val")
    return Splits(module, seed, dataset, split, schema, pretrain, train, val)


def held_out(module: DataModule, seed: int, schema: Schema, part: Part) -> HeldOut:
    """A trained model's `val` or `test` rows. Those with a file of their own need no others."""
    if (apart := module.rows_apart(schema, part)) is not None:
        return apart
    (dataset := dataset_of(module, schema)).require_that_of(schema)
    examples = dataset.examples.take(getattr(module.split(dataset, seed, schema.held_out), part))
    rows = module.encode(schema, examples, part)
    return HeldOut(part, examples, rows, f"held out of {module.source_name}", is_of_the_split=True)


def adopted(
    module: DataModule,
    seed: int,
    schema: Schema,
    ranks: Ranks,
    *,
    keep_classes: bool,
    keep_scales: bool,
) -> Schema:
    """A trained model's schema with a module's rows as its own, to train that model further."""
    dataset = dataset_of(module, schema, ranks)
    share = _test_share(module, dataset, schema)
    targets = _fit_targets(dataset, module.split(dataset, seed, share))
    require(not (keep_classes and targets), "A model with a label block cannot be a regressor.")
    new = replace(schema, held_out=share, fingerprint=dataset.fingerprint)
    if not keep_classes and (targets or not {*dataset.classes} <= {*schema.classes}):
        new.classes = dataset.classes
    if not (keep_scales and targets and schema.targets and targets.names == schema.targets.names):
        new.targets = targets
    if facts := dataset.examples.source.state():
        habits = {key: getattr(schema.source, key) for key in ("units_row", "named_classes")}
        new.source = SourceFacts.of(habits | facts)
    new = new.merging_lookalikes() if getattr(module, "merge_lookalikes", False) else new
    module.last_read = dataset, [new]
    return new


def dataset_of(module: DataModule, schema: Schema | None = None, ranks: Ranks = ALONE) -> Dataset:
    """Another model may read the columns in another way, so rows serve only their own schema."""
    if module.last_read and any(known is schema for known in module.last_read[1]):
        return module.last_read[0]
    module.prepare_data()
    examples = (loaded := module.load(schema, ranks)).examples
    require(len(examples), "The data has no rows.")
    classes = module.classes_in(examples, schema)
    if examples.targets is None:
        numbers = class_numbers(examples.labels, classes, len(examples), merge_lookalikes=True)
    else:
        numbers = examples.target_marks
    conventions = schema.conventions if schema else module.conventions
    groups = copies = None
    if conventions.finds_people and module.groups_copies and not module.is_standard:
        copies = copies_in(examples, examples.source.identifiers)
        groups = linked([examples.groups, copies])
    digest = _fingerprint(examples, classes, numbers)
    digest += f"{loaded.stream.sample.checksum:016x}" if loaded.stream else ""
    is_private = conventions.protects and not (module.public or module.is_standard)
    dataset = Dataset(
        loaded, classes, numbers, groups, copies is not None, digest, conventions, is_private
    )
    module.last_read = dataset, [schema]
    return dataset


def _test_share(module: DataModule, dataset: Dataset, schema: Schema | None) -> float:
    return schema.held_out if schema and dataset.is_that_of(schema) else module.test_share()


def _pretraining_examples(module: DataModule, dataset: Dataset, split: Split) -> Examples:
    numbers = np.concatenate([split.train, split.spare]) if module.pretrain_on_all else split.train
    examples = dataset.examples.take(numbers)
    examples.groups = None if dataset.groups is None else dataset.groups[numbers]
    if module.pretrain_on_all:
        examples.labels[len(split.train) :] = None
    return examples


def _fit_schema(
    module: DataModule, dataset: Dataset, train: Examples, test_share: float, units: Spec | None
) -> Schema:
    if train.weights is not None:
        require(train.weights.any(), "Every training row has the weight 0.")
        train = train.take(np.flatnonzero(train.weights))
    encoder, source = module.fit_encoder(train, dataset), dataset.examples.source
    if units is not None and registry.create("units", units).scaling == "none":
        encoder.unscale()
    warn_of_lookalikes(
        {"the labels" if source.label is None else str(source.label): dataset.classes}
    )
    schema = Schema(
        encoder,
        dataset.classes,
        module.binarize,
        test_share,
        dataset.fingerprint,
        SourceFacts.of(source.state()),
        merge_lookalikes=True,
        rows=len(train),
        conventions=dataset.conventions,
    )
    require(
        module.binarize is None or schema.can_binarize,
        "binarize needs data in 0..1 on Bernoulli units, and this data has none.",
    )
    return schema


def _fit_targets(dataset: Dataset, split: Split) -> Targets | None:
    targets, weights = dataset.examples.targets, dataset.examples.weights
    rows = split.train if weights is None else split.train[weights[split.train] > 0]
    return None if targets is None else Targets.fit(targets.iloc[rows])


def _fingerprint(examples: Examples, classes: list[Any], numbers: Array) -> str:
    inputs, names = examples.inputs, [[*map(value_key, classes)]]
    if isinstance(inputs, Documents):
        inputs, names = inputs.counts, [*names, inputs.words]
    elif isinstance(inputs, list | pd.DataFrame):
        frame = pd.DataFrame(inputs)
        names.append([*map(str, frame.columns)])
        inputs = pd.util.hash_pandas_object(frame, index=False).to_numpy()
    sparse = hasattr(inputs, "nnz")
    values = [inputs.data, inputs.indices] if sparse else [inputs]
    outline = [inputs.indptr.astype(np.int64)] if sparse else []
    text = np.frombuffer(json.dumps([names, inputs.shape]).encode(), np.uint8)
    values += [] if examples.weights is None else [examples.weights]
    values += [] if examples.targets is None else [examples.targets.to_numpy()]
    return _digest([*values, numbers]) + _digest([*outline, text])


def _digest(arrays: list[Array]) -> str:
    digest = hashlib.blake2b(digest_size=8)
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
