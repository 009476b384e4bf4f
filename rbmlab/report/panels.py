"""The panels that depend on the kind of data. An encoder may name a subclass."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from rbmlab.core.random import seeded
from rbmlab.core.rbm import side_by_side
from rbmlab.data.prepare import Splits
from rbmlab.data.rows import Rows
from rbmlab.io import pictures
from rbmlab.io.examples import Array, Examples
from rbmlab.model import sampling
from rbmlab.model.model import Model
from rbmlab.report import fidelity, plots
from rbmlab.report.panel import Panel, View
from rbmlab.warnings import withheld

GRID_COLUMNS = 8


class Panels:
    def __init__(self, model: Model) -> None:
        self.model = model

    def add_model(self, view: View, checkpoint: Path) -> None:
        """Add what needs no data."""
        view.panels += self.filters()

    def filters(self) -> list[Panel]:
        if not (model := self.model).machine.feature_count:
            return []
        encoder, rbm = model.schema.encoder, model.machine.rbm_for("A filter")
        blocks = [rbm.blocks[name] for name in encoder.blocks()]
        size = model.machine.layers[0].hidden_size
        weights = torch.cat([block.weight for block in blocks]).mT[:size]
        units = weights.norm(dim=1).argsort(descending=True)
        if shape := blocks[0].patch_shape or encoder.picture_shape:
            shown = units[
                torch.linspace(0, len(units) - 1, min(len(units), 6 * GRID_COLUMNS)).long()
            ]
            image = pictures.grid(plots.shades(weights[shown].numpy()), shape, GRID_COLUMNS)
            caption = (
                f"The weights of {len(shown)} of {len(units)} first-layer units, "
                "strongest first; grey is zero."
            )
            return [Panel("Filters", caption, plots.uri(image))]
        units = units[:16]
        inputs = weights[units].norm(dim=0).argsort(descending=True)[:30].sort().values
        cells = weights[units][:, inputs].mT.numpy()
        names = np.array(encoder.value_names(model.schema.plain_names))[inputs.tolist()]
        table = pd.DataFrame(cells, names, units.tolist()).map("{:.1f}".format).rename_axis("input")
        shading = (cells / max(np.abs(cells).max(), 1e-12)).tolist()
        caption = "The weights of the strongest first-layer units, one a column."
        return [Panel("Filters", caption, table=table, shading=shading, wide=True)]

    def errors(self, rows: Rows, split: str) -> list[Panel]:
        return []

    def reconstructions(self, rows: Rows, split: str) -> list[Panel]:
        encoder, machine, data = self.model.schema.encoder, self.model.machine, rows.dense()
        reconstructed = machine.to_data(machine.reconstruct(0, machine.from_data(data))[2])
        pair = encoder.decode(data), encoder.decode(reconstructed)
        caption = f"Some {split} rows, each above the first layer's reconstruction of it."
        if encoder.is_binned:
            caption += " A number in a bin stands at the bin's mean."
        if encoder.picture_shape:
            width = min(GRID_COLUMNS, len(rows))
            starts = range(0, len(rows) - width + 1, width)
            lines = [images[start : start + width] for start in starts for images in pair]
            image = encoder.picture(np.concatenate(lines), width)
            return [Panel("Reconstructions", caption, plots.uri(image))]
        tables = [sampling.as_table(self.model, decoded).head(4) for decoded in pair]
        table = pd.concat(tables, keys=["row", "reconstruction"])
        table = table.sort_index(level=1, sort_remaining=False).droplevel(1)
        return [Panel("Reconstructions", caption, table=_as_text(table), wide=True)]

    def samples(self) -> list[Panel]:
        model = self.model
        caption = "Rows drawn from the pretrained model."
        if shares_weights(model):
            caption += " A filter sees only a patch, so they show textures and not whole images."
        if model.schema.encoder.picture_shape:
            rows = sampling.draw(model, 6 * GRID_COLUMNS, mean=True).rows
            image = model.schema.encoder.picture(rows, GRID_COLUMNS)
            return [Panel("Samples", caption, plots.uri(image))]
        rows, labels = sampling.draw(
            model, 8, steps=None if model.schema.encoder.is_binned else 500
        )
        rows, caption = self.as_shown(rows, caption)
        table = sampling.as_table(model, rows, labels)
        return [Panel("Samples", caption, table=_as_text(table.set_axis(range(1, 9))), wide=True)]

    def as_shown(self, samples: Any, caption: str) -> tuple[Any, str]:
        return samples, caption

    def add_likeness(self, view: View, splits: Splits, held_out: Examples, split: str) -> None:
        """Set samples beside held-out rows."""
        if not (raw := fidelity.real_and_sampled_rows(self.model, splits, held_out, is_wide=True)):
            return
        with withheld():
            points = [self.points(rows, binarize=rows is not raw[0]) for rows in raw]
        view.likeness = fidelity.fidelity_panels(points[:3], points[1:], split)

    def points(self, inputs: Any, *, binarize: bool) -> Array:
        """Preprocessed rows. With `binarize`, grey values are drawn as 0 or 1, as in samples."""
        values = side_by_side(self.model.encode(inputs).dense())
        if binarize and self.model.schema.can_binarize:
            values = values.clamp(0, 1).bernoulli(generator=seeded("report", len(values)))
        return values.numpy()


def shares_weights(model: Model) -> bool:
    return any(rbm.positions > 1 for rbm in model.machine.layers)


def _as_text(table: pd.DataFrame) -> pd.DataFrame:
    return (
        table.iloc[:, :20]
        .astype(object)
        .map(
            lambda cell: (
                ""
                if pd.isna(cell)
                else f"{cell:.6g}"
                if isinstance(cell, float)
                else str(cell)[:300]
            )
        )
    )
