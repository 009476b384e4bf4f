"""Rows drawn from a model, in the data's own units."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Generator, Tensor

from rbmlab.backends.choice import fastest_chains
from rbmlab.core.labels import LABEL
from rbmlab.core.machines.dbn import DBN
from rbmlab.core.machines.guided import STARTS_PER_CLASS, sample_class
from rbmlab.core.mcmc.gibbs import ChainRunner
from rbmlab.core.mcmc.sampling import at_base_rates
from rbmlab.core.random import choice, seeded
from rbmlab.core.rbm import Visible
from rbmlab.errors import RbmlabError, require, require_positive, some
from rbmlab.io.cells import cell_text
from rbmlab.io.examples import Array, Examples
from rbmlab.io.frames import normalise_frame
from rbmlab.io.names import as_list, find_columns, match_names
from rbmlab.limits import SAMPLES, require_at_most
from rbmlab.memory import BYTES_PER_CELL, require_memory
from rbmlab.model.energies import require_chains_fit
from rbmlab.model.mixing import steps_for
from rbmlab.model.verdict import SAMPLE, calibrated
from rbmlab.progress import titled
from rbmlab.warnings import gathered, warn, withheld

if TYPE_CHECKING:
    from rbmlab.model.model import Model

FEWEST_CHAINS = 50  # so that they can be balanced
BYTES_PER_WORD = 56
CLASSIFIER_TRIES = 8
"""How often more rows are drawn, when a classifier picks those of a class."""
LEAST_PROBABILITY = 0.01
_FOR_RARE_CLASSES = "To draw a rare class directly, train with a label block (model.label)."


class Samples(NamedTuple):
    rows: Any
    """As the model's preprocessing decodes them."""
    labels: Array | None
    """Their classes, if those are to be a column."""


@titled("Sampling")
@gathered()
def draw(model: Model, count: int | None, **options: Any) -> Samples:
    """All the parts of `draw_parts` in one."""
    if isinstance(count, int | np.integer):
        require_memory(int(count), len(model.schema.spans), BYTES_PER_CELL, "Ask for fewer.")
    first, *others = parts = list(draw_parts(model, count, **options))
    if not others:
        return first
    labels = None if first.labels is None else np.concatenate([part.labels for part in parts])
    return Samples(pd.concat([part.rows for part in parts], ignore_index=True), labels)


@torch.no_grad()
def draw_parts(
    model: Model,
    count: int | None,
    *,
    given: Mapping[Any, Any] | None = None,
    given_rows: pd.DataFrame | None = None,
    label: Any = None,
    labelled: bool | None = None,
    steps: int | None = None,
    length: int | None = None,
    mean: bool = False,
    seed: int = 0,
    checked: bool = True,
    run_chains: ChainRunner | None = None,
) -> Iterator[Samples]:
    """`count` rows, or one for each of `given_rows`. If `checked`, poor samples are refused."""
    if given_rows is not None:
        require(len(given_rows), "There are no given rows.")
        require(
            count in (None, len(given_rows)),
            f"Each of the {len(given_rows):,} given rows gets one sample, so leave out the count.",
        )
        count = len(given_rows)
    if not isinstance(count, int | np.integer):
        raise RbmlabError(f"count must be a whole number, not {count!r}.")
    require_positive(count=count, steps=steps, length=length)
    require_at_most(steps=steps, length=length)
    require(count <= SAMPLES, f"count can be at most {SAMPLES:,}, not {count}. Ask for fewer.")
    machine, schema = model.machine, model.schema
    require(length is None or machine.has_draws, "length applies to bags of words only.")
    require(machine.predicts or not labelled, "This model has no label block or fine-tuning.")
    require(not (labelled and schema.targets), "A regressor has no classes for its samples.")
    require(given is None or isinstance(given, Mapping), "given takes {column: value}.")
    values = {str(name): value for name, value in (given or {}).items()}
    generator = seeded("sample", seed, device=machine.device)
    sampler: RowSampler = resolve_name(schema.encoder.sampler)(
        model, None, steps, length, mean, generator, run_chains or fastest_chains()
    )
    if (name := sampler.label_among(values)) is not None:
        require(label is None, f"The class is given twice: as the label, and as {name!r}.")
        label = values.pop(name)
    if label is not None:
        sampler.label = int(sampler.class_numbers([label])[0])
    is_asked = name is not None or schema.encoder.is_binned or given_rows is not None
    sampler.labelled = is_asked if labelled is None else labelled
    parts, verdict = sampler.parts(int(count), values, given_rows), model.examined()
    verdict.require_no_copies()
    if checked:
        verdict.require_fit_for(SAMPLE, schema.encoder.generative_recipe)
    yield from parts


