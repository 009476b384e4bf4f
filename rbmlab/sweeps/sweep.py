"""A search over settings, kept in a folder.

Only finished trials reach Optuna's storage, each in one transaction, so a kill leaves nothing
half done, and resuming is running the trials that are not there.
"""

import dataclasses
import itertools
import json
import logging
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import optuna
from optuna.trial import FrozenTrial, TrialState

from rbmlab.config.config import SECTIONS
from rbmlab.config.merging import PlainConfig, differences, merge
from rbmlab.config.recipes import dump_config, read_config
from rbmlab.data.prepare import Splits, dataset_of
from rbmlab.errors import RbmlabError, counted, require, some
from rbmlab.evaluation.measuring import report_repeats
from rbmlab.files import write_bytes
from rbmlab.migrations.sweep import in_its_format, trial_overrides, unsupervised_metric
from rbmlab.model import folder as files
from rbmlab.model.folder import STORAGE, SWEEP
from rbmlab.sweeps.running import NO_VALIDATION, Outcome, run_trials, tracked
from rbmlab.sweeps.space import Point, Search, settings_of
from rbmlab.sweeps.trials import complete, data_of, splits_of
from rbmlab.sweeps.workers import Workers
from rbmlab.training.supervision import usual_metric
from rbmlab.warnings import warn, withheld

FORMAT = 2
"""That of a new folder. Every folder keeps its own."""
BRIEF_AIS = {"ais_chains": 30, "ais_steps": 1000}
"""Enough to rank trials, where the user has not asked for the likelihood."""
_PLACE = ("accelerator", "devices")

log = logging.getLogger("rbmlab")


def stored_settings(folder: Path) -> PlainConfig:
    """The config of the sweep in `folder`, or nothing if it has none."""
    if not (folder / SWEEP).exists():
        return {}
    config = read_config(folder / SWEEP)
    require(
        config.get("format") in range(1, FORMAT + 1),
        f"{folder / SWEEP} is not in format 1 to {FORMAT}, which this version reads. Upgrade.",
    )
    return {key: own for key, own in config.items() if key != "format"}


