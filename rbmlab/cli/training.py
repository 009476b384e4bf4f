"""`fit`, `validate` and `test`."""

import logging
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from rbmlab import registry
from rbmlab.cli.layering import Arguments, take_apart
from rbmlab.cli.main import COMMANDS, has_ranks, leads, printable
from rbmlab.cli.parser import Parser
from rbmlab.config.changes import Until
from rbmlab.config.config import Config
from rbmlab.config.merging import PlainConfig
from rbmlab.config.recipes import dump_config, read_config
from rbmlab.errors import RbmlabError, require
from rbmlab.evaluation.measuring import rows_to_measure
from rbmlab.evaluation.metrics_file import describe_test_rows, write_metrics
from rbmlab.model import folder as files
from rbmlab.model.checkpoint import checkpoint_path, read_checkpoint
from rbmlab.model.devices import is_one_process
from rbmlab.model.model import Model
from rbmlab.run.auto_resume import asks_for_the_last
from rbmlab.run.evaluation import measured
from rbmlab.run.fit import Run
from rbmlab.run.trainers import quiet_lightning

log = logging.getLogger("rbmlab")


def _completed(config: PlainConfig) -> PlainConfig:
    """A checkpoint's config with its data's arguments checked, before the parser meets them."""
    return config | {"data": registry.full_spec("datamodules", config["data"])}


def parse(command: str, given: Arguments, *bases: PlainConfig) -> Parser:
    config = given.over(*bases)
    require(
        "data" in config or "data.path" not in given.keys,
        "For your own data, begin with --config table/classifier, table/regressor, table/rbm, "
        "table/synthetic, text/topics or sequences/protein.",
    )
    cli = Parser(command, COMMANDS[command][1], config, given.flags)
    has_ranks.set(not is_one_process(cli.parsed.trainer))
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


@quiet_lightning()
def fit(arguments: list[str]) -> None:
    given, bases, resumed = take_apart(arguments), [], None
    if given.take_section("sweep"):
        require(
            not any(key.startswith("sweep") for key in given.keys),
            "The flags --sweep... are for the command `rbmlab sweep`.",
        )
        log.info("This is one run. To search the config's section `sweep`, use `rbmlab sweep`.")
    if asks_for_the_last(given.ckpt_path):
        resumed = given.ckpt_path
    elif given.ckpt_path is not None:
        path = checkpoint_path(given.ckpt_path, (files.LAST, files.MODEL))
        checkpoint = read_checkpoint(path)
        bases = [_completed(checkpoint["config"])]
        if "progress" in checkpoint:
            resumed = str(path)
            bases.append(_hardware_beside(path))
        else:
            bases.append({"finetune": {"start_from": str(path.absolute())}})
        if checkpoint["origin"].get("automatic_precision"):
            for base in bases:  # it was chosen for another machine, perhaps
                base.get("trainer", {}).pop("precision", None)
    cli = parse("fit", given, *bases)
    if not bases and (begun := _stored_defaults(cli.parsed)):
        cli = parse("fit", given, begun)
    if resumed is None:
        refuse_if_pretrained(cli.parsed, given.keys)
    run = Run(cli.parsed, cli.datamodule)
    if cli.config.print_config:
        print(dump_config(run.config.written()), end="")
        return
    run.fit(resumed, needs_folder=True)


def _stored_defaults(config: Config) -> PlainConfig:
    """Any that were others when the run in the folder began."""
    folder = config.trainer.get("default_root_dir")
    if folder is None or not (path := Path(folder, files.LAST).expanduser()).is_file():
        return {}
    with suppress(RbmlabError):  # whoever needs the file says what is wrong with it
        defaults = read_checkpoint(path)["origin"].get("defaults", {})
        return {key: own for key, own in defaults.items() if key == "model" or config.finetune}
    return {}


def _hardware_beside(checkpoint: Path) -> PlainConfig:
    """The trainer's settings in the run's config.yaml, since checkpoints hold no devices."""
    path = checkpoint.with_name(files.CONFIG)
    config = read_config(path) if path.is_file() else {}
    for key in ("trainer", "finetune"):
        require(isinstance(config.get(key) or {}, dict), f"`{key}` in {path} must hold settings.")
    kept: PlainConfig = {
        k: config[k] for k in ("trainer", "save_every") if config.get(k) is not None
    }
    if own := (config.get("finetune") or {}).get("trainer"):
        kept["finetune"] = {"trainer": own}
    return kept


def validate(arguments: list[str]) -> None:
    _measure("validate", arguments)


def test(arguments: list[str]) -> None:
    _measure("test", arguments)


@quiet_lightning()
def _measure(command: str, arguments: list[str]) -> None:
    given = take_apart(arguments)
    if given.ckpt_path is None:
        parse(command, given)  # answers --help
    require(given.ckpt_path, f"Name the model: rbmlab {command} --ckpt_path RUN/model.ckpt")
    path = checkpoint_path(given.ckpt_path or "")
    model = Model.load(path)
    stored = model.config.with_full_data()
    if path.name == files.LAST and leads():
        log.info(f"Measuring {path}: the run as last saved, which may be unfinished.")
    cli = parse(command, given, stored.plain() | {"trainer": {}})
    data, asked, trainer = cli.datamodule, cli.parsed, dict(cli.parsed.trainer)
    free = stored.free_in_test + ([] if data.has_training_rows else ["data.label"])
    changed = [key for key in stored.late_changes(asked, Until.STAGE_END) if " of " not in key]
    late = [key for key in changed if ".".join(key.split(".")[:2]) not in free]
    require(
        not late,
        f"{', '.join(late)} cannot change after training. `{command}` takes: {', '.join(free)}.",
    )
    model.config, model.schema.binarize = replace(asked, trainer=stored.trainer), data.binarize

    root = trainer.pop("default_root_dir", None)
    output = Path(root or path.parent) / files.METRICS
    if command == "test":
        at_home = output.parent.resolve() == path.parent.resolve()
        files.guard(output, [path, *data.source_files()], own=files.METRICS if at_home else None)
    rows = rows_to_measure(model, data, "test" if command == "test" else "val")
    metrics = measured(model, data, rows, trainer)
    if not leads():
        return
    for name, value in metrics.items():
        print(f"{printable(name):<{max(31, *map(len, metrics))}} {value:>10.4f}")
    if command == "test":
        print(
            printable(f"These figures are of {(which := describe_test_rows(rows, model.schema))}.")
        )
        write_metrics(output, metrics, which, asked.data["init_args"], stored.data["init_args"])
    if data.binarize is not None:
        how = "sampling" if data.binarize == "sample" else "a threshold"
        print(f"The rows were made binary by {how}, as data.binarize asks.")
    if asked.model.likelihood and (note := model.machine.about_likelihood):
        print(note)
