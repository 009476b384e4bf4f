"""Each call into another library's private parts still does what rbmlab takes it to do."""

import ctypes
import datetime
import multiprocessing
import sys
import time
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor

import pytest
import torch
from pytorch_lightning import LightningModule
from pytorch_lightning.callbacks import ModelCheckpoint
from pytorch_lightning.strategies import DDPStrategy
from sklearn.preprocessing import StandardScaler

from rbmlab import private
from tests.lightning.helpers import trainer


def test_torch():
    values = [torch.ones(2), torch.zeros(1)]
    private.add_to_each(values, [torch.ones(2), torch.ones(1)], alpha=-2)
    assert torch.cat(values).tolist() == [-1, -1, -2]
    assert {type(private.cpu_has_bfloat16()), type(private.cpu_has_avx512())} == {bool}
    if torch.backends.mkldnn.is_available():
        found = private.onednn_linear(torch.ones(1, 3), torch.eye(2, 3), torch.arange(2.0))
        assert found.tolist() == [[1, 2]]


@pytest.mark.skipif(sys.platform != "linux", reason="torch's OpenMP may lack GCC's functions")
def test_a_team_of_torchs_threads():
    team, seen = private.openmp(), []
    number, count, barrier = (ctypes.CFUNCTYPE(ctypes.c_int)(own) for own in team.addresses)

    @ctypes.CFUNCTYPE(None, ctypes.c_void_p)
    def work(argument):
        seen.append(argument)
        barrier()
        seen.append((number(), count()))

    team.run(ctypes.cast(work, ctypes.c_void_p), 7, 3, 0)
    assert seen[:3] == [7] * 3 and sorted(seen[3:]) == [(0, 3), (1, 3), (2, 3)]


def test_scikit_learn():
    rules, post = private.newsgroup_rules(), "From: me\n\nbody\n> quoted\n--\nsigned"
    for part in ("header", "footer", "quoting"):
        post = getattr(rules, f"strip_newsgroup_{part}")(post)
    assert post == "body"


def test_workers_are_killed():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        sleeping = pool.submit(time.sleep, 600)
        private.kill_workers(pool)
        assert isinstance(sleeping.exception(60), BrokenExecutor)


def test_lightnings_strategies_and_callbacks():
    starts = [DDPStrategy(start_method=method) for method in ("popen", "spawn")]
    assert [*map(private.starts_processes_anew, starts)] == [True, False]
    by_steps = ModelCheckpoint(every_n_train_steps=7)
    by_time = ModelCheckpoint(train_time_interval=datetime.timedelta(1))
    assert [*map(private.steps_between_saves, (by_steps, by_time))] == [7, 0]
    assert [*map(private.saves_by_time, (by_steps, by_time))] == [False, True]
    intervals = [trainer(val_check_interval=own) for own in (3, "00:00:00:03")]
    assert [*map(private.validates_by_time, intervals)] == [False, True]


@pytest.mark.filterwarnings("ignore")
def test_the_loaders_that_a_trainer_was_given():
    class Looking(LightningModule):
        def setup(self, stage):
            raise LookupError([private.given_loader(self.trainer, own) for own in ("train", "val")])

        training_step = validation_step = configure_optimizers = lambda *_: None

    with pytest.raises(LookupError, match=r"range\(0, 9\), range\(0, 4\)"):
        trainer().fit(Looking(), range(9), range(4))


def test_the_container_that_set_output_asks_for():
    scalers = StandardScaler(), StandardScaler().set_output(transform="polars")
    assert [*map(private.output_container, scalers)] == ["default", "polars"]
