"""`sweep` and `reproduce`, through the real command line."""

import json
import os
import shutil
import signal
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

import optuna
import pandas as pd
import psutil
import pytest

import rbmlab
from rbmlab import registry
from rbmlab.config.recipes import read_config
from rbmlab.data.prepare import Splits
from rbmlab.papers.protocols import METHODS, PROTOCOLS
from rbmlab.papers.reproduction import TABLES
from rbmlab.sweeps import running
from rbmlab.sweeps.workers import Workers
from tests.helpers import finish, run_cli, start, wait_for

pytestmark = pytest.mark.slow

INTO = "--trainer.default_root_dir"
SWEEP = f"sweep --config pendigits/ls_rbm --model.epochs 2 --finetune.epochs 3 {INTO} s"


def table(folder="s"):
    return pd.read_csv(Path(folder, "trials.csv"))


def stored_trials():
    with (
        suppress(sqlite3.Error),
        closing(sqlite3.connect("file:s/optuna.db?mode=ro", uri=True)) as db,
    ):
        return db.execute("select count(*) from trials").fetchone()[0]
    return 0


def test_a_grid_ranks_its_trials_and_fit_repeats_the_best(cli):
    space = "--sweep.space.finetune.lr [1e-5,0.1] --sweep.space.model.hidden_sizes [[3],[8,8]]"
    printed = cli(f"{SWEEP} {space} --sweep.seeds 2 --sweep.metric val/loss")
    found, best = table(), read_config("s/best.yaml")
    assert len(found) == 4 and found["val/loss"].is_monotonic_increasing
    assert best["finetune"]["lr"] == found["finetune.lr"][0] and "best.yaml" in printed
    assert not found.filter(like="test/").size and Path("s/sweep.png").stat().st_size
    losses = []
    for seed in (0, 1):
        cli(f"fit --config s/best.yaml --seed_everything {seed} {INTO} run{seed}")
        figures = dict(map(str.split, cli(f"validate --ckpt_path run{seed}").splitlines()))
        losses.append(float(figures["val/loss"]))
    assert sum(losses) / 2 == pytest.approx(found["val/loss"][0], abs=2e-4)
    study = optuna.load_study(study_name="sweep", storage="sqlite:///s/optuna.db")
    assert study.best_value == pytest.approx(found["val/loss"][0])


@pytest.mark.parametrize("method", ["random", "tpe"])
def test_a_search_is_extended_from_its_folder_alone(method, cli):
    space = "--sweep.space.model.penalty.strength '{low: 0.01, high: 1, log: true}'"
    cli(f"{SWEEP} {space} --sweep.method {method} --sweep.trials 11")
    first = table().sort_values("trial")["model.penalty.strength"].tolist()
    assert "3 trials to run" in cli(f"sweep {INTO} s --sweep.trials 14")
    tried = table().sort_values("trial")["model.penalty.strength"]
    assert tried.tolist()[:11] == first and tried.nunique() == 14 and tried.between(0.01, 1).all()


def test_the_test_rows_are_never_read_into_a_model(cli, monkeypatch):
    held_out = Splits.held_out

    def but_the_test_rows(splits, part):
        return pytest.fail("test rows") if part == "test" else held_out(splits, part)

    monkeypatch.setattr(Splits, "held_out", but_the_test_rows)
    cli(f"{SWEEP} --sweep.space.model.penalty [laplace,cross_entropy,null]")
    assert table()["error"].isna().all()


class Touchy(rbmlab.Penalty):
    def __init__(self, strength: float = 1.0, power: int = 1):
        super().__init__(strength)
        self.power = power

    def mean_cost(self, mean_activity):
        return mean_activity.pow(self.power).sum(-1) * (1 / self.power)


def test_a_plugins_arguments_are_searched_and_failures_are_listed(cli, monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})
    rbmlab.register("touchy", Touchy)
    space = "--sweep.space.model.penalty.power [0,1,2] --sweep.space.model.lr [0.1,-1]"
    assert "4 of 6 trials failed" in cli(f"{SWEEP} --model.penalty touchy {space}")
    errors = table()["error"]
    assert errors[:2].isna().all() and errors.str.contains("division by zero").sum() == 1
    assert errors.str.contains("lr must be above 0").sum() == 3


