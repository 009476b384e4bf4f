"""An estimator's settings: checking them, and recovering a loaded model's for a clone."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from rbmlab import registry
from rbmlab.config.merging import PlainConfig, as_spec
from rbmlab.config.recipes import read_config
from rbmlab.core.component import Component
from rbmlab.errors import RbmlabError, require
from rbmlab.io.names import as_list, default_names, find_columns
from rbmlab.model.model import Model

_FILE_KEYS = (
    "path label validation_path test_path test_options test_fraction separator header skip_rows "
    "units_row quoted encoding sheet image_size root strip"
)
_COMMON_KEYS = ("batch_size", "validation", "per_class", "pretrain_on_all", "binarize", "public")
"""The keys of `data` that suit any rows."""
_COLUMN_KEYS = ("text", "ignore", "identifiers", "units", "dates")
"""The keys of `data` that name columns."""

Settings = Mapping[str, Any] | str | Sequence[Mapping[str, Any] | str] | None
"""An estimator's `config`: settings, the name of a recipe or a file, or a list of both."""


def split_config(config: Settings) -> tuple[list[str], list[Mapping[str, Any]]]:
    """The names of recipes and files, and the settings."""
    names, mappings = [], []
    for part in as_list(config):
        require(
            isinstance(part, str | os.PathLike | Mapping),
            f"config takes settings, a recipe's name, or a list of both, not {config!r}.",
        )
        if isinstance(part, Mapping):
            mappings.append(part)
        else:
            names.append(str(part))
    return names, mappings


class Stored(dict[str, Any]):
    """A checkpoint's config. Unlike a user's `config`, it yields to arguments that are changed."""

    arguments: dict[str, Any]
    """The estimator's arguments as they were loaded."""

    def for_inputs(self, inputs: Any) -> PlainConfig:
        """The config, less what it says of columns that `inputs` lacks."""
        shape: tuple[int, ...] = getattr(inputs, "shape", ())
        names = getattr(inputs, "columns", default_names(shape[1]) if len(shape) == 2 else ())
        data, present = dict(self["data"]), {"*", *map(str, names)}
        for key in _COLUMN_KEYS:
            setting = data.get(key)
            if isinstance(setting, dict):
                data[key] = {name: setting[name] for name in setting if name in present} or None
            elif setting:
                data[key] = [name for name in setting if name in present] or None
        if data.get("weight") not in present:
            data.pop("weight", None)
        return {**self, "data": data}


def named_config(name: str) -> PlainConfig:
    """A recipe or a file. Of a standard data set, only the settings that suit any rows are kept."""
    config = read_config(name)
    spec = as_spec(config.get("data") or {})
    is_standard = spec["class_path"] in ("digits", "mnist", "pendigits")
    return config | {"data": _common_settings(spec["init_args"])} if is_standard else config


def _common_settings(data: PlainConfig) -> PlainConfig:
    return {key: data[key] for key in _COMMON_KEYS if key in data}


def stored_config(model: Model) -> Stored:
    """All of a model's settings that apply when an estimator is given rows in memory."""
    config = model.config.plain()
    arguments = config["data"]["init_args"]
    data = {key: value for key, value in arguments.items() if key not in _FILE_KEYS.split()}
    if config["data"]["class_path"] not in ("table", "text", "newsgroups", "sequences"):
        data = _common_settings(data)
    columns = model.schema.source.columns or model.schema.input_names or []
    for key in _COLUMN_KEYS:
        setting = data.get(key)
        if isinstance(setting, dict):
            data[key] = {_column_name(columns, column): value for column, value in setting.items()}
        elif setting is not None:
            data[key] = [_column_name(columns, column) for column in as_list(setting)]
    if data.get("weight") is not None:
        data["weight"] = _column_name(columns, data["weight"])
    if model.origin.get("automatic_precision"):
        config["trainer"].pop("precision", None)
    return Stored(
        data=data,
        model=config["model"] | {"start_from": None},
        finetune=config["finetune"] and config["finetune"] | {"start_from": None},
        trainer=config["trainer"],
    )


def _column_name(columns: list[str], choice: str | int) -> str | int:
    """A column's name, since its position in the file need not be its position in new rows."""
    with suppress(RbmlabError):
        [choice] = find_columns(columns, choice, "")
    return choice


def for_pickling(value: Any) -> Any:
    """A built-in component pickles as its registered name, which outlasts a move of its class."""
    is_built_in = isinstance(value, Component) and type(value).__module__.startswith("rbmlab.")
    return _ByName(value) if is_built_in else value


class _ByName:
    """Unpickles, and deep-copies, as the component itself."""

    def __init__(self, component: Component) -> None:
        self.group, self.spec = component.registry_group, registry.plain(component)

    def __reduce__(self) -> tuple[Any, ...]:
        return registry.create, (self.group, self.spec)
