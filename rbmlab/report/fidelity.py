"""The panels that set samples beside held-out rows."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from rbmlab.core.mcmc.chain_init import MEAN
from rbmlab.core.random import seeded
from rbmlab.data.prepare import Splits
from rbmlab.errors import counted
from rbmlab.evaluation import fidelity
from rbmlab.io.examples import Array, Examples
from rbmlab.model import sampling
from rbmlab.model.model import Model
from rbmlab.report import plots
from rbmlab.report.panel import Panel
from rbmlab.warnings import withheld

FEWEST_ROWS = 20
MOST_ROWS = 2000
MOST_WIDE_ROWS = 500
FEWEST_SAMPLES = 1000
MOST_TRAINING_VALUES = 5 * 10**7
UNBALANCED = "ROC AUC for the unbalanced model"


def real_and_sampled_rows(
    model: Model, splits: Splits, held_out: Examples, *, is_wide: bool
) -> list[Any]:
    """Raw training rows, held-out rows, samples and any unbalanced ones; or nothing, if too few."""
    real = _subsample(held_out, MOST_WIDE_ROWS if is_wide else MOST_ROWS)
    if len(real) < FEWEST_ROWS:
        return []
    count, steps = (len(real), 500) if is_wide else (max(len(real), FEWEST_SAMPLES), None)
    samples = [sampling.draw(model, count, steps=steps, checked=False).rows]
    if unbalanced := _unbalanced(model):
        samples.append(sampling.draw(unbalanced, len(real), steps=steps, checked=False).rows)
    train = splits.dataset.examples.take(splits.split.train)
    if train.weights is not None:
        train = train.take(np.flatnonzero(train.weights))
    most = MOST_TRAINING_VALUES // model.schema.width // (1 if is_wide else 4)  # for its copies
    train = _subsample(Examples(train.inputs), most)
    with withheld():
        return [model.schema.arranged(rows) for rows in (train.inputs, real.inputs, *samples)]


def _unbalanced(model: Model) -> Model | None:
    """The model without the means to which sampling tilts its chains, if it has any."""
    if not any(name.startswith(MEAN) for chains in model.chains for name in chains or ()):
        return None
    machine = copy.deepcopy(model.machine)
    for rbm in machine.rbms_with_chains:
        chains = rbm.chains or {}
        rbm.chains = {name: chains[name] for name in chains if not name.startswith(MEAN)}
    return replace(model, machine=machine, verdict=None)


def _subsample(examples: Examples, most: int) -> Examples:
    """At most that many rows. With weights, each is kept with a chance in proportion to its own."""
    generator, numbers = seeded("report"), torch.arange(len(examples))
    if examples.weights is not None and examples.weights.any():
        weights = torch.tensor(examples.weights)
        always_kept = weights.quantile(0.98, interpolation="higher")
        numbers = numbers[always_kept * torch.rand(len(weights), generator=generator) < weights]
    return examples.take(numbers[torch.randperm(len(numbers), generator=generator)[:most]].numpy())


def fidelity_panels(points: list[Array], features: list[Array], split: str) -> list[Panel]:
    """The panels on whole rows.

    `points` are training rows, held-out rows and samples, for distances. `features` are held-out
    rows, samples and any unbalanced samples, for the classifier that tells them apart.
    """
    _, real, samples = points
    near = fidelity.nearness(*points)
    titles = "ROC AUC of a classifier that tells them apart", UNBALANCED
    figures = {
        title: f"{fidelity.detection_auc(features[0], synthetic):.2f}"
        for title, synthetic in zip(titles, features[1:], strict=False)
    } | {
        "A sample is the nearer to a training row": f"{near.nearer:.0%}",
        "Samples that repeat a training row": f"{(near.samples == 0).mean():.1%}",
        f"{split.capitalize()} rows that do": f"{(near.real == 0).mean():.1%}",
    }
    summary = (
        f"{counted(len(samples), 'sample')} and {counted(len(real), f'{split} row')}. Faithful "
        "samples have an AUC of 0.5, and are the nearer in 50% of pairs. Well above 50%, the model "
        "is copying its training rows. No figure here is a guarantee of privacy."
    )
    if len(features) > 2:
        summary += " Sampling balances the model's chains to the data's means, which hides a bias."
    return [
        Panel("Likeness", summary, table=pd.DataFrame({"": figures})),
        *plot_panels(points, near, split),
    ]


def plot_panels(points: list[Array], near: fidelity.Nearness, split: str) -> list[Panel]:
    _, real, samples = points
    return [
        Panel(
            "First principal components",
            f"Those of the {split} rows.",
            plots.scatter(*fidelity.components(real, samples[: max(len(real), 300)], 2)),
        ),
        Panel(
            "Distance from the nearest training row",
            "Samples that lie to the left of the real rows are nearer than they should be.",
            plots.histograms(*near, "distance"),
        ),
    ]
