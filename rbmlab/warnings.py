"""Giving and holding back warnings, in ways that threads can share.

`warnings.catch_warnings` restores whatever filters it found, so two threads that use it leave
each other's filters behind. Only `ignoring` may call it.
"""

import inspect
import logging
import re
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from traceback import walk_stack
from typing import Any

from rbmlab.errors import RbmlabError, RbmlabWarning, counted, some

MOST_EXAMPLES = 10_000


class Verbatim(str):
    """An example that a message shows without quotes."""

    __repr__ = str.__str__


@dataclass
class Message:
    """A warning. One about a number of things has `{count}` and `{examples}` in its text."""

    text: str
    nouns: tuple[str, ...] = ()
    count: int = 0
    examples: list[object] = field(default_factory=list)

    def without_examples(self) -> "Message":
        return replace(self, text=re.sub(r"(:|, such as) \{examples\}", "", self.text))

    def __str__(self) -> str:
        if not self.nouns:
            return self.text
        examples = some(dict.fromkeys(self.examples), 5)
        return self.text.format(count=counted(self.count, *self.nouns), examples=examples)


_held: ContextVar[dict[str, Message] | None] = ContextVar("held", default=None)


def _callers_level() -> int:
    """The `stacklevel` at which a warning points to the line that called rbmlab."""
    modules = [
        frame.f_globals.get("__name__", "") for frame, _ in walk_stack(inspect.currentframe())
    ]
    return 1 + max(level for level, name in enumerate(modules) if name.startswith("rbmlab."))


def _give(warning: Message) -> None:
    held = _held.get()
    if held is None:
        warnings.warn(str(warning), RbmlabWarning, stacklevel=_callers_level())
    elif (earlier := held.setdefault(warning.text, warning)) is not warning:
        earlier.count += warning.count
        earlier.examples = [*dict.fromkeys(earlier.examples + warning.examples)][:MOST_EXAMPLES]


def warn(text: str) -> None:
    _give(Message(text))


def warn_of(count: int, nouns: tuple[str, ...], text: str, examples: Iterable[object] = ()) -> None:
    """Warn if there are any such things. `nouns` are the singular and any irregular plural."""
    if count:
        _give(Message(text, nouns, int(count), list(examples)))


@contextmanager
def withheld() -> Iterator[dict[str, Message]]:
    """Collect this thread's warnings from rbmlab, with their counts added up, and give none."""
    held: dict[str, Message] = {}
    token = _held.set(held)
    try:
        yield held
    finally:
        _held.reset(token)


@contextmanager
def gathered() -> Iterator[None]:
    """Give each warning once, at the end."""
    held: dict[str, Message] = {}
    try:
        with withheld() as held:
            yield
    finally:
        for warning in held.values():
            _give(warning)


@contextmanager
def reworded(change: Callable[[str], str]) -> Iterator[None]:
    """Change the message of any error, and the verbatim examples of warnings."""
    try:
        with withheld() as held:
            yield
    except RbmlabError as error:
        raise RbmlabError(change(str(error))) from error
    for warning in held.values():
        examples = [Verbatim(change(e)) if isinstance(e, Verbatim) else e for e in warning.examples]
        _give(replace(warning, examples=examples))


@contextmanager
def pooled(gather: Callable[[Any], list[Any]]) -> Iterator[None]:
    """Give the warnings of all the processes that `gather` joins, with their counts added up."""
    with withheld() as held:
        yield
    with gathered():
        for of_a_process in gather(held):
            for warning in of_a_process.values():
                _give(replace(warning))


_lock, _changes, _inside = threading.Lock(), ExitStack(), 0


@contextmanager
def ignoring(messages: Iterable[str], loggers: Iterable[str] = ()) -> Iterator[None]:
    """Silence other libraries' warnings and log lines until the last thread has left."""
    global _inside
    with _lock:
        if not _inside:
            _changes.enter_context(warnings.catch_warnings())
        _inside += 1
        for message in messages:
            warnings.filterwarnings("ignore", message)
        for logger in map(logging.getLogger, loggers):
            if logger.level < logging.WARNING:
                _changes.callback(logger.setLevel, logger.level)
                logger.setLevel(logging.WARNING)
    try:
        yield
    finally:
        with _lock:
            _inside -= 1
            if not _inside:
                _changes.close()
