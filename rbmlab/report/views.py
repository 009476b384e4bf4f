"""What the report shows of one run. Each part appears only if it applies to the data."""

import logging
import math
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from rbmlab import registry
from rbmlab.config.layers import layers_of
from rbmlab.config.merging import PlainConfig, merge
from rbmlab.core.likelihood.unbounded import require_partition_function
from rbmlab.core.rbm import Visible
from rbmlab.data.module import DataModule
from rbmlab.data.rows import Rows
from rbmlab.errors import RbmlabError, counted
from rbmlab.evaluation import Metrics
from rbmlab.evaluation.measuring import measure
from rbmlab.evaluation.metrics_file import describe_test_rows, read_metrics
from rbmlab.evaluation.repeats import report_repeats
from rbmlab.modalities.array import pictures
from rbmlab.modalities.sequences import panels
from rbmlab.modalities.sequences.encoder import AlignmentEncoder
from rbmlab.modalities.text.encoder import BagOfWordsEncoder
from rbmlab.modalities.text.index import Index
from rbmlab.modalities.text.panels import Card, cards_of
from rbmlab.model import folder as files
from rbmlab.model import sampling
from rbmlab.model.model import Model
from rbmlab.model.verdict import SAMPLE
from rbmlab.report import fidelity, plots
from rbmlab.report.panel import Panel
from rbmlab.report.predictions import judged
from rbmlab.warnings import warn, withheld

MOST_ROWS = 5000
ACROSS = 8
MOST_ERRORS = 12


@dataclass
class View:
    name: str
    number: int
    model: Model
    shows_rows: bool
    metrics: dict[str, Any] = field(default_factory=dict)
    rows: str = ""
    """Which rows the metrics and the panels are of."""
    notes: list[str] = field(default_factory=list)
    topics: list[Card] = field(default_factory=list)
    panels: list[Panel] = field(default_factory=list)
    likeness: list[Panel] = field(default_factory=list)
    """Samples beside held-out rows, as whole rows and in `columns` one column at a time."""
    columns: list[Panel] = field(default_factory=list)


@torch.no_grad()
def view_of(path: Path, number: int, show_rows: bool = False) -> View:
    """It holds no real row, cell or quotation, unless `show_rows` or the data is public."""
    model = Model.load(path)
    view = View(path.absolute().parent.name, number, model, show_rows)
    view.notes = [
        f"In {stage}, {text}" for stage, texts in model.warnings.items() for text in texts
    ]
    with withheld() as notices:
        rows, split = _held_out_rows(view, *read_metrics(path.with_name(files.METRICS)))
        if isinstance(model.schema.encoder, BagOfWordsEncoder):
            view.topics = cards_of(model, Index.beside(path, model), quotes=view.shows_rows)
        elif isinstance(model.schema.encoder, AlignmentEncoder):
            view.panels += panels.of_the_model(model)
        else:
            view.panels += _filters(model)
        if rows is not None:
            view.panels += _errors(model, rows.spread(MOST_ROWS), split)
        if rows is not None and view.shows_rows:
            view.panels += _reconstructions(model, rows.spread(3 * ACROSS), split)
        view.panels += _samples(model) if _can_sample(model, well=True) else []
        if rows is not None:
            view.panels += _activities(view, rows.spread(MOST_ROWS), split)
            view.panels[:0] = judged(model, rows, split)
    for notice in notices.values():  # whose examples are cells
        view.notes.append(str(notice if view.shows_rows else notice.without_examples()))
    return view


def _can_sample(model: Model, *, well: bool = False) -> bool:
    try:
        require_partition_function(model.machine.top)
        model.examined().require_no_copies()
        if well:
            model.examined().require_fit_for(SAMPLE, model.schema.encoder.generative_recipe)
    except RbmlabError as error:
        warn(str(error))
        return False
    return True


