"""The flags of the commands that need no LightningCLI, and the model and output that they name."""

from argparse import ArgumentParser, Namespace
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from rbmlab.cli.main import COMMANDS
from rbmlab.errors import RbmlabError
from rbmlab.evaluation.metrics_file import read_metrics
from rbmlab.io.writers import check_suffix
from rbmlab.model import folder as files
from rbmlab.model.checkpoint import checkpoint_path
from rbmlab.model.model import Model


class ToolParser(ArgumentParser):
    def __init__(self, command: str, *, takes_model: bool = True) -> None:
        super().__init__(f"rbmlab {command}", description=COMMANDS[command][1], allow_abbrev=False)
        if takes_model:
            self.add_argument("--ckpt_path", required=True, help="a checkpoint, or a run folder")

    def error(self, message: str) -> NoReturn:
        raise RbmlabError(f"{message}. See {self.prog} --help.")


def output_path(text: str) -> Path:
    return Path(text).expanduser() if text.startswith("~/") else Path(text)


def guard_output(output: Path, checkpoint: Path, model: Model, *inputs: str) -> None:
    """Keep an output off the command's inputs, the model, and its training and test rows."""
    paths: list[str | Path] = [checkpoint, *inputs, *model.source_files()]
    with suppress(RbmlabError):  # a damaged metrics.json is no reason not to predict
        tested = read_metrics(checkpoint.with_name(files.METRICS))[1]
        paths += [value for value in tested.values() if isinstance(value, str)]
    files.guard(output, paths)


def open_model(args: Namespace, *inputs: str) -> tuple[Path, Model]:
    """The checkpoint and its model, once any --output is known to be a table that it may write."""
    path = checkpoint_path(args.ckpt_path)
    model = Model.load(path)
    if output := getattr(args, "output", None):
        guard_output(output, path, model, *inputs)
        check_suffix(output)
    return path, model
