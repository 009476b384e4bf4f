"""The log-likelihood of held-out rows, with how far it can be trusted."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING, cast
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Generator, Tensor

from rbmlab.backends.choice import fastest_chains
from rbmlab.core.labels import UNLABELLED
from rbmlab.core.likelihood.partition import Estimate, visible_states
from rbmlab.core.machines.base import Machine
from rbmlab.core.random import seeded
from rbmlab.core.rbm import Visible
from rbmlab.data.rows import Rows, resample_by_weight
from rbmlab.errors import require, some
from rbmlab.model.energies import fill_missing, free_energies, require_chains_fit
from rbmlab.progress import hidden, titled
from rbmlab.warnings import warn, withheld

if TYPE_CHECKING:
    from rbmlab.model.model import Model

STANDARD_ERRORS = 3
BOUND_DRAWS = 5
FILLING_STEPS = 100
MOST_BRIEF_CHAINS, FEWEST_BRIEF_CHAINS, UNITS_IN_BRIEF_CHAINS = 100, 20, 15_000
MOST_LENGTHS = 12
"""For single rows, log Z of more lengths than this is interpolated between as many."""
REVERSE_ERROR, MOST_ROUNDS = 0.0015, 5
"""A cautious likelihood repeats reverse AIS with new rows, until its standard error is that share
of the likelihood."""
UNITS_IN_ALL_ROUNDS = 2000
"""A wide model gets fewer rounds, but two at least."""

_LOG_Z_CACHE = WeakKeyDictionary[Machine, tuple[object, Estimate]]()
"""Each machine's last estimate, with the weights and the settings that it is for."""


def binarized(model: Model, rows: Rows) -> Rows:
    """The rows with any binarising by sampling done once, alike on every rank and device."""
    if model.schema.binarize != "sample":
        return rows
    on_host = rows.to(torch.device("cpu"))
    return replace(on_host, blocks=model.schema.drawn(on_host.dense(), seeded("binarize")))


def _grey_blocks(model: Model, rows: Rows) -> list[str]:
    """The blocks of discrete units in which some values lie between the states."""
    return [
        name
        for name in rows.blocks
        if (states := visible_states(model.machine, [name])) is not None
        and not model.apply(lambda visible, _: states.contains(visible[name]), rows).all()  # noqa: B023
    ]


@titled("Scoring")
def _log_scores(model: Model, rows: Rows, generator: Generator, *, draws_grey: bool) -> Tensor:
    """log p(row) + log Z or, for several layers, a lower bound on that."""
    machine = model.machine
    unlabelled = replace(rows, labels=torch.full_like(rows.labels, UNLABELLED))
    filled = fill_missing(model, unlabelled, FILLING_STEPS, generator, mean=False)
    if grey := _grey_blocks(model, filled):
        fault = f"The likelihood needs discrete values in the block {some(grey)}, but some lie"
        require(draws_grey, f"{fault} in between. Set data.binarize to sample or threshold.")
        warn(f"{fault} in between, so it is that of states drawn with those values as their means.")

    def score(visible: Visible, _: Tensor) -> Tensor:
        for name in grey:
            units = machine.blocks[name].units
            visible[name] = units.sample(units.field_for(visible[name]), generator)
        return machine.log_bound(visible, generator).double()

    rounds = BOUND_DRAWS if grey or machine.is_deep else 1
    scores = torch.stack([model.apply(score, filled) for _ in range(rounds)]).mean(0)
    if rows.observed:  # less the log-probability of the fill, under the RBM that drew it
        scores += (free_energies(model, filled) - free_energies(model, rows)).to(scores)
    return scores


def _row_lengths(model: Model, rows: Rows) -> Tensor | None:
    """Each row's number of draws, if rows are sums of draws."""
    for name, block in model.machine.blocks.items():
        if block.has_draws:
            draws = model.apply(lambda v, _: cast(Tensor, block.units.draws(v[name])), rows)  # noqa: B023
            return draws[:, 0]
    return None


