"""Caps, time limits and signals leave nothing untrained in silence, and nothing mislabelled."""

import os
import signal
import time
import warnings
from pathlib import Path

import pytest
import torch
from pytorch_lightning.callbacks import EarlyStopping, LambdaCallback, ModelCheckpoint

import rbmlab
from rbmlab import RbmlabWarning
from tests.helpers import finish, start
from tests.lightning.helpers import (
    BATCHES,
    QUIET,
    assert_same_model,
    digits,
    finetuning,
    fitted,
    pretraining,
    run,
    trainer,
)

pytestmark = pytest.mark.filterwarnings("ignore::rbmlab.RbmlabWarning")

ERROR = "val/reconstruction_error"


def impatient(patience):
    """No epoch is good enough for it."""
    return EarlyStopping(f"layer1/{ERROR}", min_delta=1e6, patience=patience)


def test_a_trainer_that_is_at_its_cap_says_what_it_leaves_untrained():
    used, layers = trainer(max_epochs=3), pretraining(hidden_sizes=[10])
    used.fit(layers, digits())
    with pytest.warns(RbmlabWarning, match="finetune untrained. max_epochs"):
        used.fit(tuning := finetuning().on(layers.model), digits())
    assert_same_model(fitted(tuning), fitted(finetuning().on(layers.model)))


def test_a_cap_that_earlier_stages_have_mostly_used_says_so():
    with pytest.warns(RbmlabWarning, match="layer2 got only 1 of 3 epochs"):
        fitted(pretraining(), max_epochs=4)
    with warnings.catch_warnings(record=True, action="always") as given:
        fitted(pretraining(hidden_sizes=[10]), max_epochs=2)
    assert not [warning for warning in given if "max_epochs" in str(warning.message)]


@pytest.mark.parametrize("cap", ["max_epochs", "max_steps"])
def test_a_cap_of_zero_says_so(cap):
    with pytest.warns(RbmlabWarning, match="layer1, layer2 untrained"):
        fitted(pretraining(), **{cap: 0})
    with pytest.warns(RbmlabWarning, match="leaves layer1 untrained"):
        rbmlab.fit(pretraining(), digits(), trainer=QUIET | {cap: 0})


def test_resuming_at_the_cap_warns_and_so_does_opening_what_it_saves():
    fitted(pretraining(), ModelCheckpoint(".", "first"), max_epochs=3)
    with pytest.warns(RbmlabWarning, match="layer2 untrained"):
        again = fitted(pretraining(), ckpt_path="first.ckpt", max_epochs=3)
    again.trainer.save_checkpoint("second.ckpt")
    with pytest.warns(RbmlabWarning, match="before layer2 was trained"):
        rbmlab.Model.load("second.ckpt")


def test_resuming_at_the_cap_still_goes_back_to_the_best_epoch():
    layers = fitted(pretraining()).model

    def tuning():
        return finetuning(epochs=20, lr=0.5, schedule="constant", keep="loss").on(layers)

    whole = fitted(tuning(), ModelCheckpoint(".", "last"), max_epochs=8)
    assert whole.progress.stage_state["epoch"] < 8
    assert_same_model(fitted(tuning(), ckpt_path="last.ckpt", max_epochs=8), whole)


def test_a_pause_is_no_epoch_for_early_stopping(monkeypatch):
    now, late = time.monotonic, []
    monkeypatch.setattr(time, "monotonic", lambda: now() + 7200 * len(late))

    def use_up_the_time(_, module):
        if (module.progress.stage, module.progress.epoch) == ("layer1", 2):
            late.append(True)

    slow = LambdaCallback(on_train_epoch_end=use_up_the_time)
    run(impatient(2), slow, default_root_dir="run", max_time="00:01:00:00")
    assert not Path("run/model.ckpt").exists()
    assert_same_model(run(impatient(2), ckpt_path="run"), run(impatient(2)))


@pytest.mark.parametrize(
    "interval",
    [{"check_val_every_n_epoch": 2}, {"check_val_every_n_epoch": None, "val_check_interval": 10}],
)
def test_a_checkpoint_is_filed_under_the_score_of_its_own_weights(interval):
    saver = ModelCheckpoint(".", monitor=f"layer2/{ERROR}", save_top_k=-1)
    history = fitted(pretraining(epochs=5), saver, **interval).model.history
    scores = {row["step"]: row.get(f"layer2/{ERROR}") for row in history}
    assert len(saver.best_k_models) > 1
    for path, score in saver.best_k_models.items():
        step = 5 * BATCHES + torch.load(path, weights_only=False)["progress"]["updates"]
        assert scores[step] == pytest.approx(score.item())


def test_min_epochs_holds_early_stopping_back_also_while_checkpoints_are_saved():
    module = pretraining(hidden_sizes=[10], epochs=9)
    fitted(module, impatient(1), ModelCheckpoint("."), min_epochs=6)
    assert module.progress.epoch == 6


def test_a_callback_sees_each_stage_from_its_first_epoch():
    seen = []
    note = lambda _, module: seen.append((module.progress.stage, module.progress.epoch))  # noqa: E731
    fitted(pretraining(epochs=2), LambdaCallback(on_train_epoch_start=note))
    assert seen == [("layer1", 0), ("layer1", 1), ("layer2", 0), ("layer2", 1)]


def test_a_monitor_of_ones_own_metric_sees_the_first_epoch():
    def log(_, module):
        module.log("layer1/rising", float(module.progress.epoch))

    saver = ModelCheckpoint(".", monitor="layer1/rising", save_on_train_epoch_end=True)
    fitted(pretraining(), LambdaCallback(on_train_epoch_end=log), saver)
    assert saver.best_model_score == 1


def _terminated_at_the_start():
    run(LambdaCallback(on_train_start=lambda *_: os.kill(os.getpid(), signal.SIGTERM)))


@pytest.mark.slow
def test_a_run_without_a_folder_dies_of_sigterm():
    assert finish(start(_terminated_at_the_start)) == [-signal.SIGTERM]


def test_ctrl_c_in_the_last_step_finishes_the_run_and_ends_the_program():
    def interrupt(_, module):
        if module.progress.stage == "finetune" and module.progress.epoch == 3:
            os.kill(os.getpid(), signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        run(LambdaCallback(on_train_epoch_end=interrupt), default_root_dir="run")
    assert_same_model(rbmlab.Model.load("run"), run())
