"""The tutorials work as they are written."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.utils import Bunch

from rbmlab import registry
from tests.helpers import assert_same_weights, metrics, write
from tests.test_docs import DOCS

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

BLOCK = re.compile(r"^(?:`([\w./]+)`:\n\n)?```(\w+)\n(.*?)```", re.S | re.M)


@pytest.fixture
def follow(cli):
    """Do what a page says, and return all that it printed. `others` do the other programs' work."""

    def follow(page, flags_of_fit="", **others):
        printed = ""
        for name, language, code in BLOCK.findall((DOCS / "tutorials" / page).read_text("utf-8")):
            if name:
                Path(name).parent.mkdir(exist_ok=True)
                Path(name).write_text(code, "utf-8")
            elif language == "python":
                exec(code, {})
            for line in code.splitlines() if language == "console" else ():
                assert not {*line} & {*"'\\#$%"}, "Every shell must take it."
                program, arguments = line.split(maxsplit=1)
                if program == "rbmlab":
                    printed += cli(f"{arguments} {flags_of_fit * arguments.startswith('fit')}")
                else:
                    others[program](arguments.split())
        return printed

    return follow


def test_tables(follow):
    assert "warning" not in follow("tables.md")
    assert metrics("runs/wine")["test/accuracy"] > 0.9 and metrics("runs/patients")["test/r2"] > 0.3
    predicted = pd.read_csv("cultivars.csv", index_col="bottle")
    truth = np.searchsorted([59, 130], predicted.index, "right")  # the source is sorted by class
    assert predicted.prediction.tolist() == ["ABC"[own] for own in truth]
    assert len(pd.read_csv("progression.csv")) == 5


def test_synthetic_rows_gaps_and_anomalies(follow):
    follow("synthetic.md")
    real, drawn, sixty, filled = (
        pd.read_csv(f"{name}.csv") for name in ("patients", "synthetic", "sixty", "filled")
    )
    assert drawn.shape == (1000, 7) and drawn.cholesterol.corr(drawn.ldl) > 0.6
    assert sixty.age.between(60, 69).all() and (sixty.sex == "B").all()
    assert filled.notna().all(axis=None) and (filled == real).equals(real.notna())
    strangest = pd.read_csv("scores.csv").nlargest(2, "anomaly_score")
    assert strangest.patient.tolist() == [7, 3]
    assert strangest.strange_columns.tolist() == ["cholesterol; ldl", "bmi"]


def test_topics_and_search(follow, monkeypatch):
    """On made-up posts, of which some have the signature that the page leaves out."""
    themes = ["moon mission orbit", "hockey team goal", "car engine wheel", "key cipher secret"]
    rng = np.random.default_rng(0)
    groups = rng.integers(4, size=600)
    texts = [" ".join(rng.choice(themes[own].split(), rng.integers(20, 60))) for own in groups]
    texts[::10] = [f"{text} gordon banks n3jxp" for text in texts[::10]]
    posts = Bunch(data=texts, target=groups, target_names="abcd")
    monkeypatch.setattr("sklearn.datasets.fetch_20newsgroups", lambda **_: posts)
    first, _, second = follow("topics.md").rpartition("Saved")
    assert "n3jxp" in first and "n3jxp" not in " ".join(pd.read_csv("topics.csv").words)
    found = re.findall(r"document (\d+)\n", second)
    assert [groups[int(number) - 1] for number in found] == [0, 0, 0]
    assert pd.read_csv("features.csv").shape == (600, 11)


def test_a_protein_family(follow):
    """On mutants of the page's wild type, in which the sites 11 and 35 change together."""
    [wild] = re.findall(
        r"^[A-Z]{3}([A-Z]{53})[A-Z]{2}$", (DOCS / "tutorials/proteins.md").read_text("utf-8"), re.M
    )
    rng = np.random.default_rng(0)
    rows = np.where(rng.random((600, 53)) < 0.4, rng.choice([*"ADEGLS"], (600, 53)), [*wild])
    rows[:, 1], rows[:, 34] = "C", rows[:, 10]
    write("kunitz.fasta", *(f">{at}\n{''.join(row)}" for at, row in enumerate(rows)))
    follow("proteins.md", "--model.epochs 60 --model.ais_steps 100")
    assert pd.read_csv("contacts.csv").loc[0, ["i", "j"]].tolist() == [11, 35]
    effects = pd.read_csv("effects.csv").groupby("position").effect.max()
    assert len(effects) == 53 and effects.idxmin() == 2
    scored = pd.read_csv("scored.csv", index_col="mutant").effect
    assert scored["C5A"] < scored["K15R"] < 0 and np.isnan(scored["R1A"])
    assert {own[10:12] for own in Path("designs.fasta").read_text().split()[1::2]} == {"CK"}
    assert sorted(pd.read_csv("scores.csv")["rank"])[::99] == [1, 100]


def test_binary_data(follow):
    assert "warning" not in follow("binary.md", "--model.trials 2 --model.ais_steps 3000")
    found = metrics("runs/pixels")
    assert -17.5 < found["test/log_likelihood"] > found["test/log_likelihood_ais"] - 0.5
    assert "Training dynamics" in Path("runs/pixels/report.html").read_text("utf-8")


def test_a_plugin(follow, cli, tmp_path, monkeypatch, request):
    site = tmp_path / "site"

    def pip(arguments):
        offline = ["--no-deps", "--no-build-isolation", "--no-index", f"--target={site}"]
        subprocess.run(
            [sys.executable, "-m", "pip", "install", *offline, arguments[-1]], check=True
        )
        monkeypatch.syspath_prepend(site)
        registry._points.cache_clear()

    def run_pytest(arguments):
        environment = os.environ | {"PYTHONPATH": str(site)}
        subprocess.run([sys.executable, "-m", "pytest", *arguments], check=True, env=environment)

    request.addfinalizer(registry._points.cache_clear)
    printed = follow("plugin.md", pip=pip, pytest=run_pytest)
    assert "three_levels" in printed and "The mean activity that is free." in printed
    found = metrics("runs/mine")
    assert found["test/accuracy"] > 0.9 and found["test/mean_activity"] < 0.25
    cli("fit --config runs/mine/config.yaml --trainer.default_root_dir again")
    assert_same_weights("again", "runs/mine")
