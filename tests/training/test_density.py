"""`binary/density` and what it is made of: trials, a validation file, and the logged likelihood."""

import itertools
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from pytorch_lightning.callbacks import EarlyStopping

import rbmlab
from rbmlab.config.config import Config
from rbmlab.config.pretraining import PretrainingConfig
from rbmlab.model import likelihood
from rbmlab.training import trials
from rbmlab.training.preparation import new_model
from rbmlab.training.snapshots import snapshot_updates
from rbmlab.training.trials import Outcome, Trials
from tests.helpers import INTO, assert_same_weights, family, metrics, weights

FILES = "--data.path train.csv --data.validation_path valid.csv --data.test_path test.csv"
FIXED = "--model.trials 0 --model.hidden_sizes [4] --model.ais_steps 300 --model.monitor_steps 20"
QUICK = f"fit --config binary/density {FILES} {FIXED}"
GROUPS = 8
ENTROPY = GROUPS * np.log(3)


def triples(count, seed):
    """Groups of three columns, of which exactly one is on."""
    return np.eye(3, dtype=int)[np.random.default_rng(seed).integers(3, size=(count, GROUPS))]


@pytest.fixture(autouse=True)
def files():
    for seed, (name, count) in enumerate({"train": 800, "valid": 200, "test": 300}.items()):
        np.savetxt(f"{name}.csv", triples(count, seed).reshape(count, -1), "%d", ",")


def table(**settings):
    return rbmlab.create("datamodules", "table", path="train.csv", test_fraction=0, **settings)


@pytest.mark.slow
@pytest.mark.parametrize("low", [0, -1])
def test_the_recipe_comes_close_to_the_entropy(cli, low, monkeypatch):
    """On a third of its updates. Independent columns are 6.5 nats away."""
    monkeypatch.setattr(trials, "UPDATES_PER_ROOT_ROW", 10)
    monkeypatch.setattr(trials, "AIS_STEPS", 200)
    for name in ("train", "valid", "test"):
        rows = np.loadtxt(f"{name}.csv", int, delimiter=",")
        np.savetxt(f"{name}.csv", np.where(rows, 1, low), "%d", ",")
    printed = cli(f"fit --config binary/density {FILES} --model.monitor_steps 20 {INTO} run")
    cli("test --ckpt_path run --model.ais_steps 2000")
    assert "The trials chose" in printed and "warning" not in printed
    assert -ENTROPY - 1.2 < metrics("run")["test/log_likelihood"] < -ENTROPY + 0.02


def test_a_validation_file_leaves_all_rows_for_training(cli, refused):
    assert "800 training rows, 200 validation rows" in cli(f"{QUICK} --model.epochs 2 {INTO} run")
    model, rows = rbmlab.Model.load("run"), np.loadtxt("valid.csv", delimiter=",")
    logged = model.history[-1]["layer1/val/free_energy"]
    assert logged == pytest.approx(model.free_energy(rows).mean(), abs=1e-3)
    assert "val/log_likelihood" in cli("validate --ckpt_path run")
    assert "data.validation_path" in refused(f"{QUICK} --data.validation_path gone.csv")
    np.savetxt("narrow.csv", rows[:, 1:], "%d", ",")
    assert "narrow.csv" in refused(f"{QUICK} --data.validation_path narrow.csv")
    assert "overwrite" in refused("sample --ckpt_path run --output valid.csv")


def test_sequences_take_a_validation_file(cli):
    family(60, path="train.fasta"), family(20, path="valid.fasta")
    files = "--data.path train.fasta --data.validation_path valid.fasta --data.test_fraction 0"
    printed = cli(f"fit --config sequences/potts {files} --model.epochs 1")
    assert "60 training rows, 20 validation rows" in printed


