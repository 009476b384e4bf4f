"""Figures and settings are what they claim."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn import metrics as reference
from sklearn.base import clone

import rbmlab
from rbmlab.core.machines import convolution
from rbmlab.estimators import DBNClassifier, DBNRegressor, RBMTransformer
from tests.defaults.tables import CLASSIFIER, RBM, page, saved
from tests.helpers import INTO, finish, metrics, output, start

pytestmark = pytest.mark.filterwarnings("ignore::rbmlab.RbmlabWarning")
BITS = np.random.default_rng(0).integers(2, size=(60, 6)).astype(float)


def weighted(count, seed):
    """The light rows follow the opposite rule."""
    rng = np.random.default_rng(seed)
    x, heavy = rng.normal(size=count), rng.random(count) < 0.4
    y = np.where(heavy, x, -x)
    return pd.DataFrame({"x": x, "w": np.where(heavy, 50, 1), "y": y, "kind": (y > 0) * 1})


def test_metrics_count_rows_by_their_weights(cli):
    test = weighted(200, 1)
    files = f"{saved(weighted(500, 0))} --data.test_path {saved(test, 'test.csv')} --data.weight w"
    cli(f"{CLASSIFIER} {files} --data.label kind --data.ignore y --finetune.keep accuracy")
    cli("test --ckpt_path run")
    model, weights = rbmlab.load("run"), {"sample_weight": test.w}
    guesses, chances = model.predict(test), model.predict_proba(test)[:, 1]
    wanted = {
        "accuracy": reference.accuracy_score(test.kind, guesses, **weights),
        "balanced_accuracy": reference.balanced_accuracy_score(test.kind, guesses, **weights),
        "f1_macro": reference.f1_score(test.kind, guesses, average="macro", **weights),
        "roc_auc": reference.roc_auc_score(test.kind, chances, **weights),
        "loss": reference.log_loss(test.kind, chances, **weights),
    }
    assert {k: metrics("run")[f"test/{k}"] for k in wanted} == pytest.approx(wanted, abs=1e-4)
    assert pd.read_csv("run/metrics.csv")["finetune/val/accuracy"].max() > 0.9

    flags = f"--data.label y --data.ignore kind --model.likelihood true {INTO} numbers"
    cli(f"fit --config table/regressor --model.hidden_sizes [8] --data.path {files} {flags}")
    cli("test --ckpt_path numbers")
    model = rbmlab.load("numbers")
    wanted = {
        "r2": reference.r2_score(test.y, model.predict(test), **weights),
        "mae": reference.mean_absolute_error(test.y, model.predict(test), **weights),
        "log_likelihood": np.average(model.log_likelihood(test), weights=test.w),
    }
    assert {k: metrics("numbers")[f"test/{k}"] for k in wanted} == pytest.approx(wanted, abs=1e-3)


def test_a_sweep_ranks_by_weighted_metrics(cli):
    flags = "--data.weight w --data.label kind --data.ignore y --sweep.space.finetune.lr [0.03]"
    cli(f"{CLASSIFIER.replace('fit', 'sweep')} {saved(weighted(500, 0))} {flags}")
    assert pd.read_csv("run/trials.csv")["val/accuracy"][0] > 0.9


@pytest.mark.parametrize("flags", ["", "--data.stream true"])
def test_copies_of_a_row_do_not_flatter_the_test(flags, small_chunks, cli):
    rng = np.random.default_rng(0)
    rows = (
        pd.DataFrame(rng.normal(size=(150, 20))).add_prefix("x").assign(y=rng.integers(2, size=150))
    )
    saved(pd.concat([rows] * 4).assign(id=range(600)))
    cli(f"{CLASSIFIER} t.csv --data.label y --finetune.prior 0 --finetune.epochs 60 {flags}")
    cli("test --ckpt_path run")
    assert rbmlab.load("run").score(rows, rows.y) > 0.8 and metrics("run")["test/accuracy"] < 0.75


def test_the_frequent_rows_of_a_narrow_table_are_on_both_sides():
    frame = pd.DataFrame(np.random.default_rng(0).choice([*"abc"], (600, 4))).add_prefix("c")
    data = rbmlab.create("datamodules", "table", path=frame)
    train, test = (
        {*map(tuple, torch.cat([own[0] for own in loader]).tolist())}
        for loader in (data.train_dataloader(), data.test_dataloader())
    )
    assert len(test & train) > 0.9 * len(test)


def test_a_sweep_without_labels_ranks_by_likelihood(cli, refused):
    rng = np.random.default_rng(0)
    saved(
        pd.DataFrame((rng.random((400, 1)) + 0.4 * rng.normal(size=(400, 8)) > 0.5) * 1).add_prefix(
            "b"
        )
    )
    line = f"{RBM.replace('fit', 'sweep')} t.csv --model.epochs 30"
    cli(f"{line} --sweep.space.model.init_std [0.01,3]")
    trials = pd.read_csv("run/trials.csv")
    assert (
        trials["model.init_std"][0] == 0.01 and trials["val/log_likelihood"].is_monotonic_decreasing
    )
    assert "cannot be compared" in refused(f"{line} --sweep.space.data.bins [2,4] {INTO} other")


def test_an_argument_beats_a_recipe_even_if_it_equals_its_default():
    given = RBMTransformer(256, n_iter=10, config="table/rbm")
    later = RBMTransformer(config="table/rbm").set_params(n_components=256, n_iter=10)
    for model in given, clone(given), clone(later):
        assert (model.fit(BITS).components_.shape, model.n_iter_) == ((256, 6), 10)


def test_a_recipe_takes_overrides_and_n_iter_counts_the_epochs_that_ran():
    model = clone(RBMTransformer(config=["table/rbm", {"model.auto_epochs": 3}])).fit(BITS)
    assert (model.components_.shape, model.n_iter_) == ((100, 6), 3)


def test_the_transformer_takes_sample_weights():
    model = RBMTransformer(2, n_iter=20, random_state=0)
    first = model.fit(BITS, sample_weight=BITS[:, 0]).sample(200, random_state=0)[:, 0]
    assert first.mean() > 0.9


@pytest.mark.parametrize("kind", [DBNClassifier, DBNRegressor])
def test_estimators_hold_rows_out_only_if_something_uses_them(kind):
    def validates(**settings):
        model = kind([2], pretrain_epochs=1, finetune_epochs=1, **settings).fit(BITS, BITS[:, 0])
        return "finetune/val/loss" in model.model_.history[-1]

    assert not validates() and validates(validation=0.1)
    assert validates(config={"finetune.keep": "loss"})


def test_the_report_sees_gaps_and_the_unbalanced_model(cli):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(1500, 3))).add_prefix("x")
    cli(f"{RBM} {saved(frame.assign(x2=frame.x2.mask(frame.x0 > -1)))} --data.bins null")
    text = re.sub(r"<[^>]+>|\s+", " ", page(cli))
    for title in ("tells them apart", "unbalanced model"):
        assert float(re.search(rf"{title}\s+([\d.]+)", text)[1]) > 0.85


@pytest.fixture
def a_later_task(monkeypatch):
    """Of a SLURM job whose tasks each do work of their own, beside another project's file."""
    place = {"NTASKS": 4, "PROCID": 1, "LOCALID": 1, "NODEID": 0, "JOB_ID": 7, "JOB_NAME": "job"}
    for name, value in place.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    torch.save({"state_dict": {}}, "hpc_ckpt_1.ckpt")


