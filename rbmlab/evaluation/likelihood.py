"""The log-likelihood of held-out rows, with how far it can be trusted."""

import math

import torch
from torch import Tensor

from rbmlab.core.draws import seeded
from rbmlab.core.likelihood import log_score, with_drawn_label
from rbmlab.core.partition import (
    annealed_log_partition,
    exact_log_partition,
    reverse_log_partition,
    visible_states,
)
from rbmlab.core.rbm import Visible
from rbmlab.data.rows import Rows
from rbmlab.errors import require
from rbmlab.evaluation import Metrics
from rbmlab.kernels.choice import fastest_walk
from rbmlab.models.model import Model
from rbmlab.notices import warn

STANDARD_ERRORS = 3
BOUND_DRAWS = 5


def binarized(model: Model, rows: Rows) -> Rows:
    """The rows with any binarising by sampling done once, alike on every rank and device."""
    if model.schema.binarize != "sample":
        return rows
    on_host = rows.to(torch.device("cpu"))
    return Rows(model.schema.drawn(on_host.dense(), seeded("binarize")), on_host.labels)


def require_states(model: Model, rows: Rows) -> None:
    """Refuse grey values on discrete units, whose score is not a probability."""
    for name in rows.blocks:
        states = visible_states(model.machine.first, [name])
        require(
            states is None or model.apply(lambda v, _: states.contains(v[name]), rows).all(),  # noqa: B023
            f"The likelihood needs discrete values in the block {name!r}, but some lie in between. "
            "Set data.binarize to sample or threshold, or leave out rows with missing cells.",
        )


@torch.no_grad()
def likelihood_metrics(model: Model, rows: Rows, chains: int, steps: int) -> Metrics:
    """The mean log-likelihood of an RBM, or the variational lower bound of a DBN."""
    rows = binarized(model, rows)
    require_states(model, rows)
    machine, top = model.machine, model.machine.top
    generator = seeded("likelihood", device=top.bias.device)

    def score(visible: Visible, _: Tensor) -> Tensor:
        above, lower_terms = machine.climb(visible, generator)
        return (lower_terms + log_score(top, above)).double()

    rounds = BOUND_DRAWS if len(machine.layers) > 1 else 1
    mean_score = sum(model.apply(score, rows).mean().item() for _ in range(rounds)) / rounds
    words, lengths, shares = None, None, top.bias.new_ones(1).double()
    if machine.first.has_draws:
        words = model.apply(lambda v, _: machine.first.draws(v), rows)[:, 0]  # type: ignore[arg-type, return-value]
    if words is not None and top.has_draws:
        lengths, counts = words.unique(return_counts=True)
        shares = counts.double() / len(rows)

    if (exact := exact_log_partition(top, lengths)) is not None:
        metrics = {"log_likelihood": mean_score - (shares @ exact).item()}
    else:
        walk = fastest_walk(top, "AIS")
        estimate = annealed_log_partition(top, chains, steps, generator, lengths, walk)
        value = mean_score - (shares @ estimate.log_z).item()
        margin = STANDARD_ERRORS * (shares * estimate.error).norm().item()
        starts = machine.from_data(rows.spread(chains).to(top.bias.device).dense())
        starts = with_drawn_label(top, machine.climb(starts, generator)[0], generator)
        draws = top.draws(starts)
        own = (
            0
            if lengths is None or draws is None
            else torch.searchsorted(lengths, draws[:, 0].contiguous())
        )
        gap = reverse_log_partition(top, starts, steps, generator, walk) - estimate.log_z[own]
        metrics = {
            "log_likelihood": value,
            "log_likelihood_low": value - margin,
            "log_likelihood_high": value + margin,
            "log_likelihood_reverse": value - gap.mean().item(),
            "effective_chains": (shares @ estimate.effective_chains).item(),
        }
        _warn_if_unsure(metrics, chains)
    if words is not None and (length := words.mean().item()):
        names = {"perplexity": "log_likelihood", "perplexity_reverse": "log_likelihood_reverse"}
        metrics |= {k: math.exp(-metrics[v] / length) for k, v in names.items() if v in metrics}
    return metrics


def _warn_if_unsure(metrics: Metrics, chains: int) -> None:
    value, reverse = metrics["log_likelihood"], metrics["log_likelihood_reverse"]
    doubts = []
    if abs(value - reverse) > max(1.0, 0.01 * abs(value)):
        doubts.append(f"AIS gives {value:.2f} and reverse AIS {reverse:.2f}, a wide gap")
    if metrics["effective_chains"] < max(2, chains / 10):
        doubts.append(f"only {metrics['effective_chains']:.1f} of {chains} chains are effective")
    if doubts:
        warn(f"The likelihood is uncertain: {'; '.join(doubts)}. Raise model.ais_steps.")
