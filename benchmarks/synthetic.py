"""Synthetic tables beside sequential trees, arfpy and mostlyai-engine, with the seeds 0, 1 and 2.

python benchmarks/synthetic.py TABLES_FOLDER WORK_FOLDER [TABLE ...]
Each tool trains on three quarters of a table, and `rbmlab.compare` sets its rows beside the rest.
Results stay in the work folder, so a run goes on where it stopped. TOOLS=rbmlab,trees chooses
tools, SEEDS=0 seeds, and PYTHON_arfpy=... the interpreter of a tool's own environment.
"""

import json
import os
import subprocess
import sys
import warnings
from pathlib import Path

import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier

import rbmlab

TARGETS = {
    "magic": "label",
    "shoppers": "Revenue",
    "default": "default payment next month",
    "diamonds": "cut",
    "flights": "origin",
    "flchain": "death",
    "credit": "Status",
    "attrition": "Attrition",
}
UNSEEN_BY_LEARNER = ["tailnum", "time_hour", "chapter"]
"""An identifier, a time that other columns repeat, and the cause of the death to be predicted."""
TOOLS = os.environ.get("TOOLS", "rbmlab,trees,arfpy,mostlyai").split(",")
SEEDS = [*map(int, os.environ.get("SEEDS", "0,1,2").split(","))]


def split(source, folder, seed):
    folder.mkdir(parents=True, exist_ok=True)
    rows = pd.read_csv(source).sample(frac=1, random_state=seed)
    cut = len(rows) * 3 // 4
    rows[:cut].to_csv(folder / "train.csv", index=False)
    rows[cut:].to_csv(folder / "held_out.csv", index=False)
    return cut


def seconds_of(tool, folder, seed, count):
    """Runs the tool if it has not run yet. Only the first seed times many samples."""
    if not (record := folder / f"{tool}.json").is_file():
        python = os.environ.get(f"PYTHON_{tool}", sys.executable)
        script = Path(__file__).with_name("synthesisers.py")
        arguments = [tool, folder / "train.csv", str(seed), str(count), folder / f"{tool}.csv"]
        timed = {"TIMED": "1"} if seed == 0 and tool in ("rbmlab", "mostlyai") else {}
        output = subprocess.check_output([python, script, *arguments], env=os.environ | timed)
        record.write_bytes(output.splitlines()[-1])
    return json.loads(record.read_text())


def accuracy(train, test, target):
    """That of boosting on the held-out rows, in %."""
    both = pd.concat([test, train[test.columns]]).drop(columns=UNSEEN_BY_LEARNER, errors="ignore")
    labels = both.pop(target).astype(str)
    both = both.astype(dict.fromkeys(both.select_dtypes(exclude="number"), "category"))
    learner = HistGradientBoostingClassifier(random_state=0)
    learner.fit(both[len(test) :], labels[len(test) :])
    return 100 * learner.score(both[: len(test)], labels[: len(test)])


def measured(table, source, folder, seed):
    count = split(source, folder, seed)
    train, held_out = (pd.read_csv(folder / f"{name}.csv") for name in ("train", "held_out"))
    real_accuracy = accuracy(train, held_out, TARGETS[table])
    for tool in TOOLS:
        seconds = seconds_of(tool, folder, seed, count)
        rows = pd.read_csv(folder / f"{tool}.csv")
        scores = rbmlab.compare(held_out, rows, train)
        yield {
            "table": table,
            "tool": tool,
            "detection AUC": scores["detection_auc"],
            "nearer share": scores["nearer_share"],
            "accuracy lost, points": real_accuracy - accuracy(rows, held_out, TARGETS[table]),
            "seconds to fit": seconds["fit"],
            "seconds for 100,000 samples": seconds.get("sampling"),
        }


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    sources, work = map(Path, sys.argv[1:3])
    tables = sys.argv[3:] or [*TARGETS][:6]
    results = pd.DataFrame(
        result
        for table in tables
        for seed in SEEDS
        for result in measured(
            table, next(sources.glob(f"{table}.csv*")), work / f"{table}-{seed}", seed
        )
    )
    for figure in results.columns[2:]:
        means = results.pivot_table(figure, "tool", "table", sort=False)
        print(f"\n{figure}\n{means.assign(mean=means.mean(axis=1)).round(3).to_string()}")