def features():
    return RBMTransformer(3, n_iter=2, random_state=0).fit_transform(BITS)


def test_one_device_works_alone_in_any_task_of_a_job(cli, people, request):
    wanted = features()
    request.getfixturevalue("a_later_task")
    assert (features() == wanted).all()
    cli(f"{CLASSIFIER} people.csv --data.label group")
    assert "test/accuracy" in cli("test --ckpt_path run") and metrics("run")
    cli("predict --ckpt_path run --input people.csv --output o.csv")
    assert len(pd.read_csv("o.csv")) == len(people) and Path("run/metrics.csv").exists()


def within_the_users_own_group():
    torch.distributed.init_process_group("gloo")
    np.save(f"rank{torch.distributed.get_rank()}.npy", features())
    torch.distributed.barrier()


@pytest.mark.slow
def test_an_estimator_does_not_join_the_users_own_processes():
    assert finish(start(within_the_users_own_group, ranks=2)) == [0, 0], output()
    assert all((np.load(f"rank{rank}.npy") == features()).all() for rank in (0, 1))


def test_convolutions_run_without_tf32_and_leave_the_flag_as_it_was(monkeypatch):
    flags, seen = torch.backends.cudnn.conv, set()

    def spy(*arguments):
        seen.add(flags.fp32_precision)
        return torch.nn.functional.conv2d(*arguments)

    monkeypatch.setattr(convolution, "conv2d", spy)
    before, config = flags.fp32_precision, {"model.machine": {"class_path": "conv", "kernels": 2}}
    RBMTransformer(2, n_iter=1, config=config).fit_transform(BITS.reshape(-1, 3, 4))
    assert seen == {"ieee"} and flags.fp32_precision == before != "ieee"


def test_the_test_rows_of_a_table_that_was_made_up_with_the_seed_0_are_like_the_others():
    frame = pd.DataFrame({"x": np.random.default_rng(0).random(2000)})
    held_out = rbmlab.create("datamodules", "table", path=frame).splits.held_out("test")
    assert held_out.examples.inputs.x.mean() == pytest.approx(0.5, abs=0.05)
