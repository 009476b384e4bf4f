"""What the report shows of one run. Each part appears only if it applies to the data."""

import logging
import math
from dataclasses import replace
from functools import partial
from pathlib import Path
from pkgutil import resolve_name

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
from rbmlab.report.panels import GRID_COLUMNS, Panels, shares_weights
from rbmlab.report.predictions import prediction_panels
from rbmlab.warnings import warn, withheld

MOST_ROWS = 5000


@torch.no_grad()
def view_of(path: Path, number: int, show_rows: bool) -> View:
    """It holds no real row, cell or quotation, unless `show_rows` or the data is public."""
    model = Model.load(path)
    view = View(path.absolute().parent.name, number, model, show_rows)
    view.notes = [
        f"In {stage}, {text}" for stage, texts in model.warnings.items() for text in texts
    ]
    panels: Panels = resolve_name(model.schema.encoder.panels)(model)
    with withheld() as warnings:
        view.metrics, test_flags = read_metrics(path.with_name(files.METRICS))
        rows, split = _held_out_rows(view, panels, test_flags)
        panels.add_model(view, path)
        if rows is not None and model.machine.layers:  # which reconstruct the rows
            view.panels += panels.errors(rows.spread(MOST_ROWS), split)
            if view.shows_rows:
                view.panels += panels.reconstructions(rows.spread(3 * GRID_COLUMNS), split)
        if _can_sample(model, well=True):
            view.panels += panels.samples()
        if rows is not None:
            view.panels += _activities(view, rows.spread(MOST_ROWS), split)
            view.panels[:0] = prediction_panels(model, rows, split)
    for warning in warnings.values():  # whose examples are cells
        view.notes.append(str(warning if view.shows_rows else warning.without_examples()))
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


def _held_out_rows(view: View, panels: Panels, test_flags: PlainConfig) -> tuple[Rows | None, str]:
    """The rows of the last test, and until there is one, validation rows."""
    model, seed, schema = view.model, view.model.config.seed, view.model.schema
    try:
        data: DataModule = registry.create("datamodules", model.config.data, **test_flags)
        schema.binarize = data.binarize
        view.shows_rows |= data.public or data.is_standard
        held = held_out(data, seed, schema, "test") if view.metrics else None
        if held is not None and len(held.rows):
            rows, split, view.rows = held.rows, "test", describe_test_rows(held, schema)
            for file in data.source_files():
                view.rows = view.rows.replace(str(file), file.name)
        else:
            held = held_out(data, seed, schema, "val")
            rows, split = held.rows, "validation"
            if not len(rows):
                rows, split = prepare(data, seed, schema).train, "training"
            view.rows = counted(len(rows), f"{split} row")
        if split != "training":
            view.metrics = _metrics(view, data, rows, held.part)
            report_repeats(data, seed, schema, held)
        if _can_sample(model) and not shares_weights(model):
            _add_likeness(view, panels, data, held)
    except (RbmlabError, OSError) as error:
        note = "The data could not be read, so the parts that need it are left out."
        view.notes.append(note)
        logging.getLogger("rbmlab").warning("%s %s", note, error)  # which may quote a cell
        return None, ""
    return rows, split


def _add_likeness(view: View, panels: Panels, data: DataModule, held: HeldOut) -> None:
    """Nothing if the training rows have gone, while a file of test rows is still there."""
    schema = panels.model.schema
    try:
        dataset_of(data, schema).require_matches(schema)
        splits = prepare(data, panels.model.config.seed, schema)
    except (RbmlabError, OSError):
        return
    # Another file's rows come without weights, and so would stand for another population.
    if held.part == "test" and (
        splits.dataset.examples.weights is None or held.from_training_source
    ):
        panels.add_likeness(view, splits, held.examples, "test")
    else:
        panels.add_likeness(view, splits, splits.held_out("val").examples, "validation")


def _metrics(view: View, data: DataModule, rows: Rows, split: str) -> Metrics:
    """Those of `test` if they are of this model and these rows; else those quick to measure."""
    config, stored = view.model.config, view.metrics
    config = replace(config, model=replace(config.model, likelihood=False))
    metrics = measure(replace(view.model, config=config), data, rows)
    measured = {f"{split}/{k}": value for k, value in metrics.items() if not math.isnan(value)}
    if stored:
        compared = [name for name in measured if name.endswith(("/reconstruction_error", "/loss"))]
        if all(math.isclose(measured[k], stored.get(k, math.nan), rel_tol=1e-3) for k in compared):
            return stored
        view.notes.append(
            f"{files.METRICS} is of other rows or of another model, so the figures were measured "
            "again. Run `rbmlab test` to renew it."
        )
    return measured


def _activities(view: View, rows: Rows, split: str) -> list[Panel]:
    model, machine, panels = view.model, view.model.machine, []

    def activity(layer: int, visible: Visible, _: torch.Tensor) -> torch.Tensor:
        hidden = machine.reconstruct(layer, visible)[1]
        return hidden.reshape(len(hidden), machine.layers[layer].positions, -1).mean(1)

    for layer in range(len(machine.layers) if machine.feature_count else 0):
        penalty = model.config.model.stages[f"layer{layer + 1}"].penalty
        terms = registry.create("penalties", penalty).terms() if penalty else []
        target = next((term.target for _, term in terms if hasattr(term, "target")), None)
        means = model.apply(partial(activity, layer), rows).mean(0).numpy()
        title, caption = f"Activity of layer {layer + 1}", f"After pretraining, on {split} rows."
        panels.append(Panel(title, caption, plots.activity(means, target, view.number)))
    return panels