def gives_streams(model: Model) -> bool:
    """Whether its rows come from `sample_stream`, as those of one RBM of bins with chains do."""
    layers = model.machine.layers
    return bool(
        model.schema.encoder.is_binned and len(layers) == 1 and "hidden" in (layers[0].chains or ())
    )


def _label_column(model: Model) -> str:
    name = model.schema.source.label
    return name if isinstance(name, str) else "label"


@dataclass
class RowSampler:
    """Each row comes from a chain of its own. An encoder may name a subclass."""

    model: Model
    label: int | None
    """The number of the class that all are to have."""
    steps: int | None
    length: int | None
    mean: bool
    generator: Generator
    run_chains: ChainRunner
    labelled: bool = False
    _measured_steps: int | None = None

    def parts(
        self, count: int, given: dict[str, Any], rows: pd.DataFrame | None
    ) -> Iterator[Samples]:
        """It refuses at once what no sample can have, and draws only when it is iterated."""
        machine, schema = self.model.machine, self.model.schema
        require(rows is None, "Only a table takes a condition for each row.")
        require(not (given and machine.has_draws), "Bags of words have no columns to give.")
        cells: dict[str, Any] = {}
        blocks = schema.encoder.condition(given) if given else {}
        if blocks is None:
            blocks, cells = _encoded_cells(self.model, given)
        held = blocks and machine.from_data({n: b.to(machine.device) for n, b in blocks.items()})

        def drawn() -> Iterator[Samples]:
            visible, classes = self.candidates(count, held)
            decoded = schema.encoder.decode(self.data_of(visible), self.generator)
            for name, value in cells.items():  # exactly, and not in float32
                decoded[:, schema.spans[name].units] = value
            yield self.samples(decoded, classes)

        return drawn()

    def samples(self, rows: Any, classes: Tensor | None) -> Samples:
        if not self.labelled or classes is None:
            return Samples(rows, None)
        return Samples(rows, np.array(self.model.schema.classes)[classes.cpu().numpy()])

    def data_of(self, visible: Visible) -> dict[str, Tensor]:
        """The blocks of the first layer as preprocessed rows."""
        blocks = {name: visible[name] for name in self.model.schema.encoder.blocks()}
        return calibrated(self.model.machine.to_data(blocks), self.model.examined().calibration)

    def label_among(self, names: Iterable[str]) -> str | None:
        """Which of some names, if any, is that of the classes' column."""
        schema, label = self.model.schema, _label_column(self.model)
        name = match_names(names, [*schema.spans, label]).get(label)
        return name if schema.classes and name not in schema.spans else None

    def class_numbers(self, labels: Iterable[Any]) -> Tensor:
        require(
            self.model.machine.predicts and (classes := self.model.schema.classes),
            "Sampling a class needs a label block or a classifier. Train with model.label, or "
            "without data.label so that the class is a column like any other.",
        )
        cells = np.array([cell_text(label) and label for label in labels], dtype=object)
        numbers = self.model.schema.class_numbers(cells, len(cells))
        unknown = cells[numbers == len(classes)]
        require(
            not len(unknown), f"There is no class {some(unknown, 1)}. Known: {some(classes, 30)}."
        )
        return torch.from_numpy(numbers).long()

    @property
    def needs_classifier(self) -> bool:
        return self.label is not None and self.model.machine.label is None

    def candidates(self, count: int, held: Visible) -> tuple[Visible, Tensor | None]:
        """Rows of the first layer, and the number of a class for each if the model has classes.

        `held` is one row, with NaN for the values that are free.
        """
        if not self.needs_classifier:
            return self._by_chains(count, held)
        machine = self.model.machine
        if held or machine.has_draws or type(machine).sample is not DBN.sample:
            return self._by_classifier(count, held)
        return self._by_guidance(count)

    def _steps_given(self, held: Visible) -> int:
        """They are measured once, for the first rows."""
        if self._measured_steps is None:
            self._measured_steps = steps_for(self.model, held, self.steps)
        return self._measured_steps

    def _by_chains(self, count: int, held: Visible) -> tuple[Visible, Tensor | None]:
        model, generator, length = self.model, self.generator, self.length
        machine, chains = model.machine, max(count, FEWEST_CHAINS)
        require_chains_fit(model, chains)
        require_memory(chains, length or 0, BYTES_PER_WORD, "Draw fewer rows, or shorter ones.")
        draws = code = None
        if machine.has_draws:
            lengths = [length] if length else model.schema.encoder.usual_draws
            picks = torch.randint(
                len(lengths), (chains, 1), generator=generator, device=machine.device
            )
            draws = torch.tensor(lengths, device=machine.device).float()[picks]
        if machine.label is not None and self.label is not None:
            code = machine.label.codes[self.label]
        # Words are drawn from the chains' means, once these are tilted to the data's base rates.
        tilts = draws is not None and code is None and not self.mean
        visible, label_inputs = machine.sample(
            chains,
            self._steps_given(held),
            generator,
            code=code,
            given=held,
            draws=draws,
            mean=self.mean or tilts,
            run_chains=self.run_chains,
        )
        if tilts:
            [name] = [name for name, block in machine.blocks.items() if block.has_draws]
            visible[name] = at_base_rates(machine.blocks[name], visible[name], generator)
        visible = {name: visible[name][:count] for name in model.schema.encoder.blocks()}
        label_inputs = {name: values[:count] for name, values in label_inputs.items()}
        return visible, self.classes_of(visible, label_inputs)

    def classes_of(self, visible: Visible, label_inputs: Visible) -> Tensor | None:
        machine = self.model.machine
        if machine.label is not None and LABEL in visible:
            return torch.cdist(visible[LABEL], machine.label.codes).argmin(1)
        if machine.label is not None and self.label is not None:
            return torch.full([len(next(iter(visible.values())))], self.label)
        if machine.label is not None:
            inputs = label_inputs or (
                machine.input_of(-1, visible) if machine.layers[1:] else visible
            )
            return choice(machine.label_scores(inputs).softmax(-1), self.generator)
        if machine.network is not None and self.model.schema.classes:
            return choice(machine.outputs(visible).softmax(-1), self.generator)
        return None

    def _by_guidance(self, count: int) -> tuple[Visible, Tensor | None]:
        machine, classes = self.model.machine, len(self.model.schema.classes)
        assert isinstance(machine, DBN) and self.label is not None
        require_chains_fit(self.model, max(count, STARTS_PER_CLASS * classes))
        steps, generator = self.steps or machine.usual_steps, self.generator
        _, rows, scores = sample_class(
            machine, self.label, classes, count, steps, generator, self.run_chains, mean=self.mean
        )
        require(
            (share := scores.exp().mean()) >= LEAST_PROBABILITY,
            f"Even its likeliest samples are of that class with a probability of only {share:.1%}. "
            + _FOR_RARE_CLASSES,
        )
        return rows, torch.full((count,), self.label)

    def _by_classifier(self, count: int, held: Visible) -> tuple[Visible, Tensor | None]:
        """Without a label block, keep the rows for which the network draws the class given."""
        batches, kept, size = [], 0, 2 * max(count, 20) * len(self.model.schema.classes)
        for _ in range(CLASSIFIER_TRIES):
            visible, classes = self._by_chains(size, held)
            batches.append(
                {name: values[classes == self.label] for name, values in visible.items()}
            )
            kept += len(next(iter(batches[-1].values())))
            if kept >= count:
                joined = {n: torch.cat([rows[n] for rows in batches])[:count] for n in visible}
                return joined, torch.full((count,), self.label or 0)
        raise RbmlabError(
            f"Only {kept:,} of {CLASSIFIER_TRIES * size:,} samples were of that class. "
            + _FOR_RARE_CLASSES
        )


