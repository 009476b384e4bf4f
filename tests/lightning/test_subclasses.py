"""Subclasses of the modules, written as for any LightningModule."""

import pytest
import torch

import rbmlab
from rbmlab import Pretraining, RbmlabError
from tests.lightning.helpers import QUIET, assert_same_model, digits, fitted, trainer

pytestmark = pytest.mark.filterwarnings("ignore::rbmlab.RbmlabWarning")

SMALL = {"hidden_sizes": [6, 4], "epochs": 2}
NEED_SUPER = "configure_callbacks", "on_load_checkpoint"
HOOKS = (
    "configure_callbacks setup on_fit_start on_train_start on_train_epoch_end teardown "
    "on_validation_epoch_start validation_step on_test_epoch_start test_step on_save_checkpoint "
    "on_load_checkpoint"
)


@pytest.mark.parametrize("calls_super", [False, True])
def test_hooks_work_with_or_without_super(calls_super):
    called = set()

    def hook(name):
        def method(self, *arguments, **named):
            called.add(name)
            return (
                getattr(Pretraining, name)(self, *arguments, **named)
                if calls_super or name in NEED_SUPER
                else None
            )

        return method

    own = type("Own", (Pretraining,), {name: hook(name) for name in HOOKS.split()})
    (first := trainer()).fit(own(**SMALL), digits())
    first.save_checkpoint("saved.ckpt")
    module, plain = own.load_from_checkpoint("saved.ckpt"), fitted(Pretraining(**SMALL))
    assert_same_model(module, plain)
    assert module.model.history == plain.model.history
    assert first.test(module, digits(), verbose=False) == [rbmlab.evaluate(plain.model, digits())]
    assert called == {*HOOKS.split()}


class Measuring(Pretraining):
    def validation_step(self, batch, _):
        self.log("brightness", batch[0].mean(), batch_size=len(batch[0]))

    test_step = validation_step


def test_its_own_steps_get_the_real_batches():
    (own := trainer()).fit(module := Measuring(**SMALL), data := digits(batch_size=100))
    assert own.callback_metrics["brightness"] == pytest.approx(data.splits.val.tensors()[0].mean())
    [found] = own.test(module, verbose=False)
    assert found["brightness"] == pytest.approx(
        data.splits.held_out("test").rows.tensors()[0].mean().item()
    )
    assert "test/sparseness" in found


def test_a_training_step_that_makes_no_update_is_refused():
    class Own(Pretraining):
        def training_step(self, batch, _):
            return self(batch[0]).mean()

    with pytest.raises(RbmlabError, match=r"must call super\(\).training_step"):
        fitted(Own(**SMALL))


class Counting(Pretraining):
    def __init__(self, **settings):
        super().__init__(**settings)
        self.register_buffer("epochs", torch.tensor(0))

    def on_train_epoch_end(self):
        self.epochs += 1


def test_its_own_buffers_are_saved_and_resumed():
    (own := trainer()).fit(Counting(**SMALL), digits())
    own.save_checkpoint("saved.ckpt")
    assert Counting.load_from_checkpoint("saved.ckpt").epochs == 4
    rbmlab.fit(Counting(**SMALL), digits(), trainer=QUIET | {"default_root_dir": "run"})
    longer = Counting(**SMALL, layers={2: {"epochs": 3}})
    rbmlab.fit(longer, digits(), trainer=QUIET, ckpt_path="run/last.ckpt")
    assert longer.epochs == 5
