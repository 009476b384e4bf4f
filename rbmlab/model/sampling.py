"""Rows drawn from a model, in the data's own units."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Generator, Tensor

from rbmlab.backends.choice import fastest_chains
from rbmlab.core.mcmc.gibbs import ChainRunner
from rbmlab.core.mcmc.sampling import at_base_rates, with_held
from rbmlab.core.random import choice, seeded
from rbmlab.core.rbm import Visible
from rbmlab.data.privacy import MIN_PEOPLE
from rbmlab.errors import RbmlabError, require, require_positive, some
from rbmlab.io.cells import cell_text, indices_in
from rbmlab.io.examples import Array, Examples
from rbmlab.io.frames import normalise_frame
from rbmlab.io.names import as_list, find_columns, match_names
from rbmlab.limits import require_at_most
from rbmlab.memory import require_memory
from rbmlab.model.energies import require_chains_fit
from rbmlab.model.verdict import SAMPLE, calibrated
from rbmlab.progress import titled
from rbmlab.warnings import warn, withheld

if TYPE_CHECKING:
    from rbmlab.model.model import Model

FEWEST_CHAINS = 50  # so that they can be balanced
BYTES_PER_WORD = 56
CLASSIFIER_TRIES = 8
"""How often more rows are drawn, when a classifier picks those of a class."""


class Samples(NamedTuple):
    rows: Any
    """As the model's preprocessing decodes them."""
    labels: Array | None
    """Their classes, if those are to be a column."""


@dataclass
class _Condition:
    """What all samples are to have: values of some columns, and a class."""

    label: int | None = None
    """The class's number."""
    label_is_column: bool = False
    visible: Visible = field(default_factory=dict)
    """One row of the first layer, with NaN for the values that are free."""
    cells: dict[str, Any] = field(default_factory=dict)
    """The same by column, as samples are written."""


class _Request(NamedTuple):
    model: Model
    condition: _Condition
    steps: int
    length: int | None
    mean: bool
    generator: Generator
    run_chains: ChainRunner


@titled("Sampling")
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
    run_chains: ChainRunner | None = None,
) -> Samples:
    """`count` rows, each from a chain of its own. If `checked`, poor samples are refused."""
    require(isinstance(count, int | np.integer), f"count must be a whole number, not {count!r}.")
    require_positive(count=count, steps=steps, length=length)
    require_at_most(steps=steps, length=length)
    machine, schema = model.machine, model.schema
    require(length is None or machine.has_draws, "length applies to bags of words only.")
    require(machine.predicts or not labelled, "This model has no label block or fine-tuning.")
    require(not (labelled and schema.targets), "A regressor has no classes for its samples.")
    condition, verdict = _read_condition(model, given, label), model.examined()
    verdict.require_no_copies()
    if checked:
        verdict.require_fit_for(SAMPLE, schema.encoder.generative_recipe)
    steps, run_chains = steps or machine.usual_steps, run_chains or fastest_chains()
    generator = seeded("sample", seed, device=machine.device)
    request = _Request(model, condition, steps, length, mean, generator, run_chains)
    needs_classifier = condition.label is not None and machine.label is None
    visible, classes = (_by_classifier if needs_classifier else _by_chains)(request, count)
    rows = schema.encoder.decode(machine.to_data(visible), generator)
    for name, value in condition.cells.items():  # exactly, and not as its bin or in float32
        if isinstance(rows, pd.DataFrame):
            rows[name] = value
        else:
            rows[:, schema.spans[name].units] = value
    if labelled is None:
        labelled = condition.label_is_column or schema.encoder.is_binned
    if not labelled or classes is None:
        return Samples(rows, None)
    return Samples(rows, np.array(schema.classes)[classes.cpu().numpy()])


def _label_column(model: Model) -> str:
    name = model.schema.source.label
    return name if isinstance(name, str) else "label"


def _read_condition(model: Model, given: Mapping[Any, Any] | None, label: Any) -> _Condition:
    """Refuse what no sample can have, and encode the rest. The label may be among the columns."""
    require(given is None or isinstance(given, Mapping), "given takes {column: value}.")
    values, schema = {str(name): value for name, value in (given or {}).items()}, model.schema
    label_name = match_names(values, [*schema.spans, _label_column(model)]).get(
        _label_column(model)
    )
    is_column = bool(schema.classes) and label_name is not None and label_name not in schema.spans
    if is_column:
        require(label is None, f"The class is given twice: as the label, and as {label_name!r}.")
        label = values.pop(str(label_name))
    condition = _Condition(None if label is None else _class_number(model, label), is_column)
    if values:
        require(not model.machine.has_draws, "Bags of words have no columns to give.")
        if (blocks := schema.encoder.condition(values)) is None:
            blocks, condition.cells = _encoded_cells(model, values)
        blocks = {name: block.to(model.machine.device) for name, block in blocks.items()}
        condition.visible = model.machine.from_data(blocks)
    return condition


def _class_number(model: Model, label: Any) -> int:
    require(
        model.machine.predicts and model.schema.classes,
        "Sampling a class needs a label block or a classifier. Train with model.label, or without "
        "data.label so that the class is a column like any other.",
    )
    classes = model.schema.classes
    [number] = model.schema.class_numbers(np.array([label], dtype=object), 1)
    require(0 <= number < len(classes), f"There is no class {label!r}. Known: {some(classes, 30)}.")
    return int(number)


