"""Made-up tables for the tests of what default settings do, and ways to look at their outputs."""

import html
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from tests.helpers import INTO

BRIEF = "--model.hidden_sizes [12] --model.epochs 5 --model.cell_updates 50"
SYNTHETIC = f"fit --config table/synthetic {BRIEF} --model.sampler.chains 10 {INTO} run --data.path"
RBM = f"fit --config table/rbm {BRIEF} {INTO} run --data.path"
CLASSIFIER = f"fit --config table/classifier --model.hidden_sizes [32] {INTO} run --data.path"


def saved(frame, path="t.csv", **options):
    pd.DataFrame(frame).to_csv(path, index=False, **options)
    return path


def survey(rows, columns, seed=0):
    """Answers from A to F, which two hidden attitudes tie together."""
    rng = np.random.default_rng(seed)
    scores = rng.normal(size=(rows, 2)) @ rng.normal(0, 0.7, (2, columns))
    scores += rng.normal(size=scores.shape)
    ranks = scores.argsort(0).argsort(0) * 6 // rows
    return pd.DataFrame(np.array([*"ABCDEF"])[ranks]).add_prefix("q")


def near(rows, real):
    """The share of `rows` within two cells of a real one."""
    return ((rows.to_numpy()[:, None] != real.to_numpy()).sum(-1).min(1) <= 2).mean()


def made_up(rng, count, syllables=4):
    parts = [a + b for a in "bdfgklmnprstv" for b in "aeiou"]
    return np.array(["".join(rng.choice(parts, syllables)).title() for _ in range(count)])


def customers(people=80, each=6, seed=0):
    rng = np.random.default_rng(seed)
    first, last = made_up(rng, people), made_up(rng, people)
    persons = {
        "name": [f"{a} {b}" for a, b in zip(first, last, strict=True)],
        "email": [f"{a}.{b}@example.com".lower() for a, b in zip(first, last, strict=True)],
        "phone": rng.integers(3 * 10**9, 10**10, people),
        "salary": rng.normal(50_000, 9000, people).round(2),
        "diagnosis": rng.choice(["none", "asthma", "gout"], people),
    }
    rows = pd.DataFrame(persons).iloc[rng.permutation(np.arange(people).repeat(each))]
    return rows.assign(amount=rng.normal(20, 5, len(rows)).round(2)).reset_index(drop=True)


def contents(path):
    """All the text, and all the numbers, of a checkpoint."""
    texts, numbers, left = [], [], [torch.load(path, weights_only=True)]
    while left:
        value = left.pop()
        if isinstance(value, dict | list | tuple):
            left += [*value, *value.values()] if isinstance(value, dict) else value
        elif isinstance(value, str):
            texts.append(value)
        elif value is not None:
            numbers += torch.as_tensor(value, dtype=torch.float64).flatten().tolist()
    return "\n".join(texts), np.array(numbers)


def page(cli, *flags):
    cli("report run", *flags)
    return html.unescape(Path("run/report.html").read_text())


def samples(cli, *flags, count=500):
    cli(f"sample --ckpt_path run --count {count} --output s.csv", *flags)
    return pd.read_csv("s.csv", dtype=str, keep_default_na=False)
