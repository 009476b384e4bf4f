"""From a data module to its splits. Start here, at `prepare`. For a CSV file, its steps are:

1. Load. `FileModule.load` (files.py) reads the cells with `rbmlab.io`. `Table.interpret`
   (modalities/table/module.py) decides each column's type (infer_types.py), parses it (reading.py),
   and takes out the label (labels.py) and any identifiers (privacy.py).
2. Split the rows into training, validation and test rows (splits.py).
3. Fit a `TableEncoder` (modalities/table/encoder.py, scaling.py) on the training rows.
4. Encode. `Schema.encode` (schema.py) turns `Examples`, which are raw, into `Rows` of tensors.
"""

from __future__ import annotations

import copy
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


@gathered()
def prepare(
    module: DataModule,
    seed: int,
    schema: Schema | None = None,
    *,
    units: Spec | None = None,
    ranks: Ranks = ALONE,
) -> Splits:
    """Load, split and encode a module's rows, under a trained model's `schema` or a new one.

    `units` are those of the first block, if the config sets them.
    """
    dataset = dataset_of(module, schema, ranks)
    if schema is not None:
        return _splits(module, dataset, seed, schema, None)
    if module.splits_cache is None or module.splits_cache[0] != (id(dataset), seed, units):
        module.splits_cache = None  # so that two copies of the rows are never held
        splits = _splits(module, dataset, seed, None, units)
        module.splits_cache = (id(dataset), seed, units), splits
    splits = module.splits_cache[1]
    schema = copy.deepcopy(splits.schema)  # each model has its own, since training adds to it
    module.dataset_cache = dataset, [None, schema]
    return replace(splits, schema=schema)


def _splits(
    module: DataModule, dataset: Dataset, seed: int, schema: Schema | None, units: Spec | None
) -> Splits:
    test_share = _test_share(module, dataset, schema)
    split = module.split(dataset, seed, test_share)
    examples = _pretraining_examples(module, dataset, split)
    if schema is None:
        schema = _fit_schema(module, dataset, examples, test_share, units)
        schema.targets = _fit_targets(dataset, split)
    with withheld() if module.is_streamed else nullcontext():  # a stream meets these rows again
        pretrain = module.encode(schema, examples, "train")
    pretrain.groups = None if examples.groups is None else torch.from_numpy(examples.groups)
    train = pretrain.take(torch.arange(len(split.train))) if module.pretrain_on_all else pretrain
    if (separate := module.separate_rows(schema, "val")) is not None:
        val = separate.rows
    else:
        val = module.encode(schema, dataset.examples.take(split.val), "val")
    return Splits(module, seed, dataset, split, schema, pretrain, train, val)


def dataset_of(module: DataModule, schema: Schema | None = None, ranks: Ranks = ALONE) -> Dataset:
    """Load a module's rows. They are cached by schema, since each may parse them differently."""
    if module.dataset_cache:
        dataset, schemas = module.dataset_cache
        if any(cached is schema for cached in schemas):
            return dataset
    module.prepare_data()
    loaded = module.load(schema, ranks)
    examples = loaded.examples
    require(len(examples), "The data has no rows.")
    classes = module.classes_in(examples, schema)
    if examples.targets is None:
        strata = class_numbers(examples.labels, classes, len(examples), merge_lookalikes=True)
    else:
        strata = examples.target_labels
    conventions = (schema or module).conventions
    groups = copies = None
    if conventions.finds_people and module.groups_copies and not module.is_standard:
        copies = copies_in(examples, examples.source.identifiers)
        groups = linked([examples.groups, copies])
    fingerprint = _fingerprint(examples, classes, strata)
    if loaded.stream:
        fingerprint += f"{loaded.stream.sample.checksum:016x}"
    is_private = conventions.protects and not (module.public or module.is_standard)
    dataset = Dataset(
        loaded, classes, strata, groups, copies is not None, fingerprint, conventions, is_private
    )
    module.dataset_cache = dataset, [schema]
    return dataset


def _fingerprint(examples: Examples, classes: list[Any], strata: Array) -> str:
    """A digest of the values, then one of their layout. Stored runs depend on its every byte."""
    inputs, names = examples.inputs, [[*map(value_key, classes)]]
    if isinstance(inputs, Documents):
        inputs, names = inputs.counts, [*names, inputs.words]
    elif isinstance(inputs, list | pd.DataFrame):
        frame = pd.DataFrame(inputs)
        names.append([*map(str, frame.columns)])
        inputs = pd.util.hash_pandas_object(frame, index=False).to_numpy()
    is_sparse = hasattr(inputs, "nnz")
    values = [inputs.data, inputs.indices] if is_sparse else [inputs]
    values += [] if examples.weights is None else [examples.weights]
    values += [] if examples.targets is None else [examples.targets.to_numpy()]
    row_starts = [inputs.indptr.astype(np.int64)] if is_sparse else []
    header = np.frombuffer(json.dumps([names, inputs.shape]).encode(), np.uint8)
    return _digest([*values, strata]) + _digest([*row_starts, header])


