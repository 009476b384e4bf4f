"""Until when a setting may change. Each field of a config says so itself."""

from dataclasses import field
from enum import IntEnum, auto
from typing import Any


class Until(IntEnum):
    """The moments in a model's life, in their order."""

    WEIGHTS = auto()
    """The model gets its shape and its preprocessing."""
    RUN_START = auto()
    STAGE_START = auto()
    STAGE_END = auto()
    ALWAYS = auto()


def setting(default: Any, until: Until, *, in_test: bool = False, but: str = "") -> Any:
    """A dataclass's field that may change until then, and with `in_test` also for `test`.

    `but` names one of its own arguments that may change until its stage ends.
    """
    return field(default=default, metadata={"until": until, "in_test": in_test, "but": but})


def _metadata(cls: Any, name: str) -> Any:
    return getattr(cls.__dataclass_fields__.get(name), "metadata", {})


def until_of(cls: Any, key: str, usual: Until) -> Until:
    """That of a dotted key of a dataclass, or the `usual` one if its field does not say."""
    name, _, rest = key.partition(".")
    if name in getattr(cls, "locations", ()):
        return Until.ALWAYS
    if rest and rest == _metadata(cls, name).get("but"):
        return Until.STAGE_END
    return Until(_metadata(cls, name).get("until", usual))


def free_in_test(cls: Any) -> list[str]:
    """The fields of a dataclass that `test` and `validate` may change."""
    return [
        name
        for name in dict.fromkeys([*cls.__dataclass_fields__, *getattr(cls, "locations", ())])
        if _metadata(cls, name).get("in_test")
        or until_of(cls, name, Until.RUN_START) == Until.ALWAYS
    ]
