"""Writes keys.md and python.md beside this file, from the source's signatures and docstrings."""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from docstring_parser import Style, parse
from docstring_parser.attrdoc import AttributeDocstrings

import rbmlab
from rbmlab import estimators, registry, testing
from rbmlab.config import recipes
from rbmlab.config.yaml import dump_yaml
from rbmlab.data.files import FileModule
from rbmlab.estimators.base import Estimator
from rbmlab.io.examples import SourceFacts
from rbmlab.sweeps.space import Search

NOTICE = "<!-- `make docs` writes this page from the source's docstrings. Edit those. -->"

KEYS = """\
# Config keys

This page lists every key of a config. A key is also a flag, so `model.lr` is `--model.lr 0.1`.
The defaults are those without a recipe, and `rbmlab recipes NAME` shows which of them a recipe
changes. [The command line](../cli.md#configs) explains how configs and flags combine.

## The top level

| Key | Meaning |
|---|---|
| `seed_everything` | Decides the validation split, the first weights, the batches and the noise; \
0 by default. |
| `data` | The name of a data module, with [its keys](#data). |
| `model` | [Pretraining](#model). |
| `finetune` | [Fine-tuning](#finetune), or null to skip it. |
| `trainer` | The arguments of [Lightning's Trainer](../cli.md#the-trainer), such as \
`default_root_dir` and `devices`. |
| `save_every` | Seconds between writes of `last.ckpt`; 60 by default. |
| `sweep` | [What `rbmlab sweep` searches](#sweep). |"""

PYTHON = """\
# Python interface

This page is the public interface, together with the commands, their flags, the
[config keys](keys.md), the registered names and the names of metrics. A program that uses only
these keeps working in later releases. Everything else in the package may change.
[Python](../python.md) and [Plugins](../plugins.md) show how to use it."""

GROUPS = {
    "machines": "`model.machine`",
    "units": "`model.visible_units` or `model.hidden_units`",
    "penalties": "`model.penalty`",
    "samplers": "`model.sampler`",
    "objectives": "`model.objective`",
}
BY_KEYS = {
    "Pretraining": "model",
    "Finetuning": "finetune",
    "Label": "modellabel",
    "DataModule": "data",
}
MEMBERS = {
    "Model": "predict predict_proba classes transform inverse_transform sample impute anomalies "
    "free_energy log_likelihood dynamics at_update to save load machine history",
    "Pretraining": "model forward load_from_checkpoint",
    "Finetuning": "on model forward load_from_checkpoint",
    "RBM": "from_weights weight visible_bias hidden_bias phase energy free_energy log_partition "
    "gibbs draws sample_visible mean_visible",
    "Phase": "visible field activity",
    "Machine": "layers build input_of features feature_count decode unrolled",
    "Layout": "picture_shape columns",
    "Units": "log_partition sample log_base mean field_slope log_partitions values states bounds "
    "check scaling from_data to_data field_for in_gauge can_face setup draws sample_sum",
    "Penalty": "mean_cost row_cost weight_cost mean_slope setup scale_to_data observe "
    "needs_probabilities gauged",
    "Sampler": "draw start chain_count statistics",
    "Objective": "loss chain_loss",
    "DataModule": "read read_test locations read_new_rows",
    "Examples": "source weights targets",
}
"""The members that are promised. Those of an estimator are all that `estimator_members` finds."""

CHAPTERS = {
    "Training and loading": "load fit evaluate compare Pretraining Finetuning Label create register"
    " import_model export_model old_pickles",
    "Models": "Model Machine DBN RBM Block Phase Layout",
    "Classes for plugins": "Units Penalty Sampler Objective DataModule Examples bernoulli",
    "Errors": "RbmlabError RbmlabWarning",
}
KINDS = {int: "whole number", float: "number", bool: "true or false", str: "text", NoneType: "null"}


def prose(text: str) -> str:
    """Text as Markdown shows it unchanged, outside its backticks."""
    parts = text.split("`")
    parts[::2] = [re.sub(r"[*<]|\[(?=[^]]*]\()", r"\\\g<0>", part) for part in parts[::2]]
    return "`".join(parts)


def table(heads: list[str], rows: list[list[str]]) -> str:
    cells = [[" ".join(cell.split()).replace("|", r"\|") for cell in row] for row in rows]
    return "\n".join(f"| {' | '.join(row)} |" for row in [heads, ["---"] * len(heads), *cells])


def about(documented: Any) -> str:
    """Its docstring, less the arguments."""
    return prose(parse(inspect.getdoc(documented), Style.GOOGLE).description.strip())


def meanings(owner: Any) -> dict[str, str]:
    """What its docstrings, or those of its bases, say of each argument and attribute."""
    found: dict[str, str] = {}
    for base in reversed(getattr(owner, "__mro__", [owner])):
        if base.__module__.startswith("rbmlab"):
            found |= {p.arg_name: p.description for p in parse(base.__doc__, Style.GOOGLE).params}
            if inspect.isclass(base):
                found |= {k: v[0] for k, v in AttributeDocstrings().get_attr_docs(base).items()}
    return {name: prose(text) for name, text in found.items()}


def kinds(hint: Any) -> list[str]:
    """The values that a type allows, in a config's words."""
    origin = get_origin(hint) or hint
    if origin in (Union, UnionType):
        return [*dict.fromkeys(kind for argument in get_args(hint) for kind in kinds(argument))]
    if origin is Literal:
        return [f"`{value}`" for value in get_args(hint)]
    if hasattr(origin, "registry_group"):
        return ["name"]
    return [KINDS.get(origin, "list" if origin is list else "mapping")]


