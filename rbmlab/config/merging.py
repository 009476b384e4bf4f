"""Configs as plain nested dictionaries: layering them, comparing them, and their flags."""

from collections.abc import Iterator, Mapping
from typing import Any

from rbmlab.errors import require

PlainConfig = dict[str, Any]

Spec = dict[str, Any]
"""A registered class with its arguments: {"class_path": name, "init_args": {...}}."""

GROUP_OF_KEY = {
    "data": "datamodules",
    "penalty": "penalties",
    "penalties": "penalties",
    "sampler": "samplers",
    "visible_units": "units",
    "hidden_units": "units",
    "machine": "machines",
    "objective": "objectives",
}
"""The config keys that name a registered class, with the group in which it is found."""

SPEC_ARGUMENTS = ("penalty", "penalties", "sampler")
"""The arguments through which one registered class takes another by name."""

VERBATIM = (
    "label",
    "weight",
    "text",
    "ignore",
    "identifiers",
    "units",
    "dates",
    "missing",
    "sheet",
    "stop_words",
    "extra_stop_words",
)
"""The keys of `data` that hold the user's own words, such as columns' names. No parser reads more
into them: they are never split at a dot, nor taken for a number, a boolean or a class."""

BY_CLASS = "class_weight"
"""The key of `finetune` whose own keys are the user's classes, which are not split at a dot."""

STORED_TRAINER_KEYS = ("precision", "max_epochs", "max_steps", "check_val_every_n_epoch")
"""The trainer's settings that shape the result. Devices, loggers and callbacks are never stored."""


def stored_trainer(settings: dict[str, Any] | None) -> dict[str, Any]:
    return {key: value for key, value in (settings or {}).items() if key in STORED_TRAINER_KEYS}


def nested(key: str, value: Any) -> PlainConfig:
    """{"a": {"b.c": value}} for the key "a.b.c". Whoever takes `a` decides what `b.c` means."""
    head, _, rest = key.partition(".")
    return {head: {rest: value} if rest else value}


def as_spec(value: str | Mapping[str, Any]) -> Spec:
    """A name, or a mapping with its arguments in or beside `init_args`, in the full form."""
    if isinstance(value, str):
        return {"class_path": value, "init_args": {}}
    require(
        isinstance(value, Mapping) and isinstance(value.get("init_args") or {}, Mapping),
        f"Expected a name or {{class_path: NAME, init_args: {{...}}}}, not {value!r}.",
    )
    spec: Spec = {"class_path": value.get("class_path"), "init_args": {}}
    beside = {k: v for k, v in value.items() if k not in spec}
    for key, given in [*(value.get("init_args") or {}).items(), *beside.items()]:
        argument = nested(str(key).removeprefix("init_args."), given)
        spec["init_args"] = _merge_arguments(spec["init_args"], argument)
    return spec


def merge(
    base: Mapping[str, Any], over: Mapping[Any, Any], *, names_classes: bool = True
) -> PlainConfig:
    """`over` laid on `base`. Naming another class drops the arguments of the one before.

    No key of a trainer names a registered class, so a logger may have the tag `machine`.
    """
    merged = dict(base)
    for given_key, given in over.items():
        [(key, value)] = nested(str(given_key), given).items()
        old = merged.get(key)
        if names_classes and key in GROUP_OF_KEY and isinstance(value, str | Mapping):
            merged[key] = _merge_spec(old, value)
        elif key == BY_CLASS and isinstance(value, Mapping):
            merged[key] = {
                **(old if isinstance(old, Mapping) else {}),
                **{str(k): value[k] for k in value},
            }
        elif isinstance(value, Mapping):
            below = old if isinstance(old, Mapping) else {}
            merged[key] = merge(below, value, names_classes=names_classes and key != "trainer")
        else:
            merged[key] = value
    return merged


def _merge_spec(base: Any, over: str | Mapping[str, Any]) -> Spec:
    old, new = as_spec(base or {}), as_spec(over)
    name = new["class_path"] or old["class_path"]
    kept = old["init_args"] if old["class_path"] in (None, name) else {}
    return {"class_path": name, "init_args": _merge_arguments(kept, new["init_args"])}


def _merge_arguments(base: Mapping[str, Any], over: Mapping[str, Any]) -> PlainConfig:
    """A class's arguments. The keys of a mapping among them are the user's, and stay whole."""
    merged = dict(base)
    for key, value in over.items():
        old = merged.get(key)
        if isinstance(value, str | Mapping) and is_spec(key, value):
            merged[key] = _merge_spec(old, value)
        else:
            both = isinstance(old, Mapping) and isinstance(value, Mapping)
            merged[key] = {**merged[key], **value} if both else value
    return merged


def is_spec(argument: str, value: Any) -> bool:
    """Whether an argument of a registered class names another such class."""
    if argument in SPEC_ARGUMENTS:
        return isinstance(value, str | list | Mapping)
    if not isinstance(value, Mapping) or "class_path" not in value:
        return False
    return argument not in VERBATIM or isinstance(value.get("init_args"), Mapping)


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


def as_flags(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    """Settings under the names of their flags. Those that hold the user's own words stay whole."""
    if (
        not isinstance(value, Mapping)
        or key.removeprefix("data.") in VERBATIM
        or key.endswith(BY_CLASS)
    ):
        yield key, value
        return
    for name, item in value.items():
        hidden = name in ("class_path", "init_args")
        yield from as_flags(item, key if hidden else f"{key}.{name}".lstrip("."))
