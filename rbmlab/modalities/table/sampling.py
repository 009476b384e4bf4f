"""A table's samples: rows from the machine's chains that keep the rules and meet the conditions."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd
import torch
from torch import Generator, Tensor

from rbmlab.core.labels import LABEL, UNLABELLED
from rbmlab.core.likelihood.scores import with_rest_drawn
from rbmlab.core.mcmc.gibbs import GibbsSchedule, constant_betas
from rbmlab.core.mcmc.sampling import sample_stream
from rbmlab.core.rbm import RBM, Visible
from rbmlab.errors import RbmlabError, require
from rbmlab.io.cells import cell_text
from rbmlab.io.examples import Array
from rbmlab.modalities.table.coding import Coding
from rbmlab.modalities.table.conditions import Conditions
from rbmlab.modalities.table.relations import Values
from rbmlab.modalities.table.steering import OFF_RELATION, OUT_OF_RANGE, Plan, Steering
from rbmlab.model.sampling import RowSampler, Samples, gives_streams
from rbmlab.progress import Bar
from rbmlab.warnings import warn_of

if TYPE_CHECKING:
    from rbmlab.modalities.table.encoder import TableEncoder

MOST_CHAINS, MOST_VALUES = 8192, 5_000_000
"""The rows and the values that are drawn at once."""
FEWEST_KEPT, FIRST_TRIES = 0.005, 20_000
"""Sampling gives up if, of that many rows, a smaller share keeps the rules."""
MENDING_STEPS, FREE_STEPS = 6, 2
CONDITIONS_AT_ONCE = 1024
FEWEST_TRIES, MOST_IDLE_ROUNDS = 512, 3
"""Conditions are given up after that many rounds of tries in which few or none are met."""


def uniform_noise(coding: Coding, rows: int, generator: Generator) -> dict[str, Array]:
    """For each field, what decides a number's place in its bin."""
    shape = len(coding.fields), rows
    noise = torch.rand(shape, dtype=torch.float64, generator=generator, device=generator.device)
    return dict(zip(coding.fields, noise.cpu().numpy(), strict=True))