def _held_out_rows(view: View, tested: Metrics, given: PlainConfig) -> tuple[Rows | None, str]:
    """The rows of the last test, and until there is one, validation rows."""
    model, view.metrics = view.model, tested
    try:
        data: DataModule = registry.create("datamodules", model.config["data"], **given)
        model.schema.binarize = data.binarize
        view.shows_rows |= data.public or data.is_standard
        data.bind(model.config["seed_everything"], model.schema)
        if not tested or data.tests_on_held_out_rows:
            data.require_unchanged()
        if tested and len(data.test):
            rows, split, view.rows = data.test, "test", describe_test_rows(data)
            for file in data.source_files():
                view.rows = view.rows.replace(str(file), file.name)
        else:
            rows, split = (data.val, "validation") if len(data.val) else (data.train, "training")
            view.rows = counted(len(rows), f"{split} row")
        if split != "training":
            view.metrics = _metrics(view, data, rows, "test" if split == "test" else "val")
            report_repeats(data, rows, split)
        if _can_sample(model) and model.machine.first.positions == 1:
            view.likeness, view.columns = _likeness(model, data, split)
    except (RbmlabError, OSError) as error:
        note = "The data could not be read, so the parts that need it are left out."
        view.notes.append(note)
        logging.getLogger("rbmlab").warning("%s %s", note, error)  # which may quote a cell
        return None, ""
    return rows, split


def _likeness(model: Model, data: DataModule, split: str) -> tuple[list[Panel], list[Panel]]:
    """Nothing if the training rows have gone, while a file of test rows is still there."""
    try:
        data.require_unchanged()
        train = data.examples.take(data.split.train)
    except (RbmlabError, OSError):
        return [], []
    # Another file's rows come without weights, and so would stand for another population.
    if split == "test" and (train.weights is None or data.tests_on_held_out_rows):
        held_out = data.test_examples()
    else:
        held_out, split = data.examples.take(data.split.val), "validation"
    if isinstance(model.schema.encoder, AlignmentEncoder):
        return panels.compared(model, train, held_out, split), []
    whole, columns = fidelity.compared(model, train, held_out, split)
    return whole[:1] + fidelity.copies(model, data.train) + whole[1:], columns


def _metrics(view: View, data: DataModule, rows: Rows, split: str) -> Metrics:
    """Those of `test` if they are of this model and these rows; else those quick to measure."""
    model, tested = view.model, view.metrics
    quick = replace(model, config=merge(model.config, {"model.likelihood": False}))
    found = {f"{split}/{k}": v for k, v in measure(quick, data, rows).items() if not math.isnan(v)}
    signs = [name for name in found if name.endswith(("/reconstruction_error", "/loss"))]
    if tested and all(math.isclose(found[n], tested.get(n, math.nan), rel_tol=1e-3) for n in signs):
        return tested
    if tested:
        view.notes.append(
            f"{files.METRICS} is of other rows or of another model, so the figures were measured "
            "again. Run `rbmlab test` to renew it."
        )
    return found


def _filters(model: Model) -> list[Panel]:
    encoder, rbm = model.schema.encoder, model.machine.first
    blocks = [rbm.blocks[name] for name in encoder.blocks()]
    weights = torch.cat([own.weight for own in blocks]).mT[: model.machine.layers[0].hidden_size]
    units = weights.norm(dim=1).argsort(descending=True)
    if shape := blocks[0].patch_shape or encoder.picture_shape:
        shown = units[torch.linspace(0, len(units) - 1, min(len(units), 6 * ACROSS)).long()]
        image = pictures.grid(plots.shades(weights[shown].numpy()), shape, ACROSS)
        caption = (
            f"The weights of {len(shown)} of {len(units)} first-layer units, "
            "strongest first; grey is zero."
        )
        return [Panel("Filters", caption, plots.uri(image))]
    units = units[:16]
    inputs = weights[units].norm(dim=0).argsort(descending=True)[:30].sort().values
    chosen = weights[units][:, inputs].mT.numpy()
    names = np.array(encoder.value_names(model.schema.plain_names))[inputs.tolist()]
    table = pd.DataFrame(chosen, names, units.tolist()).map("{:.1f}".format)
    shading = (chosen / max(np.abs(chosen).max(), 1e-12)).tolist()
    caption = "The weights of the strongest first-layer units, one a column."
    return [Panel("Filters", caption, table=table.rename_axis("input"), shading=shading, wide=True)]


