"""The panels that set samples beside held-out rows."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from rbmlab.core.machines.base import side_by_side
from rbmlab.core.mcmc.chain_init import MEAN
from rbmlab.core.random import seeded
from rbmlab.data.reading import TIME
from rbmlab.data.rows import Array, Examples, Rows
from rbmlab.data.times import CLOCKS, DAY, DURATIONS
from rbmlab.errors import counted
from rbmlab.evaluation import fidelity
from rbmlab.evaluation.cells import BINS, Cells
from rbmlab.evaluation.copying import Copying
from rbmlab.evaluation.examination import Examination, as_sampled
from rbmlab.modalities.table.encoder import TableEncoder
from rbmlab.modalities.text.encoder import BagOfWordsEncoder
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
MOST_SHOWN = 24
MOST_CATEGORIES = 8
MOST_CORRELATED = 300
RARE = 0.02
YEAR = 365.25 * DAY


def compared(
    model: Model, train: Examples, held_out: Examples, split: str
) -> tuple[list[Panel], list[Panel]]:
    """Panels on whole rows, and one for each column of a table."""
    encoder = model.schema.encoder
    is_table = isinstance(encoder, TableEncoder)
    real = _some(held_out, MOST_ROWS if is_table else MOST_WIDE_ROWS)
    if len(real) < FEWEST_ROWS:
        return [], []
    count = max(len(real), FEWEST_SAMPLES) if is_table else len(real)
    settings: dict[str, Any] = {"steps": None if is_table else 500, "checked": False}
    drawn = sampling.draw(model, count, **settings).rows
    own_chains = _unbalanced(model)
    unbalanced = [sampling.draw(own_chains, len(real), **settings).rows] if own_chains else []
    if train.weights is not None:
        train = train.take(np.flatnonzero(train.weights))
    most = MOST_TRAINING_VALUES // model.schema.width // (4 if is_table else 1)  # for its copies
    train = _some(Examples(train.inputs), most)
    with withheld():
        rows = train.inputs, real.inputs, drawn, *unbalanced
        raw = [model.schema.arranged(own) for own in rows]
        if not isinstance(encoder, TableEncoder):
            points = [_points(model, own, drawn=own is not raw[0]) for own in raw]
            return _of_rows(points[:3], points[1:], split), []
        tables = [pd.DataFrame(encoder.numbers(own)) for own in raw]
    sizes = {name: len(values) for name, values in encoder.categories.items()}
    points = fidelity.as_points(tables[:3], sizes)
    # The gaps stay, since anyone could tell real rows from samples by them.
    judged = [own[: len(real)].replace(np.inf, -1).to_numpy() for own in tables[1:]]
    panels = _of_rows(points, judged, split)
    owners = np.array(tables[0].columns).repeat([sizes.get(name, 1) for name in tables[0]])
    columns = [
        _column(encoder, name, tables[1][name], tables[2][name])
        for name in encoder.used[:MOST_SHOWN]
    ]
    return panels + _correlations(points, owners), columns


def copies(model: Model, train: Rows) -> list[Panel]:
    """For a table. It needs no held-out rows, and so is there however small the table is."""
    if not isinstance(model.schema.encoder, TableEncoder):
        return []
    train = Examination.of(train, train, private=True).train
    with withheld():
        drawn = model.encode(sampling.draw(model, FEWEST_SAMPLES, checked=False).rows)
    blocks = as_sampled(model, train)
    found = Copying(Cells(model.schema.spans, blocks), blocks, train.groups).shares(drawn.dense())
    titles = ["in every cell", *(f"in all but {n}" for n in range(1, found.shape[1]))]
    table = pd.DataFrame(found.mT.numpy(), titles, ["samples", "training rows"])
    caption = (
        "The shares that equal a training row or, for training rows, another person's. Numbers "
        f"count as equal within one of {BINS} bins. Samples should be no nearer than real rows."
    )
    return [Panel("Copies", caption, table=table.iloc[[*{0, len(table) - 1}]].map("{:.1%}".format))]


def _unbalanced(model: Model) -> Model | None:
    """The model without the means to which sampling tilts its chains, if it has any."""
    if not any(name.startswith(MEAN) for name in model.machine.top.chains or ()):
        return None
    machine = copy.deepcopy(model.machine)
    chains = machine.top.chains or {}
    machine.top.chains = {name: own for name, own in chains.items() if not name.startswith(MEAN)}
    return replace(model, machine=machine, verdict=None)


def _some(examples: Examples, most: int) -> Examples:
    """At most that many rows. With weights, each is kept with a chance in proportion to its own."""
    generator, numbers = seeded("report"), torch.arange(len(examples))
    if examples.weights is not None and examples.weights.any():
        weights = torch.tensor(examples.weights)
        sure = weights.quantile(0.98, interpolation="higher")
        numbers = numbers[sure * torch.rand(len(weights), generator=generator) < weights]
    return examples.take(numbers[torch.randperm(len(numbers), generator=generator)[:most]].numpy())


def _points(model: Model, inputs: Any, drawn: bool) -> Array:
    """Preprocessed rows, with grey values `drawn` as 0 or 1 to be like those of samples."""
    schema = model.schema
    values = side_by_side(model.encode(inputs).dense())
    if isinstance(schema.encoder, BagOfWordsEncoder):
        values = torch.nn.functional.normalize(values)
    elif drawn and schema.can_binarize:
        values = values.clamp(0, 1).bernoulli(generator=seeded("report", len(values)))
    return values.numpy()


def _of_rows(points: list[Array], judged: list[Array], split: str) -> list[Panel]:
    train, real, samples = points
    near = fidelity.nearness(train, real, samples)
    titles = "ROC AUC of a classifier that tells them apart", "The same for the unbalanced model"
    figures = {
        title: f"{fidelity.separability(judged[0], own):.2f}"
        for title, own in zip(titles, judged[1:], strict=False)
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
    if judged[2:]:
        summary += " Sampling balances the model's chains to the data's means, which hides a bias."
    return [
        Panel("Likeness", summary, table=pd.DataFrame({"": figures})),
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


def _correlations(points: list[Array], owners: Array) -> list[Panel]:
    _, real, samples = points
    common = (real != np.median(real, 0)).mean(0) > RARE
    kept = np.flatnonzero(common)[:MOST_CORRELATED]
    pairs, wanted, found = fidelity.correlations(real[:, kept], samples[:, kept], owners[kept])
    if not len(pairs):
        return []
    worst = np.abs(wanted - found).argmax()
    caption = (
        "A point for each pair of numbers or common categories. The furthest from the line is of "
        f"{' and '.join(pairs[worst])}: {wanted[worst]:.2f} in real rows, and "
        f"{found[worst]:.2f} in samples."
    )
    return [Panel("Pair correlations", caption, plots.agreement(wanted, found))]


def _column(encoder: TableEncoder, name: str, real: pd.Series, samples: pd.Series) -> Panel:
    if name not in encoder.categories:
        form = encoder.reading["forms"][name]
        if form["kind"] == TIME and form["pattern"] in (*CLOCKS, *DURATIONS):
            hours = (own % DAY if form["pattern"] in CLOCKS else own for own in (real, samples))
            (real, samples), unit = (own / 3600 for own in hours), "hours"
        elif form["kind"] == TIME:
            real, samples, unit = 1970 + real / YEAR, 1970 + samples / YEAR, "year"
        else:
            unit = ""
        shown = real.dropna().clip(
            samples.min(), samples.max()
        )  # so that no outlier can be read off
        return Panel(name, image=plots.histograms(shown.to_numpy(), samples.to_numpy(), unit))
    both = {"held out": real, "samples": samples}
    shares = pd.DataFrame({k: own.value_counts(normalize=True) for k, own in both.items()})
    shares = shares.loc[shares.max(axis=1).sort_values(ascending=False).index].fillna(0)
    known = encoder.categories[name]
    shares.index = ["(unseen)" if np.isinf(at) else known[int(at)][:40] for at in shares.index]
    if len(shares) > MOST_CATEGORIES + 1:
        rest = shares[MOST_CATEGORIES:]
        shares = pd.concat(
            [shares[:MOST_CATEGORIES], rest.sum().to_frame(f"({len(rest)} others)").T]
        )
    shading = (shares * [1, -1]).to_numpy().tolist()
    return Panel(name, table=shares.map("{:.1%}".format), shading=shading)
