"""Whether samples lie nearer to training rows than new rows would."""

import torch
from torch import Tensor

from rbmlab.core.random import seeded
from rbmlab.data.privacy import MIN_PEOPLE
from rbmlab.evaluation.cells import Cells, independent

NEAR = 6
"""A row is near another if it differs in at most one of this many cells."""
MOST_QUERIES = 1000
MOST_OF_ONE_ROW = 0.01
"""The share of samples that counts for one training row. Chains that collapse copy nothing."""


class Copying:
    """A training row is as near to the other people's rows as a new row would be.

    So it needs no held-out rows. Independent columns, which know no row, are a second baseline.
    Rows are compared in the cells that both have, and samples lose those that a training row lacks.
    """

    def __init__(self, cells: Cells, blocks: dict[str, Tensor], groups: Tensor | None) -> None:
        columns = cells.by_column(blocks)
        self.cells, self.train = cells, torch.cat(columns, 1)
        self.known = torch.stack([column.sum(1) for column in columns], 1)
        self.widths = torch.tensor([column.shape[1] for column in columns])
        groups = torch.arange(len(self.train)) if groups is None else groups
        queries = torch.arange(0, len(groups), 1 + len(groups) // MOST_QUERIES)
        self.train_rates = self._rates(
            self.train[queries], queries, groups[queries, None] == groups
        )
        self.people = len(groups[queries].unique())
        shuffled = torch.cat(independent(columns, MOST_QUERIES, seeded("copies")), 1)
        self.independent_rates = self._rates(shuffled)

    def _rates(
        self, rows: Tensor, missing_like: Tensor | None = None, same_person: Tensor | None = None
    ) -> Tensor:
        """By distance, the share of rows near a training row, and near only a few: [2, -1].

        Each row lacks the cells that the training row with its number in `missing_like` lacks.
        """
        if missing_like is None:
            missing_like = torch.randint(len(self.known), [len(rows)], generator=seeded("gaps"))
        known = self.known[missing_like]
        shared = known @ self.known.mT
        distances = shared - (rows * known.repeat_interleave(self.widths, 1)) @ self.train.mT
        distances[shared < len(self.cells) / 2] = torch.inf
        if same_person is not None:
            # Equal rows count as one person's, but where rows crowd they are equal by chance.
            is_crowded = ((distances <= 1) & ~same_person).sum(1, keepdim=True) >= MIN_PEOPLE
            distances.masked_fill_(same_person & ~(is_crowded & (distances == 0)), torch.inf)
            distances[torch.arange(len(rows)), missing_like] = torch.inf
        nearest, neighbours = distances.topk(min(MIN_PEOPLE, len(self.train)), largest=False)
        radii = torch.arange(len(self.cells) // NEAR + 1)[:, None]
        near = nearest[:, 0] <= radii
        alone = (near & (nearest[:, -1] > radii)).float()
        by_row = alone.new_zeros(len(radii), len(self.train)).index_add_(1, neighbours[:, 0], alone)
        most = len(rows) * max(MOST_OF_ONE_ROW, 1 / len(self.train))
        return torch.stack([near.sum(1), by_row.clamp(max=most).sum(1)]) / len(rows)

    def shares(self, samples: dict[str, Tensor]) -> Tensor:
        """By distance, the share of samples near a training row, and that of training rows."""
        return torch.stack([self._rates(self.cells(samples))[0], self.train_rates[0]])

    def _held_out_rates(self, rows: Tensor, held_out: dict[str, Tensor]) -> Tensor:
        """By distance, the share that would be near a few unseen rows, with its noise.

        It is for as many of those as there are training rows.
        """
        others, radii = self.cells(held_out), torch.arange(len(self.cells) // NEAR + 1)[:, None]
        nearest = (len(self.cells) - rows @ others.mT).amin(1)
        fifth = (len(self.cells) - rows @ self.train.mT).kthvalue(min(MIN_PEOPLE, len(self.train)))
        hits = ((nearest <= radii) & (fifth.values > radii)).sum(1).float()
        return (hits + 2 * hits.sqrt()) / len(rows) * len(self.train) / len(others)

    def excess(
        self, samples: dict[str, Tensor], *, strict: bool, held_out: dict[str, Tensor] | None = None
    ) -> float:
        """The share of samples that are near a few rows, beyond chance and its noise.

        If `strict`, chance at the largest distance is rather taken too low than too high.
        What lies as near to any `held_out` rows is chance too. That tells where columns exclude
        each other, so that real rows never differ in one cell alone.
        """
        rows, pairs, deviations = self.cells(samples), self.people / 2, 1 if strict else 3
        noise = (self.train_rates * (1 - self.train_rates) / pairs).sqrt()
        chance = self.train_rates + deviations * noise + 1 / pairs
        if strict:
            chance[:, -1] = self.train_rates[:, -1] - noise[:, -1] / 2
        if held_out is not None:
            chance[1] = chance[1].maximum(self._held_out_rates(rows, held_out))
        chance = chance.maximum(self.independent_rates).clamp(max=1)
        chance += deviations * (chance * (1 - chance) / len(rows)).sqrt()
        return (self._rates(rows) - chance).amin(0).max().item()
