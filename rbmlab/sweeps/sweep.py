"""A search over settings, kept in a folder.

Only finished trials reach Optuna's storage, each in one transaction, so a kill leaves nothing
half done, and resuming is running the trials that are not there.
"""

import dataclasses
import json
import logging
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import optuna
from optuna.samplers import RandomSampler, TPESampler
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
from rbmlab.progress import track
from rbmlab.sweeps.running import NO_VALIDATION, Outcome, run_trials
from rbmlab.sweeps.space import Point, Search, settings_of
from rbmlab.sweeps.trials import data_of, full_config, splits_of
from rbmlab.sweeps.workers import Workers
from rbmlab.training.supervision import usual_metric
from rbmlab.warnings import warn, withheld

FORMAT = 2
"""The format of a new folder. An existing folder keeps the one that it has."""
BRIEF_AIS = {"ais_chains": 30, "ais_steps": 1000}
"""Enough to rank trials, where the user has not asked for the likelihood."""
_HARDWARE_KEYS = ("accelerator", "devices")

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
    return {key: value for key, value in config.items() if key != "format"}


class Sweep:
    """`base` is a complete config. Its trainer's devices each take a share of the trials."""

    def __init__(self, base: PlainConfig, search: Search, folder: Path | None) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        trainer = dict(base["trainer"])
        for key in ("strategy", "num_nodes"):
            require(
                key not in trainer, f"Each trial runs on one device, so leave out trainer.{key}."
            )
        self.hardware = {key: trainer.pop(key) for key in _HARDWARE_KEYS if key in trainer}
        self.base: PlainConfig = base | {"trainer": trainer}
        self.search = search
        self.format = FORMAT
        if folder is not None and (folder / SWEEP).exists():
            self.format = read_config(folder / SWEEP)["format"]
        self._overrides: PlainConfig = dict(trial_overrides(self.format))
        for key in search.space:
            require(
                key.removeprefix("trainer.") not in _HARDWARE_KEYS,
                f"{key} shares out the trials, so it cannot be searched.",
            )
        config, splits = self._dry_run()
        self._source_files = splits.module.source_files()
        predicts = config["finetune"] or (config["model"]["label"] and splits.schema.classes)
        usual = usual_metric(splits.schema, (config["finetune"] or {}).get("class_weight"))
        self.metric = search.metric or f"val/{usual if predicts else self._generative_metric()}"
        is_likelihood = self.metric.startswith(("val/log_likelihood", "val/perplexity"))
        if is_likelihood and not config["model"]["likelihood"] and not self._overrides:
            ais = {key: min(limit, config["model"][key]) for key, limit in BRIEF_AIS.items()}
            self._overrides["model"] = ais | {"likelihood": True}
        self.folder = folder or files.new_folder(f"{base['data']['class_path']}-sweep")

    def _generative_metric(self) -> str:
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
        settings = dict(sorted(settings_of(point).items()))
        return full_config(merge(self.base, in_its_format(settings, self.format)))

    def _trial_config(self, point: Point) -> PlainConfig:
        """`config_of`, with settings that only the sweep needs, and so best.yaml lacks."""
        return merge(self.config_of(point), self._overrides)

    def run(self) -> list[FrozenTrial]:
        """Run the trials that the folder, once claimed, lacks. Return all of them."""
        with Workers(self.hardware) as workers:
            study = self._open_study()
            finished = study.get_trials(deepcopy=False)
            if left := max(0, self.search.count - len(finished)):
                self._require_same_data(finished)
            log.info(
                f"Sweep folder: {self.folder}. {counted(left, 'trial')} to run, {len(finished):,} "
                f"finished; {counted(self.search.seeds, 'seed')} each, ranked by {self.metric}."
            )
            for trial in track(self._new_trials(finished, left, workers), "Trials", left):
                study.add_trial(trial)
            return study.get_trials(deepcopy=False)

    def _dry_run(self) -> tuple[PlainConfig, Splits]:
        """A trial that can start, and its data. A space without one is refused."""
        study, errors = optuna.create_study(sampler=RandomSampler(0)), []
        for _ in range(50):
            try:
                config = self._trial_config(study.ask(self.search.distributions).params)
                splits = splits_of(config)  # any warning about the data is given once, here
                require(len(splits.val), NO_VALIDATION)
            except RbmlabError as error:
                errors.append(error)
                continue
            with withheld():
                val = splits.held_out("val")
            report_repeats(splits.module, splits.seed, splits.schema, val)
            log.info("Data: %s.", splits.module.summary(splits))
            return config, splits
        raise errors[0]

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Hold the folder, which must have no other sweep, no run, and no file of those names."""
        reserved = () if (self.folder / SWEEP).exists() else (files.CONFIG, *files.SWEEP_FILES)
        used = [name for name in reserved if (self.folder / name).exists()]
        held = "a run" if files.CONFIG in used else ", ".join(used)
        require(not used, f"{self.folder} holds {held}. Choose another trainer.default_root_dir.")
        for name in files.SWEEP_FILES:
            files.guard(self.folder / name, self._source_files, writable=name)
        with files.locked(self.folder):
            self._write_settings()
            yield

    def _require_same_data(self, finished: list[FrozenTrial]) -> None:
        """Refuse to rank new trials with those that were run on other rows."""
        digests = {}
        for trial in finished:
            if trial.state == TrialState.COMPLETE:
                config = self._trial_config(trial.params)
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
        old = old | full_config({key: old[key] for key in SECTIONS if key in old})
        mutable = ["sweep.trials", "sweep.at_once", *(f"trainer.{key}" for key in _HARDWARE_KEYS)]
        mutable += ["data.decimal", "data.units_row"]  # the digest shows if these change the rows
        changed = [key for key in differences(old, config) if key not in mutable]
        if changed and not self._open_study().get_trials(False, [TrialState.COMPLETE]):
            (self.folder / STORAGE).unlink()  # it holds only failed trials
            changed = []
        require(
            not changed,
            f"{self.folder} holds a sweep with another {', '.join(changed)}. "
            "Choose another trainer.default_root_dir.",
        )
        config = merge(config, {"trainer": self.hardware}) | {"sweep": config["sweep"]}
        write_bytes(self.folder / SWEEP, dump_config({"format": self.format} | config).encode())

    def _open_study(self) -> optuna.Study:
        from sqlalchemy.exc import DatabaseError
        from sqlalchemy.pool import NullPool

        path = self.folder / STORAGE
        try:
            with closing(sqlite3.connect(path)) as database:
                [integrity] = database.execute("PRAGMA integrity_check").fetchone()
        except sqlite3.DatabaseError as error:
            integrity = str(error)
        require(integrity == "ok", f"Cannot open {path}: {integrity.splitlines()[-1]}.")
        engine: dict[str, Any] = {
            # The path stays out of the URL, in which `#`, `?` and `%` have meanings.
            "creator": partial(sqlite3.connect, path, check_same_thread=False),
            "poolclass": NullPool,  # Windows deletes no file that is kept open
        }
        try:
            return optuna.create_study(
                storage=optuna.storages.RDBStorage(f"sqlite:///{STORAGE}", engine),
                study_name="sweep",
                direction=self.search.direction_of(self.metric),
                load_if_exists=True,
            )
        except DatabaseError as error:
            raise RbmlabError(f"Cannot open {path}: {error.orig}.") from error

    def _new_trials(
        self, finished: list[FrozenTrial], left: int, workers: Workers
    ) -> Iterator[FrozenTrial]:
        search, finished = self.search, list(finished)
        if search.method == "grid":
            tried = {_hashable(trial.params) for trial in finished}
            points = [point for point in search.grid if _hashable(point) not in tried]
            yield from self._run_points(points, workers)
            return
        while left:
            count = left if search.method == "random" else min(left, search.at_once)
            for trial in self._run_points(self._propose(finished, count), workers):
                finished.append(trial)
                yield trial
            left -= count

    def _propose(self, finished: list[FrozenTrial], count: int) -> list[Point]:
        """New points. A random one takes the place of any that has been tried."""
        seed = (self.base["seed_everything"] * 1_000_003 + len(finished)) % 2**32
        sampler = TPESampler(seed=seed) if self.search.method == "tpe" else RandomSampler(seed)
        study = optuna.create_study(
            sampler=sampler, direction=self.search.direction_of(self.metric)
        )
        study.add_trials(finished)
        fallback = optuna.create_study(sampler=RandomSampler(seed))
        distributions = self.search.distributions
        tried = {_hashable(trial.params) for trial in finished}
        points = []
        for _ in range(count):
            point = study.ask(distributions).params
            while _hashable(point) in tried:
                point = fallback.ask(distributions).params
            tried.add(_hashable(point))
            points.append(point)
        return points

    def _run_points(self, points: list[Point], workers: Workers) -> Iterator[FrozenTrial]:
        """Each point's trial, as soon as all its seeds have run."""
        first_seed, seeds = self.base["seed_everything"], self.search.seeds
        valid, configs = [], []
        for point in points:
            try:
                config = self._trial_config(point)
            except RbmlabError as error:
                yield self._as_trial(point, [Outcome(error=str(error))])
                continue
            valid.append(point)
            configs += [config | {"seed_everything": first_seed + seed} for seed in range(seeds)]
        outcomes: list[dict[int, Outcome]] = [{} for _ in valid]
        for number, outcome in run_trials(configs, workers):
            index, seed = divmod(number, seeds)
            by_seed = outcomes[index]
            by_seed[seed] = outcome
            if len(by_seed) == seeds:
                yield self._as_trial(valid[index], [by_seed[seed] for seed in range(seeds)])

    def _as_trial(self, point: Point, outcomes: list[Outcome]) -> FrozenTrial:
        """The mean over a point's seeds, or the first failure among them."""
        trial = partial(optuna.create_trial, params=point, distributions=self.search.distributions)
        for outcome in outcomes:
            if outcome.error is not None or self.metric not in outcome.metrics:
                no_metric = f"It gives no {self.metric}, but {some(outcome.metrics, 12)}."
                return trial(
                    state=TrialState.FAIL, user_attrs={"error": outcome.error or no_metric}
                )
        runs = [outcome.metrics for outcome in outcomes]
        scores = [run[self.metric] for run in runs]
        shared = [name for name in runs[0] if all(name in run for run in runs)]
        means = {name: fmean(run[name] for run in runs) for name in shared}
        record = {"result": {"scores": scores, "figures": means}, "data": outcomes[0].data_digest}
        return trial(value=fmean(scores), user_attrs=record)


def _hashable(point: Point) -> frozenset[tuple[str, Any]]:
    return frozenset(point.items())
