"""The modules under a user's own Trainer."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from pytorch_lightning import LightningDataModule, LightningModule, seed_everything
from pytorch_lightning.callbacks import EarlyStopping, LambdaCallback
from pytorch_lightning.cli import LightningCLI
from torch.testing import assert_close
from torch.utils.data import DataLoader, SubsetRandomSampler, TensorDataset

import rbmlab
from rbmlab import Finetuning, Pretraining, RbmlabError, RbmlabWarning
from tests.helpers import INTO, documents, metrics
from tests.lightning.helpers import (
    BATCHES,
    assert_same_model,
    digits,
    finetuning,
    fitted,
    pretraining,
    run,
    trainer,
)

pytestmark = pytest.mark.filterwarnings("ignore::rbmlab.RbmlabWarning")

LABELS = torch.arange(90) % 3
BITS = torch.eye(3).repeat_interleave(4, 1)[LABELS]


def loader(*tensors, **options):
    return DataLoader(TensorDataset(*tensors), **{"batch_size": 10} | options)


def test_two_fits_give_the_weights_of_a_run():
    assert_same_model(fitted(finetuning().on(fitted(pretraining()).model)), run())


def test_fine_tunings_leave_each_other_and_their_pretraining_alone():
    first = fitted(pretraining())
    tuned = fitted(finetuning().on(first.model))
    fitted(finetuning(lr=1e-6).on(first.model))
    assert_same_model(tuned, run())
    assert tuned.model.config.finetune.lr == 0.05 and not first.machine.predicts
    with pytest.raises(RbmlabError, match=r"pretraining\.model"):
        finetuning().on(first)


def test_a_fitted_module_can_be_pickled_and_trained_on():
    module = fitted(pretraining())
    assert_same_model(fitted(pickle.loads(pickle.dumps(module))), fitted(module))


def test_fine_tuning_that_is_capped_at_nothing_adds_no_network():
    assert not fitted(finetuning().on(fitted(pretraining()).model), max_steps=0).machine.predicts


def test_seed_everything_is_the_seed(monkeypatch):
    monkeypatch.setenv("PL_SEED_WORKERS", "0")
    monkeypatch.setenv("PL_GLOBAL_SEED", "0")
    seed_everything(7)
    assert_same_model(fitted(pretraining()), rbmlab.fit(pretraining(), digits(), seed=7))


@pytest.mark.parametrize("recipe", ["digits/ls_dbn", "text/topics"])
def test_validate_and_test_give_what_the_commands_give(recipe, cli):
    pd.DataFrame(dict(zip(["body", "topic"], documents(90), strict=True))).to_csv("news.csv")
    flags = "--data.path news.csv --data.text body --data.label topic" * ("text" in recipe)
    binary = "--data.binarize threshold"
    measured = "--model.likelihood true --model.ais_steps 3 --model.hidden_sizes [6]"
    cli(f"fit --config {recipe} {flags or binary} {measured} --trainer.max_epochs 2 {INTO} run")
    cli("test --ckpt_path run")
    module = (Pretraining if flags else Finetuning).load_from_checkpoint("run/model.ckpt")
    data = rbmlab.create("datamodules", module.model.config.data)
    wanted = {name: value for name, value in metrics("run").items() if name.startswith("test/")}
    assert trainer().test(module, data, verbose=False) == [wanted] and len(wanted) > 6
    lines = cli("validate --ckpt_path run").splitlines()
    printed = dict(line.split() for line in lines if line.startswith("val/"))
    [found] = trainer().validate(type(module)(), data, "run/model.ckpt", verbose=False)
    assert {name: f"{found[name]:.4f}" for name in found} == printed


def test_predict_and_forward_agree_with_the_loaded_estimator():
    run().save("model.ckpt")
    module, data = Finetuning.load_from_checkpoint("model.ckpt"), digits()
    estimator = rbmlab.load("model.ckpt")
    found = torch.cat(trainer().predict(module, data))
    inputs = data.splits.held_out("test").rows.tensors()[0]
    assert_close(found, torch.tensor(estimator.predict_proba(16 * inputs.numpy())))
    assert_close(module(inputs).softmax(-1), found)
    assert_close(torch.cat(trainer().predict(module, DataLoader(inputs, 50))), found)
    features = Pretraining.load_from_checkpoint("model.ckpt")(inputs.view(-1, 8, 8))
    assert_close(features, torch.tensor(estimator.transform(16 * inputs.numpy())))
    assert features.requires_grad
    with pytest.raises(RbmlabError, match=r"64 preprocessed values.*\[359, 3\]"):
        module(inputs[:, :3])


def test_later_calls_take_the_data_of_the_fit():
    module = fitted(pretraining())
    assert trainer().test(module, verbose=False) == [rbmlab.evaluate(module.model, digits())]
    assert torch.cat(trainer().predict(module)).shape == (359, 6)


def test_a_module_without_a_model_says_so():
    for call in (trainer().test, trainer().predict, lambda module, _: module(BITS)):
        with pytest.raises(RbmlabError, match="has no model yet"):
            call(pretraining(), digits())
    with pytest.raises(RbmlabError, match="use `on` or start_from"):
        fitted(finetuning())
    with pytest.raises(RbmlabError, match="a data module or a DataLoader"):
        trainer().fit(pretraining())


class Wider(Pretraining):
    def __init__(self, width=3, **settings):
        super().__init__(**settings | {"hidden_sizes": [width]})
        self.hparams["width"] = width


@pytest.mark.parametrize("make", [pretraining, lambda: Wider(5, epochs=1, lr=0.3)])
def test_load_from_checkpoint_restores_settings_and_weights(make):
    (own := trainer()).fit(module := make(), digits())
    own.save_checkpoint("saved.ckpt")
    loaded = type(module).load_from_checkpoint("saved.ckpt", map_location="cpu")
    assert loaded.hparams == module.hparams and loaded.hparams.lr == module.config.lr
    assert_same_model(loaded, module)
    assert_same_model(rbmlab.load("saved.ckpt").model_, module)


def test_a_loaded_or_finished_module_trains_on_from_its_weights():
    module = fitted(pretraining())
    module.model.save("model.ckpt")
    barely = fitted(Pretraining.load_from_checkpoint("model.ckpt", lr=1e-9))
    assert_close(barely.state_dict(), module.state_dict())
    error = "layer1/train/reconstruction_error"
    errors = [row[error] for row in fitted(module).model.history if error in row]
    assert len(errors) == 6 and errors[3] < errors[0]
    with pytest.raises(RbmlabError, match="cannot change once there are weights"):
        fitted(Pretraining.load_from_checkpoint("model.ckpt", hidden_sizes=[3]))


def test_a_checkpoint_that_cannot_be_resumed_is_refused():
    (own := trainer()).fit(module := pretraining(), digits())
    own.save_checkpoint("end.ckpt")
    module.model.save("model.ckpt")
    for other, path, message in [
        (pretraining(), "model.ckpt", "cannot be resumed"),
        (finetuning(), "end.ckpt", "not saved during finetune"),
        (pretraining(optimizer="Adam"), "end.ckpt", "optimizer of layer1"),
    ]:
        with pytest.raises(RbmlabError, match=message):
            fitted(other, ckpt_path=path)
    Path("end.ckpt").write_bytes(Path("end.ckpt").read_bytes()[:-100])
    with pytest.raises(RbmlabError, match="truncated"):
        fitted(pretraining(), ckpt_path="end.ckpt")


CAPS = [({"max_epochs": 2}, 2 * BATCHES), ({"max_steps": 9}, 9), ({"fast_dev_run": True}, 1)]


@pytest.mark.parametrize(("cap", "updates"), CAPS)
def test_a_cap_that_leaves_a_stage_untrained_says_so_and_another_fit_goes_on(cap, updates):
    own = trainer(**cap)
    before = own.max_epochs, own.max_steps
    with pytest.warns(RbmlabWarning, match="layer2 untrained. max_epochs and max_steps count over"):
        own.fit(module := pretraining(), digits())
    assert module.progress.step == updates and (own.max_epochs, own.max_steps) == before
    assert_same_model(fitted(module), fitted(pretraining()))


@pytest.mark.parametrize(("cap", "updates"), CAPS)
def test_in_a_run_a_cap_holds_for_each_stage(cap, updates):
    assert run(**cap).history[-1]["step"] == 3 * updates


@pytest.mark.parametrize(
    "flags",
    [
        "--model.sampler persistent --model.sampler.steps 2",
        '--model.sampler={"class_path":"persistent","init_args":{"steps":2}}',
        "--config own.yaml",
        "--model.sampler Persistent --model.sampler.steps 2",
    ],
)
def test_registered_names_work_in_a_users_own_lightning_cli(flags, monkeypatch):
    Path("own.yaml").write_text("model: {sampler: {class_path: persistent, steps: 2}}")
    flags += " --model.penalty laplace --model.hidden_sizes [5] --model.epochs 1"
    monkeypatch.setattr("sys.argv", ["own.py", "fit", *flags.split()])
    monkeypatch.setenv("PL_SEED_WORKERS", "0")
    monkeypatch.setenv("PL_GLOBAL_SEED", "0")
    model = LightningCLI(Pretraining, type(digits())).model.model
    sampler, penalty = model.config.model.sampler, model.config.model.penalty
    assert (sampler["class_path"], sampler["init_args"]["steps"]) == ("persistent", 2)
    assert penalty["class_path"] == "laplace" and model.chains[0] is not None


def test_a_fit_replaces_nothing_of_lightnings():
    def look(own, module):
        owners = own, module, own.fit_loop, own._signal_connector, own._checkpoint_connector
        found.extend(k for o in owners for k in vars(o) if callable(getattr(type(o), k, None)))
        found.append(own.current_epoch)

    found = []
    run(LambdaCallback(on_train_end=look))
    assert found == [3, 6, 9]


def test_a_capped_fit_resumes_to_the_weights_of_a_whole_one():
    (own := trainer(max_steps=9)).fit(pretraining(hidden_sizes=[10]), digits())
    own.save_checkpoint("part.ckpt")
    resumed = fitted(pretraining(hidden_sizes=[10]), ckpt_path="part.ckpt")
    assert_same_model(resumed, fitted(pretraining(hidden_sizes=[10])))


@pytest.mark.parametrize(("interval", "steps"), [(0.5, [3, 6, 7]), (5, [5, 7])])
def test_validation_within_an_epoch(interval, steps):
    module = fitted(pretraining(hidden_sizes=[4], epochs=1), val_check_interval=interval)
    assert [row["step"] for row in module.model.history] == steps


def test_lightnings_defaults_work(capsys):
    defaults = {"enable_progress_bar": True, "enable_checkpointing": True, "logger": True}
    fitted(pretraining(), **defaults, enable_model_summary=True, max_epochs=6)
    assert "error" in "".join(capsys.readouterr())
    [saved] = Path("lightning_logs").rglob("*.ckpt")
    assert saved.name == "epoch=5-step=6.ckpt"


def test_plain_loaders_serve_every_call(cli):
    train, test = loader(BITS, LABELS, shuffle=True), loader(BITS[:7], LABELS[:7])
    trainer().fit(first := Pretraining([8], 2), train, test)
    trainer().fit(second := Finetuning(15, lr=0.1).on(first.model), train, test)
    assert second.progress.updates == 15 * 9 and "finetune/val/loss" in second.model.history[-1]
    assert trainer().test(second, test, verbose=False)[0]["test/accuracy"] == 1
    assert torch.equal(torch.cat(trainer().predict(second, test)).argmax(1), LABELS[:7])
    second.model.save("model.ckpt")
    assert rbmlab.load("model.ckpt").predict(BITS.numpy()).tolist() == LABELS.tolist()
    np.savez("rows.npz", X=BITS, y=LABELS)
    cli("test --ckpt_path model.ckpt --data.test_path rows.npz --data.label y")
    assert json.loads(Path("metrics.json").read_text())["test/accuracy"] == 1


def test_calls_that_lack_their_rows_say_so():
    trainer().fit(first := Pretraining([8], 1), loader(BITS, LABELS))
    with pytest.raises(RbmlabError, match="needs labels"):
        trainer().fit(finetuning().on(first.model), loader(BITS))
    with pytest.raises(RbmlabError, match="predict a DataLoader"):
        trainer().predict(first)
    with pytest.raises(RbmlabError, match="no rows are for validation"):
        trainer(EarlyStopping("layer1/val/sparseness")).fit(first, loader(BITS))


def test_any_module_can_predict_on_a_data_module():
    class Counting(LightningModule):
        def predict_step(self, batch):
            return len(batch[0])

    assert trainer().predict(Counting(), digits()) == [200, 159]


class Theirs(LightningDataModule):
    def train_dataloader(self):
        return DataLoader(BITS.view(90, 1, 3, 4), 10)


def test_the_same_rows_give_the_same_weights_in_whatever_loader():
    padded = TensorDataset(torch.cat([BITS, BITS * 0]))
    loaders = [
        loader(BITS.double(), shuffle=True),
        DataLoader(padded, 10, sampler=SubsetRandomSampler(range(90))),
        list(BITS.split(10)),
        Theirs(),
    ]
    modules = [pretraining(epochs=1) for _ in loaders]
    for module, given in zip(modules, loaders, strict=True):
        trainer().fit(module, given)
        assert_same_model(module, modules[0])


def test_a_data_modules_loader_is_not_preprocessed_twice(people):
    data = rbmlab.create("datamodules", "table", path="people.csv", label="group")
    trainer().fit(first := pretraining(), data)
    trainer().fit(second := finetuning().on(first.model), data)
    wanted = trainer().test(second, data, verbose=False)
    assert trainer().test(second, data.test_dataloader(), verbose=False) == wanted
    trainer().fit(third := finetuning().on(first.model), data.train_dataloader())
    assert third.model.schema.classes == ["north", "short", "tall"]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (loader(BITS * 255), "from 0 to 255"),
        (loader(BITS / BITS), "NaN"),
        (loader(BITS[:0]), "no rows"),
        (DataLoader([{"x": row} for row in BITS]), "a tensor of rows or a pair"),
        ([loader(BITS), loader(BITS)], "one loader"),
    ],
)
def test_a_loader_that_cannot_be_trained_on_is_refused(given, message):
    with pytest.raises(RbmlabError, match=message):
        trainer().fit(pretraining(), given)


def test_a_hook_that_would_change_no_batch_is_refused():
    class Noisy(Theirs):
        def on_after_batch_transfer(self, batch, _):
            return batch + 1

    with pytest.raises(RbmlabError, match="on_after_batch_transfer"):
        trainer().fit(pretraining(), Noisy())


def test_real_values_get_gaussian_units_and_real_targets_are_not_classes():
    with pytest.warns(RbmlabWarning, match="labels are ignored"):
        trainer().fit(module := Pretraining([3], 1), loader(BITS - 0.5, LABELS / 2))
    assert module.machine.first.blocks["inputs"].units.variance.shape == (12,)
    assert module.model.schema.classes == []
