"""What is measured of a model on some rows. Each rank takes its share of the rows."""

import logging
import math
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor
from torchmetrics import Metric

from rbmlab.core.likelihood.partition import visible_states
from rbmlab.core.likelihood.scores import log_score, pseudo_likelihood
from rbmlab.core.ranks import Ranks
from rbmlab.core.rbm import RBM, Visible, side_by_side
from rbmlab.core.semirestricted import SemiRestricted
from rbmlab.core.supervised.heads import Quantities
from rbmlab.data.prepare import Dataset, HeldOut, Part, dataset_of, held_out, prepare
from rbmlab.data.rows import Rows
from rbmlab.data.schema import Schema
from rbmlab.data.splits import digests
from rbmlab.errors import RbmlabError, counted, require
from rbmlab.evaluation import Metrics
from rbmlab.evaluation.metrics.heads import Classification, HeadMetrics, Regression
from rbmlab.evaluation.metrics.rows import Activity, RowMean
from rbmlab.io.examples import Array
from rbmlab.model.likelihood import binarized, likelihood_metrics
from rbmlab.model.mixing import is_timed, measure_mixing
from rbmlab.model.model import Model
from rbmlab.warnings import warn, withheld

if TYPE_CHECKING:
    from rbmlab.data.module import DataModule

MANY_REPEATS = 0.05
"""Repeats above this share of the rows, and one more, get a warning. Fewer are only counted."""
REPORTED = ("reconstruction_error", "sparseness", "mean_activity", "dead_units")


def rank_chunks(model: Model, rows: Rows) -> Iterator[tuple[Tensor, Visible, Rows]]:
    """This rank's rows a chunk at a time, perhaps one empty chunk: numbers, values and rows."""
    device, share = model.machine.device, Ranks.current().share(torch.arange(len(rows)))
    for numbers, chunk in rows.chunks(share, model.machine.growth):
        chunk = chunk.to(device)
        yield numbers.to(device), model.machine.from_data(chunk.dense()), chunk


def results(metric: Metric) -> Metrics:
    return {name: value.item() for name, value in metric.compute().items()}


def layer_metrics(model: Model, layer: int, rows: Rows) -> Metrics:
    """The activity of the RBM at index `layer`, and its mean squared reconstruction error."""
    rbm = model.machine.layers[layer]
    size, device = rbm.hidden_size, model.machine.device
    activity = Activity(size, rbm.hidden.bounds(size), rbm.positions).to(device)
    error = RowMean().to(device)
    for _, values, chunk in rank_chunks(model, rows):
        visible, hidden, again = model.machine.reconstruct(layer, values)
        if size:
            activity.update(hidden, chunk.weights)
        error.update((side_by_side(visible) - side_by_side(again)).square().mean(-1), chunk.weights)
    return {"reconstruction_error": error.compute().item(), **(results(activity) if size else {})}


class EnergyMonitor:
    """The free energy of fixed rows and, if they are discrete, their pseudo-likelihood."""

    def __init__(self, model: Model, rbm: RBM, layer: int, rows: Rows) -> None:
        self.model, self.rbm, self.layer, self.rows = model, rbm, layer, binarized(model, rows)
        has_states = layer == 0 and not model.machine.has_draws
        states = visible_states(rbm, list(rows.blocks)) if has_states else None

        def are_states(rows: Rows) -> bool:
            assert states is not None
            return bool(model.apply(lambda v, _: states.contains(side_by_side(v)), rows).all())

        self.states = None
        if isinstance(rbm, SemiRestricted):  # which takes any blend
            self.states = states
        # A few rows usually show grey values, if there are any.
        elif states is not None and len(states.table) <= 64 and are_states(self.rows.spread(10)):
            self.states = states if are_states(self.rows) else None

    @property
    def uniform_pseudo_likelihood(self) -> float:
        """The pseudo-likelihood under which all states are equally likely."""
        return -math.inf if self.states is None else -math.log(self.states.count)

    def metrics(self) -> Metrics:
        machine, rbm = self.model.machine, self.rbm
        names = ["free_energy"] if self.states is None else ["free_energy", "pseudo_likelihood"]
        mean = RowMean(len(names)).to(rbm.bias.device)
        for numbers, values, chunk in rank_chunks(self.model, self.rows):
            visible = machine.input_of(self.layer, values)
            columns = [-log_score(rbm, visible)]
            if self.states is not None:
                columns.append(pseudo_likelihood(rbm, visible, self.states, numbers))
            mean.update(torch.stack(columns, -1), chunk.weights)
        return dict(zip(names, mean.compute().view(-1).tolist(), strict=True))


