"""The commands that read a model of a sequence family."""

import logging
from argparse import Namespace
from pathlib import Path

import pandas as pd

from rbmlab.cli.arguments import ToolParser, open_model, output_path
from rbmlab.errors import counted
from rbmlab.io.writers import write_table
from rbmlab.modalities.sequences import families

SHOWN = 20

log = logging.getLogger("rbmlab")


def _parser(command: str) -> ToolParser:
    parser = ToolParser(command)
    parser.add_argument(
        "--output", type=output_path, help=f"a table; without it the top {SHOWN} are printed"
    )
    return parser


def _write_or_print(table: pd.DataFrame, args: Namespace, noun: str) -> None:
    """The last column ranks the rows."""
    if args.output:
        write_table(table, args.output)
        log.info(f"Wrote {counted(len(table), noun)} to {args.output}")
    else:
        print(table.nlargest(SHOWN, table.columns[-1]).round(3).to_string(index=False))


def contacts(arguments: list[str]) -> None:
    parser = _parser("contacts")
    parser.add_argument("--apart", type=int, default=1, help="the least distance of two sites (1)")
    args = parser.parse_args(arguments)
    _, model = open_model(args)
    _write_or_print(families.contacts(model, args.apart), args, "pair")


def mutations(arguments: list[str]) -> None:
    parser = _parser("mutations")
    parser.add_argument("--input", required=True, help="the wild type, aligned to the family")
    parser.add_argument("--encoding", help="UTF-8 by default")
    args = parser.parse_args(arguments)
    _, model = open_model(args, args.input)
    wild_type = families.alignment_encoder_of(model).read(Path(args.input), args.encoding)
    _write_or_print(families.mutations(model, wild_type), args, "mutation")
