"""The stage that trains the unrolled layers and a head by backpropagation."""

from functools import cached_property
from typing import Any

import torch
from torch import Generator, Tensor, nn

from rbmlab.backends.base import Work
from rbmlab.config.finetuning import FinetuningConfig
from rbmlab.core.labels import UNLABELLED
from rbmlab.core.objectives.gradient import Batch
from rbmlab.core.random import seeded
from rbmlab.core.rbm import Chains, side_by_side
from rbmlab.core.supervised.backpropagation import (
    AutogradBackpropagation,
    Backpropagation,
    Prior,
    adversarial_distance,
)
from rbmlab.core.supervised.network import add_pieces, is_plain, rectify, weights_of
from rbmlab.core.supervised.piecewise import MOST_AUTO_PIECES, MOST_PIECES, SURVEYED_ROWS, Pieces
from rbmlab.core.supervised.trend import fit_trend
from rbmlab.data.batches import BatchSource
from rbmlab.data.privacy import microaggregated
from rbmlab.data.rows import Rows
from rbmlab.data.streams.spill import LABELLED
from rbmlab.data.streams.windows import Windows
from rbmlab.evaluation import Metrics
from rbmlab.evaluation.measuring import head_metrics
from rbmlab.evaluation.metrics.heads import ERRORS, OUTPUT_SEPARATOR
from rbmlab.training.stage import MONITORED_ROWS, Stage
from rbmlab.training.supervision import USUAL, Weighting, usual_metric

TREND_ROWS, MARGIN_ROWS = 50, 2000


