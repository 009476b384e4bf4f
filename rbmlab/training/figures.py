"""What is measured of a layer and of a classifier. Each rank takes its share of the rows."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torchmetrics import Metric

from rbmlab.core.dbn import side_by_side
from rbmlab.core.draws import seeded
from rbmlab.core.labels import LABEL, hidden_activity
from rbmlab.core.likelihood import log_score, pseudo_likelihood
from rbmlab.core.partition import visible_states
from rbmlab.core.ranks import Ranks
from rbmlab.core.rbm import Visible
from rbmlab.data.rows import Rows
from rbmlab.metrics.rows import Activity, Classification, RowMean
from rbmlab.training.model import Model

Figures = dict[str, float]


def shared(model: Model, rows: Rows) -> Iterator[tuple[Tensor, Visible, Tensor]]:
    """This rank's rows a chunk at a time, perhaps one empty chunk: numbers, values and labels."""
    device = model.dbn.layers[0].bias.device
    for numbers, chunk in rows.chunks(Ranks.current().share(torch.arange(len(rows)))):
        chunk = chunk.to(device)
        yield numbers.to(device), model.dbn.from_data(chunk.dense()), chunk.labels


def results(metric: Metric) -> Figures:
    return {name: value.item() for name, value in metric.compute().items()}


def layer_figures(model: Model, layer: int, rows: Rows) -> Figures:
    """The activity of the RBM at index `layer`, and its mean squared reconstruction error."""
    rbm = model.dbn.layers[layer]
    activity = Activity(rbm.hidden_size, rbm.hidden.bounds(rbm.hidden_size)).to(rbm.bias.device)
    error = RowMean().to(rbm.bias.device)
    for _, values, _ in shared(model, rows):
        visible = model.dbn.input_of(layer, values)
        hidden = hidden_activity(rbm, visible)
        again = rbm.mean_visible(hidden, rbm.draws(visible))
        again.pop(LABEL, None)
        activity.update(hidden)
        error.update((side_by_side(visible) - side_by_side(again)).square().mean(-1))
    return {"reconstruction_error": error.compute().item(), **results(activity)}


def class_figures(model: Model, rows: Rows) -> Figures:
    """The classifier's accuracy and loss; nothing if no row has a label."""
    if not (rows.labels >= 0).any():
        return {}
    metric = Classification(len(model.schema.classes)).to(model.dbn.layers[0].bias.device)
    for _, visible, labels in shared(model, rows):
        metric.update(model.dbn.logits(visible), labels)
    return results(metric)


def binarized(model: Model, rows: Rows) -> Rows:
    """The rows with any binarising by sampling done once, alike on every rank and device."""
    if model.schema.binarize != "sample":
        return rows
    on_host = rows.to(torch.device("cpu"))
    return Rows(model.schema.drawn(on_host.dense(), seeded("binarize")), on_host.labels)


class EnergyMonitor:
    """Cheap signs of likelihood on fixed rows: free energy and, if discrete, pseudo-likelihood."""

    def __init__(self, model: Model, layer: int, rows: Rows) -> None:
        self.model, self.layer, self.rows = model, layer, binarized(model, rows)
        self.states = None
        if layer == 0 and not model.dbn.layers[0].has_draws:
            states = visible_states(model.dbn.layers[0], list(rows.blocks))
            if states is not None and len(states.table) <= 64:
                inside = model.apply(lambda v, _: states.contains(side_by_side(v)), self.rows)
                self.states = states if inside.all() else None

    def figures(self) -> Figures:
        rbm = self.model.dbn.layers[self.layer]
        names = ["free_energy", "pseudo_likelihood"][: 1 if self.states is None else 2]
        mean = RowMean(len(names)).to(rbm.bias.device)
        for numbers, values, _ in shared(self.model, self.rows):
            visible = self.model.dbn.input_of(self.layer, values)
            columns = [-log_score(rbm, visible)]
            if self.states is not None:
                columns.append(pseudo_likelihood(rbm, visible, self.states, numbers))
            mean.update(torch.stack(columns, -1))
        return dict(zip(names, mean.compute().view(-1).tolist(), strict=True))
