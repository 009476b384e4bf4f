"""The commands that use a trained model."""

import dataclasses
import io
import logging
from argparse import ArgumentTypeError, Namespace
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from torch import Tensor

from rbmlab.backends.choice import fastest_chains
from rbmlab.cli.arguments import (
    ToolParser,
    add_file_options,
    boolean,
    file_options,
    guard_output,
    open_model,
    output_path,
)
from rbmlab.cli.main import is_distributed, is_rank_zero
from rbmlab.cli.verbatim import flag_value
from rbmlab.config.merging import PlainConfig
from rbmlab.data.rows import Rows
from rbmlab.errors import counted, require
from rbmlab.files import write_bytes
from rbmlab.io import parquet
from rbmlab.io.examples import Expected, FileOptions, set_facts
from rbmlab.io.formats import errors_naming, read_source
from rbmlab.io.names import as_list
from rbmlab.io.writers import check_suffix, has_types, write_parts
from rbmlab.model import folder as files
from rbmlab.model import imputing, sampling
from rbmlab.model.cells import MEAN, VALUE
from rbmlab.model.checkpoint import checkpoint_path
from rbmlab.model.devices import is_one_process, on_cpu_if_small, one_device
from rbmlab.model.model import Model
from rbmlab.model.predicting import predictions, scores
from rbmlab.warnings import gathered

USUAL_COUNT = 100

log = logging.getLogger("rbmlab")


def _file_parser(command: str, *, keeps_columns: bool) -> ToolParser:
    """For a command that reads one table and writes another."""
    parser = ToolParser(command)
    parser.add_argument("--input", required=True, help="the rows, in any format that fit reads")
    parser.add_argument(
        "--output", required=True, type=output_path, help=".csv, .tsv, .parquet, .jsonl or .npy"
    )
    add_file_options(parser)
    if keeps_columns:
        parser.add_argument("--keep", help="columns to copy into the output, such as [id,name]")
    return parser


def _kept(args: Namespace) -> list[Any]:
    return as_list(args.keep and flag_value(args.keep, "--keep"))


def _model_and_options(args: Namespace) -> tuple[Model, FileOptions]:
    _, model = open_model(args, args.input)
    return model, file_options(args)


def _write(tables: Iterator[pd.DataFrame], args: Namespace) -> int:
    if args.output.suffix.lower() == ".npy":  # an array has no room for text
        text_columns = [*{"name", "strange_columns"} - {*_kept(args)}]
        tables = (table.drop(columns=text_columns, errors="ignore") for table in tables)
    return write_parts(tables, args.output)


def _results(trainer: PlainConfig, model: Model, rows: Rows) -> Tensor:
    """On one device directly. Lightning, which is slow to import, is there to start several."""
    device = one_device(on_cpu_if_small(trainer, model.machine, min(len(rows), 100)))
    if device is None:
        from rbmlab.run.evaluation import predict_rows

        return predict_rows(model, rows, trainer)
    return model.to(device).results_of(rows)


def predict(arguments: list[str]) -> None:
    parser = _file_parser("predict", keeps_columns=True)
    types = {"accelerator": str, "devices": int, "num_nodes": int, "strategy": str}
    for name, kind in types.items():
        parser.add_argument(f"--trainer.{name}", type=kind, metavar=name.upper(), help="as for fit")
    args = parser.parse_args(arguments)
    flags = {name: getattr(args, f"trainer.{name}") for name in types}
    trainer = {name: value for name, value in flags.items() if value is not None}
    is_distributed.set(not is_one_process(trainer))
    model, options = _model_and_options(args)
    with gathered():
        tables = predictions(model, args.input, options, _kept(args), partial(_results, trainer))
        if not is_rank_zero():
            for _ in tables:  # every rank computes its share, and the first writes
                pass
            return
        count = _write(tables, args)
    log.info(f"Wrote {counted(count, 'row')} to {args.output}")


