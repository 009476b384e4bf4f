"""Cheap signs of likelihood, to follow during training."""

import math

import torch

from rbmlab.core.likelihood.partition import visible_states
from rbmlab.core.likelihood.scores import log_score, pseudo_likelihood
from rbmlab.core.rbm import RBM, side_by_side
from rbmlab.data.rows import Rows
from rbmlab.evaluation import Metrics
from rbmlab.evaluation.measuring import shared
from rbmlab.evaluation.metrics.rows import RowMean
from rbmlab.model.likelihood import binarized
from rbmlab.model.model import Model


class EnergyMonitor:
    """The free energy of fixed rows and, if they are discrete, their pseudo-likelihood."""

    def __init__(self, model: Model, rbm: RBM, layer: int, rows: Rows) -> None:
        self.model, self.rbm, self.layer, self.rows = model, rbm, layer, binarized(model, rows)
        self.states = None
        if layer == 0 and not model.machine.has_draws:
            states = visible_states(rbm, list(rows.blocks))
            if states is not None and len(states.table) <= 64:

                def inside(rows: Rows) -> bool:
                    return bool(
                        model.apply(lambda v, _: states.contains(side_by_side(v)), rows).all()
                    )

                # A few rows usually show grey values, if there are any.
                self.states = states if inside(self.rows.spread(10)) and inside(self.rows) else None

    @property
    def guessing(self) -> float:
        """The pseudo-likelihood under which all states are equally likely."""
        return -math.inf if self.states is None else -math.log(self.states.count)

    def metrics(self) -> Metrics:
        machine, rbm = self.model.machine, self.rbm
        names = ["free_energy", "pseudo_likelihood"][: 1 if self.states is None else 2]
        mean = RowMean(len(names)).to(rbm.bias.device)
        for numbers, values, chunk in shared(self.model, self.rows):
            visible = machine.input_of(self.layer, values)
            columns = [-log_score(rbm, visible)]
            if self.states is not None:
                columns.append(pseudo_likelihood(rbm, visible, self.states, numbers))
            mean.update(torch.stack(columns, -1), chunk.weights)
        return dict(zip(names, mean.compute().view(-1).tolist(), strict=True))
