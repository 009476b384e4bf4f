"""What rbmlab raises and warns when the cure is in the user's hands."""

from collections.abc import Iterable


class RbmlabError(ValueError):
    """A mistake in settings, data or files. The message names the cause and the cure."""


class RbmlabWarning(UserWarning):
    """Something in the data or the model that the user should look at."""


def require(condition: object, message: str) -> None:
    """Raise `RbmlabError` with `message` unless `condition` holds."""
    if not condition:
        raise RbmlabError(message)


def require_positive(**settings: float | None) -> None:
    """Refuse any setting that is given and is not a finite number above zero."""
    for name, value in settings.items():
        require(value is None or 0 < value < float("inf"), f"{name} must be above 0, not {value}.")


def require_non_negative(**settings: float | None) -> None:
    """Refuse any setting that is given and is not a finite number of at least zero."""
    for name, value in settings.items():
        require(
            value is None or 0 <= value < float("inf"), f"{name} must be 0 or more, not {value}."
        )


def require_fraction(**settings: float | None) -> None:
    """Refuse any setting that is given and lies outside [0, 1)."""
    for name, value in settings.items():
        require(
            value is None or 0 <= value < 1, f"{name} must be at least 0 and below 1, not {value}."
        )


def require_choice(name: str, value: object, choices: Iterable[object]) -> None:
    """Refuse a setting that is not one of `choices`."""
    known = list(choices)
    require(value in known, f"Unknown {name} {value!r}. Known: {', '.join(map(str, known))}.")


def some(items: Iterable[object], most: int = 8) -> str:
    """The first few of `items`, for a message."""
    shown = [repr(item) for item in items]
    rest = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest


def counted(count: int, one: str, many: str | None = None) -> str:
    """`1 row`, or `1,200 rows`."""
    return f"{count:,} {one if count == 1 else many or one + 's'}"
