"""Rows as cells that are equal or not, so that any kind of column is compared in one way."""

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from rbmlab.data.encoder import Span

BINS = 8
MOST_COLUMNS = 256


class Cells:
    """Each column one-hot: by its category, or by its number's bin among some training rows.

    It takes the columns that vary, or of a wide table those that vary most.
    Blocks have NaN for a missing cell.
    """

    def __init__(self, spans: dict[str, Span], blocks: dict[str, Tensor]) -> None:
        by_unit = {name: block.nan_to_num().var(0, correction=0) for name, block in blocks.items()}
        variance = {
            name: by_unit[block][units].sum().item() for name, (block, units) in spans.items()
        }
        ranked = sorted(spans, key=lambda name: -variance[name])
        ranked = [name for name in ranked if variance[name]] or ranked
        self.spans = [spans[name] for name in ranked[:MOST_COLUMNS]]
        self.edges = [_edges(blocks[name][:, units]) for name, units in self.spans]

    def __len__(self) -> int:
        return len(self.spans)

    def by_column(self, blocks: dict[str, Tensor]) -> list[Tensor]:
        """A missing cell has no unit on."""
        columns = []
        for (name, units), edges in zip(self.spans, self.edges, strict=True):
            values = blocks[name][:, units]
            if edges is not None:
                bins = torch.bucketize(values[:, 0].contiguous(), edges)
                values = one_hot(bins, len(edges) + 1) * values.isfinite()
            columns.append(values.nan_to_num().float())
        return columns

    def __call__(self, blocks: dict[str, Tensor]) -> Tensor:
        return torch.cat(self.by_column(blocks), 1)


def _edges(column: Tensor) -> Tensor | None:
    """Halfway between the values at each quantile and the next. None for a one-hot column."""
    if column.shape[1] > 1:
        return None
    values = column[column.isfinite()].sort().values
    distinct: Tensor = values.unique_consecutive()
    if len(distinct) <= BINS:
        return distinct[:-1].lerp(distinct[1:], 0.5)
    lower = torch.searchsorted(distinct, values[torch.arange(1, BINS) * len(values) // BINS])
    lower = lower.clamp(max=len(distinct) - 2).unique()
    return distinct[lower].lerp(distinct[lower + 1], 0.5)


def independent(columns: list[Tensor], count: int, generator: torch.Generator) -> list[Tensor]:
    """Rows of independent columns: each cell is that of a random row which has one."""
    return [
        column[(column.sum(1) + 1e-9).multinomial(count, replacement=True, generator=generator)]
        for column in columns
    ]
