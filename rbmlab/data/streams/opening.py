"""Choosing the stream for a source, and going through it with a progress bar."""

import logging
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
from rich import progress as rich
from rich.console import Console

from rbmlab.core.ranks import Ranks
from rbmlab.data.streams.chunks import CELLS_PER_CHUNK, Chunk, Stream
from rbmlab.data.streams.lines import Delimited, JsonLines, Prose
from rbmlab.data.streams.typed import Hub, Numpy, Parquet
from rbmlab.errors import counted
from rbmlab.io import formats, hub
from rbmlab.io.examples import Expected, FileOptions
from rbmlab.warnings import SECONDS_BETWEEN_LINES

log = logging.getLogger("rbmlab")


def open_stream(source: Any, options: FileOptions, expected: Expected) -> Stream | None:
    """None for what can only be read whole."""
    if hub.is_dataset(source):
        return Hub(source, expected)
    if not isinstance(source, str | os.PathLike):
        return None
    path = Path(source).expanduser()
    if not (path.is_file() or path.is_dir()) and path.exists():  # a pipe can be read but once
        return None
    match formats.format_of(path, options, expected):
        case "parquet":
            return Parquet(path, formats.parquet_files(path), expected)
        case "npy":
            return Numpy(path)
        case "delimited":
            return Delimited(path, options, expected)
        case "jsonl":
            return JsonLines(path, options, expected)
        case "lines":
            return Prose(path, options, expected)
    return None


def with_progress(stream: Stream, title: str, ranks: Ranks = Ranks()) -> Iterator[Chunk]:  # noqa: B008
    """This rank's chunks, with a bar on a terminal, and in a log a line now and then."""
    shown = log.isEnabledFor(logging.INFO) and ranks.rank == 0 and not stream.is_small
    console, rows, printed = Console(stderr=True), 0, time.monotonic()
    live = shown and console.is_terminal
    with rich.Progress(
        rich.TextColumn(title, "bold"),
        rich.BarColumn(None),
        rich.TaskProgressColumn(),
        rich.TextColumn("{task.description}"),
        rich.TimeRemainingColumn(elapsed_when_finished=True),
        console=console,
        refresh_per_second=4,
        disable=not live,
    ) as bar:
        task = bar.add_task("", total=None)
        for chunk in stream.chunks(ranks):
            yield chunk
            rows += len(chunk.frame)
            text = counted(rows, "row") + (" on rank 0" if ranks.size > 1 else "")
            progress = chunk.progress
            bar.update(task, description=text, completed=progress, total=progress and 1)
            if shown and not live and time.monotonic() - printed > SECONDS_BETWEEN_LINES:
                log.info("%s: %s%s", title, text, f", {progress:.0%}" if progress else "")
                printed = time.monotonic()
        bar.update(task, completed=1, total=1)


def parts_of(frame: pd.DataFrame, width: int) -> Iterator[pd.DataFrame]:
    """A chunk in parts that stay small when each row has become that many values."""
    step = max(1, 2 * CELLS_PER_CHUNK // width)
    return (frame.iloc[start : start + step] for start in range(0, len(frame), step))
