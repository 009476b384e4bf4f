"""(group, name) -> class, through entry points. The built-ins register the same way."""

import dataclasses
import inspect
import os
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any, TypeVar

from rbmlab.config.merging import GROUP_OF_KEY, Spec, as_spec, is_spec
from rbmlab.core.component import Component, arguments_of
from rbmlab.errors import RbmlabError, require, require_choice

BASES = {
    "penalties": "Penalty",
    "units": "Units",
    "samplers": "Sampler",
    "objectives": "Objective",
    "machines": "Machine",
    "datamodules": "DataModule",
}


NAME_TYPES = {group: type(f"{base}Name", (), {}) for group, base in BASES.items()}
"""In a type hint, each stands for a name in its group. `lightning/cli.py` tells the parser so."""
C = TypeVar("C", bound=type)

_registered: dict[tuple[str, str], type] = {}


def _group_of(cls: type) -> str:
    if isinstance(cls, type) and (group := getattr(cls, "registry_group", None)):
        return str(group)
    raise RbmlabError(f"{cls!r} must subclass one of rbmlab's {', '.join(BASES.values())}.")


@cache
def _points(group: str) -> dict[str, list[EntryPoint]]:
    points: dict[str, list[EntryPoint]] = {}
    for point in entry_points(group=f"rbmlab.{group}"):
        points.setdefault(point.name, []).append(point)
    return points


@cache
def _package(point: EntryPoint) -> str:
    return point.dist.name if point.dist else point.module


def names(group: str) -> list[str]:
    """Every name in a group. Nothing is imported."""
    require_choice("group", group, BASES)
    return sorted(
        {*_points(group), *(name for its_group, name in _registered if its_group == group)}
    )


def register(name: str, cls: C) -> C:
    """Give a class a name in this process, as an entry point would. Doing it again replaces it."""
    group = _group_of(cls)
    require(name.isidentifier(), f"The name {name!r} must be a Python identifier.")
    if points := _points(group).get(name):
        raise RbmlabError(f"The name {name!r} is taken by the package {_package(points[0])}.")
    _registered[group, name] = _checked(group, name, cls)
    return cls


def get(group: str, name: str) -> type:
    """The class of that name. Only its own package is imported."""
    known = names(group)
    require(name in known, f"No {name!r} among the {group}. Known: {', '.join(known)}.")
    if (group, name) in _registered:
        return _registered[group, name]
    points = _points(group)[name]
    require(
        len(points) == 1,
        f"{' and '.join(map(_package, points))} both claim the name {name!r} among the {group}. "
        "Rename it in one of them, or uninstall that one.",
    )
    return _load(group, points[0])


def _load(group: str, point: EntryPoint) -> type:
    require(point.name.isidentifier(), f"The name {point.name!r} must be a Python identifier.")
    try:
        cls = point.load()
    except (Exception, SystemExit) as error:
        raise RbmlabError(
            f"{point.name!r}, from the package {_package(point)}, failed to import: "
            f"{type(error).__name__}: {error}"
        ) from error
    return _checked(group, point.name, cls)


def _checked(group: str, name: str, cls: Any) -> type:
    require(
        isinstance(cls, type) and getattr(cls, "registry_group", None) == group,
        f"{name!r} is registered among the {group}, but is no subclass of rbmlab.{BASES[group]}.",
    )
    missing = sorted(getattr(cls, "__abstractmethods__", ()))
    require(not missing, f"{name!r} must define {' and '.join(missing)}.")
    checked: type = cls
    return checked


def map_spec(group: str, value: Any, visit: Callable[[str, str, dict[str, Any]], Any]) -> Any:
    """Apply `visit(group, name, arguments)` to a spec, after those among its arguments."""
    if isinstance(value, list):
        return [map_spec(group, item, visit) for item in value]
    spec = as_spec(value)
    name = spec["class_path"]
    require(name, f"Name one of the {group} before its arguments: {', '.join(names(group))}.")
    arguments = {
        key: map_spec(GROUP_OF_KEY.get(key, group), item, visit) if is_spec(key, item) else item
        for key, item in spec["init_args"].items()
    }
    return visit(group, name, arguments)


def create(group: str, name: Any, /, **arguments: Any) -> Any:
    """A new object of a registered class, as in `create("penalties", "laplace", target=0.1)`.

    The group is `penalties`, `units`, `samplers`, `objectives`, `machines` or `datamodules`. In
    place of a name it also takes a config's `{class_path, init_args}`, or an object to copy.
    """
    spec = as_spec(plain(name))
    # In place of a path, a data module may take the rows themselves.
    places = getattr(get(group, spec["class_path"]), "locations", ()) if arguments else ()
    spec["init_args"] |= {k: v if k in places else plain(v) for k, v in arguments.items()}
    return map_spec(group, spec, _construct)


