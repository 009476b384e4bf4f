"""Rows of values as the tiles of a picture."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image

from rbmlab.io.examples import Array

MARGIN = 3


def grid(rows: Array, shape: Sequence[int], columns: int | None = None) -> Image.Image:
    """Rows of values in 0..1 as tiles with white lines between them, enlarged if they are small."""
    columns = columns or math.ceil(math.sqrt(len(rows)))
    height, width = shape[:2]
    zoom = max(1, 56 // max(height, width))
    tile_size = width * zoom, height * zoom
    x_step, y_step = (side + MARGIN for side in tile_size)
    size = columns * x_step + MARGIN, math.ceil(len(rows) / columns) * y_step + MARGIN
    sheet = Image.new("RGB", size, "white")
    for number, row in enumerate((255 * rows.clip(0, 1)).round().astype(np.uint8)):
        tile = Image.fromarray(row.reshape(shape[:2] if row.size == height * width else shape))
        down, across = divmod(number, columns)
        corner = MARGIN + across * x_step, MARGIN + down * y_step
        sheet.paste(tile.resize(tile_size, Image.Resampling.NEAREST), corner)
    return sheet
