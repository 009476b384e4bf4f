"""The cell model of a table.

variables.py      each variable's features and bins
conditionals.py   a network's p(variable | any others), learned on hidden cells (lesson.py)
filling.py        fills and draws from those, and from relations (solving.py)
scoring.py        anomaly scores from those (evidence.py), and from mixtures (mixture.py)
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from rbmlab.core.labels import LABEL
from rbmlab.data.privacy import RARE
from rbmlab.io.examples import Array, Examples
from rbmlab.modalities.table.cells.conditionals import Conditionals
from rbmlab.modalities.table.cells.filling import Filling, row_keys
from rbmlab.modalities.table.cells.lesson import Lesson
from rbmlab.modalities.table.cells.mixture import Mixture
from rbmlab.modalities.table.cells.reading import CLASS, Reader
from rbmlab.modalities.table.cells.scoring import Detector, Scoring
from rbmlab.modalities.table.cells.variables import Variable
from rbmlab.modalities.table.coding import Coding, as_plain, from_plain
from rbmlab.model.cells import DRAW, MEAN, CellModel, Fills, Strangeness
from rbmlab.progress import track
from rbmlab.warnings import withheld

if TYPE_CHECKING:
    from rbmlab.model.model import Model

USUAL_UPDATES = 700
MOST_UNBINNED_COLUMNS = 256
STATES_AT_ONCE = 500_000
NEVER_FILLED = 30.0
"""The nats for a cell in a column that training found empty."""


class TableCellModel(CellModel):
    """Each of its parts is learned when it is first needed."""

    _lesson: Lesson

    @classmethod
    def of(cls, model: Model, examples: Callable[[], Examples], *, private: bool) -> Self | None:
        encoder, updates = model.schema.encoder, model.config.model.cell_updates
        if not (encoder.is_binned or (updates and len(encoder.used) <= MOST_UNBINNED_COLUMNS)):
            return None
        self, has_label, seed = cls(), LABEL in model.machine.blocks, model.config.seed
        self._lesson = Lesson(
            model.schema, examples, has_label, private, updates or USUAL_UPDATES, seed
        )
        return self

    @cached_property
    def coding(self) -> Coding:
        return self._lesson.reader.coding

    @cached_property
    def conditionals(self) -> Conditionals:
        return self._lesson.learned[0]

    @cached_property
    def detector(self) -> Detector:
        lesson, reader = self._lesson, self._lesson.reader
        detector = Detector(empty=lesson.empty_columns)
        filled = reader.values(self._filled(reader, lesson.columns, MEAN, 0))
        scoring = Scoring(self.coding, self.conditionals, self._names(reader), detector)
        scoring.fit(lesson.values, filled, lesson.people, lesson.learned[1], lesson.seed)
        del self._lesson
        return detector

    def learn(self, *, scores: bool) -> None:
        _ = self.detector if scores else self.conditionals

    @property
    def held_out_scores(self) -> Array:
        return self.detector.held_out

    def state(self) -> dict[str, Any]:
        return {
            name: as_plain(getattr(self, name)) for name in ("coding", "conditionals", "detector")
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        self = cls()
        vars(self).update(from_plain(state, (Conditionals, Detector, Mixture, Variable)))
        return self

    def _names(self, reader: Reader) -> list[str]:
        """The variables that are filled and scored."""
        return [name for name in self.conditionals.variables if name not in (CLASS, *reader.unused)]

    def _parts(self, rows: int, title: str) -> Iterator[slice]:
        size = max(64, STATES_AT_ONCE // sum(map(len, self.conditionals.variables.values())))
        return track([slice(start, start + size) for start in range(0, max(1, rows), size)], title)

    def filled(self, model: Model, examples: Examples, fill: str, seed: int) -> Fills:
        reader = Reader(model.schema, self.coding)
        columns = reader.columns(examples)
        filled = self._filled(reader, columns, fill, seed)
        names = [name for name in reader.used if reader.encoder.categories.get(name) != [RARE]]
        gaps = {name: at for name in names if (at := np.isnan(columns[name])).any()}
        encoder = reader.encoder.unrounded() if fill == MEAN else reader.encoder
        return {name: (at, encoder.written(name, filled[name][at])) for name, at in gaps.items()}

    def _filled(
        self, reader: Reader, columns: dict[str, Array], fill: str, seed: int
    ) -> dict[str, Array]:
        names, categories = self._names(reader), reader.encoder.categories
        barred = {name: known.index(RARE) for name, known in categories.items() if RARE in known}
        cells = np.column_stack([columns[name] for name in reader.used])
        rows = np.flatnonzero(np.isnan(cells).any(1))
        keys = (
            row_keys(cells[rows], seed, are_draws=True)
            if fill == DRAW
            else row_keys(cells[rows], 0)
        )
        filled = {name: cells.astype(float) for name, cells in columns.items()}
        for part in self._parts(len(rows), "Filling missing cells"):
            given = reader.values({name: cells[rows[part]] for name, cells in columns.items()})
            filling = Filling(
                self.coding, self.conditionals, given, names, barred, fill, keys[part]
            )
            values = filling.run()
            for name in reader.used:
                filled[name][rows[part]] = self.coding.column(name, values)
        return filled

    def strangeness(self, model: Model, inputs: Any) -> Strangeness:
        reader = Reader(model.schema, self.coding)
        scoring = Scoring(self.coding, self.conditionals, self._names(reader), self.detector)
        with withheld():  # unseen values are what is being looked for
            columns = reader.columns(Examples(inputs))
        parts = [
            scoring.scores(reader.values({name: cells[part] for name, cells in columns.items()}))
            for part in self._parts(len(columns[CLASS]), "Scoring")
        ]
        scores, by_variable = map(np.concatenate, zip(*parts, strict=True))
        costs: dict[str, Array] = {}
        for name, cost in zip(scoring.names, by_variable.T, strict=True):
            column = calendar.column if (calendar := self.coding.calendar_of.get(name)) else name
            costs[column] = costs.get(column, 0) + cost
        if empty := self.detector.empty:
            frame = inputs if isinstance(inputs, pd.DataFrame) else model.schema.arranged(inputs)
            for name, is_filled in model.schema.reading.filled_cells(frame, empty).items():
                costs[name] = NEVER_FILLED * is_filled
                scores += costs[name]
        return Strangeness(scores, costs)