def test_a_false_start_is_closed_before_it_is_deleted_as_windows_needs(cli, refused, monkeypatch):
    refused(f"{SWEEP} --sweep.space.model.lr [1e12,1e13]")
    unlink, held = Path.unlink, []

    def noting(path, **options):
        if path.name == "optuna.db":
            held.append([own.path for own in psutil.Process().open_files()])
        unlink(path, **options)

    monkeypatch.setattr(Path, "unlink", noting)
    cli(f"{SWEEP} --sweep.space.model.lr [0.1,0.2]")
    assert held and str(Path("s/optuna.db").resolve()) not in held[0]


def test_a_killed_sweep_resumes_to_the_same_table(cli):
    space = "--sweep.space.model.hidden_sizes [[2],[3],[4],[5],[6],[7]] --model.epochs 100"
    (process,) = start(run_cli, f"{SWEEP} {space}")
    wait_for(stored_trials)
    process.kill()
    assert finish([process]) == [-signal.SIGKILL] and 0 < (done := stored_trials()) < 6
    assert f"{6 - done} trials to run" in cli(f"sweep {INTO} s")
    cli(f"{SWEEP} {space} {INTO} whole")
    pd.testing.assert_frame_equal(table(), table("whole"))


def test_two_devices_give_the_table_of_one(cli):
    space = "--sweep.space.finetune.lr [0.001,0.01,0.03,0.1]"
    cli(f"{SWEEP} {space} --trainer.devices 2 --trainer.accelerator cpu")
    cli(f"{SWEEP} {space} {INTO} one")
    pd.testing.assert_frame_equal(
        *(table(f).drop(columns="trial") for f in ("s", "one")), atol=1e-4
    )
    assert "devices" not in read_config("s/best.yaml")["trainer"]


def die(device):
    os._exit(3)


def process_number(device):
    return os.getpid()


def test_a_task_that_kills_its_process_ends_no_other():
    with Workers({"accelerator": "cpu", "devices": 2}) as workers:
        results = dict(workers.run([die, process_number, process_number]))
    assert isinstance(results.pop(0), Exception)
    assert all(type(number) is int and number != os.getpid() for number in results.values())


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "Say what to search"),
        ("--sweep.space.model.rate [1,2]", "rate"),
        ("--sweep.space.model.lr 0.1", "must be a list"),
        ("--sweep.space.model.lr []", "no values"),
        ("--sweep.space.model.lr '{low: 0.1, high: 1}'", "needs `steps`"),
        ("--sweep.space.model.lr '{low: 0, high: 1, log: true, steps: 3}'", "above 0 with log"),
        ("--sweep.space.model.lr [1] --sweep.metric test/accuracy", "validation rows alone"),
        ("--sweep.space.model.lr [1] --sweep.metric val/acuracy", "val/accuracy"),
        ("--sweep.space.model.lr [1] --sweep.trails 3", "Known: space, method, trials"),
        ("--sweep.space.model.lr [1] --sweep.trials 3", "random or tpe"),
        ("--sweep.space.model.lr [1] --sweep.seeds 1000000", "100,000"),
        ("--sweep.space.model.lr [1] --data.validation 0", "data.validation"),
        ("--sweep.space.model.lr [1] --trainer.precision 64-true", "32-true or bf16-mixed"),
        ("--sweep.space.model.lr '{low: 0, high: 1, steps: 11}'", "write 0.0 and 1.0"),
        ("--sweep.space.trainer.devices [1,2]", "cannot be searched"),
        ("--sweep.space.trainer [null]", "must hold settings"),
        ("--sweep.space [1] --sweep.space.model.lr [1]", "must hold config keys"),
        ("--sweep.space.model.lr [1] --finetune.start_from m.ckpt", "model.lr cannot take effect"),
        ("--sweep.space.model.lr [1e12]", "Every trial failed"),
    ],
)
def test_mistakes_are_named(flags, message, refused):
    assert message in refused(f"{SWEEP} {flags}")


@pytest.mark.parametrize(
    "space",
    [
        "data.per_class [5,9999]",
        "data.per_class [9999,5]",
        "data.validation [0.1,0]",
        "finetune '[{epochs: 1}, null]' --sweep.metric val/accuracy",
    ],
)
def test_one_impossible_point_ends_no_sweep(space, cli):
    assert "1 of 2 trials failed" in cli(f"{SWEEP} --sweep.space.{space}")


def test_a_misspelt_key_is_corrected_and_the_space_decides_the_metric(cli, refused):
    assert "max_epoch" in refused(f"{SWEEP} --finetune null --sweep.space.trainer.max_epoch [1]")
    assert "ranked by val/accuracy" in cli(f"sweep {INTO} s --sweep.space.finetune.epochs [1]")


