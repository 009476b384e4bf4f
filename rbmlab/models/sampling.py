"""Rows drawn from a model, in the data's own units."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch import Tensor

from rbmlab.core.draws import seeded
from rbmlab.core.generation import poorly_mixed
from rbmlab.core.walks import Route, steady
from rbmlab.data.encoder import require_memory
from rbmlab.data.matrix import Matrix
from rbmlab.data.names import listed
from rbmlab.data.rows import Array
from rbmlab.errors import RbmlabError, require, require_positive, some
from rbmlab.kernels.choice import fastest_walk
from rbmlab.models.model import Model
from rbmlab.notices import warn

FEWEST_CHAINS = 50  # to tell whether they mix
GAP = 3


def _code(model: Model, label: Any) -> Tensor | None:
    if label is None:
        return None
    if model.machine.label is None:
        raise RbmlabError("Sampling a class needs a label block. Train with model.label.")
    classes = model.schema.classes
    [number] = model.schema.class_numbers(np.array([label], dtype=object), 1)
    require(number < len(classes), f"There is no class {label!r}. Known: {some(classes, 30)}.")
    return model.machine.label.codes[number]


@torch.no_grad()
def draw(
    model: Model,
    count: int,
    *,
    label: Any = None,
    steps: int = 2000,
    length: int | None = None,
    mean: bool = False,
    seed: int = 0,
) -> Any:
    """`count` rows from independent chains, as the model's preprocessing decodes them."""
    require_positive(count=count, steps=steps, length=length)
    machine, encoder, generator = model.machine, model.schema.encoder, seeded("sample", seed)
    chains, draws = max(count, FEWEST_CHAINS), None
    require_memory(chains, sum(block.size for block in machine.first.blocks.values()), 32)
    require(length is None or machine.first.has_draws, "length applies to bags of words only.")
    if machine.first.has_draws:
        lengths = torch.tensor([length] if length else encoder.usual_draws, dtype=torch.float32)
        draws = lengths[torch.randint(len(lengths), (chains, 1), generator=generator)]
    code, top = _code(model, label), machine.top
    walk = fastest_walk(top, "Sampling")
    visible, last = machine.sample(
        chains, steps, generator, code=code, draws=draws, mean=mean, walk=walk
    )
    # A held label, like a document's length, keeps a chain near its start by design.
    evidence = None
    if code is None and not top.has_draws:
        later = walk(top, last.visible, Route(steady(steps // 2 + 1)), generator).visible
        evidence = poorly_mixed(top, last, top.phase(later))
    if evidence:
        warn(
            f"The chains do not mix: {evidence}. The samples may not come in the data's "
            "proportions. Raise steps, or train with the sampler persistent or tempering."
        )
    return encoder.decode(
        {name: values[:count] for name, values in machine.to_data(visible).items()}
    )


def as_table(model: Model, rows: Any) -> pd.DataFrame:
    schema = model.schema
    text = [*listed(schema.source.get("text")), "text"][0]
    return schema.encoder.as_table(rows, schema.plain_names, text)


def picture(model: Model, rows: Array, columns: int | None = None) -> Image.Image:
    """Decoded images in a grid."""
    encoder = model.schema.encoder
    assert isinstance(encoder, Matrix) and encoder.image_shape is not None
    low, high = encoder.shift.min().item(), (encoder.shift + encoder.scale).max().item()
    return grid((rows - low) / (high - low), encoder.image_shape, columns)


def grid(rows: Array, shape: Sequence[int], columns: int | None = None) -> Image.Image:
    """Rows of values in 0..1 as tiles with white lines between them, enlarged if they are small."""
    columns = columns or math.ceil(math.sqrt(len(rows)))
    height, width = shape[:2]
    zoom = max(1, 56 // max(height, width))
    size = (
        columns * (width * zoom + GAP) + GAP,
        math.ceil(len(rows) / columns) * (height * zoom + GAP) + GAP,
    )
    sheet = Image.new("RGB", size, "white")
    for number, row in enumerate((255 * rows.clip(0, 1)).round().astype(np.uint8)):
        tile = Image.fromarray(row.reshape(shape[:2] if row.size == height * width else shape))
        down, across = divmod(number, columns)
        corner = GAP + across * (width * zoom + GAP), GAP + down * (height * zoom + GAP)
        sheet.paste(tile.resize((width * zoom, height * zoom), Image.Resampling.NEAREST), corner)
    return sheet