def score(arguments: list[str]) -> None:
    parser = _file_parser("score", keeps_columns=True)
    args = parser.parse_args(arguments)
    model, options = _model_and_options(args)
    with gathered():
        count = _write(scores(model, args.input, options, _kept(args)), args)
    log.info(f"Wrote {counted(count, 'row')} to {args.output}")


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
    parser.add_argument("--count", type=int, help=f"rows to draw ({USUAL_COUNT})")
    parser.add_argument(
        "--given",
        type=_condition,
        nargs="+",
        action="extend",
        default=[],
        metavar="COLUMN=VALUE",
        help="what every row is to have, as in sex=F age=30..40; for sequences, SITE=LETTERS",
    )
    parser.add_argument("--given_rows", help="a table of such conditions, with one for each sample")
    parser.add_argument("--label", help="the class to draw")
    parser.add_argument("--labelled", type=boolean, help="true to write each row's class too")
    parser.add_argument(
        "--steps", type=int, help="Gibbs steps for each row (by default as the model's chains need)"
    )
    parser.add_argument(
        "--length", type=int, help="draws in a bag of words; by default as in training"
    )
    parser.add_argument("--seed", type=int, default=0, help="another seed gives other rows (0)")
    add_file_options(parser)
    args = parser.parse_args(arguments)
    path = checkpoint_path(args.ckpt_path)
    model = Model.load(path)
    encoder = model.schema.encoder
    suffix = ".png" if encoder.picture_shape else (*encoder.sample_suffixes, ".csv")[0]
    output = args.output or path.with_name(f"samples{suffix}")
    as_picture = output.suffix.lower() == ".png"
    in_native_format = output.suffix.lower() in encoder.sample_suffixes
    require(
        encoder.picture_shape or not as_picture,
        "This model's rows are not images. Write them to a .csv file.",
    )
    guard_output(output, path, model, *filter(None, [args.given_rows]))
    if not (as_picture or in_native_format):
        check_suffix(output)
    conditions = dict(args.given)
    require(len(conditions) == len(args.given), "A column is given twice.")
    given_rows = args.given_rows and _read_conditions(model, args.given_rows, file_options(args))
    count = USUAL_COUNT if args.count is None and not args.given_rows else args.count
    parts = sampling.draw_parts(
        model,
        count,
        given=conditions,
        given_rows=given_rows,
        label=args.label,
        labelled=args.labelled,
        steps=args.steps,
        length=args.length,
        mean=as_picture,
        seed=args.seed,
        run_chains=fastest_chains("Sampling"),
    )
    if as_picture:
        buffer = io.BytesIO()
        encoder.picture(next(parts).rows).save(buffer, "png")
        write_bytes(output, buffer.getvalue())
    elif in_native_format:
        encoder.write_samples(next(parts).rows, output)
    else:
        tables = (sampling.as_table(model, *part) for part in parts)
        with gathered():
            count = write_parts(map(encoder.typed, tables) if has_types(output) else tables, output)
    log.info(f"Wrote {counted(count, 'sample')} to {output}")


def _read_conditions(model: Model, path: str, options: FileOptions) -> pd.DataFrame:
    """The file has a header, and any of the model's columns."""
    options = dataclasses.replace(options, header=True)
    with errors_naming(path, "--"):
        rows = read_source(path, options, Expected(names=model.schema.input_names or [])).inputs
        require(isinstance(rows, pd.DataFrame), "The conditions must be a table with a header.")
    set_facts(rows, decimal=options.decimal)
    return rows


def impute(arguments: list[str]) -> None:
    parser = _file_parser("impute", keeps_columns=False)
    parser.add_argument(
        "--steps", type=int, help="Gibbs steps for each row, if they fill it (500 to 4000)"
    )
    parser.add_argument(
        "--fill",
        choices=[VALUE, MEAN],
        default=VALUE,
        help="value, for one that the column can take (the default); or mean, unrounded",
    )
    parser.add_argument("--draw", action="store_true", help="fill with a random draw instead")
    parser.add_argument("--seed", type=int, default=0, help="another seed gives other draws (0)")
    args = parser.parse_args(arguments)
    model, options = _model_and_options(args)
    counts = []

    def tables() -> Iterator[pd.DataFrame]:
        for table, count in imputing.impute_source(
            model,
            args.input,
            options,
            steps=args.steps,
            fill=imputing.fill_of(args.fill, draw=args.draw),
            seed=args.seed,
            keeps_index=args.output.suffix.lower() in parquet.SUFFIXES,
        ):
            counts.append(count)
            yield table

    with gathered():
        write_parts(tables(), args.output, as_read=True)
    log.info(f"Filled {counted(sum(counts), 'cell')}, and wrote {args.output}")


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
    args = parser.parse_args(arguments)
    paths = [checkpoint_path(run) for run in args.runs]
    name = files.REPORT if len(paths) == 1 else "comparison.html"
    output = args.output or paths[0].with_name(name)
    for path in paths:
        guard_output(output, path, Model.load(path))
    require(
        output.suffix.lower() in (".html", ".htm") or not output.is_file() or _is_page(output),
        f"{output} would overwrite a file that is no report. Give the page a name ending in .html.",
    )
    write_report(paths, output, show_rows=args.show_rows)
    print(output)