def test_a_folder_keeps_to_its_own_sweep(cli, refused):
    assert "val/los" in refused(f"{SWEEP} --sweep.space.model.lr [0.1] --sweep.metric val/los")
    assert "30 validation rows" in cli(f"sweep {INTO} s --sweep.metric val/loss")
    assert "model.epochs" in refused(f"sweep {INTO} s --model.epochs 5")
    Path("s/optuna.db").write_text("not a database" * 100)
    assert "Cannot open" in refused(f"sweep {INTO} s")
    cli(f"fit --config pendigits/ls_rbm --trainer.max_steps 1 {INTO} run")
    assert "holds a run" in refused(f"{SWEEP} --sweep.space.model.lr [0.1] {INTO} run")


def test_the_quick_reproduction_writes_every_table_and_resumes(cli, monkeypatch):
    assert "warning" not in cli("reproduce --quick --output out")
    page = Path("out/tables.md").read_text()
    assert page.count("\n## ") == 2 * 13 + 3 == 2 * len(TABLES) - 3
    assert len(list(Path("out").glob("*.png"))) == 2 * 5 + 2
    methods = pd.read_csv("out/table11-tuned.csv")
    assert methods["row"].unique().tolist() == list(METHODS)
    assert methods["mean"].tolist() == pytest.approx(methods.filter(like="seed").mean(axis=1))
    monkeypatch.setattr(running, "_run_job", None)
    monkeypatch.setattr(running, "Run", None)
    cli("reproduce --quick --output out --table 6 13 retrieval")
    assert Path("out/tables.md").read_text() == page


def test_a_trial_that_diverges_is_marked_and_never_chosen(cli, monkeypatch):
    protocol = PROTOCOLS["pendigits", "tuned"]
    wild = [{**protocol.trials["LS-RBM"][0], "model.lr": 1e30}, *protocol.trials["LS-RBM"][1:]]
    monkeypatch.setitem(protocol.trials, "LS-RBM", wild)
    cli("reproduce --quick --output out --table 10 11 --protocol tuned")
    assert "| diverged |" in Path("out/table10-tuned.md").read_text()
    assert pd.read_csv("out/table11-tuned.csv")["mean"].notna().all()


def test_a_reproduction_is_not_extended_on_other_files(cli, refused, tiny_data, monkeypatch):
    cli("reproduce --quick --output out --table 8 --protocol tuned")
    path = shutil.copytree(tiny_data, Path("copy")) / "pendigits/pendigits.tra"
    path.write_text(path.read_text().partition("\n")[2])
    monkeypatch.setenv("RBMLAB_DATA", "copy")
    assert "has changed" in refused("reproduce --quick --output out --table 9 --protocol tuned")


def test_the_test_figures_choose_nothing(cli):
    def chosen():
        cli("reproduce --quick --output out --table 11 --protocol tuned")
        return Path("out/tables.md").read_text().split("Chosen settings")

    def invert(name):
        for path in Path("out/cells").iterdir():
            cell = json.loads(path.read_text())
            cell["result"][name] = 1 - cell["result"][name]
            path.write_text(json.dumps(cell))

    figures, settings = chosen()
    invert("test/accuracy")
    assert chosen()[0] != figures and chosen()[1] == settings
    invert("val/accuracy")
    assert chosen()[1] != settings


def test_a_size_that_is_not_searched_takes_the_choice_of_the_size_before(cli):
    cli("reproduce --quick --output out --table 5 --protocol tuned")
    runs = {5: {}, 10: {}}
    for path in Path("out/cells").iterdir():
        cell = json.loads(path.read_text())
        config = cell["config"]
        if "laplace" in json.dumps(config["model"]):
            own = runs[config["data"]["init_args"]["per_class"]]
            own.setdefault(json.dumps(config["model"]), []).append(cell["result"]["val/accuracy"])
    (carried,) = runs[10]
    assert len(runs[5]) == 2 and sum(runs[5][carried]) == max(map(sum, runs[5].values()))


@pytest.mark.parametrize("protocol", PROTOCOLS.values(), ids=lambda own: own.title)
def test_every_method_has_as_many_different_trials(protocol):
    counts = {len({str(setting) for setting in protocol.trials[method]}) for method in METHODS}
    assert len(counts) == 1 and protocol.seeds == 5
