"""A trial is a complete config. Those that differ only in numbers can train as one stack."""

import copy
import json
from collections.abc import Collection
from functools import cache, lru_cache
from typing import Any

from rbmlab import registry
from rbmlab.config.merging import GROUP_OF_KEY, PlainConfig, merge
from rbmlab.config.optimisation import SHAPES
from rbmlab.config.stages import checked_sections
from rbmlab.data.module import DataModule
from rbmlab.errors import RbmlabError, require, require_choice

SECTIONS = ("seed_everything", "data", "model", "finetune", "trainer", "save_every")

LEGACY = "legacy"
"""A key of the trials of a sweep that began before checkpoint format 10."""
PENALTY_NUMBERS = ("strength", "target", "scale")
_NUMBERS = ("seed_everything", "lr", "init_std", *PENALTY_NUMBERS)

# What is known to keep the members of a leading axis apart. A setting that is not here must be at
# its default, so that a new one runs singly until it is added.
_CLASSES = (
    *("bernoulli", "gaussian", "categorical", "cd", "persistent", "autoencoder"),
    *("laplace", "quadratic", "l1_activity"),
)
_CHOICES: dict[str, Collection[Any]] = {
    "optimizer": ("SGD", "Adam", "AdamW", "RMSprop"),  # each step is proportional to lr
    "schedule": SHAPES,
    "precision": ("32-true", "bf16-mixed"),
}
_ANY_VALUE = (
    "hidden_sizes epochs auto_epochs lr momentum weight_decay centred bias_from_data "
    "init_std likelihood ais_chains ais_steps dropout input_dropout label_smoothing frozen_layers "
    "keep accelerator devices check_val_every_n_epoch"
)


def complete(config: PlainConfig) -> PlainConfig:
    """The config, checked, with every setting written out."""
    for section in config:
        require_choice("section of the config:", section, SECTIONS)
    config = merge({"seed_everything": 0, "model": {}, "finetune": None, "trainer": {}}, config)
    require(isinstance(config["trainer"], dict), "`trainer` must hold settings.")
    try:
        sections = checked_sections(config)
    except TypeError as error:
        raise RbmlabError(f"The settings are not valid: {error}.") from error
    data = registry.create("datamodules", config["data"]).spec()
    if sections["finetune"] is not None:
        sections["finetune"]["trainer"] = config["finetune"].get("trainer") or {}
    return config | sections | {"data": data}


def data_of(config: PlainConfig) -> DataModule:
    """The trial's data, split by its seed. Trials on the same data read it once."""
    data = copy.copy(_read(json.dumps(config["data"]), LEGACY in config))
    data.bind(config["seed_everything"])
    data.serve(config["model"]["visible_units"])
    return data


@lru_cache(maxsize=1)
def _read(spec: str, legacy: bool) -> DataModule:
    data: DataModule = registry.create("datamodules", json.loads(spec))
    data.begun_before_format_10 = legacy
    data.prepare_data()
    _ = data.groups, data.fingerprint, data.tests_on_held_out_rows  # cached here for every copy
    return data


def forget_data() -> None:
    """Free the rows, which may also change before the next trials."""
    _read.cache_clear()


def stack_key(config: PlainConfig) -> str | None:
    """What the members of a stack have in common, or None for a trial that must run singly."""
    model, tuning = dict(config["model"]), dict(config["finetune"] or {})
    layers, trainer = model.pop("layers") or {}, tuning.pop("trainer", {})
    settings = [*map(dict.items, [model, *layers.values(), tuning, config["trainer"]])]
    fits = (
        all(_can_stack(key, value) for own in settings for key, value in own)
        and set(trainer) <= {"check_val_every_n_epoch"}
        and not config["data"]["init_args"]["binarize"]
        and not config["data"]["init_args"].get("stream")
    )
    return json.dumps(_without_numbers(config), sort_keys=True) if fits else None


def _can_stack(key: str, value: Any) -> bool:
    if (key in _ANY_VALUE.split() and value is not None) or value == _defaults().get(key):
        return True
    return (
        is_stackable(value) if value and key in GROUP_OF_KEY else value in [*_CHOICES.get(key, ())]
    )


@cache
def _defaults() -> PlainConfig:
    sections = checked_sections({"model": {}, "finetune": {}})
    return {**sections["finetune"], **sections["model"]}


def is_stackable(spec: PlainConfig | str) -> bool:
    """Whether a class of units, penalty or sampler can serve a whole stack."""
    full = merge({}, {"penalty": spec})["penalty"]
    return full["class_path"] in _CLASSES and not full["init_args"].get("learn_variance")


def _without_numbers(config: PlainConfig) -> PlainConfig:
    return {
        key: _without_numbers(value) if isinstance(value, dict) and key != "data" else value
        for key, value in config.items()
        if key not in _NUMBERS
    }
