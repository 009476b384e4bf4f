"""An estimator's settings: checking them, and recovering a loaded model's for a clone."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from rbmlab import registry
from rbmlab.config.merging import PlainConfig, as_spec
from rbmlab.config.recipes import read_config
from rbmlab.core.component import Component
from rbmlab.errors import RbmlabError, require
from rbmlab.io.names import find_columns, listed, numbered
from rbmlab.model.model import Model

_OF_THE_FILE = (
    "path label test_path test_options test_fraction separator header skip_rows units_row quoted "
    "encoding sheet image_size root strip"
)
_OF_ANY_ROWS = "batch_size", "validation", "per_class", "pretrain_on_all", "binarize", "public"
_BY_COLUMN = ("text", "ignore", "identifiers", "units", "dates")


Settings = Mapping[str, Any] | str | Sequence[Mapping[str, Any] | str] | None
"""An estimator's `config`: settings, the name of a recipe or a file, or a list of both."""


def parts_of(config: Settings) -> tuple[list[str], list[Mapping[str, Any]]]:
    """The names of recipes and files, and the settings."""
    parts = [str(own) if isinstance(own, os.PathLike) else own for own in listed(config)]
    require(
        all(isinstance(own, str | Mapping) for own in parts),
        f"config takes settings, a recipe's name, or a list of both, not {config!r}.",
    )
    return [o for o in parts if isinstance(o, str)], [o for o in parts if not isinstance(o, str)]


@contextmanager
def checking_settings() -> Iterator[None]:
    """Turn a constructor's complaint about its arguments into a message."""
    try:
        yield
    except TypeError as error:
        raise RbmlabError(f"A setting is unknown or has the wrong type: {error}") from error


class Stored(dict[str, Any]):
    """A checkpoint's config. Unlike a user's `config`, it yields to arguments that are changed."""

    arguments: dict[str, Any]
    """The estimator's arguments as they were loaded."""

    def fitting(self, inputs: Any) -> PlainConfig:
        """The config, less what it says of columns that `inputs` lacks."""
        shape: tuple[int, ...] = getattr(inputs, "shape", ())
        names = getattr(inputs, "columns", numbered(shape[1]) if len(shape) == 2 else ())
        data, present = dict(self["data"]), {"*", *map(str, names)}
        for key in _BY_COLUMN:
            if isinstance(own := data.get(key), dict):
                data[key] = {name: value for name, value in own.items() if name in present} or None
            elif own:
                data[key] = [name for name in own if name in present] or None
        if data.get("weight") not in present:
            data.pop("weight", None)
        return {**self, "data": data}


def named_config(name: str) -> PlainConfig:
    """A recipe or a file. Of a standard data set, only the settings that suit any rows are kept."""
    config = read_config(name)
    spec = as_spec(config.get("data") or {})
    is_standard = spec["class_path"] in ("digits", "mnist", "pendigits")
    return config | {"data": _for_any_rows(spec["init_args"])} if is_standard else config


def _for_any_rows(data: PlainConfig) -> PlainConfig:
    return {key: data[key] for key in _OF_ANY_ROWS if key in data}


def stored_config(model: Model) -> Stored:
    """All of a model's settings that apply when an estimator is given rows in memory."""
    config = model.config.plain()
    given = config["data"]["init_args"]
    data = {key: given[key] for key in given if key not in _OF_THE_FILE.split()}
    if config["data"]["class_path"] not in ("table", "text", "newsgroups", "sequences"):
        data = _for_any_rows(data)
    columns = model.schema.source.columns or model.schema.input_names or []
    for key in _BY_COLUMN:
        if isinstance(own := data.get(key), dict):
            data[key] = {_name(columns, name): value for name, value in own.items()}
        elif own is not None:
            data[key] = [_name(columns, name) for name in listed(own)]
    if data.get("weight") is not None:
        data["weight"] = _name(columns, data["weight"])
    if model.origin.get("automatic_precision"):
        config["trainer"].pop("precision", None)
    return Stored(
        data=data,
        model=config["model"],
        finetune=config["finetune"] and config["finetune"] | {"start_from": None},
        trainer=config["trainer"],
    )


def _name(columns: list[str], choice: str | int) -> str | int:
    """A column's own name, for its position in the file need not be that among new rows."""
    with suppress(RbmlabError):
        [choice] = find_columns(columns, choice, "")
    return choice


class ByName:
    """A built-in object on its way into a pickle, or a copy. It comes out as that object."""

    def __init__(self, component: Component) -> None:
        self.group, self.spec = component.registry_group, registry.plain(component)

    @staticmethod
    def suits(value: Any) -> bool:
        return isinstance(value, Component) and type(value).__module__.startswith("rbmlab.")

    def __reduce__(self) -> tuple[Any, ...]:
        return registry.create, (self.group, self.spec)
