"""The parser's complaints, which list every type that it tried, as one sentence."""

import re

from rbmlab.errors import RbmlabError

_KINDS = {
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "str": "text",
    "NoneType": "null",
}


def in_plain_words(error: BaseException, command: str) -> str:
    """Our own message if one caused the error, else the setting, its value and what it takes."""
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, RbmlabError):
            return str(cause)
        cause = cause.__cause__
    text = str(error)
    keys = [*dict.fromkeys(re.findall(r"""(?:Parser key "|Group ')([^"']+)""", text))]
    if unknown := re.search(r"[Oo]ption '([^']+)'|unrecognized arguments: -*([^= ]+)", text):
        key = ".".join([*keys, unknown[1] or unknown[2]])
        return f"There is no setting {key}. `rbmlab {command} {_help(keys)}` lists them."
    if bare := re.search(r"argument (\S+): expected one argument", text):
        return f"{bare[1]} needs a value."
    key, own = ".".join(keys) or "The config", text.rpartition("Parser key")[2]
    if name := re.search(r"Expected a dot import path string: (.*)", own):
        return f"{key} cannot be {name[1]}: it takes settings, or a class that can be imported."
    if missing := re.search(r"required: (.*)|[Kk]ey \"?([\w.]+)\"? is required", text):
        return f"{key} needs a value for {missing[1] or missing[2]}."
    if not keys and (refusal := re.search(r"(?m)^\s*- (?!Expected a )(.+)", text)):
        return refusal[1]  # from a plugin's constructor
    found = re.match(r"[^\n]*\n\s*Expected a (.*)\. Got value: (.*)", own) or re.search(
        r"Subtypes: \[([^\n]*)\].*?Given value: ([^\n]*)", own, re.DOTALL
    )
    if not (found or keys):
        return " ".join(text.split())
    if not found:
        return f"{key} is not valid: {' '.join(own.partition(':')[2].split())}"
    return f"{key} cannot be {found[2][:80]}: it takes {', or '.join(_in_words(found[1]))}."


def _help(keys: list[str]) -> str:
    chosen = keys and keys[0].endswith(
        ("data", "penalty", "sampler", "units", "machine", "objective")
    )
    return f"--{keys[0]}.help NAME" if chosen else "--help"


def _in_words(types: str) -> list[str]:
    words = []
    for name, inner in re.findall(r"(?:<class ')?([\w.]+)(?:'>|\[((?:[^][]|\[.*?\])*)\])", types):
        if name.endswith("Literal"):
            words += inner.split(", ")
        elif name == "list":
            words.append(
                "a list such as [500,500]"
                if inner == "int" or "'auto'" in inner
                else "a list in brackets"
            )
        else:
            words.append(_KINDS.get(name, "settings in braces, as in '{key: value}'"))
    return [*dict.fromkeys(words)]
