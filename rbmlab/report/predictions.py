"""The panels that set a model's predictions beside the truth."""

import pandas as pd
import torch

from rbmlab.data.rows import Rows
from rbmlab.evaluation.measuring import head_metrics, head_metrics_for
from rbmlab.evaluation.metrics.heads import OUTPUT_SEPARATOR
from rbmlab.model.model import Model
from rbmlab.report import plots
from rbmlab.report.panel import Panel

MOST_CLASSES = 40
MOST_TARGETS = 12
MOST_POINTS = 5000


def prediction_panels(model: Model, rows: Rows, split: str) -> list[Panel]:
    if not model.machine.predicts or not len(rows := rows.labelled):
        return []
    return (_regression if model.schema.targets else _classification)(model, rows, split)


def _metrics_by_output(
    model: Model, rows: Rows, shown: list[int], counts: torch.Tensor, form: str
) -> pd.DataFrame:
    """The metrics of some outputs, after the number of rows that each has."""
    metrics, names = head_metrics(model, rows), [model.schema.output_names[at] for at in shown]
    kinds = head_metrics_for(model).PER_OUTPUT
    columns = {kind: [metrics[kind + OUTPUT_SEPARATOR + name] for name in names] for kind in kinds}
    table = pd.DataFrame(columns, names).map(form.format, na_action="ignore").fillna("·")
    table.insert(0, "rows", [f"{count:,}" for count in counts[shown].tolist()])
    return table


def _classification(model: Model, rows: Rows, split: str) -> list[Panel]:
    size = len(model.schema.classes)
    pairs = rows.labels * size + model.predictions_of(rows).argmax(1)
    counts = pairs.bincount(minlength=(size + 1) * size).view(-1, size)[:size]
    shown = counts.sum(1).argsort(descending=True, stable=True)[:MOST_CLASSES].sort().values
    by_class = _metrics_by_output(model, rows, shown.tolist(), counts.sum(1), "{:.1%}")
    counts = counts[shown][:, shown]
    index = columns = list(by_class.index)
    if max(map(len, index)) > 5:  # long names would make the columns too wide
        columns = [str(number) for number in range(1, len(index) + 1)]
        index = [f"{name} ({number})" for number, name in enumerate(index, 1)]
    table = pd.DataFrame(counts.numpy(), index, columns).map(lambda count: str(count or "·"))
    signs = 2 * torch.eye(len(shown)) - 1  # mistakes have the other colour
    shading = signs * (counts / counts.sum(1, keepdim=True).clamp(min=1)).sqrt()
    cut = f" These are the {len(shown)} commonest of {size} classes." if size > len(shown) else ""
    caption = f"True classes down and predicted ones across, on {split} rows.{cut}"
    meaning = (
        "Precision is how often the class is right when it is predicted, and recall how many of "
        f"its rows are found.{cut}"
    )
    return [
        Panel("Confusion matrix", caption, table=table, shading=shading.tolist(), wide=size > 12),
        Panel("Each class", meaning, table=by_class),
    ]


def _regression(model: Model, rows: Rows, split: str) -> list[Panel]:
    names, plotted, panels = model.schema.output_names, rows.spread(MOST_POINTS), []
    true, predicted = model.schema.head.predictions(plotted.targets), model.predictions_of(plotted)
    for at, name in enumerate(names[:MOST_TARGETS]):
        image = plots.predicted(true[:, at].numpy(), predicted[:, at].numpy())
        caption = f"Of {name}, on {split} rows. A point on the line is predicted exactly."
        panels.append(Panel("Predicted against true", caption, image))
    if len(names) > 1:
        shown, counts = [*range(len(names))][:MOST_CLASSES], (~rows.targets.isnan()).sum(0)
        table = _metrics_by_output(model, rows, shown, counts, "{:.4g}")
        panels.append(Panel("Each target", "RMSE and MAE are in its own units.", table=table))
    return panels
