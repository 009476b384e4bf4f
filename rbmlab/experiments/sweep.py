"""A search over settings, kept in a folder.

Only finished trials reach Optuna's storage, each in one transaction, so a kill leaves nothing
half done, and resuming is running the trials that are not there.
"""

import dataclasses
import itertools
import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from statistics import fmean
from typing import Any

import filelock
import optuna
from optuna.trial import FrozenTrial, TrialState

from rbmlab.config import Config, differences, merge, read_config
from rbmlab.errors import RbmlabError, require, some
from rbmlab.experiments.running import NO_VALIDATION, Outcome, run_trials, tracked
from rbmlab.experiments.space import Point, Search, settings_of
from rbmlab.experiments.trials import complete, data_of
from rbmlab.experiments.workers import Workers
from rbmlab.files import write_bytes
from rbmlab.training.folder import CONFIG, dump_config

FORMAT = 1
SETTINGS, STORAGE = "sweep.yaml", "optuna.db"

_PLACE = ("accelerator", "devices")

log = logging.getLogger("rbmlab")


def stored_settings(folder: Path) -> Config:
    """The config of the sweep in `folder`, or nothing if it has none."""
    if not (folder / SETTINGS).exists():
        return {}
    config = read_config(folder / SETTINGS)
    require(
        config.pop("format", None) == FORMAT,
        f"{folder / SETTINGS} is not in format {FORMAT}, which this version reads. Upgrade rbmlab.",
    )
    return config