def _construct(group: str, name: str, arguments: dict[str, Any]) -> Any:
    cls = get(group, name)
    try:
        return cls(**arguments)
    except TypeError as error:
        takes = ", ".join(inspect.signature(cls).parameters)
        raise RbmlabError(f"{name}: {error}. It takes: {takes or 'no arguments'}.") from error
    except ValueError as error:
        raise RbmlabError(f"{name}: {error}") from error


def full_spec(group: str, value: Any) -> Spec:
    """A name, spec or object as a checked spec with every argument."""
    spec: Spec = plain(create(group, value))
    return spec


def with_full_specs(settings: dict[str, Any]) -> dict[str, Any]:
    """The settings with each registered class checked, and written with all its arguments."""
    named = [key for key, value in settings.items() if key in GROUP_OF_KEY and value]
    return settings | {key: full_spec(GROUP_OF_KEY[key], settings[key]) for key in named}


def name_of(cls: type) -> str:
    """The name under which exactly this class is registered."""
    group = _group_of(cls)
    for (_, name), known in _registered.items():
        if known is cls:
            return name
    package = cls.__module__.partition(".")[0]
    # The class's own package comes first, so that other plugins are seldom imported.
    points = _points(group)
    listed = filter(points.get, names(group))
    for name in sorted(listed, key=lambda n: points[n][0].module.partition(".")[0] != package):
        if points[name][0].attr.endswith(cls.__name__) and _loads_as(group, name, cls):
            return name
    raise RbmlabError(
        f"{cls.__name__} has no name, so it could not be stored. "
        f'Call rbmlab.register("some_name", {cls.__name__}) first.'
    )


def _loads_as(group: str, name: str, cls: type) -> bool:
    try:
        return get(group, name) is cls
    except RbmlabError:
        return False


def plain(value: Any) -> Any:
    """`value` in the plain types that YAML and checkpoints hold, with classes as their names."""
    if isinstance(value, Component):
        return {"class_path": name_of(type(value)), "init_args": plain(arguments_of(value))}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return plain(dataclasses.asdict(value))
    if isinstance(value, Mapping):
        return {plain(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(plain, value), key=str)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    require(
        value is None or type(value) in (bool, int, float, str),
        f"A {type(value).__name__} cannot be stored in a checkpoint. Use numbers, text and lists.",
    )
    return value


def specs_in(config: Any, group: str | None = None) -> Iterator[tuple[str | None, Any]]:
    """Every mapping with a `class_path` in a config, after its group."""
    if isinstance(config, list):
        for item in config:
            yield from specs_in(item, group)
    elif isinstance(config, Mapping):
        if "class_path" in config:
            yield group, config
        for key, item in config.items():
            if key == "init_args" and group == "datamodules":
                item = {name: value for name, value in item.items() if is_spec(name, value)}
            yield from specs_in(item, GROUP_OF_KEY.get(key, group))


def package_of(group: str, name: str) -> str | None:
    """The installed package that provides a name; None for a class from `register`."""
    installed = name in _points(group) and (group, name) not in _registered
    return _package(_points(group)[name][0]) if installed else None


def provided_by(package: str, group: str) -> dict[str, str]:
    """The names that an installed package gives in a group, with their classes' own names."""
    points = (point for claims in _points(group).values() for point in claims)
    return {point.name: point.attr for point in points if _package(point) == package}


def unpackaged(packages: Mapping[str, str | None]) -> dict[tuple[str, str], type]:
    """The classes from `register` among a checkpoint's `packages`."""
    return {key: cls for key, cls in _registered.items() if "/".join(key) in packages}


def is_built_in(group: str, name: str) -> bool:
    return package_of(group, name) == "rbmlab"


def listing() -> Iterator[tuple[str, str, str, str, str]]:
    """The group, name, package, version and summary, or error, of every entry point."""
    for group in BASES:
        for name in names(group):
            for point in _points(group).get(name, ()):
                try:
                    summary = (get(group, name).__doc__ or "").strip().partition("\n")[0]
                except RbmlabError as error:
                    summary = f"BROKEN: {error}"
                version = point.dist.version if point.dist else ""
                yield group, name, _package(point), version, summary
