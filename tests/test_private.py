"""Each call into another library's private parts still does what rbmlab takes it to do."""

import ctypes
import datetime
import multiprocessing
import signal
import sys
import time
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor

import pytest
import torch
from pytorch_lightning import LightningModule
from pytorch_lightning.callbacks import ModelCheckpoint, Timer
from pytorch_lightning.strategies import DDPStrategy
from pytorch_lightning.trainer.states import TrainerFn

from rbmlab import private
from tests.lightning.helpers import trainer


def test_a_trainer_passes_over_a_clusters_checkpoints(monkeypatch):
    monkeypatch.setenv("SLURM_NTASKS", "1")
    torch.save({}, "hpc_ckpt_1.ckpt")
    own = trainer()
    select = own._checkpoint_connector._select_ckpt_path
    assert select(TrainerFn.FITTING, None, True, True).endswith("hpc_ckpt_1.ckpt")
    private.ignore_cluster_checkpoints(own)
    assert own._checkpoint_connector._select_ckpt_path(TrainerFn.FITTING, None, True, True) is None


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
    (timer := Timer()).on_train_start(None, None)
    private.restart_timer(timer, 5)
    assert timer.time_elapsed() == 5


class Steered(LightningModule):
    """Runs one epoch twice, from given positions, on loaders of its own choice."""

    def __init__(self):
        super().__init__()
        self.automatic_optimization, self.seen = False, []

    def configure_optimizers(self):
        return torch.optim.SGD([torch.zeros(1)])

    def setup(self, stage):
        self.given = private.given_loader(self.trainer, "train")
        private.around_epochs(self.trainer, self.drive)

    def drive(self, run_epochs):
        for epoch, step, counts in [(4, 100, range(2, 4)), (0, 200, range(5, 9))]:
            private.set_limits(self.trainer, epoch + 1, -1)
            private.set_position(self.trainer, epoch, step)
            private.replace_loader(self.trainer, "train", counts)
            run_epochs()

    def on_train_start(self):
        private.set_epoch_length(self.trainer, 2)
        self.inside = private.is_fitting(self), signal.getsignal(signal.SIGTERM)

    def training_step(self, count):
        private.count_updates(self.trainer, count)
        self.seen.append((self.current_epoch, self.global_step))


@pytest.mark.filterwarnings("ignore")
def test_lightnings_loops():
    own, module = trainer(), Steered()
    assert not private.is_fitting(module)
    private.leave_signals_alone(own)
    own.fit(module, range(99))
    assert module.given == range(99) and module.inside == (True, signal.getsignal(signal.SIGTERM))
    assert module.seen == [(4, 102), (4, 105), (0, 205), (0, 211)]
    assert "run" not in vars(own.fit_loop)
