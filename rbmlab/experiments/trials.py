"""A trial is a complete config. Those that differ only in numbers can train as one stack."""

import copy
import json
from functools import lru_cache

from rbmlab import registry
from rbmlab.config import Config, merge
from rbmlab.data.module import DataModule
from rbmlab.errors import RbmlabError, require, require_choice
from rbmlab.training.finetuning import Finetuning
from rbmlab.training.optimisation import SHAPES
from rbmlab.training.pretraining import Pretraining

SECTIONS = ("seed_everything", "data", "model", "finetune", "trainer", "save_every")

PENALTY_NUMBERS = ("strength", "target", "scale")
_NUMBERS = ("seed_everything", "lr", "init_std", *PENALTY_NUMBERS)

# What is known to keep the members of a leading axis apart.
_STACKABLE_CLASSES = {
    *("bernoulli", "gaussian", "categorical", "cd", "persistent"),
    *("laplace", "quadratic", "l1_activity"),
}
_STACKABLE_OPTIMIZERS = ("SGD", "Adam", "AdamW", "RMSprop")  # each step is proportional to lr
_STACKABLE_TRAINER_KEYS = {"accelerator", "devices", "precision", "check_val_every_n_epoch"}


def complete(config: Config) -> Config:
    """The config, checked, with every setting written out."""
    for section in config:
        require_choice("section of the config:", section, SECTIONS)
    config = merge({"seed_everything": 0, "model": {}, "finetune": None, "trainer": {}}, config)
    require(isinstance(config["trainer"], dict), "`trainer` must hold settings.")
    try:
        model = Pretraining(**config["model"]).config
        finetune = config["finetune"]
        if finetune is not None:
            finetune = Finetuning(**finetune).config | {"trainer": finetune.get("trainer") or {}}
    except TypeError as error:
        raise RbmlabError(f"The settings are not valid: {error}.") from error
    data = registry.create("datamodules", config["data"]).spec()
    return config | {"data": data, "model": model, "finetune": finetune}


def data_of(config: Config) -> DataModule:
    """The trial's data, split by its seed. Trials on the same data read it once."""
    data = copy.copy(_read(json.dumps(config["data"])))
    data.bind(config["seed_everything"])
    data.serve(config["model"]["visible_units"])
    return data


@lru_cache(maxsize=1)
def _read(spec: str) -> DataModule:
    data: DataModule = registry.create("datamodules", json.loads(spec))
    data.prepare_data()
    _ = data.fingerprint, data.tests_on_held_out_rows  # cached here for every copy
    return data


def forget_data() -> None:
    """Free the rows, which may also change before the next trials."""
    _read.cache_clear()


def stack_key(config: Config) -> str | None:
    """What the members of a stack have in common, or None for a trial that must run singly."""
    model, finetune = config["model"], config["finetune"]
    stages = [model, *(model | own for own in (model["layers"] or {}).values())]
    stages += [] if finetune is None else [finetune]
    specs = [stage.get(key) for stage in stages for key in ("penalty", "sampler", "hidden_units")]
    fits = (
        all(is_stackable(spec) for spec in filter(None, specs))
        and all(
            stage["optimizer"] in _STACKABLE_OPTIMIZERS
            and stage["schedule"] in SHAPES
            and not (stage["max_grad_norm"] or stage["optimizer_args"])
            and not (stage.get("start_from") or stage.get("self_training"))
            and set(stage.get("trainer", ())) <= {"check_val_every_n_epoch"}
            for stage in stages
        )
        and not (model["label"] or model["likelihood"])
        and not config["data"]["init_args"]["binarize"]
        and set(config["trainer"]) <= _STACKABLE_TRAINER_KEYS
        and config["trainer"].get("precision") in (None, "32-true", "bf16-mixed")
    )
    return json.dumps(_without_numbers(config), sort_keys=True) if fits else None


def is_stackable(spec: Config | str) -> bool:
    """Whether a class of units, penalty or sampler can serve a whole stack."""
    full = merge({}, {"penalty": spec})["penalty"]
    return full["class_path"] in _STACKABLE_CLASSES and not full["init_args"].get("learn_variance")


def _without_numbers(config: Config) -> Config:
    return {
        key: _without_numbers(value) if isinstance(value, dict) and key != "data" else value
        for key, value in config.items()
        if key not in _NUMBERS
    }
