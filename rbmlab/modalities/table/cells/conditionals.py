"""The distribution of each variable of a table given any of its others."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse
import torch
from torch import Generator, Tensor

from rbmlab.core.conditionals.network import Layers, Sparse, forward
from rbmlab.core.conditionals.training import HiddenCells, train
from rbmlab.io.examples import Array
from rbmlab.modalities.table.cells.variables import Variable
from rbmlab.modalities.table.relations import Values
from rbmlab.progress import track

BATCH_SIZE, BATCHES_PER_EPOCH, FEWEST_ROWS = 512, 8, 32
"""A small table has smaller batches, down to the last of these."""
EPOCHS, FEWEST_STEPS = 28, 100
FOLDS, HELD_OUT = 5, (400, 1000)
"""A network holds out an eighth of the rows, within those bounds, but never above a fifth. A small
table thus needs several networks to have enough held-out rows for its p-values."""


class Prediction(NamedTuple):
    shares: Array
    """The probability of each bin, if the cell is not empty: [rows, bins]."""
    filled: Array
    """The probability that it is not."""


@dataclass
class Conditionals:
    """The mean of a few networks, each of which was stopped early on rows that it never saw."""

    variables: dict[str, Variable]
    residuals: dict[str, tuple[Variable, list[str]]]
    """Inputs that are not predicted, each with the variables that it is found from."""
    networks: list[list[list[Array]]]

    @cached_property
    def inputs(self) -> dict[str, tuple[Variable, list[str]]]:
        return {name: (each, [name]) for name, each in self.variables.items()} | self.residuals

    @cached_property
    def _blanks(self) -> Array:
        """After each input's features comes a flag, which alone is set if it is unknown."""
        return np.hstack([np.eye(1, v.width + 1, v.width)[0] for v, _ in self.inputs.values()])

    @cached_property
    def _needs(self) -> Array:
        needs = [np.isin([*self.variables], sources) for _, sources in self.inputs.values()]
        return np.repeat(needs, [v.width + 1 for v, _ in self.inputs.values()], 0).T

    @cached_property
    def _owners(self) -> Array:
        return np.arange(len(self.variables)).repeat([*map(len, self.variables.values())])

    @cached_property
    def _log_shares(self) -> Array:
        return np.vstack([np.log(each.shares)[:, None] for each in self.variables.values()])

    @cached_property
    def _layers(self) -> list[Layers]:
        """In float64, so that a row's result does not depend on its place in a batch."""
        return [
            [
                (torch.tensor(weight).double(), torch.tensor(bias).double())
                for weight, bias in layers
            ]
            for layers in self.networks
        ]

    def features(self, values: Values, dtype: type = np.float64) -> Tensor:
        """[rows, features]"""
        rows, start = len(values[next(iter(self.variables))]), 0
        features: Array = np.tile(self._blanks.astype(dtype), (rows, 1))
        for name, (variable, _) in self.inputs.items():
            stop = start + variable.width
            if len(known := np.flatnonzero(np.isfinite(y := values[name]))):
                features[known, start:stop], features[known, stop] = variable.features(y[known]), 0
            start = stop + 1
        return torch.from_numpy(features)

    def hiding(self, features: Tensor, names: Collection[str]) -> Tensor:
        """The features as they would be if those variables were unknown."""
        is_hidden = self._needs[[name in names for name in self.variables]].any(0)
        return torch.from_numpy(np.where(is_hidden, self._blanks, features))

    def predict(
        self, features: Tensor, names: Collection[str], network: int | None = None
    ) -> dict[str, Prediction]:
        """By all networks or by one. It holds for the rows in which a variable is unknown."""
        is_named = np.array([name in names for name in self.variables])
        at = np.flatnonzero(is_named[self._owners])
        sizes, index = np.bincount(self._owners)[is_named], torch.from_numpy(at)
        networks = self._layers if network is None else [self._layers[network]]
        shares, start, predictions = np.zeros((len(at), len(features))), 0, {}
        for *first, (weight, bias) in networks:
            outputs = forward([*first, (weight[index], bias[index])], features.mT)
            odds = outputs.exp_().numpy()
            shares += odds / np.add.reduceat(odds, sizes.cumsum() - sizes).repeat(sizes, 0)
        for (name, variable), is_wanted in zip(self.variables.items(), is_named, strict=True):
            if is_wanted:
                filled = (own := shares[start : start + len(variable.bins)]).sum(0)
                predictions[name] = Prediction((own / filled).T, filled / len(networks))
                start += len(variable)
        return predictions

    def fit(self, values: Values, people: Array, updates: int, generator: Generator) -> list[Array]:
        """Returns the rows that each network did not learn from.

        A table too small to use up the `updates` gets several networks.
        """
        table, count = self._table(values), len(people)
        size = int(np.clip(count // BATCHES_PER_EPOCH, FEWEST_ROWS, BATCH_SIZE))
        steps = min(updates, max(FEWEST_STEPS, EPOCHS * count // size))
        folds = [*_folds(people, updates // steps, generator)]
        for held_out in track(folds, "Learning hidden cells"):
            rows = np.setdiff1d(np.arange(count), held_out if len(held_out) < count else [])
            layers = train(
                table, torch.tensor(rows), torch.tensor(held_out), steps, size, generator
            )
            self.networks.append([[tensor.numpy() for tensor in layer] for layer in layers])
        return folds

    def _table(self, values: Values) -> HiddenCells:
        variables = self.variables.values()
        states = np.column_stack([each.states(values[n]) for n, each in self.variables.items()])
        starts = np.searchsorted(self._owners, np.arange(len(variables)))
        basis = scipy.sparse.block_diag([scipy.sparse.coo_array(v.basis()) for v in variables])
        return HiddenCells(
            self.features(values, np.float32),
            torch.tensor(self._blanks).float(),
            torch.tensor(self._needs).float(),
            torch.from_numpy(np.where(states < 0, -1, states + starts)),
            torch.from_numpy(self._owners),
            torch.tensor(self._log_shares).float(),
            torch.tensor(np.hstack([each.numbers for each in variables])).float(),
            Sparse(
                torch.tensor(basis.row).long(),
                torch.tensor(basis.col).long(),
                torch.tensor(basis.data).float(),
                basis.shape,
            ),
        )


def _folds(people: Array, wanted: int, generator: Generator) -> Iterator[Array]:
    """Disjoint sets of rows, with all of a person's rows in one."""
    distinct, owners = np.unique(people, return_inverse=True)
    places = torch.randperm(len(distinct), generator=generator).numpy()[owners]
    share = min(1 / FOLDS, np.clip(len(people) / 8, *HELD_OUT) / len(people))
    needed = int(np.ceil(HELD_OUT[0] / (share * len(people)) - 1e-9))
    for fold in range(min(FOLDS, max(wanted, needed))):
        if len(rows := np.flatnonzero(places // np.ceil(share * len(distinct)) == fold)):
            yield rows
