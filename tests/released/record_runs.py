"""Record runs of the release ab3c6f5, for `test_runs.py`.

It was run once, on the eager path, with that release installed:

    RBMLAB_KERNELS=0 python record_runs.py FOLDER

What it has written is never written again. Everyone in its tables is made up.
"""

import contextlib
import json
import os
import pickle
import shlex
import signal
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from pytorch_lightning import Callback
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler

from rbmlab.cli.main import main
from rbmlab.estimators import DBNClassifier, DBNRegressor, RBMTransformer

SMALL = "--model.hidden_sizes [4] --model.epochs 4"
TUNED = f"{SMALL} --finetune.epochs 4"
DIGITS = f"--config digits/ls_dbn {TUNED} --model.hidden_sizes [4,3] --data.batch_size 300"
CLASSIFIER = f"--config table/classifier --data.label kind {TUNED}"
RUNS = {
    "dbn": (f"{DIGITS} --model.sampler.chains 3", "pixels.npy"),
    "dbm": (f"{DIGITS} --model.machine dbm --model.sampler.chains 3", "pixels.npy"),
    "conv": (
        f"{DIGITS} --model.machine conv --model.machine.kernels [3,2] --model.sampler cd "
        "--model.centred false",
        "pixels.npy",
    ),
    "classifier": (CLASSIFIER, "messy.csv"),
    "streamed": (f"{CLASSIFIER} --data.stream true", "messy.csv"),
    "indexed": (CLASSIFIER, "typed.parquet"),
    "copies": (CLASSIFIER, "copies.csv"),
    "regressor": (f"--config table/regressor --data.label size {TUNED}", "messy.csv"),
    "rbm": (f"--config table/rbm {SMALL} --model.sampler.chains 3", "messy.csv"),
    "synthetic": (
        "--config table/synthetic --model.hidden_sizes [4] --model.auto_epochs 6 "
        "--model.sampler.chains 3",
        "messy.csv",
    ),
    "topics": (f"--config text/topics --data.text note --data.label kind {SMALL}", "messy.csv"),
    "family": (
        f"--config sequences/protein {SMALL} --model.sampler.chains 3 --model.ais_steps 10",
        "family.fasta",
    ),
}
SWEEPS = {
    "sweep": f"{CLASSIFIER} --data.path messy.csv",
    "sweep_without_labels": f"--config table/rbm {SMALL} --data.path messy.csv",
}
SEARCH = "--sweep.space.model.lr '{low: 0.001, high: 0.1}' --sweep.method random --sweep.trials 2"


def messy():
    """A column for each rule of reading that a later release might want to change."""
    rng, count = np.random.default_rng(0), 120
    person, rows = rng.integers(24, size=count), np.arange(count)
    size = (person / 4 + rng.normal(0, 1, count)).round(2)
    days = pd.Timestamp("2023-01-13") + pd.to_timedelta(rng.integers(200, size=count), "D")
    words = np.array(["moon", "orbit", "comet", "bread", "soup", "onion"])
    return pd.DataFrame(
        {
            "id": rows + 1,
            "email": [f"person{own}@example.com" for own in person],
            "sorted": np.cumsum(rng.integers(1, 30, count)),
            "size": size,
            "wild": np.exp(3 * rng.normal(size=count)).round(2),
            "age": np.where(rows % 30, rng.integers(20, 70, count).astype(str), "NA"),
            "region": rng.choice(["EU", "NA", "AS"], count),
            "job": np.where(rows % 25, rng.choice(["cook", "?", "'=x"], count), rows.astype(str)),
            "sex": np.where(rows % 40, rng.choice(["Male", "Female"], count), "male"),
            "zip": rng.choice(["02115", "10115", "08056"], count),
            "invoiced": days.strftime("%Y%m%d"),
            "joined": days.strftime("%d/%m/%Y"),
            "seen": days.strftime("%Y-%m-%dT09:15:00+02:00"),
            "clock": [f"{own % 24:02}:{own % 60:02}" for own in rng.integers(9999, size=count)],
            "constant": 0,
            "note": [f"{' '.join(rng.choice(words, 5))} case{row}" for row in rows],
            "kind": np.where(size > 3, "large", "small"),
        }
    )


def numbers():
    table = messy()
    return table[["size", "wild", "sorted"]], table["kind"]


def indexed():
    return messy().set_index("sorted")[["size", "region", "kind"]].astype({"region": "category"})


def write_files():
    messy().to_csv("messy.csv", index=False)
    indexed().to_parquet("typed.parquet")
    pd.concat([messy()[["size", "wild", "age", "kind"]][:40]] * 3).to_csv("copies.csv", index=False)
    np.save("pixels.npy", np.arange(128).reshape(2, 64) % 17)
    rows = np.random.default_rng(0).choice([*"ADEKLRSVX-"], (40, 12), p=[0.12] * 8 + [0.02] * 2)
    Path("family.fasta").write_text("".join(f">s{n}\n{''.join(r)}\n" for n, r in enumerate(rows)))


def run(line):
    main(shlex.split(line))


class Interrupt(Callback):
    def on_train_batch_end(self, trainer, module, *_):
        if module.progress.updates == 2:
            os.kill(os.getpid(), signal.SIGTERM)


def store_run(name, flags, rows):
    """The finished run with its predictions, and the same run as a signal left it."""
    flags += "" if rows == "pixels.npy" else f" --data.path {rows}"
    run(f"fit {flags} --trainer.default_root_dir {name}")
    run(f"test --ckpt_path {name}")
    run(f"predict --ckpt_path {name} --input {rows} --output {name}/predictions.csv")
    with contextlib.suppress(SystemExit):
        stop = f"--trainer.callbacks+=__main__.Interrupt --trainer.default_root_dir {name}_stopped"
        run(f"fit {flags} {stop}")
    Path(f"{name}_stopped/config.yaml").unlink()  # it names the callback


def store_pickles():
    values, labels = numbers()
    features = RBMTransformer(4, n_iter=2, random_state=0)
    small = {"pretrain_epochs": 2, "finetune_epochs": 2, "random_state": 0}
    pipeline = make_pipeline(MinMaxScaler(), features, LogisticRegression()).fit(values, labels)
    by_index = DBNClassifier([3], **small).fit(indexed().drop(columns="kind"), labels)
    regressor = DBNRegressor([3], **small).fit(values[["wild", "sorted"]], values["size"])
    recipe = RBMTransformer(3, n_iter=2, config="table/rbm", random_state=0).fit(values)
    for name, own in {"pipeline": pipeline, "by_index": by_index, "recipe": recipe}.items():
        Path(f"{name}.pickle").write_bytes(pickle.dumps(own))
    rows = torch.tensor(values[["wild", "sorted"]].to_numpy(np.float32))
    torch.save((regressor.to_torch(), rows, regressor.to_torch()(rows).detach()), "module.pt")
    expected = {
        "pipeline": pipeline.predict_proba(values[:3]),
        "by_index": by_index.predict_proba(indexed().drop(columns="kind")[:3]),
        "recipe": recipe.transform(values[:3]),
    }
    Path("expected.json").write_text(
        json.dumps({k: v.tolist() for k, v in expected.items()}) + "\n"
    )


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir()
    os.chdir(sys.argv[1])
    write_files()
    for name, (flags, rows) in RUNS.items():
        store_run(name, flags, rows)
    for name, flags in SWEEPS.items():
        run(f"sweep {flags} {SEARCH} --trainer.default_root_dir {name}")
    store_pickles()
    for extra in (*Path().glob("*/.lock"), *Path().glob("*/sweep.png")):
        extra.unlink()
