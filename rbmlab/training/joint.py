"""The stage that trains all layers of a deep Boltzmann machine together."""

import torch

from rbmlab.core.machines.dbm import DBM
from rbmlab.core.rbm import RBM
from rbmlab.data.rows import Rows
from rbmlab.training import missing_cells
from rbmlab.training.pretraining import LayerStage

SURVEYED_ROWS = 2000
"""From which the layers' mean activities are taken."""


class JointStage(LayerStage):
    """The folded machine is one RBM that faces the data, so it trains as a first layer does."""

    layer = 0

    @torch.no_grad()
    def prepare(self) -> tuple[RBM, Rows]:
        machine = self.model.machine
        assert isinstance(machine, DBM)
        rows = missing_cells.with_own_fill(self.data.to(self.place.device), self.progress.gaps)
        if machine.joint is None:
            return machine.join(machine.from_data(rows.spread(SURVEYED_ROWS).dense())), rows
        return machine.joint, rows
