"""The parser's errors, which list every type that it tried, as one sentence."""

import re

from rbmlab.errors import RbmlabError

_CLASS_KEYS = ("data", "penalty", "sampler", "units", "machine", "objective")
_TYPE_NAMES = {
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "str": "text",
    "NoneType": "null",
}


def explain_parser_error(error: BaseException, command: str) -> str:
    """rbmlab's message if one caused the error, else the setting, its value and what it takes."""
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, RbmlabError):
            return str(cause)
        cause = cause.__cause__
    text = str(error)
    keys = [*dict.fromkeys(re.findall(r"""(?:Parser key "|Group ')([^"']+)""", text))]
    if unknown := re.search(r"[Oo]ption '([^']+)'|unrecognized arguments: -*([^= ]+)", text):
        key = ".".join([*keys, unknown[1] or unknown[2]])
        return f"There is no setting {key}. `rbmlab {command} {_help_flag(keys)}` lists them."
    if no_value := re.search(r"argument (\S+): expected one argument", text):
        return f"{no_value[1]} needs a value."
    key, detail = ".".join(keys) or "The config", text.rpartition("Parser key")[2]
    if name := re.search(r"Expected a dot import path string: (.*)", detail):
        return f"{key} cannot be {name[1]}: it takes settings, or a class that can be imported."
    if missing := re.search(r"required: (.*)|[Kk]ey \"?([\w.]+)\"? is required", text):
        return f"{key} needs a value for {missing[1] or missing[2]}."
    if not keys and (refusal := re.search(r"(?m)^\s*- (?!Expected a )(.+)", text)):
        return refusal[1]  # from a plugin's constructor
    one_type = re.match(r"[^\n]*\n\s*Expected a (.*)\. Got value: (.*)", detail)
    union = re.search(r"Subtypes: \[([^\n]*)\].*?Given value: ([^\n]*)", detail, re.DOTALL)
    if mismatch := one_type or union:
        types, value = mismatch.groups()
        return f"{key} cannot be {value[:80]}: it takes {', or '.join(_in_words(types))}."
    if keys:
        return f"{key} is not valid: {' '.join(detail.partition(':')[2].split())}"
    return " ".join(text.split())


def _help_flag(keys: list[str]) -> str:
    is_class = keys and keys[0].endswith(_CLASS_KEYS)
    return f"--{keys[0]}.help NAME" if is_class else "--help"


def _in_words(types: str) -> list[str]:
    words = []
    for name, inner in re.findall(r"(?:<class ')?([\w.]+)(?:'>|\[((?:[^][]|\[.*?\])*)\])", types):
        if name.endswith("Literal"):
            words += inner.split(", ")
        elif name == "list":
            of_sizes = inner == "int" or "'auto'" in inner
            words.append("a list such as [500,500]" if of_sizes else "a list in brackets")
        else:
            words.append(_TYPE_NAMES.get(name, "settings in braces, as in '{key: value}'"))
    return [*dict.fromkeys(words)]
