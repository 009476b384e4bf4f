"""The `sweep` section of a config: what is searched, and how."""

import dataclasses
import itertools
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from rbmlab.config.merging import PlainConfig
from rbmlab.errors import require, require_choice, require_positive
from rbmlab.evaluation.metrics.heads import ERRORS

MAX_TRIALS = 100_000

_RANGE_KEYS = {"low", "high", "log", "steps"}
_LOWER_IS_BETTER = (*ERRORS, "reconstruction_error", "perplexity", "dead_units", "mean_activity")

Direction = Literal["maximize", "minimize"]
Point = dict[str, Any]
"""A value for each key, as Optuna holds it: numbers from ranges, and other choices as JSON."""


@dataclass(frozen=True)
class Search:
    """A search over settings, which is judged on validation rows.

    Args:
        space: Any config keys, a plugin's included. Each has a list of values, or a range such as
            `{low: 0.01, high: 1.0, log: true}`. A range between whole numbers gives whole numbers,
            and on a grid it also needs `steps`.
        method: `grid`, `random` or `tpe`.
        trials: How many to try with `random` and `tpe`; 20 by default. Give more to extend a
            finished sweep. No point is tried twice, so a small space has fewer.
        seeds: Runs of each trial, from `seed_everything` upwards. Their mean is the trial's score.
        at_once: Trials that TPE proposes together. More train faster, and learn less from each
            other.
        metric: One of those of `rbmlab validate`. By default it is `val/accuracy`, or under class
            weights `val/balanced_accuracy`; `val/r2` for a regressor; and else
            `val/log_likelihood`.
        direction: Which way is better. By default losses, errors, perplexity, mean activity and
            dead units are minimised.
    """

    space: PlainConfig
    method: str = "grid"
    trials: int | None = None
    seeds: int = 1
    at_once: int = 8
    metric: str | None = None
    direction: Direction | None = None

    @classmethod
    def of(cls, section: Any) -> Self:
        require(
            isinstance(section, Mapping) and isinstance(section.get("space"), Mapping),
            "Say what to search, such as --sweep.space.model.lr '[0.01,0.1]'.",
        )
        for key in section:
            require_choice("setting of sweep:", key, [f.name for f in dataclasses.fields(cls)])
        space = {key: domain for key, domain in section["space"].items() if domain is not None}
        return cls(**{**section, "space": space})

    def __post_init__(self) -> None:
        require(self.space, "sweep.space is empty. Give it a key, such as model.lr: [0.01, 0.1].")
        require_choice("sweep.method", self.method, ["grid", "random", "tpe"])
        require_choice("sweep.direction", self.direction, [None, "maximize", "minimize"])
        counts = {"trials": self.trials, "seeds": self.seeds, "at_once": self.at_once}
        for name, count in counts.items():
            whole = type(count) is int or (name == "trials" and count is None)
            require(whole, f"sweep.{name} must be a whole number, not {count!r}.")
        require_positive(**counts)
        require(
            self.metric is None or str(self.metric).startswith("val/"),
            f"A sweep chooses on validation rows alone, so sweep.metric cannot be {self.metric}. "
            "Name one such as val/accuracy.",
        )
        require("seed_everything" not in self.space, "To try several seeds, set sweep.seeds.")
        require(
            self.method != "grid" or self.trials is None,
            "A grid tries every point, so sweep.trials needs the sweep.method random or tpe.",
        )
        require(
            self.count * self.seeds <= MAX_TRIALS,
            f"That is {self.count * self.seeds:,} runs, and a sweep takes {MAX_TRIALS:,}.",
        )

    @property
    def distributions(self) -> dict[str, BaseDistribution]:
        return {key: self._distribution(key, domain) for key, domain in self.space.items()}

    @property
    def grid(self) -> list[Point]:
        choices = [distribution.choices for distribution in self.distributions.values()]  # type: ignore[attr-defined]
        return [dict(zip(self.space, point, strict=True)) for point in itertools.product(*choices)]

    @property
    def count(self) -> int:
        """The number of trials. No point is tried twice, so a small space limits it."""
        points = math.prod(map(_size, self.distributions.values()))
        return int(points if self.method == "grid" else min(points, self.trials or 20))

    def direction_of(self, metric: str) -> Direction:
        lower_is_better = metric.removeprefix("val/").startswith(_LOWER_IS_BETTER)
        return self.direction or ("minimize" if lower_is_better else "maximize")

    def _distribution(self, key: str, domain: Any) -> BaseDistribution:
        if isinstance(domain, list):
            require(domain, f"{key} has no values to try.")
            return CategoricalDistribution([*dict.fromkeys(map(json.dumps, domain))])
        require(
            isinstance(domain, Mapping) and {*domain} <= _RANGE_KEYS,
            f"sweep.space.{key} must be a list such as [0.01, 0.1], or a range such as "
            f"{{low: 0.01, high: 1.0, log: true}}, not {domain!r}.",
        )
        low, high, log, steps = (domain.get(name) for name in ("low", "high", "log", "steps"))
        require(
            {type(low), type(high)} <= {int, float} and low < high and (low > 0 or not log),
            f"The range of {key} needs numbers low and high, in that order, and above 0 with log.",
        )
        whole = type(low) is type(high) is int
        if steps is None:
            require(self.method != "grid", f"On a grid, the range of {key} needs `steps`.")
            return (IntDistribution if whole else FloatDistribution)(low, high, log=bool(log))
        require(type(steps) is int and 1 < steps <= MAX_TRIALS, f"{key} needs 2 or more steps.")
        values = (np.geomspace if log else np.linspace)(low, high, steps).tolist()
        values = [round(value) if whole else float(f"{value:.6g}") for value in values]
        require(
            not whole or len({*values}) == steps,
            f"The range of {key} has fewer than {steps} different whole numbers. "
            f"For fractions, write {low:.1f} and {high:.1f}.",
        )
        return self._distribution(key, values)


def _size(distribution: BaseDistribution) -> float:
    if isinstance(distribution, IntDistribution):
        return distribution.high - distribution.low + 1
    return len(distribution.choices) if hasattr(distribution, "choices") else math.inf


def settings_of(point: Point) -> PlainConfig:
    """The point as config keys."""
    return {key: json.loads(v) if isinstance(v, str) else v for key, v in point.items()}
