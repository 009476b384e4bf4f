"""One self-contained page for one run or several."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from rbmlab import __version__
from rbmlab.config.merging import PlainConfig, as_flags
from rbmlab.evaluation.comparison import Comparison
from rbmlab.evaluation.metrics.heads import OUTPUT_SEPARATOR
from rbmlab.files import write_bytes
from rbmlab.model.architecture import sizes_of
from rbmlab.model.paths import without_folders
from rbmlab.progress import titled
from rbmlab.report import plots
from rbmlab.report.comparison import column_panels, verdict_panels
from rbmlab.report.dynamics import dynamics_panels
from rbmlab.report.panel import Panel, View
from rbmlab.report.views import view_of

CURVES = {
    "log_likelihood": "Log-likelihood",
    "reconstruction_error": "Reconstruction error",
    "sparseness": "Sparseness",
    "pseudo_likelihood": "Pseudo-likelihood",
    "free_energy_gap": "Free energy, validation less training",
    "swap_rate": "Swap rate",
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "r2": "R²",
    "loss": "Loss",
}
PERCENTAGES = ("accuracy", "dead_units", "topic_diversity")


@titled("Drawing the report")
def write_report(checkpoints: list[Path], output: Path, *, show_rows: bool = False) -> None:
    views = [view_of(path, number, show_rows) for number, path in enumerate(checkpoints)]
    if len({view.name for view in views}) < len(views):
        for view, path in zip(views, checkpoints, strict=True):
            view.name = f"{view.number + 1}: {path.absolute().parent.name}/{path.name}"
    _write(
        "page.html",
        output,
        views=views,
        colours=plots.COLOURS,
        summaries=[_summary(view) for view in views],
        metrics=_side_by_side([_shown_metrics(view.metrics) for view in views]),
        settings=_side_by_side([_shown_settings(view.model.config.plain()) for view in views]),
        stages=_curves(views),
        dynamics=[*map(dynamics_panels, views)],
        retrieval=_retrieval(views),
    )


def write_comparison(comparison: Comparison, output: Path) -> None:
    verdict = verdict_panels(comparison.scores)
    _write("comparison.html", output, verdict=verdict, columns=column_panels(comparison))


def _write(template: str, output: Path, **content: Any) -> None:
    environment = Environment(
        loader=PackageLoader("rbmlab.report", "."), autoescape=True, undefined=StrictUndefined
    )
    page = environment.get_template(template).render(version=__version__, **content)
    write_bytes(output, page.encode())


def _summary(view: View) -> str:
    plan, config = view.model.plan, view.model.config.plain()
    penalty = config["model"]["penalty"]
    machine = config["model"]["machine"]["class_path"]
    parts = [
        f"{'-'.join(map(str, sizes_of(plan)))} on {config['data']['class_path']}",
        "" if machine == "dbn" else f"machine {machine}",
        f"{penalty['class_path']} penalty" if penalty else "no penalty",
        "label block" if plan[-1]["label"] else "",
        "fine-tuned" if view.model.machine.network is not None else "",
    ]
    return ", ".join(filter(None, parts))


def _side_by_side(columns: list[dict[str, str]]) -> dict[str, list[str]]:
    keys = dict.fromkeys(key for column in columns for key in column)
    return {key: [column.get(key, "") for column in columns] for key in keys}


def _shown_metrics(metrics: Mapping[str, Any]) -> dict[str, str]:
    shown = {}
    for name, value in metrics.items():
        # Retrieval, and single classes and targets, have their panels.
        if OUTPUT_SEPARATOR in name or ("_at_" in name and not name.endswith("precision_at_64")):
            continue
        form = ".2%" if name.endswith(PERCENTAGES) else ".4g"
        text = format(value, form) if isinstance(value, int | float) else str(value)
        shown[name.replace("/", " ").replace("_", " ")] = text
    return shown


def _shown_settings(config: PlainConfig) -> dict[str, str]:
    config = without_folders({"config": config, "origin": {}})[0]["config"]
    return {key: "null" if value is None else str(value) for key, value in as_flags(config)}


def _curves(views: list[View]) -> dict[str, list[Panel]]:
    """For each stage, with fine-tuning last, a panel for each metric that it logged."""
    stages: dict[str, Any] = {}  # by stage, metric and (run, split): the epochs and the values
    for view in views:
        for row in view.model.history:
            for key, value in row.items():
                stage, *split, name = key.split("/") if "/" in key else ("", "")
                if name in CURVES:
                    lines = stages.setdefault(stage, {}).setdefault(name, {})
                    epochs, values = lines.setdefault((view.number, "".join(split)), ([], []))
                    epochs.append(row["epoch"])
                    values.append(value)
    return {
        stage: [
            Panel(title, image=plots.curves(stages[stage][name]))
            for name, title in CURVES.items()
            if name in stages[stage]
        ]
        for stage in sorted(stages, key=lambda stage: stage == "finetune")
    }


def _retrieval(views: list[View]) -> Panel | None:
    lines = {}
    for view in views:
        recall = [value for name, value in view.metrics.items() if "/recall_at_" in name]
        precision = [value for name, value in view.metrics.items() if "/precision_at_" in name]
        if recall:
            lines[view.number] = recall, precision
    caption = "Held-out documents as queries, for the nearest 1, 2, 4, ... training documents."
    return Panel("Recall and precision", caption, plots.recall_precision(lines)) if lines else None
