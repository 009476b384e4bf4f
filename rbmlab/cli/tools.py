"""The commands that use a trained model."""

import dataclasses
import io
import logging
from argparse import ArgumentTypeError, Namespace
from collections import deque
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from torch import Tensor

from rbmlab.backends.choice import fastest_walk
from rbmlab.cli.arguments import ToolParser, boolean, guard, opened, output_path
from rbmlab.cli.main import has_ranks, leads
from rbmlab.cli.verbatim import flag_value
from rbmlab.config.merging import PlainConfig
from rbmlab.data.rows import Rows
from rbmlab.errors import counted, require
from rbmlab.files import write_bytes
from rbmlab.io.examples import FileOptions
from rbmlab.io.formats import PARQUET
from rbmlab.io.names import listed
from rbmlab.io.writers import check_suffix, has_types, write_parts, write_table
from rbmlab.model import folder as files
from rbmlab.model import imputing, sampling
from rbmlab.model.checkpoint import checkpoint_path
from rbmlab.model.devices import is_one_process, one_device
from rbmlab.model.model import Model
from rbmlab.model.predicting import predictions, scores
from rbmlab.warnings import gathered

log = logging.getLogger("rbmlab")


def _kept(given: Namespace) -> list[Any]:
    return listed(given.keep and flag_value(given.keep, "--keep"))


def _model_and_options(given: Namespace) -> tuple[Model, FileOptions]:
    _, model = opened(given, given.input)
    values = {field.name: getattr(given, field.name) for field in dataclasses.fields(FileOptions)}
    options = FileOptions(**{name: value for name, value in values.items() if value is not None})
    options.check_options()
    return model, options


def _write(tables: Iterator[pd.DataFrame], given: Namespace) -> int:
    """An array has no room for the columns of text that nobody asked for."""
    if given.output.suffix.lower() == ".npy":
        unasked = [*{"name", "strange_columns"} - {*_kept(given)}]
        tables = (table.drop(columns=unasked, errors="ignore") for table in tables)
    return write_parts(tables, given.output)


def _results(trainer: PlainConfig, model: Model, rows: Rows) -> Tensor:
    """On one device directly. Lightning, which is slow to import, is there to start several."""
    device = one_device(trainer)
    if device is None:
        from rbmlab.run.evaluation import predict_rows

        return predict_rows(model, rows, trainer)
    return model.to(device).results_of(rows)


def predict(arguments: list[str]) -> None:
    parser = ToolParser("predict")
    parser.add_files()
    parser.add_keep()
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
    has_ranks.set(not is_one_process(trainer))
    model, options = _model_and_options(given)
    with gathered():
        tables = predictions(model, given.input, options, _kept(given), partial(_results, trainer))
        if not leads():
            return deque(tables, 0).clear()  # it does its share all the same
        count = _write(tables, given)
    log.info(f"Wrote {counted(count, 'row')} to {given.output}")


def score(arguments: list[str]) -> None:
    parser = ToolParser("score")
    parser.add_files()
    parser.add_keep()
    given = parser.parse_args(arguments)
    model, options = _model_and_options(given)
    with gathered():
        count = _write(scores(model, given.input, options, _kept(given)), given)
    log.info(f"Wrote {counted(count, 'row')} to {given.output}")


