"""What the report shows of one run. Each part appears only if it applies to the data."""

import logging
import math
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import torch

from rbmlab import registry
from rbmlab.config.merging import PlainConfig
from rbmlab.core.rbm import Visible
from rbmlab.data.module import DataModule
from rbmlab.data.prepare import HeldOut, dataset_of, held_out, prepare
from rbmlab.data.rows import Rows
from rbmlab.errors import RbmlabError, counted
from rbmlab.evaluation import Metrics
from rbmlab.evaluation.measuring import measure, report_repeats
from rbmlab.evaluation.metrics_file import describe_test_rows, read_metrics
from rbmlab.model import folder as files
from rbmlab.model.model import Model
from rbmlab.model.verdict import SAMPLE
from rbmlab.report import plots
from rbmlab.report.panel import Panel, View
from rbmlab.report.panels import ACROSS, Panels, shares_weights
from rbmlab.report.predictions import judged
from rbmlab.warnings import warn, withheld

MOST_ROWS = 5000


@torch.no_grad()
def view_of(path: Path, number: int, show_rows: bool = False) -> View:
    """It holds no real row, cell or quotation, unless `show_rows` or the data is public."""
    model = Model.load(path)
    view = View(path.absolute().parent.name, number, model, show_rows)
    view.notes = [
        f"In {stage}, {text}" for stage, texts in model.warnings.items() for text in texts
    ]
    panels: Panels = resolve_name(model.schema.encoder.panels)(model)
    with withheld() as notices:
        rows, split = _held_out_rows(view, panels, *read_metrics(path.with_name(files.METRICS)))
        panels.add_model(view, path)
        if rows is not None:
            view.panels += panels.errors(rows.spread(MOST_ROWS), split)
        if rows is not None and view.shows_rows:
            view.panels += panels.reconstructions(rows.spread(3 * ACROSS), split)
        view.panels += panels.samples() if _can_sample(model, well=True) else []
        if rows is not None:
            view.panels += _activities(view, rows.spread(MOST_ROWS), split)
            view.panels[:0] = judged(model, rows, split)
    for notice in notices.values():  # whose examples are cells
        view.notes.append(str(notice if view.shows_rows else notice.without_examples()))
    return view


def _can_sample(model: Model, *, well: bool = False) -> bool:
    try:
        model.machine.require_distribution()
        model.examined().require_no_copies()
        if well:
            model.examined().require_fit_for(SAMPLE, model.schema.encoder.generative_recipe)
    except RbmlabError as error:
        warn(str(error))
        return False
    return True


def _held_out_rows(
    view: View, panels: Panels, tested: Metrics, given: PlainConfig
) -> tuple[Rows | None, str]:
    """The rows of the last test, and until there is one, validation rows."""
    model, view.metrics = view.model, tested
    try:
        data: DataModule = registry.create("datamodules", model.config.data, **given)
        model.schema.binarize = data.binarize
        view.shows_rows |= data.public or data.is_standard
        seed, schema = model.config.seed, model.schema
        found = held_out(data, seed, schema, "test") if tested else None
        if found is not None and len(found.rows):
            rows, split, view.rows = found.rows, "test", describe_test_rows(found, schema)
            for file in data.source_files():
                view.rows = view.rows.replace(str(file), file.name)
        else:
            rows, split = (found := held_out(data, seed, schema, "val")).rows, "validation"
            rows, split = (
                (rows, split) if len(rows) else (prepare(data, seed, schema).train, "training")
            )
            view.rows = counted(len(rows), f"{split} row")
        if split != "training":
            view.metrics = _metrics(view, data, rows, found.part)
            report_repeats(data, seed, schema, found)
        if _can_sample(model) and not shares_weights(model):
            view.likeness, view.columns = _likeness(panels, data, found)
    except (RbmlabError, OSError) as error:
        note = "The data could not be read, so the parts that need it are left out."
        view.notes.append(note)
        logging.getLogger("rbmlab").warning("%s %s", note, error)  # which may quote a cell
        return None, ""
    return rows, split


def _likeness(panels: Panels, data: DataModule, found: HeldOut) -> tuple[list[Panel], list[Panel]]:
    """Nothing if the training rows have gone, while a file of test rows is still there."""
    try:
        dataset_of(data, schema := panels.model.schema).require_that_of(schema)
        splits = prepare(data, panels.model.config.seed, schema)
    except (RbmlabError, OSError):
        return [], []
    # Another file's rows come without weights, and so would stand for another population.
    if found.part == "test" and (splits.dataset.examples.weights is None or found.is_of_the_split):
        return panels.likeness(splits, found.examples, "test")
    return panels.likeness(splits, splits.dataset.examples.take(splits.split.val), "validation")


def _metrics(view: View, data: DataModule, rows: Rows, split: str) -> Metrics:
    """Those of `test` if they are of this model and these rows; else those quick to measure."""
    model, tested = view.model, view.metrics
    quick = replace(
        model, config=replace(model.config, model=replace(model.config.model, likelihood=False))
    )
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


def _activities(view: View, rows: Rows, split: str) -> list[Panel]:
    machine, panels = view.model.machine, []
    for layer in range(len(machine.layers)):
        settings = view.model.config.model.stages[f"layer{layer + 1}"]

        def activity(visible: Visible, _: torch.Tensor, layer: int = layer) -> torch.Tensor:
            hidden = machine.reconstruct(layer, visible)[1]
            return hidden.reshape(len(hidden), machine.layers[layer].positions, -1).mean(1)

        terms: Any = (
            registry.create("penalties", settings.penalty).terms() if settings.penalty else []
        )
        target = next((term.target for _, term in terms if hasattr(term, "target")), None)
        image = plots.activity(
            view.model.apply(activity, rows).mean(0).numpy(), target, view.number
        )
        panels.append(
            Panel(f"Activity of layer {layer + 1}", f"After pretraining, on {split} rows.", image)
        )
    return panels