@torch.no_grad()
def row_likelihoods(model: Model, rows: Rows, chains: int, steps: int) -> Tensor:
    """Each row's log-likelihood, or its lower bound. Under one model, log Z is found but once."""
    require_chains_fit(model, chains)
    machine, generator = model.machine, seeded("likelihood", device=model.machine.device)
    scores = _log_scores(model, binarized(model, rows), generator, draws_grey=True)
    row_lengths = None if machine.is_deep else _row_lengths(model, rows)
    lengths = None if row_lengths is None else row_lengths.unique()
    if lengths is not None and len(lengths) > MOST_LENGTHS and not machine.has_exact_z:
        log_lengths = torch.linspace(lengths[0].log1p(), lengths[-1].log1p(), MOST_LENGTHS)
        lengths = log_lengths.expm1().round().unique().to(machine.device)
    digest = [parameter.double().square().sum().item() for parameter in machine.parameters()]
    key = digest, None if lengths is None else lengths.tolist(), chains, steps
    if machine not in _LOG_Z_CACHE or _LOG_Z_CACHE[machine][0] != key:
        steps = steps if lengths is None else max(min(steps, 1000), steps // len(lengths))
        generator = seeded("log Z", 0, device=machine.device)
        estimate = machine.log_z(chains, steps, generator, lengths, fastest_chains())
        _LOG_Z_CACHE[machine] = key, estimate
    _, estimate = _LOG_Z_CACHE[machine]
    if (error := STANDARD_ERRORS * estimate.error.max().item()) > 1:
        warn(f"log Z, and so every likelihood, is uncertain by {error:.1f} nats. Raise steps.")
    if row_lengths is None or lengths is None:
        return (scores - estimate.log_z).cpu()
    log_z = np.interp(row_lengths.cpu(), lengths.cpu(), estimate.log_z.cpu())
    return scores.cpu() - torch.from_numpy(log_z)


@torch.no_grad()
def likelihood_metrics(
    model: Model,
    rows: Rows,
    chains: int,
    steps: int,
    draws_grey: bool = False,
    *,
    cautious: bool = False,
    purpose: str | None = "AIS",
) -> dict[str, float]:
    """The mean log-likelihood of an RBM, or the variational lower bound of several layers.

    If `cautious`, it is the lower of what AIS and reverse AIS give.
    """
    require_chains_fit(model, chains)
    rows, machine = binarized(model, rows), model.machine
    generator = seeded("likelihood", device=machine.device)
    scores = _log_scores(model, rows, generator, draws_grey=draws_grey)
    weights = _shares(rows, scores)
    # Each length of document has its log Z, which counts by that length's share of the rows.
    row_lengths, lengths, shares = _row_lengths(model, rows), None, weights.new_ones(1)
    if row_lengths is not None and not machine.is_deep:
        lengths, places = row_lengths.unique(return_inverse=True)
        shares = weights.new_zeros(len(lengths)).index_add_(0, places, weights)

    run_chains = fastest_chains(purpose)
    estimate = machine.log_z(chains, steps, generator, lengths, run_chains)
    value = (weights @ scores).item() - (shares @ estimate.log_z).item()
    metrics = {"log_likelihood": value}

    def reverse_excess(numbers: Tensor) -> Tensor:
        """By how much reverse AIS from each of these rows exceeds that log Z."""
        filled = fill_missing(model, rows.take(numbers), FILLING_STEPS, generator, mean=False)
        starts = machine.from_data(filled.to(machine.device).dense())
        log_z, start_lengths = estimate.log_z[0], _row_lengths(model, filled)
        if lengths is not None and start_lengths is not None:
            log_z = estimate.log_z[torch.searchsorted(lengths, start_lengths.contiguous())]
        return machine.reverse_log_z(starts, steps, generator, run_chains) - log_z

    if estimate.method != "exact":
        affordable = max(2, UNITS_IN_ALL_ROUNDS // model.schema.width)
        excess, rounds = scores.new_empty(0), min(MOST_ROUNDS, affordable) if cautious else 1
        for numbers in _shuffled(weights, rounds * chains).split(chains):
            excess = torch.cat([excess, reverse_excess(numbers)])
            if (error := excess.std().item() / len(excess) ** 0.5) <= REVERSE_ERROR * abs(value):
                break
        margin = STANDARD_ERRORS * (shares * estimate.error).norm().item()
        metrics |= {
            "log_likelihood_low": value - margin,
            "log_likelihood_high": value + margin,
            "log_likelihood_reverse": value - excess.mean().item(),
            "log_likelihood_reverse_error": error,
            "effective_chains": (shares @ estimate.effective_chains).item(),
        }
        _warn_if_unsure(metrics, chains, estimate.method)
        if cautious:
            lower = min(value, metrics["log_likelihood_reverse"])
            metrics = {"log_likelihood": lower, "log_likelihood_ais": value} | {
                name: figure for name, figure in metrics.items() if name != "log_likelihood"
            }
            value = lower
    if row_lengths is not None and (mean_length := (weights @ row_lengths.double()).item()):
        metrics["perplexity"] = math.exp(-value / mean_length)
        if (reverse := metrics.get("log_likelihood_reverse")) is not None:
            metrics["perplexity_reverse"] = math.exp(-reverse / mean_length)
    return metrics


def _shuffled(weights: Tensor, count: int) -> Tensor:
    """That many row numbers, by their weights. Among equals, none comes again before all have."""
    generator = seeded("reverse AIS")
    rounds = range(math.ceil(count / len(weights)))
    drawn = [resample_by_weight(weights.cpu(), generator) for _ in rounds]
    return torch.cat(drawn)[:count]


@torch.no_grad()
def brief_likelihoods(model: Model, splits: dict[str, Rows], steps: int) -> dict[str, float]:
    """For use in training. Short AIS errs high and its reverse low, so this is their mean.

    All splits share the last one's log Z, unless that depends on the lengths of their documents.
    """

    def mean_score(rows: Rows) -> float:
        generator = seeded("likelihood", device=model.machine.device)
        scores = _log_scores(model, binarized(model, rows), generator, draws_grey=True)
        return (_shares(rows, scores) @ scores).item()

    def likelihood(rows: Rows) -> float:
        affordable = max(FEWEST_BRIEF_CHAINS, UNITS_IN_BRIEF_CHAINS // model.schema.width)
        chains = min(MOST_BRIEF_CHAINS, affordable)
        metrics = likelihood_metrics(model, rows, chains, steps, True, purpose=None)
        value = metrics["log_likelihood"]
        return (value + metrics.get("log_likelihood_reverse", value)) / 2

    with withheld(), hidden():
        if model.machine.has_draws or len(splits) == 1:
            return {name: likelihood(rows) for name, rows in splits.items()}
        *_, last = splits.values()
        log_z = mean_score(last) - likelihood(last)
        return {name: mean_score(rows) - log_z for name, rows in splits.items()}


def _shares(rows: Rows, like: Tensor) -> Tensor:
    weights = torch.ones_like(like) if rows.weights is None else rows.weights.to(like)
    return weights / weights.sum()


def _warn_if_unsure(metrics: dict[str, float], chains: int, method: str) -> None:
    value, reverse = metrics["log_likelihood"], metrics["log_likelihood_reverse"]
    doubts = []
    if method == "AIS":
        if abs(value - reverse) > max(1.0, 0.01 * abs(value)):
            doubts.append(f"AIS gives {value:.2f} and reverse AIS {reverse:.2f}, a wide gap")
        if (effective := metrics["effective_chains"]) < max(2, chains / 10):
            doubts.append(f"only {effective:.1f} of {chains} chains are effective")
    elif (margin := value - metrics["log_likelihood_low"]) > 1:
        doubts.append(f"the ladder gives log Z only to within {margin:.1f} nats")
    if doubts:
        warn(f"The likelihood is uncertain: {'; '.join(doubts)}. Raise model.ais_steps.")
