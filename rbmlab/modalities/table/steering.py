"""Chains that meet conditions which no unit can be held at: a range, or a derived column's value.

Given the hidden units, the fields are independent. So a Gibbs step proposes new states for those
from which the conditions are found, and Metropolis accepts them by how far the row then misses.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from rbmlab.core.labels import with_label
from rbmlab.core.mcmc.chain_init import held_log_likelihood
from rbmlab.core.mcmc.sampling import with_held
from rbmlab.core.random import systematic_resample
from rbmlab.core.rbm import RBM, Visible
from rbmlab.io.examples import Array
from rbmlab.modalities.table.conditions import Conditions
from rbmlab.modalities.table.relations import Values
from rbmlab.progress import track

if TYPE_CHECKING:
    from rbmlab.modalities.table.sampling import TableSampler

STEPS = 50
FIRST_TEMPERATURE, LAST_TEMPERATURE = 0.005, 0.0005
ANY_MISS = 0.002
"""A miss is the share of rows that lie between a value and its condition, and this on top."""
FINE_STEPS = 100
"""In these, numbers move within their bins, and only towards the conditions."""
CLOSE, NEAR = 1e-5, 0.005
"""The misses that count as none: where values have no grid, and where a relation is loose."""
OFF_RELATION, OUT_OF_RANGE = 10**4, 10**8
"""What these faults of a row count, where a broken rule counts 1."""


@dataclass
class Plan:
    """Conditions in the terms of a model."""

    conditions: Conditions
    known: dict[str, Array]
    """The variables that have one value, with NaN in the other rows."""
    held: Visible
    targets: dict[str, tuple[Array, Array]]
    """The ends of the variables that `held` does not settle, and NaN in the rows where it does."""

    @classmethod
    def of(cls, sampler: TableSampler, conditions: Conditions) -> Plan:
        encoder, machine, coding = sampler.encoder, sampler.model.machine, sampler.encoder.coding
        free = np.full(len(conditions), np.nan)
        columns = dict.fromkeys([*encoder.used, *encoder.sampled_columns], free) | conditions.values
        values = coding.variables(columns)
        names = [n for column in conditions.low for n in (column, *coding.fields_of(column))]
        known = {name: values[name] for name in names}
        codes = columns | coding.states(columns, gaps_known=False)
        for name, coded in coding.fields.items():
            if coded.is_exact:  # given cells that break it must not pass for the nearest state
                codes[name][coded.overshoots(values[name], values) > 0] = np.nan
        for name in (field for column in conditions.empty for field in coding.fields_of(column)):
            codes[name] = np.full(len(free), len(coding.fields[name]) - 1)
        blocks = encoder.blocks_of(codes, pd.RangeIndex(1, len(free) + 1))
        held = machine.from_data({name: block.to(machine.device) for name, block in blocks.items()})
        lows, highs = map(coding.variables, (conditions.low, conditions.high))
        targets = {}
        for name in known:
            is_derived = name in coding.fields and coding.fields[name].relation is not None
            ends = np.tile(
                np.where(np.isnan(codes[name]), known[name], free) if is_derived else free, (2, 1)
            )
            if name in conditions.low:
                ends = np.where(lows[name] < highs[name], [lows[name], highs[name]], ends)
            if not np.isnan(ends).all():
                targets[name] = ends[0], ends[1]
        return cls(conditions, known, held if known else {}, targets)

    def take(self, rows: Array) -> Plan:
        return Plan(
            self.conditions.take(rows),
            {name: cells[rows] for name, cells in self.known.items()},
            {name: block[torch.from_numpy(rows)] for name, block in self.held.items()},
            {name: (low[rows], high[rows]) for name, (low, high) in self.targets.items()},
        )


@dataclass
class Steering:
    sampler: TableSampler
    pool: Visible
    """Rows drawn freely, or with what is held in all rows. Chains start from those that fit."""
    rbm: RBM

    @cached_property
    def pool_values(self) -> Values:
        return self.sampler.values_of(self.pool, {})

    @cached_property
    def pool_hidden(self) -> Tensor:
        return self.rbm.hidden.sample(self.rbm.hidden_field(self.pool), self.sampler.generator)

    @cached_property
    def _ranked(self) -> dict[str, Array]:
        return {}

    def _distance(self, name: str, y: Array, low: Array, high: Array) -> Array:
        """0 where there is no condition, and 1 for a gap or another category."""
        if name in self.sampler.encoder.categories:
            return np.asarray((y != low) & ~np.isnan(low), float)
        if name not in self._ranked:
            cells = self.pool_values[name]
            known = np.sort(cells[np.isfinite(cells)])[::8]
            self._ranked[name] = known if len(known) else np.zeros(1)
        ranked, nearest = self._ranked[name], np.clip(y, low, high)
        ranks = np.linspace(0, 1, len(ranked))
        with np.errstate(invalid="ignore"):
            distance = np.abs(np.interp(y, ranked, ranks) - np.interp(nearest, ranked, ranks))
            distance += 0.1 * np.abs(y - nearest) / (np.ptp(ranked) or 1)
        return np.where(np.isnan(low), 0, np.where(np.isfinite(y), distance, 1))

    def _misses(self, plan: Plan, codes: Values, noise: Values) -> dict[str, Array]:
        """By target, how far the value that the states give lies from it."""
        coding, misses = self.sampler.encoder.coding, {}
        values = coding.drawn(codes, noise, plan.known)
        for name, ends in plan.targets.items():
            coded = coding.fields.get(name)
            y = coded.draw(codes[name], noise[name], values) if coded else values[name]
            misses[name] = self._distance(name, y, *ends)
        return misses

    def _energy(self, plan: Plan, codes: Values, noise: Values) -> Array:
        misses = self._misses(plan, codes, noise).values()
        return np.asarray(sum(miss + ANY_MISS * (miss > 0) for miss in misses))

    def _starts(self, plan: Plan, copies: int) -> Visible:
        """By Bayes' rule, `copies` rows of the pool for each condition."""
        scores = held_log_likelihood(self.sampler.rbm, self.pool_hidden, plan.held).cpu()
        for name, (low, high) in plan.targets.items():
            miss = self._distance(name, self.pool_values[name], low[:, None], high[:, None])
            scores = scores - torch.from_numpy(np.minimum(miss / FIRST_TEMPERATURE, 30))
        scores = scores.expand(len(plan.conditions), -1).to(self.pool_hidden.device)
        chosen = systematic_resample(scores, copies, self.sampler.generator).flatten()
        return self.rbm.sample_visible(self.pool_hidden[chosen], self.sampler.generator)

    def run(self, plan: Plan, labels: Tensor, copies: int) -> tuple[Visible, Values, Array]:
        """For each of the `copies` of each condition: its states, its variables, and its faults."""
        sampler, coding = self.sampler, self.sampler.encoder.coding
        plan = replace(plan, held=with_label(self.rbm, plan.held, labels))
        visible = self._starts(plan, copies)
        plan = plan.take(np.arange(len(labels)).repeat(copies))
        count, steps = len(plan.conditions), sampler.steps or STEPS
        visible, noise = with_held(visible, plan.held), sampler.noise(count)
        if plan.targets:
            visible, noise = self._anneal(plan, visible, noise, steps)
        else:
            visible = sampler.gibbs(self.rbm, visible, plan.held, steps)
        codes = sampler.codes_of(visible)
        values = coding.drawn(codes, noise, plan.known)
        faults = np.zeros(count) + coding.rules.broken(values, bounded=plan.conditions.is_usual)
        for name, miss in self._misses(plan, codes, noise).items():
            coded, (low, high) = coding.fields.get(name), plan.targets[name]
            if coded and coded.is_exact:
                cost = OFF_RELATION * (miss > (0 if coded.grid.step else CLOSE))
            else:  # a loose relation's residual takes up what is left
                cost = np.where(miss < 1, miss > NEAR, OFF_RELATION)
            faults += np.where(low < high, OUT_OF_RANGE * (miss > 0), cost)
        return visible, values, faults

    def _anneal(
        self, plan: Plan, visible: Visible, noise: dict[str, Array], steps: int
    ) -> tuple[Visible, dict[str, Array]]:
        sampler, spans, rng = self.sampler, self.sampler.model.schema.spans, self.sampler.rng
        sources = (n for name in plan.targets for n in sampler.encoder.coding.ancestors(name))
        involved = [name for name in dict.fromkeys(sources) if name in spans]
        moved = [name for name in involved if name in noise]
        energy = self._energy(plan, sampler.codes_of(visible), noise)
        for temperature in track(np.geomspace(FIRST_TEMPERATURE, LAST_TEMPERATURE, steps)):
            proposed = sampler.gibbs(self.rbm, visible, plan.held, 1)
            new_noise = noise | {name: rng.random(len(energy)) for name in moved}
            new = self._energy(plan, sampler.codes_of(proposed), new_noise)
            is_kept = new - energy > temperature * rng.exponential(size=len(energy))
            rows = torch.from_numpy(np.flatnonzero(is_kept))
            for block, units in (spans[name] for name in involved):
                proposed[block][rows, units] = visible[block][rows, units]
            noise |= {name: np.where(is_kept, noise[name], new_noise[name]) for name in moved}
            visible, energy = proposed, np.where(is_kept, energy, new)
        if moved:
            self._refine(plan, sampler.codes_of(visible), noise, moved, energy)
        return visible, noise

    def _refine(
        self, plan: Plan, codes: Values, noise: Values, moved: list[str], energy: Array
    ) -> None:
        """In each step, one of a row's numbers tries a move about as large as the row's miss."""
        rng = self.sampler.rng
        for _ in range(FINE_STEPS):
            if not (count := len(rows := np.flatnonzero(energy))):
                return
            size = np.maximum(energy[rows] % ANY_MISS, CLOSE / 10) * 10 ** rng.uniform(
                0.5, 3, count
            )
            which, shift = rng.integers(len(moved), size=count), size * rng.normal(size=count)
            states, tried = (
                {n: cells[rows] for n, cells in part.items()} for part in (codes, noise)
            )
            for at, name in enumerate(moved):
                tried[name] = (tried[name] + shift * (which == at)).clip(0, 1)
            new = self._energy(plan.take(rows), states, tried)
            is_better = new < energy[rows]
            for name in moved:
                noise[name][rows[is_better]] = tried[name][is_better]
            energy[rows[is_better]] = new[is_better]
