"""Preprocessed rows, as the model takes them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from scipy.sparse import vstack
from torch import Generator, Tensor

from rbmlab.core.labels import UNLABELLED
from rbmlab.core.random import systematic_resample
from rbmlab.core.rbm import side_by_side
from rbmlab.progress import track

VALUES_AT_ONCE = 2**21


def resample_by_weight(weights: Tensor, generator: Generator) -> Tensor:
    """Resampled row indices, in which each comes as often as its weight says, to within one."""
    order = torch.randperm(len(weights), generator=generator)
    return order[systematic_resample(weights.cpu()[order].log(), len(weights), generator)]


@dataclass
class Rows:
    """Preprocessed blocks with class numbers. A block is a tensor, or a SciPy CSR matrix."""

    blocks: dict[str, Any]
    labels: Tensor
    weights: Tensor | None = None
    """How much each row counts, where they differ. Their mean is 1."""
    observed: dict[str, Tensor] | None = None
    """For each block with missing cells, which of its values are known. The others hold a fill."""
    values: Tensor | None = None
    """In regression, the standardised targets, NaN if missing. `labels` marks rows with any."""
    groups: Tensor | None = None
    """For training rows, a number that is the same for one person's, and for copies."""

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """Rows on the host, end to end."""
        if len(parts) == 1:
            return parts[0]

        def stacked(arrays: list[Any]) -> Any:
            if arrays[0] is None:
                return None
            return torch.cat(arrays) if isinstance(arrays[0], Tensor) else vstack(arrays, "csr")

        def mask(part: Rows, name: str) -> Tensor:
            complete = torch.ones_like(part.blocks[name], dtype=torch.bool)
            return (part.observed or {}).get(name, complete)

        names = parts[0].blocks
        masked = [name for name in names if any(name in (part.observed or ()) for part in parts)]
        return cls(
            {name: stacked([part.blocks[name] for part in parts]) for name in names},
            stacked([part.labels for part in parts]),
            stacked([part.weights for part in parts]),
            {name: stacked([mask(part, name) for part in parts]) for name in masked} or None,
            stacked([part.values for part in parts]),
        )

    def __len__(self) -> int:
        return self.labels.shape[0]

    @property
    def width(self) -> int:
        return sum(block.shape[1] for block in self.blocks.values())

    @property
    def bytes(self) -> int:
        sizes = [b.nbytes if isinstance(b, Tensor) else 8 * b.nnz for b in self.blocks.values()]
        return int(sum(sizes)) + self.labels.nbytes

    @property
    def effective(self) -> float:
        """The number of rows, if the heaviest counts as one."""
        return len(self) if self.weights is None else len(self) / self.weights.max().item()

    def by_class(self, classes: int) -> Tensor:
        """For each class and one more, its rows, their weight and their squared weight: [3, -1]."""
        labels = self.labels.cpu() - UNLABELLED
        weights = torch.ones(len(self)) if self.weights is None else self.weights.cpu()
        powers = weights.double() ** torch.arange(3)[:, None]
        return powers.new_zeros(3, classes + 2).index_add_(1, labels, powers)[:, 1:]

    @property
    def is_dense(self) -> bool:
        return all(map(torch.is_tensor, self.blocks.values()))

    @property
    def extras(self) -> list[str]:
        """Which of the optional parts these rows have."""
        return [n for n in ("weights", "observed", "values") if getattr(self, n) is not None]

    @property
    def targets(self) -> Tensor:
        """What a head is to predict."""
        return self.labels if self.values is None else self.values

    def _map(self, dense: Callable[[Tensor], Tensor], sparse: Callable[[Any], Any]) -> Self:
        return type(self)(
            {k: dense(v) if isinstance(v, Tensor) else sparse(v) for k, v in self.blocks.items()},
            dense(self.labels),
            None if self.weights is None else dense(self.weights),
            self.observed and {name: dense(known) for name, known in self.observed.items()},
            None if self.values is None else dense(self.values),
            None if self.groups is None else dense(self.groups),
        )

    @property
    def labelled(self) -> Self:
        known = self.labels != UNLABELLED
        return self if known.all() else self.take(known.nonzero()[:, 0].cpu())

    def to(self, device: torch.device) -> Self:
        """Move all but the sparse blocks, which are sliced on the host."""
        return self._map(lambda values: values.to(device), lambda block: block)

    def take(self, indices: Tensor) -> Self:
        """The rows that `indices`, a tensor on the host, picks. Sparse blocks stay sparse."""
        on_device = indices.to(self.labels.device, non_blocking=True)
        return self._map(lambda v: v.index_select(0, on_device), lambda v: v[indices.numpy()])

    def spread(self, most: int) -> Self:
        """At most `most` rows, evenly spaced."""
        return self if len(self) <= most else self.take(torch.arange(most) * len(self) // most)

    def dense(self) -> dict[str, Tensor]:
        """Every block as a tensor. Meant for a batch, never a corpus."""
        return {
            name: block
            if isinstance(block, Tensor)
            else torch.from_numpy(block.toarray()).to(self.labels.device, non_blocking=True)
            for name, block in self.blocks.items()
        }

    def with_missing(self) -> dict[str, Tensor]:
        """The dense blocks, with NaN in missing cells."""
        blocks = self.dense()
        return blocks | {k: blocks[k].where(v, torch.nan) for k, v in (self.observed or {}).items()}

    def filled_from(self, blocks: dict[str, Tensor]) -> dict[str, Tensor]:
        """Its blocks that have missing cells, with those cells taken from `blocks`."""
        return {k: self.blocks[k].where(v, blocks[k]) for k, v in (self.observed or {}).items()}

    @property
    def has_missing(self) -> Tensor:
        """Whether each row has a missing cell."""
        complete = [known.all(1) for known in (self.observed or {}).values()]
        return ~torch.stack([torch.ones_like(self.labels, dtype=torch.bool), *complete]).all(0)

    def tensors(self) -> tuple[Tensor, Tensor]:
        """The blocks side by side, and the targets: a batch as other modules take it."""
        return side_by_side(self.dense()), self.targets

    def chunks(
        self, indices: Tensor | None = None, copies: int = 1
    ) -> Iterator[tuple[Tensor, Self]]:
        """The rows, or those in `indices`, in chunks small enough for that many dense copies."""
        indices = torch.arange(len(self)) if indices is None else indices
        size = min(2048, max(1, VALUES_AT_ONCE // (copies * self.width)))
        for chunk in track(indices.split(size)):
            yield chunk, self.take(chunk)
