"""The one progress bar. On a terminal it appears once work has gone on for a while.

Bars nest. The outermost that knows its share of the work is shown, and those within it only move it
on between two of its steps. Where there is no terminal, the log gets a line now and then.
"""

import logging
import multiprocessing
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any, Self, TypeVar

T = TypeVar("T")

DELAY, SECONDS_BETWEEN_LINES = 1.0, 30

log = logging.getLogger("rbmlab")
_is_hidden = ContextVar("is_hidden", default=False)
_open: list["Bar"] = []


class Bar:
    """Work under way. Without a title, it has that of the bar around it. `tell` takes its lines."""

    def __init__(self, title: str = "", tell: Callable[[str], None] = log.info) -> None:
        self.tell = tell
        self.title, self.text, self.step, self._shown = title, "", 0.0, 0.0
        self.done: float | None = None
        self._first, self._drawing = 0.0, ExitStack()

    def __enter__(self) -> Self:
        self.started = self.logged = time.monotonic()
        if threading.current_thread() is threading.main_thread() and not _is_hidden.get():
            self.title = self.title or (_open[-1].title if _open else "Working")
            _open.append(self)
            if len(_open) == 1 and _may_show():
                self._drawing.enter_context(_drawing())
        return self

    def __exit__(self, *_: object) -> None:
        self._drawing.close()
        if self in _open:  # with any that an unfinished generator has left within it
            del _open[_open.index(self) :]

    def update(self, done: float | None, step: float = 0.0, text: str = "") -> None:
        """That share of the work is `done`, if it is known, and the next `step` is beginning."""
        self._first = (done or 0.0) if self.done is None else self._first
        self.done, self.step, self.text = done, step, text
        now = time.monotonic()
        if self in _open and now - _open[0].logged > SECONDS_BETWEEN_LINES:
            _open[0].logged = now
            if _may_show(in_a_log=True):
                title, _, text = _state()
                _open[0].tell(f"{title}: {text}")


def track(items: Iterable[T], title: str = "", total: int | None = None) -> Iterator[T]:
    """The items under a bar, each as an equal step."""
    count = len(items) if isinstance(items, Sized) else total
    step = 1 / count if count and count > 1 else 0
    with Bar(title) as bar:
        bar.update(0 if step else None, step)
        for number, item in enumerate(items, 1):
            yield item
            bar.update(number * step if step else None, step)


@contextmanager
def titled(title: str) -> Iterator[None]:
    """A bar around each call of a function."""
    with Bar(title):
        yield


@contextmanager
def hidden(condition: bool = True) -> Iterator[None]:
    token = _is_hidden.set(condition or _is_hidden.get())
    try:
        yield
    finally:
        _is_hidden.reset(token)


def clock(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}".removeprefix("0:")


def _may_show(*, in_a_log: bool = False) -> bool:
    """Of several processes, only the first does."""
    is_terminal = sys.stderr is not None and sys.stderr.isatty()
    if is_terminal == in_a_log or log.level > logging.INFO or multiprocessing.parent_process():
        return False
    return all(os.environ.get(name, "0") == "0" for name in ("RANK", "LOCAL_RANK"))


def _state() -> tuple[str, float | None, str]:
    """The title, the share that is done, and the words beside it."""
    bars, now = [*_open], time.monotonic()
    measured = [bar for bar in bars if bar.done is not None and bar.done < 1]
    if not measured:
        bar = next((bar for bar in bars if bar.text and bar.done is None), bars[-1])
        return bar.title, None, f"{bar.text}  {clock(now - bar.started)}".strip()
    share = 0.0
    for bar in reversed(measured):
        share = (bar.done or 0.0) + bar.step * share
    share = bar._shown = max(share, bar._shown)
    rate = (share - bar._first) / max(now - bar.started, 1e-9)
    left = f"{clock((1 - share) / rate)} left" if rate > 0 else ""
    return bar.title, share, "  ".join(filter(None, [f"{share:.0%}", bar.text, left]))


def _line() -> Any:
    from rich.progress_bar import ProgressBar
    from rich.table import Table
    from rich.text import Text

    (title, share, text), line = _state(), Table.grid(padding=(0, 1))
    bar = ProgressBar(None if share is None else 1, share or 0, width=20)
    line.add_row(Text(title, "bold", no_wrap=True), bar, Text(text, no_wrap=True))
    return line


@contextmanager
def _drawing() -> Iterator[None]:
    from rich.console import Console
    from rich.live import Live

    console = Console(file=sys.stderr, soft_wrap=True, markup=False, highlight=False, emoji=False)
    redirects = sys.stdout is not None and sys.stdout.isatty()
    live = Live(console=console, transient=True, redirect_stdout=redirects, get_renderable=_line)
    timer = threading.Timer(DELAY, live.start, [True])
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()
        live.stop()
