"""A job that is requeued or submitted again, and ranks that fail alone."""

import os
import random
import re
import signal
import time
from pathlib import Path

import pandas as pd
import psutil
import pytest
import torch
from pytorch_lightning import Callback

from rbmlab.backends.cpu import loading, step
from rbmlab.cli.main import is_distributed, is_rank_zero
from rbmlab.lightning import steps
from rbmlab.run.trainers import end_with_parent
from tests.helpers import (
    INTO,
    assert_same_weights,
    documents,
    finish,
    free_port,
    in_small_chunks,
    many_rows,
    metrics,
    on_ranks,
    output,
    run_cli,
    start,
    wait_for,
)

FIT = (
    "fit --config table/classifier --data.path t.csv --data.label group --data.batch_size 40 "
    "--model.hidden_sizes [8,6] --model.epochs 2 --model.sampler persistent --finetune.epochs 2 "
    "--finetune.pieces 0 --trainer.accelerator cpu"
)


@pytest.fixture(autouse=True)
def table(sandbox):
    many_rows().to_csv("t.csv", index=False)


def command(line, environment=None):
    os.environ.update(environment or {})
    in_small_chunks()
    steps.MOST_UPDATES_A_STEP = 3
    return run_cli(line)


def test_the_same_command_resumes_in_a_job_and_nowhere_else(monkeypatch, cli, refused):
    cli(f"{FIT} {INTO} whole")
    assert "Time ran out" in cli(f"{FIT} {INTO} run --trainer.max_time 00:00:00:00")
    assert "already holds a run" in refused(f"{FIT} {INTO} run")
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    assert "with another model.lr" in refused(f"{FIT} {INTO} run --model.lr 0.1")
    assert "Resuming layer" in cli(f"{FIT} {INTO} run")
    assert "Nothing is left to train" in cli(f"{FIT} {INTO} run")
    assert_same_weights("run", "whole")
    tune = f"fit --ckpt_path run/model.ckpt {INTO} tuned"
    cli(f"{tune} --trainer.max_time 00:00:00:00")
    assert "Resuming finetune" in cli(tune)


def test_last_starts_or_resumes(cli, refused):
    assert "needs trainer.default_root_dir" in refused(f"{FIT} --ckpt_path last")
    line = f"{FIT} {INTO} run --ckpt_path last"
    assert "Resuming" not in cli(line)
    assert "finetune epoch 3/3" in cli(f"{line} --finetune.epochs 3")
    assert "cannot change data.batch_size" in refused(f"{line} --data.batch_size 9")


@pytest.mark.parametrize(
    ("place", "wanted"),
    [
        ({"RANK": "0", "LOCAL_RANK": "0", "SLURM_PROCID": "1"}, True),
        ({"RANK": "4", "LOCAL_RANK": "0", "SLURM_PROCID": "0"}, False),
        ({"SLURM_PROCID": "1"}, False),
        ({"NODE_RANK": "1", "LOCAL_RANK": "0"}, False),
    ],
)
def test_who_leads(place, wanted, monkeypatch):
    for name, value in place.items():
        monkeypatch.setenv(name, value)
    assert is_rank_zero()
    token = is_distributed.set(True)
    assert is_rank_zero() is wanted
    is_distributed.reset(token)


class Warned(Callback):
    """The last rank gets SLURM's warning, once."""

    def on_train_batch_end(self, trainer, module, *_):
        is_last = trainer.global_rank == trainer.world_size - 1
        if is_last and module.progress.stage == "layer2" and not Path("warned").exists():
            Path("warned").touch()
            os.kill(os.getpid(), signal.SIGUSR1)


def srun(line, tasks, **more):
    job = {
        "JOB_ID": 7,
        "NTASKS": tasks,
        "NTASKS_PER_NODE": tasks,
        "NODELIST": "localhost",
        "NODEID": 0,
        "STEP_ID": 0,
    } | more
    shared = {"MASTER_PORT": str(free_port()), "PATH": f"{Path.cwd()}:{os.environ['PATH']}"}
    places = [job | {"PROCID": rank, "LOCALID": rank} for rank in range(tasks)]
    places = [shared | {f"SLURM_{k}": str(v) for k, v in own.items()} for own in places]
    return finish([start(command, line, own)[0] for own in places])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("tasks", "array", "name"), [(1, {"ARRAY_JOB_ID": 5, "ARRAY_TASK_ID": 2}, "5_2"), (2, {}, "7")]
)
def test_sigusr1_saves_and_requeues(tasks, array, name):
    Path("scontrol").write_text('#!/bin/sh\necho "$@" >> asked\n')
    Path("scontrol").chmod(0o755)
    line = f"{FIT} --data.stream true --trainer.devices {tasks}"
    assert srun(f"{line} {INTO} whole", tasks) == [0] * tasks, output()
    line += f" {INTO} run --trainer.callbacks [{__name__}.Warned]"
    assert srun(line, tasks, **array) == [128 + signal.SIGUSR1] * tasks, output()
    assert Path("asked").read_text() == f"requeue {name}\n" and "is requeued" in output()
    assert srun(line, tasks, **array) == [0] * tasks and "Resuming layer2" in output()
    assert_same_weights("run", "whole")


@pytest.mark.slow
def test_too_few_tasks_are_refused():
    assert srun(f"{FIT} --trainer.devices 2", 1) == [1] and "launcher started 1" in output()