def head_metrics_for(model: Model) -> HeadMetrics:
    head, names = model.schema.head, model.schema.output_names
    return Regression(head, names) if isinstance(head, Quantities) else Classification(head, names)


def head_metrics(model: Model, rows: Rows) -> Metrics:
    """How well the model predicts, such as its accuracy and loss; nothing if no row has a label."""
    if not (rows.labels >= 0).any():
        return {}
    metric = head_metrics_for(model).to(model.machine.device)
    for _, visible, chunk in rank_chunks(model, rows):
        metric.update(model.outputs(visible), chunk.targets, chunk.weights)
    return results(metric)


def rows_to_measure(model: Model, data: "DataModule", part: Part) -> HeldOut:
    """The `val` or `test` rows, preprocessed for the model, with a warning of what may mislead."""
    split = held_out(data, model.config.seed, model.schema, part)
    rows, role = split.rows, split.role
    cure = "Set data.validation when fitting." if part == "val" else "Give data.test_path."
    require(len(rows), f"There are no {role} rows. {cure}")
    require(rows.weights is None or rows.weights.any(), f"Every {role} row has the weight 0.")
    if model.machine.predicts and not (rows.labels >= 0).any():
        label = model.schema.source.label
        column = f" Check that they have the column {label!r}." if label is not None else ""
        metric = head_metrics_for(model).OVERALL[0]
        warn(f"None of these rows has a label, so there is no {metric}.{column}")
    report_repeats(data, model.config.seed, model.schema, split)
    return split


def _training_rows(data: "DataModule", seed: int, schema: Schema) -> Rows | None:
    """None if the model was fitted in memory."""
    with withheld():
        return prepare(data, seed, schema).train if data.has_training_rows else None


def _recur_by_chance(row_digests: Array, schema: Schema, dataset: Dataset) -> bool:
    """Whether binary training rows often repeat each other, and were taken for no copies."""
    two_valued = schema.encoder.two_valued()
    is_binary = all(all(two_valued.get(name, [False])) for name in schema.encoder.blocks())
    repeated = 1 - len(np.unique(row_digests)) / len(row_digests)
    return is_binary and not dataset.has_copies and repeated > MANY_REPEATS


def report_repeats(data: "DataModule", seed: int, schema: Schema, split: HeldOut) -> None:
    """Count the rows that training also saw, unless its split kept copies together."""
    rows, repeats = split.rows, 0
    is_kept_apart = split.from_training_source and schema.conventions.finds_people
    if data.is_standard or schema.encoder.is_binned or is_kept_apart:  # binned rows are often alike
        return
    with suppress(RbmlabError, OSError):  # the training file may have gone
        train = _training_rows(data, seed, schema)
        if train and not _recur_by_chance(seen := digests(train), schema, dataset_of(data, schema)):
            repeats = int(np.isin(digests(rows), seen).sum())
    count = f"{repeats:,} of the {counted(len(rows), f'{split.role} row')}"
    count += f" {'repeats' if repeats == 1 else 'repeat'} a training row"
    if repeats > 1 + MANY_REPEATS * len(rows):
        warn(
            f"{count}, so figures on them may be too good. If they are copies, and not just alike "
            "in what the model sees, remove them."
        )
    elif repeats:
        logging.getLogger("rbmlab").info("%s.", count)


def measure(model: Model, data: "DataModule", rows: Rows, *, draws_grey: bool = False) -> Metrics:
    """Every metric that applies to some of the data's rows, where the model now is.

    With `draws_grey`, the likelihood of grey values is that of states drawn from them.
    """
    metrics = layer_metrics(model, 0, rows) if model.machine.layers else {}
    names = [*REPORTED]
    if model.machine.predicts:
        metrics |= head_metrics(model, rows)
        names = head_metrics_for(model).reported + names
    metrics = {name: metrics[name] for name in names if name in metrics}
    if (settings := model.config.model).likelihood:
        chains, steps = settings.ais_chains, settings.ais_steps
        cautious = settings.likelihood == "cautious"
        metrics |= likelihood_metrics(model, rows, chains, steps, draws_grey, cautious=cautious)
        if is_timed(model):
            mixing = measure_mixing(model)
            metrics |= {"chain_steps": mixing.steps, "chain_memory": mixing.memory}
    train = partial(_training_rows, data, model.config.seed, model.schema)
    metrics |= model.schema.encoder.metrics(model, rows, metrics, train)
    return {name: value for name, value in metrics.items() if not math.isnan(value)}