class Sweep:
    """`base` is a complete config. Its trainer's devices each take a share of the trials."""

    def __init__(self, base: PlainConfig, search: Search, folder: Path | None) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        trainer = dict(base["trainer"])
        for key in ("strategy", "num_nodes"):
            require(
                key not in trainer, f"Each trial runs on one device, so leave out trainer.{key}."
            )
        self.place = {key: trainer.pop(key) for key in _PLACE if key in trainer}
        self.base: PlainConfig = base | {"trainer": trainer}
        self.search = search
        is_stored = folder is not None and (folder / SWEEP).exists()
        self.format = read_config(folder / SWEEP)["format"] if folder and is_stored else FORMAT
        self._overrides: PlainConfig = dict(trial_overrides(self.format))
        for key in search.space:
            require(
                key.removeprefix("trainer.") not in _PLACE,
                f"{key} shares out the trials, so it cannot be searched.",
            )
        first, splits = self._dry_run()
        self._inputs = splits.module.source_files()
        predicts = first["finetune"] or (first["model"]["label"] and splits.schema.classes)
        usual = usual_metric(splits.schema, (first["finetune"] or {}).get("class_weight"))
        self.metric = search.metric or f"val/{usual if predicts else self._of_generative()}"
        is_likelihood = self.metric.startswith(("val/log_likelihood", "val/perplexity"))
        if is_likelihood and not first["model"]["likelihood"] and not self._overrides:
            effort = {key: min(most, first["model"][key]) for key, most in BRIEF_AIS.items()}
            self._overrides["model"] = effort | {"likelihood": True}
        self.folder = folder or files.new_folder(f"{base['data']['class_path']}-sweep")

    def _of_generative(self) -> str:
        """The likelihood, which compares models only of the same preprocessed rows."""
        if metric := unsupervised_metric(self.format):
            return metric
        keys = [key for key in self.search.space if key.startswith(("data", "model.visible_units"))]
        require(
            {*keys} <= {"data.batch_size"},
            f"Trials with another {', '.join(keys)} see other values, so their likelihoods "
            "cannot be compared. Name a sweep.metric that can.",
        )
        return "log_likelihood"

    def config_of(self, point: Point) -> PlainConfig:
        # Shorter keys first, so that a class is chosen before its arguments are set.
        return complete(
            merge(self.base, in_its_format(dict(sorted(settings_of(point).items())), self.format))
        )

    def _trial_of(self, point: Point) -> PlainConfig:
        """With what the sweep needs of a trial, and a run of its best one does not."""
        return merge(self.config_of(point), self._overrides)

    def run(self) -> list[FrozenTrial]:
        """Run the trials that the folder, once claimed, lacks. Return all of them."""
        with Workers(self.place) as workers:
            stored = self._storage()
            finished = stored.get_trials(deepcopy=False)
            if left := max(0, self.search.count - len(finished)):
                self._require_same_data(finished)
            log.info(
                f"Sweep folder: {self.folder}. {counted(left, 'trial')} to run, {len(finished):,} "
                f"finished; {counted(self.search.seeds, 'seed')} each, ranked by {self.metric}."
            )
            for trial in tracked(self._trials(finished, left, workers), "sweep", left):
                stored.add_trial(trial)
            return stored.get_trials(deepcopy=False)

    def _dry_run(self) -> tuple[PlainConfig, Splits]:
        """A trial that can start, and its data. A space without one is refused."""
        study, errors = optuna.create_study(sampler=optuna.samplers.RandomSampler(0)), []
        for _ in range(50):
            try:
                config = self._trial_of(study.ask(self.search.distributions).params)
                splits = splits_of(config)  # any warning about the data is given once, here
                require(len(splits.val), NO_VALIDATION)
            except RbmlabError as error:
                errors.append(error)
                continue
            data, seed, schema = splits.module, splits.seed, splits.schema
            with withheld():
                val = splits.held_out("val")
            report_repeats(data, seed, schema, val)
            log.info("Data: %s.", data.summary(splits))
            return config, splits
        raise errors[0]

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Hold the folder, which must have no other sweep, no run, and no file of those names."""
        mine = () if (self.folder / SWEEP).exists() else (files.CONFIG, *files.SWEEP_FILES)
        used = [name for name in mine if (self.folder / name).exists()]
        held = "a run" if files.CONFIG in used else ", ".join(used)
        require(not used, f"{self.folder} holds {held}. Choose another trainer.default_root_dir.")
        for name in files.SWEEP_FILES:
            files.guard(self.folder / name, self._inputs, own=name)
        with files.locked(self.folder):
            self._write_settings()
            yield

    def _require_same_data(self, finished: list[FrozenTrial]) -> None:
        """Refuse to rank new trials with those that were run on other rows."""
        digests = {}
        for trial in finished:
            if trial.state == TrialState.COMPLETE:
                config = self._trial_of(trial.params)
                digests[json.dumps(config["data"]), trial.user_attrs.get("data")] = config
        for (_, digest), config in digests.items():
            if digest is None:
                warn("The finished trials did not record their data. It must not have changed.")
                continue
            with withheld():
                require(
                    dataset_of(data_of(config)).fingerprint == digest,
                    f"The data has changed since the trials in {self.folder} were run, so new ones "
                    "cannot be ranked with them. Restore it, or choose another "
                    "trainer.default_root_dir.",
                )

    def _write_settings(self) -> None:
        config = self.base | {"sweep": dataclasses.asdict(self.search)}
        old = stored_settings(self.folder) or config
        # A setting that is newer than the folder has its default.
        old = old | complete({key: old[key] for key in SECTIONS if key in old})
        free = ["sweep.trials", "sweep.at_once", *(f"trainer.{key}" for key in _PLACE)]
        free += ["data.decimal", "data.units_row"]  # if they change the rows, the digest shows it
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
        write_bytes(self.folder / SWEEP, dump_config({"format": self.format} | config).encode())

    def _storage(self) -> optuna.Study:
        from sqlalchemy.exc import DatabaseError
        from sqlalchemy.pool import NullPool

        path = self.folder / STORAGE
        try:
            with closing(sqlite3.connect(path)) as database:
                [verdict] = database.execute("PRAGMA integrity_check").fetchone()
        except sqlite3.DatabaseError as error:
            verdict = str(error)
        require(verdict == "ok", f"Cannot open {path}: {verdict.splitlines()[-1]}.")
        try:
            # The path stays out of the URL, in which `#`, `?` and `%` have meanings.
            opening: dict[str, Any] = {
                "creator": partial(sqlite3.connect, path, check_same_thread=False)
            }
            opening["poolclass"] = NullPool  # Windows deletes no file that is kept open
            return optuna.create_study(
                storage=optuna.storages.RDBStorage(f"sqlite:///{STORAGE}", opening),
                study_name="sweep",
                direction=self.search.direction_of(self.metric),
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
            direction=self.search.direction_of(self.metric),
        )
        study.add_trials(finished)
        distributions = self.search.distributions
        keys = list(distributions)
        tried = {tuple(trial.params[key] for key in keys) for trial in finished}
        chance = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed))
        points: list[Point] = []
        while len(points) < count:
            point = study.ask(distributions).params
            while (own := tuple(point[key] for key in keys)) in tried:
                point = chance.ask(distributions).params
            tried.add(own)
            points.append(point)
        return points

    def _tried(self, points: list[Point], workers: Workers) -> Iterator[FrozenTrial]:
        first, count = self.base["seed_everything"], self.search.seeds
        valid, configs = [], []
        for point in points:
            try:
                config = self._trial_of(point)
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
            if outcome.error is not None or self.metric not in outcome.metrics:
                lacks = f"It gives no {self.metric}, but {some(outcome.metrics, 12)}."
                attributes = {"error": outcome.error or lacks}
                return optuna.create_trial(state=TrialState.FAIL, user_attrs=attributes, **trial)
        scores = [outcome.metrics[self.metric] for outcome in outcomes]
        names = [k for k in outcomes[0].metrics if all(k in own.metrics for own in outcomes)]
        metrics = {name: fmean(own.metrics[name] for own in outcomes) for name in names}
        record = {"result": {"scores": scores, "figures": metrics}, "data": outcomes[0].data}
        return optuna.create_trial(value=fmean(scores), user_attrs=record, **trial)
