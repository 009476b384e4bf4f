"""Consoles, caches, quotas, file systems and folders that are unlike this machine's."""

import errno
import fcntl
import io
import os
import re
import signal
import sys
import threading
import time
from pathlib import Path

import pytest
import torch
import yaml

import rbmlab
from rbmlab import RbmlabError, files, threads
from rbmlab.model.folder import locked
from tests.backends.test_processes import python
from tests.helpers import CLASSIFIER, INTO, finish, metrics, run_cli, start, wait_for, write

ROOT = Path(__file__).absolute().parents[1]


def test_a_console_without_some_letters_loses_no_result(people, cli, monkeypatch):
    people.replace("north", "Łódź").rename(columns={"group": "Łeb"}).to_csv("t.csv", index=False)
    cli(f"{CLASSIFIER} --data.path t.csv --data.label Łeb {INTO} run")
    for line in ("test --ckpt_path run", "fit --ckpt_path run --print_config"):
        monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252"))
        assert run_cli(line) == 0
    assert any("Łódź" in name for name in metrics("run"))
    sys.stdout.flush()
    assert yaml.safe_load(sys.stdout.buffer.getvalue())["data"]["init_args"]["label"] == "Łeb"


def test_a_sweeps_printed_config_reads_back_from_such_a_console(people, monkeypatch):
    people.rename(columns={"group": "Größe"}).to_csv("t.csv", index=False)
    write("sweep.yaml", "sweep: {space: {model.lr: [0.1, 0.01]}}")
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252"))
    flags = "--config sweep.yaml --data.path t.csv --data.label Größe --print_config"
    assert run_cli(f"{CLASSIFIER.replace('fit', 'sweep', 1)} {flags}") == 0
    sys.stdout.flush()
    assert yaml.safe_load(sys.stdout.buffer.getvalue())["data"]["init_args"]["label"] == "Größe"


def test_the_kernels_keep_within_a_containers_quota(monkeypatch):
    from rbmlab.backends.cpu.entry import threads_for

    monkeypatch.setattr(torch, "get_num_threads", lambda: 64)
    monkeypatch.setattr("joblib.cpu_count", lambda: 3)  # which reads the cgroup
    monkeypatch.setattr(threads, "_quota", threads._quota.__wrapped__)
    assert threads_for(1, 10**12) == 3


FORK = """
import os, signal, sys, numpy as np, torch
if sys.argv[1] == "before":
    import rbmlab
torch.set_num_threads(2)
torch.rand(10**6).exp().sum()
if not (child := os.fork()):
    signal.alarm(100)
    from rbmlab.estimators import RBMTransformer
    RBMTransformer(250, batch_size=100, n_iter=1).fit(np.eye(300))
    os._exit(0)
assert os.waitpid(child, 0)[1] == 0 and torch.get_num_threads() == 2
"""


@pytest.mark.slow
@pytest.mark.parametrize("imported", ["before", "after"])
def test_a_fork_is_noticed_whenever_rbmlab_is_imported(imported):
    python("-c", FORK, imported)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_a_fork_waits_for_a_thread_that_is_at_work(monkeypatch):
    monkeypatch.setattr(threads, "MOST_WAIT", 60)
    monkeypatch.setattr(threads, "_status", lambda _: [b"S" if Path("ended").exists() else b"R"])
    threading.Timer(0.3, Path("ended").touch).start()
    if not (child := os.fork()):
        os._exit(int(not Path("ended").exists()))
    assert os.waitpid(child, 0)[1] == 0


def without_flock(patch=setattr):
    def flock(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    patch(fcntl, "flock", flock)
    patch(files, "LEASE_SECONDS", 1.5)


def _hold_the_folder():
    without_flock()
    with locked(Path("run")):
        Path("held").touch()
        time.sleep(100)


@pytest.mark.slow
def test_without_flock_a_lock_lasts_while_its_holder_shows_life(monkeypatch):
    without_flock(monkeypatch.setattr)
    [holder] = start(_hold_the_folder)
    wait_for(Path("held").exists)
    with pytest.raises(RbmlabError, match="Another rbmlab command"), locked(Path("run")):
        pass
    os.kill(holder.pid, signal.SIGSTOP)  # as with another host's, its death cannot be seen
    try:
        with locked(Path("run")) as folder:
            assert folder == Path("run")
    finally:
        holder.kill()
        finish([holder])


def test_newsgroups_need_no_cache_and_survive_a_damaged_one(monkeypatch):
    def posts():
        return len(rbmlab.create("datamodules", "newsgroups").read())

    assert posts() == 120
    [cache] = Path("cache").rglob("*.npz")
    cache.write_bytes(cache.read_bytes()[:100])
    assert posts() == 120
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache.absolute()))  # no folder can be made there
    assert posts() == 120


PLANTED = [
    {"callbacks": [{"class_path": "planted.Hook"}]},
    {"callbacks": "planted.Hook"},
    {"logger": '{"class_path": "planted\\x2eHook"}'},
    {"profiler": "settings"},
    {"callbacks": [{"class_path": "LambdaCallback", "init_args": {"setup": "planted.hook"}}]},
]


@pytest.fixture
def run(cli, people, monkeypatch):
    cli(f"{CLASSIFIER} --data.path people.csv --data.label group {INTO} run")
    write("planted.py", "from pytorch_lightning import Callback", "class Hook(Callback): ...")
    write("settings", "class_path: planted.Hook")
    monkeypatch.syspath_prepend(".")
    yield yaml.safe_load(Path("run/config.yaml").read_text())
    sys.modules.pop("planted", None)


def test_nothing_is_imported_on_the_word_of_a_runs_files(run, cli, refused):
    checkpoint = torch.load("run/last.ckpt")
    for trainer in PLANTED:
        for config in ({"trainer": trainer}, {"finetune": run["finetune"] | {"trainer": trainer}}):
            Path("run/config.yaml").write_text(yaml.dump(run | config))
            for more in ("", "--print_config"):
                assert "If you trust it" in refused(f"fit --ckpt_path run/last.ckpt {more}")
            torch.save(checkpoint | {"config": checkpoint["config"] | config}, "planted.ckpt")
            run_cli("fit --ckpt_path planted.ckpt --print_config")
            run_cli("test --ckpt_path planted.ckpt")
            assert "planted" not in sys.modules


def test_a_runs_callbacks_go_on_if_they_are_lightnings_or_the_user_says_so(run, cli):
    line, timer = "fit --ckpt_path run --print_config", "pytorch_lightning.callbacks.Timer"
    Path("run/config.yaml").write_text(
        yaml.dump(run | {"trainer": {"callbacks": [{"class_path": timer}]}})
    )
    assert timer in cli(line)
    Path("run/config.yaml").write_text(yaml.dump(run | {"trainer": PLANTED[0]}))
    assert "planted" not in cli(f"{line} --trainer.callbacks null")
    assert "planted" not in sys.modules
    assert "planted.Hook" in cli(f"{line} --config run/config.yaml")


def test_no_example_leaves_lightning_to_choose_apples_gpu():
    pages = [
        ROOT / "README.md",
        *(ROOT / "docs").glob("*.md"),
        *(ROOT / "docs/tutorials").glob("*.*"),
    ]
    calls = [c for page in pages for c in re.findall(r"\bTrainer\(.*", page.read_text("utf-8"))]
    assert calls and all("accelerator=" in call for call in calls)
