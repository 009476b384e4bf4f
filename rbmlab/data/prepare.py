"""From a data module's examples to its splits and their preprocessed rows."""

import hashlib
import json
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
import pandas as pd
import torch

from rbmlab import registry
from rbmlab.config.merging import Spec
from rbmlab.core.component import Component, arguments_of
from rbmlab.core.labels import UNLABELLED
from rbmlab.core.ranks import Ranks
from rbmlab.data.encoder import Encoder
from rbmlab.data.groups import copies_in, linked
from rbmlab.data.labels import class_numbers, find_classes
from rbmlab.data.locations import paths_in, storable
from rbmlab.data.rows import Array, Examples, Rows
from rbmlab.data.schema import LATENT, Schema
from rbmlab.data.splits import Split, split_by_group, split_rows
from rbmlab.data.streams.spill import Spill
from rbmlab.data.targets import Targets
from rbmlab.errors import (
    counted,
    require,
    require_choice,
    require_fraction,
    require_non_negative,
    require_positive,
    some,
)
from rbmlab.io.cells import value_key, warn_of_lookalikes
from rbmlab.io.corpora import vocabulary_of
from rbmlab.migrations.tables import habits_in
from rbmlab.modalities.array.encoder import ArrayEncoder
from rbmlab.modalities.table.encoder import TableEncoder
from rbmlab.modalities.text.encoder import BagOfWordsEncoder, Documents
from rbmlab.warnings import gathered

_STEPS = (
    *("examples", "_classes", "_numbers", "fingerprint", "_held_out", "copies", "groups"),
    *("split", "schema", "train", "pretrain", "val", "test", "spill"),
)
"""What a data module works out and keeps. Each follows from those before it."""


