"""Samples' shares, likeness and copying, with the seeds 0, 1 and 2.

python benchmarks/generative.py shares FILE COLUMN [FLAGS OF FIT]
python benchmarks/generative.py adult ADULT.DATA ADULT.TEST [FLAGS OF FIT]
python benchmarks/generative.py copies ROWS COLUMNS ANSWERS [FLAGS OF FIT]
The flags must name a recipe, as in --config table/rbm. SEEDS=0,1 chooses other seeds.
"""

import os
import sys
import tempfile
import time
import warnings

import numpy as np
import pandas as pd
from scipy.stats import norm
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.model_selection import StratifiedKFold, cross_val_score

import rbmlab
from rbmlab.cli.main import main


def fitted(table, seed, flags):
    with tempfile.TemporaryDirectory() as folder:
        table.to_csv(path := f"{folder}/rows.csv", index=False)
        paths = [f"--data.path={path}", f"--trainer.default_root_dir={folder}/run"]
        main(
            [
                "fit",
                *flags,
                *paths,
                f"--seed_everything={seed}",
                "--trainer.enable_progress_bar=false",
            ]
        )
        return rbmlab.load(f"{folder}/run")


def shares(seed, path, column, *flags):
    """The largest error in the share of a value of the column or, of numbers, in that of zeros."""
    table = pd.read_csv(path)
    samples = fitted(table, seed, flags).sample(2000, random_state=seed)
    both = [
        rows[column] == 0 if table[column].dtype.kind in "if" else rows[column]
        for rows in (table, samples)
    ]
    wanted, found = (column.value_counts(normalize=True) for column in both)
    return {"points": 100 * wanted.sub(found, fill_value=0).abs().max()}


def copula(table, count, seed):
    """A Gaussian copula, in which a category is a stretch of its column's distribution."""
    rng = np.random.default_rng(seed)
    shuffled = (table.sample(frac=1, random_state=rng)[name] for name in table)
    ranks = pd.concat([part.rank(method="first") for part in shuffled], axis=1)
    correlations = np.corrcoef(norm.ppf(ranks / (len(table) + 1)).T)
    drawn = norm.cdf(rng.multivariate_normal(np.zeros(table.shape[1]), correlations, count))
    places = (drawn * len(table)).astype(int).clip(max=len(table) - 1)
    return pd.DataFrame(
        {n: np.sort(table[n].to_numpy())[order] for n, order in zip(table, places.T, strict=True)}
    )


def adult(seed, train_path, test_path, *flags):
    """As many samples as test rows: how well boosting tells them apart, and learns from them."""
    options = {"header": None, "skipinitialspace": True, "comment": "|"}
    train, test = (pd.read_csv(path, **options).add_prefix("c") for path in (train_path, test_path))
    test["c14"] = test.c14.str.rstrip(".")
    start = time.perf_counter()
    ours = fitted(train, seed, flags).sample(len(test), random_state=seed)
    found = {"seconds": time.perf_counter() - start}
    text = train.select_dtypes(exclude="number")
    types = {name: pd.CategoricalDtype(sorted({*text[name]})) for name in text}
    test, judge = test.astype(types), HistGradientBoostingClassifier(random_state=seed)
    sets = {
        "rbmlab": ours,
        "copula": copula(train, len(test), seed),
        "real": train.sample(len(test), random_state=seed),
    }
    for name, rows in sets.items():
        rows = rows.astype(types)
        both, folds = pd.concat([test, rows]), StratifiedKFold(3, shuffle=True, random_state=0)
        is_real = np.arange(len(both)) < len(test)
        found[f"AUC, {name}"] = cross_val_score(
            judge, both, is_real, cv=folds, scoring="roc_auc"
        ).mean()
        judge.fit(rows.drop(columns="c14"), rows.c14)
        found[f"accuracy, {name}"] = 100 * judge.score(test.drop(columns="c14"), test.c14)
    return found


def copies(seed, rows, columns, answers, *flags):
    """Of a made-up survey: the % of samples, and of new rows, within two cells of a given row."""
    rng, count = np.random.default_rng(seed), int(rows)
    scores = rng.normal(size=(count + 2000, 2)) @ rng.normal(0, 0.7, (2, int(columns)))
    scores += rng.normal(size=scores.shape)
    ranks = scores.argsort(0).argsort(0) * int(answers) // len(scores)
    everyone = pd.DataFrame(np.array([*"ABCDEFGHIJ"])[ranks]).add_prefix("q")
    real = everyone[:count]
    found = {"samples": fitted(real, seed, flags).sample(2000, random_state=seed)}
    found["new rows"] = everyone[count:]
    apart = {k: (rows.to_numpy()[:, None] != real.to_numpy()).sum(-1) for k, rows in found.items()}
    return {name: 100 * (cells.min(1) <= 2).mean() for name, cells in apart.items()}


if __name__ == "__main__":
    warnings.filterwarnings("ignore", module="sklearn")
    task = {job.__name__: job for job in (shares, adult, copies)}[sys.argv[1]]
    seeds = [*map(int, os.environ.get("SEEDS", "0,1,2").split(","))]
    results = pd.DataFrame({f"seed {seed}": task(seed, *sys.argv[2:]) for seed in seeds})
    print(results.assign(mean=results.mean(axis=1)).round(3).to_string())