def _condition(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise ArgumentTypeError(f"write COLUMN=VALUE, not {text!r}")
    return name, value


def sample(arguments: list[str]) -> None:
    parser = ToolParser("sample")
    parser.add_argument(
        "--output", type=output_path, help=".png, .fasta or a table; by default in the run folder"
    )
    parser.add_argument("--count", type=int, default=100, help="rows to draw (100)")
    parser.add_argument(
        "--given",
        type=_condition,
        nargs="+",
        action="extend",
        default=[],
        metavar="COLUMN=VALUE",
        help="what every row is to have; for sequences, SITE=LETTERS",
    )
    parser.add_argument("--label", help="the class to draw")
    parser.add_argument("--labelled", type=boolean, help="true to write each row's class too")
    parser.add_argument(
        "--steps", type=int, help="Gibbs steps for each row (100 to 2000, by the sampler)"
    )
    parser.add_argument(
        "--length", type=int, help="draws in a bag of words; by default as in training"
    )
    parser.add_argument("--seed", type=int, default=0, help="another seed gives other rows (0)")
    given = parser.parse_args(arguments)
    path = checkpoint_path(given.ckpt_path)
    model = Model.load(path)
    encoder = model.schema.encoder
    suffix = ".png" if encoder.picture_shape else (*encoder.sample_suffixes, ".csv")[0]
    output = given.output or path.with_name(f"samples{suffix}")
    as_picture, in_own_format = (
        output.suffix == ".png",
        output.suffix.lower() in encoder.sample_suffixes,
    )
    require(
        encoder.picture_shape or not as_picture,
        "This model's rows are not images. Write them to a .csv file.",
    )
    guard(output, path, model)
    if not (as_picture or in_own_format):
        check_suffix(output)
    settings = {
        name: getattr(given, name) for name in ("label", "labelled", "steps", "length", "seed")
    }
    require(len(columns := dict(given.given)) == len(given.given), "A column is given twice.")
    settings["walk"] = fastest_walk("Sampling")
    rows, labels = sampling.draw(model, given.count, given=columns, mean=as_picture, **settings)
    if as_picture:
        buffer = io.BytesIO()
        encoder.picture(rows).save(buffer, "png")
        write_bytes(output, buffer.getvalue())
    elif in_own_format:
        encoder.write_samples(rows, output)
    else:
        table = sampling.as_table(model, rows, labels)
        write_table(model.schema.encoder.typed(table) if has_types(output) else table, output)
    log.info(f"Wrote {counted(given.count, 'sample')} to {output}")


def impute(arguments: list[str]) -> None:
    parser = ToolParser("impute")
    parser.add_files()
    parser.add_argument(
        "--steps", type=int, help="Gibbs steps for each row (500, or up to 4000 for few rows)"
    )
    parser.add_argument("--draw", action="store_true", help="fill with a draw, not with the mean")
    parser.add_argument("--seed", type=int, default=0, help="another seed gives other draws (0)")
    given = parser.parse_args(arguments)
    model, options = _model_and_options(given)
    settings, counts = {"steps": given.steps, "mean": not given.draw, "seed": given.seed}, []
    settings["keeps_index"] = given.output.suffix.lower() in PARQUET

    def tables() -> Iterator[pd.DataFrame]:
        for table, count in imputing.impute_source(model, given.input, options, **settings):
            counts.append(count)
            yield table

    with gathered():
        write_parts(tables(), given.output, as_read=True)
    log.info(f"Filled {counted(sum(counts), 'cell')}, and wrote {given.output}")


def _is_page(path: Path) -> bool:
    with path.open("rb") as file:
        return b"<!doctype html>".startswith(file.read(100).strip()[:15])


def report(arguments: list[str]) -> None:
    from rbmlab.report.page import write_report

    parser = ToolParser("report", takes_model=False)
    parser.add_argument("runs", nargs="+", metavar="RUN", help="run folders, or checkpoints")
    parser.add_argument("--output", type=output_path, help="by default in the first run's folder")
    parser.add_argument(
        "--show_rows", action="store_true", help="show real rows, and quote documents"
    )
    given = parser.parse_args(arguments)
    paths = [checkpoint_path(run) for run in given.runs]
    name = files.REPORT if len(paths) == 1 else "comparison.html"
    output = given.output or paths[0].with_name(name)
    for path in paths:
        guard(output, path, Model.load(path))
    require(
        output.suffix.lower() in (".html", ".htm") or not output.is_file() or _is_page(output),
        f"{output} would overwrite a file that is no report. Give the page a name ending in .html.",
    )
    write_report(paths, output, show_rows=given.show_rows)
    print(output)
