"""Measuring a trained model on validation or test rows, and predicting, on any number of ranks."""

import math
from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeVar

import torch
from pytorch_lightning import LightningModule
from torch import Tensor

from rbmlab.core.ranks import Ranks
from rbmlab.data.module import DataModule
from rbmlab.data.repeats import report_repeats
from rbmlab.data.rows import Rows
from rbmlab.data.words import Words
from rbmlab.errors import require
from rbmlab.metrics.coherence import Coherence
from rbmlab.metrics.retrieval import Retrieval
from rbmlab.notices import warn
from rbmlab.training.batches import Steps
from rbmlab.training.figures import Figures, class_figures, layer_figures, results, shared
from rbmlab.training.likelihood import likelihood_figures
from rbmlab.training.model import Model
from rbmlab.training.trainers import (
    instantiate,
    interruptible,
    keeping_torch_flags,
    make_trainer,
    quiet_lightning,
)

T = TypeVar("T")

REPORTED = ("accuracy", "loss", "reconstruction_error", "sparseness", "mean_activity", "dead_units")


class _Job(LightningModule):
    """One piece of work that a Trainer starts on every rank, with the model on its device."""

    def __init__(self, model: Model, work: Callable[[], Any]) -> None:
        super().__init__()
        self.dbn, self.work = model.dbn, work

    def test_step(self, _: str) -> None:
        self.result = self.work()


def on_every_rank(model: Model, work: Callable[[], T], settings: Mapping[str, Any] | None) -> T:
    """The result of `work`, in float32 whatever the precision of training."""
    own = {"precision": "32-true", "inference_mode": False, "fast_dev_run": False}
    with quiet_lightning(), interruptible(), keeping_torch_flags():
        trainer = make_trainer({"logger": False} | instantiate(settings or {}) | own)
        job = _Job(model, work)
        trainer.test(job, Steps(["work"]), verbose=False)
    result: T = job.result
    return result


def evaluate(
    model: Model,
    data: DataModule,
    split: Literal["val", "test"] = "test",
    *,
    trainer: Mapping[str, Any] | None = None,
) -> Figures:
    """Every figure that applies, named as in `metrics.json`."""
    data.bind(model.config["seed_everything"], model.schema)
    data.prepare_data()
    if split == "val" or data.tests_on_held_out_rows:
        data.require_unchanged()
    rows: Rows = getattr(data, split)
    cure = "Set data.validation when fitting." if split == "val" else "Give data.test_path."
    require(len(rows), f"There are no {'validation' if split == 'val' else split} rows. {cure}")
    if model.dbn.classifies and not (rows.labels >= 0).any():
        label = model.schema.source.get("label")
        column = f" Check that they have the column {label!r}." if label is not None else ""
        warn(f"None of these rows has a label, so there is no accuracy.{column}")
    report_repeats(data, rows, "test" if split == "test" else "validation")
    settings = dict(trainer or {})
    loggers = instantiate({"logger": settings.pop("logger", None)})["logger"]
    figures = on_every_rank(model, lambda: measure(model, data, rows), settings)
    figures = {f"{split}/{name}": value for name, value in figures.items() if not math.isnan(value)}
    for logger in loggers if isinstance(loggers, list) else [loggers]:
        if hasattr(logger, "log_metrics"):
            logger.log_metrics(figures)
            logger.finalize("success")
    return figures


def measure(model: Model, data: DataModule, rows: Rows) -> Figures:
    """Every figure that applies to some of the data's rows, where the model now is."""
    figures = layer_figures(model, 0, rows)
    if model.dbn.classifies:
        figures |= class_figures(model, rows)
    figures = {name: figures[name] for name in REPORTED if name in figures}
    settings = model.config["model"]
    if settings["likelihood"]:
        figures |= likelihood_figures(model, rows, settings["ais_chains"], settings["ais_steps"])
    if isinstance(model.schema.encoder, Words):
        figures |= _coherence(model, rows)
        if (rows.labels >= 0).any() and data.has_training_rows and len(data.train.labelled):
            figures |= retrieval(model, data.train, rows)
    return figures


def top_words(model: Model, count: int) -> Tensor:
    """The numbers of each first-layer unit's words, best first: [units, count].

    A unit's own weights show only what it adds to the units that fire with it, which reads as
    noise. So they are blended with those of the units whose fields go with its own, and
    then tilted gently towards common words.
    """
    block = model.dbn.layers[0].blocks["words"]
    rates, weights = block.base_field.softmax(-1), block.weight.detach().mT
    weights = weights - (weights @ rates)[:, None]
    covariance = (weights * rates) @ weights.mT
    scores = covariance @ weights * rates**0.25
    return scores.topk(min(count, block.size)).indices


def _coherence(model: Model, rows: Rows) -> Figures:
    topics = top_words(model, 10)
    if topics.shape[1] < 2:
        return {}
    metric = Coherence(topics).to(topics.device)
    for _, visible, _ in shared(model, rows):
        metric.update(visible["words"])
    return {"coherence": metric.compute().item()}


def retrieval(model: Model, index: Rows, queries: Rows) -> Figures:
    features = model.apply(model.dbn.features, index)
    metric = Retrieval(features, index.labels.to(features.device)).to(features.device)
    for _, visible, labels in shared(model, queries):
        metric.update(model.dbn.features(visible), labels)
    return results(metric)


def predict_rows(model: Model, rows: Rows, trainer: Mapping[str, Any] | None = None) -> Tensor:
    """Class probabilities or, if the model does not classify, features, in the rows' order."""

    def work() -> Tensor:
        ranks = Ranks.current()
        mine = rows if ranks.size == 1 else rows.take(ranks.share(torch.arange(len(rows))))
        outputs = model.probabilities_of(mine) if model.dbn.classifies else model.features_of(mine)
        return torch.cat(ranks.gather(outputs.cpu()))

    return on_every_rank(model, work, trainer)
