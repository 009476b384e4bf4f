"""Every shipped recipe and every command, by the command line and in Python, beside any peers.

    python benchmarks/jobs.py FOLDER [predicting] [generating] [reading] [families] [standard_sets]

FOLDER holds the tables and alignments that `write_inputs` names. Times are seconds: a command's
include starting Python, and the others are the best of ROUNDS in a warm process. Any accuracy or R²
is in brackets. miceforest takes part if it can be imported. speed.py times single updates.
"""

import importlib.util
import logging
import os
import shlex
import sys
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import imputers
import numpy as np
import pandas as pd
import speed
import synthesisers
import tables
from sklearn import ensemble, neural_network
from sklearn.compose import TransformedTargetRegressor
from sklearn.decomposition import NMF
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.neighbors import NearestNeighbors
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import rbmlab
from rbmlab import estimators as e
from rbmlab.config.merging import merge
from rbmlab.config.recipes import read_config, recipes
from rbmlab.modalities.text.newsgroups import ARCHIVE, Newsgroups, posts_in
from rbmlab.modalities.text.tokens import strip_post

ROUNDS = int(os.environ.get("ROUNDS", 2))
TABLES = {"attrition": "Attrition", "magic": "label"}
QUANTITIES = {"attrition": "MonthlyIncome", "diamonds": "price"}
SAMPLES = 10_000


