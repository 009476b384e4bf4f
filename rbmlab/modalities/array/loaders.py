"""Plain DataLoaders as a data module. Their tensors reach the model as they are."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset

from rbmlab import registry
from rbmlab.config.merging import Spec
from rbmlab.core.labels import UNLABELLED
from rbmlab.core.ranks import Ranks
from rbmlab.data.module import DataModule
from rbmlab.data.prepare import Dataset, HeldOut, Loaded, Part
from rbmlab.data.rows import Rows
from rbmlab.data.scaling import REAL_UNITS
from rbmlab.data.schema import Schema
from rbmlab.errors import require
from rbmlab.io.examples import Examples
from rbmlab.memory import require_memory
from rbmlab.modalities.array.encoder import ArrayEncoder
from rbmlab.warnings import warn

LARGEST_SCALE = 3
"""Gaussian units are trained for values of about 1, and diverge on much larger ones."""


class _Content(NamedTuple):
    """All that a loader yields."""

    inputs: Tensor
    labels: Tensor
    batch_size: int


@dataclass(eq=False, kw_only=True)
class Tensors(DataModule):
    """Each loader is read once, so that batches follow from the seed as for any other data."""

    loaders: dict[str, Any]
    """The loader, or None, of any of `train`, `val` and `test`."""
    units: Spec | None = None
    """Those that are to take the values, if the user has named them."""
    validation: float = 0

    groups_copies = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._contents = {
            part: _read(loader) for part, loader in self.loaders.items() if loader is not None
        }
        if self.has_training_rows:
            self.batch_size = self._contents["train"].batch_size

    def read(self) -> Examples:
        inputs, labels, _ = self._contents["train"]
        return Examples(inputs.numpy(), np.where(labels < 0, np.array(None), labels.numpy()))

    def load(self, schema: Schema | None, ranks: Ranks) -> Loaded:
        examples = self._examples
        if schema is not None and schema.classes:  # which the loader's labels are indices of
            numbers = self._contents["train"].labels.clamp(max=len(schema.classes))
            examples = replace(examples, labels=np.array([*schema.classes, None], object)[numbers])
        return Loaded(examples)

    def classes_in(self, examples: Examples, schema: Schema | None) -> list[Any]:
        return (schema and schema.classes) or list(range(self._contents["train"].labels.max() + 1))

    def test_share(self) -> float:
        return 0.0

    def spec(self) -> Spec:
        """A table without a path, as for any rows that were held in memory."""
        arguments = {"batch_size": self.batch_size, "validation": 0, "test_fraction": 0}
        return registry.full_spec("datamodules", {"class_path": "table", "init_args": arguments})

    @property
    def has_training_rows(self) -> bool:
        return "train" in self._contents

    def fit_encoder(self, train: Examples, dataset: Dataset) -> ArrayEncoder:
        inputs = self._contents["train"].inputs
        low, high = inputs.min().item(), inputs.max().item()
        fractions = 0 <= low <= high <= 1
        require(
            fractions or self.units or inputs.square().mean() < LARGEST_SCALE**2,
            f"The loader's values run from {low:g} to {high:g}, and they are used as they are. "
            "Scale them to 0..1, standardise them, or name their visible_units.",
        )
        shape = tuple(inputs.squeeze(1).shape[1:])
        shape = shape if len(shape) == 2 else (inputs[0].numel(),)
        return ArrayEncoder.ranged(shape, 1, "bernoulli" if fractions else REAL_UNITS)

    def encode(self, schema: Schema, examples: Examples, part: Part) -> Rows:
        empty = torch.empty(0, schema.width), torch.empty(0, dtype=torch.long), 0
        inputs, labels, _ = self._contents.get(part, empty)
        return Rows(schema.split(inputs), labels.clamp(max=len(schema.classes)))

    def separate_rows(self, schema: Schema, part: Part) -> HeldOut:
        return HeldOut(part, Examples([]), self.encode(schema, Examples([]), part), "from a loader")


def split_batch(batch: Any) -> tuple[Tensor, Any]:
    """A batch's inputs, and its labels or None."""
    inputs, *rest = batch if isinstance(batch, list | tuple) and batch else [batch]
    require(
        isinstance(inputs, Tensor) and inputs.ndim > 1 and len(rest) < 2,
        "Give one loader, whose batches are a tensor of rows or a pair (rows, class numbers).",
    )
    return inputs, rest[0] if rest else None


def _in_order(loader: Any) -> Any:
    """The loader's rows in its data set's order, so that every rank and every run has the same."""
    is_plain = type(loader) is DataLoader and loader.batch_size
    if not is_plain or isinstance(loader.dataset, IterableDataset):
        return loader
    is_distributed = isinstance(loader.sampler, DistributedSampler)
    numbers = range(len(loader.dataset)) if is_distributed else sorted(loader.sampler)
    kept = {name: getattr(loader, name) for name in ("batch_size", "collate_fn", "num_workers")}
    return DataLoader(loader.dataset, sampler=numbers, **kept)


def _read(loader: Any) -> _Content:
    batches, label_batches, count = [], [], 0
    for inputs, labels in map(split_batch, _in_order(loader)):
        count += len(inputs)
        require_memory(count, inputs.shape[1:].numel())
        batches.append(inputs.detach().to("cpu", torch.float32).to_dense())
        label_batches.append(labels)
    require(count, "The loader has no rows.")
    rows = torch.cat(batches)
    require(rows.isfinite().all(), "The loader has NaN or infinite values. Fill or drop them.")
    return _Content(rows, _class_numbers(label_batches, count), len(batches[0]))


def _class_numbers(batches: list[Any], count: int) -> Tensor:
    if all(map(torch.is_tensor, batches)):
        labels = torch.cat([batch.flatten().cpu() for batch in batches])
        valid = labels.long().clamp(UNLABELLED, max(count, 1000))
        if len(labels) == count and (labels == valid).all():
            return valid
    if batches[0] is not None:
        warn("The loader's labels are ignored: they are not class numbers from 0, one a row.")
    return torch.full((count,), UNLABELLED)
