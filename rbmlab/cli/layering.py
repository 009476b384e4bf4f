"""One pass over the arguments, so that a flag beats a config, which beats a checkpoint.

LightningCLI applies arguments in their order, keeps a class's arguments when the class changes,
and knows classes only by module path. So configs, and the flags that choose a class, are merged
here first; the other flags follow that merged config into the parser.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path
from typing import Any

from rbmlab import registry
from rbmlab.config.config import SECTIONS
from rbmlab.config.merging import GROUP_OF_KEY, VERBATIM, PlainConfig, merge, nested
from rbmlab.config.recipes import parse_setting, read_config
from rbmlab.core.objectives.losses import uses_sampler
from rbmlab.errors import require, require_choice
from rbmlab.lightning.cli import import_path, with_import_paths

_SECTIONS = ("model", "finetune", "trainer", "model.label")
_FREE_FORM = ("model.layers", "finetune.trainer")


@dataclass
class Arguments:
    """A command line taken apart."""

    ckpt_path: str | None = None
    configs: list[PlainConfig] = field(default_factory=list)
    choices: list[PlainConfig] = field(default_factory=list)
    """The flags that are merged here, each as a config."""
    flags: list[str] = field(default_factory=list)
    keys: list[str] = field(default_factory=list)
    """The names of all flags."""

    def merged_config(self, *bases: PlainConfig) -> PlainConfig:
        """The configs and the choices of classes, laid on `bases`."""
        return reduce(merge, [*bases, *self.configs, *self.choices], PlainConfig())

    def take_section(self, name: str) -> PlainConfig:
        """Remove a section that the parser does not know from the configs and flags, merged."""
        section: PlainConfig = {}
        for layer in (*self.configs, *self.choices):
            for key in [key for key in layer if str(key).partition(".")[0] == name]:
                for dotted, value in _leaves(key, layer.pop(key)):
                    # Keys of the space stay whole, since one may begin another.
                    head, _, rest = dotted.removeprefix(f"{name}.").partition(".")
                    require(rest or head != "space", f"{name}.space must hold config keys.")
                    section[head] = section.get(head, {}) | {rest: value} if rest else value
        return section


def _leaves(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Dotted keys with their values. A range, which has `low` or `high`, is one value."""
    if not isinstance(value, Mapping) or {"low", "high"} & {*value}:
        yield key, value
        return
    for name, child in value.items():
        yield from _leaves(key if name in ("class_path", "init_args") else f"{key}.{name}", child)


def _pairs(arguments: list[str]) -> Iterator[tuple[str, str | None]]:
    """Each flag with its value, if it has one."""
    rest = list(arguments)
    while rest:
        flag = rest.pop(0)
        require(flag.startswith("-"), f"Unexpected argument {flag!r}. Write lists as '[500,500]'.")
        flag, equals, value = flag.partition("=")
        if not equals and rest and not rest[0].startswith("--"):
            yield flag, rest.pop(0)
        else:
            yield flag, value if equals else None


def split_arguments(arguments: list[str], recipes: Mapping[str, PlainConfig] = {}) -> Arguments:
    """`recipes` take the place of the shipped ones with their names."""
    args = Arguments()
    for flag, value in _pairs(arguments):
        key = "config" if flag == "-c" else flag.removeprefix("--")
        args.keys.append(key)
        if value is None:
            args.flags.append(flag)
        elif key == "ckpt_path":
            args.ckpt_path = value
        elif key == "config":
            args.configs.append(recipes.get(value) or read_config(value))
        elif key.partition(".")[0] == "sweep":
            args.choices.append(nested(key, parse_setting(value, flag)))
        elif key.removeprefix("data.").removeprefix("init_args.").partition(".")[0] in VERBATIM:
            args.flags.append(f"{flag}={value}")
        elif _chooses_a_class(key) or key in _SECTIONS or key.startswith(_FREE_FORM):
            is_file = value.endswith((".yaml", ".yml")) and Path(value).is_file()
            chosen = read_config(value) if is_file else parse_setting(value, flag, key)
            args.choices.append(nested(key, chosen))
            if chosen is None:  # as always, the later flag wins
                args.flags = [other for other in args.flags if not other.startswith(f"{flag}.")]
        elif key.endswith(".help") and (owner := key.split(".")[-2]) in GROUP_OF_KEY:
            args.flags.append(f"{flag}={import_path(GROUP_OF_KEY[owner], value)}")
        else:
            args.flags.append(f"{flag}={value}")
    if args.configs and _asks_for_no_sampler(args):
        # An objective that is chosen by a flag beats the configs' sampler and centring.
        args.configs.append({"model": {"sampler": "cd", "centred": False}})
    return args


def _chooses_a_class(key: str) -> bool:
    """Other classes may have arguments of their own that are called machine or objective."""
    owner, _, last = key.removesuffix(".class_path").rpartition(".")
    return last in GROUP_OF_KEY and (owner == "model" or last not in ("machine", "objective"))


def _asks_for_no_sampler(args: Arguments) -> bool:
    model = Arguments(choices=args.choices).merged_config().get("model")
    chosen = model.get("objective") if isinstance(model, Mapping) else None
    if isinstance(chosen, Mapping) and chosen["class_path"]:
        return not uses_sampler(registry.get("objectives", chosen["class_path"]))
    return False


def for_the_parser(config: PlainConfig) -> PlainConfig:
    """The config with each registered name turned into its class's import path."""

    def section(values: Mapping[str, Any]) -> PlainConfig:
        return {
            key: with_import_paths(GROUP_OF_KEY[key], value)
            if key in GROUP_OF_KEY and value is not None
            else value
            for key, value in values.items()
        }

    for name in config:
        require_choice("section of the config:", name, SECTIONS)
    for name in ("model", "trainer"):
        require(isinstance(config.get(name, {}), Mapping), f"`{name}` must hold settings.")
    return section(config) | {"model": section(config.get("model", {}))}