def write_inputs(folder):
    """Each input is a plain file in the working folder. A table has a fifth held out."""
    for name in {*TABLES, *QUANTITIES}:
        rows = pd.read_csv(folder / f"tables/{name}.csv.xz").sample(frac=1, random_state=0)
        train, test = rows[len(rows) // 5 :], rows[: len(rows) // 5]
        gaps = train.mask(np.random.default_rng(0).random(train.shape) < 0.1)
        for suffix, part in {"": train, "-test": test, "-gaps": gaps}.items():
            part.to_csv(f"{name}{suffix}.csv", index=False)
    posts = posts_in(Newsgroups().file(ARCHIVE))
    posts = [strip_post(post) for (split, *_), post in posts.items() if "train" in split]
    short = [" ".join(post.split()[:40]) for post in posts[::3] + posts[1::3]]
    for name, texts in {"short": short, "posts": posts}.items():
        pd.DataFrame({"text": [text or "-" for text in texts]}).to_csv(f"{name}.csv", index=False)
    kunitz = Path(folder, "sequences/kunitz.fasta").read_text().split()[1::2]
    rng = np.random.default_rng(0)
    families = {
        "kunitz": kunitz,
        "500-sites": ["".join(rng.choice(kunitz, 10))[:500] for _ in range(2000)],
        "rna": ["".join("ACGU"[ord(letter) % 4] for letter in row) for row in kunitz],
    }
    for name, rows in families.items():
        Path(f"{name}.fasta").write_text("".join(f">{n}\n{row}\n" for n, row in enumerate(rows)))
        Path(f"{name}-wild.fasta").write_text(f">wild\n{rows[0]}\n")
    pd.DataFrame(rng.choice([-1, 1], (20_000, 64))).add_prefix("s").to_csv("spins.csv", index=False)


def fit_line(recipe, run, **flags):
    given = " ".join(f"--{key} {value}" for key, value in flags.items())
    return f"fit --config {recipe} {given} --trainer.default_root_dir {run}"


def fit_recipe(recipe, **flags):
    config = merge(read_config(recipe), flags)
    finetune = config.get("finetune") and rbmlab.Finetuning(**config["finetune"])
    data = rbmlab.create("datamodules", config["data"])
    trainer = config.get("trainer", {}) | {"enable_progress_bar": False}
    return rbmlab.fit(rbmlab.Pretraining(**config["model"]), data, finetune, trainer=trainer)


def predictors(regression):
    """The peers have their defaults."""
    if regression:
        network = lambda **options: TransformedTargetRegressor(  # noqa: E731
            neural_network.MLPRegressor(random_state=0, **options), transformer=StandardScaler()
        )
        ours, boosting = e.DBNRegressor(random_state=0), ensemble.HistGradientBoostingRegressor()
    else:
        network = partial(neural_network.MLPClassifier, random_state=0)
        ours, boosting = e.DBNClassifier(random_state=0), ensemble.HistGradientBoostingClassifier()
    return {
        "Python": ours,
        "MLP": tables.scaled(network()),
        "MLP that stops early": tables.scaled(network(early_stopping=True)),
        "boosting": tables.scaled(boosting),
    }


def predicting():
    for recipe, labels in {"table/classifier": TABLES, "table/regressor": QUANTITIES}.items():
        for name, label in labels.items():
            rows, test = pd.read_csv(f"{name}.csv"), pd.read_csv(f"{name}-test.csv")
            y, truth, run = rows.pop(label), test.pop(label), f"{recipe}/{name}"
            models = predictors(labels is QUANTITIES)
            line = fit_line(recipe, run, **{"data.path": f"{name}.csv", "data.label": label})
            fits = {tool: partial(model.fit, rows, y) for tool, model in models.items()}
            yield f"`{recipe}`", name, line, fits, lambda m, x=test, y=truth: m.score(x, y)
            if labels is TABLES:
                line = f"predict --ckpt_path {run} --input {name}-test.csv --output out.csv"
                work = {tool: partial(models[tool].predict, test) for tool in ("Python", "MLP")}
                yield "`predict`", name, line, work, None


def neighbours(rows):
    values = StandardScaler().fit_transform(pd.get_dummies(rows))
    return NearestNeighbors().fit(values).kneighbors()


def generating():
    for name in TABLES:
        rows, test, gaps = (pd.read_csv(f"{name}{end}.csv") for end in ("", "-test", "-gaps"))
        samplers, run = {}, f"table/synthetic/{name}"

        def fit(tool, rows=rows, samplers=samplers):
            samplers[tool] = getattr(synthesisers, tool)(rows, 0)

        tools = {"Python": "rbmlab", "sequential trees": "trees"}
        line = fit_line("table/synthetic", run, **{"data.path": f"{name}.csv"})
        yield "`table/synthetic`", name, line, {k: partial(fit, v) for k, v in tools.items()}, None
        line = f"sample --ckpt_path {run} --count {SAMPLES} --output samples.csv"
        work = {k: lambda tool=v, s=samplers: s[tool](SAMPLES) for k, v in tools.items()}
        yield f"`sample`, {SAMPLES:,} rows", name, line, work, None
        line = f"compare --real {name}-test.csv --synthetic samples.csv --output scores.json"
        work = {"Python": lambda test=test: rbmlab.compare(test, pd.read_csv("samples.csv"))}
        yield "`compare`", name, line, work, None

        run, tools = f"table/rbm/{name}", {"Python": imputers.rbmlab}
        tools |= (
            {"miceforest": imputers.miceforest} if importlib.util.find_spec("miceforest") else {}
        )
        line = fit_line("table/rbm", run, **{"data.path": f"{name}-gaps.csv"})
        work = {k: lambda tool=v, gaps=gaps: next(tool(gaps, 0)) for k, v in tools.items()}
        yield "`table/rbm`, or `RBMImputer`", name, line, work, None
        line = f"impute --ckpt_path {run} --input {name}-gaps.csv --output out.csv"
        yield "`impute`", name, line, {"Python": using(run, "impute", gaps)}, None
        line = f"score --ckpt_path {run} --input {name}.csv --output out.csv"
        work = {
            "Python": lambda rows=rows: e.RBMOutlierDetector().fit(rows).score_samples(rows),
            "nearest neighbours": partial(neighbours, rows),
        }
        yield "`score`, or `RBMOutlierDetector`", name, line, work, None


def using(run, method, *arguments, **options):
    return lambda: getattr(rbmlab.load(run), method)(*arguments, **options)


def reading():
    for name in ("short", "posts"):
        texts, run = pd.read_csv(f"{name}.csv")["text"].astype(str).tolist(), f"text/{name}"
        words = TfidfVectorizer(max_features=2000, stop_words="english")
        nmf = make_pipeline(words, NMF(50, random_state=0))
        models = {"Python": e.TopicModel(50, random_state=0), "NMF": nmf}
        line = fit_line("text/topics", run, **{"data.path": f"{name}.csv", "data.text": "text"})
        yield (
            "`text/topics`",
            name,
            line,
            {k: partial(m.fit, texts) for k, m in models.items()},
            None,
        )
        yield "`topics`", name, f"topics --ckpt_path {run}", {"Python": using(run, "topics")}, None
        yield "`retrieve`", name, f"retrieve --ckpt_path {run} orbit", {}, None


def capped(recipe, name, updates, run=None, **flags):
    flags = {"trainer.max_steps": updates} | {f"data.{key}": value for key, value in flags.items()}
    work = {"Python": partial(fit_recipe, recipe, **flags)}
    line = fit_line(recipe, run or recipe, **flags)
    return f"`{recipe}`, {updates} updates", name, line, work, None


def families():
    for name in ("kunitz", "500-sites"):
        yield capped("sequences/protein", name, 200, name, path=f"{name}.fasta")
        wild = Path(f"{name}-wild.fasta").read_text().split()[1]
        line = f"mutations --ckpt_path {name} --input {name}-wild.fasta --output out.csv"
        yield "`mutations`", name, line, {"Python": using(name, "mutations", wild)}, None
        line = f"contacts --ckpt_path {name} --output out.csv"
        yield "`contacts`", name, line, {"Python": using(name, "contacts")}, None
        yield "`report`", name, f"report {name}", {}, None
    yield capped("sequences/rna", "rna", 200, path="rna.fasta")
    for recipe in ("table/spins", "table/ising"):
        yield capped(recipe, "spins", 200, path="spins.csv")
    for recipe in ("sequences/potts", "sequences/bmdca"):
        yield capped(recipe, "kunitz", 200, path="kunitz.fasta")


def standard_sets():
    yield (
        "`digits/ls_dbn`",
        "digits",
        fit_line("digits/ls_dbn", "demo"),
        {"Python": partial(fit_recipe, "digits/ls_dbn")},
        None,
    )
    for recipe in recipes():
        if (name := recipe.partition("/")[0]) in ("mnist", "pendigits", "newsgroups"):
            yield capped(recipe, name, 50)
    for name, run in {"digits": "demo", "mnist": "mnist/ls_dbn"}.items():
        for command, split in {"validate": "val", "test": "test"}.items():
            work = lambda r=run, n=name, s=split: rbmlab.evaluate(  # noqa: E731
                rbmlab.load(r), rbmlab.create("datamodules", n), s
            )
            yield f"`{command}`", name, f"{command} --ckpt_path {run}", {"Python": work}, None
        yield "`report`", name, f"report {run}", {}, None
    for flags, options in {"": {}, " --label 3": {"label": 3}}.items():
        line = f"sample --ckpt_path demo --count 100{flags} --output out.csv"
        yield (
            f"`sample{flags}`",
            "digits",
            line,
            {"Python": using("demo", "sample", 100, **options)},
            None,
        )
    line = "sweep --config sweeps/pendigits --trainer.default_root_dir sweep"
    yield "`sweep`, 1,000 trials", "pendigits", line, {}, None
    for command in ("recipes", "plugins"):
        yield f"`{command}`", "", command, {}, None


def timed(work, score):
    results = []
    for _ in range(ROUNDS):
        began = time.perf_counter()
        results.append((work(), time.perf_counter() - began))
    seconds = min(seconds for _, seconds in results)
    return f"{seconds:.2f}" + (f" ({100 * score(results[0][0]):.1f})" if score else "")


def main(folder, names):
    write_inputs(folder)
    fit_recipe("digits/ls_dbn", **{"trainer.max_steps": 1})  # which warms this process
    print("| Job | Input | Command | Python | Peers |\n|---|---|---|---|---|")
    for group in (predicting, generating, reading, families, standard_sets):
        for title, name, line, work, score in group() if group.__name__ in names else ():
            cells = {tool: timed(function, score) for tool, function in work.items()}
            seconds, _ = speed.whole(".", ["-m", "rbmlab", *shlex.split(line)])  # now compiled
            ours, peers = cells.pop("Python", ""), "; ".join(map(" ".join, cells.items()))
            print(f"| {title} | {name} | {seconds:.1f} | {ours} | {peers} |", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    groups = sys.argv[2:] or ["predicting", "generating", "reading", "families", "standard_sets"]
    source = Path(sys.argv[1]).absolute()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        main(source, groups)
