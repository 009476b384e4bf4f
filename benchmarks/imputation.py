"""The error of `rbmlab impute` on a fifth of Pendigits' test cells, against simpler fills.

python benchmarks/imputation.py PENDIGITS_FOLDER [FLAGS OF FIT]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

from rbmlab.cli.main import main


def linear_fill(train, rows):
    """The conditional mean under one Gaussian."""
    mean, covariance, filled = train.mean(0), np.cov(train.T), rows.copy()
    for row in filled:
        gaps = np.isnan(row)
        slopes = np.linalg.solve(covariance[~gaps][:, ~gaps], covariance[~gaps][:, gaps])
        row[gaps] = mean[gaps] + (row - mean)[~gaps] @ slopes
    return filled


def compare(train, truth, flags):
    gaps = np.random.default_rng(0).random(truth.shape) < 0.2
    rows = np.where(gaps, np.nan, truth)
    with tempfile.TemporaryDirectory() as folder:
        np.save(f"{folder}/train.npy", train)
        np.save(f"{folder}/gaps.npy", rows)
        fit = ["fit", "--config=table/rbm", f"--data.path={folder}/train.npy", *flags]
        main([*fit, "--data.test_fraction=0", f"--trainer.default_root_dir={folder}"])
        files = [f"--input={folder}/gaps.npy", f"--output={folder}/filled.npy"]
        main(["impute", f"--ckpt_path={folder}", *files])
        fills = {"rbmlab": np.load(f"{folder}/filled.npy"), "linear": linear_fill(train, rows)}
    baseline = np.sqrt(np.mean((train.mean(0) - truth)[gaps] ** 2))
    for name, filled in fills.items():
        error = np.sqrt(np.mean((filled - truth)[gaps] ** 2))
        print(
            f"{name}: RMSE {error:.2f}, {error / baseline:.1%} of the column means' {baseline:.2f}"
        )


if __name__ == "__main__":
    paths = (Path(sys.argv[1], f"pendigits.{part}") for part in ("tra", "tes"))
    compare(*(np.loadtxt(path, delimiter=",")[:, :16] for path in paths), sys.argv[2:])
