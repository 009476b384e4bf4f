"""What a release stored opens whole: run folders, a Trainer's checkpoint, and pickles."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from pytorch_lightning import Trainer
from sklearn.base import clone

import rbmlab
from tests.helpers import INTO, metrics, unpickled, weights
from tests.released.record import BITS, FRAME, PIXELS, PLAIN, SETTINGS, TEXTS

STORED = Path(__file__).absolute().parent / "d87434d"
EXPECTED = {k: np.array(v) for k, v in json.loads((STORED / "expected.json").read_text()).items()}

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def stored(sandbox):
    shutil.copytree(STORED, ".", dirs_exist_ok=True)


def test_a_finished_run_is_tested_reported_and_repeated_with_the_same_names(cli):
    wanted = metrics("finished")
    cli("report finished")
    cli("test --ckpt_path finished")
    assert {name: metrics("finished")[name] for name in wanted} == pytest.approx(wanted, abs=1e-5)
    cli(f"fit --config finished/config.yaml {INTO} again")
    assert {*pd.read_csv("finished/metrics.csv")} <= {*pd.read_csv("again/metrics.csv")}


def test_a_run_that_a_signal_stopped_resumes_to_the_weights_of_a_whole_one(cli, eager):
    assert "Resuming layer2 after 5 updates" in cli("fit --ckpt_path stopped/last.ckpt")
    torch.testing.assert_close(weights("stopped"), weights("finished"), atol=1e-4, rtol=0)
    found, wanted = (pd.read_csv(f"{name}/metrics.csv") for name in ("stopped", "finished"))
    pd.testing.assert_frame_equal(found[wanted.columns], wanted, atol=1e-3)


def test_such_a_run_also_resumes_on_the_kernels_with_their_own_noise(cli):
    before = weights("stopped", "last.ckpt")
    assert "layer2 runs on the compiled kernels" in cli("fit --ckpt_path stopped/last.ckpt")
    found, wanted = weights("stopped"), weights("finished")
    first, second = "rbms.0.visible.inputs.weight", "rbms.1.visible.below.weight"
    assert torch.equal(found[first], wanted[first])
    assert not torch.equal(found[second], before[second])
    logs = (pd.read_csv(f"{name}/metrics.csv") for name in ("stopped", "finished"))
    pd.testing.assert_frame_equal(
        *(log.filter(regex="step|error") for log in logs), check_like=True, atol=1e-3
    )


def test_a_trainers_own_checkpoint_opens_and_resumes():
    features = rbmlab.load("lightning.ckpt").transform(PIXELS)
    assert features == pytest.approx(EXPECTED["lightning"], abs=1e-5)
    data, module = (
        rbmlab.create("datamodules", "digits", batch_size=300),
        rbmlab.Pretraining(**SETTINGS),
    )
    Trainer(**PLAIN, max_epochs=-1).fit(module, datamodule=data, ckpt_path="lightning.ckpt")
    assert [row["step"] for row in module.model.history] == [5, 10, 15, 20]


@pytest.mark.parametrize(
    ("name", "rows"),
    [("online", BITS), ("classifier", FRAME), ("topics", TEXTS), ("loaded", PIXELS)],
)
def test_a_pickled_estimator_gives_its_features_and_is_saved_and_cloned(name, rows):
    estimator = unpickled(f"{name}.pickle")
    estimator.save("saved.ckpt")
    for own in (estimator, rbmlab.load("saved.ckpt")):
        assert own.transform(rows[:2]) == pytest.approx(EXPECTED[name], abs=1e-5)
    assert clone(estimator).fit(rows, np.arange(len(rows)) % 2).transform(rows).shape[0] == len(
        rows
    )


def test_a_pickled_estimator_goes_on_with_its_momentum_chains_and_noise(eager):
    estimator = unpickled("online.pickle")
    found = estimator.partial_fit(BITS).components_
    assert found == pytest.approx(EXPECTED["online_again"], abs=1e-5)


def test_a_saved_torch_module_gives_its_logits():
    network, label_block = unpickled("modules.pt")
    for module, rows, logits in network, label_block:
        torch.testing.assert_close(module(rows), logits)
