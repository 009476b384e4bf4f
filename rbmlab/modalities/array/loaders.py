"""Plain DataLoaders as a data module. Their tensors reach the model as they are."""

from dataclasses import dataclass, replace
from typing import Any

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
        self.tensors = {k: _read(own) for k, own in self.loaders.items() if own is not None}
        if "train" in self.tensors:
            self.batch_size = self.tensors["train"][2]

    def read(self) -> Examples:
        inputs, numbers, _ = self.tensors["train"]
        return Examples(inputs.numpy(), np.where(numbers < 0, np.array(None), numbers.numpy()))

    def load(self, schema: Schema | None, ranks: Ranks) -> Loaded:
        examples = self._examples
        if schema is not None and schema.classes:  # which the numbers count off
            numbers = self.tensors["train"][1].clamp(max=len(schema.classes))
            examples = replace(examples, labels=np.array([*schema.classes, None], object)[numbers])
        return Loaded(examples)

    def classes_in(self, examples: Examples, schema: Schema | None) -> list[Any]:
        return (schema and schema.classes) or list(range(self.tensors["train"][1].max() + 1))

    def test_share(self) -> float:
        return 0.0

    def spec(self) -> Spec:
        """A table without a path, as for any rows that were held in memory."""
        own = {"batch_size": self.batch_size, "validation": 0, "test_fraction": 0}
        return registry.full_spec("datamodules", {"class_path": "table", "init_args": own})

    @property
    def has_training_rows(self) -> bool:
        return "train" in self.tensors

    def fit_encoder(self, train: Examples, dataset: Dataset) -> ArrayEncoder:
        inputs = self.tensors["train"][0]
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
        none = torch.empty(0, schema.width), torch.empty(0, dtype=torch.long)
        inputs, labels, *_ = self.tensors.get(part, none)
        return Rows(schema.split(inputs), labels.clamp(max=len(schema.classes)))

    def rows_apart(self, schema: Schema, part: Part) -> HeldOut:
        return HeldOut(part, none := Examples([]), self.encode(schema, none, part), "from a loader")


def taken_apart(batch: Any) -> tuple[Tensor, Any]:
    """A batch's inputs, and its labels or None."""
    inputs, *rest = batch if isinstance(batch, list | tuple) and batch else [batch]
    require(
        isinstance(inputs, Tensor) and inputs.ndim > 1 and len(rest) < 2,
        "Give one loader, whose batches are a tensor of rows or a pair (rows, class numbers).",
    )
    return inputs, rest[0] if rest else None


def _in_order(loader: Any) -> Any:
    """The loader's rows in its data set's order, so that every rank and every run has the same."""
    plain = type(loader) is DataLoader and loader.batch_size
    if not plain or isinstance(loader.dataset, IterableDataset):
        return loader
    shared = isinstance(loader.sampler, DistributedSampler)
    numbers = range(len(loader.dataset)) if shared else sorted(loader.sampler)
    kept = {name: getattr(loader, name) for name in ("batch_size", "collate_fn", "num_workers")}
    return DataLoader(loader.dataset, sampler=numbers, **kept)


def _read(loader: Any) -> tuple[Tensor, Tensor, int]:
    """All the inputs and class numbers, and the size of a batch."""
    parts, count = [], 0
    for inputs, labels in map(taken_apart, _in_order(loader)):
        count += len(inputs)
        require_memory(count, inputs.shape[1:].numel())
        parts.append((inputs.detach().to("cpu", torch.float32).to_dense(), labels))
    require(count, "The loader has no rows.")
    rows = torch.cat([inputs for inputs, _ in parts])
    require(rows.isfinite().all(), "The loader has NaN or infinite values. Fill or drop them.")
    return rows, _class_numbers([labels for _, labels in parts], count), len(parts[0][0])


def _class_numbers(parts: list[Any], count: int) -> Tensor:
    if all(map(torch.is_tensor, parts)):
        labels = torch.cat([part.flatten().cpu() for part in parts])
        valid = labels.long().clamp(UNLABELLED, max(count, 1000))
        if len(labels) == count and (labels == valid).all():
            return valid
    if parts[0] is not None:
        warn("The loader's labels are ignored: they are not class numbers from 0, one a row.")
    return torch.full((count,), UNLABELLED)
