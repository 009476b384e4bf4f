"""Plain DataLoaders as a data module. Their tensors reach the model as they are."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset

from rbmlab import registry
from rbmlab.config.merging import Spec
from rbmlab.core.labels import UNLABELLED
from rbmlab.data.module import DataModule
from rbmlab.data.rows import Array, Examples, Rows
from rbmlab.errors import require
from rbmlab.memory import require_memory
from rbmlab.modalities.array.encoder import REAL_UNITS, ArrayEncoder
from rbmlab.warnings import warn

LARGEST_SCALE = 3
"""Gaussian units are trained for values of about 1, and diverge on much larger ones."""


@dataclass(eq=False, kw_only=True)
class Tensors(DataModule):
    """Each loader is read once, so that batches follow from the seed as for any other data."""

    loaders: dict[str, Any]
    """The loader, or None, of any of `train`, `val` and `test`."""
    validation: float = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        self.tensors = {k: _read(own) for k, own in self.loaders.items() if own is not None}
        if "train" in self.tensors:
            self.batch_size = self.tensors["train"][2]
        self._units: Spec | None = None

    def read(self) -> Examples:
        return Examples(self.tensors["train"][0].numpy())

    def test_share(self) -> float:
        return 0.0

    def spec(self) -> Spec:
        """A table without a path, as for any rows that were held in memory."""
        own = {"batch_size": self.batch_size, "validation": 0, "test_fraction": 0}
        return registry.full_spec("datamodules", {"class_path": "table", "init_args": own})

    @property
    def has_training_rows(self) -> bool:
        return "train" in self.tensors

    def require_unchanged(self) -> None:
        if self.has_training_rows:
            super().require_unchanged()

    def serve(self, units: Spec | None) -> None:
        self._units = units

    def fit_encoder(self, examples: Examples) -> ArrayEncoder:
        inputs = self.tensors["train"][0]
        low, high = inputs.min().item(), inputs.max().item()
        fractions = 0 <= low <= high <= 1
        require(
            fractions or self._units or inputs.square().mean() < LARGEST_SCALE**2,
            f"The loader's values run from {low:g} to {high:g}, and they are used as they are. "
            "Scale them to 0..1, standardise them, or name their visible_units.",
        )
        shape = tuple(inputs.squeeze(1).shape[1:])
        shape = shape if len(shape) == 2 else (inputs[0].numel(),)
        return ArrayEncoder.ranged(shape, 1, "bernoulli" if fractions else REAL_UNITS)

    @cached_property
    def _numbers(self) -> Array:
        return self.tensors["train"][1].numpy()

    @cached_property
    def _classes(self) -> list[Any]:
        known = self.stored and self.stored.classes
        return known or list(range(self._numbers.max() + 1))

    def _rows(self, split: str) -> Rows:
        none = torch.empty(0, self.schema.width), torch.empty(0, dtype=torch.long)
        inputs, labels, *_ = self.tensors.get(split, none)
        return Rows(self.schema.split(inputs), labels.clamp(max=len(self.schema.classes)))

    pretrain = cached_property(lambda self: self._rows("train"))
    val = cached_property(lambda self: self._rows("val"))
    test = cached_property(lambda self: self._rows("test"))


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
