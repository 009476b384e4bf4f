"""The tools that imputation.py compares. Each takes rows with gaps and a seed, and fills them.

python benchmarks/imputers.py TOOL GAPS.parquet SEED FILLED.parquet
It prints the seconds of the fit and the fills together. Only the tool that is named is imported,
so each can have an environment of its own.
"""

import sys
import time
import warnings

import pandas as pd

DRAWS, ROUNDS = 19, 4


def rbmlab(rows, seed):
    from rbmlab import RBMImputer

    imputer = RBMImputer(random_state=seed)
    yield imputer.fit_transform(rows)
    yield pd.concat(imputer.draws(rows, DRAWS))


def missforest(rows, seed):
    """The method of Stekhoven and Bühlmann (2012), in four rounds of scikit-learn's forests."""
    from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

    levels = {name: pd.factorize(rows[name]) for name in rows.select_dtypes(exclude="number")}
    cells = rows.assign(**{name: levels[name][0] for name in levels}).where(rows.notna())
    cells = cells.fillna(cells.mean().to_dict() | {name: cells[name].mode()[0] for name in levels})
    for name in [*rows.isna().sum().loc[lambda gaps: gaps > 0].sort_values().index] * ROUNDS:
        kind = RandomForestClassifier if name in levels else RandomForestRegressor
        leaf, gaps, others = 1 if name in levels else 5, rows[name].isna(), cells.drop(columns=name)
        forest = kind(max_features="sqrt", min_samples_leaf=leaf, random_state=seed)
        cells.loc[gaps, name] = forest.fit(others[~gaps], cells[name][~gaps]).predict(others[gaps])
    yield cells.assign(**{name: levels[name][1][cells[name].astype(int)] for name in levels})


def miceforest(rows, seed):
    """With its predictions as the fills. Its default, mean matching, has larger errors."""
    from miceforest import ImputationKernel

    rows = rows.astype(dict.fromkeys(rows.select_dtypes(exclude="number"), "category"))
    kernel = ImputationKernel(rows, mean_match_candidates=0, random_state=seed)
    kernel.mice(3)
    yield kernel.complete_data()


IMPORTS = {rbmlab: "rbmlab.run.fit", missforest: "sklearn.ensemble", miceforest: "miceforest"}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    name, path, seed, output = sys.argv[1:]
    [tool] = [tool for tool in IMPORTS if tool.__name__ == name]
    __import__(IMPORTS[tool])
    results, start = tool(pd.read_parquet(path), int(seed)), time.perf_counter()
    filled = next(results)
    seconds = time.perf_counter() - start
    filled.to_parquet(output)
    for draws in results:
        draws.to_parquet(f"{output}.draws")
    print(seconds)
