"""What the kernels can take over from a plugin, as found by trying its methods.

Whatever does not pass these trials is left to torch, in each update.
"""

import copy
from contextlib import suppress
from typing import NamedTuple

import torch
from torch import Tensor

from rbmlab.core.penalties.base import Penalty, defines
from rbmlab.core.random import normal, seeded, uniform
from rbmlab.core.units import Bernoulli, Categorical, Gaussian, ReLU, Spin, Units

POINTS, REACH = 2048, 14.0
"""A penalty's table has that many points, at even steps of the activity's logit within ±REACH."""
MOST_LEVELS, TRIED_VALUES = 17, 2**15


class Levels(NamedTuple):
    """The few values of a unit, in rising order, and their log-weights at a field of 0."""

    values: tuple[float, ...]
    logits: tuple[float, ...] = (0.0, 0.0)


_BUILT_IN: dict[type, Levels] = {Bernoulli: Levels((0, 1)), Spin: Levels((-1, 1))}


def _close(found: Tensor, wanted: Tensor) -> bool:
    return found.shape == wanted.shape and torch.allclose(found, wanted, rtol=1e-4, atol=1e-4)


@torch.no_grad()
def levels_of(units: Units, size: int) -> Levels | None:
    """Of units that are independent, alike and untrained, if they have few values."""
    if type(units) in (*_BUILT_IN, Categorical, Gaussian, ReLU):
        return _BUILT_IN.get(type(units))
    if [*units.parameters()] or units.draws(torch.zeros(1, size)) is not None:
        return None
    generator = seeded("levels")
    field = 3 * normal(torch.empty(TRIED_VALUES // size + 1, size), generator)
    drawn = units.sample(field, generator)
    if not 1 < len(values := drawn.unique()) <= MOST_LEVELS:
        return None
    logits = units.log_base(values[:, None].expand(-1, size)) / size
    scores = values[:, None, None] * field + logits[:, None, None]
    shares = scores.softmax(0)
    errors, variances = (drawn == values[:, None, None]).float() - shares, shares * (1 - shares)
    is_alike = (
        _close(units.log_partition(field) / size, scores.logsumexp(0).mean(-1))
        and _close(units.mean(field), shares.movedim(0, -1) @ values)
        and all(
            ((errors * x).sum((1, 2)) ** 2 < 25 * (variances * x * x).sum((1, 2))).all()
            for x in (1, field)
        )
    )
    return (
        Levels(tuple(values.tolist()), tuple((logits - logits.max()).tolist()))
        if is_alike
        else None
    )


@torch.no_grad()
def data_range(units: Units, size: int) -> tuple[float, float] | None:
    """What `from_data` makes of 0 and of 1, if it is one straight line for all units."""
    if type(units).from_data is Units.from_data:
        return 0.0, 1.0
    data = torch.tensor([0, 1, 0.137, 0.618, -2.5, 77.7])[:, None].repeat(1, size)
    values = units.from_data(data.clone())
    low, high = values[:2, 0].tolist()
    return (low, high) if _close(values, low + (high - low) * data) else None


@torch.no_grad()
def fingerprint(units: Units, size: int) -> list[float]:
    """Numbers that change if a plugin's units come to behave otherwise."""
    if type(units) in _BUILT_IN:
        return []
    field = torch.linspace(-1, 2, size).repeat(1024 // size + 1, 1)
    drawn = units.sample(field, seeded("fingerprint"))
    return [units.log_partition(field[:1]).item(), (drawn * field).sum().item()]


class SlopeTable:
    """`mean_slope` of a penalty that depends on each unit's own mean activity, and nothing else."""

    def __init__(self, penalty: Penalty, levels: Levels, size: int) -> None:
        self.penalty, self.ends = penalty, torch.tensor(levels.values).float()[[0, -1]]
        self.slopes: Tensor | None = None
        """[points, units], or None if no table describes it."""
        others = "observe", "row_cost", "weight_cost"
        if any(defines(penalty, name) for name in others) or not defines(penalty, "mean_cost"):
            return
        self.logits = REACH * (2 * uniform(torch.empty(8, size), seeded("slopes")) - 1)
        self.logits[:4] /= 4
        self.probe = self._activity(self.logits[0])
        with suppress(Exception):  # it may branch on its input, or refuse what it is tried on
            tried = copy.deepcopy(penalty)
            before, self.slope_at_probe = _state(tried), tried.mean_slope(self.probe)
            if _state(tried) == before:
                self.slopes = self._tabulated(tried)

    def _activity(self, logits: Tensor) -> Tensor:
        return self.ends[0].lerp(self.ends[1], logits.sigmoid())

    def _tabulated(self, penalty: Penalty) -> Tensor | None:
        logits = torch.linspace(-REACH, REACH, 2 * POINTS - 1)  # the points, and those between
        activity = self._activity(logits)[:, None].repeat(1, len(self.probe))
        slope_of = torch.func.grad(lambda q: penalty.mean_cost(q).sum())
        slopes = torch.func.vmap(slope_of, chunk_size=512)(activity)
        places = ((self.logits + REACH) / (2 * REACH) * (len(logits) - 1)).long()
        mixed = torch.stack([penalty.mean_slope(row) for row in activity.gather(0, places)])
        table, between = slopes[::2], slopes[1::2]
        weights = logits[1::2].sigmoid() * logits[1::2].neg().sigmoid()
        errors = weights @ ((table[1:] + table[:-1]) / 2 - between).abs()
        is_smooth = (errors <= 0.01 * weights @ between.abs()).all()
        is_separate = torch.allclose(mixed, slopes.gather(0, places), rtol=1e-3, atol=1e-9)
        return table.contiguous() if is_smooth and is_separate and slopes.isfinite().all() else None

    def holds(self) -> bool:
        """Whether there is a table. It is given up for good if the penalty has changed."""
        if self.slopes is not None:
            slope = self.penalty.mean_slope(self.probe)
            self.slopes = self.slopes if slope.equal(self.slope_at_probe) else None
        return self.slopes is not None


def _state(penalty: Penalty) -> str:
    return repr([vars(module) for module in penalty.modules()])
