"""Callbacks work, or are refused before training, under a user's Trainer and in a run."""

import datetime
from pathlib import Path

import pytest
import torch
from pytorch_lightning import Callback
from pytorch_lightning.callbacks import (
    EarlyStopping,
    LambdaCallback,
    LearningRateMonitor,
    ModelCheckpoint,
    StochasticWeightAveraging,
    Timer,
    TQDMProgressBar,
    WeightAveraging,
)

import rbmlab
from rbmlab import RbmlabError, RbmlabWarning
from rbmlab.training.loop import Loop
from tests.helpers import INTO, assert_same_weights
from tests.lightning.helpers import (
    BATCHES,
    Notebook,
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
AT_ONCE = datetime.timedelta(0)


def by_steps(count):
    return ModelCheckpoint("saved", "{step}", every_n_train_steps=count, save_top_k=-1)


def saved_steps():
    return sorted(int(path.stem.removeprefix("step=")) for path in Path("saved").iterdir())


@pytest.fixture
def steps_made(monkeypatch):
    """The number of updates in each of Lightning's steps."""
    counts, run_loop = [], Loop.run
    monkeypatch.setattr(
        Loop, "run", lambda loop, count: counts.append(count) or run_loop(loop, count)
    )
    return counts


def test_a_step_holds_many_updates_unless_a_callback_needs_each(steps_made):
    fitted(pretraining(epochs=1), EarlyStopping(f"layer1/{ERROR}"), Timer(), ModelCheckpoint())
    fitted(pretraining(epochs=1), by_steps(5))
    assert steps_made == [7, 7, *[1] * 14]


def test_checkpoints_by_steps_each_resume_to_the_same_weights():
    whole = fitted(pretraining(), by_steps(7), ModelCheckpoint("others", every_n_train_steps=10))
    assert saved_steps() == [7, 14, 21, 28, 35, 42]
    for path in ("saved/step=7.ckpt", "saved/step=21.ckpt", *Path("others").iterdir()):
        resumed = fitted(pretraining(), ckpt_path=path)
        assert_same_model(resumed, whole)
        assert resumed.model.history == whole.model.history


def test_checkpoints_by_steps_go_through_all_stages_of_a_run_and_resume_it():
    whole = run(by_steps(10))
    assert saved_steps() == [10, 20, 30, 40, 50, 60]
    assert_same_model(fitted(finetuning(), ckpt_path="saved/step=50.ckpt"), whole)
    assert_same_model(run(ckpt_path="saved/step=30.ckpt"), whole)


def test_the_best_checkpoint_of_a_stage_can_be_tested():
    best = ModelCheckpoint("saved", monitor=f"layer1/{ERROR}", mode="max")
    (own := trainer(best)).fit(module := pretraining(), digits())
    with pytest.warns(RbmlabWarning, match="saved during layer1, before layer2 was trained"):
        [found] = own.validate(module, ckpt_path="best", verbose=False)
    assert found[ERROR] == pytest.approx(best.best_model_score.item())
    assert best.best_model_path.endswith("epoch=0-step=1.ckpt")


def test_learning_rates_are_logged_on_the_axis_of_the_metrics():
    run(LearningRateMonitor("epoch"), logger=(log := Notebook()))
    rates = {step: row["lr-Adam"] for step, row in log.rows if "lr-Adam" in row}
    ours = {step - BATCHES: row["finetune/lr"] for step, row in log.rows if "finetune/lr" in row}
    assert rates == ours and [*rates] == [42, 49, 56]
    fitted(pretraining(), LearningRateMonitor(), logger=(log := Notebook()), log_every_n_steps=10)
    assert {9, 19, 29, 39} == {step for step in log.steps_of("lr-SGD") if step % BATCHES}


@pytest.mark.parametrize("every", [1, 2])
def test_early_stopping_ends_its_own_stage_and_another_fit_goes_on(every):
    stoppers = [EarlyStopping(f"layer1/{ERROR}", min_delta=9, patience=1) for _ in range(2)]
    with pytest.warns(RbmlabWarning, match="stopped in layer1.*layer2 untrained"):
        module = fitted(pretraining(epochs=6), stoppers[0], check_val_every_n_epoch=every)
    assert fitted(module).progress.step == (2 * every + 6) * BATCHES and not module.unfinished
    if every == 1:
        assert run(stoppers[1]).history[-1]["step"] == (2 + 3 + 3) * BATCHES


@pytest.mark.parametrize("every", [1, 2])
def test_a_monitor_of_a_later_stage_waits_for_it(every):
    def watching():
        stopper = EarlyStopping(f"layer2/{ERROR}", min_delta=9, patience=1)
        return [stopper, ModelCheckpoint("saved", monitor=f"layer2/{ERROR}")]

    settings = {"epochs": 3, "layers": {2: {"epochs": 20}}}
    module = fitted(pretraining(**settings), *watching(), check_val_every_n_epoch=every)
    assert module.progress.stopped and module.progress.epoch <= 3 * every and not module.unfinished
    own = {"callbacks": watching(), "check_val_every_n_epoch": every}
    model = rbmlab.fit(pretraining(**settings), digits(), trainer=own)
    assert model.history[-1]["step"] == (3 + 2 * every) * BATCHES


def test_a_callback_reaches_the_weights():
    def look(_, module):
        norms.append(module.model.machine.layers[0].weight.norm().item())

    norms = []
    model = run(LambdaCallback(on_train_epoch_end=look))
    assert len(norms) == 9 and len({*norms}) == 3
    assert norms[-1] == model.machine.weight.norm().item()


def test_min_epochs_holds_early_stopping_back():
    stopper = EarlyStopping(f"layer1/{ERROR}", min_delta=9, patience=1)
    module = fitted(pretraining(hidden_sizes=[4], epochs=6), stopper, min_epochs=4)
    assert module.progress.updates == 4 * BATCHES


def test_a_progress_bar_of_lightnings_takes_the_place_of_the_runs_own(capsys):
    run(TQDMProgressBar(), enable_progress_bar=True)
    shown = "".join(capsys.readouterr())
    assert "Epoch 2" in shown and "took" not in shown


def test_a_timer_ends_the_fit_with_a_warning_and_another_fit_goes_on():
    with pytest.warns(RbmlabWarning, match="stopped in layer1.*layer2 untrained"):
        module = fitted(pretraining(), max_time=AT_ONCE)
    assert_same_model(fitted(module), fitted(pretraining()))


@pytest.mark.parametrize("stop", [KeyError, None])
def test_a_fit_that_a_callback_ended_goes_on_exactly(stop):
    def end(own, *_):
        own.should_stop = own.global_step == 25
        if stop and own.should_stop:
            raise stop

    own, module = trainer(LambdaCallback(on_train_batch_end=end)), pretraining()
    with pytest.raises(stop) if stop else pytest.warns(RbmlabWarning, match="stopped in layer2"):
        own.fit(module, digits())
    assert own.max_epochs == -1
    assert_same_model(fitted(module), fitted(pretraining()))


def test_max_time_saves_and_stops_and_resuming_gives_the_whole_run(cli):
    line = "fit --config digits/ls_dbn --model.hidden_sizes [6,4] --trainer.max_epochs 1"
    line += " --data.batch_size 200"
    cli(f"{line} {INTO} whole")
    said = [cli(f"{line} --trainer.max_time 00:00:00:00 {INTO} run")]
    while not Path("run/model.ckpt").exists():
        assert "rbmlab fit --ckpt_path run/last.ckpt" in said[-1] and len(said) < 4
        said.append(cli("fit --ckpt_path run/last.ckpt"))
    for stage, output in zip(["layer2", "finetune"], said, strict=False):
        assert f"Time ran out in {stage}" in output
    assert_same_weights("run", "whole")


def test_without_a_folder_a_time_limit_caps_each_stage():
    with pytest.warns(RbmlabWarning, match="caps each stage"):
        model = run(Timer(AT_ONCE))
    assert [row["step"] for row in model.history] == [BATCHES, 2 * BATCHES, 3 * BATCHES]


class Watcher(Callback):
    def __init__(self):
        self.calls, self.batches, self.losses, self.steps = [], [], [], []

    def on_train_batch_start(self, own, module, batch, index):
        self.calls.append("start")

    def on_after_backward(self, own, module):
        self.calls.append("gradient")

    def on_before_optimizer_step(self, own, module, optimizer):
        self.calls.append("step")
        assert all(p.grad is not None for g in optimizer.param_groups for p in g["params"])

    def on_train_batch_end(self, own, module, outputs, batch, index):
        self.calls.append("end")
        assert module(batch[0]).shape[0] == len(batch[1])
        self.batches.append(batch), self.losses.append(outputs["loss"].item())
        self.steps.append((own.current_epoch, index, own.global_step))
        module.log("mine", outputs["loss"], on_epoch=True)


def test_a_users_callback_sees_every_update_and_its_batch_and_changes_no_weight():
    assert_same_model(run(watcher := Watcher()), run())
    assert watcher.calls == ["start", "gradient", "step", "end"] * 9 * BATCHES
    assert watcher.steps == [(n // BATCHES, n % BATCHES, n + 1) for n in range(9 * BATCHES)]
    seen = torch.cat([inputs for inputs, _ in watcher.batches[:BATCHES]])
    assert sorted(seen.tolist()) == sorted(digits().splits.train.tensors()[0].tolist())
    assert watcher.losses[20] < watcher.losses[0] and watcher.losses[-1] < watcher.losses[42]


@pytest.mark.parametrize("momentum", [None, 0.5])
def test_a_callback_can_change_the_gradient(momentum):
    def freeze(own, module, optimizer):
        module.machine.first.bias.grad.zero_()

    module = pretraining(hidden_sizes=[4], momentum=momentum)
    rbm = fitted(module, LambdaCallback(on_before_optimizer_step=freeze)).machine.first
    assert not rbm.bias.any() and rbm.blocks["inputs"].bias.any()


def test_what_a_callback_logs_can_be_monitored():
    stopper = EarlyStopping("mine", min_delta=9, patience=1)
    module = fitted(pretraining(hidden_sizes=[4]), Watcher(), stopper)
    assert module.progress.updates == 2 * BATCHES


class Counter(Callback):
    epochs = 0

    def on_train_epoch_start(self, *_):
        self.epochs += 1

    def state_dict(self):
        return {"epochs": self.epochs}

    def load_state_dict(self, state):
        self.epochs = state["epochs"]


class Opaque(Callback):
    def state_dict(self):
        return {"path": Path()}


def test_a_run_keeps_callbacks_plain_states():
    run(Counter(), Opaque(), default_root_dir="run", max_time=AT_ONCE)
    run(counter := Counter(), ckpt_path="run/last.ckpt")
    assert counter.epochs == 9 + 1  # the interrupted one begins twice


@pytest.mark.parametrize(
    ("callbacks", "settings", "message"),
    [
        ([WeightAveraging()], {}, "WeightAveraging cannot be used"),
        ([StochasticWeightAveraging(0.1)], {}, "across stages"),
        ([EarlyStopping("layer2/val/reconstructon_error")], {}, f"such as layer2/{ERROR}\\.$"),
        ([EarlyStopping("val_sparseness"), Watcher()], {}, "layer1/val/sparseness, layer2/val/sp"),
        ([ModelCheckpoint(monitor=f"layer3/{ERROR}")], {}, "not logged"),
        ([EarlyStopping(f"layer1/{ERROR}")], {"limit_val_batches": 0}, "validation is off"),
        ([ModelCheckpoint(train_time_interval=datetime.timedelta(1))], {}, "every_n_train_steps"),
        ([], {"limit_train_batches": 1}, "max_steps"),
        ([], {"gradient_clip_val": 1}, "max_grad_norm"),
        ([], {"accumulate_grad_batches": 2}, "batch_size"),
        ([], {"val_check_interval": "00:00:00:01"}, "val_check_interval"),
        ([], {"overfit_batches": 1}, "per_class"),
        ([], {"limit_val_batches": 0.5}, "only switch it off"),
        ([], {"precision": "64-true"}, "32-true or bf16-mixed"),
    ],
)
def test_what_cannot_work_is_refused_before_training(callbacks, settings, message):
    counter = Counter()
    with pytest.raises(RbmlabError, match=message):
        fitted(pretraining(), counter, *callbacks, **settings)
    with pytest.raises(RbmlabError, match=message):
        run(counter, *callbacks, **settings, default_root_dir="run")
    assert counter.epochs == 0 and not Path("run").exists()


def test_a_run_refuses_a_misspelt_monitor_of_its_last_stage_before_its_first():
    with pytest.raises(RbmlabError, match="such as finetune/val/accuracy"):
        run(counter := Counter(), EarlyStopping("finetune/val/acuracy"))
    with pytest.raises(RbmlabError, match="'score', which is not logged"):
        run(EarlyStopping("score"))
    with pytest.raises(RbmlabError, match="LearningRateMonitor needs"):
        run(counter, LearningRateMonitor())
    assert counter.epochs == 0


def test_an_optimiser_that_would_not_be_used_is_refused():
    class Own(rbmlab.Pretraining):
        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    with pytest.raises(RbmlabError, match="optimiser of super"):
        fitted(Own([3]))


def test_divergence_is_stopped_under_a_users_trainer():
    with pytest.raises(RbmlabError, match="diverged in layer1"):
        fitted(pretraining(lr=1e9))
