"""Draws overview.png, from the runs in a folder.

    rbmlab fit --config table/synthetic --data.path penguins.csv --trainer.default_root_dir penguins
    rbmlab fit --config mnist/generative --model.epochs 20 --trainer.default_root_dir mnist
    python docs/overview.py FOLDER

The folder also holds the runs `posts` and `kunitz` of the tutorials, and the Kunitz domain's pairs
i, j that touch in kunitz-contacts.csv.
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import rbmlab

REAL, MODEL = "#c3c7cf", "#d1495b"


def synthetic_rows(axes, folder):
    real = pd.read_csv(folder / "penguins.csv")
    drawn = rbmlab.load(folder / "penguins").sample(len(real), random_state=0)
    for label, rows, colour, size in ("real", real, REAL, 34), ("synthetic", drawn, MODEL, 8):
        axes.scatter(rows.flipper_length_mm, rows.bill_depth_mm, size, colour, lw=0, label=label)
    axes.set(title="Write synthetic rows", xlabel="penguins' flippers and bills")
    axes.legend(loc="lower left", frameon=False, handletextpad=0, borderpad=0)


def filled_gaps(axes, folder):
    data = rbmlab.create("datamodules", "mnist")
    [images] = data.splits.held_out("test").rows.spread(8).dense().values()
    gaps = 255 * images.numpy().reshape(-1, 28, 28)
    gaps[:, 11:19] = np.nan
    filled = rbmlab.load(folder / "mnist").impute(gaps.reshape(-1, 784)).reshape(gaps.shape)
    rows = [np.hstack(images[at : at + 4]) for at in (0, 4) for images in (gaps, filled)]
    axes.imshow(np.vstack(rows), cmap=plt.get_cmap("Greys").with_extremes(bad="#f0bcc2"))
    axes.set(title="Fill gaps", xlabel="unseen digits, before and after")


def topics(axes, folder):
    for at, words in enumerate(rbmlab.load(folder / "posts").topics(4)):
        axes.text(0.5, 0.93 - 0.096 * at, " ".join(words), ha="center", va="center")
    axes.set(title="Find topics", xlabel="in six newsgroups")


def contacts(axes, folder):
    real = pd.read_csv(folder / "kunitz-contacts.csv")
    found = rbmlab.load(folder / "kunitz").contacts(apart=5).head(53)
    for pairs, colour, size in (real, REAL, 17), (found, MODEL, 9):
        both = np.r_[pairs.i, pairs.j], np.r_[pairs.j, pairs.i]
        axes.scatter(*both, size, colour, marker="s", lw=0)
    axes.set(title="Model a protein family", xlabel="predicted contacts, over the real ones")


if __name__ == "__main__":
    plt.rc("axes", titlesize=13, titleweight="bold", edgecolor=REAL, labelcolor="#555")
    figure, panels = plt.subplots(1, 4, figsize=(12, 3.4), layout="constrained")
    for axes, draw in zip(panels, [synthetic_rows, filled_gaps, topics, contacts], strict=True):
        draw(axes, Path(sys.argv[1]))
        axes.set(xticks=[], yticks=[], box_aspect=1)
    figure.savefig(Path(__file__).with_suffix(".png"), dpi=130)