def _one_differs(line, rank, flags):
    return command(f"{line} {flags}" if int(os.environ["RANK"]) == rank else line)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rank", "flags", "cause"),
    [
        (0, f"{INTO} used", "already holds"),
        (2, "--data.path absent.csv", "no such file"),
        (1, "--data.path absent.csv --data.stream true", "no such file"),
        (0, "--config absent.yaml", "absent.yaml"),
        (2, "--ckpt_path absent", "no checkpoint"),
    ],
)
def test_a_refusal_on_one_rank_ends_all(rank, flags, cause):
    Path("used").mkdir(), Path("used/model.ckpt").touch()
    line = f"{FIT} --trainer.devices 3 {INTO} run" + " --data.stream true" * ("stream" in flags)
    assert finish(start(_one_differs, line, rank, flags, ranks=3), 60) == [1] * 3, output()
    assert cause in output() and output().count("error: ") == 3, output()
    assert "Traceback" not in output()


class Deaf(Callback):
    """Rank 0 waits as in an exchange of NCCL, which notices no loss, and rank 1 fails."""

    def on_train_start(self, trainer, module):
        time.sleep(1000 * trainer.is_global_zero)
        raise ZeroDivisionError("of rank 1")


@pytest.mark.slow
def test_a_rank_that_cannot_be_interrupted_ends_too():
    line = f"{FIT} --trainer.devices 2 --trainer.callbacks [{__name__}.Deaf]"
    assert finish(start(command, line, ranks=2), 60) == [1, 1]
    assert "error: Rank 1 failed, so all end: of rank 1" in output()


def _ready(line):
    loading.load(step.step)  # now, since starting Numba takes longer than the whole run
    return command(line)


@pytest.mark.slow
@pytest.mark.parametrize("ranks", [1, 2])
def test_a_stream_resumes_bit_for_bit_after_random_kills(ranks):
    line = f"{FIT} --data.stream true --data.weight x --trainer.devices {ranks} --save_every 0"
    assert finish(start(_ready, f"{line} {INTO} whole", ranks=ranks)) == [0] * ranks, output()
    chance, last, points = random.Random(ranks), Path("run/last.ckpt"), []
    while not Path("run/model.ckpt").exists():
        processes = start(_ready, f"{line} {INTO} run --ckpt_path last", ranks=ranks)
        for _ in range(chance.randrange(4, 14)):  # that many more saves
            seen = last.exists() and last.stat().st_mtime_ns
            wait_for(
                lambda seen=seen, first=processes[0]: (
                    not first.is_alive() or (last.exists() and last.stat().st_mtime_ns != seen)
                )
            )
        time.sleep(chance.uniform(0, 0.02))
        chance.choice(processes).kill()
        finish(processes)
        saved = torch.load(last, weights_only=True)["progress"]
        points.append((saved["stage"], saved["updates"]))
        assert len(points) < 60, output()
    assert_same_weights("run", "whole")
    assert {stage for stage, _ in points} == {"layer1", "layer2", "finetune"} and len(points) > 4


@pytest.mark.slow
@pytest.mark.parametrize(
    "line",
    [
        f"{FIT} --data.weight x --finetune.adversarial 0.1",
        "fit --config text/topics --data.path t.jsonl --data.label kind --model.hidden_sizes [6] "
        "--model.epochs 30 --model.sampler persistent",
    ],
)
def test_a_rank_without_rows_waits_for_nothing(line, cli):
    """These files are one piece each."""
    frame = many_rows()
    frame.assign(group=frame.group.where(frame.index % 2 == 0)).to_csv("t.csv", index=False)
    texts, kinds = documents(300)
    pd.DataFrame({"body": texts, "kind": kinds}).to_json("t.jsonl", orient="records", lines=True)
    on_ranks(3, f"{line} --data.stream true {INTO} run")
    cli("test --ckpt_path run")
    assert metrics("run")["test/accuracy"] > 0.85


def _outlived(path):
    os.getppid = lambda parent=os.getppid(): parent  # as on Windows  # noqa: B008
    end_with_parent()
    path.write_text(str(os.getpid()))
    time.sleep(100)


def _leaves_a_child(path):
    if not os.fork():
        _outlived(path)
    wait_for(lambda: path.exists() and path.read_text())


@pytest.mark.slow
def test_a_rank_ends_with_its_parent_where_the_parents_number_stays():
    path = Path("child")
    assert finish(start(_leaves_a_child, path)) == [0]

    def has_ended():
        try:
            return psutil.Process(int(path.read_text())).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_for(has_ended, 20)


def _counting_bytes(line):
    run_cli(f"{line} --data.path t.csv {INTO} first")  # after which nothing is left to import
    before = psutil.Process().io_counters().read_chars
    status = run_cli(line)
    print(f"read {psutil.Process().io_counters().read_chars - before} bytes", flush=True)
    return status


@pytest.mark.slow
@pytest.mark.parametrize("name", ["large.csv", "large.parquet"])
def test_four_ranks_each_read_about_a_quarter(name):
    frame = many_rows(600_000).dropna()
    frame.to_csv("large.csv", index=False), frame.to_parquet("large.parquet", row_group_size=32_200)
    line = f"{FIT} --data.path {name} --data.stream true --data.batch_size 20000 --finetune null"
    for ranks in (1, 4):
        flags = f"{line} --model.hidden_sizes [2] --trainer.devices {ranks}"
        assert finish(start(_counting_bytes, flags, ranks=ranks)) == [0] * ranks, output()
        Path("first").rename(f"first{ranks}")
    alone, *shares = map(int, re.findall(r"read (\d+) bytes", output()))
    assert len(shares) == 4 and all(0.2 < own / alone < 0.33 for own in shares), (alone, shares)
