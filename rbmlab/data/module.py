"""The base of every data module. It holds settings, and `prepare` does the work."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
import pandas as pd
import torch
from pytorch_lightning import LightningDataModule
from torch import Tensor
from torch.utils.data import DataLoader

from rbmlab import registry
from rbmlab.config.changes import Until, setting
from rbmlab.config.merging import Spec
from rbmlab.core.component import Component, arguments_of
from rbmlab.core.labels import UNLABELLED
from rbmlab.core.ranks import Ranks
from rbmlab.data.encoder import Encoder, encoder_class
from rbmlab.data.labels import find_classes
from rbmlab.data.prepare import Dataset, HeldOut, Loaded, Part, Splits, held_out, prepare
from rbmlab.data.rows import Rows
from rbmlab.data.schema import FILLED, LATENT, Conventions, Schema
from rbmlab.data.splits import Split, split_by_group, split_rows
from rbmlab.errors import require, require_choice, require_non_negative, require_positive
from rbmlab.io.corpora import vocabulary_of
from rbmlab.io.documents import Documents
from rbmlab.io.examples import Examples
from rbmlab.io.formats import has_known_suffix
from rbmlab.io.text import suffix_of
from rbmlab.memory import SHRINK_ADVICE


@dataclass(eq=False, kw_only=True)
class DataModule(Component, LightningDataModule, ABC):
    """Rows for training, validation and testing.

    A subclass is a dataclass that defines `read`. Its Lightning loaders, such as
    `train_dataloader()`, give batches of preprocessed inputs and class numbers.
    """

    batch_size: int = 100
    """The most rows in one update, over all processes. An epoch is cut into equal batches."""
    validation: float = 0.1
    """The share of each class's rows kept for validation or, from 1 upwards, the rows' number."""
    per_class: int | None = None
    """Train on exactly this many rows of each class. Validation rows come from the rest."""
    pretrain_on_all: bool = False
    """With `per_class`, pretrain on the other rows too, without their labels."""
    binarize: Literal["sample", "threshold"] | None = setting(None, Until.WEIGHTS, in_test=True)
    """Make values in 0..1 binary: `sample` draws them afresh for each batch, and `threshold`
    rounds them."""
    public: bool = False
    """The rows are no secret, so the model may hold rare categories, rare words and exact ends,
    its samples may repeat rows, and the report shows some."""

    registry_group = "datamodules"
    locations: ClassVar[tuple[str, ...]] = ()
    """The arguments that hold paths. They may change later, and no output replaces them."""
    is_standard: ClassVar[bool] = False
    """Whether this is a published benchmark, whose rows are not the user's to mend."""
    groups_copies: ClassVar[bool] = True
    """Whether copies of a row are looked for, and kept on one side of a split."""
    memory_advice: ClassVar[str] = SHRINK_ADVICE
    conventions = Conventions()
    """Those of a new model."""

    def __post_init__(self) -> None:
        LightningDataModule.__init__(self)
        require_positive(batch_size=self.batch_size, per_class=self.per_class)
        require_non_negative(validation=self.validation)
        require_choice("binarize", self.binarize, [None, "sample", "threshold"])
        require(self.per_class or not self.pretrain_on_all, "pretrain_on_all needs per_class.")
        self._model_seed = 0
        self._model_schema: Schema | None = None
        self.dataset_cache: tuple[Dataset, list[Schema | None]] | None = None
        """The rows that were loaded last, and the schemas for which they hold."""
        self.splits_cache: tuple[object, Splits] | None = None
        """Its last splits for a new model, after what they depend on."""
        self.loader_overrides: dict[str, Any] = {}
        """By split, a loader that one of rbmlab's modules wants its Trainer to get next."""

    # What a subclass defines

    @abstractmethod
    def read(self) -> Examples:
        """The rows from which training and validation rows are chosen."""

    def read_test(self) -> Examples | None:
        """The test rows. By default a share of `read`'s rows is held out."""
        return None

    def prepare_data(self) -> None:
        """Fetch the files, or check that they are there."""

    def read_new_rows(self, path: str) -> Examples | None:
        """The rows of a new file, for `predict`; None leaves it to rbmlab's own readers.

        By default this is `read` with the first of `locations` set to `path`, unless `path` is
        in a format of ours and the training file was not.
        """
        arguments = arguments_of(self)
        trained_on = arguments[self.locations[0]] if self.locations else None
        if not isinstance(trained_on, str | os.PathLike):
            return None
        if has_known_suffix(Path(path)) and suffix_of(Path(path)) != suffix_of(Path(trained_on)):
            return None
        arguments[self.locations[0]] = path
        return type(self)(**arguments).read()

    # What `prepare` asks

    @cached_property
    def _examples(self) -> Examples:
        examples = self.read()
        require(isinstance(examples, Examples), f"{type(self).__name__}.read must return Examples.")
        return examples

    @cached_property
    def _test_examples(self) -> Examples | None:
        return self.read_test()

    def load(self, schema: Schema | None, ranks: Ranks) -> Loaded:
        """Its rows, read as any trained model's `schema` says. The ranks may share the reading."""
        return Loaded(self._examples)

    def classes_in(self, examples: Examples, schema: Schema | None) -> list[Any]:
        return known_classes(examples, schema) or find_classes(examples.labels)

    def test_share(self) -> float:
        """The share of `read`'s rows to hold out."""
        return 0.2 if self._test_examples is None else 0.0

    @property
    def validation_share(self) -> float:
        """The share of `read`'s rows, or their number, to keep for validation."""
        return self.validation

    def split(self, dataset: Dataset, seed: int, held_out: float) -> Split:
        avoids_zero = dataset.conventions.avoids_seed_zero and not dataset.classes
        stratified = partial(
            split_rows,
            classes=dataset.classes,
            seed=seed,
            held_out=held_out,
            per_class=self.per_class,
            # Made-up columns are often the draws of the seed 0, whose lowest would be held out.
            test_seed=0x5EED_7E57 if avoids_zero or dataset.examples.targets is not None else 0,
        )
        if dataset.groups is None:
            return stratified(dataset.strata, validation=self.validation_share)
        return split_by_group(
            dataset.groups, dataset.strata, self.validation_share, stratified, self.per_class
        )

    def fit_encoder(self, train: Examples, dataset: Dataset) -> Encoder:
        """Fit the preprocessing on training rows. The default goes by the type of the inputs."""
        inputs = train.inputs
        is_text = isinstance(inputs, Documents) or (
            isinstance(inputs, list) and isinstance(inputs[0], str)
        )
        kind = "columns" if isinstance(inputs, pd.DataFrame) else "words" if is_text else "matrix"
        encoder: Encoder = encoder_class(kind).fit(train, private=dataset.is_private)
        return encoder

    def encode(self, schema: Schema, examples: Examples, part: Part) -> Rows:
        in_training = None if schema.encoder.is_binned else LATENT  # bins learn gaps as they are
        return schema.encode(examples, missing_note=FILLED if part == "test" else in_training)

    def separate_rows(self, schema: Schema, part: Part) -> HeldOut | None:
        """That part, if it has a source of its own and is not held out of `read`'s rows."""
        if part != "test" or (examples := self._test_examples) is None:
            return None
        origin = f"from the test set of {self.source_name}"
        return HeldOut(part, examples, schema.encode(examples), origin)

    @property
    def source_name(self) -> str:
        """What messages call its training source."""
        return registry.name_of(type(self))

    @property
    def has_training_rows(self) -> bool:
        """False for a model that was fitted in memory, whose rows cannot be read again."""
        return True

    @property
    def is_streamed(self) -> bool:
        """Whether what it loads is a sample, and its batches come from the disk."""
        return False

    def summary(self, splits: Splits) -> str:
        return splits.summary()

    def source_files(self) -> list[Path]:
        """The files and folders that the data is read from."""
        paths = [path for key in self.locations for path in _paths_in(arguments_of(self)[key])]
        return [file.absolute() for path in paths for file in (path, vocabulary_of(path))]

    def spec(self) -> Spec:
        """The name and arguments to store. Paths become absolute, to work from any folder."""
        arguments = arguments_of(self)
        for key in self.locations:
            arguments[key] = storable(arguments[key])
        return {"class_path": registry.name_of(type(self)), "init_args": registry.plain(arguments)}

    # Lightning's loaders

    @property
    def seed(self) -> int:
        return self._model_seed

    def use(self, seed: int, schema: Schema, splits: Splits | None = None) -> None:
        """Make the loaders give a model's own splits, under its preprocessing."""
        self._model_seed, self._model_schema = seed, schema
        earlier = vars(self).pop("splits", None)
        splits = splits or earlier
        if splits is not None and splits.seed == seed and splits.schema is schema:
            self.splits = splits

    @cached_property
    def splits(self) -> Splits:
        """The rows that its loaders give."""
        with torch.inference_mode(False):  # they are kept for any later use
            return prepare(self, self._model_seed, self._model_schema)

    def train_dataloader(self) -> Any:
        return self._override_or("train", self._training_loader)

    def val_dataloader(self) -> Any:
        return self._override_or("val", lambda: self._loader(self.splits.val))

    def test_dataloader(self) -> Any:
        return self._override_or("test", self.predict_dataloader)

    def _override_or(self, part: Part, usual: Callable[[], Any]) -> Any:
        return self.loader_overrides.pop(part) if part in self.loader_overrides else usual()

    def predict_dataloader(self) -> Any:
        with torch.inference_mode(False):
            schema = self._model_schema or self.splits.schema
            return self._loader(held_out(self, self._model_seed, schema, "test").rows)

    def _training_loader(self) -> Any:
        return self._loader(self.splits.train, shuffle=True)

    def _loader(self, rows: Rows, shuffle: bool = False) -> Any:
        """Batches of (preprocessed inputs, class numbers)."""

        def collate(indices: list[int]) -> tuple[Tensor, Tensor]:
            return rows.take(torch.tensor(indices)).tensors()

        indices: Any = range(len(rows))
        return DataLoader(indices, batch_size=self.batch_size, shuffle=shuffle, collate_fn=collate)


def _paths_in(location: Any) -> list[Path]:
    paths = location if _lists_files(location) else [location]
    return [Path(path).expanduser() for path in paths if isinstance(path, str | os.PathLike)]


def storable(location: Any) -> Any:
    """A location as a checkpoint holds it. Rows in memory have none."""
    if _lists_files(location):
        return [*map(storable, location)]
    if not isinstance(location, str | os.PathLike):
        return None
    path = Path(location).expanduser()
    return path.absolute() if path.exists() else location


def _lists_files(location: Any) -> bool:
    """Whether it is a list of files, and not, say, of documents."""
    return isinstance(location, list) and all(
        isinstance(path, str | os.PathLike) and os.path.lexists(path) for path in location
    )


def known_classes(examples: Examples, schema: Schema | None) -> list[Any] | None:
    """The classes that occur, as a trained model knows them, if it knows them all."""
    if schema is None or not schema.classes:
        return None
    numbers = np.unique(schema.class_numbers(examples.labels, len(examples)))
    if len(schema.classes) in numbers:
        return None
    return [schema.classes[number] for number in numbers if number != UNLABELLED]
