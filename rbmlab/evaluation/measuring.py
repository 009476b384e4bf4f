"""What is measured of a model on some rows. Each rank takes its share of the rows."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor
from torchmetrics import Metric

from rbmlab.core.machines.base import side_by_side
from rbmlab.core.ranks import Ranks
from rbmlab.core.rbm import Visible
from rbmlab.data.prepare import Data
from rbmlab.data.rows import Rows
from rbmlab.errors import require
from rbmlab.evaluation import Metrics
from rbmlab.evaluation.likelihood import likelihood_metrics
from rbmlab.evaluation.metrics.heads import HeadMetrics, head_metrics_of
from rbmlab.evaluation.metrics.rows import Activity, RowMean
from rbmlab.evaluation.repeats import report_repeats
from rbmlab.modalities.text.coherence import Coherence, diversity
from rbmlab.modalities.text.encoder import BagOfWordsEncoder
from rbmlab.modalities.text.retrieval import Retrieval
from rbmlab.modalities.text.topics import top_words
from rbmlab.model.model import Model
from rbmlab.warnings import warn

REPORTED = ("reconstruction_error", "sparseness", "mean_activity", "dead_units")
MOST_PAIRS = 10**8
FEWEST_QUERIES = 1000


def shared(model: Model, rows: Rows) -> Iterator[tuple[Tensor, Visible, Rows]]:
    """This rank's rows a chunk at a time, perhaps one empty chunk: numbers, values and rows."""
    device, mine = model.machine.device, Ranks.current().share(torch.arange(len(rows)))
    for numbers, chunk in rows.chunks(mine, model.machine.growth):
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
    for _, values, chunk in shared(model, rows):
        visible, hidden, again = model.machine.reconstruct(layer, values)
        activity.update(hidden, chunk.weights)
        error.update((side_by_side(visible) - side_by_side(again)).square().mean(-1), chunk.weights)
    return {"reconstruction_error": error.compute().item(), **results(activity)}


def head_metrics_for(model: Model) -> HeadMetrics:
    return head_metrics_of(model.schema.head, model.schema.output_names)


def head_metrics(model: Model, rows: Rows) -> Metrics:
    """How well the model predicts, such as its accuracy and loss; nothing if no row has a label."""
    if not (rows.labels >= 0).any():
        return {}
    metric = head_metrics_for(model).to(model.machine.device)
    for _, visible, chunk in shared(model, rows):
        metric.update(model.outputs(visible), chunk.targets, chunk.weights)
    return results(metric)


def rows_to_measure(model: Model, data: Data, split: str) -> Rows:
    """The `val` or `test` rows, preprocessed for the model, with a warning of what may mislead."""
    data.bind(model.config["seed_everything"], model.schema)
    data.prepare_data()
    if split == "val" or data.tests_on_held_out_rows:
        data.require_unchanged()
    rows: Rows = getattr(data, split)
    role = "validation" if split == "val" else split
    cure = "Set data.validation when fitting." if split == "val" else "Give data.test_path."
    require(len(rows), f"There are no {role} rows. {cure}")
    require(rows.weights is None or rows.weights.any(), f"Every {role} row has the weight 0.")
    if model.machine.predicts and not (rows.labels >= 0).any():
        label = model.schema.source.get("label")
        column = f" Check that they have the column {label!r}." if label is not None else ""
        metric = head_metrics_for(model).OVERALL[0]
        warn(f"None of these rows has a label, so there is no {metric}.{column}")
    report_repeats(data, rows, role)
    return rows


def measure(model: Model, data: Data, rows: Rows, *, draws_grey: bool = False) -> Metrics:
    """Every metric that applies to some of the data's rows, where the model now is.

    With `draws_grey`, the likelihood of grey values is that of states drawn from them.
    """
    metrics, names = layer_metrics(model, 0, rows), [*REPORTED]
    if model.machine.predicts:
        metrics, names = (
            metrics | head_metrics(model, rows),
            head_metrics_for(model).reported + names,
        )
    metrics = {name: metrics[name] for name in names if name in metrics}
    settings = model.config["model"]
    if settings["likelihood"]:
        metrics |= likelihood_metrics(
            model, rows, settings["ais_chains"], settings["ais_steps"], draws_grey
        )
    if isinstance(model.schema.encoder, BagOfWordsEncoder):
        metrics |= _of_topics(model, rows)
        if (rows.labels >= 0).any() and data.has_training_rows and len(data.train.labelled):
            metrics |= retrieval(model, data.train, rows)
    return {name: value for name, value in metrics.items() if not math.isnan(value)}


def _of_topics(model: Model, rows: Rows) -> Metrics:
    topics = top_words(model)
    if topics.shape[1] < 2:
        return {}
    metric = Coherence(topics).to(topics.device)
    for _, visible, chunk in shared(model, rows):
        metric.update(visible["words"], chunk.weights)
    return {"coherence": metric.compute().item(), "topic_diversity": diversity(topics)}


def retrieval(model: Model, index: Rows, queries: Rows) -> Metrics:
    """Each query ranks the whole index, so in a large corpus only some rows are queries."""
    queries = queries.labelled.spread(max(FEWEST_QUERIES, MOST_PAIRS // len(index)))
    features = model.apply(model.machine.features, index)
    metric = Retrieval(features, index.labels.to(features.device)).to(features.device)
    for _, visible, chunk in shared(model, queries):
        metric.update(model.machine.features(visible), chunk.labels, chunk.weights)
    return results(metric)