def test_a_cautious_likelihood_is_the_lower_and_adds_rows(cli, monkeypatch):
    cli(f"{QUICK} --model.epochs 100 {INTO} run")
    errors = []
    for share in (1.0, 1e-9):
        monkeypatch.setattr(likelihood, "REVERSE_ERROR", share)
        cli("test --ckpt_path run --model.ais_steps 10")
        found = {key.removeprefix("test/log_likelihood"): x for key, x in metrics("run").items()}
        assert found[""] == min(found["_ais"], found["_reverse"]) < found["_ais"]
        errors.append(found["_reverse_error"])
    assert errors[1] == pytest.approx(errors[0] / likelihood.MOST_ROUNDS**0.5, rel=0.3)


def test_the_logged_likelihood_is_exact_for_a_small_layer_and_can_be_monitored():
    stopping = EarlyStopping("layer1/val/log_likelihood", min_delta=100, patience=2, mode="max")
    module = rbmlab.Pretraining(hidden_sizes=[3], epochs=100, monitor_steps=1)
    trainer = {"callbacks": [stopping], "check_val_every_n_epoch": None}
    model = rbmlab.fit(module, table(validation_path="valid.csv"), trainer=trainer)
    assert [row["epoch"] for row in model.history] == [10, 20, 30]
    for split, name in ("val", "valid"), ("train", "train"):
        wanted = model.log_likelihood(np.loadtxt(f"{name}.csv", delimiter=",")).mean()
        assert model.history[-1][f"layer1/{split}/log_likelihood"] == pytest.approx(wanted)


def test_choices_are_kept_through_a_resume_and_yield_to_given_values(cli, monkeypatch):
    monkeypatch.setattr(trials, "UPDATES_PER_ROOT_ROW", 0.3)
    monkeypatch.setattr(trials, "AIS_STEPS", 10)
    fit = f"fit --config binary/density {FILES} --model.monitor_steps 5"
    cli(f"{fit} {INTO} whole"), cli(f"{fit} --trainer.max_steps 4 {INTO} cut")
    assert "Trial" not in cli("fit --ckpt_path cut/last.ckpt --trainer.max_steps -1")
    assert_same_weights("whole", "cut")
    model = rbmlab.Model.load("whole")
    strength, ratio, size, epochs = model.origin["chosen"].values()
    assert model.machine.feature_count == size and len(model.history) <= 10
    given = f"--model.hidden_sizes [{size}] --model.penalty.strength {strength}"
    given += f" --model.penalty.ratio {ratio}"
    assert "Trial" not in cli(f"{fit} {given} --model.epochs {epochs} {INTO} given")
    assert_same_weights("whole", "given")
    cli(f"fit --ckpt_path cut/last.ckpt --model.epochs {epochs + 1}")
    assert rbmlab.Model.load("cut").history[-1]["epoch"] == epochs + 1


@pytest.mark.parametrize(
    "wanted",
    [
        {"strength": 9.0, "ratio": 1.33, "size": 32, "epochs": trials.LONGEST},
        {"strength": 0.111, "ratio": 4.0, "size": 256, "epochs": 1},
    ],
)
def test_trials_climb_to_the_best_settings(monkeypatch, wanted):
    data = table()
    penalty = {"class_path": "sparse_couplings", "init_args": {"strength": "auto"}}
    settings = PretrainingConfig(hidden_sizes=["auto"], penalty=penalty, trials=12)
    config = Config(data.spec(), settings)
    search = Trials(config, data.splits, new_model)
    monkeypatch.setattr(type(rbmlab.create("penalties", penalty)), "scale_to_data", lambda *_: None)

    def outcome(choices):
        miss = sum(abs(np.log(choices[k] / wanted[k])) for k in ("strength", "ratio", "size"))
        gap = (wanted["epochs"] == 1) * choices["epochs"] / search.epochs
        return search.outcomes.setdefault((*choices.values(),), Outcome(-10 - miss - gap, gap))

    search.outcome = outcome
    assert search.chosen() == wanted | {"epochs": wanted["epochs"] * search.epochs}
    assert len(search.outcomes) <= 12


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--data.validation 0", "needs validation rows"),
        ("--data.stream true", "data.stream"),
        ("--trainer.devices 2 --trainer.accelerator cpu", "single process"),
        ("--model.machine dbn --model.hidden_sizes [4,4]", "one stage"),
    ],
)
def test_what_trials_refuse(refused, flags, cause):
    assert cause in refused(f"fit --config binary/density --data.path train.csv {flags}")


