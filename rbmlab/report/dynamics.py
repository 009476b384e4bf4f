"""The panels of a model's snapshots."""

from rbmlab.model.dynamics import SINGULAR_VALUE
from rbmlab.report import plots
from rbmlab.report.panel import Panel, View

SHOWN_VALUES = 20


def dynamics_panels(view: View) -> list[Panel]:
    if not view.model.snapshots:
        return []
    table = view.model.dynamics()
    values = table.filter(like=SINGULAR_VALUE).iloc[:, :SHOWN_VALUES]
    matrix = "weights" if view.model.machine.feature_count else "couplings"
    return [
        Panel(
            "Singular values",
            f"The {values.shape[1]} largest of the {matrix}. One rises for each mode learned.",
            plots.over_updates(values, view.number),
        ),
        Panel(
            "Log-likelihood",
            "In nats a row. Training rows are dashed, and validation rows solid.",
            plots.over_updates(table.filter(like="log_likelihood"), view.number),
        ),
        Panel(
            "Autocorrelation time",
            "In Gibbs steps. Chains need a few times as many to forget their start.",
            plots.over_updates(table[["autocorrelation_time"]], view.number, scale="log"),
        ),
    ]
