"""The report's pictures, each returned as a data URI. They hold no text of the user's."""

import base64
import io
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL import Image

from rbmlab.data.rows import Array

COLOURS = ["#2563eb", "#ea580c", "#16a34a", "#9333ea", "#dc2626", "#0891b2", "#a16207", "#db2777"]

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


def tidy(axes: Axes, across: str, up: str) -> Axes:
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=8, which="both")
    axes.grid(alpha=0.25)
    axes.set_axisbelow(True)
    axes.set_xlabel(across, fontsize=9)
    axes.set_ylabel(up, fontsize=9)
    return axes


def blank(across: str, up: str = "", size: tuple[float, float] = (3.6, 2.5)) -> tuple[Figure, Axes]:
    figure = Figure(figsize=size, layout="constrained")
    return figure, tidy(figure.subplots(), across, up)


def curves(lines: Mapping[tuple[int, str], Line]) -> str:
    """Lines over epochs, keyed by (the run's number, the split). Training rows are dashed."""
    figure, axes = blank("epoch")
    for (run, split), (epochs, values) in lines.items():
        axes.plot(
            epochs,
            values,
            color=COLOURS[run % len(COLOURS)],
            linestyle="--" if split == "train" else "-",
            linewidth=1 if split == "train" else 1.6,
            marker="o" if len(values) < 3 else "",
        )
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    return uri(figure)


def activity(mean_activity: Array, target: float | None, run: int) -> str:
    figure, axes = blank("a unit's mean activity", "units")
    span = min(0.0, mean_activity.min()), 1.05 * max(mean_activity.max(), 2 * (target or 0), 0.01)
    axes.hist(mean_activity, bins=40, range=span, color=COLOURS[run % len(COLOURS)])
    axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    if target is not None:
        axes.axvline(target, color="black", linestyle=":", label=f"target {target:g}")
        axes.legend(fontsize=8, frameon=False)
    return uri(figure)


def recall_precision(lines: Mapping[int, Line]) -> str:
    figure, axes = blank("recall", "precision")
    for run, (recall, precision) in lines.items():
        axes.plot(recall, precision, "o-", markersize=3, color=COLOURS[run % len(COLOURS)])
    axes.set(xscale="log", ylim=(0, 1))
    return uri(figure)


def shades(weights: Array) -> Array:
    """Each row of weights in 0..1, with zero at the middle."""
    shaded: Array = 0.5 + weights / (2 * np.abs(weights).max(axis=1, keepdims=True).clip(min=1e-12))
    return shaded
