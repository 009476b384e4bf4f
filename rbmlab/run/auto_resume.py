"""Whether a command starts its run, or takes up an earlier attempt at it."""

from pathlib import Path

from rbmlab.config.config import Config
from rbmlab.config.finetuning import FINETUNE
from rbmlab.config.merging import differences, merge
from rbmlab.errors import require
from rbmlab.model import folder as files
from rbmlab.model.checkpoint import PathLike, read_checkpoint
from rbmlab.model.model import Model
from rbmlab.run.cluster import slurm_job

LAST = "last"
"""As `ckpt_path`: the folder's own last.ckpt, if it has one."""


def asks_for_the_last(ckpt_path: PathLike | None) -> bool:
    return ckpt_path == LAST and not Path(LAST).exists()


def earlier_attempt(folder: Path | None, config: Config, *, asked: bool) -> Path | None:
    """Unless it is `asked` for, only a SLURM job resumes, and only under the very same settings."""
    require(folder or not asked, f"ckpt_path {LAST} needs trainer.default_root_dir.")
    if folder is None or not (asked or slurm_job()) or not (path := folder / files.LAST).is_file():
        return None
    if asked:
        return path
    model = Model.from_checkpoint(read_checkpoint(path), resuming=True)
    stored, new = model.comparable(config).with_full_data().plain(), config.plain()
    # The settings that had other defaults are compared once they are settled.
    new = merge(
        new,
        {
            section: defaults
            for section, defaults in model.origin.get("defaults", {}).items()
            if new[section]
        },
    )
    sections = ["seed_everything", "data", FINETUNE]
    sections += [] if config.finetune and config.finetune.start_from else ["model"]
    changed = differences({k: stored[k] for k in sections}, {k: new[k] for k in sections})
    require(
        not changed,
        f"{folder} already holds a run, with another {', '.join(changed)}. Choose another "
        f"trainer.default_root_dir or, to go on with that run, add --ckpt_path {LAST}.",
    )
    return path
