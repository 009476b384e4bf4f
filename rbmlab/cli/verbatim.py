"""The settings that hold the user's own words, kept away from the parser.

jsonargparse reads text as YAML wherever it can and splits keys at dots, so that a column named
`no`, `1e3` or `Sepal.Length` would not come through it unchanged.
"""

import re
from collections.abc import Mapping
from typing import Any

from rbmlab import registry
from rbmlab.config.merging import VERBATIM, PlainConfig, as_spec
from rbmlab.config.recipes import parse_setting
from rbmlab.io.examples import FileOptions
from rbmlab.io.names import as_list

_QUOTED_ITEM = re.compile(r"""[\[,]\s*["']""")


def take_verbatim(
    config: PlainConfig, flags: list[str]
) -> tuple[PlainConfig, PlainConfig, list[str]]:
    """Those arguments of the data module, and the config and the flags without them."""
    spec = as_spec(config["data"] or {})
    cls = spec["class_path"] and registry.get("datamodules", spec["class_path"])
    if not (cls and issubclass(cls, FileOptions)):
        return {}, config, flags
    keys = [key for key in VERBATIM if key in cls.__dataclass_fields__]
    verbatim = {key: spec["init_args"].pop(key) for key in keys if key in spec["init_args"]}
    rest = []
    for flag in flags:
        name, equals, text = flag.partition("=")
        key, _, column = name.removeprefix("--data.").removeprefix("init_args.").partition(".")
        if not (equals and name.startswith("--data.") and key.removesuffix("+") in keys):
            rest.append(flag)
        elif column:
            earlier = verbatim.get(key)
            verbatim[key] = {**(earlier if isinstance(earlier, Mapping) else {}), column: text}
        elif key.endswith("+"):
            verbatim[key[:-1]] = as_list(verbatim.get(key[:-1])) + as_list(
                flag_value(text, name, key[:-1])
            )
        else:
            verbatim[key] = flag_value(text, name, key)
    return verbatim, config | {"data": spec}, rest


def flag_value(text: str, flag: str, key: str = "ignore") -> Any:
    """A name as it is, or a list. Without quotes, an item is anything between commas."""
    is_list = text.startswith("[") and text.endswith("]")
    is_mapping = key in ("units", "dates") or (key == "identifiers" and text.startswith("{"))
    if text == "null" or is_mapping or (is_list and _QUOTED_ITEM.search(text)):
        return parse_setting(text, flag, f"data.{key}")
    return [item.strip() for item in text[1:-1].split(",") if item.strip()] if is_list else text
