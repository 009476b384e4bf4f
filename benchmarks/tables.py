"""table/classifier and table/regressor beside scikit-learn's boosting and MLP, on the same rows.

    python benchmarks/tables.py FOLDER [all] [few] [wild] [rare]

FOLDER holds the files that TABLES names. A table without a test file is cut into five folds, and
one with a test file is run with three seeds. Figures are accuracies, or R², times 100.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import ensemble, metrics, neural_network
from sklearn.compose import (
    TransformedTargetRegressor,
    make_column_selector,
    make_column_transformer,
)
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import rbmlab
from rbmlab.data.prepare import dataset_of
from rbmlab.estimators import DBNClassifier, DBNRegressor

TABLES = {
    "Adult": {"path": "adult.data", "label": -1, "test": {"path": "adult.test", "skip_rows": 1}},
    "Heart": {"path": "heart_scale"},
    "Optical digits": {"path": "optdigits.tra", "label": -1, "test": {"path": "optdigits.tes"}},
    "Penguins' species": {"path": "penguins.csv", "label": "species"},
    "Titanic": {
        "path": "titanic.csv",
        "label": "Survived",
        "ignore": ["PassengerId", "Name", "Ticket", "Cabin"],
    },
    "Wine's quality": {"path": "winequality-red.csv", "label": "quality"},
    "Concrete, R²": {"path": "concrete.csv", "label": "strength", "regression": True},
    "Penguins' mass, R²": {"path": "penguins.csv", "label": "body_mass_g", "regression": True},
    "Wine's quality, R²": {"path": "winequality-red.csv", "label": "quality", "regression": True},
}
FEW = 50


def read(folder, path, **options):
    examples = dataset_of(
        rbmlab.create("datamodules", "table", path=Path(folder, path), **options)
    ).examples
    if examples.targets is None:
        return examples.inputs, pd.Series(examples.labels).astype(str).str.rstrip(".")
    known = examples.targets.iloc[:, 0].notna().to_numpy()
    return examples.inputs[known], examples.targets.iloc[known, 0]


def joined(*parts):
    """The rows, their targets, and the training and test rows of each run."""
    rows, y = (pd.concat(halves, ignore_index=True) for halves in zip(*parts, strict=True))
    rows = rows.astype(dict.fromkeys(rows.select_dtypes(exclude="number"), "category"))
    if len(parts) == 1:
        return rows, y.to_numpy(), list(KFold(5, shuffle=True, random_state=0).split(rows))
    return rows, y.to_numpy(), [np.split(np.arange(len(y)), [len(parts[0][1])])] * 3


def tables(folder):
    digits = rbmlab.create("datamodules", "pendigits")
    parts = digits.read(), digits.read_test()
    frames = [
        (pd.DataFrame(part.inputs).add_prefix("x"), part.labels.astype(str)) for part in parts
    ]
    yield "Pendigits", joined(*((rows, pd.Series(y)) for rows, y in frames))
    for name, settings in TABLES.items():
        options = {key: value for key, value in settings.items() if key != "test"}
        files = [options, options | settings["test"]] if "test" in settings else [options]
        yield name, joined(*(read(folder, **file) for file in files))


def scaled(model):
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    columns = make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )
    return make_pipeline(columns, model)


def ours(y, seed, config=None):
    return (DBNRegressor if y.dtype == float else DBNClassifier)(config=config, random_state=seed)


def contestants(y, seed, labels):
    """The peers have their defaults, but for what a careful user would change at this size."""
    network = {"max_iter": 1000, "early_stopping": labels > 10_000, "random_state": seed}
    trees = {"min_samples_leaf": min(20, labels // 10), "random_state": seed}
    if y.dtype == float:
        boosting = ensemble.HistGradientBoostingRegressor(**trees)
        mlp = neural_network.MLPRegressor(**network)
        mlp = TransformedTargetRegressor(mlp, transformer=StandardScaler())
    else:
        boosting = ensemble.HistGradientBoostingClassifier(**trees)
        mlp = neural_network.MLPClassifier(**network)
    # The peers train on every label, so with few of them we keep none for validation either.
    overrides = {"data.validation": 0} if labels == FEW else {}
    found = {
        "rbmlab": ours(y, seed, overrides),
        "not pretrained": ours(y, seed, overrides | {"model.epochs": 0}),
    }
    return found | {"boosting": boosting, "MLP": scaled(mlp)}


def compare(rows, y, splits, make=contestants, labels=None, score=None):
    """Each model's mean figure. With `labels`, only so many training rows keep theirs."""
    scores = []
    for seed, (train, test) in enumerate(splits):
        known = np.sort(np.random.default_rng(seed).permutation(train)[:labels])
        hidden = np.where(np.isin(train, known), y[train], None)
        scores.append({})
        for name, model in make(y, seed, len(known)).items():
            if isinstance(model, DBNClassifier | DBNRegressor):
                model.fit(rows.iloc[train], hidden)
            else:
                model.fit(rows.iloc[known], y[known])
            usual = metrics.r2_score if y.dtype == float else metrics.accuracy_score
            scores[-1][name] = 100 * (score or usual)(y[test], model.predict(rows.iloc[test]))
    return pd.DataFrame(scores).mean()


def of_all(folder):
    return ((name, compare(*table)) for name, table in tables(folder))


def of_few(folder):
    return ((name, compare(*table, labels=FEW)) for name, table in tables(folder))


def of_wild(folder):
    """Made-up rows whose target follows two of five normal columns, with one of those spoilt."""
    rng = np.random.default_rng(1)
    rows = pd.DataFrame(rng.normal(size=(1000, 5))).add_prefix("x")
    total = rows["x0"] + rows["x1"] / 2
    columns = {
        "clean": rows["x0"],
        "exp(3z)": np.exp(3 * rows["x0"]),
        "three cells of 999999": rows["x0"].mask(rows.index < 3, 999999),
    }
    for kind, y in {"": (total > 0).astype(str), ", R²": total}.items():
        for name, column in columns.items():
            yield name + kind, compare(*joined((rows.assign(x0=column), y)))


def of_rare(folder):
    """Made-up rows with 2% positives, by balanced accuracy on 50,000 others."""

    def draw(count, seed):
        rng = np.random.default_rng(seed)
        rare = rng.random(count) < 0.02
        rows = rng.normal(size=(count, 5)) + np.outer(rare, [1, 1, 0.5, 0, 0])
        return pd.DataFrame(rows).add_prefix("x"), pd.Series(rare).astype(str)

    def models(y, seed, labels):
        return {
            "rbmlab": ours(y, seed),
            "balanced": ours(y, seed, {"finetune.class_weight": "balanced"}),
            "logistic, balanced": LogisticRegression(class_weight="balanced"),
        }

    for count in (1000, 3000, 10_000):
        table = joined(draw(count, 1), draw(50_000, 2))
        yield f"{count:,} rows", compare(*table, models, score=metrics.balanced_accuracy_score)


PARTS = {"all": of_all, "few": of_few, "wild": of_wild, "rare": of_rare}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for part in sys.argv[2:] or PARTS:
        for number, (name, figures) in enumerate(PARTS[part](sys.argv[1])):
            if not number:
                print(f"\n| {part} | {' | '.join(figures.index)} |\n|---{'|---' * len(figures)}|")
            print(f"| {name} | {' | '.join(f'{figure:.1f}' for figure in figures)} |", flush=True)