def test_snapshot_updates_are_distinct_and_span_the_run():
    assert snapshot_updates(4, 1000) == [1, 10, 100, 1000]
    for count, total in itertools.product(range(1, 40), [1, 2, 7, 30, 41, 5000]):
        updates = snapshot_updates(count, total)
        assert updates == sorted({*updates}) and updates[-1] == total
        assert len(updates) == min(count, total)


@pytest.mark.parametrize("machine", ["dbn", "pairwise"])
def test_snapshots_are_the_weights_of_their_updates_and_change_nothing(cli, refused, machine):
    fit = f"{QUICK} --model.machine {machine} --model.epochs 32"
    cli(f"{fit} {INTO} plain"), cli(f"{fit} --model.snapshots 4 --trainer.max_steps 16 {INTO} run")
    early = weights("run")
    cli("fit --ckpt_path run/last.ckpt --trainer.max_steps -1")
    assert_same_weights("run", "plain")
    model = rbmlab.Model.load("run")
    dynamics, then = model.dynamics(), model.at_update(16)
    assert dynamics.index.tolist() == [1, 4, 16, 64]
    torch.testing.assert_close(then.machine.state_dict(), early, rtol=0, atol=0)
    values = np.linalg.svd(then.machine.layers[0].weight.detach(), compute_uv=False)
    np.testing.assert_allclose(dynamics.filter(like="singular_value").loc[16], values, 1e-4)
    exact = then.log_likelihood(np.loadtxt("valid.csv", delimiter=",")).mean()
    assert dynamics.loc[16, "val/log_likelihood"] == pytest.approx(exact, abs=0.15)
    assert (dynamics.autocorrelation_time >= 0.5).all()
    cli("report run")
    assert "Autocorrelation time" in Path("run/report.html").read_text("utf-8")
    with pytest.raises(rbmlab.RbmlabError, match="Known: 1, 4, 16, 64"):
        model.at_update(5)
    with pytest.raises(rbmlab.RbmlabError, match="no snapshots"):
        rbmlab.Model.load("plain").dynamics()


def test_a_finished_model_is_trained_further(cli, refused):
    cli(f"{QUICK} --model.epochs 20 {INTO} first")
    cli(f"fit --ckpt_path first/model.ckpt --model.epochs 1 --model.lr 1e-9 {INTO} still")
    for name in ("rbms.0.couplings", "rbms.0.visible.bernoulli.weight"):
        torch.testing.assert_close(weights("still")[name], weights("first")[name])
    cli(f"fit --ckpt_path first/model.ckpt --model.epochs 60 {INTO} more")
    cli(f"fit --config more/config.yaml {INTO} again")
    assert_same_weights("more", "again")
    first, more = (pd.read_csv(f"{run}/metrics.csv") for run in ("first", "more"))
    name = "layer1/val/pseudo_likelihood"
    assert more[name].iloc[-1] > first[name].iloc[-1] + 1
    flags = "--model.epochs 1 --model.hidden_sizes [9]"
    assert "hidden_sizes" in refused(f"fit --ckpt_path first/model.ckpt {flags}")


def test_rows_that_recur_by_chance_are_not_called_copies(cli):
    for seed, name in enumerate(["train", "valid", "test"]):
        np.savetxt(f"{name}.csv", np.random.default_rng(seed).integers(2, size=(300, 6)), "%d", ",")
    cli(f"{QUICK} --model.epochs 2 {INTO} run")
    assert "repeat" not in cli("test --ckpt_path run")
