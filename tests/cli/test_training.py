"""`fit`, `validate`, `test` and `recipes`, through the real command line."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from sklearn.datasets import load_digits
from sklearn.metrics import pairwise_distances
from sklearn.svm import SVC

import rbmlab
from rbmlab.model import devices
from rbmlab.model.sampling import draw
from tests.helpers import assert_same_weights, metrics, weights

SMALL = (
    "fit --config digits/ls_dbn --model.hidden_sizes [12,8] --model.epochs 2 --finetune.epochs 2"
    " --trainer.check_val_every_n_epoch 1"
)
INTO = "--trainer.default_root_dir"


def config_of(folder):
    return yaml.safe_load(Path(folder, "config.yaml").read_text())


def printed(cli, line):
    return yaml.safe_load(cli(f"{line} --print_config"))


@pytest.mark.slow
def test_the_demo_learns_and_shows_each_stage_with_its_path(cli):
    output = cli(f"fit --config digits/ls_dbn {INTO} run")
    lines = [line for line in output.splitlines() if not line.startswith("Compiling")]
    assert [line.split()[0] for line in lines] == [
        *("Data:", "Model:", "Run", "layer1", "layer1", "layer2", "layer2"),
        *("finetune", "finetune", "Saved"),
    ]
    assert lines[3] == "layer1 runs on the compiled kernels." and lines[1].endswith("on the CPU.")
    assert "val/accuracy" in cli("validate --ckpt_path run")
    cli("test --ckpt_path run/model.ckpt")
    assert metrics("run")["test/accuracy"] >= 0.96
    log = pd.read_csv("run/metrics.csv")
    assert log.step.is_monotonic_increasing
    assert log["layer1/val/sparseness"].dropna().iloc[-1] > 0 < log["finetune/val/accuracy"].count()
    digits = load_digits()
    judge = SVC(gamma=0.001).fit(digits.data, digits.target)
    pictures = draw(rbmlab.load("run").model_, 200, mean=True).rows
    assert len({*judge.predict(pictures)}) == 10
    assert np.median(pairwise_distances(pictures, digits.data).min(1)) < 16  # smudges lie at 20


def test_help_version_and_recipes_do_not_import_torch():
    code = "import sys; from rbmlab.cli.main import main\n"
    code += "for word in '--help', '--version', 'recipes': main([word])\n"
    code += "assert 'torch' not in sys.modules"
    result = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert "mnist/ls_dbn" in result.stdout and "retrieve" in result.stdout


def test_help_describes_settings_and_classes(cli):
    assert "--model.hidden_sizes" in cli("fit --help")
    assert "How far from the target" in " ".join(cli("fit --model.penalty.help laplace").split())
    assert "Train on exactly" in " ".join(cli("fit --data.help mnist").split())


def test_a_flag_beats_a_config_wherever_it_stands(cli):
    config = printed(cli, "fit --model.lr 1e-3 --model.penalty.strength 3 --config mnist/ls_rbm")
    assert config["model"]["lr"] == 0.001
    assert config["model"]["penalty"]["init_args"]["strength"] == 3


def test_another_class_starts_from_its_own_defaults(cli):
    config = printed(
        cli, "fit --config mnist/ls_rbm --model.penalty.target 0.2 --model.penalty quadratic"
    )
    assert config["model"]["penalty"] == {
        "class_path": "quadratic",
        "init_args": {"strength": 1, "target": 0.2},
    }


def test_configs_layer_and_null_removes(cli):
    line = (
        "fit --config mnist/ls_rbm --config trainer/four_gpus --finetune null --model.penalty null"
    )
    config = printed(cli, line)
    assert (config["trainer"]["devices"], config["finetune"], config["model"]["penalty"]) == (
        4,
        None,
        None,
    )


def test_the_saved_config_repeats_the_run_and_another_seed_does_not(cli):
    cli(f"{SMALL} --seed_everything 3 --model.layers.2.penalty.strength 0.5 {INTO} a")
    text = Path("a/config.yaml").read_text()
    assert "precision" not in text and "rbmlab." not in text and "default_root_dir" not in text
    cli(f"fit --config a/config.yaml {INTO} b")
    assert_same_weights("a", "b")
    cli(f"fit --config a/config.yaml --seed_everything 4 {INTO} c")
    assert not torch.equal(weights("a")["rbms.0.bias"], weights("c")["rbms.0.bias"])


def test_runs_get_new_folders_and_are_never_overwritten(cli, refused):
    for _ in range(2):
        cli(f"{SMALL} --trainer.fast_dev_run true")
    first, _ = sorted(Path("runs").iterdir())
    before = (first / "model.ckpt").read_bytes()
    assert "already holds a run" in refused(f"{SMALL} {INTO} {first}")
    assert (first / "model.ckpt").read_bytes() == before


def test_an_unwritable_folder_is_refused(refused):
    Path("file").touch()
    assert "Cannot write to the run folder" in refused(f"{SMALL} {INTO} file/run")


@pytest.mark.parametrize(
    ("cap", "steps"), [("max_steps 50", [50, 100, 150]), ("max_epochs 1", [41, 82, 123])]
)
def test_caps_apply_to_each_stage(cap, steps, cli):
    cli(f"{SMALL} --trainer.{cap} {INTO} run")
    log = pd.read_csv("run/metrics.csv")
    assert [
        log.step[log[f"{stage}/lr"].notna()].max() for stage in ("layer1", "layer2", "finetune")
    ] == steps


def test_overrides_for_one_layer_and_for_fine_tuning(cli):
    cli(
        f"{SMALL} --model.layers '{{2: {{epochs: 3, penalty: null, lr: 0.02}}}}' "
        f"--finetune.trainer.max_epochs 1 {INTO} run"
    )
    log = pd.read_csv("run/metrics.csv")
    assert [log[f"{stage}/lr"].count() for stage in ("layer1", "layer2", "finetune")] == [2, 3, 1]
    assert log["layer2/lr"].max() == 0.02


def test_lightnings_loggers_and_callbacks_work(cli):
    logger = "{class_path: CSVLogger, init_args: {save_dir: elsewhere}}"
    stop = (
        "{class_path: EarlyStopping, init_args: {monitor: finetune/val/loss, "
        "min_delta: 99, patience: 2}}"
    )
    keep = (
        "{class_path: ModelCheckpoint, init_args: {dirpath: kept, monitor: layer1/val/sparseness}}"
    )
    cli(
        f"{SMALL} --finetune.epochs 9 {INTO} run",
        "--trainer.logger",
        logger,
        "--trainer.callbacks",
        f"[{stop}, {keep}]",
    )
    [log] = Path("elsewhere").rglob("metrics.csv")
    assert pd.read_csv(log)[["layer2/lr", "finetune/lr"]].count().tolist() == [2, 3]
    assert "Nothing is left" in cli("fit --ckpt_path run/last.ckpt")
    assert "val/sparseness" in cli("validate --ckpt_path", *Path("kept").iterdir())


@pytest.mark.parametrize(
    "source", ["--ckpt_path a/model.ckpt", "--config digits/ls_dbn --finetune.start_from a"]
)
def test_fine_tuning_starts_from_an_earlier_run(source, cli, refused):
    cli(f"{SMALL} --finetune null {INTO} a")
    output = cli(f"fit {source} --finetune.epochs 2 --finetune.frozen_layers 1 {INTO} b")
    assert "layer1" not in output and config_of("b")["model"]["hidden_sizes"] == [12, 8]
    before, after = weights("a"), weights("b")
    assert torch.equal(after["network.0.0.weight"], before["rbms.0.visible.inputs.weight"].T)
    assert not torch.equal(after["network.1.0.weight"], before["rbms.1.visible.below.weight"].T)
    cli("fit --ckpt_path b/last.ckpt --finetune.epochs 3")
    assert "cannot take effect" in refused(f"fit {source} --finetune.epochs 1 --model.epochs 3")


def test_testing_takes_the_stored_settings_and_refuses_flags_without_effect(cli, refused):
    cli(f"fit --config pendigits/ls_rbm --data.per_class 5 --trainer.max_steps 2 {INTO} run")
    assert "test/accuracy" in cli("test --ckpt_path run/model.ckpt")
    assert "model.hidden_sizes cannot change" in refused(
        "test --ckpt_path run --model.hidden_sizes [3]"
    )
    assert "data.per_class cannot change" in refused("test --ckpt_path run --data.per_class 3")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--model.penalty lapalce", "Known: combined, cross_entropy"),
        ("--data cifar", "Known: digits, mnist"),
        ("--model.sampler os.system", "Known: cd, persistent"),
        ("--model.optimizer Adamm", "Adam, AdamW"),
        ("--model.schedule StepLR", "step_size"),
        ("--config nothing/here", "Recipes: binary/density"),
        ("--model.penalty.target 1.5", "target must lie between 0 and 1"),
        ("--model.penalty.wrong 1", "wrong"),
        ("--model.hidden_sizes [0]", "sizes above 0"),
        ("--model.hidden_sizes [10000000000]", "GB of memory"),
        ("--model.lr fast", "model.lr"),
        ("--model.layers.3.epochs 1", "Known: 1, 2"),
        ("--model.layers.2.epoch 1", "Known: epochs"),
        ("--data.per_class 500", "per_class is 500, but class 0 has"),
        ("--finetune.dropout 1", "dropout must be"),
        ("--finetune.frozen_layers 3", "frozen_layers is 3"),
        ("--model.hidden_units counts", "cannot be hidden"),
        ("--model.visible_units counts", "whole numbers"),
        ("--model.visible_units gaussian --model.hidden_units gaussian", "both unbounded"),
        ("--model.label.code binary --model.label.bits 3", "Set label.bits to 4"),
        ("--trainer.gradient_clip_val 1", "max_grad_norm"),
        ("--finetune.trainer.limit_train_batches 1", "no effect"),
        ("--trainer.precision 64-true", "32-true or bf16-mixed"),
        ("--trainer.accelerator abacus", "abacus"),
        ("--no_such_flag 1", "no_such_flag"),
    ],
)
def test_mistakes_are_refused_before_training(flags, message, refused):
    assert message in refused(f"{SMALL} {flags} {INTO} run")
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"model: [", "not valid YAML"),
        (b"", "not a config"),
        (b"\xff\xfe", "UTF-8"),
        (b"modle: {}", "modle"),
    ],
)
def test_bad_config_files(content, message, refused):
    Path("bad.yaml").write_bytes(content)
    assert message in refused("fit --config bad.yaml")


def test_divergence_stops_the_run_and_keeps_the_last_good_checkpoint(cli, refused):
    message = refused(f"{SMALL} --model.layers.2.lr 1e30 {INTO} run")
    assert "diverged in layer2" in message and not Path("run/model.ckpt").exists()
    assert all(value.isfinite().all() for value in weights("run", "last.ckpt").values())
    cli("fit --ckpt_path run/last.ckpt --model.layers.2.lr 0.1")


def test_bfloat16_is_the_default_only_where_native_and_large(cli, monkeypatch, eager):
    monkeypatch.setattr(devices, "has_native_bfloat16", lambda _: True)
    large = "fit --config mnist/ls_rbm --trainer.max_steps 1"
    for folder, line in {
        "a": large,
        "b": f"{large} --trainer.precision 32-true",
        "c": SMALL,
    }.items():
        cli(f"{line} {INTO} {folder}")
    assert [rbmlab.load(f).model_.config.trainer["precision"] for f in "abc"] == [
        "bf16-mixed",
        "32-true",
        "32-true",
    ]
    assert {value.dtype for value in weights("a").values()} == {torch.float32}
    assert not torch.equal(weights("a")["rbms.0.bias"], weights("b")["rbms.0.bias"])


@pytest.mark.gpu
@pytest.mark.parametrize("recipe", ["digits/ls_dbn", "newsgroups/hybrid", "mnist/generative"])
def test_a_model_from_a_gpu_scores_alike_on_a_cpu(recipe, cli):
    cli(
        f"fit --config {recipe} --data.validation 0.1 --trainer.accelerator cuda "
        f"--trainer.max_epochs 2 {INTO} run"
    )
    errors = []
    for accelerator in ("cuda", "cpu"):
        cli(f"test --ckpt_path run --trainer.accelerator {accelerator} --model.ais_steps 5")
        errors.append(metrics("run")["test/reconstruction_error"])
    assert errors[0] == pytest.approx(errors[1], rel=1e-3)
