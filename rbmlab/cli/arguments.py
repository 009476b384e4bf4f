"""The flags of the commands that need no LightningCLI, and the model and output that they name."""

import dataclasses
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from rbmlab.cli.main import COMMANDS
from rbmlab.errors import RbmlabError
from rbmlab.evaluation.metrics_file import read_metrics
from rbmlab.io.examples import FileOptions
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


def boolean(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise ArgumentTypeError("write true or false")
    return text.lower() == "true"


def add_file_options(parser: ToolParser) -> None:
    group = parser.add_argument_group("how to read the file, where it leaves doubt")
    group.add_argument("--separator", help="a character, tab or space")
    group.add_argument("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark")
    group.add_argument("--header", type=boolean, help="true or false")
    group.add_argument("--skip_rows", type=int, help="lines to pass over at the top")
    group.add_argument("--units_row", type=boolean, help="true if units follow the header")
    group.add_argument("--sheet", help="the sheet of a workbook")
    group.add_argument("--quoted", type=boolean, help="false if cells are never quoted")
    group.add_argument("--encoding", help="UTF-8 by default")


def file_options(args: Namespace) -> FileOptions:
    values = {field.name: getattr(args, field.name) for field in dataclasses.fields(FileOptions)}
    options = FileOptions(**{name: value for name, value in values.items() if value is not None})
    options.check_options()
    return options