class TableSampler(RowSampler):
    @property
    def encoder(self) -> TableEncoder:
        return cast("TableEncoder", self.model.schema.encoder)

    @property
    def rbm(self) -> RBM:
        return self.model.machine.rbm_for("A range, or a condition for each row")

    @cached_property
    def rng(self) -> np.random.Generator:
        seed = torch.randint(2**62, (), generator=self.generator, device=self.generator.device)
        return np.random.default_rng(int(seed))

    @property
    def most_chains(self) -> int:
        return max(100, min(MOST_CHAINS, MOST_VALUES // self.model.schema.width))

    def noise(self, rows: int) -> dict[str, Array]:
        return uniform_noise(self.encoder.coding, rows, self.generator)

    def codes_of(self, visible: Visible) -> dict[str, Array]:
        return self.encoder.codes_in(self.data_of(visible))

    def values_of(self, visible: Visible, known: Values) -> Values:
        codes = self.codes_of(visible)
        return self.encoder.coding.drawn(codes, self.noise(len(next(iter(codes.values())))), known)

    def parts(
        self, count: int, given: dict[str, Any], rows: pd.DataFrame | None
    ) -> Iterator[Samples]:
        labels = None
        if rows is not None and (name := self.label_among(rows.columns)) is not None:
            require(self.model.machine.label, "A class for each row needs a label block.")
            labels, rows = self.class_numbers(rows[name]), rows.drop(columns=name)
        conditions = Conditions.parse(self.encoder, given, rows)
        if rows is None and not (plan := Plan.of(self, conditions)).targets:
            found = self._drawn(plan, count)
        else:
            found = self._steered(conditions, labels, count)
        return self._tables(found, conditions, count)

    def _tables(
        self, found: Iterator[tuple[Values, Tensor | None]], conditions: Conditions, count: int
    ) -> Iterator[Samples]:
        seed, done = int(self.rng.integers(2**31)), 0
        with Bar("Sampling") as bar:
            for values, classes in found:
                numbers = done + np.arange(len(next(iter(values.values()))))
                table = self.encoder.sampled_table(values, numbers, count, seed)
                for name, cells in conditions.copied.items():
                    own = pd.Series(cells[numbers % len(cells)]).map(cell_text)
                    table[name] = own.where(own.notna(), table[name])
                done += len(table)
                bar.update(done / count)
                yield self.samples(table, classes)

    def _wanted(self, values: Values, rows: Array) -> dict[str, Array]:
        """Of some rows, the variables that a table is written from."""
        coding, encoder = self.encoder.coding, self.encoder
        used = {*encoder.used, *coding.fields}
        return {name: values[name][rows] for name in encoder.sampled_columns if name in used}

    @property
    def _is_one_rbm(self) -> bool:
        return gives_streams(self.model) and not self.needs_classifier

    def _batches(self, held: Visible, chains: int) -> Iterator[tuple[Visible, Tensor | None]]:
        """Without end. A single RBM of bins gives many rows from each chain."""
        machine = self.model.machine
        if not self._is_one_rbm:
            while True:
                yield self.candidates(chains, held)
        if self.label is not None and machine.label is not None:
            held = held | {LABEL: machine.label.codes[self.label][None]}
        for visible in sample_stream(
            self.rbm, chains, self.steps, self.generator, held, self.run_chains
        ):
            yield visible, self.classes_of(visible, {})

    def _drawn(self, plan: Plan, count: int) -> Iterator[tuple[Values, Tensor | None]]:
        """Rows whose conditions are all held, less those that break a rule."""
        tried, done = 0, 0
        chains = min(self.most_chains, count * 9 // 8 + 50 if self.encoder.is_binned else count)
        for visible, classes in self._batches(plan.held, chains):
            values, is_sound = self._mended(visible, plan)
            kept = np.flatnonzero(is_sound)[: count - done]
            tried, done = tried + chains, done + len(kept)
            if len(kept):
                yield self._wanted(values, kept), None if classes is None else classes[kept]
            if done == count:
                return
            if plan.known and not done:  # what is given may itself break a rule
                yield from self._steered(plan.conditions, None, count)
                return
            require(
                tried < FIRST_TRIES or done >= FEWEST_KEPT * tried,
                f"Only {done:,} of {tried:,} samples keep the rules of the training rows. Train "
                "for longer, or give fewer conditions.",
            )

    def _mended(self, visible: Visible, plan: Plan) -> tuple[dict[str, Array], Array]:
        """The rows' variables, and which rows keep the rules.

        The others get a few more Gibbs steps. Dropped at once, they would thin out their groups.
        The first steps draw only one cell of each broken rule, lest they break other rules.
        """
        rows = np.arange(len(next(iter(visible.values()))))
        values, is_broken = self.values_of(visible, plan.known), np.zeros(len(rows), bool)
        found = self._wanted(values, rows)
        for left in reversed(range(MENDING_STEPS + 1)):
            breaches = self.encoder.coding.rules.breaches(values, plan.conditions.is_usual)
            faults = [(names, breaks) for names, breaks in breaches if breaks.any()]
            is_broken[rows] = again = np.any([breaks for _, breaks in faults], 0)
            if not (left and faults and self._is_one_rbm):
                break
            rows, mask = rows[again], torch.from_numpy(again)
            visible = {name: block[mask] for name, block in visible.items()}
            blamed = [
                (name, breaks[again] & ((rows + left) % len(names) == turn))
                for names, breaks in faults
                for turn, name in enumerate(names)
            ]
            held = self._all_but(visible, blamed) if left > FREE_STEPS else {}
            held |= {LABEL: visible[LABEL]} if LABEL in visible else {}
            for name, given in plan.held.items():
                free = held.get(name, torch.nan * visible[name])
                held[name] = torch.where(given.isnan(), free, given)
            visible = self.gibbs(self.rbm, visible, held, 1)
            values = self.values_of(visible, plan.known)
            for name in found:
                found[name][rows] = values[name]
        return found, ~is_broken

    def _all_but(self, visible: Visible, cells: list[tuple[str, Array]]) -> Visible:
        """With NaN for what some variables, each in some rows, are found from."""
        held, spans = {n: block.clone() for n, block in visible.items()}, self.model.schema.spans
        for name, rows in cells:
            for field in spans.keys() & self.encoder.coding.ancestors(name):
                held[spans[field].block][rows, spans[field].units] = torch.nan
        return held

    def gibbs(self, rbm: RBM, visible: Visible, held: Visible, steps: int) -> Visible:
        schedule = GibbsSchedule(constant_betas(steps), held)
        return self.run_chains(rbm, visible, schedule, self.generator).visible

    def steering(self, held: Visible, rbm: RBM) -> Steering:
        pool = next(self._batches(held, self.most_chains if self.encoder.is_binned else 2000))[0]
        return Steering(self, with_rest_drawn(rbm, pool, self.generator), rbm)

    def _steered(
        self, conditions: Conditions, labels: Tensor | None, count: int
    ) -> Iterator[tuple[Values, Tensor | None]]:
        require(not self.needs_classifier, "With a class, a range needs a label block.")
        is_shared = len(conditions) == 1
        steering = self.steering(Plan.of(self, conditions).held if is_shared else {}, self.rbm)
        if labels is None:
            labels = torch.full([len(conditions)], UNLABELLED if self.label is None else self.label)
        size = self.most_chains if is_shared else CONDITIONS_AT_ONCE
        for first in range(0, count, size):
            rows = np.arange(first, min(first + size, count)) % len(conditions)
            yield self._met(steering, conditions, labels.to(self.rbm.bias.device), rows)

    def _met(
        self, steering: Steering, conditions: Conditions, labels: Tensor, rows: Array
    ) -> tuple[Values, Tensor | None]:
        """A sample for each of those rows of conditions, which are tried until they have one."""
        found: dict[str, Array] = {}
        classes, waiting, idle = torch.zeros(len(rows), dtype=torch.long), np.arange(len(rows)), 0
        while len(waiting):
            asked, owners = np.unique(rows[waiting], return_inverse=True)
            copies = -(-max(FEWEST_TRIES, len(waiting)) // len(asked))
            plan = Plan.of(self, conditions.take(asked))
            visible, values, faults = steering.run(plan, labels[asked], copies)
            # A condition's first sound copy goes to its first row, the second to the second.
            turns = np.arange(len(owners)) - owners.searchsorted(owners)
            order = faults.reshape(-1, copies).argsort(1, kind="stable")
            chosen = owners * copies + order[owners, turns]
            is_met = faults[chosen] == 0
            goes_on = is_met.any() if len(conditions) == 1 else is_met.mean() > 0.2
            if (idle := 0 if goes_on else idle + 1) == MOST_IDLE_ROUNDS:
                is_met[:] = True
                _allow_faults(faults[chosen], rows[waiting] + 1 if len(conditions) > 1 else None)
            for name, cells in self._wanted(values, chosen[is_met]).items():
                found.setdefault(name, np.empty(len(rows)))[waiting[is_met]] = cells
            if (drawn := self.classes_of(visible, {})) is not None:
                own = labels[asked][owners].cpu()
                classes[waiting] = torch.where(own >= 0, own, drawn.cpu()[chosen])
            waiting = waiting[~is_met]
        return found, None if drawn is None else classes


def _allow_faults(faults: Array, rows: Array | None) -> None:
    """What is given may call for a broken rule, and one of many given `rows` even a relation."""
    if (is_refused := faults >= (OFF_RELATION if rows is None else OUT_OF_RANGE)).any():
        where = "" if rows is None else f" in row {rows[is_refused][0]:,}"
        raise RbmlabError(
            f"The model finds no row with all that is given{where}, since it keeps the relations "
            "and the ranges of the training rows."
        )
    warn_of(
        len(faults),
        ("sample breaks", "samples break"),
        "{count} a rule or a relation of the training rows, so as to have what is given"
        + ("." if rows is None else " in these rows: {examples}."),
        () if rows is None else rows.tolist(),
    )
