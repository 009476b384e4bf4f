"""Rows drawn from a model, in the data's own units."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Generator, Tensor

from rbmlab.backends.choice import fastest_walk
from rbmlab.core.mcmc.gibbs import Walk
from rbmlab.core.mcmc.sampling import at_base_rates, with_held
from rbmlab.core.random import choice, seeded
from rbmlab.core.rbm import Visible
from rbmlab.errors import require, require_positive
from rbmlab.io.examples import Array
from rbmlab.io.names import listed
from rbmlab.memory import require_memory
from rbmlab.model.conditions import Given, label_column, read_given
from rbmlab.model.verdict import SAMPLE, calibrated

if TYPE_CHECKING:
    from rbmlab.model.model import Model

FEWEST_CHAINS = 50  # so that they can be balanced
TRIES = 8
"""How often more rows are drawn, when a classifier picks those of a class."""


class Samples(NamedTuple):
    rows: Any
    """As the model's preprocessing decodes them."""
    labels: Array | None
    """Their classes, if those are to be a column."""


class _Request(NamedTuple):
    model: Model
    given: Given
    steps: int
    length: int | None
    mean: bool
    generator: Generator
    walk: Walk


@torch.no_grad()
def draw(
    model: Model,
    count: int,
    *,
    given: Mapping[Any, Any] | None = None,
    label: Any = None,
    labelled: bool | None = None,
    steps: int | None = None,
    length: int | None = None,
    mean: bool = False,
    seed: int = 0,
    checked: bool = True,
    walk: Walk | None = None,
) -> Samples:
    """`count` rows, each from a chain of its own. If `checked`, poor samples are refused."""
    require(isinstance(count, int | np.integer), f"count must be a whole number, not {count!r}.")
    require_positive(count=count, steps=steps, length=length)
    machine, schema, generator = (
        model.machine,
        model.schema,
        seeded("sample", seed, device=model.machine.device),
    )
    require(length is None or machine.has_draws, "length applies to bags of words only.")
    require(machine.predicts or not labelled, "This model has no label block or fine-tuning.")
    require(not (labelled and schema.targets), "A regressor has no classes for its samples.")
    wanted = read_given(model, given, label)
    (verdict := model.examined()).require_no_copies()
    if checked:
        verdict.require_fit_for(SAMPLE, schema.encoder.generative_recipe)
    steps = steps or machine.usual_steps
    sampler = _by_classifier if wanted.label is not None and machine.label is None else _by_chains
    visible, classes = sampler(
        _Request(model, wanted, steps, length, mean, generator, walk or fastest_walk()), count
    )
    rows = schema.encoder.decode(machine.to_data(visible), generator)
    for name, value in wanted.cells.items():  # exactly as given, and not as its bin or in float32
        if isinstance(rows, pd.DataFrame):
            rows[name] = value
        else:
            rows[:, schema.spans[name].units] = value
    if labelled is None:
        labelled = wanted.label_is_column or schema.encoder.is_binned
    names = (
        np.array(schema.classes)[classes.cpu().numpy()]
        if labelled and classes is not None
        else None
    )
    return Samples(rows, names)


def _by_chains(request: _Request, count: int) -> tuple[Visible, Tensor | None]:
    """Rows of the first layer, and the number of a class for each if the model has classes."""
    model, given, steps, length, mean, generator, walk = request
    machine, chains, draws, code = model.machine, max(count, FEWEST_CHAINS), None, None
    require_memory(chains, model.schema.width + machine.feature_count * machine.growth, 32)
    if machine.has_draws:
        lengths = torch.tensor(
            [length] if length else model.schema.encoder.usual_draws, device=machine.device
        ).float()
        draws = lengths[
            torch.randint(len(lengths), (chains, 1), generator=generator, device=machine.device)
        ]
    if machine.label is not None and given.label is not None:
        code = machine.label.codes[given.label]
    held = given.visible
    tilts = draws is not None and code is None and not mean
    visible, seen = machine.sample(
        chains, steps, generator, code=code, given=held, draws=draws, mean=mean or tilts, walk=walk
    )
    if tilts:
        [(name, block)] = [own for own in machine.blocks.items() if own[1].has_draws]
        visible[name] = at_base_rates(block, visible[name], generator)
    visible = {name: visible[name][:count] for name in model.schema.encoder.blocks()}
    if calibration := model.examined().calibration:
        moved = machine.from_data(calibrated(machine.to_data(visible), calibration))
        visible = with_held(moved, held)
    if code is not None:
        return visible, torch.full((count,), given.label or 0)
    if machine.label is not None:
        scores = machine.label_scores({k: v[:count] for k, v in seen.items()} or visible)
        return visible, choice(scores.softmax(-1), generator)
    if machine.network is not None and model.schema.classes:
        return visible, choice(machine.outputs(visible).softmax(-1), generator)
    return visible, None


def _by_classifier(request: _Request, count: int) -> tuple[Visible, Tensor | None]:
    """Without a label block, keep the rows for which the network draws the class given."""
    given, parts, kept = request.given, list[Visible](), 0
    size = 2 * max(count, 20) * len(request.model.schema.classes)
    for _ in range(TRIES):
        visible, classes = _by_chains(request, size)
        parts.append({name: values[classes == given.label] for name, values in visible.items()})
        if (kept := sum(len(next(iter(own.values()))) for own in parts)) >= count:
            break
    require(
        kept >= count,
        f"Only {kept:,} of {TRIES * size:,} samples were of that class. To draw a rare class "
        "directly, train with a label block (model.label).",
    )
    visible = {name: torch.cat([own[name] for own in parts])[:count] for name in parts[0]}
    return visible, torch.full((count,), given.label or 0)


def as_table(model: Model, rows: Any, labels: Array | None = None) -> pd.DataFrame:
    """Decoded rows with named columns, among which any labels stand where they did in training."""
    schema = model.schema
    text = [*listed(schema.source.text), "text"][0]
    table = schema.encoder.as_table(rows, schema.plain_names, text)
    if labels is None:
        return table
    name, columns = label_column(model), schema.source.columns or []
    before = columns[: columns.index(name)] if name in columns else table.columns
    table = table.copy()
    table.insert(table.columns.isin(before).sum().item(), name, labels, allow_duplicates=True)
    return table


@torch.no_grad()
def decoded(model: Model, features: Tensor) -> Any:
    """The mean row under each row of the top layer's activity. Documents get a usual length."""
    machine, lengths = model.machine, model.schema.encoder.usual_draws
    draws = features.new_full((len(features), 1), lengths[len(lengths) // 2])
    return model.schema.encoder.decode(machine.to_data(machine.decode(features, draws)))
