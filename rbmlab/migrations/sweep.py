"""Sweep folders of format 1. Further trials read and split the rows as the finished ones did."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from rbmlab.config.merging import PlainConfig, Spec
from rbmlab.core.component import arguments_of
from rbmlab.data.encoder import Encoder, encoder_class
from rbmlab.data.infer_types import plain_forms, with_whole_days
from rbmlab.data.module import DataModule
from rbmlab.data.prepare import Dataset
from rbmlab.data.reading import NUMBER, PLAIN_NUMBER, TEXT, TIME, Form, Reading
from rbmlab.data.schema import Conventions
from rbmlab.data.times import as_seconds, look_like_dates
from rbmlab.io.cells import FactorisedText
from rbmlab.io.examples import Array, Examples
from rbmlab.io.names import words_in
from rbmlab.migrations.bins import upgraded_table
from rbmlab.migrations.checkpoint import CONVENTIONS
from rbmlab.migrations.config import upgraded_config
from rbmlab.modalities.table.bins import spikes_among
from rbmlab.modalities.table.encoder import TableEncoder, to_store
from rbmlab.modalities.table.grid import Grid
from rbmlab.modalities.table.module import LoadedColumns, Table
from rbmlab.modalities.table.select_columns import CATEGORICAL, chosen_units

FORMAT_1 = {"format": 1}
"""What marks such a folder's trials."""


def trial_overrides(folder_format: int) -> PlainConfig:
    return FORMAT_1 if folder_format == 1 else {}


def in_its_format(point: PlainConfig, folder_format: int) -> PlainConfig:
    """A point of the space, which may search a key that is gone."""
    return upgraded_config(point) if folder_format == 1 else point


def unsupervised_metric(folder_format: int) -> str | None:
    """What such a sweep without labels was ranked by."""
    return "reconstruction_error" if folder_format == 1 else None


def as_in_its_format(module: DataModule, folder_format: int | None) -> DataModule:
    if folder_format != 1:
        return module
    module = _Table(**arguments_of(module)) if type(module) is Table else module
    module.conventions = Conventions(**CONVENTIONS)
    return module


class _Table(Table):
    """Codes were numbers, dates were read only as in ISO 8601, and all markers held everywhere."""

    def spec(self) -> Spec:
        return Table(**arguments_of(self)).spec()

    def infer_types(
        self,
        frame: pd.DataFrame,
        texts: list[str],
        dates: dict[str, str],
        quantities: Collection[str],
    ) -> Reading:
        forms, markers, _ = plain_forms(frame, texts, dates, self.markers, self.decimal, _iso_form)
        return with_whole_days(Reading(forms, markers, self.decimal), frame)

    def find_identifiers(
        self, cells: dict[str, Any], reading: Reading, *, is_array: bool
    ) -> list[str]:
        return _identifiers(cells, reading)

    def fit_encoder(self, train: Examples, dataset: Dataset) -> Encoder:
        """New trials must have the same bins as the others, to be ranked beside them."""
        if not (isinstance(loaded := dataset.loaded, LoadedColumns) and loaded.bins):
            return super().fit_encoder(train, dataset)
        reading, cells, old = loaded.reading, loaded.reading.cells(train.inputs), {}
        for name, form in reading.forms.items():
            is_free = not ("unfit" in form or chosen_units(name, reading, loaded.units))
            if is_free and form["kind"] != TEXT and not np.isnan(cells[name]).all():
                old[name] = _bins(cells[name], train.weights, loaded.bins)
        units = loaded.units | dict.fromkeys(old, CATEGORICAL)
        places = {name: old[name].pop("places") for name in old}
        forms = reading.forms | dict.fromkeys(old, PLAIN_NUMBER)
        encoder = TableEncoder.fit(
            replace(train, inputs=train.inputs.assign(**places)),
            replace(reading, forms=forms),
            units,
            merge_lookalikes=self.merge_lookalikes,
        )
        for name in old:
            del encoder.categories[name]
            is_whole = reading.forms[name]["kind"] == NUMBER and not (cells[name] % 1 > 0).any()
            encoder.whole += [name] * is_whole
        state = upgraded_table(encoder.state() | {"reading": to_store(reading), "bins": old})
        return encoder_class(state.pop("kind")).from_state(state)  # type: ignore[no-any-return]


def _bins(values: Array, weights: Array | None, most: int) -> dict[str, Any]:
    """A column's bins as a checkpoint of that time held them, and each cell's among `places`."""
    known = ~np.isnan(values)
    numbers, codes, counts = np.unique(values[known], return_inverse=True, return_counts=True)
    masses = (
        counts if weights is None else np.bincount(codes, weights[known] / weights[known].mean())
    )
    size = min(most, max(2, round(known.sum() ** 0.5 / 2)))
    spikes = spikes_among(masses, size) | (len(numbers) <= most)
    rest, lowest = np.flatnonzero(~spikes), np.arange(len(numbers))
    size = min(size, max(1, counts[rest].sum() // 10))
    ranks = ((masses[rest].cumsum() - masses[rest] / 2) / masses[rest].sum() * size).astype(int)
    lowest[rest] = rest[ranks.searchsorted(ranks)]
    owners, places = np.unique(lowest, return_inverse=True)[1], np.full(len(values), np.nan)
    places[known] = owners[codes]
    levels = np.linspace(0, 1, np.clip(counts[rest].sum() // (5 * size) + 1, 2, 65))
    quantiles = [
        np.quantile(
            numbers[owners == at], levels, weights=masses[owners == at], method="inverted_cdf"
        )
        for at in range(owners.max() + 1)
    ]
    grid = vars(Grid.fit(numbers, masses, spikes))
    return grid | {"quantiles": torch.tensor(np.array(quantiles)), "places": places}


def _iso_form(
    _: pd.DataFrame, text: FactorisedText, cells: Array, markers: Sequence[str]
) -> Form | None:
    if not look_like_dates(cells):
        return None
    if as_seconds([text.without(markers)], None)[1].any():
        return {"kind": TEXT, "unfit": "dates that are not all as in 2024-01-31"}
    return {"kind": TIME, "pattern": None}


def _identifiers(columns: Mapping[str, Any], reading: Reading) -> list[str]:
    """Text with few repeats, and distinct whole numbers that might be serials."""
    found = []
    for name, cells in columns.items():
        if isinstance(cells, FactorisedText):
            if len(cells.counts) > min(1000, max(20, cells.counts.total() / 2)):
                found.append(name)
        elif reading.forms[name]["kind"] == NUMBER:
            known = cells[~np.isnan(cells)]
            if (count := len(np.unique(known))) == len(known) >= 20 and not (known % 1).any():
                in_order = abs(np.sign(np.diff(known)).sum()) == count - 1
                named = re.search(r"\b(id|index|key|no|nr|number)$|^(id|unnamed)\b", words_in(name))
                if in_order or named or np.ptp(known) < 2 * count:
                    found.append(name)
    return found
