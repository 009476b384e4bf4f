"""The report's pictures, each returned as a data URI. They hold no text of the user's."""

import base64
import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from PIL import Image

from rbmlab.io.examples import Array

COLOURS = ["#2563eb", "#ea580c", "#16a34a", "#9333ea", "#dc2626", "#0891b2", "#a16207", "#db2777"]

_HELD_OUT: dict[str, Any] = {"label": "real", "color": COLOURS[0]}
_SAMPLES: dict[str, Any] = {"label": "synthetic", "color": COLOURS[1]}

DATES = "date"
"""The label of an axis in days since 1970."""

Line = tuple[Sequence[float], Sequence[float]]


def png(picture: Figure | Image.Image) -> bytes:
    buffer = io.BytesIO()
    if isinstance(picture, Figure):
        picture.savefig(buffer, format="png", dpi=160)
    else:
        picture.save(buffer, "png")
    return buffer.getvalue()


def uri(picture: Figure | Image.Image) -> str:
    return "data:image/png;base64," + base64.b64encode(png(picture)).decode()


def style_axes(axes: Axes, xlabel: str, ylabel: str) -> Axes:
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=8, which="both")
    axes.grid(alpha=0.25)
    axes.set_axisbelow(True)
    axes.set_xlabel(xlabel, fontsize=9)
    axes.set_ylabel(ylabel, fontsize=9)
    return axes


def new_figure(
    xlabel: str, ylabel: str = "", size: tuple[float, float] = (3.6, 2.5)
) -> tuple[Figure, Axes]:
    figure = Figure(figsize=size, layout="constrained")
    return figure, style_axes(figure.subplots(), xlabel, ylabel)


def curves(lines: Mapping[tuple[int, str], Line]) -> str:
    """Lines over epochs, keyed by (the run's number, the split). Training rows are dashed."""
    figure, axes = new_figure("epoch")
    for (run, split), (epochs, values) in lines.items():
        colour, marker = COLOURS[run % len(COLOURS)], "o" if len(values) < 3 else ""
        style, width = ("--", 1) if split == "train" else ("-", 1.6)
        axes.plot(epochs, values, color=colour, linestyle=style, linewidth=width, marker=marker)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    return uri(figure)


def over_updates(table: pd.DataFrame, run: int, scale: str = "linear") -> str:
    """A line for each column, over its index. Those of training rows are dashed."""
    figure, axes = new_figure("update")
    colour, width = COLOURS[run % len(COLOURS)], 1.6 if table.shape[1] < 3 else 0.8
    for name, values in table.items():
        style = "--" if str(name).startswith("train/") else "-"
        axes.plot(values, color=colour, linestyle=style, linewidth=width, marker=".", markersize=2)
    axes.set(xscale="log", yscale=scale)
    return uri(figure)


def activity(mean_activity: Array, target: float | None, run: int) -> str:
    figure, axes = new_figure("a unit's mean activity", "units")
    span = min(0.0, mean_activity.min()), 1.05 * max(mean_activity.max(), 2 * (target or 0), 0.01)
    axes.hist(mean_activity, bins=40, range=span, color=COLOURS[run % len(COLOURS)])
    axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    if target is not None:
        axes.axvline(target, color="black", linestyle=":", label=f"target {target:g}")
        axes.legend(fontsize=8, frameon=False)
    return uri(figure)


def recall_precision(lines: Mapping[int, Line]) -> str:
    figure, axes = new_figure("recall", "precision")
    for run, (recall, precision) in lines.items():
        axes.plot(recall, precision, "o-", markersize=3, color=COLOURS[run % len(COLOURS)])
    axes.set(xscale="log", ylim=(0, 1))
    return uri(figure)


def histograms(real: Array, samples: Array, xlabel: str) -> str:
    """The shares of held-out rows, filled, and of samples, as a line."""
    figure, axes = new_figure(xlabel, size=(3.6, 2.1))
    both = np.concatenate([real, samples])
    if 1 < len(distinct := np.unique(both)) <= 25:  # a bin around each value
        half = max(np.diff(distinct).min() / 2, np.ptp(distinct) / 100)
        edges = np.arange(distinct[0] - half, distinct[-1] + 2 * half, 2 * half)
    else:
        ends = float(np.quantile(both, 0.002)), float(np.quantile(both, 0.998))
        edges = np.histogram_bin_edges(both, int(np.clip(1.5 * len(real) ** 0.5, 8, 30)), ends)
    filled: dict[str, Any] = _HELD_OUT | {"fill": True, "linewidth": 0, "alpha": 0.4}
    outlined: dict[str, Any] = _SAMPLES | {"linewidth": 1.5}
    for values, style in (real, filled), (samples, outlined):
        counts, _ = np.histogram(values.clip(edges[0], edges[-1]), edges)
        axes.stairs(counts / max(len(values), 1), edges, **style)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=not (both % 1).any()))
    if xlabel == DATES:
        locator = AutoDateLocator(minticks=3, maxticks=6)  # type: ignore[no-untyped-call]
        axes.xaxis.set_major_locator(locator)
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
    axes.legend(fontsize=8, frameon=False)
    return uri(figure)


def scatter(real: Array, samples: Array) -> str:
    figure, axes = new_figure("first", "second")
    size = float(np.clip(3000 / len(samples), 2, 12))
    for points, style in (real, _HELD_OUT), (samples, _SAMPLES):
        axes.scatter(points[:, 0], points[:, -1], size, linewidths=0, alpha=0.6, **style)
    axes.legend(fontsize=8, frameon=False, ncols=2, loc="lower center", bbox_to_anchor=(0.5, 1))
    return uri(figure)


def agreement(real: Array, samples: Array, xlabel: str = "held-out rows") -> str:
    figure, axes = new_figure(xlabel, "samples")
    axes.axline((0, 0), slope=1, color="black", linewidth=0.6)
    axes.scatter(real, samples, 8, COLOURS[0], alpha=0.6, linewidths=0)
    return uri(figure)


def predicted(true: Array, predictions: Array) -> str:
    figure, axes = new_figure("true", "predicted", (3.6, 3.2))
    size = float(np.clip(3000 / len(true), 3, 14))
    axes.scatter(true, predictions, size, COLOURS[0], alpha=0.5, linewidths=0)
    ends = min(axes.get_xlim()[0], axes.get_ylim()[0]), max(axes.get_xlim()[1], axes.get_ylim()[1])
    axes.plot(ends, ends, color="black", linewidth=0.6)
    axes.set(xlim=ends, ylim=ends)
    return uri(figure)


def shades(weights: Array) -> Array:
    """Each row of weights in 0..1, with zero at the middle."""
    shaded: Array = 0.5 + weights / (2 * np.abs(weights).max(axis=1, keepdims=True).clip(min=1e-12))
    return shaded
