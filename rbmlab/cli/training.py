"""`fit`, `validate` and `test`."""

import logging
import sys
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from rbmlab import registry
from rbmlab.cli.layering import Arguments, split_arguments
from rbmlab.cli.main import COMMANDS, is_distributed, is_rank_zero, printable
from rbmlab.cli.parser import Parser
from rbmlab.cli.trust import without_imports
from rbmlab.config.changes import Until
from rbmlab.config.config import Config
from rbmlab.config.merging import PlainConfig
from rbmlab.config.recipes import read_config
from rbmlab.config.yaml import dump_yaml
from rbmlab.errors import RbmlabError, require
from rbmlab.evaluation.measuring import rows_to_measure
from rbmlab.evaluation.metrics_file import describe_test_rows, write_metrics
from rbmlab.migrations.recipes import RELEASED_RECIPES
from rbmlab.model import folder as files
from rbmlab.model.checkpoint import Checkpoint, checkpoint_path, read_checkpoint
from rbmlab.model.devices import is_one_process
from rbmlab.model.model import Model
from rbmlab.run.auto_resume import asks_for_the_last
from rbmlab.run.evaluation import measured
from rbmlab.run.fit import Run
from rbmlab.run.trainers import quiet_lightning

log = logging.getLogger("rbmlab")


def parse(command: str, args: Arguments, *bases: PlainConfig) -> Parser:
    config = args.merged_config(*bases)
    require(
        "data" in config or "data.path" not in args.keys,
        "For your own data, begin with --config table/classifier, table/regressor, table/rbm, "
        "table/synthetic, binary/density, text/topics or sequences/potts.",
    )
    cli = Parser(command, COMMANDS[command][1], config, args.flags)
    is_distributed.set(not is_one_process(cli.parsed.trainer))
    return cli


def refuse_if_pretrained(config: Config, keys: Iterable[str]) -> None:
    """Refuse keys that a model to start from has fixed: its layers and their preprocessing."""

    def is_fixed(key: str) -> bool:
        passed = Until.STAGE_END if key.startswith("model") else Until.WEIGHTS
        return key.startswith(("model", "data.")) and config.until(key) <= passed

    if config.finetune and config.finetune.start_from:
        late = [key for key in keys if is_fixed(key.replace(".init_args", "").removesuffix("+"))]
        require(
            not late, f"{', '.join(late)} cannot take effect: the layers are already pretrained."
        )


def print_config(config: PlainConfig) -> None:
    """A config must be UTF-8, so output in any other encoding is kept to ASCII."""
    is_utf8 = (sys.stdout.encoding or "utf-8").lower() == "utf-8"
    print(dump_yaml(config, escaped=not is_utf8), end="")


@quiet_lightning()
def fit(arguments: list[str]) -> None:
    args, bases, resumed = split_arguments(arguments), [], None
    if args.take_section("sweep"):
        require(
            not any(key.startswith("sweep") for key in args.keys),
            "The flags --sweep... are for the command `rbmlab sweep`.",
        )
        log.info("This is one run. To search the config's section `sweep`, use `rbmlab sweep`.")
    if asks_for_the_last(args.ckpt_path):
        resumed = args.ckpt_path
    elif args.ckpt_path is not None:
        path = checkpoint_path(args.ckpt_path, (files.LAST, files.MODEL))
        checkpoint = read_checkpoint(path)
        stored = checkpoint["config"]
        # The data's arguments are checked here, before the parser meets them.
        bases = [stored | {"data": registry.full_spec("datamodules", stored["data"])}]
        if "progress" in checkpoint:
            resumed = str(path)
            bases.append(
                without_imports(_hardware_beside(path), args, path.with_name(files.CONFIG))
            )
        else:
            section = "model" if _trains_further(checkpoint, args) else "finetune"
            bases.append({"model": {"start_from": None}})  # that of its own run
            bases.append({section: {"start_from": str(path.absolute())}})
        if checkpoint["origin"].get("automatic_precision"):
            for base in bases:  # it was chosen for another machine, perhaps
                base.get("trainer", {}).pop("precision", None)
    cli = parse("fit", args, *bases)
    if defaults := checkpoint["origin"].get("defaults") if bases else _stored_defaults(cli.parsed):
        args = split_arguments(arguments, RELEASED_RECIPES)
        args.take_section("sweep")
        cli = parse("fit", args, *bases or [defaults])
    if resumed is None:
        refuse_if_pretrained(cli.parsed, args.keys)
    run = Run(cli.parsed, cli.datamodule)
    if cli.config.print_config:
        print_config(run.config.written())
        return
    run.fit(resumed, needs_folder=True)


