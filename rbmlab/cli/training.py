"""`fit`, `validate` and `test`."""

import logging
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from rbmlab import registry
from rbmlab.cli.layering import Arguments, take_apart
from rbmlab.cli.main import COMMANDS, has_ranks, leads, printable
from rbmlab.cli.parser import Parser
from rbmlab.config.merging import PlainConfig, differences
from rbmlab.config.pretraining import EVALUATION_KEYS
from rbmlab.config.recipes import dump_config, read_config
from rbmlab.config.stages import as_begun
from rbmlab.errors import RbmlabError, require
from rbmlab.evaluation.metrics_file import describe_test_rows, write_metrics
from rbmlab.model import folder as files
from rbmlab.model.checkpoint import checkpoint_path, read_checkpoint
from rbmlab.model.devices import is_one_process
from rbmlab.model.model import Model
from rbmlab.run.auto_resume import asks_for_the_last
from rbmlab.run.evaluation import evaluate
from rbmlab.run.fit import Run
from rbmlab.run.trainers import quiet_lightning

log = logging.getLogger("rbmlab")

# What an earlier run has fixed: its layers, and the preprocessing that they were trained on.
_PREPROCESSING = (
    "binarize bins dates extra_stop_words identifiers ignore image_size log_counts max_df min_df "
    "ngrams select stop_words units vocabulary"
)
_PRETRAINED = ("model", *(f"data.{key}" for key in _PREPROCESSING.split()))
_EVALUATION = [f"model.{key}" for key in EVALUATION_KEYS]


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
    has_ranks.set(not is_one_process(cli.trainer_settings))
    return cli


def refuse_if_pretrained(cli: Parser, keys: Iterable[str]) -> None:
    """Refuse keys that a model to start from has already fixed."""
    if cli.finetune is not None and cli.finetune.config["start_from"]:
        late = [key for key in keys if key.startswith(_PRETRAINED) and key not in _EVALUATION]
        require(
            not late, f"{', '.join(late)} cannot take effect: the layers are already pretrained."
        )


def run_of(cli: Parser) -> Run:
    seed, every = cli.config.seed_everything or 0, cli.config.save_every
    return Run(cli.model, cli.datamodule, cli.finetune, cli.trainer_settings, seed, every)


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
    if not bases and (begun := _as_begun_earlier(cli)):
        cli = parse("fit", given, begun)
    if resumed is None:
        refuse_if_pretrained(cli, given.keys)
    run = run_of(cli)
    if cli.config.print_config:
        print(dump_config(run.written_config()), end="")
        return
    run.run(resumed, needs_folder=True)


def _as_begun_earlier(cli: Parser) -> PlainConfig:
    """The former defaults of a run in the folder, if an earlier release began it."""
    path = Path(cli.trainer_settings.get("default_root_dir") or "", files.LAST).expanduser()
    if "default_root_dir" not in cli.trainer_settings or not path.is_file():
        return {}
    with suppress(RbmlabError):  # whoever needs the file says what is wrong with it
        if (checkpoint := read_checkpoint(path))["schema"].get("legacy", True):
            begun = as_begun(checkpoint["config"])
            return begun if cli.finetune else {"model": begun["model"]}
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
    model.config = _completed(model.config)
    if path.name == files.LAST and leads():
        log.info(f"Measuring {path}: the run as last saved, which may be unfinished.")
    cli = parse(command, given, model.config | {"trainer": {}})
    data = cli.datamodule
    asked = {
        "seed_everything": cli.config.seed_everything,
        "data": data.spec(),
        "model": cli.model.config,
        "finetune": cli.finetune and cli.finetune.config,
    }
    free = [*_EVALUATION, "data.binarize", *data.free_keys(testing=True)]
    free += [] if data.has_training_rows else ["data.label"]
    stored = model.config["data"]["init_args"]
    changed = differences({key: model.config[key] for key in asked}, asked)
    late = [key for key in changed if ".".join(key.split(".")[:2]) not in free]
    require(
        not late,
        f"{', '.join(late)} cannot change after training. `{command}` takes: {', '.join(free)}.",
    )
    model.config |= asked
    model.schema.binarize = data.binarize
    root = cli.trainer_settings.pop("default_root_dir", None)
    output = Path(root or path.parent) / files.METRICS
    if command == "test":
        at_home = output.parent.resolve() == path.parent.resolve()
        files.guard(output, [path, *data.source_files()], own=files.METRICS if at_home else None)
    metrics = evaluate(
        model, data, "test" if command == "test" else "val", trainer=cli.trainer_settings
    )
    if not leads():
        return
    for name, value in metrics.items():
        print(f"{printable(name):<{max(31, *map(len, metrics))}} {value:>10.4f}")
    if command == "test":
        print(printable(f"These figures are of {describe_test_rows(data)}."))
        write_metrics(output, metrics, data, stored)
    if data.binarize is not None:
        how = "sampling" if data.binarize == "sample" else "a threshold"
        print(f"The rows were made binary by {how}, as data.binarize asks.")
    if cli.model.config["likelihood"] and (note := model.machine.about_likelihood):
        print(note)
