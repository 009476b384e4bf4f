"""RBMOutlierDetector beside nearest neighbours, LOF and IsolationForest, with the seeds 0, 1 and 2.

python benchmarks/anomalies.py FOLDER [SET ...]
A set is an .npz file of ADBench, with the rows in X and 1 for an anomaly in y. With clean training
rows, a tool learns from half of the ordinary rows and scores all others. With contaminated ones, it
learns from all rows and scores those. TOOLS=rbmlab,LOF chooses tools, and SEEDS=0 seeds.
"""

import os
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import LocalOutlierFactor, NearestNeighbors
from sklearn.preprocessing import StandardScaler

TUNED_ON = ["annthyroid", "cardio", "glass", "ionosphere", "letter", "mammography", "pageblocks"]
SEEDS = [*map(int, os.environ.get("SEEDS", "0,1,2").split(","))]


def standardised(train, test):
    """`test` becomes None if it is `train`, so that no row is its own neighbour."""
    scaler = StandardScaler().fit(train)
    return scaler.transform(train), None if test is train else scaler.transform(test)


def rbmlab(train, test, seed):
    from rbmlab import RBMOutlierDetector

    return -RBMOutlierDetector(random_state=seed).fit(train).score_samples(test)


def neighbours(train, test, seed):
    train, test = standardised(train, test)
    return NearestNeighbors(n_neighbors=5).fit(train).kneighbors(test)[0][:, -1]


def lof(train, test, seed):
    train, test = standardised(train, test)
    factor = LocalOutlierFactor(novelty=True).fit(train)
    return -(factor.negative_outlier_factor_ if test is None else factor.score_samples(test))


def forest(train, test, seed):
    return -IsolationForest(random_state=seed).fit(train).score_samples(test)


TOOLS = {"rbmlab": rbmlab, "neighbours": neighbours, "LOF": lof, "IsolationForest": forest}


def splits(path, seed):
    """The training rows, the rows to score, and which of those are anomalies."""
    rows, is_anomaly = map(np.load(path).get, "Xy")
    ordinary = np.random.default_rng(seed).permutation(np.flatnonzero(is_anomaly == 0))
    is_seen = np.isin(np.arange(len(rows)), ordinary[: len(ordinary) // 2])
    return {
        "clean": (rows[is_seen], rows[~is_seen], is_anomaly[~is_seen]),
        "contaminated": (rows, rows, is_anomaly),
    }


def measured(path, seed):
    for training, (train, test, truth) in splits(path, seed).items():
        for tool in os.environ.get("TOOLS", ",".join(TOOLS)).split(","):
            start = time.perf_counter()
            scores = TOOLS[tool](train, test, seed)
            figures = {"seconds": time.perf_counter() - start, "AUC": roc_auc_score(truth, scores)}
            yield {"set": path.stem, "training": training, "tool": tool, **figures}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    __import__("rbmlab.run.fit")  # so that no tool is timed with its imports
    paths = [Path(sys.argv[1], f"{name}.npz") for name in sys.argv[2:]]
    paths = paths or sorted(Path(sys.argv[1]).glob("*.npz"))
    results = pd.DataFrame(row for path in paths for seed in SEEDS for row in measured(path, seed))
    for figure in ("AUC", "seconds"):
        table = results.pivot_table(figure, "set", ["training", "tool"], sort=False)
        halves = table.groupby(lambda name: "tuned on" if name in TUNED_ON else "others").mean()
        table = pd.concat([table, halves, table.mean().to_frame("all").T])
        print(f"\n{figure}\n{table.round(3).to_string()}")
