"""The run folder."""

import itertools
import time
from pathlib import Path

import yaml

from rbmlab.config import Config
from rbmlab.errors import RbmlabError, require
from rbmlab.files import write_bytes

CONFIG, LAST, MODEL = "config.yaml", "last.ckpt", "model.ckpt"
LOG, METRICS, REPORT, DOCUMENTS = "metrics.csv", "metrics.json", "report.html", "documents.pt"


def refuse_used(folder: Path) -> None:
    used = [name for name in (CONFIG, LAST, MODEL, LOG) if (folder / name).exists()]
    resume = f", or resume with: rbmlab fit --ckpt_path {folder / LAST}" if LAST in used else "."
    require(
        not used,
        f"{folder} already holds a run ({', '.join(used)}). "
        f"Choose another trainer.default_root_dir{resume}",
    )


def claim(folder: Path | None, name: str) -> Path:
    """Take `folder`, or a new one under runs/, so that no other run can."""
    stem = f"{name}-{time.strftime('%Y%m%d-%H%M%S')}"
    for attempt in itertools.count(1):
        chosen = folder or Path("runs", stem if attempt == 1 else f"{stem}-{attempt}")
        try:
            chosen.mkdir(parents=True, exist_ok=True)
            (chosen / CONFIG).touch(exist_ok=False)
        except OSError as error:
            if folder is None and (chosen / CONFIG).exists():
                continue
            raise RbmlabError(
                f"Cannot write to the run folder {chosen}: {error.strerror}. "
                "Choose another with --trainer.default_root_dir."
            ) from error
        break
    return chosen


def write_config(folder: Path, config: Config) -> None:
    write_bytes(folder / CONFIG, dump_config(config).encode())


def dump_config(config: Config) -> str:
    class Dumper(yaml.SafeDumper):
        def ignore_aliases(self, data: object) -> bool:
            return True

    return yaml.dump(config, Dumper=Dumper, sort_keys=False, allow_unicode=True)
