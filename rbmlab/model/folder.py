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
from rbmlab.files import write_bytes
from rbmlab.model.checkpoint import LAST as LAST
from rbmlab.model.checkpoint import MODEL as MODEL
from rbmlab.model.checkpoint import Checkpoint, read_checkpoint
from rbmlab.model.paths import PATHS as PATHS

CONFIG = "config.yaml"
LOG, METRICS, REPORT, DOCUMENTS = "metrics.csv", "metrics.json", "report.html", "documents.pt"
SWEEP, STORAGE, TRIALS, PLOT, BEST = (
    "sweep.yaml",
    "optuna.db",
    "trials.csv",
    "sweep.png",
    "best.yaml",
)

RUN_FILES = (CONFIG, LAST, MODEL, LOG, METRICS, DOCUMENTS, PATHS)
SWEEP_FILES = (SWEEP, STORAGE, TRIALS, PLOT, BEST)


@contextmanager
def locked(folder: Path) -> Iterator[Path]:
    """Hold a folder against all other processes. The system lets go if this one dies."""
    with ExitStack() as held:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            held.enter_context(filelock.FileLock(folder / ".lock", timeout=0))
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

    A config.yaml is judged once the run's own `config` is known: a start that failed leaves it
    empty or the same.
    """
    used = [name for name in (*RUN_FILES, REPORT) if (folder / name).exists()]
    if used == [CONFIG] and (config is None or _is_left_over(folder / CONFIG, config)):
        return
    held = f"a run ({', '.join(used)})" if {LAST, MODEL} & {*used} else ", ".join(used)
    resume = f", or resume with: rbmlab fit --ckpt_path {folder / LAST}" if LAST in used else "."
    require(
        not used, f"{folder} already holds {held}. Choose another trainer.default_root_dir{resume}"
    )


def _is_left_over(path: Path, config: PlainConfig) -> bool:
    return path.read_bytes() in (b"", dump_config(config).encode())


def refuse_foreign(path: Path, checkpoint: Checkpoint) -> None:
    """Refuse to resume a copied checkpoint over files that are not its own run's."""
    others = [path.with_name(name) for name in (LAST, MODEL) if name != path.name]
    others = [other for other in others if other.exists()]
    foreign = [other.name for other in others if _is_of_another_run(other, checkpoint)]
    if not others and path.name != LAST:
        foreign = [n for n in (*RUN_FILES, REPORT) if path.with_name(n).exists()]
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
    pair = checkpoint, other
    digests = {own["schema"]["fingerprint"] for own in pair}
    beginnings = {repr(own["history"][0]) for own in pair if own["history"]}
    return other["plan"] != checkpoint["plan"] or len(digests) > 1 or len(beginnings) > 1


def write_config(folder: Path, config: PlainConfig) -> None:
    write_bytes(folder / CONFIG, dump_config(config).encode())


def guard(output: Path, inputs: Iterable[str | Path], *, own: str | None = None) -> None:
    """Refuse an output that would replace an input, a checkpoint, or a file of any run or sweep.

    `inputs` are files and folders. `own` is the file of a run that is the command's to write.
    """
    target, paths = Path(os.path.realpath(output)), [Path(own).expanduser() for own in inputs]
    if target.is_file():
        # A folder that holds the run itself is the user's workplace, and not all data.
        around = {own for path in paths if path.suffix == ".ckpt" for own in path.resolve().parents}
        for path in paths:
            if not path.exists():
                require(
                    path.name != target.name,
                    f"{output} may be the model's data, moved from {path}. Choose another name.",
                )
            elif path.resolve() not in around:
                same = any(map(path.samefile, (target, *target.parents)))
                require(not same, f"{output} would overwrite {'part of ' * path.is_dir()}{path}.")
        require(target.suffix != ".ckpt", f"{output} would overwrite a checkpoint.")
    for kind, signs, names in [
        ("run", (LAST, MODEL), RUN_FILES),
        ("sweep", (STORAGE,), SWEEP_FILES),
    ]:
        for path in (output, target):
            kept = path.name.lower() in set(names) - {own}
            require(
                not (kept and any(path.with_name(sign).exists() for sign in signs)),
                f"{output} would overwrite a file of the {kind} in {path.parent}.",
            )