def _encoded_cells(model: Model, values: dict[str, Any]) -> tuple[Visible, dict[str, Any]]:
    schema, encoder, names = model.schema, model.schema.encoder, list(model.schema.spans)
    chosen = dict(zip(find_columns(names, list(values), "given"), values.values(), strict=True))
    require(len(chosen) == len(values), "A column is given twice.")
    for name, value in chosen.items():
        require(np.ndim(value) == 0, f"Give one value for {name!r}, not {value!r}.")
    frame = normalise_frame(
        pd.DataFrame([[chosen.get(name) for name in names]], columns=names, dtype=object)
    )
    try:
        with withheld():
            rows = schema.encode(Examples(frame), missing_note=None)
    except RbmlabError as error:
        reason = str(error).replace(" at row 1,", " for the")
        raise RbmlabError(f"In what is given, {reason}") from error
    blocks, ends, overshoots = rows.with_missing(), encoder.ends(), encoder.overshoots(frame)
    for name, value in chosen.items():
        block, units = schema.spans[name]
        encoded, known = blocks[block][0, units], encoder.categories_of(name)
        is_new = known and indices_in(np.array([cell_text(value)], object), known, True)[0] == len(
            known
        )
        if encoded.isnan().any() or is_new:
            message = f"No training row has {value!r} in {name!r}."
            if known:
                message += f" Known: {some(known, 30)}."
                message += f" A value that fewer than {MIN_PEOPLE} rows have is not kept."
            raise RbmlabError(message)
        is_outside = block in ends and encoded != encoded.clamp(*ends[block][:, units])
        if is_outside or overshoots.get(name):
            warn(f"{value!r} lies outside the training rows' range of {name!r}.")
    if (cells := encoder.as_sampled(frame, chosen)) is None:
        cells = pd.DataFrame(schema.arranged(frame), columns=names)
    return blocks, {name: cells[name].iloc[0] for name in chosen}


def _by_chains(request: _Request, count: int) -> tuple[Visible, Tensor | None]:
    """Rows of the first layer, and the number of a class for each if the model has classes."""
    model, condition, steps, length, mean, generator, run_chains = request
    machine, chains, held = model.machine, max(count, FEWEST_CHAINS), condition.visible
    require_chains_fit(model, chains)
    require_memory(chains, length or 0, BYTES_PER_WORD, "Draw fewer rows, or shorter ones.")
    draws = code = None
    if machine.has_draws:
        lengths = [length] if length else model.schema.encoder.usual_draws
        picks = torch.randint(len(lengths), (chains, 1), generator=generator, device=machine.device)
        draws = torch.tensor(lengths, device=machine.device).float()[picks]
    if machine.label is not None and condition.label is not None:
        code = machine.label.codes[condition.label]
    # Words are drawn from the chains' means, once these are tilted to the data's base rates.
    tilts = draws is not None and code is None and not mean
    visible, label_inputs = machine.sample(
        chains,
        steps,
        generator,
        code=code,
        given=held,
        draws=draws,
        mean=mean or tilts,
        run_chains=run_chains,
    )
    if tilts:
        [name] = [name for name, block in machine.blocks.items() if block.has_draws]
        visible[name] = at_base_rates(machine.blocks[name], visible[name], generator)
    visible = {name: visible[name][:count] for name in model.schema.encoder.blocks()}
    if calibration := model.examined().calibration:
        moved = machine.from_data(calibrated(machine.to_data(visible), calibration))
        visible = with_held(moved, held)
    if code is not None:
        return visible, torch.full((count,), condition.label or 0)
    if machine.label is not None:
        label_inputs = {name: values[:count] for name, values in label_inputs.items()}
        return visible, choice(machine.label_scores(label_inputs or visible).softmax(-1), generator)
    if machine.network is not None and model.schema.classes:
        return visible, choice(machine.outputs(visible).softmax(-1), generator)
    return visible, None


def _by_classifier(request: _Request, count: int) -> tuple[Visible, Tensor | None]:
    """Without a label block, keep the rows for which the network draws the class given."""
    label, batches, kept = request.condition.label, [], 0
    size = 2 * max(count, 20) * len(request.model.schema.classes)
    for _ in range(CLASSIFIER_TRIES):
        visible, classes = _by_chains(request, size)
        batches.append({name: values[classes == label] for name, values in visible.items()})
        kept += len(next(iter(batches[-1].values())))
        if kept >= count:
            joined = {name: torch.cat([rows[name] for rows in batches])[:count] for name in visible}
            return joined, torch.full((count,), label or 0)
    raise RbmlabError(
        f"Only {kept:,} of {CLASSIFIER_TRIES * size:,} samples were of that class. To draw a rare "
        "class directly, train with a label block (model.label)."
    )


def as_table(model: Model, rows: Any, labels: Array | None = None) -> pd.DataFrame:
    """Decoded rows with named columns, among which any labels stand where they did in training."""
    schema = model.schema
    text = [*as_list(schema.source.text), "text"][0]
    table = schema.encoder.as_table(rows, schema.plain_names, text)
    if labels is None:
        return table
    name, columns = _label_column(model), schema.source.columns or []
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
