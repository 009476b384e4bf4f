"""Every shipped recipe learns, through the real command line, on small generated data."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from rbmlab.config.recipes import recipes
from tests.helpers import INTO, documents, family, metrics

pytestmark = pytest.mark.slow

DATA = {
    "table": "--data.path strokes.csv --data.label -1",
    "text": "--data.path news.csv --data.text body --data.label topic",
    "sequences": "--data.path protein.fasta",
    "sequences/rna": "--data.path rna.fasta",
    "table/spins": "--data.path spins.npy",
    "table/ising": "--data.path spins.npy",
    "binary": "--data.path spins.npy --model.trials 0",
    "newsgroups": "--data.batch_size 2",
    "mnist/dbm": "--data.batch_size 5 --model.hidden_sizes [100,100]",
    "mnist/conv": "--data.batch_size 10 --model.hidden_sizes [16,32]",
    "sweeps": "--data.per_class 20",
    # Ten shapes in 300 rows are too little for 2,000 units, and for batches of 200.
    "mnist/few_labels": "--data.batch_size 20 --model.hidden_sizes [200,200,200]",
}
BASE_RATES = "--trainer.max_steps 0 --model.bias_from_data true --model.init_std 0"
UPDATES = {"mnist": 40, "newsgroups": 1200, "pendigits": 1500, "sweeps": 1000, "sequences": 1000}
UPDATES |= {"mnist/conv": 150, "mnist/dbm": 300}


@pytest.mark.parametrize("recipe", [name for name in recipes() if not name.startswith("trainer/")])
def test_a_recipe_finds_the_classes_or_reconstructs_better_than_base_rates(recipe, cli, tiny_data):
    shutil.copy(tiny_data / "pendigits/pendigits.tra", "strokes.csv")
    pd.DataFrame(dict(zip(["body", "topic"], documents(150), strict=True))).to_csv("news.csv")
    family(1000, "ADEK", "protein.fasta"), family(1000, "ACGU", "rna.fasta")
    np.save("spins.npy", np.random.default_rng(0).choice([-1, 1], (500, 5)).repeat(4, 1))
    kind = recipe.partition("/")[0]

    def measured(folder, flags):
        given = DATA.get(recipe) or DATA.get(kind, "")
        given += " --data.validation 0.1 --trainer.check_val_every_n_epoch 1000"
        cli(f"fit --config {recipe} {given} {flags} {INTO} {folder}")
        cli(f"test --ckpt_path {folder} --model.likelihood false")
        return metrics(folder)

    found = measured("run", f"--trainer.max_steps {UPDATES.get(recipe) or UPDATES.get(kind, 150)}")
    if "test/accuracy" in found:
        assert found["test/accuracy"] > 0.55  # guessing gives a third, or a tenth
    elif "test/r2" in found:
        assert found["test/r2"] > 0.5
    else:
        error = "test/reconstruction_error"
        assert found[error] < 0.8 * measured("blank", BASE_RATES)[error]
    written = {path.name for path in Path("run").iterdir()}
    assert {"config.yaml", "last.ckpt", "model.ckpt", "metrics.csv"} <= written
