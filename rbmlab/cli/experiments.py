"""`sweep` and `reproduce`."""

import logging
from pathlib import Path

from rbmlab.cli.arguments import ToolParser, output_path
from rbmlab.cli.layering import split_arguments
from rbmlab.cli.main import printable
from rbmlab.cli.training import parse, print_config, refuse_if_pretrained
from rbmlab.errors import counted, require
from rbmlab.model import folder as files
from rbmlab.papers import reproduction
from rbmlab.run.fit import Run
from rbmlab.run.trainers import quiet_lightning
from rbmlab.sweeps import ranking
from rbmlab.sweeps.space import Search
from rbmlab.sweeps.sweep import Sweep, stored_settings

SWEEP_HELP = """\
usage: rbmlab sweep --config RECIPE_OR_FILE --sweep.space.KEY VALUES [any flag of fit]

  --sweep.space.KEY   a list, '[0.01,0.1]', or a range, '{low: 0.01, high: 1.0, log: true}';
                      on a grid a range also needs `steps`. KEY is any setting, such as model.lr
  --sweep.method      grid (the default), random or tpe
  --sweep.trials      trials of a random or TPE search (20); give more to extend a sweep
  --sweep.seeds       runs of each trial, whose mean is its score (1)
  --sweep.at_once     trials that TPE proposes together (8)
  --sweep.metric      a metric on validation rows; by default accuracy, r2 or log_likelihood
  --sweep.direction   maximize or minimize; by default as suits the metric
  --trainer.devices   devices that share the trials (1)
  --trainer.default_root_dir   the sweep's folder; given alone, it resumes the sweep there

A config file can hold the same in a section `sweep`, as the recipe sweeps/pendigits does."""

log = logging.getLogger("rbmlab")


@quiet_lightning()
def sweep(arguments: list[str]) -> None:
    if not arguments or {"-h", "--help"} & set(arguments):
        print(SWEEP_HELP)
        return
    args = split_arguments(arguments)
    require(args.ckpt_path is None, "To sweep from a trained model, set finetune.start_from.")
    values = dict(flag.split("=", 1) for flag in args.flags if "=" in flag)
    folder = values.get("--trainer.default_root_dir")
    stored = {} if folder is None else stored_settings(Path(folder).expanduser())
    # A space that is given replaces the stored one, so that a misspelt key can be corrected.
    section = {**stored.pop("sweep", {}), **args.take_section("sweep")}
    cli = parse("sweep", args, stored)
    search, run = Search.of(section), Run(cli.parsed, cli.datamodule)
    refuse_if_pretrained(cli.parsed, [*args.keys, *search.space])
    base = run.config.written()
    if cli.config.print_config:
        print_config(base | {"sweep": section})
        return
    study = Sweep(base, search, run.folder)
    try:
        with study.claimed():
            table = ranking.summarise(study, study.run())
    except KeyboardInterrupt:
        log.info(f"Resume with: rbmlab sweep --trainer.default_root_dir {study.folder}")
        raise
    shown = ["rank", *search.space, study.metric]
    if search.seeds > 1:
        shown.append("deviation")
    best = table[table["error"].isna()][shown].head(10)
    for line in best.to_string(index=False, float_format="{:.4g}".format).splitlines():
        print(printable(line))
    failed = table["error"].dropna()
    if len(failed):
        log.info(
            f"{len(failed):,} of {counted(len(table), 'trial')} failed. The first: {failed.iloc[0]}"
        )
    log.info(
        f"{files.TRIALS} and {files.PLOT} are in {study.folder}. Train the best with:\n"
        f"  rbmlab fit --config {study.folder / files.BEST}"
    )


@quiet_lightning()
def reproduce(arguments: list[str]) -> None:
    parser = ToolParser("reproduce", takes_model=False)
    parser.add_argument(
        "--output",
        type=output_path,
        help="the folder, in which a second call resumes (runs/papers)",
    )
    parser.add_argument(
        "--table",
        nargs="+",
        action="extend",
        metavar="NAME",
        help=f"these alone: {', '.join(reproduction.TABLES)}",
    )
    parser.add_argument(
        "--protocol", choices=reproduction.KINDS, help="of tables 1-12 and filters; by default both"
    )
    parser.add_argument("--quick", action="store_true", help="every step on a few rows")
    parser.add_argument(
        "--trainer.devices", type=int, default=1, metavar="N", help="to share the work"
    )
    parser.add_argument("--trainer.accelerator", default="auto", metavar="NAME", help="cpu or cuda")
    args = parser.parse_args(arguments)
    page = reproduction.reproduce(
        args.output or Path("runs", "papers-quick" if args.quick else "papers"),
        args.table or reproduction.TABLES,
        [args.protocol] if args.protocol else reproduction.KINDS,
        {key: getattr(args, f"trainer.{key}") for key in ("devices", "accelerator")},
        quick=args.quick,
    )
    print(page)
