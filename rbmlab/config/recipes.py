"""Finding the shipped recipes, and reading a config's file."""

from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from rbmlab.config.merging import VERBATIM, PlainConfig
from rbmlab.config.yaml import dump_yaml, parse_yaml
from rbmlab.errors import RbmlabError, require
from rbmlab.migrations.config import upgraded_config


def recipes() -> dict[str, Path]:
    """The shipped configs by name: inside an installed package, or beside a checkout's."""
    package = Path(__file__).parents[1]
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return {f"{path.parent.name}/{path.stem}": path for path in sorted(folder.glob("*/*.yaml"))}


def summary_of(recipe: Path) -> str:
    """The comment in its first line."""
    return recipe.read_text(encoding="utf-8").partition("\n")[0].removeprefix("# ")


def read_config(name: str | Path) -> PlainConfig:
    """The config in a file, or the recipe of that name."""
    path = Path(name) if Path(name).is_file() else recipes().get(str(name))
    if path is None:
        raise RbmlabError(
            f"No config file or recipe {str(name)!r}. Recipes: {', '.join(recipes())}."
        )
    try:
        config = parse_setting(text := path.read_text(encoding="utf-8-sig"), str(path))
    except UnicodeDecodeError as error:
        raise RbmlabError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    require(
        isinstance(config, dict), f"{path} is not a config: it has no section such as `model:`."
    )
    twice = [key for key, count in Counter(_settings_in(config)).items() if count > 1]
    require(not twice, f"{path} gives {', '.join(twice)} twice. Keep one.")
    data = config.get("data")
    if isinstance(data, Mapping) and data.get("class_path") not in (None, "table", "text"):
        config = parse_yaml(text, str(path))  # a plugin's `units` need not be columns' names
    return dict(upgraded_config(config))


def _settings_in(value: Any, key: str = "") -> Iterator[str]:
    """The dotted key of each value, however it is spelt."""
    if not isinstance(value, Mapping):
        yield key
        return
    for name, item in value.items():
        yield from _settings_in(
            item, f"{key}.{name}".replace(".init_args", "", 1).removeprefix(".")
        )


def parse_setting(text: str, source: str, key: str = "") -> Any:
    """The value of a config, or of its dotted `key`."""
    return parse_yaml(text, source, [f"data.{name}" for name in VERBATIM], key)


def dump_config(config: PlainConfig) -> str:
    return dump_yaml(config)
