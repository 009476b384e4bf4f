"""The base of every data module: reading is left to subclasses, the rest is shared."""

import hashlib
import os
import warnings
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
import pandas as pd
import torch
from pytorch_lightning import LightningDataModule
from torch import Tensor
from torch.utils.data import DataLoader

from rbmlab import registry
from rbmlab.config import Spec
from rbmlab.core.component import Component, arguments_of
from rbmlab.core.dbn import side_by_side
from rbmlab.core.labels import UNLABELLED
from rbmlab.data.cells import warn_of_lookalikes
from rbmlab.data.columns import Columns
from rbmlab.data.encoder import Encoder
from rbmlab.data.matrix import Matrix
from rbmlab.data.rows import Array, Examples, Rows
from rbmlab.data.schema import Schema, class_numbers, find_classes
from rbmlab.data.splits import Split, split_rows
from rbmlab.data.words import Documents, Words
from rbmlab.errors import (
    RbmlabWarning,
    require,
    require_choice,
    require_fraction,
    require_non_negative,
    require_positive,
    some,
)


@dataclass(eq=False, kw_only=True)
class DataModule(Component, LightningDataModule, ABC):
    """Rows for training, validation and testing. A subclass is a dataclass that defines `read`."""

    batch_size: int = 100
    """The most rows in one update, over all processes. An epoch is cut into equal batches."""
    validation: float = 0.1
    """The share of the rows kept for validation or, from 1 upwards, their number."""
    per_class: int | None = None
    """Train on exactly this many rows of each class. Validation rows come from the rest."""
    pretrain_on_all: bool = False
    """With `per_class`, pretrain on the other rows too, without their labels."""
    binarize: Literal["sample", "threshold"] | None = None
    """Make values in 0..1 binary: drawn afresh for each batch, or rounded."""

    locations: ClassVar[tuple[str, ...]] = ()
    """Arguments that say where the data is. They may change after training."""

    def __post_init__(self) -> None:
        LightningDataModule.__init__(self)
        require_positive(batch_size=self.batch_size, per_class=self.per_class)
        require_non_negative(validation=self.validation)
        require_choice("binarize", self.binarize, [None, "sample", "threshold"])
        require(self.per_class or not self.pretrain_on_all, "pretrain_on_all needs per_class.")
        self.seed = 0
        self.stored: Schema | None = None

    @abstractmethod
    def read(self) -> Examples:
        """The rows from which training and validation rows are chosen."""

    def read_test(self) -> Examples | None:
        """The test rows. By default a share of `read`'s rows is held out."""
        return None

    def test_share(self) -> float:
        """The share of `read`'s rows to hold out when there are no other test rows."""
        return 0.2

    def fit_encoder(self, examples: Examples) -> Encoder:
        """Fit the preprocessing on training rows. The default goes by the type of the inputs."""
        inputs = examples.inputs
        if isinstance(inputs, pd.DataFrame):
            return Columns.fit(inputs)
        if isinstance(inputs, Documents) or (
            isinstance(inputs, list) and isinstance(inputs[0], str)
        ):
            return Words.fit(examples)
        return Matrix.fit(inputs)

    @property
    def has_training_rows(self) -> bool:
        """False for a model that was fitted in memory, whose rows cannot be read again."""
        return True

    def spec(self) -> Spec:
        """The name and arguments to store. Paths become absolute, to work from any folder."""
        arguments = arguments_of(self)
        for key in self.locations:
            if not isinstance(arguments[key], str | os.PathLike):
                arguments[key] = None
            elif (path := Path(arguments[key]).expanduser()).exists():
                arguments[key] = path.absolute()
        return {"class_path": registry.name_of(type(self)), "init_args": registry.plain(arguments)}

    def bind(self, seed: int, schema: Schema | None = None) -> None:
        """Set the seed of the splits, and a trained model's preprocessing in place of a new one."""
        if seed != self.seed or schema is not self.stored:
            for name in ("split", "schema", "train", "pretrain", "val", "test", "_held_out"):
                vars(self).pop(name, None)
        self.seed, self.stored = seed, schema

    def adopt(self) -> None:
        """Make these rows the bound schema's own, to train its model further."""
        self.schema.held_out, self.schema.fingerprint = self._held_out, self.fingerprint

    def require_unchanged(self) -> None:
        """Refuse rows other than the schema's own, whose splits would not be those of training."""
        require(
            self.fingerprint == self.schema.fingerprint,
            "The training data has changed since the model was trained, so its rows can no longer "
            "be split as they were. Restore it, or start a new run.",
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
        if self.stored is not None and self.stored.fingerprint == self.fingerprint:
            return self.stored.held_out
        share = self.test_share() if self._test_source is None else 0.0
        require_fraction(test_fraction=share)
        return share

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the rows and labels, by which a run knows its own training data."""
        inputs, digest = self.examples.inputs, hashlib.blake2b(digest_size=8)
        inputs = inputs.counts if isinstance(inputs, Documents) else inputs
        if isinstance(inputs, list | pd.DataFrame):
            inputs = pd.util.hash_pandas_object(pd.DataFrame(inputs), index=False).to_numpy()
        arrays = [inputs.data, inputs.indices] if hasattr(inputs, "nnz") else [inputs]
        for array in (*arrays, self._numbers):
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()

    @cached_property
    def _classes(self) -> list[Any]:
        return find_classes(self.examples.labels)

    @cached_property
    def _numbers(self) -> Array:
        return class_numbers(self.examples.labels, self._classes, len(self.examples))

    @cached_property
    def split(self) -> Split:
        """Which of `read`'s rows are for training, validation and testing."""
        return split_rows(
            self._numbers,
            self._classes,
            self.seed,
            validation=self.validation,
            held_out=self._held_out,
            per_class=self.per_class,
        )

    @cached_property
    def schema(self) -> Schema:
        if self.stored is not None:
            return self.stored
        encoder = self.fit_encoder(self._pretraining_examples())
        warn_of_lookalikes(self._classes, "the labels")
        layout = self.examples.source
        schema = Schema(
            encoder, self._classes, self.binarize, self._held_out, self.fingerprint, layout
        )
        require(
            self.binarize is None or schema.can_binarize,
            "binarize needs data in 0..1 on Bernoulli units, and this data has none.",
        )
        return schema

    def _pretraining_examples(self) -> Examples:
        train, spare = self.split.train, self.split.spare
        if not self.pretrain_on_all:
            return self.examples.take(train)
        examples = self.examples.take(np.concatenate([train, spare]))
        examples.labels[len(train) :] = None
        return examples

    @cached_property
    def pretrain(self) -> Rows:
        return self.schema.encode(self._pretraining_examples())

    @cached_property
    def train(self) -> Rows:
        if self.pretrain_on_all:
            return self.pretrain.take(torch.arange(len(self.split.train)))
        return self.pretrain

    @cached_property
    def val(self) -> Rows:
        return self.schema.encode(self.examples.take(self.split.val))

    @cached_property
    def test(self) -> Rows:
        source = self._test_source
        return self.schema.encode(self.examples.take(self.split.test) if source is None else source)

    def preload(self, *splits: str) -> None:
        """Preprocess these splits now. Warnings that differ only in their count become one."""
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            for split in splits:
                getattr(self, split)
        totals: dict[str, int] = {}
        for warning in caught:
            count, _, rest = str(warning.message).partition(" ")
            if warning.category is RbmlabWarning and count.replace(",", "").isdigit():
                totals[rest] = totals.get(rest, 0) + int(count.replace(",", ""))
            else:
                warnings.warn(warning.message, stacklevel=2)
        for rest, total in totals.items():
            warnings.warn(f"{total:,} {rest}", RbmlabWarning, stacklevel=2)

    def summary(self) -> str:
        """The number of rows in each part, for the console."""
        parts = [f"{len(self.train):,} training rows"]
        if self.schema.classes and (unknown := int((self.train.labels == UNLABELLED).sum())):
            parts[0] += f" ({unknown:,} without a label)"
        if self.pretrain_on_all:
            parts.append(f"{len(self.split.spare):,} more for pretraining")
        parts.append(f"{len(self.val):,} validation rows")
        if len(self.split.test):
            parts.append(f"{len(self.split.test):,} held out for testing")
        if self.schema.classes:
            parts.append(f"{len(self.schema.classes):,} classes ({some(self.schema.classes, 6)})")
        return ", ".join(parts)

    def train_dataloader(self) -> Any:
        return self._loader("train", "train_dataloader")

    def val_dataloader(self) -> Any:
        return self._loader("val", "val_dataloader")

    def test_dataloader(self) -> Any:
        return self._loader("test", "test_dataloader")

    def _loader(self, split: str, hook: str) -> Any:
        """Batches of (inputs, class numbers), unless the module picks its own rows, as ours do."""
        module = self.trainer.lightning_module if self.trainer is not None else None
        if getattr(module, "picks_rows", False):
            return getattr(module, hook)()
        rows: Rows = getattr(self, split)

        def collate(numbers: list[int]) -> tuple[Tensor, Tensor]:
            batch = rows.take(torch.tensor(numbers))
            return side_by_side(batch.dense()), batch.labels

        numbers: Any = range(len(rows))
        return DataLoader(numbers, self.batch_size, shuffle=split == "train", collate_fn=collate)
