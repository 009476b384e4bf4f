"""`import` and `export`."""

import logging

from rbmlab.cli.arguments import ToolParser, guard_output, output_path
from rbmlab.errors import require
from rbmlab.exchange import FORMATS, export_model, import_model
from rbmlab.model import folder as files
from rbmlab.model.architecture import sizes_of
from rbmlab.model.checkpoint import checkpoint_path
from rbmlab.model.model import Model

log = logging.getLogger("rbmlab")


def import_(arguments: list[str]) -> None:
    parser = ToolParser("import", takes_model=False)
    parser.add_argument("file", help="a model of rbms (.h5), dimod (COO or JSON) or adabmDCA")
    parser.add_argument("--output", required=True, type=output_path, help="a new .ckpt file")
    parser.add_argument(
        "--alphabet", help="for numbered states: protein, rna, dna, or their letters in order"
    )
    args = parser.parse_args(arguments)
    require(args.output.suffix == ".ckpt", f"The name {args.output} must end in .ckpt.")
    files.guard(args.output, [args.file])
    model = import_model(args.file, alphabet=args.alphabet)
    model.save(args.output)
    [block], (_, *hidden) = model.plan[0]["visible"].values(), sizes_of(model.plan)
    visible = f"{block['size']:,} {block['units']['class_path']} units"
    log.info(f"Saved {args.output}, with {visible} and {sum(hidden):,} hidden ones")


def export(arguments: list[str]) -> None:
    parser = ToolParser("export")
    parser.add_argument(
        "--format",
        required=True,
        choices=FORMATS,
        help="rbms (HDF5), ising (dimod's COO text, or its JSON for .json) or potts (adabmDCA)",
    )
    parser.add_argument("--output", required=True, type=output_path, help="the file to write")
    args = parser.parse_args(arguments)
    path = checkpoint_path(args.ckpt_path)
    model = Model.load(path)
    guard_output(args.output, path, model)
    export_model(model, args.output, args.format)
    log.info(f"Wrote {args.output}")