class Sweep:
    """`base` is a complete config. Its trainer's devices each take a share of the trials."""

    def __init__(self, base: Config, search: Search, folder: Path) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        trainer = dict(base["trainer"])
        for key in ("strategy", "num_nodes"):
            require(
                key not in trainer, f"Each trial runs on one device, so leave out trainer.{key}."
            )
        self.place = {key: trainer.pop(key) for key in _PLACE if key in trainer}
        self.base: Config = base | {"trainer": trainer}
        self.search, self.folder = search, folder
        for key in search.space:
            require(
                key.removeprefix("trainer.") not in _PLACE,
                f"{key} shares out the trials, so it cannot be searched.",
            )
        first = self._rehearse()
        classifies = first["finetune"] or first["model"]["label"]
        default = "val/accuracy" if classifies else "val/reconstruction_error"
        self.metric = search.metric or default

    def config_of(self, point: Point) -> Config:
        # Shorter keys first, so that a class is chosen before its arguments are set.
        return complete(merge(self.base, dict(sorted(settings_of(point).items()))))

    def run(self) -> list[FrozenTrial]:
        """Run the trials that the folder lacks, and return all of them."""
        require(
            not (self.folder / CONFIG).exists(),
            f"{self.folder} holds a run. Choose another trainer.default_root_dir.",
        )
        with Workers(self.place) as workers, self._claimed():
            stored = self._storage()
            finished = stored.get_trials(deepcopy=False)
            left = max(0, self.search.count - len(finished))
            log.info(
                f"Sweep folder: {self.folder}. {left:,} trials to run, {len(finished):,} finished; "
                f"{self.search.seeds} seed(s) each, ranked by {self.metric}."
            )
            for trial in tracked(self._trials(finished, left, workers), "sweep", left):
                stored.add_trial(trial)
            return stored.get_trials(deepcopy=False)

    def _rehearse(self) -> Config:
        """A trial that can start. A space without one, as with a misspelt key, is refused."""
        study, errors = optuna.create_study(sampler=optuna.samplers.RandomSampler(0)), []
        for _ in range(50):
            try:
                config = self.config_of(study.ask(self.search.distributions).params)
                data = data_of(config)
                data.preload("pretrain", "val")  # any warning about the data is given once, here
                require(len(data.val), NO_VALIDATION)
            except RbmlabError as error:
                errors.append(error)
                continue
            log.info("Data: %s.", data.summary())
            return config
        raise errors[0]

    def _claimed(self) -> Any:
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self.folder / ".lock").acquire(blocking=False)
        except filelock.Timeout as error:
            raise RbmlabError(f"Another sweep is running in {self.folder}.") from error
        config = self.base | {"sweep": dataclasses.asdict(self.search)}
        old = stored_settings(self.folder) or config
        free = ("sweep.trials", "sweep.at_once", *(f"trainer.{key}" for key in _PLACE))
        changed = [key for key in differences(old, config) if key not in free]
        if changed and not self._storage().get_trials(False, [TrialState.COMPLETE]):
            (self.folder / STORAGE).unlink()  # it holds a false start and no result
            changed = []
        require(
            not changed,
            f"{self.folder} holds a sweep with another {', '.join(changed)}. "
            "Choose another trainer.default_root_dir.",
        )
        config = merge(config, {"trainer": self.place}) | {"sweep": config["sweep"]}
        write_bytes(self.folder / SETTINGS, dump_config({"format": FORMAT} | config).encode())
        return lock

    def _storage(self) -> optuna.Study:
        from sqlalchemy.exc import DatabaseError

        path = self.folder / STORAGE
        try:
            return optuna.create_study(
                storage=f"sqlite:///file:{path.absolute().as_uri().removeprefix('file://')}?uri=true",
                study_name="sweep",
                direction="minimize" if self.search.lower_is_better(self.metric) else "maximize",
                load_if_exists=True,
            )
        except DatabaseError as error:
            raise RbmlabError(f"Cannot open {path}: {error.orig}.") from error

    def _trials(
        self, finished: list[FrozenTrial], left: int, workers: Workers
    ) -> Iterator[FrozenTrial]:
        search, finished = self.search, list(finished)
        if search.method == "grid":
            done = {tuple(trial.params[key] for key in search.grid) for trial in finished}
            points = [own for own in itertools.product(*search.grid.values()) if own not in done]
            yield from self._tried(
                [dict(zip(search.grid, p, strict=True)) for p in points], workers
            )
            return
        while left:
            count = left if search.method == "random" else min(left, search.at_once)
            for trial in self._tried(self._proposed(finished, count), workers):
                finished.append(trial)
                yield trial
            left -= count

    def _proposed(self, finished: list[FrozenTrial], count: int) -> list[Point]:
        seed = (self.base["seed_everything"] * 1_000_003 + len(finished)) % 2**32
        tpe = self.search.method == "tpe"
        study = optuna.create_study(
            sampler=(optuna.samplers.TPESampler if tpe else optuna.samplers.RandomSampler)(
                seed=seed
            ),
            direction="minimize" if self.search.lower_is_better(self.metric) else "maximize",
        )
        study.add_trials(finished)
        distributions = self.search.distributions
        return [study.ask(distributions).params for _ in range(count)]

    def _tried(self, points: list[Point], workers: Workers) -> Iterator[FrozenTrial]:
        first, count = self.base["seed_everything"], self.search.seeds
        valid, configs = [], []
        for point in points:
            try:
                config = self.config_of(point)
            except RbmlabError as error:
                yield self._finished(point, [Outcome(error=str(error))])
                continue
            valid.append(point)
            configs += [config | {"seed_everything": first + seed} for seed in range(count)]
        outcomes: dict[int, dict[int, Outcome]] = {}
        for number, outcome in run_trials(configs, workers):
            own = outcomes.setdefault(number // count, {})
            own[number] = outcome
            if len(own) == count:
                yield self._finished(valid[number // count], [own[key] for key in sorted(own)])

    def _finished(self, point: Point, outcomes: list[Outcome]) -> FrozenTrial:
        trial: Mapping[str, Any] = {"params": point, "distributions": self.search.distributions}
        for outcome in outcomes:
            if outcome.error is not None or self.metric not in outcome.figures:
                lacks = f"It gives no {self.metric}, but {some(outcome.figures, 12)}."
                attributes = {"error": outcome.error or lacks}
                return optuna.create_trial(state=TrialState.FAIL, user_attrs=attributes, **trial)
        scores = [outcome.figures[self.metric] for outcome in outcomes]
        names = [k for k in outcomes[0].figures if all(k in own.figures for own in outcomes)]
        figures = {name: fmean(own.figures[name] for own in outcomes) for name in names}
        record = {"result": {"scores": scores, "figures": figures}}
        return optuna.create_trial(value=fmean(scores), user_attrs=record, **trial)
