"""The run folder, its lock, and the guard on what a command may write over."""

import itertools
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import filelock

from rbmlab.config.merging import PlainConfig
from rbmlab.config.recipes import dump_config
from rbmlab.errors import RbmlabError, require
from rbmlab.files import lock, write_bytes
from rbmlab.model.checkpoint import LAST as LAST
from rbmlab.model.checkpoint import MODEL as MODEL
from rbmlab.model.checkpoint import Checkpoint, read_checkpoint
from rbmlab.model.paths import PATHS as PATHS

CONFIG = "config.yaml"
LOG, METRICS, REPORT, DOCUMENTS = "metrics.csv", "metrics.json", "report.html", "documents.pt"
SWEEP, STORAGE, TRIALS = "sweep.yaml", "optuna.db", "trials.csv"
PLOT, BEST = "sweep.png", "best.yaml"

RUN_FILES = (CONFIG, LAST, MODEL, LOG, METRICS, DOCUMENTS, PATHS)
SWEEP_FILES = (SWEEP, STORAGE, TRIALS, PLOT, BEST)


@contextmanager
def locked(folder: Path) -> Iterator[Path]:
    """Hold a folder against all other processes. It is let go if this one dies."""
    with ExitStack() as stack:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            stack.enter_context(lock(folder / ".lock", timeout=0))
        except filelock.Timeout as error:
            raise RbmlabError(
                f"Another rbmlab command is running in {folder}. Wait for it to end, or stop it."
            ) from error
        except OSError as error:
            raise RbmlabError(
                f"Cannot write to the run folder {folder}: {error.strerror}. "
                "Choose another with --trainer.default_root_dir."
            ) from error
        yield folder


def new_folder(name: str) -> Path:
    """A folder under runs/ that did not exist."""
    stem = f"{name}-{time.strftime('%Y%m%d-%H%M%S')}"
    for attempt in itertools.count(1):
        folder = Path("runs", stem if attempt == 1 else f"{stem}-{attempt}")
        try:
            folder.mkdir(parents=True)
        except FileExistsError:
            if folder.exists():
                continue
            raise
        break
    return folder


def refuse_used(folder: Path, config: PlainConfig | None = None) -> None:
    """Refuse a folder in which a new run would replace anything.

    A lone config.yaml is compared with the run's `config`, once that is known: a start that failed
    leaves it empty or the same.
    """
    used = [name for name in (*RUN_FILES, REPORT) if (folder / name).exists()]
    if used == [CONFIG] and (
        config is None or (folder / CONFIG).read_bytes() in (b"", dump_config(config).encode())
    ):
        return
    held = f"a run ({', '.join(used)})" if {LAST, MODEL} & {*used} else ", ".join(used)
    resume = f", or resume with: rbmlab fit --ckpt_path {folder / LAST}" if LAST in used else "."
    require(
        not used, f"{folder} already holds {held}. Choose another trainer.default_root_dir{resume}"
    )


def refuse_other_run(path: Path, checkpoint: Checkpoint) -> None:
    """Refuse to resume a copied checkpoint over the files of another run."""
    siblings = [path.with_name(name) for name in (LAST, MODEL) if name != path.name]
    siblings = [file for file in siblings if file.exists()]
    foreign = [file.name for file in siblings if _is_of_another_run(file, checkpoint)]
    if not siblings and path.name != LAST:
        foreign = [name for name in (*RUN_FILES, REPORT) if path.with_name(name).exists()]
    require(
        not foreign,
        f"Resuming {path} would replace {', '.join(foreign)} beside it, of another run. Move the "
        "checkpoint to a folder of its own.",
    )


def _is_of_another_run(path: Path, checkpoint: Checkpoint) -> bool:
    try:
        other = read_checkpoint(path)
    except RbmlabError:  # a damaged file is what a copy is kept for
        return False
    digests = {run["schema"]["fingerprint"] for run in (checkpoint, other)}
    first_logs = {repr(run["history"][0]) for run in (checkpoint, other) if run["history"]}
    return other["plan"] != checkpoint["plan"] or len(digests) > 1 or len(first_logs) > 1


def write_config(folder: Path, config: PlainConfig) -> None:
    write_bytes(folder / CONFIG, dump_config(config).encode())


def guard(output: Path, inputs: Iterable[str | Path], *, writable: str | None = None) -> None:
    """Refuse an output that would replace an input, a checkpoint, or a file of any run or sweep.

    `inputs` are files and folders. `writable` is the one file of a run that it may replace.
    """
    target, paths = Path(os.path.realpath(output)), [Path(path).expanduser() for path in inputs]
    if target.is_file():
        # A folder that holds the run itself is the user's workplace, and not all data.
        checkpoints = [path.resolve() for path in paths if path.suffix == ".ckpt"]
        workplaces = {folder for checkpoint in checkpoints for folder in checkpoint.parents}
        for path in paths:
            if not path.exists():
                require(
                    path.name != target.name,
                    f"{output} may be the model's data, moved from {path}. Choose another name.",
                )
            elif path.resolve() not in workplaces:
                overlaps = any(map(path.samefile, (target, *target.parents)))
                what = f"part of {path}" if path.is_dir() else path
                require(not overlaps, f"{output} would overwrite {what}.")
        require(target.suffix != ".ckpt", f"{output} would overwrite a checkpoint.")
    # A folder is a run's or a sweep's if it has one of the markers.
    kinds = ("run", (LAST, MODEL), RUN_FILES), ("sweep", (STORAGE,), SWEEP_FILES)
    for (kind, markers, names), path in itertools.product(kinds, (output, target)):
        is_reserved = path.name.lower() in set(names) - {writable}
        require(
            not (is_reserved and any(path.with_name(marker).exists() for marker in markers)),
            f"{output} would overwrite a file of the {kind} in {path.parent}.",
        )
