"""The base of everything that a config can name."""

import inspect
from typing import Any, ClassVar, Self


class Component:
    """Remembers its constructor's arguments, for a checkpoint to store as plain values."""

    registry_group: ClassVar[str]
    """Where the registry keeps the subclasses of a base that sets it."""
    _given: tuple[tuple[Any, ...], dict[str, Any]]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        component = super().__new__(cls)
        component._given = (args, kwargs)
        return component

    def __init__(self) -> None:
        super().__init__()


class RemembersArguments:
    """Remembers which arguments its constructor was given, even if they equal their defaults."""

    _named: frozenset[str] = frozenset()

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        instance = super().__new__(cls)
        positional = list(inspect.signature(cls.__init__).parameters)[1 : 1 + len(args)]
        vars(instance)["_named"] = frozenset([*positional, *kwargs])
        return instance


def arguments_of(component: Component) -> dict[str, Any]:
    """The arguments that `component` was made with, defaults included."""
    args, kwargs = component._given
    bound = inspect.signature(type(component).__init__).bind(component, *args, **kwargs)
    bound.apply_defaults()
    arguments: dict[str, Any] = {}
    for name, value in list(bound.arguments.items())[1:]:
        kind = bound.signature.parameters[name].kind
        if kind is inspect.Parameter.VAR_KEYWORD:
            arguments |= value
        elif kind is not inspect.Parameter.VAR_POSITIONAL:
            arguments[name] = value
    return arguments