def _as_text(table: pd.DataFrame) -> pd.DataFrame:
    return table.iloc[:, :20].map(
        lambda cell: f"{cell:.4g}" if isinstance(cell, float) else str(cell)[:300]
    )


def _errors(model: Model, rows: Rows, split: str) -> list[Panel]:
    """How well each column of a table comes back from the first layer."""
    if not model.schema.encoder.used:
        return []
    machine, data, real = model.machine, rows.dense(), rows.with_gaps()
    again = machine.to_data(machine.reconstruct(0, machine.from_data(data))[2])
    shares = {}
    for name, (block, units) in model.schema.spans.items():
        own = real[block][:, units]
        errors = [
            (own - guess).square().nansum() for guess in (again[block][:, units], own.nanmean(0))
        ]
        shares[name] = (errors[0] / errors[1]).item()
    worst = pd.Series(shares).replace(np.inf, np.nan).dropna().nlargest(MOST_ERRORS)
    caption = (
        f"The squared error with which the first layer reconstructs {split} rows, beside that of "
        "the column's mean. The worst columns come first."
    )
    table = worst.map("{:.0%}".format).to_frame("error")
    return [Panel("Reconstruction errors", caption, table=table)] if len(table) else []


def _reconstructions(model: Model, rows: Rows, split: str) -> list[Panel]:
    encoder, machine, data = model.schema.encoder, model.machine, rows.dense()
    if isinstance(encoder, BagOfWordsEncoder | AlignmentEncoder):
        return []
    again = machine.to_data(machine.reconstruct(0, machine.from_data(data))[2])
    before, after = encoder.decode(data), encoder.decode(again)
    caption = f"Some {split} rows, each above the first layer's reconstruction of it."
    caption += " A number in a bin stands at the bin's mean." * encoder.is_binned
    if encoder.picture_shape:
        across = min(ACROSS, len(rows))
        starts = range(0, len(rows) - across + 1, across)
        pairs = np.concatenate(
            [part[start : start + across] for start in starts for part in (before, after)]
        )
        return [
            Panel("Reconstructions", caption, plots.uri(pictures.picture(model, pairs, across)))
        ]
    tables = [sampling.as_table(model, part).head(4) for part in (before, after)]
    table = pd.concat(tables, keys=["row", "reconstruction"]).sort_index(
        level=1, sort_remaining=False
    )
    return [Panel("Reconstructions", caption, table=_as_text(table.droplevel(1)), wide=True)]


def _samples(model: Model) -> list[Panel]:
    caption = "Rows drawn from the pretrained model, each by a chain of its own."
    if model.machine.first.positions > 1:
        caption += " A filter sees only a patch, so they show textures and not whole images."
    if model.schema.encoder.picture_shape:
        image = pictures.picture(model, sampling.draw(model, 6 * ACROSS, mean=True).rows, ACROSS)
        return [Panel("Samples", caption, plots.uri(image))]
    rows, labels = sampling.draw(model, 8, steps=500)
    if isinstance(model.schema.encoder, BagOfWordsEncoder):
        rows, caption = rows.clip(max=1), f"{caption} Each word is shown once."
    table = sampling.as_table(model, rows, labels)
    return [Panel("Samples", caption, table=_as_text(table.set_axis(range(1, 9))), wide=True)]


def _activities(view: View, rows: Rows, split: str) -> list[Panel]:
    machine, panels = view.model.machine, []
    for layer, settings in enumerate(layers_of(view.model.config["model"])):

        def activity(visible: Visible, _: torch.Tensor, layer: int = layer) -> torch.Tensor:
            hidden = machine.reconstruct(layer, visible)[1]
            return hidden.reshape(len(hidden), machine.layers[layer].positions, -1).mean(1)

        terms = registry.create("penalties", settings.penalty).terms() if settings.penalty else []
        target = next((term.target for _, term in terms if hasattr(term, "target")), None)
        image = plots.activity(
            view.model.apply(activity, rows).mean(0).numpy(), target, view.number
        )
        panels.append(
            Panel(f"Activity of layer {layer + 1}", f"After pretraining, on {split} rows.", image)
        )
    return panels
