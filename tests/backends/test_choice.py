"""Which path a run takes, and that it says so."""

import sys

import pytest
import torch

from rbmlab import private
from rbmlab.backends.base import Work
from rbmlab.backends.cpu import backend, entry
from rbmlab.core.objectives.contrastive import ContrastiveGradient
from rbmlab.core.samplers.base import Persistent
from tests.backends.helpers import model, rows_for
from tests.helpers import BY_GIBBS, INTO, assert_same_weights, weights

FIT = "fit --config digits/ls_dbn --model.hidden_sizes [20] --model.epochs 2 --finetune null"


@pytest.fixture
def calls(monkeypatch):
    """The kind of job in each call of the kernels."""
    seen, run = [], entry.Runner.__call__

    def counted(self, *arguments):
        seen.append(self.job.kind.__name__)
        run(self, *arguments)

    monkeypatch.setattr(entry.Runner, "__call__", counted)
    return seen


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        ("", None),
        ("--model.penalty normal --model.optimizer RMSprop --model.lr 0.001", None),
        ("--model.sampler tempering --model.label {}", None),
        ("--model.hidden_units ising --model.penalty null", None),
        ("--model.hidden_units drelu --model.penalty l1 --model.lr 0.01", None),
        (
            "--model.hidden_units drelu --model.lr 0.01",
            "the kernels learn the units' own parameters from the likelihood alone",
        ),
        ("--model.visible_units gaussian --model.lr 0.001", None),
        ("--model.visible_units poisson --model.lr 0.001", None),
        (
            "--model.visible_units poisson --model.lr 0.001 --model.sampler tempering",
            "there is no kernel for Poisson units",
        ),
        (
            "--model.objective autoencoder",
            "there is no kernel for the objective Autoencoder",
        ),
    ],
)
def test_a_run_takes_the_path_that_it_names(flags, reason, cli, calls):
    path = f"the eager path: {reason}" if reason else "the compiled kernels"
    assert f"layer1 runs on {path}.\n" in cli(f"{FIT} {flags} {INTO} run")
    assert ("Updates" in calls) == (reason is None)


def test_the_environment_keeps_to_the_eager_path(cli, calls, eager):
    assert "eager path: RBMLAB_KERNELS is 0" in cli(f"{FIT} --model.sampler persistent {INTO} run")
    assert "eager path" in cli("sample --ckpt_path run --steps 5 --output rows.csv")
    assert not calls


def test_the_eager_path_needs_no_numba(cli, calls, monkeypatch):
    monkeypatch.setitem(sys.modules, "numba", None)
    assert "eager path: Numba cannot be imported" in cli(f"{FIT} {INTO} run")
    assert not calls


def test_sampling_imputing_and_annealing_use_the_kernels(cli, calls, people):
    people[["smoker", "city"]].to_csv("rows.csv", index=False)
    people[["smoker"]].assign(city=people.city.mask(people.height > 1.8)).to_csv(
        "gaps.csv", index=False
    )
    likelihood = "--model.likelihood true --model.ais_steps 20 --model.epochs 1"
    cli(f"fit --config table/rbm {BY_GIBBS} --data.path rows.csv {likelihood} {INTO} table")
    cli(f"{FIT} --data.binarize threshold --model.hidden_sizes [30] {likelihood} {INTO} run")
    for purpose, line in {
        "Sampling": "sample --ckpt_path table --steps 5 --output a.csv",
        "Imputation": "impute --ckpt_path table --input gaps.csv --output b.csv",
        "AIS": "test --ckpt_path run",
    }.items():
        calls.clear()
        assert f"{purpose} runs on the compiled kernels" in cli(line)
        assert {*calls} == {"Walk"}


def test_weights_that_the_kernels_cannot_read_take_the_eager_path():
    assert backend.Kernels().cannot_walk(model([4], 3)) is None
    assert "float32" in backend.Kernels().cannot_walk(model([4], 3).double())
    assert "CPU" in backend.Kernels().cannot_walk(model([4], 3).to("meta"))


@pytest.mark.parametrize(
    ("share", "batch_size", "dtype", "is_eager"),
    [
        (0.6, 2000, torch.bfloat16, True),
        (0.6, 2000, None, False),
        (0.6, 100, torch.bfloat16, False),
        (0.2, 20_000, torch.bfloat16, False),
    ],
)
def test_only_large_dense_products_in_bfloat16_are_left_to_torch(
    share, batch_size, dtype, is_eager, monkeypatch
):
    monkeypatch.setattr(private, "cpu_has_bfloat16", lambda: True)
    learner = ContrastiveGradient(rbm := model([300], 300), Persistent(), dtype=dtype)
    reason = obstacle(learner, rows_for(rbm, 100, share), batch_size)
    assert bool(reason) == is_eager


def test_a_plugins_sampler_and_frozen_weights_take_the_eager_path():
    class Mine(Persistent):
        pass

    rows = rows_for(rbm := model([4], 3), 5)
    assert "sampler Mine" in obstacle(ContrastiveGradient(rbm, Mine()), rows, 5)
    rbm.bias.requires_grad_(False)
    assert "frozen" in obstacle(ContrastiveGradient(rbm, Persistent()), rows, 5)


def test_a_seed_repeats_however_often_a_run_validates(cli):
    for folder, flags in {
        "a": "",
        "b": "--trainer.check_val_every_n_epoch 4",  # and so has steps of several epochs
        "c": "--seed_everything 1",
    }.items():
        cli(f"{FIT} --model.epochs 9 --model.centred true {flags} {INTO} {folder}")
    assert_same_weights("a", "b")
    assert not torch.equal(weights("a")["rbms.0.bias"], weights("c")["rbms.0.bias"])
    history = torch.load("b/model.ckpt", weights_only=True)["history"]
    assert [row["epoch"] for row in history] == [4, 8, 9]


def obstacle(gradient, rows, batch_size):
    return backend.Kernels().cannot_update(Work(gradient, lambda: rows, batch_size, True))
