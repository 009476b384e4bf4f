"""What the page is made of."""

from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from rbmlab.model.model import Model


@dataclass
class Panel:
    """A picture, or a table of text whose cells may be shaded from -1 to 1."""

    title: str
    caption: str = ""
    image: str | None = None
    table: pd.DataFrame | None = None
    shading: list[list[float]] | None = None
    wide: bool = False


@dataclass
class TopicCard:
    unit: int
    share: float | None
    words: dict[str, float]
    """Each with its score, as a share of the first one's."""
    example: list[str]
    """The start of a typical document, split so that every second part is one of the words."""
    notes: list[str]


@dataclass
class View:
    """All that the page shows of one run."""

    name: str
    number: int
    model: Model
    shows_rows: bool
    metrics: dict[str, Any] = field(default_factory=dict)
    rows: str = ""
    """Which rows the metrics and the panels are of."""
    notes: list[str] = field(default_factory=list)
    topics: list[TopicCard] = field(default_factory=list)
    panels: list[Panel] = field(default_factory=list)
    verdict: list[Panel] = field(default_factory=list)
    """On a table's samples, with which its page opens."""
    likeness: list[Panel] = field(default_factory=list)
    """Samples beside held-out rows, as whole rows and in `columns` one column at a time."""
    columns: list[Panel] = field(default_factory=list)
