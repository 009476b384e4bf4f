"""Checkpoints open safely, and those of every released format keep opening.

To add the models of a new format version: python -m tests.model.test_checkpoints
"""

import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import rbmlab
from rbmlab.model.checkpoint import FORMAT_VERSION
from rbmlab.model.model import Model
from tests.helpers import documents, family, run_cli

STORED = Path(__file__).absolute().parents[1] / "checkpoints"
DIGITS = "--config digits/ls_dbn --model.hidden_sizes [4,3]"
OF_DIGITS = ("dbn", "rbm", "dbm", "conv")
KINDS = {
    "dbn": DIGITS,
    "rbm": f"{DIGITS} --model.hidden_sizes [4] --finetune null --data.binarize threshold "
    "--model.sampler tempering --model.sampler.chains 2 --model.penalty cross_entropy "
    "--model.centred true",
    "dbm": f"{DIGITS} --model.machine dbm --model.hidden_sizes [4,3,2] --model.sampler.chains 2 "
    "--finetune.rectified true",
    "conv": f"{DIGITS} --model.machine conv --model.machine.kernels [3,2] --model.sampler cd "
    "--model.centred false",
    "table": (
        "--config table/classifier --data.path table.csv --data.label kind --model.hidden_sizes [4]"
    ),
    "streamed": "--config table/classifier --data.path table.csv --data.label kind "
    "--model.hidden_sizes [4,3] --data.stream true",
    "regressor": "--config table/regressor --data.path table.csv --data.label [size,flag] "
    "--model.hidden_sizes [4]",
    "synthetic": "--config table/synthetic --data.path table.csv --data.weight size --data.bins 3 "
    "--model.hidden_sizes [4] --model.sampler trajectory --model.sampler.chains 3",
    "family": "--config sequences/protein --data.path family.fasta --model.hidden_sizes [4] "
    "--model.sampler.chains 3 --model.ais_steps 10",
    "rsm": "--config text/topics --data.path table.csv --data.text body --model.hidden_sizes [4]",
    "srsm": "--config text/topics --data.path table.csv --data.text body --data.label kind "
    "--model.hidden_sizes [4] --model.label.code binary",
}


def table():
    texts, kinds = documents(30)
    numbers = np.arange(30)
    columns = {
        "size": numbers % 7 / 2,
        "flag": numbers % 2,
        "colour": np.array(list("rgb"))[numbers // 10],
        "wild": np.exp(numbers % 11 * numbers % 13).round(1),
    }
    return pd.DataFrame(columns | {"body": texts, "kind": kinds})


def strongest(couplings):
    """The five greatest norms without the gap, less the average product."""
    norms = np.linalg.norm(couplings[..., :-1, :-1], axis=(2, 3))
    means = norms.sum(0) / (len(norms) - 1)
    return -np.sort(
        (np.outer(means, means) / means.mean() - norms)[np.triu_indices(len(norms), 1)]
    )[:5]


def outputs(kind, path):
    model = rbmlab.load(path)
    rows = np.arange(128).reshape(2, 64) % 17 if kind in OF_DIGITS else table()[:2]
    if kind == "family":
        return np.hstack([model.transform(family(2)).ravel(), strongest(model.couplings())])
    methods = ["transform", "predict" if kind == "regressor" else "predict_proba"]
    return np.hstack([getattr(model, own)(rows) for own in methods if hasattr(model, own)])


@pytest.mark.parametrize(
    "folder", sorted(STORED.glob("*/*/")), ids=lambda p: f"{p.parent.name}-{p.name}"
)
def test_stored_runs_give_their_outputs_and_can_be_tested_and_resumed(folder, cli):
    shutil.copytree(folder, "run")
    wanted = np.array(json.loads(Path("run/expected.json").read_text()))
    assert outputs(folder.name, "run/model.ckpt") == pytest.approx(wanted, abs=1e-5)
    data = "" if folder.name in OF_DIGITS else f"--data.path {folder.parent / 'table.csv'}"
    data = data.replace("table.csv", "family.fasta") if folder.name == "family" else data
    if "rsm" in folder.name:
        assert "moon" in cli("topics --ckpt_path run --words 20")
        assert cli("retrieve moon --ckpt_path run --count 2").count("document") == 2
    assert "test/sparseness" in cli(f"test --ckpt_path run {data}")
    assert "epoch 3/3" in cli(f"fit --ckpt_path run/last.ckpt --trainer.max_epochs 3 {data}")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("version", "name", "predictions", "held_out"),
    [
        # Format 1 took NA, dates and 1.0 for values of their own, and each file's decimal mark.
        ("v1", "messy", "predictions.csv", 8),
        ("v1", "dashes", "dashes.out.csv", 4),  # and a row of units for data
    ],
)
def test_a_stored_run_reads_its_table_as_it_did(version, name, predictions, held_out, cli):
    shutil.copytree(STORED.with_name("stored") / version, ".", dirs_exist_ok=True)
    for _ in range(2):  # the second time, it has been written again in today's format
        cli(f"predict --ckpt_path {name} --input {name}.csv --output out.csv")
        pd.testing.assert_frame_equal(pd.read_csv("out.csv"), pd.read_csv(predictions), atol=1e-5)
        assert f"of {held_out} rows held out" in cli(f"test --ckpt_path {name}")
        assert "Nothing is left" in cli(f"fit --ckpt_path {name}/last.ckpt")
    assert "epoch 3/3" in cli(f"fit --ckpt_path {name}/last.ckpt --trainer.max_epochs 3")