def arguments(cls: type) -> dict[str, inspect.Parameter]:
    found = [*inspect.signature(cls.__init__).parameters.values()][1:]
    return {
        parameter.name: parameter
        for parameter in found
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    }


def keys_of(cls: type, prefix: str = "") -> list[list[str]]:
    said = meanings(cls)
    return [
        [
            f"`{prefix}{name}`",
            ", ".join(kinds(parameter.annotation)),
            "required"
            if parameter.default is parameter.empty
            else f"`{written(parameter.default)}`",
            said[name],
        ]
        for name, parameter in arguments(cls).items()
    ]


def written(value: Any) -> str:
    return dump_yaml([value], inline=True)[1:-1]


def keys(title: str, text: str, rows: list[list[str]]) -> Iterator[str]:
    yield from (title, text)
    if rows:
        yield table(["Key", "Takes", "Default", "Meaning"], rows)


def built_in(group: str) -> dict[str, type]:
    names = [name for name in registry.names(group) if registry.is_built_in(group, name)]
    found = {name: registry.get(group, name) for name in names}
    return dict(sorted(found.items()))


def data_keys() -> Iterator[str]:
    common = keys_of(rbmlab.DataModule, "data.")
    of_files = [row for row in keys_of(FileModule, "data.") if row not in common]
    yield from keys("## data", "Every data module has these keys.", common)
    yield from keys("### Files", "The data modules `table` and `text` also have these.", of_files)
    for name, cls in built_in("datamodules").items():
        shown = common + of_files * issubclass(cls, FileModule)
        rows = [row for row in keys_of(cls, "data.") if row not in shown]
        yield from keys(f"### {name}", about(cls), rows)


def keys_page() -> Iterator[str]:
    yield KEYS
    yield from data_keys()
    sections = {"model": rbmlab.Pretraining, "model.label": rbmlab.Label}
    for key, cls in (sections | {"finetune": rbmlab.Finetuning, "sweep": Search}).items():
        yield from keys(f"## {key}", about(cls), keys_of(cls, f"{key}."))
    for group, place in GROUPS.items():
        yield f"## {group.capitalize()}"
        yield f"Give one of these names to {place}. Its own keys then stand below that key."
        for name, cls in built_in(group).items():
            yield from keys(f"### {name}", about(cls), keys_of(cls))
    yield "## Recipes"
    rows = [[f"`{name}`", recipes.summary_of(path)] for name, path in recipes.recipes().items()]
    yield table(["Recipe", "What it trains"], rows)


def call(name: str, function: Any) -> str:
    """The name with its arguments and their defaults."""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    ]
    return f"{name}{inspect.Signature(parameters)}".replace(repr(SourceFacts()), "{}")


def members(cls: type, names: list[str]) -> Iterator[str]:
    attributes = meanings(cls)
    for name in names:
        member = getattr(cls, name, None)
        is_method = inspect.isroutine(member)
        text = about(member) if is_method or isinstance(member, property) else attributes[name]
        yield f"**`{call(name, member) if is_method else name}`**\\\n{text}"


def entry(module: Any, name: str, promised: list[str]) -> Iterator[str]:
    member, path = getattr(module, name), f"{module.__name__}.{name}"
    yield f"### {name}"
    if name in BY_KEYS:
        yield about(member)
        yield f"The arguments of `{path}` are [its keys](keys.md#{BY_KEYS[name]})."
    else:
        start = (
            member.__init__ if inspect.isclass(member) and not issubclass(member, tuple) else member
        )
        is_ours = getattr(start, "__module__", "").startswith("rbmlab")
        yield f"```python\n{call(path, start) if is_ours and name != 'Model' else path}\n```"
        yield about(member)
        if described := parse(member.__doc__, Style.GOOGLE).params:
            rows = [[f"`{each.arg_name}`", prose(each.description)] for each in described]
            yield table(["Argument", "Meaning"], rows)
    yield from members(member, promised)


def estimator_members(cls: type, *, beyond: tuple[type, ...] = ()) -> list[str]:
    bases = [
        base for base in cls.__mro__ if base.__module__.startswith("rbmlab") and base not in beyond
    ]
    found = {
        name: member for base in bases for name, member in vars(base).items() if name[0] != "_"
    }
    is_ours = (
        name for name, member in found.items() if member is not None and "_request" not in name
    )
    return [name for name in is_ours if name not in ("holding", "set_output")]


def python_page() -> Iterator[str]:
    yield PYTHON
    yield "## Estimators"
    yield "### Every estimator"
    yield "Beside scikit-learn's usual methods, such as `fit_transform`, each has these."
    yield "Only `RBMImputer` and `RBMOutlierDetector` have none of them but `save`."
    yield from members(Estimator, estimator_members(Estimator))
    for name in estimators.__all__:
        if inspect.isclass(cls := getattr(estimators, name)):
            yield from entry(estimators, name, estimator_members(cls, beyond=Estimator.__mro__))
    for title, names in CHAPTERS.items():
        yield f"## {title}"
        for name in names.split():
            yield from entry(rbmlab, name, MEMBERS.get(name, "").split())
    yield "## Checks for plugins"
    yield about(testing)
    for name in testing.__all__:
        yield from entry(testing, name, [])


def pages() -> dict[Path, str]:
    made = {"keys.md": keys_page(), "python.md": python_page()}
    return {Path(__file__).with_name(k): "\n\n".join([NOTICE, *v]) + "\n" for k, v in made.items()}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8", newline="\n")
