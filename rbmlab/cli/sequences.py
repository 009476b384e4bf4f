"""The commands that read a model of a sequence family."""

import logging
from argparse import Namespace
from pathlib import Path

import numpy as np
import pandas as pd

from rbmlab.cli.arguments import ToolParser, add_file_options, file_options, open_model, output_path
from rbmlab.data.reading import file_mark
from rbmlab.errors import counted
from rbmlab.io.cells import Numbers
from rbmlab.io.formats import errors_naming
from rbmlab.io.writers import write_parts
from rbmlab.modalities.sequences.contacts import contacts as ranked_contacts
from rbmlab.modalities.sequences.encoder import alignment_in
from rbmlab.modalities.sequences.mutations import SCORES, read_scan, scored, substitutions
from rbmlab.modalities.sequences.placement import read_wild_type
from rbmlab.modalities.sequences.wild_type import WildType

SHOWN, MOST_COMPARED = 20, 5

log = logging.getLogger("rbmlab")


def _parser(command: str) -> ToolParser:
    parser = ToolParser(command)
    parser.add_argument(
        "--output", type=output_path, help=f"a table; without it the top {SHOWN} are printed"
    )
    parser.add_argument(
        "--input", help="the wild type, aligned or plain; by default the family's first sequence"
    )
    return parser


def _write_or_print(table: pd.DataFrame, args: Namespace, noun: str, rank_by: str) -> None:
    if args.output:
        write_parts([table], args.output, as_read=True)
        log.info(f"Wrote {counted(len(table), noun)} to {args.output}")
    else:
        print(table.nlargest(SHOWN, rank_by).round(3).to_string(index=False, na_rep=""))


def _name(wild: WildType | None) -> None:
    if wild and (numbers := [number for number in wild.numbers if number is not None]):
        log.info(
            f"The wild type is {wild.name!r}: {counted(len(numbers), 'residue')} from "
            f"{numbers[0]} to {numbers[-1]} are modelled."
        )


def contacts(arguments: list[str]) -> None:
    parser = _parser("contacts")
    parser.add_argument("--apart", type=int, default=1, help="the least distance of two sites (1)")
    parser.add_argument("--encoding", help="UTF-8 by default")
    args = parser.parse_args(arguments)
    _, model = open_model(args, *filter(None, [args.input]))
    encoder = alignment_in(model.schema)
    wild = (
        read_wild_type(encoder, Path(args.input), args.encoding)
        if args.input
        else encoder.wild_type
    )
    _name(wild)
    _write_or_print(ranked_contacts(model, args.apart, wild), args, "pair", "score")


def mutations(arguments: list[str]) -> None:
    parser = _parser("mutations")
    parser.add_argument(
        "--mutants", help="a table whose column `mutant` (A24G, A24G:K30R) is to be scored"
    )
    add_file_options(parser)
    args = parser.parse_args(arguments)
    _, model = open_model(args, *filter(None, [args.input, args.mutants]))
    source = Path(args.input) if args.input else None
    wild = read_wild_type(alignment_in(model.schema), source, args.encoding)
    _name(wild)
    if not args.mutants:
        _write_or_print(substitutions(model, wild), args, "mutation", "effect")
        return
    scan = read_scan(args.mutants, file_options(args))
    with errors_naming(args.mutants):
        table = scored(model, wild, scan)
    _write_or_print(table, args, "mutant", "effect")
    _compare_with_measurements(scan, table[SCORES], args.decimal or file_mark(scan))


def _compare_with_measurements(scan: pd.DataFrame, scores: pd.DataFrame, mark: str | None) -> None:
    values = Numbers.of(scan).with_decimal_marks(np.full(scan.shape[1], mark))
    numbers = pd.DataFrame(values.T, scan.index, scan.columns)
    for name in [name for name in numbers if numbers[name].nunique() > 2][:MOST_COMPARED]:
        own, independent = scores.assign(x=numbers[name]).corr("spearman").x[SCORES]
        log.info(
            f"Spearman's correlation with {name!r} is {own:.3f}; "
            f"independent sites have {independent:.3f}."
        )
