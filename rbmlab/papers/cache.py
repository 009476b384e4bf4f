"""Results on disk: one file for each config, named by its digest."""

import hashlib
import json
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch

from rbmlab import registry
from rbmlab.config.merging import PlainConfig
from rbmlab.data.prepare import dataset_of
from rbmlab.errors import RbmlabError, require
from rbmlab.evaluation import Metrics
from rbmlab.files import write_bytes
from rbmlab.progress import track
from rbmlab.sweeps.running import run_trials
from rbmlab.sweeps.workers import Workers

Work = Callable[[PlainConfig, torch.device], Any]
"""Gives plain values for a config. Its name is part of the names of its files."""


class ResultCache:
    """Gives results from the folder, after computing and storing those that it lacks."""

    def __init__(self, folder: Path, workers: Workers) -> None:
        self.folder, self.workers = folder, workers
        self._checked: set[str] = set()

    def trials(self, title: str, configs: Sequence[PlainConfig]) -> list[Metrics]:
        """Each config's metrics on validation and test rows. All are NaN if it diverged."""

        def run(missing: list[PlainConfig]) -> Iterator[tuple[int, Any]]:
            for number, outcome in run_trials(missing, self.workers, ("val", "test")):
                require(outcome.error is None or outcome.diverged, f"{title}: {outcome.error}")
                yield number, outcome.metrics

        results = self._cached(title, "trial", configs, run)
        return [metrics or defaultdict(lambda: math.nan) for metrics in results]

    def map(
        self, title: str, work: Work, configs: Sequence[PlainConfig], *, alone: bool = False
    ) -> list[Any]:
        """`work` on each config; with `alone`, while nothing else runs."""

        def run(missing: list[PlainConfig]) -> Iterator[tuple[int, Any]]:
            tasks = [partial(work, config) for config in missing]
            for number, result in self.workers.run(tasks, in_process=alone):
                if isinstance(result, Exception):
                    raise result
                yield number, result

        return self._cached(title, work.__name__.strip("_"), configs, run)

    def _cached(
        self,
        title: str,
        kind: str,
        configs: Sequence[PlainConfig],
        run: Callable[[list[PlainConfig]], Iterator[tuple[int, Any]]],
    ) -> list[Any]:
        paths = [self.folder / f"{kind}-{_digest(config)}.json" for config in configs]
        missing = {p: config for p, config in zip(paths, configs, strict=True) if not p.exists()}
        if missing:
            new_paths, new_configs = list(missing), list(missing.values())
            self._require_same_data(new_configs[0]["data"]["class_path"])
            for number, result in track(run(new_configs), title, len(missing)):
                entry = {"config": new_configs[number], "result": result}
                write_bytes(new_paths[number], json.dumps(entry).encode())
        return [_read_result(path) for path in paths]

    def _require_same_data(self, name: str) -> None:
        """Refuse to add to results from other files under the same data set's name."""
        if name not in self._checked:
            path = self.folder.with_name(f".{name}.json")
            digest = dataset_of(registry.create("datamodules", name)).fingerprint
            require(
                not (path.exists() and self.folder.exists()) or _read_result(path) == digest,
                f"The data {name} has changed since the results in {self.folder} were worked out. "
                "Restore it, or choose another --output.",
            )
            write_bytes(path, json.dumps({"result": digest}).encode())
            self._checked.add(name)


def _digest(config: PlainConfig) -> str:
    return hashlib.blake2b(json.dumps(config, sort_keys=True).encode(), digest_size=10).hexdigest()


def _read_result(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())["result"]
    except (ValueError, KeyError) as error:
        raise RbmlabError(f"{path} is damaged. Delete it, and it is worked out again.") from error
