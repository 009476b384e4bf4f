"""RBMImputer beside MissForest and miceforest, with the seeds 0, 1 and 2.

python benchmarks/imputation.py TABLES_FOLDER WORK_FOLDER [TABLE ...]
A fifth of a table's cells are removed, and each tool learns from the rest. Results stay in the
work folder, so a run goes on where it stopped. TOOLS=rbmlab,miceforest chooses tools, SEEDS=0
seeds, ROWS=5000 a part of each table, and PYTHON_miceforest=... the interpreter of a tool's own
environment.
"""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

TABLES = ["diamonds", "credit", "attrition", "magic", "shoppers", "flchain"]
TOOLS = os.environ.get("TOOLS", "rbmlab,missforest,miceforest").split(",")
SEEDS = [*map(int, os.environ.get("SEEDS", "0,1,2").split(","))]
SHARE, LEVEL = 0.2, 0.8


def at_random(table, rng):
    return rng.random(table.shape) < SHARE


def by_other_columns(table, rng):
    """Three columns in ten stay whole, and a logistic model of their ranks removes the others'."""
    whole = rng.permutation(table.shape[1])[: round(0.3 * table.shape[1])]
    ranks = table.iloc[:, whole].rank(pct=True).fillna(0.5).to_numpy()
    logits = ranks @ rng.normal(size=(len(whole), table.shape[1]))
    chances = expit(1.5 * (logits - logits.mean(0)) / logits.std(0) - 1.5)
    chances[:, whole] = 0
    return rng.random(table.shape) < chances * SHARE / chances.mean()


def with_gaps(source, removal, seed):
    table = pd.read_csv(source).sample(frac=1, random_state=seed, ignore_index=True)
    table = table[: int(os.environ.get("ROWS", len(table)))]
    table = table.astype(dict.fromkeys(table.select_dtypes(bool), str))
    return table, table.mask(removal(table, np.random.default_rng(seed)))


def errors(table, holed, filled):
    """The RMSE of the numbers, in their columns' deviations, and the share of wrong categories."""
    removed, numbers = holed.isna() & table.notna(), table.select_dtypes("number")
    squares = ((filled[numbers.columns] - numbers) / numbers.std()) ** 2
    texts = table.columns.drop(numbers.columns)
    wrong = (filled[texts].astype(object) != table[texts]).astype(float)
    return {
        "RMSE of numbers": squares[removed].stack().mean() ** 0.5,
        "wrong categories": wrong[removed].stack().mean(),
    }


def coverage(table, holed, draws):
    """How often a number lies in the middle 80% of its draws. Ties share their ranks."""
    numbers = table.select_dtypes("number")
    drawn = draws[numbers.columns].to_numpy(float).reshape(-1, *numbers.shape)
    below, equal = ((test(drawn, numbers.to_numpy())).sum(0) for test in (np.less, np.equal))
    levels = (below + np.random.default_rng(0).random(equal.shape) * (equal + 1)) / (len(drawn) + 1)
    removed = (holed.isna() & table.notna())[numbers.columns].to_numpy()
    return 100 * (np.abs(levels[removed] - 0.5) < LEVEL / 2).mean()


def measured(source, removal, seed, folder):
    table, holed = with_gaps(source, removal, seed)
    folder.mkdir(parents=True, exist_ok=True)
    holed.to_parquet(folder / "gaps.parquet")
    for tool in TOOLS:
        output, record = folder / f"{tool}.parquet", folder / f"{tool}.seconds"
        if not record.is_file():
            python = os.environ.get(f"PYTHON_{tool}", sys.executable)
            arguments = [tool, folder / "gaps.parquet", str(seed), output]
            script = Path(__file__).with_name("imputers.py")
            record.write_bytes(subprocess.check_output([python, script, *arguments]).split()[-1])
        found = errors(table, holed, pd.read_parquet(output))
        if (draws := Path(f"{output}.draws")).is_file():
            found["% in intervals of 80%"] = coverage(table, holed, pd.read_parquet(draws))
        yield {"tool": tool, "seconds": float(record.read_text()), **found}


if __name__ == "__main__":
    sources, work = map(Path, sys.argv[1:3])
    results = pd.DataFrame(
        {"table": table, "removed": removal.__name__, **result}
        for seed in SEEDS
        for removal in (at_random, by_other_columns)
        for table in sys.argv[3:] or TABLES
        for result in measured(
            next(sources.glob(f"{table}.csv*")),
            removal,
            seed,
            work / f"{table}-{removal.__name__}-{seed}",
        )
    )
    for figure in results.columns[3:]:
        means = results.pivot_table(figure, ["removed", "tool"], "table", sort=False)
        print(f"\n{figure}\n{means.assign(mean=means.mean(axis=1)).round(3).to_string()}")
