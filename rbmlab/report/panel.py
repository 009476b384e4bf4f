"""One figure of the page."""

from dataclasses import dataclass

import pandas as pd


@dataclass
class Panel:
    """A picture, or a table of text whose cells may be shaded from -1 to 1."""

    title: str
    caption: str = ""
    image: str | None = None
    table: pd.DataFrame | None = None
    shading: list[list[float]] | None = None
    wide: bool = False
