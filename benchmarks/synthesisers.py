"""The tools that synthetic.py compares. Each takes rows and a seed, and returns a sampler.

python benchmarks/synthesisers.py TOOL TRAINING.csv SEED COUNT SAMPLES.csv
It prints the seconds of the fit, and of 100,000 samples if TIMED is set. Only the tool that is
named is imported, so each can have an environment of its own.
"""

import json
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

TIMED_SAMPLES = 100_000
SMALLEST_LEAF = 5


def rbmlab(train, seed):
    from rbmlab import RBMSynthesizer

    model = RBMSynthesizer(random_state=seed).fit(train)
    model.model_.examined()  # its check for copies, which would otherwise wait for the first sample
    return lambda count: model.sample(count, random_state=seed)


def trees(train, seed):
    """After synthpop: a cell is that of a training row in its leaf, given the cells before it."""
    from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

    rng, numeric = np.random.default_rng(seed), train.select_dtypes("number")
    table = train.astype(str).apply(lambda cells: cells.factorize(sort=True)[0])
    table[numeric.columns] = numeric.fillna(numeric.min() - 1)
    values, fitted = table.to_numpy(float), []
    for at, name in enumerate(train.columns[1:], 1):
        is_class = name not in numeric and train[name].nunique() <= 200
        kind = DecisionTreeClassifier if is_class else DecisionTreeRegressor
        tree = kind(min_samples_leaf=SMALLEST_LEAF, random_state=seed)
        fitted.append(tree.fit(values[:, :at], values[:, at]))

    def sample(count):
        donors = rng.integers(len(train), size=(count, 1))
        for at, tree in enumerate(fitted, 1):
            leaves = tree.apply(values[:, :at])
            reached = tree.apply(np.take_along_axis(values[:, :at], donors, 0))
            by_leaf, sizes = leaves.argsort(), np.bincount(leaves)
            places = (sizes.cumsum() - sizes)[reached] + rng.integers(sizes[reached])
            donors = np.column_stack([donors, by_leaf[places]])
        return pd.DataFrame(
            {name: train[name].array[rows] for name, rows in zip(train, donors.T, strict=True)}
        )

    return sample


def arfpy(train, seed):
    """It needs pandas 2. A gap is a category for it, or a number's median beside a flag."""
    np.in1d = np.isin  # which it still calls
    from arfpy.arf import arf

    np.random.seed(seed)
    times = train.select_dtypes("datetime")
    train = train.assign(**times.astype("int64") // 3600)
    numeric = train.select_dtypes("number")
    flags = numeric.isna().loc[:, numeric.isna().any()]
    table = train.astype(object).fillna("").astype(str).astype("category")
    table[numeric.columns] = numeric.fillna(numeric.median()).astype(float)
    forest = arf(table.join(flags.add_suffix(" is empty").astype("category")), verbose=False)
    forest.forde()

    def sample(count):
        rows = forest.forge(count)
        for name in numeric:
            numbers = rows[name].astype(float).clip(*numeric[name].agg(["min", "max"]))
            rows[name] = numbers.round(_decimals(numeric[name]))
        for name in flags:
            rows[name] = rows[name].mask(rows[f"{name} is empty"].astype(bool))
        hours = {name: pd.to_datetime(rows[name], unit="h") for name in times}
        return rows[train.columns].assign(**hours)

    return sample


def _decimals(numbers):
    known = numbers.dropna()
    return next((n for n in range(10) if np.allclose(known.round(n), known, 1e-12, 0)), 10)


def mostlyai(train, seed):
    from mostlyai import engine

    folder = Path(tempfile.mkdtemp())
    engine.set_random_state(seed)
    engine.split(train, workspace_dir=folder)
    engine.analyze(workspace_dir=folder)
    engine.encode(workspace_dir=folder)
    engine.train(workspace_dir=folder)

    def sample(count):
        engine.generate(sample_size=count, workspace_dir=folder)
        return pd.read_parquet(folder / "SyntheticData")

    return sample


IMPORTS = {
    rbmlab: "rbmlab.run.fit",
    trees: "sklearn.tree",
    arfpy: "sklearn.ensemble",
    mostlyai: "mostlyai.engine",
}

if __name__ == "__main__":
    name, path, seed, count, output = sys.argv[1:]
    [tool] = [tool for tool in IMPORTS if tool.__name__ == name]
    __import__(IMPORTS[tool])
    rows = pd.read_csv(path)
    rows = rows.astype({name: "datetime64[s]" for name in rows if name == "time_hour"})
    start = time.perf_counter()
    sampler = tool(rows, int(seed))
    seconds = {"fit": time.perf_counter() - start}
    sampler(int(count)).to_csv(output, index=False)
    if os.environ.get("TIMED"):
        start = time.perf_counter()
        sampler(TIMED_SAMPLES)
        seconds["sampling"] = time.perf_counter() - start
    print(json.dumps(seconds))
