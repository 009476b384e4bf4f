"""YAML as configs are read and written: 1e-3 is a number, 010 is ten, and no key stands twice."""

import re
from collections.abc import Collection, Iterator
from typing import Any

import yaml

from rbmlab.errors import RbmlabError, require

MOST_VALUES = 100_000

_TAG = "tag:yaml.org,2002:"
_WHOLE = re.compile(r"[-+]?\d[\d_]*\Z", re.ASCII)
_FRACTION = re.compile(
    r"(?:[-+]?(?:\d[\d_]*\.?[\d_]*|\.\d[\d_]*)(?:e[-+]?\d+)?|[-+]?\.inf|\.nan)\Z", re.I | re.ASCII
)


class _Loader(yaml.SafeLoader):
    def whole_number(self, node: yaml.ScalarNode) -> int:
        return int(node.value.replace("_", ""))


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def choose_scalar_style(self) -> str:
        """Double quotes, which can stand inside a shell's single ones."""
        return str(super().choose_scalar_style()).replace("'", '"')

    def text(self, value: str) -> yaml.ScalarNode:
        return self.represent_scalar(f"{_TAG}str", value, None if value.isprintable() else '"')


_Loader.yaml_implicit_resolvers = {
    start: [rule for rule in rules if rule[0].removeprefix(_TAG) in ("bool", "null", "merge")]
    for start, rules in yaml.SafeLoader.yaml_implicit_resolvers.items()
}
for _cls in (_Loader, _Dumper):  # the dumper quotes what this or any other YAML would not keep
    _cls.add_implicit_resolver(f"{_TAG}int", _WHOLE, "-+0123456789")
    _cls.add_implicit_resolver(f"{_TAG}float", _FRACTION, "-+.0123456789")
_Loader.add_constructor(f"{_TAG}int", _Loader.whole_number)
_Dumper.add_representer(str, _Dumper.text)


_NO_NAMES = (":bool", ":float", ":timestamp")


def dump_yaml(value: Any, *, inline: bool = False, escaped: bool = False) -> str:
    """YAML that `load_yaml` reads back: `inline` as a flag takes it, and `escaped` in ASCII."""
    style: dict[str, Any] = {"default_flow_style": True, "width": 10**6} if inline else {}
    text: str = yaml.dump(
        value, Dumper=_Dumper, sort_keys=False, allow_unicode=not escaped, **style
    )
    return text.strip() if inline else text


def load_yaml(text: str, verbatim: Collection[str] = (), under: str = "") -> Any:
    """The value of some YAML. Below the dotted keys in `verbatim`, `no` and `007` stay text."""
    loader = _Loader(text)
    root = loader.get_single_node()
    for count, (key, node) in enumerate(_nodes(root, under)):
        require(count < MOST_VALUES or "*" not in text, "Its aliases give too many values.")
        if isinstance(node, yaml.MappingNode):
            _refuse_repeats(node)
            for name, _ in node.value:  # a key is a name, such as that of the class `no`
                name.tag = f"{_TAG}str" if name.tag.endswith(_NO_NAMES) else name.tag
        elif isinstance(node, yaml.ScalarNode) and ".".join(key.split(".")[:2]) in verbatim:
            kept = node.tag == f"{_TAG}null" or re.fullmatch(r"0|-?[1-9]\d*", node.value)
            node.tag = node.tag if kept else f"{_TAG}str"
    return root and loader.construct_document(root)


def parse_yaml(text: str, source: str, verbatim: Collection[str] = (), under: str = "") -> Any:
    """`load_yaml`, with any fault as a message about `source`."""
    try:
        return load_yaml(text, verbatim, under)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise RbmlabError(f"{source} is not valid YAML: {' '.join(str(error).split())}") from error


def _nodes(node: yaml.Node | None, key: str) -> Iterator[tuple[str, yaml.Node | None]]:
    """Every node, with the dotted key that leads to it."""
    yield key, node
    if isinstance(node, yaml.SequenceNode):
        for item in node.value:
            yield from _nodes(item, key)
    elif isinstance(node, yaml.MappingNode):
        for name, value in node.value:
            yield key, name
            below = f"{key}.{name.value}".replace(".init_args", "").removeprefix(".")
            yield from _nodes(value, below)


def _refuse_repeats(node: yaml.MappingNode) -> None:
    lines: dict[str, int] = {}
    for key, _ in node.value:
        name, line = str(key.value), key.start_mark.line + 1
        require(
            name not in lines or name == "<<",
            f"{name!r} stands at line {lines.get(name)} and again at line {line}, and the second "
            "would discard the first. Join them.",
        )
        lines[name] = line
