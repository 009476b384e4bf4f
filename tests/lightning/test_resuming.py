"""Nothing is lost to a signal, a kill or a full disk."""

import json
import os
import random
import resource
import signal
import time
from pathlib import Path

import pandas as pd
import pytest
import torch
from pytorch_lightning import Callback

from rbmlab.backends.cpu import loading, step
from rbmlab.lightning import steps
from tests.helpers import (
    assert_same_weights,
    finish,
    on_ranks,
    output,
    run_cli,
    start,
    wait_for,
    weights,
)

pytestmark = pytest.mark.slow

INTO = "--trainer.default_root_dir"
FIT = (
    "fit --config digits/ls_dbn --data.batch_size 200 --data.binarize sample "
    "--trainer.accelerator cpu "
    "--model.hidden_sizes [12,8] --model.epochs 2 --finetune.epochs 3 --model.sampler persistent "
    "--model.penalty cross_entropy --model.penalty.decay 0.9 --model.layers.2.optimizer Adam "
    "--model.layers.2.sampler tempering --model.layers.2.sampler.temperatures 3 "
    "--model.centred true"
)
RESUME = "fit --ckpt_path run/last.ckpt"


def _in_short_steps(line):
    """Steps of three updates, so that a save can fall in the middle of an epoch."""
    steps.MOST_UPDATES_A_STEP = 3
    loading.load(step.step)  # now, since starting Numba takes longer than the whole run
    return run_cli(line)


class SignalAt(Callback):
    """The last rank signals itself at each of some (stage, updates), once."""

    def __init__(self, points: list[str]):
        self.points = points

    def on_train_batch_end(self, trainer, module, *_):
        point = f"{module.progress.stage}@{module.progress.updates}"
        if (
            trainer.global_rank == trainer.world_size - 1
            and point in self.points
            and not Path(point).exists()
        ):
            Path(point).touch()
            os.kill(os.getpid(), [signal.SIGTERM, signal.SIGINT][self.points.index(point) % 2])


def progress():
    saved = torch.load("run/last.ckpt", weights_only=True)["progress"]
    return f"{saved['stage']}@{saved['updates']}"


@pytest.mark.parametrize("ranks", [1, *(pytest.param(n, marks=pytest.mark.slow) for n in (2, 4))])
def test_signals_save_and_resuming_gives_the_very_same_weights(ranks):
    on_ranks(ranks, f"{FIT} {INTO} whole")
    points = ["layer1@3", "layer1@14", "layer2@7", "finetune@10"]  # an epoch has 7 updates
    callback = repr(
        json.dumps({"class_path": f"{__name__}.SignalAt", "init_args": {"points": points}})
    )
    line = f"{FIT} {INTO} run --trainer.devices {ranks} --trainer.callbacks {callback}"
    for number, point in enumerate(points):
        assert (
            finish(start(_in_short_steps, line, ranks=ranks)) == [[143, 130][number % 2]] * ranks
        ), output()
        assert progress() == {"layer1@14": "layer2@0"}.get(point, point)
        assert output().count(f"rbmlab {RESUME}") == number + 1
        line = RESUME
    assert finish(start(_in_short_steps, RESUME, ranks=ranks)) == [0] * ranks, output()
    assert_same_weights("run", "whole")
    pd.testing.assert_frame_equal(
        pd.read_csv("run/metrics.csv"), pd.read_csv("whole/metrics.csv"), check_like=True
    )


def test_twenty_kills_at_random_moments(cli):
    line = f"{FIT} --save_every 0"
    began = time.monotonic()
    cli(f"{line} {INTO} whole")
    duration, chance, points = time.monotonic() - began, random.Random(0), []
    while len(points) < 20:
        [process] = start(_in_short_steps, f"{line} {INTO} run")
        wait_for(Path("run/last.ckpt").exists)
        process.join(chance.uniform(0, duration))
        process.kill()
        if finish([process]) == [-signal.SIGKILL]:
            points.append(progress())
            cli(RESUME)
        assert_same_weights("run", "whole")
        Path("run").rename(f"run{chance.random()}")
    assert len(set(points)) > 5, points


def test_another_number_of_ranks_carries_on_and_says_so(cli):
    on_ranks(2, f"{FIT} --finetune null {INTO} run")
    assert "is from 2 cpu process(es) and this run has 1" in cli(
        f"{RESUME} --trainer.devices 1 --trainer.strategy auto --model.layers.2.epochs 3"
    )
    assert progress() == "layer2@21"


def test_a_finished_run_is_extended_as_if_it_had_been_longer(cli):
    line = f"{FIT} --finetune.schedule constant"
    cli(f"{line} --finetune.epochs 5 {INTO} whole")
    cli(f"{line} {INTO} run")
    cli("test --ckpt_path run")
    assert "Nothing is left to train" in cli(RESUME) and Path("run/metrics.json").exists()
    cli(f"{RESUME} --finetune.epochs 5")
    assert_same_weights("run", "whole")
    assert not Path("run/metrics.json").exists()


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--model.epochs 9", "epochs of layer1"),
        ("--model.hidden_sizes [5,5]", "model.hidden_sizes"),
        ("--finetune.optimizer SGD", "optimizer of finetune"),
        ("--data.batch_size 10", "data.batch_size"),
        ("--seed_everything 5", "seed_everything"),
        (f"{INTO} other", "its own folder"),
    ],
)
def test_a_flag_that_comes_too_late_is_refused(flag, message, cli, refused):
    cli(f"{FIT} --trainer.max_steps 1 {INTO} run")
    assert message in refused(f"{RESUME} {flag}")


def test_changed_data_is_refused(cli, refused, people):
    cli(f"fit --config table/rbm --data.path people.csv --model.epochs 1 {INTO} run")
    people[1:].to_csv("people.csv", index=False)
    assert "data has changed" in refused(f"{RESUME} --model.epochs 2")
    assert "data has changed" in refused("test --ckpt_path run")


def _on_a_full_disk(line):
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
    return run_cli(line)


def test_a_full_disk_leaves_the_checkpoint_whole(cli):
    cli(f"{FIT} {INTO} run")
    before = Path("run/last.ckpt").read_bytes()
    assert finish(start(_on_a_full_disk, f"{RESUME} --finetune.epochs 4")) == [1]
    assert "Could not write run/last.ckpt" in output() and "Traceback" not in output()
    assert Path("run/last.ckpt").read_bytes() == before and weights("run", "last.ckpt")
    assert not list(Path("run").glob("*.partial"))
