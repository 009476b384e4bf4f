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
from rbmlab.data.prepare import Splits
from rbmlab.errors import counted, require
from rbmlab.model.likelihood import brief_likelihoods
from rbmlab.model.model import Model
from rbmlab.progress import track
from rbmlab.training.loop import Loop, stage_of
from rbmlab.training.pretraining import SCORED_ROWS
from rbmlab.training.progress import Progress
from rbmlab.training.stage import Place, Task

FIRST_SIZE, SIZE_FACTOR, STRENGTH_FACTOR = 64, 2, 3
UPDATES_PER_ROOT_ROW, MOST_UPDATES, FEWEST_UPDATES = 40, 2500, 400
WIDE = 400
"""The units from which an update takes twice as long as a small model's."""
LONGEST_RUN = 10
"""In trials. A wide model, whose trials take longer than others, gets fewer."""
AIS_STEPS = 2000
IN_USE, MOSTLY = 0.2, 0.75
"""The norm of a hidden unit's weights from which it is in use, and the share that calls for more."""
NEGLIGIBLE = 0.002
"""As a share of the likelihood."""

Choices = dict[str, Any]
log = logging.getLogger("rbmlab")


class Outcome(NamedTuple):
    held_out: float
    gap: float
    """By how much the training rows are likelier."""
    units_in_use: int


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
            "model.trials cannot go with data.stream. Set it to 0, or choose on a part of the rows.",
        )
        rows, self.open = len(self.splits.pretrain), self.config.model.open_choices
        cost = 1 + (self.splits.schema.width / WIDE) ** 2
        updates = min(UPDATES_PER_ROOT_ROW * rows**0.5, max(FEWEST_UPDATES, MOST_UPDATES / cost))
        self.excess = max(1, updates * cost / MOST_UPDATES)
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
        in_use = int((model.machine.layers[0].weight.norm(dim=0) > IN_USE).sum())
        self.outcomes[key] = Outcome(val, train - val, in_use)
        log.info(f"Trial {len(self.outcomes)}, {described(choices)}: log-likelihood {val:.3f}")
        return self.outcomes[key]

    def _climb(self, best: Choices, name: str, factor: float, spare: int) -> Choices:
        """Multiply one setting while that helps, but leave `spare` trials for the others."""
        while len(self.outcomes) + spare < self.config.model.trials / self.excess**0.5:
            value = best[name] * factor
            tried = best | {name: max(1, round(value)) if name == "size" else float(f"{value:.3g}")}
            if self.outcome(tried).held_out <= self.outcome(best).held_out:
                break
            best = tried
        return best

    def _epochs_for(self, best: Choices) -> int:
        """If twice as many do not widen the gap by more than they gain, many more are safe."""
        short, long = self.outcome(best), self.outcome(best | {"epochs": 2 * self.epochs})
        gain, widening = long.held_out - short.held_out, long.gap - short.gap
        if widening <= max(gain, NEGLIGIBLE * abs(short.held_out)):
            return self.epochs * max(2, round(LONGEST_RUN / self.excess))
        return self.epochs * (2 if gain > 0 else 1)

    def chosen(self) -> Choices:
        best: Choices = {"size": FIRST_SIZE} if "size" in self.open else {}
        if "strength" in self.open:
            objective: Any = self._loop(best | {"epochs": 1}).stage.objective
            best["strength"] = float(f"{objective.penalty.strength:.3g}")
        best["epochs"] = self.epochs
        self.outcome(first := best)
        if "strength" in self.open:
            spare = len(self.open) - 1
            best = self._climb(best, "strength", STRENGTH_FACTOR, spare)
            if best is first:
                best = self._climb(best, "strength", 1 / STRENGTH_FACTOR, spare)
        if "size" in self.open:
            is_full = self.outcome(best).units_in_use > MOSTLY * best["size"]
            factor = SIZE_FACTOR if is_full else 1 / SIZE_FACTOR
            best = self._climb(best, "size", factor, "epochs" in self.open)
        if "epochs" in self.open and len(self.outcomes) < self.config.model.trials:
            best = best | {"epochs": self._epochs_for(best)}
        best = {name: best[name] for name in self.open}
        log.info(f"The trials chose {described(best)}.")
        return best


def described(choices: Choices) -> str:
    words = {
        "size": lambda size: counted(size, "hidden unit"),
        "strength": "a penalty of {:g}".format,
        "epochs": lambda epochs: counted(epochs, "epoch"),
    }
    return ", ".join(words[name](value) for name, value in choices.items())
