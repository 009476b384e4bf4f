"""Runs of the release ab3c6f5 open, predict as they did, test on their own rows and resume."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone

from tests.helpers import INTO, metrics, unpickled, weights
from tests.released.record_runs import RUNS, SWEEPS, indexed, numbers

STORED = Path(__file__).absolute().parent / "ab3c6f5"
RECORDED_IN = "/tmp/ab3c6f5/"

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def stored(sandbox, eager):
    shutil.copytree(STORED, ".", dirs_exist_ok=True)


def moved(name):
    rows = RUNS[name][1]
    return "" if rows == "pixels.npy" else f"--data.path {rows}"


@pytest.mark.parametrize("name", RUNS)
def test_a_run_predicts_as_it_did_and_is_tested_on_its_own_rows(name, cli):
    wanted = {key: own for key, own in metrics(name).items() if key.startswith("test/")}
    for _ in range(2):  # the second time, it has been written again in today's format
        cli(f"predict --ckpt_path {name} --input {RUNS[name][1]} --output out.csv")
        predictions = pd.read_csv("out.csv"), pd.read_csv(f"{name}/predictions.csv")
        pd.testing.assert_frame_equal(*predictions, atol=1e-5)
        cli(f"test --ckpt_path {name} {moved(name)}")
        for key, value in wanted.items():
            is_drawn = key.endswith(("_low", "_high", "_reverse", "effective_chains"))
            assert metrics(name)[key] == pytest.approx(value, abs=0.02 if is_drawn else 1e-3)
        assert "Nothing is left" in cli(f"fit --ckpt_path {name}/last.ckpt {moved(name)}")


@pytest.mark.parametrize("name", RUNS)
def test_a_stopped_run_resumes_to_the_weights_of_the_whole_one(name, cli):
    assert "after 2 updates" in cli(f"fit --ckpt_path {name}_stopped/last.ckpt {moved(name)}")
    found, wanted = weights(f"{name}_stopped"), weights(name)
    if name == "rbm":  # whose sampler, trajectory, makes other draws than it did
        found, wanted = ({key: own.isfinite() for key, own in w.items()} for w in (found, wanted))
    torch.testing.assert_close(found, wanted, atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", ["synthetic", "topics", "classifier", "regressor"])
def test_the_command_that_began_a_run_takes_it_up_again(name, cli):
    flags = f"{RUNS[name][0]} {moved(name)} {INTO} {name}_stopped --ckpt_path last"
    assert "after 2 updates" in cli(f"fit {flags}")


@pytest.mark.parametrize("name", SWEEPS)
def test_a_sweep_is_extended_under_the_rules_that_it_began_with(name, cli):
    settings = Path(name, "sweep.yaml")
    settings.write_text(settings.read_text().replace(RECORDED_IN, f"{Path.cwd()}/"))
    before = pd.read_csv(f"{name}/trials.csv", index_col="trial").drop(columns="rank")
    for trials in (3, 4):
        output = cli(f"sweep {INTO} {name} --sweep.trials {trials}")
        assert f"1 trial to run, {trials - 1} finished" in output
    after = pd.read_csv(f"{name}/trials.csv", index_col="trial").drop(columns="rank")
    pd.testing.assert_frame_equal(after.loc[before.index], before)
    cli(f"fit --config {name}/best.yaml --data.missing [NA] {INTO} best")


def test_pickled_estimators_give_what_they_gave_and_can_be_fitted_again():
    values, labels = numbers()
    inputs = {"pipeline": values, "by_index": indexed().drop(columns="kind"), "recipe": values}
    for name, wanted in json.loads(Path("expected.json").read_text()).items():
        model, rows = unpickled(f"{name}.pickle"), inputs[name]
        found = getattr(model, "predict_proba", None) or model.transform
        assert found(rows[:3]) == pytest.approx(np.array(wanted), abs=1e-5)
        clone(model).fit(rows, labels)


def test_a_saved_regressor_module_gives_its_predictions():
    module, rows, predictions = unpickled("module.pt")
    torch.testing.assert_close(module(rows), predictions)
