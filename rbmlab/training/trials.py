"""Choosing a model's size, penalty and epochs by the held-out likelihood of short fits.

The settings are taken one at a time, and each moves by a fixed factor for as long as that helps.
A trial's length follows from the shape of the data, and never from a clock, so runs repeat.
"""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from rbmlab.config.config import Config
from rbmlab.core.couplings import TIGHT
from rbmlab.core.semirestricted import SemiRestricted
from rbmlab.data.prepare import Splits
from rbmlab.errors import counted, require
from rbmlab.model.likelihood import brief_likelihoods
from rbmlab.model.model import Model
from rbmlab.progress import track
from rbmlab.training.loop import Loop, stage_of
from rbmlab.training.pretraining import SCORED_ROWS
from rbmlab.training.progress import Progress
from rbmlab.training.stage import Place, Task

FIRST_SIZE, FIRST_SIZE_IF_WIDE = 128, 64
SIZE_FACTORS, PENALTY_FACTORS = (1 / 4, 2), (3, 1 / 3)
UPDATES_PER_ROOT_ROW, MOST_UPDATES, FEWEST_UPDATES = 30, 2000, 400
WIDE, MANY_PAIRS = 350, 400
"""The units, or tightly coupled pairs, from which an update takes twice as long as others."""
FEWEST_TRIALS = 5
LONGER, LONGEST = 3, 12
"""The last trial's length, and that of a long run, in trials."""
AIS_STEPS = 4000
NEGLIGIBLE = 0.001
"""As a share of the likelihood."""

Choices = dict[str, Any]
log = logging.getLogger("rbmlab")


class Outcome(NamedTuple):
    held_out: float
    gap: float
    """By how much the training rows are likelier."""
    tight_pairs: int = 0


@dataclass
class Trials:
    config: Config
    splits: Splits
    new_model: Callable[[Config, Splits], Model]
    outcomes: dict[tuple[Any, ...], Outcome] = field(default_factory=dict)

    def __post_init__(self) -> None:
        require(
            len(self.splits.val),
            "model.trials needs validation rows. Set data.validation or data.validation_path.",
        )
        require(
            not self.splits.module.is_streamed,
            "model.trials cannot go with data.stream. Set it to 0, or fit a part of the rows.",
        )
        rows, self.open = len(self.splits.pretrain), self.config.model.open_choices
        cost = 1 + (self.splits.schema.width / WIDE) ** 2
        updates = min(UPDATES_PER_ROOT_ROW * rows**0.5, max(FEWEST_UPDATES, MOST_UPDATES / cost))
        # A wide model's trials take longer than others, so it gets fewer, and a shorter run.
        excess, asked = max(1, updates * cost / MOST_UPDATES), self.config.model.trials
        self.most = min(asked, max(FEWEST_TRIALS, int(asked / excess)))
        self.longest = LONGEST / excess
        self.epochs = math.ceil(updates / math.ceil(rows / self.splits.module.batch_size))
        if isinstance(given := self.config.model.epochs, int):
            self.epochs = min(self.epochs, given)

    def _loop(self, choices: Choices) -> Loop:
        settings = self.config.model.with_choices(choices)
        settings = replace(
            settings, epochs=choices["epochs"], trials=0, snapshots=0, monitor_steps=None
        )
        model = self.new_model(replace(self.config, model=settings, finetune=None), self.splits)
        [stage] = settings.stages
        return Loop(stage_of(Task.of(model, self.splits, Place()), Progress(stage)))

    def outcome(self, choices: Choices) -> Outcome:
        if (key := (*choices.values(),)) in self.outcomes:
            return self.outcomes[key]
        loop = self._loop(choices)
        loop.is_examined = False
        for _ in track(range(loop.epochs), f"Trial {len(self.outcomes) + 1}"):
            loop.run(loop.batches)
        model, splits = loop.stage.model, self.splits
        rows = {"train": splits.pretrain.spread(SCORED_ROWS), "val": splits.val.spread(SCORED_ROWS)}
        train, val = brief_likelihoods(model, rows, AIS_STEPS).values()
        rbm = loop.stage.part
        tight = (
            int((rbm.couplings.abs() > TIGHT).sum()) // 2 if isinstance(rbm, SemiRestricted) else 0
        )
        self.outcomes[key] = Outcome(val, train - val, tight)
        log.info(f"Trial {len(self.outcomes)}, {described(choices)}: log-likelihood {val:.3f}")
        return self.outcomes[key]

    def _climb(self, best: Choices, name: str, most: int) -> Choices:
        """Move one setting either way while that helps, until there have been `most` trials."""
        first = best
        for factor in SIZE_FACTORS if name == "size" else PENALTY_FACTORS:
            while len(self.outcomes) < most:
                tried = best | {name: _rounded(best[name] * factor, name)}
                score = self.outcome(best).held_out
                if self.outcome(tried).held_out <= score + NEGLIGIBLE * abs(score):
                    break
                best = tried
            if best is not first:
                break
        return best

    def _epochs_for(self, best: Choices) -> int:
        """A run is long, unless a longer trial has only learned more of the training rows."""
        short, long = self.outcome(best), self.outcome(best | {"epochs": LONGER * self.epochs})
        overfits = long.gap - short.gap > NEGLIGIBLE * abs(short.held_out)
        if overfits and long.held_out < short.held_out:
            return self.epochs
        return self.epochs * max(LONGER, round(self.longest / (1 + long.tight_pairs / MANY_PAIRS)))

    def _first_choices(self) -> Choices:
        """The penalty's arguments start at what auto means to it."""
        size = FIRST_SIZE_IF_WIDE if self.splits.schema.width > WIDE else FIRST_SIZE
        rest = {"size": size} if "size" in self.open else {}
        rest["epochs"] = self.epochs
        objective: Any = self._loop(rest).stage.objective
        names = [name for name in self.open if name not in rest]
        return {name: _rounded(getattr(objective.penalty, name), name) for name in names} | rest

    def chosen(self) -> Choices:
        self.outcome(best := self._first_choices())
        for number, name in enumerate(self.open, 1):
            if name != "epochs":  # each later setting is left a trial, if there are enough
                most = max(self.most - len(self.open) + number, min(3, self.most - 1))
                best = self._climb(best, name, most)
            elif len(self.outcomes) < self.most:
                best = best | {"epochs": self._epochs_for(best)}
        best = {name: best[name] for name in self.open}
        log.info(f"The trials chose {described(best)}.")
        return best


def _rounded(value: float, name: str) -> float:
    """Short enough to be typed again."""
    return max(1, round(value)) if name == "size" else float(f"{value:.3g}")


def described(choices: Choices) -> str:
    nouns = {"size": "hidden unit", "epochs": "epoch"}
    return ", ".join(
        counted(value, nouns[name]) if name in nouns else f"penalty.{name} {value:g}"
        for name, value in choices.items()
    )