class TuningStage(Stage):
    loss_name = "loss"
    settings: FinetuningConfig
    part: nn.Sequential
    _is_new = False

    @cached_property
    def data(self) -> Rows:
        return self.task.pretrain if self._uses_unlabelled else self._labelled

    @cached_property
    def _uses_unlabelled(self) -> bool:
        """Whether rows without a label take part."""
        wanted = self.settings.self_training or self.settings.adversarial
        return bool(wanted and (self.task.pretrain.labels == UNLABELLED).any())

    @cached_property
    def _labelled(self) -> Rows:
        return self._weighting(self.task.train.labelled.to(self.place.device))

    @cached_property
    def _weighting(self) -> Weighting:
        task, schema = self.task, self.model.schema
        sums = task.spill.by_class if task.spill else task.train.by_class(len(schema.classes))
        return Weighting(sums, schema, self.settings.class_weight)

    @cached_property
    def source(self) -> BatchSource:
        return self.new_source(labelled=not self._uses_unlabelled)

    def prepare_streamed(self, rows: Rows, epoch: int, position: int) -> Rows:
        rows = super().prepare_streamed(rows, epoch, position)
        return rows if self._uses_unlabelled else self._weighting(rows)

    def prepare(self) -> tuple[nn.Sequential, Rows]:
        machine = self.model.machine
        self._batches_made = self.progress.updates
        self._is_new = machine.network is None
        if targets := self.model.schema.targets:
            targets.trend = None
        if machine.network is None:
            machine.network = self._new_network()
            if self.settings.rectified:
                rectify(machine.network)
            if pieces := self._piecewise():
                add_pieces(machine.network, pieces)
        return machine.network, self.data.to(self.place.device)

    def _new_network(self) -> nn.Sequential:
        return self.model.machine.new_network(self.model.schema.head.size, self.task.seed)

    def _piecewise(self) -> Pieces | None:
        rows, encoder = self.task.train.labelled, self.model.schema.encoder
        if not self.settings.pieces or not rows.is_dense or encoder.picture_shape:
            return None
        rows = rows.spread(SURVEYED_ROWS).to(self.place.device)
        blocks = (
            rows.with_missing() if self.model.schema.conventions.knots_skip_gaps else rows.dense()
        )
        values = side_by_side(self.model.machine.from_data(blocks)).cpu()
        # A missing cell's usual fill would be a third value, which makes a flag look like a number.
        values = values.where(values.isfinite(), values.nanmedian(0).values.nan_to_num())
        groups = None if rows.groups is None else rows.groups.cpu().numpy()
        for column in values.mT if self.task.private else ():  # the knots are stored
            if ((column != 0) & (column.abs() != 1)).any():
                column.copy_(torch.from_numpy(microaggregated(column.numpy(), groups)))
        if self.settings.pieces != "auto":
            return Pieces.fit(values, self.settings.pieces)
        targets = self.model.schema.head.soft_targets(rows.targets).cpu()
        return Pieces.fit(
            values, MOST_AUTO_PIECES, targets.float(), trends=bool(self.model.schema.targets)
        )

    @cached_property
    def objective(self) -> Backpropagation:
        settings = self.settings
        kind = Backpropagation if is_plain(self.part) else AutogradBackpropagation
        return kind(
            self.part,
            self.model.schema.head.for_training(self._labelled.targets, settings.label_smoothing),
            dropout=settings.dropout,
            input_dropout=settings.input_dropout,
            frozen_layers=settings.frozen_layers,
            dtype=self.place.dtype,
            ranks=self.place.ranks,
            adversarial=self._adversarial(),
            prior=self._prior(),
        )

    def _adversarial(self) -> float:
        if not isinstance(given := self.settings.adversarial, str):
            return given
        rows = self.task.train.labelled.spread(MARGIN_ROWS).to(self.place.device)
        values = side_by_side(self.model.machine.from_data(rows.dense()))
        return adversarial_distance(values, rows.labels)

    def _prior(self) -> Prior | None:
        """Centred on the network that pretraining gave. Unequal weights make for fewer rows."""
        if not self.settings.prior:
            return None
        first = self._new_network()
        means = [
            nn.functional.pad(old.detach(), (0, new.shape[-1] - old.shape[-1]))
            for old, new in zip(weights_of(first), weights_of(self.part), strict=True)
        ]
        return Prior(means, self.settings.prior / self._weighting.count)

    @property
    def is_capturable(self) -> bool:
        return super().is_capturable and not self._uses_unlabelled and is_plain(self.part)

    @property
    def work(self) -> Work:
        return super().work._replace(has_unlabelled=self._uses_unlabelled)

    def batch(self, rows: Rows, size: int, generator: Generator | None = None) -> Batch:
        batch = self._plain_batch(rows, size)
        return (
            self._with_labelled(batch, rows.labels == UNLABELLED)
            if self._uses_unlabelled
            else batch
        )

    def _plain_batch(self, rows: Rows, size: int) -> Batch:
        return Batch(self.model.machine.from_data(rows.dense()), size, rows.targets, rows.weights)

    def _with_labelled(self, batch: Batch, unlabelled: Tensor) -> Batch:
        """Rows that may lack a label, and labelled ones that count as much as a whole batch."""
        settings, weight = self.settings, self.settings.self_training or 1.0
        if not settings.adversarial:  # early pseudo-labels are poor, so they count little at first
            epochs = settings.epochs_for(len(self.source))
            weight *= min(1, 2 * self.progress.epoch / max(1, epochs))
        rows, count = self._some_labelled(batch.size)
        labelled = self._plain_batch(rows, count)
        assert batch.targets is not None and labelled.targets is not None
        known = unlabelled.new_zeros(len(labelled.targets))
        weights = [
            weight * unlabelled * (1.0 if batch.weights is None else batch.weights),
            batch.size / count * ~known * (1.0 if labelled.weights is None else labelled.weights),
        ]
        blocks = batch.visible.items()
        return Batch(
            {name: torch.cat([values, labelled.visible[name]]) for name, values in blocks},
            batch.size,
            torch.cat([batch.targets, labelled.targets]),
            torch.cat(weights),
            torch.cat([unlabelled, known]),
        )

    def _some_labelled(self, size: int) -> tuple[Rows, int]:
        """This rank's part of the next labelled rows, and their number over all ranks."""
        made = self._batches_made
        self._batches_made += 1
        if windows := self._labelled_windows:
            epoch, number = divmod(made, windows.count)
            rows = windows.rows(epoch, number, number + 1).to(self.place.device)
            return self._weighting(rows), windows.size(number)
        count, generator = min(size, len(self._labelled)), seeded(self.task.seed, "labelled", made)
        numbers = torch.randint(len(self._labelled), (count,), generator=generator)
        return self._labelled.take(self.place.ranks.share(numbers)), count

    @cached_property
    def _labelled_windows(self) -> Windows | None:
        task = self.task
        return Windows(task.spill, LABELLED, task.batch_size, task.seed) if task.spill else None

    @cached_property
    def _monitored(self) -> dict[str, Rows]:
        val = self.task.val.labelled.to(self.place.device)
        train = self.task.train.labelled.spread(MONITORED_ROWS)  # without the classes' weights
        return {"train": train.to(self.place.device), "val": val}

    def measure(self, chains: Chains) -> Metrics:
        metrics = {
            f"{split}/{name}": value
            for split, rows in self._monitored.items()
            for name, value in head_metrics(self.model, rows).items()
        }
        self.keep_if_best(metrics)
        kept = f"/{self._kept_metric}"  # the only metric of a single class or target that is logged
        return {
            key: value
            for key, value in metrics.items()
            if OUTPUT_SEPARATOR not in key or key.endswith(kept)
        }

    @cached_property
    def _kept_metric(self) -> str:
        keep, class_weight = self.settings.keep, self.settings.class_weight
        return usual_metric(self.model.schema, class_weight) if keep == USUAL else keep

    def loss(self, rows: Rows) -> Tensor:
        machine, rows = self.model.machine, rows.labelled
        outputs = machine.outputs(machine.from_data(rows.dense()))
        return self.objective.head.losses(outputs, rows.targets).mean()

    def keep_if_best(self, metrics: dict[str, Any]) -> None:
        """Keep the weights of the best epoch so far: in a stack, for each model apart."""
        if "val/loss" not in metrics or (keep := self._kept_metric) == "last":
            return
        names = dict.fromkeys([keep, "loss"])  # the loss breaks ties
        signed = [metrics[f"val/{name}"] * (-1 if name.startswith(ERRORS) else 1) for name in names]
        score = torch.stack([torch.as_tensor(value, dtype=torch.float64) for value in signed], -1)
        score = score.nan_to_num(-1e300).cpu()
        epoch = torch.full(score.shape[:-1], self.progress.epoch + 1)
        weights = {name: value.detach().clone() for name, value in self.part.named_parameters()}
        if best := self.progress.stage_state:
            best_score = score.new_tensor(best["score"])
            gain = score - best_score
            better = (gain[..., 0] > 0) | ((gain[..., 0] == 0) & (gain[..., -1] > 0))
            score = _where(better, score, best_score)
            epoch = _where(better, epoch, epoch.new_tensor(best["epoch"]))
            for name, value in weights.items():
                weights[name] = _where(better, value, best["weights"][name])
        self.progress.stage_state = {
            "score": score.tolist(),
            "epoch": epoch.tolist(),
            "weights": weights,
        }

    def finish(self) -> None:
        self.part.load_state_dict(self.progress.stage_state.get("weights", {}), strict=False)
        if self._is_new and not self.progress.updates:  # capped at nothing
            self.model.machine.network = None
        elif targets := self.model.schema.targets:
            targets.trend = self._trend()

    @torch.no_grad()
    def _trend(self) -> tuple[Tensor, Tensor] | None:
        """The limits and the slope of each column of numbers, unless they are very many."""
        machine, encoder = self.model.machine, self.model.schema.encoder
        rows = self._labelled.spread(TREND_ROWS).to(self.place.device).dense()
        known, unbounded = encoder.ends(), torch.tensor([[-torch.inf], [torch.inf]])
        ends = {
            name: known.get(name, unbounded.expand(2, values.shape[1])).to(self.place.device)
            for name, values in rows.items()
        }
        limits = side_by_side(machine.from_data(ends))
        if encoder.picture_shape or limits[0].isfinite().sum() > MOST_PIECES:
            return None
        slopes = fit_trend(self.part, side_by_side(machine.from_data(rows)), limits)
        return limits.cpu(), slopes.cpu()


def _where(better: Tensor, new: Tensor, old: Tensor) -> Tensor:
    better = better.view(better.shape + (1,) * (new.ndim - better.ndim))
    return new.where(better.to(new.device), old.to(new.device))
