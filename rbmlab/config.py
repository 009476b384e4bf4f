"""Configs as plain nested dictionaries: finding recipes, reading files and layering them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rbmlab.errors import RbmlabError, require

Config = dict[str, Any]

Spec = dict[str, Any]
"""A registered class with its arguments: {"class_path": name, "init_args": {...}}."""

GROUP_OF_KEY = {
    "data": "datamodules",
    "penalty": "penalties",
    "penalties": "penalties",
    "sampler": "samplers",
    "visible_units": "units",
    "hidden_units": "units",
}
"""The config keys that name a registered class, with the group in which it is found."""


def recipes() -> dict[str, Path]:
    """The shipped configs by name: inside an installed package, or beside a checkout's."""
    package = Path(__file__).parent
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return {f"{path.parent.name}/{path.stem}": path for path in sorted(folder.glob("*/*.yaml"))}


def read_config(name: str | Path) -> Config:
    """The config in a file, or the recipe of that name."""
    path = Path(name) if Path(name).is_file() else recipes().get(str(name))
    if path is None:
        raise RbmlabError(
            f"No config file or recipe {str(name)!r}. Recipes: {', '.join(recipes())}."
        )
    try:
        config = parse_yaml(path.read_text(encoding="utf-8-sig"), str(path))
    except UnicodeDecodeError as error:
        raise RbmlabError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    require(
        isinstance(config, dict), f"{path} is not a config: it has no section such as `model:`."
    )
    return dict(config)


def parse_yaml(text: str, source: str) -> Any:
    """YAML as LightningCLI reads it, in which 1e-3 is a number."""
    import yaml
    from jsonargparse import get_loader

    try:
        return get_loader("yaml")(text)
    except yaml.YAMLError as error:
        raise RbmlabError(f"{source} is not valid YAML: {' '.join(str(error).split())}") from error


def nested(key: str, value: Any) -> Config:
    """{"a": {"b": value}} for the key "a.b"."""
    head, _, rest = key.partition(".")
    return {head: nested(rest, value) if rest else value}


def as_spec(value: str | Mapping[str, Any]) -> Spec:
    """A name, or a mapping with its arguments in or beside `init_args`, in the full form."""
    if isinstance(value, str):
        return {"class_path": value, "init_args": {}}
    require(
        isinstance(value, Mapping) and isinstance(value.get("init_args") or {}, Mapping),
        f"Expected a name or {{class_path: NAME, init_args: {{...}}}}, not {value!r}.",
    )
    beside = {k: v for k, v in value.items() if k not in ("class_path", "init_args")}
    arguments = merge(value.get("init_args") or {}, beside)
    return {"class_path": value.get("class_path"), "init_args": arguments}


def merge(base: Mapping[str, Any], over: Mapping[Any, Any]) -> Config:
    """`over` laid on `base`. Naming another class drops the arguments of the one before."""
    merged = dict(base)
    for given_key, given in over.items():
        [(key, value)] = nested(str(given_key), given).items()
        old = merged.get(key)
        if key in GROUP_OF_KEY and isinstance(value, str | Mapping):
            merged[key] = _merge_spec(as_spec(old or {}), as_spec(value))
        elif isinstance(value, Mapping):
            merged[key] = merge(old if isinstance(old, Mapping) else {}, value)
        else:
            merged[key] = value
    return merged


def _merge_spec(old: Spec, new: Spec) -> Spec:
    name = new["class_path"] or old["class_path"]
    kept = old["init_args"] if old["class_path"] in (None, name) else {}
    return {"class_path": name, "init_args": merge(kept, new["init_args"])}


def differences(old: Any, new: Any, key: str = "") -> list[str]:
    """The dotted keys, as flags write them, at which two configs differ."""
    if not (isinstance(old, Mapping) and isinstance(new, Mapping)):
        return [] if old == new else [key]
    if old.get("class_path") != new.get("class_path"):
        return [key]
    return [
        found
        for name in {**old, **new}
        for found in differences(
            old.get(name), new.get(name), key if name == "init_args" else f"{key}.{name}".strip(".")
        )
    ]
