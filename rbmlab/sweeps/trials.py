"""A trial is a complete config. Those that differ only in numbers can train as one stack."""

import json
from collections.abc import Collection
from functools import cache, lru_cache
from typing import Any

from rbmlab import registry
from rbmlab.config.config import Config
from rbmlab.config.finetuning import FINETUNE, FinetuningConfig
from rbmlab.config.merging import GROUP_OF_KEY, PlainConfig, merge
from rbmlab.config.optimisation import SHAPES
from rbmlab.config.pretraining import PretrainingConfig
from rbmlab.data.module import DataModule
from rbmlab.data.prepare import Splits, prepare
from rbmlab.migrations.sweep import as_in_its_format

PENALTY_NUMBERS = ("strength", "target", "scale")
_PER_MEMBER_KEYS = ("seed_everything", "lr", "init_std", *PENALTY_NUMBERS)

# What is known to keep the members of a leading axis apart. A setting that is not here must be at
# its default, so that a new one runs singly until it is added.
_STACKABLE_CLASSES = (
    *("bernoulli", "gaussian", "categorical", "cd", "persistent", "autoencoder"),
    *("laplace", "quadratic", "l1_activity"),
)
_STACKABLE_VALUES: dict[str, Collection[Any]] = {
    "optimizer": ("SGD", "Adam", "AdamW", "RMSprop"),  # each step is proportional to lr
    "schedule": SHAPES,
    "precision": ("32-true", "bf16-mixed"),
}
_STACKABLE_KEYS = (
    "hidden_sizes epochs auto_epochs lr momentum weight_decay centred bias_from_data "
    "init_std likelihood ais_chains ais_steps dropout input_dropout label_smoothing frozen_layers "
    "keep accelerator devices check_val_every_n_epoch"
)


def full_config(config: PlainConfig) -> PlainConfig:
    """The config, checked, with every setting written out."""
    config = merge({}, config)
    checked = Config.parse(config)
    plain = checked.plain() | {"data": registry.create("datamodules", checked.data).spec()}
    if checked.finetune:
        plain[FINETUNE]["trainer"] = checked.finetune.trainer
    return config | plain | {"trainer": checked.trainer}


def typed_config(trial: PlainConfig) -> Config:
    return Config.parse({key: value for key, value in trial.items() if key != "format"})


def data_of(trial: PlainConfig) -> DataModule:
    """Trials on the same data share one module, which reads it once."""
    return _module(json.dumps(trial["data"]), trial.get("format"))


def splits_of(trial: PlainConfig) -> Splits:
    return prepare(data_of(trial), trial["seed_everything"], units=trial["model"]["visible_units"])


@lru_cache(maxsize=1)
def _module(spec: str, folder_format: int | None) -> DataModule:
    return as_in_its_format(registry.create("datamodules", json.loads(spec)), folder_format)


def clear_data_cache() -> None:
    """Free the rows, which may also change before the next trials."""
    _module.cache_clear()


def stack_key(config: PlainConfig) -> str | None:
    """What the members of a stack have in common, or None for a trial that must run singly."""
    model, finetune = dict(config["model"]), dict(config["finetune"] or {})
    layers, trainer = model.pop("layers") or {}, finetune.pop("trainer", {})
    sections = [model, *layers.values(), finetune, config["trainer"]]
    stackable = (
        all(_can_stack(key, value) for section in sections for key, value in section.items())
        and set(trainer) <= {"check_val_every_n_epoch"}
        and not config["data"]["init_args"]["binarize"]
        and not config["data"]["init_args"].get("stream")
    )
    return json.dumps(_shared_settings(config), sort_keys=True) if stackable else None


def _can_stack(key: str, value: Any) -> bool:
    if (key in _STACKABLE_KEYS.split() and value is not None) or value == _defaults().get(key):
        return True
    if value and key in GROUP_OF_KEY:
        return is_stackable(value)
    return value in list(_STACKABLE_VALUES.get(key, ()))  # a list, since `value` may be unhashable


@cache
def _defaults() -> PlainConfig:
    return FinetuningConfig().plain() | PretrainingConfig().plain()


def is_stackable(spec: PlainConfig | str) -> bool:
    """Whether a class of units, penalty or sampler can serve a whole stack."""
    full = merge({}, {"penalty": spec})["penalty"]
    return full["class_path"] in _STACKABLE_CLASSES and not full["init_args"].get("learn_variance")


def _shared_settings(config: PlainConfig) -> PlainConfig:
    return {
        key: _shared_settings(value) if isinstance(value, dict) and key != "data" else value
        for key, value in config.items()
        if key not in _PER_MEMBER_KEYS
    }