def _digest(arrays: list[Array]) -> str:
    digest = hashlib.blake2b(digest_size=8)
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def _test_share(module: DataModule, dataset: Dataset, schema: Schema | None) -> float:
    """An imported model's schema has no fingerprint, and so has seen none of these rows."""
    if schema and schema.fingerprint and dataset.matches(schema):
        return schema.held_out
    return module.test_share()


def _pretraining_examples(module: DataModule, dataset: Dataset, split: Split) -> Examples:
    examples = dataset.take(split.train, *[split.spare] * module.pretrain_on_all)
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
    label = "the labels" if source.label is None else str(source.label)
    warn_of_lookalikes({label: dataset.classes})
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


def held_out(module: DataModule, seed: int, schema: Schema, part: Part) -> HeldOut:
    """A trained model's `val` or `test` rows: from their own file, or else by splitting again."""
    if (separate := module.separate_rows(schema, part)) is not None:
        return separate
    dataset = dataset_of(module, schema)
    dataset.require_matches(schema)
    split = module.split(dataset, seed, schema.held_out)
    examples = dataset.examples.take(getattr(split, part))
    rows = module.encode(schema, examples, part)
    return HeldOut(
        part, examples, rows, f"held out of {module.source_name}", from_training_source=True
    )


def schema_for_further_training(
    module: DataModule,
    seed: int,
    schema: Schema,
    ranks: Ranks,
    *,
    keep_classes: bool,
    keep_scales: bool,
) -> Schema:
    """A trained model's schema, updated to train that model further on a module's rows."""
    dataset = dataset_of(module, schema, ranks)
    if not (schema.conventions.reads_whole or dataset.matches(schema)):  # another source
        schema = replace(schema, conventions=replace(schema.conventions, reads_whole=True))
        dataset = dataset_of(module, schema, ranks)
    test_share = _test_share(module, dataset, schema)
    targets = _fit_targets(dataset, module.split(dataset, seed, test_share))
    require(not (keep_classes and targets), "A model with a label block cannot be a regressor.")
    new = replace(schema, held_out=test_share, fingerprint=dataset.fingerprint)
    if not keep_classes and (targets or not {*dataset.classes} <= {*schema.classes}):
        new.classes = dataset.classes
    if not (keep_scales and targets and schema.targets and targets.names == schema.targets.names):
        new.targets = targets
    if facts := dataset.examples.source.state():
        inherited = {key: getattr(schema.source, key) for key in ("units_row", "named_classes")}
        new.source = SourceFacts.of(inherited | facts)
    if getattr(module, "merge_lookalikes", False):
        new = new.merging_lookalikes()
    module.dataset_cache = dataset, [new]
    return new


@dataclass
class Loaded:
    """What a data module has read. A subclass adds what its `fit_encoder` needs."""

    examples: Examples
    stream: StreamedSource | None = field(default=None, kw_only=True)
    """With `data.stream`, the source that the examples are a sample of."""


@dataclass(frozen=True)
class Dataset:
    """The loaded rows, with all that can be known of them before they are split."""

    loaded: Loaded
    classes: list[Any]
    strata: Array
    """Each row's class number or, in regression, whether it has a target."""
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

    def take(self, *parts: Array) -> Examples:
        """The examples at some indices, with their groups."""
        indices = np.concatenate(parts)
        examples = self.examples.take(indices)
        examples.groups = None if self.groups is None else self.groups[indices]
        return examples

    def matches(self, schema: Schema) -> bool:
        """A schema may hold only the start of the digest."""
        return self.fingerprint.startswith(schema.fingerprint)

    def require_matches(self, schema: Schema) -> None:
        require(
            self.matches(schema),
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
        by_class = self.spill.by_class if self.spill else self.train.by_class(len(classes))
        parts = [counted(count, "streamed training row" if self.spill else "training row")]
        if (classes or targets) and (unlabelled := count - int(by_class[0].sum())):
            parts[0] += f" ({unlabelled:,} without a label)"
        if self.module.pretrain_on_all:
            parts.append(f"{len(self.split.spare):,} more for pretraining")
        parts.append(counted(len(self.val), "validation row"))
        if len(self.split.test):
            parts.append(f"{len(self.split.test):,} held out for testing")
        if self.dataset.groups is not None and len(self.split.train) < len(self.dataset.groups):
            parts.append("with rows that belong together on one side")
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
    """Where they come from, as in "200 test rows from new.csv"."""
    from_training_source: bool = False
    """Whether they were held out of the training source."""

    @property
    def role(self) -> str:
        return "validation" if self.part == "val" else self.part
