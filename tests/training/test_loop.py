"""The loop on its own, with no Lightning around it."""

from dataclasses import replace
from itertools import chain

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rbmlab.config.config import Config
from rbmlab.config.merging import merge
from rbmlab.core.ranks import Ranks
from rbmlab.data.batches import BatchSource
from rbmlab.data.rows import Rows
from rbmlab.training.loop import Loop, stage_of
from rbmlab.training.preparation import start_model
from rbmlab.training.progress import Progress
from rbmlab.training.stage import Place, Task
from tests.helpers import repeatable
from tests.lightning.helpers import assert_same_model, digits, finetuning, pretraining, run

pytestmark = pytest.mark.filterwarnings("ignore::rbmlab.RbmlabWarning")


def new_task(**changes):
    data = digits()
    config = Config(data.spec(), pretraining().config, finetuning().config)
    config = Config.parse(merge(config.plain(), changes))
    return Task.of(*start_model(config, data, Ranks()), Place())


def loop_of(task, stage):
    return Loop(stage_of(task, Progress(stage)))


def test_the_loop_alone_gives_the_model_of_a_run():
    task = new_task()
    for name in task.model.config.stages:
        (loop := loop_of(task, name)).validate_every(1)
        while not loop.done:
            loop.run()
        loop.stage.finish()
    assert_same_model(task.model, run())


@repeatable(40)
@given(st.integers(1, 40), st.integers(1, 12), st.integers(1, 4), st.integers(0, 5))
def test_an_epoch_has_each_row_once_with_its_target_weight_and_gaps(count, size, ranks, cut):
    numbers = torch.arange(count)
    rows = Rows({"v": numbers[:, None]}, numbers, numbers / 2, {"v": numbers[:, None] % 3 == 0})
    found = []
    for rank in range(ranks):
        source = BatchSource(rows, size, 0, "stage", Ranks(rank, ranks), lambda *batch: batch)
        for own, whole in chain(source.batches(2, 0, cut), source.batches(2, cut, len(source))):
            assert len(own) <= whole <= size
            assert own.blocks["v"][:, 0].tolist() == own.labels.tolist()
            assert (2 * own.weights).tolist() == own.labels.tolist()
            assert torch.equal(own.observed["v"], own.blocks["v"] % 3 == 0)
            found += own.labels.tolist()
    assert sorted(found) == numbers.tolist()


@pytest.mark.parametrize("self_training", [0, 1])
def test_rows_of_no_weight_teach_fine_tuning_nothing(self_training):
    def tuned(labels_of):
        task = new_task(**{"finetune.self_training": self_training})
        rows, counted = task.train, torch.arange(len(task.train)) % 2 == 0
        labels = rows.labels.where(counted, labels_of(rows.labels))
        rows = Rows(rows.blocks, labels, counted.float())
        both = replace(task, pretrain=rows, train=rows)
        Loop(stage_of(both, Progress("finetune", epoch=1))).advance(3)
        assert task.model.machine.network[-1].bias.any()
        return task.model

    assert_same_model(tuned(lambda labels: labels), tuned(lambda labels: 9 - labels))


def test_pretraining_meets_each_row_as_often_as_its_weight_says():
    task = new_task()
    weights = torch.tensor([0, 0.5, 2.5])[torch.arange(len(task.pretrain)) % 3]
    loop = loop_of(replace(task, pretrain=replace(task.pretrain, weights=weights)), "layer1")
    epochs = [loop.stage.source.batches(epoch, 0, 1).order for epoch in range(40)]
    counts = torch.stack([own.bincount(minlength=len(weights)) for own in epochs])
    assert (counts - weights).abs().max() <= 1 and not counts[:, ::3].any()
    assert (counts.float().mean(0) - weights).abs().mean() < 0.06


@pytest.mark.parametrize("cut", [1, 4, 100])
def test_a_shaped_rate_falls_within_a_long_epoch(cut, monkeypatch):
    monkeypatch.setattr("rbmlab.training.loop.UPDATES_PER_RATE", 3)
    task = new_task(model={"schedule": "linear", "epochs": 2, "lr": 0.4})
    task = replace(task, batch_size=-(-len(task.train) // 6))
    loop, rates = loop_of(task, "layer1"), []
    loop.update.before_step = lambda: rates.append(loop.optimizer.param_groups[0]["lr"])
    while not loop.done:
        while loop.left:
            loop.advance(min(cut, loop.left))
        loop.end_epoch()
    assert rates == pytest.approx([rate for rate in (0.4, 0.3, 0.2, 0.1) for _ in range(3)])
