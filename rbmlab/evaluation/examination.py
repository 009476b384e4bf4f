"""Finding out, from its rows, which jobs a pretrained model can do and whether it copies them."""

import copy
from dataclasses import dataclass, replace

import torch
from torch import Generator, Tensor

from rbmlab.backends.choice import fastest_chains
from rbmlab.core.machines.dbn import STEPS_WITHOUT_CHAINS
from rbmlab.core.mcmc.sampling import sample_stream
from rbmlab.core.random import seeded
from rbmlab.core.rbm import Visible
from rbmlab.data.privacy import MIN_PEOPLE, microaggregated
from rbmlab.data.rows import Rows, resample_by_weight
from rbmlab.errors import RbmlabError
from rbmlab.evaluation import baselines
from rbmlab.evaluation.cells import Cells
from rbmlab.evaluation.copying import Copying
from rbmlab.model.anomalies import energy_scores
from rbmlab.model.devices import CPU
from rbmlab.model.model import Model
from rbmlab.model.sampling import gives_streams
from rbmlab.model.verdict import COPIES, IMPUTE, SAMPLE, SCORE, Verdict, calibrated
from rbmlab.progress import titled
from rbmlab.warnings import withheld

MOST_ROWS, MOST_VALUES = 5000, 5_000_000
FEWEST_CHAINS, MOST_CHAINS = 50, 500
MULTIPLICATIONS_PER_STEP = 5e7
"""Of all chains together, so that a large model gets fewer."""
MOST_COPIES = 0.01
MOST_KNOTS = 33
MISPLACED = 0.1
"""The share of a column's samples that may lie in the wrong bins before it is calibrated."""


@dataclass
class Examination:
    """Holds a few of a model's rows, until someone asks for the verdict."""

    train: Rows
    val: Rows
    private: bool

    @classmethod
    def of(cls, train: Rows, val: Rows, *, private: bool) -> "Examination":
        most = min(MOST_ROWS, max(MOST_CHAINS, MOST_VALUES // train.width))
        return cls(train.spread(most).to(CPU), val.spread(MOST_CHAINS).to(CPU), private)

    @torch.no_grad()
    def __call__(self, model: Model) -> Verdict:
        if model.schema.encoder.is_revealing:
            return Verdict({COPIES: f"no word is in {MIN_PEOPLE} documents or more"})
        if model.machine.has_draws:
            return Verdict()
        machine = copy.deepcopy(model.machine).to(CPU)
        model = replace(model, machine=machine, examination=None, verdict=Verdict())
        with withheld(), torch.autocast("cpu", enabled=False):
            try:
                return self._verdict(model)
            except RbmlabError as error:  # such as for a model that has no distribution
                return Verdict(dict.fromkeys([SAMPLE, IMPUTE], str(error).rstrip(".")))

    @titled("Examining the model")
    def _verdict(self, model: Model) -> Verdict:
        generator, work = seeded("examination"), model.machine.multiplications
        count = int(min(MOST_CHAINS, max(FEWEST_CHAINS, MULTIPLICATIONS_PER_STEP // work)))
        count = MOST_CHAINS if gives_streams(model) else count
        train, val = _resampled_by_weight(self.train), _resampled_by_weight(self.val)
        real = as_sampled(model, train)
        cells, samples = Cells(model.schema.spans, real), _samples(model, count, generator)
        parts = [rows.spread(count // 2) for rows in (train, val) if len(rows)]
        faults: dict[str, str | None] = {}
        scores: list[float] = []
        if not model.cells:
            faults[IMPUTE] = baselines.check_fills(model, train, parts, generator)
            faults[SCORE] = baselines.check_scores(model, train, Rows.joined(parts), generator)
            scores = sorted(energy_scores(model, val).tolist()) if len(val) else []
        calibration: dict[str, dict[int, Tensor]] = {}
        # Calibration would make even a broken model pass for independent columns.
        if not (any(faults.values()) or model.schema.encoder.picture_shape):
            calibration = _calibration(model, cells, real, samples, train.groups)
        samples = calibrated(samples, calibration)
        faults[SAMPLE] = baselines.check_samples(cells, real, samples, generator)
        if self.private:
            copying = Copying(cells, as_sampled(model, self.train), self.train.groups)
            held_out = as_sampled(model, self.val) if len(self.val) else None
            if copying.excess(samples, strict=False, held_out=held_out) > MOST_COPIES:
                faults[COPIES] = "far more of its samples lie near one than new rows would"
        return Verdict({job: fault for job, fault in faults.items() if fault}, calibration, scores)


def _calibration(
    model: Model, cells: Cells, real: Visible, samples: Visible, groups: Tensor | None
) -> dict[str, dict[int, Tensor]]:
    """Knots for the columns of numbers whose shape the units miss, as they do any spike."""
    calibration: dict[str, dict[int, Tensor]] = {}
    columns = zip(cells.spans, cells.by_column(real), cells.by_column(samples), strict=True)
    for (name, units), wanted, drawn in columns:
        block, column = model.machine.blocks[name], real[name][:, units.start]
        misplaced = (wanted.sum(0) / wanted.sum() - drawn.mean(0)).abs().sum() / 2
        if block.units.states(block.size) is None and misplaced > MISPLACED:
            people = None if groups is None else groups.numpy()
            known = torch.tensor(microaggregated(column.numpy(), people)).float()
            levels = torch.linspace(0, 1, min(MOST_KNOTS, 2 + len(column) // MIN_PEOPLE))
            knots = samples[name][:, units.start].quantile(levels), known.nanquantile(levels)
            calibration.setdefault(name, {})[units.start] = torch.stack(knots)
    return calibration


def _samples(model: Model, count: int, generator: Generator) -> dict[str, Tensor]:
    """From chains that are kept short."""
    machine = model.machine
    if gives_streams(model):
        stream = sample_stream(machine.layers[0], count, None, generator, {}, fastest_chains())
        return machine.to_data(next(stream))
    steps = min(machine.usual_steps, STEPS_WITHOUT_CHAINS)
    machine.shorten_sampling(generator)
    return machine.to_data(machine.sample(count, steps, generator, run_chains=fastest_chains())[0])


def as_sampled(model: Model, rows: Rows) -> dict[str, Tensor]:
    """Rows with NaN for missing cells, and with the grey of images drawn as black or white."""
    blocks, schema = rows.with_missing(), model.schema
    if schema.binarize or (schema.encoder.picture_shape and schema.can_binarize):
        filled = replace(schema, binarize="sample").drawn(rows.dense(), seeded("grey"))
        return {name: filled[name].where(blocks[name].isfinite(), torch.nan) for name in filled}
    return blocks


def _resampled_by_weight(rows: Rows) -> Rows:
    rows = replace(rows, blocks=rows.dense())
    if rows.weights is None or not rows.weights.any():
        return replace(rows, weights=None)
    groups = torch.arange(len(rows)) if rows.groups is None else rows.groups
    numbers = resample_by_weight(rows.weights, seeded("weights"))
    return replace(rows, weights=None, groups=groups).take(numbers)