def _trains_further(checkpoint: Checkpoint, args: Arguments) -> bool:
    """A finished model is fine-tuned, unless nothing asks for that and its pretraining is meant."""
    sections = {key.partition(".")[0] for key in args.keys}
    has_label = any(key.replace(".init_args", "") == "data.label" for key in args.keys)
    if checkpoint["config"]["finetune"] or args.merged_config().get("finetune") or has_label:
        return False
    config = Config.parse(checkpoint["config"])
    keys = [key.replace(".init_args", "") for key in args.keys if key.startswith("model.")]
    is_meant = checkpoint["origin"].get("imported") or any(
        Until.WEIGHTS < config.until(key) < Until.ALWAYS for key in keys
    )
    return bool(is_meant) and "finetune" not in sections


def _stored_defaults(config: Config) -> PlainConfig:
    """The defaults that have changed since the run in the folder began, as they were then."""
    folder = config.trainer.get("default_root_dir")
    path = None if folder is None else Path(folder, files.LAST).expanduser()
    if path is None or not path.is_file():
        return {}
    with suppress(RbmlabError):  # whoever needs the file says what is wrong with it
        defaults = read_checkpoint(path)["origin"].get("defaults", {})
        return {key: defaults[key] for key in defaults if key == "model" or config.finetune}
    return {}


def _hardware_beside(checkpoint: Path) -> PlainConfig:
    """The trainer's settings in the run's config.yaml, since checkpoints hold no devices."""
    path = checkpoint.with_name(files.CONFIG)
    config = read_config(path) if path.is_file() else {}
    for key in ("trainer", "finetune"):
        require(isinstance(config.get(key) or {}, dict), f"`{key}` in {path} must hold settings.")
    kept = {key: config[key] for key in ("trainer", "save_every") if config.get(key) is not None}
    if trainer := (config.get("finetune") or {}).get("trainer"):
        kept["finetune"] = {"trainer": trainer}
    return kept


@quiet_lightning()
def _measure(command: str, arguments: list[str]) -> None:
    args = split_arguments(arguments)
    if args.ckpt_path is None:
        parse(command, args)  # answers --help
    require(args.ckpt_path, f"Name the model: rbmlab {command} --ckpt_path RUN/model.ckpt")
    path = checkpoint_path(args.ckpt_path or "")
    model = Model.load(path)
    stored = model.config.with_full_data()
    if path.name == files.LAST and is_rank_zero():
        log.info(f"Measuring {path}: the run as last saved, which may be unfinished.")
    cli = parse(command, args, stored.plain() | {"trainer": {}})
    data, config, trainer = cli.datamodule, cli.parsed, dict(cli.parsed.trainer)
    allowed = stored.free_in_test + ([] if data.has_training_rows else ["data.label"])
    changed = [key for key in stored.late_changes(config, Until.STAGE_END) if " of " not in key]
    late = [key for key in changed if ".".join(key.split(".")[:2]) not in allowed]
    require(
        not late,
        f"{', '.join(late)} cannot change after training. `{command}` takes: {', '.join(allowed)}.",
    )
    model.config, model.schema.binarize = replace(config, trainer=stored.trainer), data.binarize

    root = trainer.pop("default_root_dir", None)
    output = Path(root or path.parent).expanduser() / files.METRICS
    if command == "test":
        in_run = output.parent.resolve() == path.parent.resolve()
        files.guard(
            output, [path, *data.source_files()], writable=files.METRICS if in_run else None
        )
    rows = rows_to_measure(model, data, "test" if command == "test" else "val")
    metrics = measured(model, data, rows, trainer)
    if not is_rank_zero():
        return
    description = describe_test_rows(rows, model.schema)
    if command == "test":  # first, since whoever reads the figures may stop
        write_metrics(
            output, metrics, description, config.data["init_args"], stored.data["init_args"]
        )
    for name, value in metrics.items():
        print(f"{printable(name):<{max(31, *map(len, metrics))}} {value:>10.4f}")
    if command == "test":
        print(printable(f"These figures are of {description}."))
    if data.binarize is not None:
        how = "sampling" if data.binarize == "sample" else "a threshold"
        print(f"The rows were made binary by {how}, as data.binarize asks.")
    if config.model.likelihood and (note := model.machine.about_likelihood):
        print(note)


validate = partial(_measure, "validate")
test = partial(_measure, "test")