def _encoded_cells(model: Model, values: dict[str, Any]) -> tuple[Visible, dict[str, Any]]:
    """For a matrix: one row with NaN in its free columns, and the numbers in the others."""
    schema, names = model.schema, list(model.schema.spans)
    chosen = dict(zip(find_columns(names, list(values), "given"), values.values(), strict=True))
    require(len(chosen) == len(values), "A column is given twice.")
    for name, value in chosen.items():
        is_one = np.ndim(value) == 0 and ".." not in str(value)
        require(is_one, f"Give one value for {name!r}, not {value!r}. Only a table takes ranges.")
    frame = normalise_frame(
        pd.DataFrame([[chosen.get(name) for name in names]], columns=names, dtype=object)
    )
    try:
        with withheld():
            rows = schema.encode(Examples(frame), missing_note=None)
    except RbmlabError as error:
        reason = str(error).replace(" at row 1,", " for the")
        raise RbmlabError(f"In what is given, {reason}") from error
    blocks, ends = rows.with_missing(), schema.encoder.ends()
    for name, value in chosen.items():
        block, units = schema.spans[name]
        encoded = blocks[block][0, units]
        require(not encoded.isnan().any(), f"No training row has {value!r} in {name!r}.")
        if block in ends and encoded != encoded.clamp(*ends[block][:, units]):
            warn(f"{value!r} lies outside the training rows' range of {name!r}.")
    cells = pd.DataFrame(schema.arranged(frame), columns=names)
    return blocks, {name: cells[name].iloc[0] for name in chosen}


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
