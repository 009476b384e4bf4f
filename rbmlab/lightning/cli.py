"""Registered names for LightningCLI, which by itself knows classes only by their import paths."""

from functools import partial
from importlib import import_module
from typing import Any

from jsonargparse import Namespace
from jsonargparse.typing import register_type

from rbmlab import registry
from rbmlab.config.merging import Spec
from rbmlab.errors import require


def import_path(group: str, name: str) -> str:
    cls = registry.get(group, name)
    require(
        getattr(import_module(cls.__module__), cls.__qualname__, None) is cls,
        f"The command line can use {name!r} only if its class is at the top of a module.",
    )
    return f"{cls.__module__}.{cls.__qualname__}"


def with_import_paths(group: str, value: Any) -> Any:
    """A name or a spec, as the parser's own form of that class."""

    def spelled_out(group: str, name: str, arguments: dict[str, Any]) -> Spec:
        return {"class_path": import_path(group, name), "init_args": arguments}

    return registry.map_spec(group, value, spelled_out)


def teach_names() -> None:
    """The parser tries these types after the classes, and keeps what they give as a class."""
    for group, name_type in registry.NAME_TYPES.items():
        register_type(name_type, deserializer=partial(_as_class, group))


def _as_class(group: str, value: Any) -> Any:
    spec = with_import_paths(group, value)
    namespace: Any = Namespace
    return namespace(class_path=spec["class_path"], init_args=namespace(**spec["init_args"]))