def test_a_first_format_sweep_is_extended(cli):
    shutil.copytree(STORED.with_name("stored") / "v1", ".", dirs_exist_ok=True)
    before = pd.read_csv("sweep/trials.csv")
    output = cli("sweep --trainer.default_root_dir sweep --sweep.trials 3 --data.decimal ,")
    assert "1 trial to run, 2 finished" in output and "did not record their data" in output
    assert {*before["model.lr"]} < {*pd.read_csv("sweep/trials.csv")["model.lr"]}


def test_every_kind_of_model_is_stored_in_the_current_format():
    assert {path.parent.name for path in STORED.glob(f"v{FORMAT_VERSION}/*/model.ckpt")} == set(
        KINDS
    )


def test_a_layer_may_change_an_argument_without_naming_the_class(cli):
    flags = "--model.layers.2.penalty.strength 0.3 --trainer.max_steps 1"
    cli(f"fit {DIGITS} {flags} --trainer.default_root_dir run")
    penalty = Model.load("run").config.stages["layer2"].penalty
    assert penalty["class_path"] == "laplace" and penalty["init_args"]["strength"] == 0.3


class Payload:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def stored():
    return torch.load(STORED / "v1/dbn/last.ckpt", weights_only=True)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (
            lambda path: path.write_bytes((STORED / "v1/dbn/model.ckpt").read_bytes()[:2000]),
            "truncated",
        ),
        (lambda path: path.write_text("hello"), "not an rbmlab checkpoint"),
        (lambda path: torch.save({"state_dict": {}}, path), "not an rbmlab checkpoint"),
        (lambda path: torch.save(stored() | {"format_version": 99}, path), "Upgrade rbmlab"),
        (lambda path: torch.save(stored() | {"state_dict": {}}, path), "damaged"),
        (lambda path: torch.save(stored() | {"history": Payload()}, path), "cannot be opened"),
    ],
)
@pytest.mark.parametrize("command", ["test", "fit", "topics"])
def test_a_bad_file_gets_a_message(write, message, command, refused):
    write(Path("bad.ckpt"))
    assert message in refused(f"{command} --ckpt_path bad.ckpt") and not Path("ran").exists()


NAMED = {"class_path": "canary.Thing", "init_args": {}}


@pytest.mark.parametrize(
    "change",
    [
        {"data": NAMED},
        {"model.penalty": NAMED},
        {"model.penalty": "canary.Thing"},
        {"model.penalty": {"class_path": "combined", "init_args": {"penalties": ["canary.Thing"]}}},
        {
            "model.penalty": {
                "class_path": "combined",
                "init_args": {"penalties": "[{class_path: canary.Thing}]"},
            }
        },
        {"model.optimizer": "canary.Thing"},
        {"model.label": "canary.Thing"},
        {"model.layers": {"1": {"sampler": "canary.Thing"}}},
        {"finetune": "{class_path: canary.Thing}"},
        {"finetune.optimizer_args": {"x": NAMED}},
        {"finetune.trainer": {"callbacks": [NAMED], "logger": "canary.Thing"}},
        {"trainer": {"callbacks": [NAMED], "strategy": "canary.Thing"}},
    ],
    ids=str,
)
def test_opening_imports_nothing_that_a_checkpoint_names(change, monkeypatch, tmp_path):
    Path("canary.py").write_text("class Thing: pass")
    monkeypatch.syspath_prepend(tmp_path)
    checkpoint, [(key, value)] = stored(), change.items()
    section, _, name = key.rpartition(".")
    (checkpoint["config"][section] if section else checkpoint["config"])[name] = value
    torch.save(checkpoint, "last.ckpt")
    statuses = {run_cli(f"{command} --ckpt_path last.ckpt") for command in ("test", "fit")}
    assert sys.modules.pop("canary", None) is None and statuses <= {0, 1}


if __name__ == "__main__":
    version = STORED / f"v{FORMAT_VERSION}"
    shutil.rmtree(version, ignore_errors=True)  # a format may change until it is released
    version.mkdir(parents=True)
    os.chdir(version)
    table().to_csv("table.csv", index=False)
    family(40, path="family.fasta")
    for kind, flags in KINDS.items():
        assert not run_cli(f"fit {flags} --trainer.max_epochs 2 --trainer.default_root_dir {kind}")
        for extra in ("config.yaml", "metrics.csv", "paths.json", ".lock"):
            Path(kind, extra).unlink()
        for path in Path(kind).glob("*.ckpt"):  # the path of this checkout is of no use to others
            checkpoint = torch.load(path, weights_only=True)
            if "path" in (data := checkpoint["config"]["data"]["init_args"]):
                data["path"], checkpoint["origin"]["files"] = Path(data["path"]).name, []
            torch.save(checkpoint, path)
        Path(kind, "expected.json").write_text(json.dumps(outputs(kind, kind).tolist()) + "\n")
