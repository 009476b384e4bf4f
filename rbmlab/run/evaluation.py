"""Measuring a trained model on validation or test rows, and predicting, on any number of ranks."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeVar

import torch
from pytorch_lightning import LightningModule
from torch import Tensor

from rbmlab.core.ranks import Ranks
from rbmlab.data.module import DataModule
from rbmlab.data.prepare import HeldOut
from rbmlab.data.rows import Rows
from rbmlab.errors import require, require_choice
from rbmlab.evaluation import Metrics
from rbmlab.evaluation.measuring import measure, rows_to_measure
from rbmlab.io.names import as_list
from rbmlab.lightning.steps import ONE_STEP
from rbmlab.model.devices import on_cpu_if_small
from rbmlab.model.model import Model
from rbmlab.run.cluster import together
from rbmlab.run.trainers import (
    instantiate,
    interruptible,
    keeping_torch_flags,
    make_trainer,
    quiet_lightning,
)

T = TypeVar("T")


class _Job(LightningModule):
    """Work that a Trainer starts on every rank, with the model on its device."""

    def __init__(self, model: Model, work: Callable[[], Any]) -> None:
        super().__init__()
        self.machine, self.work = model.machine, work

    def test_step(self, _: int) -> None:
        self.result = self.work()


def _on_every_rank(model: Model, work: Callable[[], T], settings: Mapping[str, Any] | None) -> T:
    """The result of `work`, in float32 whatever the precision of training."""
    fixed = {"precision": "32-true", "inference_mode": False, "fast_dev_run": False}
    with quiet_lightning(), interruptible(), keeping_torch_flags():
        trainer = make_trainer({"logger": False} | instantiate(settings or {}) | fixed)
        job, device = _Job(model, work), model.machine.device
        with together(trainer):
            trainer.test(job, ONE_STEP, verbose=False)
    model.to(device)  # since Lightning leaves it on the CPU
    result: T = job.result
    return result


def evaluate(
    model: Model | Any,
    data: DataModule,
    split: Literal["val", "test"] = "test",
    *,
    trainer: Mapping[str, Any] | None = None,
) -> Metrics:
    """Every metric that applies to a `Model` or a fitted estimator, named as in `metrics.json`.

    `split` is `test` or `val`, and `trainer` holds arguments of Lightning's Trainer.
    """
    model = getattr(model, "model_", model)
    require(isinstance(model, Model), "evaluate takes a model from fit, or a fitted estimator.")
    require_choice("split", split, ["val", "test"])
    data.use(model.config.seed, model.schema)
    return measured(model, data, rows_to_measure(model, data, split), trainer or {})


def measured(
    model: Model, data: DataModule, held_out: HeldOut, trainer: Mapping[str, Any]
) -> Metrics:
    rows, settings = held_out.rows, on_cpu_if_small(trainer, model.machine, data.batch_size)
    loggers = instantiate({"logger": settings.pop("logger", None)})["logger"]
    values = _on_every_rank(model, lambda: measure(model, data, rows), settings)
    metrics = {f"{held_out.part}/{name}": value for name, value in values.items()}
    for logger in as_list(loggers):
        if hasattr(logger, "log_metrics"):
            logger.log_metrics(metrics)
            logger.finalize("success")
    return metrics


def predict_rows(model: Model, rows: Rows, trainer: Mapping[str, Any] | None = None) -> Tensor:
    """Predictions or, if the model makes none, features, in the rows' order."""

    def work() -> Tensor:
        ranks = Ranks.current()
        share = rows if ranks.size == 1 else rows.take(ranks.share(torch.arange(len(rows))))
        return torch.cat(ranks.gather(model.results_of(share).cpu()))

    return _on_every_rank(model, work, trainer)