@dataclass(eq=False, kw_only=True)
class Data(Component, ABC):
    """A data module, less what Lightning asks of it."""

    batch_size: int = 100
    """The most rows in one update, over all processes. An epoch is cut into equal batches."""
    validation: float = 0.1
    """The share of each class's rows kept for validation or, from 1 upwards, the rows' number."""
    per_class: int | None = None
    """Train on exactly this many rows of each class. Validation rows come from the rest."""
    pretrain_on_all: bool = False
    """With `per_class`, pretrain on the other rows too, without their labels."""
    binarize: Literal["sample", "threshold"] | None = None
    """Make values in 0..1 binary: `sample` draws them afresh for each batch, and `threshold`
    rounds them."""
    public: bool = False
    """The rows are no secret, so the model may hold rare categories, rare words and exact ends,
    its samples may repeat rows, and the report shows some."""

    locations: ClassVar[tuple[str, ...]] = ()
    """The arguments that hold paths. They may change later, and no output replaces them."""
    testing_keys: ClassVar[tuple[str, ...]] = ()
    """Further arguments that `test` may change."""
    can_stream: ClassVar[bool] = False
    """Whether it has the argument `stream`."""
    is_standard: ClassVar[bool] = False
    """Whether this is a published benchmark, whose rows are not the user's to mend."""

    def __post_init__(self) -> None:
        require_positive(batch_size=self.batch_size, per_class=self.per_class)
        require_non_negative(validation=self.validation)
        require_choice("binarize", self.binarize, [None, "sample", "threshold"])
        require(self.per_class or not self.pretrain_on_all, "pretrain_on_all needs per_class.")
        self.seed = 0
        self.stored: Schema | None = None
        self._unscaled = False
        self.begun_before_format_10 = False
        """Set by a sweep that did, so that its trials stay comparable."""

    @abstractmethod
    def read(self) -> Examples:
        """The rows from which training and validation rows are chosen."""

    def read_test(self) -> Examples | None:
        """The test rows. By default a share of `read`'s rows is held out."""
        return None

    def prepare_data(self) -> None:
        """Fetch the files, or check that they are there."""

    def source_files(self) -> list[Path]:
        """The files and folders that the data is read from."""
        paths = [path for key in self.locations for path in paths_in(arguments_of(self)[key])]
        return [own.absolute() for path in paths for own in (path, vocabulary_of(path))]

    def free_keys(self, *, testing: bool = False) -> list[str]:
        """The config keys that may change after training."""
        return [f"data.{key}" for key in (*self.locations, *self.testing_keys * testing)]

    def test_share(self) -> float:
        """The share of `read`'s rows to hold out when there are no other test rows."""
        return 0.2

    def fit_encoder(self, examples: Examples) -> Encoder:
        """Fit the preprocessing on training rows. The default goes by the type of the inputs."""
        inputs, groups, private = examples.inputs, examples.groups, self.is_private
        if isinstance(inputs, pd.DataFrame):
            return TableEncoder.fit(
                inputs, weights=examples.weights, groups=groups, private=private
            )
        if isinstance(inputs, Documents) or (
            isinstance(inputs, list) and isinstance(inputs[0], str)
        ):
            return BagOfWordsEncoder.fit(examples, private=private)
        return ArrayEncoder.fit(inputs, None, groups, private=private)

    @property
    def is_legacy(self) -> bool:
        """Whether the rows are read and split as they were before checkpoint format 10."""
        return self.begun_before_format_10 if self.stored is None else self.stored.legacy

    @property
    def is_private(self) -> bool:
        """Whether its model must not give a row away."""
        return not (self.public or self.is_standard or self.is_legacy)

    @property
    def has_training_rows(self) -> bool:
        """False for a model that was fitted in memory, whose rows cannot be read again."""
        return True

    @property
    def is_streamed(self) -> bool:
        """Whether its rows are a sample, and its batches come from a `spill`."""
        return False

    @cached_property
    def spill(self) -> Spill | None:
        return None

    def among(self, ranks: Ranks) -> AbstractContextManager[None]:
        """Within it, all these ranks do the same with their data, and may share the reading."""
        return nullcontext()

    @property
    def places(self) -> Array:
        """The number of each of `read`'s rows in the source, from 0."""
        return np.arange(len(self.examples))

    def spec(self) -> Spec:
        """The name and arguments to store. Paths become absolute, to work from any folder."""
        arguments = arguments_of(self)
        for key in self.locations:
            arguments[key] = storable(arguments[key])
        return {"class_path": registry.name_of(type(self)), "init_args": registry.plain(arguments)}

    def forget(self, since: str) -> None:
        """Drop what was worked out from one step of `_STEPS` onwards."""
        for name in _STEPS[_STEPS.index(since) :]:
            vars(self).pop(name, None)

    def bind(self, seed: int, schema: Schema | None = None) -> None:
        """Set the seed of the splits, and a trained model's preprocessing in place of a new one."""
        if schema is not self.stored:
            self.forget("_classes")
        elif seed != self.seed:
            self.forget("split")
        self.seed, self.stored = seed, schema

    def serve(self, units: Spec | None) -> None:
        """Leave the first block's numbers as they are, if the units that are to take it do."""
        unscaled = units is not None and registry.create("units", units).scaling == "none"
        if unscaled != self._unscaled:
            self._unscaled = unscaled
            self.forget("schema")

    def adopt(self, *, keep_classes: bool, keep_scales: bool = False) -> None:
        """Make these rows the bound schema's own, to train its model further."""
        schema, targets = self.schema, self._fit_targets()
        require(not (keep_classes and targets), "A model with a label block cannot be a regressor.")
        if not keep_classes and (targets or not {*self._classes} <= {*schema.classes}):
            schema.classes = self._classes
        if not (
            keep_scales and targets and schema.targets and targets.names == schema.targets.names
        ):
            schema.targets = targets
        if getattr(self, "merge_lookalikes", False):
            vars(schema).update(vars(schema.merging_lookalikes()))
        schema.held_out, schema.fingerprint = self._held_out, self.fingerprint
        if self.examples.source:
            schema.source = habits_in(schema.source) | self.examples.source
        self.forget("train")

    @property
    def _is_stored_data(self) -> bool:
        # The first checkpoint format kept the first half of the digest alone.
        return self.stored is not None and self.fingerprint.startswith(self.stored.fingerprint)

    def require_unchanged(self) -> None:
        """Refuse rows other than the schema's own, whose splits would not be those of training."""
        require(
            self._is_stored_data,
            "The training data has changed since the model was trained, so its rows can no longer "
            "be split as they were. Restore it, or start a new run.",
        )

    def test_origin(self) -> str:
        """Where the test rows come from, to follow their number."""
        name = registry.name_of(type(self))
        return (
            f"held out of {name}" if self.tests_on_held_out_rows else f"from the test set of {name}"
        )

    @property
    def tests_on_held_out_rows(self) -> bool:
        return self._test_source is None

    @cached_property
    def examples(self) -> Examples:
        examples = self.read()
        require(isinstance(examples, Examples), f"{type(self).__name__}.read must return Examples.")
        require(len(examples), "The data has no rows.")
        return examples

    @cached_property
    def _test_source(self) -> Examples | None:
        return self.read_test()

    @cached_property
    def _held_out(self) -> float:
        if self.stored is not None and self._is_stored_data:
            return self.stored.held_out
        share = self.test_share() if self._test_source is None else 0.0
        require_fraction(test_fraction=share)
        return share

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the rows and labels, by which a run knows its own training data."""
        inputs, names = self.examples.inputs, [[*map(value_key, self._classes)]]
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
        values += [] if self.examples.weights is None else [self.examples.weights]
        values += [] if self.examples.targets is None else [self.examples.targets.to_numpy()]
        return _digest([*values, self._numbers]) + _digest([*outline, text])

    def find_classes(self) -> list[Any]:
        return find_classes(self.examples.labels)

    @cached_property
    def _classes(self) -> list[Any]:
        """The classes that occur, as a bound model knows them if it knows them all."""
        if self.stored is not None and self.stored.classes:
            found = np.unique(self.stored.class_numbers(self.examples.labels, len(self.examples)))
            if len(self.stored.classes) not in found:
                return [self.stored.classes[number] for number in found if number != UNLABELLED]
        return self.find_classes()

    @cached_property
    def _numbers(self) -> Array:
        if self.examples.targets is not None:
            return self.examples.target_marks
        return class_numbers(self.examples.labels, self._classes, len(self.examples), True)

    @cached_property
    def copies(self) -> Array | None:
        return copies_in(self.examples, self.examples.source.get("identifiers", ()))

    @cached_property
    def groups(self) -> Array | None:
        """A number that is the same for one person's rows, and for copies; None if all differ."""
        if self.is_legacy or self.is_standard:
            return None
        return linked([self.examples.groups, self.copies])

    @cached_property
    def split(self) -> Split:
        """Which of `read`'s rows are for training, validation and testing."""

        def split(labels: Array, validation: float) -> Split:
            return split_rows(
                labels,
                self._classes,
                self.seed,
                validation=validation,
                held_out=self._held_out,
                per_class=self.per_class,
                # Made-up columns are often the draws of the seed 0, whose lowest would be held
                # out. Classes keep that seed, by which stored runs know their test rows.
                test_seed=0 if self.examples.targets is None else 0x5EED_7E57,
            )

        if self.groups is None:
            return split(self._numbers, self.validation)
        return split_by_group(self.groups, self._numbers, self.validation, split, self.per_class)

    @cached_property
    def schema(self) -> Schema:
        if self.stored is not None:
            return self.stored
        examples = self._pretraining_examples()
        if examples.weights is not None:
            require(examples.weights.any(), "Every training row has the weight 0.")
            examples = examples.take(np.flatnonzero(examples.weights))
        encoder = self.fit_encoder(examples)
        if self._unscaled:
            encoder.unscale()
        layout = self.examples.source
        warn_of_lookalikes({str(layout.get("label", "the labels")): self._classes})
        told = encoder, self._classes, self.binarize, self._held_out, self.fingerprint, layout
        schema = Schema(*told, True, self._fit_targets(), len(examples), self.is_legacy)
        require(
            self.binarize is None or schema.can_binarize,
            "binarize needs data in 0..1 on Bernoulli units, and this data has none.",
        )
        return schema

    def _fit_targets(self) -> Targets | None:
        targets, weights, rows = self.examples.targets, self.examples.weights, self.split.train
        rows = rows if weights is None else rows[weights[rows] > 0]
        return None if targets is None else Targets.fit(targets.iloc[rows])

    def _pretraining_examples(self) -> Examples:
        train, spare = self.split.train, self.split.spare
        numbers = np.concatenate([train, spare]) if self.pretrain_on_all else train
        examples = self.examples.take(numbers)
        examples.groups = None if self.groups is None else self.groups[numbers]
        if self.pretrain_on_all:
            examples.labels[len(train) :] = None
        return examples

    @cached_property
    def pretrain(self) -> Rows:
        rows = self.schema.encode(examples := self._pretraining_examples(), of_gaps=LATENT)
        rows.groups = None if examples.groups is None else torch.from_numpy(examples.groups)
        return rows

    @cached_property
    def train(self) -> Rows:
        if self.pretrain_on_all:
            return self.pretrain.take(torch.arange(len(self.split.train)))
        return self.pretrain

    @cached_property
    def val(self) -> Rows:
        return self.schema.encode(self.examples.take(self.split.val), of_gaps=LATENT)

    def test_examples(self) -> Examples:
        source = self._test_source
        return self.examples.take(self.split.test) if source is None else source

    @cached_property
    def test(self) -> Rows:
        return self.schema.encode(self.test_examples())

    @gathered()
    def preload(self) -> None:
        """Preprocess the training and validation rows now, and give each warning once."""
        _ = self.pretrain, self.val, self.spill

    def summary(self) -> str:
        """The number of rows in each part, for the console."""
        classes, targets = self.schema.classes, self.schema.targets
        count = len(self.spill or self.train)
        sums = self.spill.by_class if self.spill else self.train.by_class(len(classes))
        parts = [counted(count, "streamed training row" if self.spill else "training row")]
        if (classes or targets) and (unknown := count - int(sums[0].sum())):
            parts[0] += f" ({unknown:,} without a label)"
        if self.pretrain_on_all:
            parts.append(f"{len(self.split.spare):,} more for pretraining")
        parts.append(counted(len(self.val), "validation row"))
        if len(self.split.test):
            parts.append(f"{len(self.split.test):,} held out for testing")
        if self.groups is not None and len(self.split.train) < len(self.groups):
            parts.append("with one person's rows, and copies, on one side")
        if classes:
            parts.append(f"{counted(len(classes), 'class', 'classes')} ({some(classes, 6)})")
        if targets:
            parts.append(f"predicting {some(targets.names, 6)}")
        return ", ".join(parts)


def _digest(arrays: list[Array]) -> str:
    digest = hashlib.blake2b(digest_size=8)
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
