"""The commands that use a trained model."""

import dataclasses
import io
import logging
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path
from typing import NoReturn

from rbmlab.cli.main import COMMANDS, leads
from rbmlab.data.readers.options import FileOptions
from rbmlab.data.writers import check_suffix, write_table
from rbmlab.errors import RbmlabError, require
from rbmlab.files import write_bytes
from rbmlab.inference import sampling, searching
from rbmlab.inference.imputing import impute_source
from rbmlab.inference.predicting import predictions
from rbmlab.training import folder as files
from rbmlab.training.checkpoint import checkpoint_path
from rbmlab.training.model import Model

log = logging.getLogger("rbmlab")


class ToolParser(ArgumentParser):
    def __init__(self, command: str, *, takes_model: bool = True) -> None:
        super().__init__(f"rbmlab {command}", description=COMMANDS[command][1], allow_abbrev=False)
        if takes_model:
            self.add_argument("--ckpt_path", required=True, help="a checkpoint, or a run folder")

    def error(self, message: str) -> NoReturn:
        raise RbmlabError(f"{message}. See {self.prog} --help.")

    def add_files(self) -> None:
        self.add_argument("--input", required=True, help="the rows, in any format that fit reads")
        self.add_argument(
            "--output", required=True, type=Path, help=".csv, .tsv, .parquet, .jsonl or .npy"
        )
        group = self.add_argument_group("how to read a text file, where the file leaves doubt")
        group.add_argument("--separator", help="a character, tab or space")
        group.add_argument("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark")
        group.add_argument("--header", type=_boolean, help="true or false")
        group.add_argument("--skip_rows", type=int, help="lines to pass over at the top")
        group.add_argument("--quoted", type=_boolean, help="false if cells are never quoted")
        group.add_argument("--encoding", help="UTF-8 by default")


def _boolean(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise ArgumentTypeError("write true or false")
    return text.lower() == "true"


def _check_output(output: Path, model: Model, *inputs: str) -> None:
    """Refuse to write over the command's inputs or the model's own data."""
    data = model.config["data"]["init_args"]
    for path in filter(None, [*inputs, data.get("path"), data.get("test_path")]):
        require(output.resolve() != Path(path).resolve(), f"--output would overwrite {path}.")


def _model_and_options(given: Namespace) -> tuple[Model, FileOptions]:
    model = Model.load(given.ckpt_path)
    _check_output(given.output, model, given.input, given.ckpt_path)
    check_suffix(given.output)
    values = {field.name: getattr(given, field.name) for field in dataclasses.fields(FileOptions)}
    options = FileOptions(**{name: value for name, value in values.items() if value is not None})
    options.check_options()
    return model, options


def printable(text: object) -> str:
    """Users' text without the control characters that would steer a terminal."""
    return "".join(character if character.isprintable() else " " for character in str(text))


def predict(arguments: list[str]) -> None:
    parser = ToolParser("predict")
    parser.add_files()
    for name, kind in [
        ("accelerator", str),
        ("devices", int),
        ("num_nodes", int),
        ("strategy", str),
    ]:
        parser.add_argument(f"--trainer.{name}", type=kind, metavar=name.upper(), help="as for fit")
    given = parser.parse_args(arguments)
    flags = {key: value for key, value in vars(given).items() if value is not None}
    trainer = {k.removeprefix("trainer."): v for k, v in flags.items() if k.startswith("trainer.")}
    model, options = _model_and_options(given)
    table = predictions(model, given.input, options, trainer)
    if leads():
        write_table(table, given.output)
        log.info(f"Wrote {len(table):,} rows to {given.output}")


def sample(arguments: list[str]) -> None:
    parser = ToolParser("sample")
    parser.add_argument("--output", type=Path, help=".png or a table; by default in the run folder")
    parser.add_argument("--count", type=int, default=100, help="rows to draw (100)")
    parser.add_argument("--label", help="the class to draw, for a model with a label block")
    parser.add_argument("--steps", type=int, default=2000, help="Gibbs steps for each row (2000)")
    parser.add_argument(
        "--length", type=int, help="draws in a bag of words; by default as in training"
    )
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args(arguments)
    path = checkpoint_path(given.ckpt_path)
    model = Model.load(path)
    shape = sampling.image_shape(model)
    output = given.output or path.with_name("samples.png" if shape else "samples.csv")
    as_picture = output.suffix == ".png"
    require(shape or not as_picture, "This model's rows are not images. Write them to a .csv file.")
    _check_output(output, model, str(path))
    if not as_picture:
        check_suffix(output)
    settings = {name: getattr(given, name) for name in ("label", "steps", "length", "seed")}
    rows = sampling.draw(model, given.count, mean=as_picture, **settings)
    if as_picture:
        buffer = io.BytesIO()
        sampling.picture(model, rows).save(buffer, "png")
        write_bytes(output, buffer.getvalue())
    else:
        write_table(sampling.as_table(model, rows), output)
    log.info(f"Wrote {given.count:,} samples to {output}")


def impute(arguments: list[str]) -> None:
    parser = ToolParser("impute")
    parser.add_files()
    parser.add_argument("--steps", type=int, default=500, help="Gibbs steps for each row (500)")
    parser.add_argument("--draw", action="store_true", help="fill with a draw, not with the mean")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args(arguments)
    model, options = _model_and_options(given)
    table, count = impute_source(
        model, given.input, options, steps=given.steps, mean=not given.draw, seed=given.seed
    )
    form = table.attrs
    write_table(
        table, given.output, separator=form.get("separator"), header=form.get("header", True)
    )
    log.info(f"Filled {count:,} cells, and wrote {given.output}")


def topics(arguments: list[str]) -> None:
    parser = ToolParser("topics")
    parser.add_argument("--words", type=int, default=10, help="words for each unit (10)")
    given = parser.parse_args(arguments)
    for unit, words in enumerate(searching.topics(Model.load(given.ckpt_path), given.words)):
        print(f"{unit:>4}  {printable(' '.join(words))}")


def retrieve(arguments: list[str]) -> None:
    parser = ToolParser("retrieve")
    parser.add_argument("text", help="the query")
    parser.add_argument("--count", type=int, default=10, help="documents to print (10)")
    given = parser.parse_args(arguments)
    path = checkpoint_path(given.ckpt_path)
    for match in searching.nearest(
        Model.load(path), path.with_name(files.DOCUMENTS), given.text, given.count
    ):
        label = "" if match.label is None else f"  {printable(match.label)}"
        print(f"{match.score:.3f}  document {match.number}{label}")
        if match.snippet:
            print(f"       {printable(match.snippet)}")


def report(arguments: list[str]) -> None:
    from rbmlab.report.page import write_report

    parser = ToolParser("report", takes_model=False)
    parser.add_argument("runs", nargs="+", metavar="RUN", help="run folders, or checkpoints")
    parser.add_argument("--output", type=Path, help="by default in the first run's folder")
    given = parser.parse_args(arguments)
    paths = [checkpoint_path(run) for run in given.runs]
    name = files.REPORT if len(paths) == 1 else "comparison.html"
    output = given.output or paths[0].with_name(name)
    write_report(paths, output)
    print(output)
