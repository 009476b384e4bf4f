"""The checks of a unit type."""

import torch
from torch import Tensor

from rbmlab.core.contracts import verify_units
from rbmlab.core.likelihood.states import States
from rbmlab.core.objectives.contrastive import ContrastiveGradient
from rbmlab.core.objectives.gradient import Batch
from rbmlab.core.random import seeded
from rbmlab.core.samplers.base import ContrastiveDivergence
from rbmlab.core.units import Bernoulli, Units
from rbmlab.testing import tools
from rbmlab.testing.tools import expect, expect_close, expect_mean

DRAWS = 40_000


@tools.as_assertions()
def check_units(units: Units, size: int = 4) -> None:
    """Check a unit type on a block of `size` units: its mathematics, range, state and roles.

    Its samples are held against the derivatives of `log_partition`, also with any learned
    parameters moved, and it is tried as a hidden layer.
    """
    trial = tools.rebuilt_for(units, Units, size)
    verify_units(trial, size)
    with torch.no_grad():
        for seed in range(3):
            field = torch.rand(size, generator=seeded(seed)) * 2 - 1
            if seed:  # at their first values, a method that ignores the parameters may be right
                _perturb(trial, seed)
            _check_derivatives(trial, field)
            _check_samples(trial, field)
        _check_extremes(trial, size)
        _check_state(trial, tools.rebuilt_for(units, Units, size), field)
    _check_gradients(tools.rebuilt(units, Units), size, hidden=False)
    if trial.draws(torch.zeros(1, size)) is None:
        _check_gradients(tools.rebuilt(units, Units), size, hidden=True)


@torch.no_grad()
def _perturb(units: Units, seed: int) -> None:
    """Move each learned value by 0.15 to 0.3, upwards, so that one which must be positive is."""
    generator = seeded("perturb", seed)
    for parameter in units.parameters():
        if parameter.requires_grad:
            parameter.add_(1 + torch.rand(parameter.shape, generator=generator), alpha=0.15)


def _check_derivatives(units: Units, field: Tensor) -> None:
    name, mean = type(units).__name__, units.mean(field)
    message = f"{name}.mean is not the gradient of log_partition"
    expect_close(mean, Units.mean(units, field), message)
    grad = torch.linspace(-1, 2, len(field))
    by_autograd = Units.field_slope(units, field, mean, grad)
    message = f"{name}.field_slope disagrees with autograd"
    expect_close(units.field_slope(field, mean, grad), by_autograd, message)
    expect_close(units.mean(units.field_for(mean)), mean, f"{name}.field_for does not invert mean")


def _check_samples(units: Units, field: Tensor) -> None:
    name, fields = type(units).__name__, field.expand(DRAWS, -1).contiguous()
    tools.expect_seeded(lambda generator: units.sample(fields[:100], generator), f"{name}.sample")
    samples = units.sample(fields, seeded(2))
    expect(torch.equal(fields[0], field), f"{name}.sample changes its field in place.")
    mean = units.mean(field)
    expect_mean(samples, mean, f"The mean of {name}.sample disagrees with log_partition")
    variance = torch.func.jacrev(torch.func.grad(units.log_partition))(field).diagonal()
    message = f"The variance of {name}.sample disagrees with log_partition"
    expect_mean((samples - mean).square(), variance, message)
    low, high = units.bounds(len(field))
    expect(
        low <= samples.min() and samples.max() <= high,
        f"{name}.sample leaves its bounds, {low:g} to {high:g}.",
    )
    message = f"{name}.from_data does not invert to_data"
    expect_close(units.from_data(units.to_data(samples)), samples, message)
    _check_normalised(units, field, samples)


def _check_normalised(units: Units, field: Tensor, samples: Tensor) -> None:
    name = type(units).__name__

    def probability(values: Tensor) -> Tensor:
        return (values @ field + units.log_base(values) - units.log_partition(field)).exp()

    message = f"{name}.log_partition and log_base do not make the probabilities add up to 1"
    states = States.of([(units, len(field))], field)
    distinct, counts = samples.unique(dim=0, return_counts=True)
    if states is not None and states.count <= 2**16:
        expect(
            states.contains(samples).all(),
            f"{name}.sample gives values that are not among its states.",
        )
        expect_close(probability(next(states.batches(states.count))).sum(), torch.ones(()), message)
    elif len(distinct) < DRAWS / 2:  # discrete: the commonest row must be as common as it should
        commonest = distinct[counts.argmax()]
        expect_mean((samples == commonest).all(1).float(), probability(commonest), message)
    else:  # continuous: draws inside a box, each over its density, must measure the box
        low, high = samples.quantile(torch.tensor([0.1, 0.9]), dim=0)
        inside = ((low < samples) & (samples < high)).all(1)
        ratios = torch.where(inside, 1 / (probability(samples) * (high - low).prod()), 0)
        expect_mean(ratios, torch.ones(()), message)


def _check_extremes(units: Units, size: int) -> None:
    signs = torch.tensor([1.0, -1.0]).repeat(size)[:size]
    fields = 200 * torch.stack([signs, -signs, signs.abs(), -signs.abs()])
    for method in ("log_partition", "mean", "sample"):
        arguments = (fields, seeded(3)) if method == "sample" else (fields,)
        expect(
            getattr(units, method)(*arguments).isfinite().all(),
            f"{type(units).__name__}.{method} is not finite for fields of ±200. Use a stable form, "
            "such as logaddexp or softplus, or cap the field.",
        )


def _check_state(units: Units, fresh: Units, field: Tensor) -> None:
    for parameter in units.parameters():
        parameter.add_(0.1)
    fresh.load_state_dict(tools.through_a_file(units.state_dict(), units))
    message = (
        f"{type(units).__name__} differs after a checkpoint; keep state in parameters or buffers"
    )
    expect_close(fresh.log_partition(field), units.log_partition(field), message, 1e-6)


def _check_gradients(units: Units, size: int, *, hidden: bool) -> None:
    if hidden:
        rbm = tools.small_rbm(Bernoulli(), 3, units, size, deviation=0.3)
    else:
        rbm = tools.small_rbm(units, size, Bernoulli(), 3, deviation=0.3)
    _perturb(units, 3)
    with torch.no_grad():
        ones = torch.ones(8, rbm.hidden_size)
        rows = rbm.sample_visible(ones, seeded(4), torch.full((8, 1), 5.0))
        chains = rbm.gibbs(rbm.phase(rows), seeded(5)).visible
    loss = rbm.free_energy(rows).mean() - rbm.free_energy(chains).mean()
    name, named = type(units).__name__, {k: p for k, p in rbm.named_parameters() if p.requires_grad}
    role = " as hidden units" if hidden else ""
    by_autograd = torch.autograd.grad(loss, list(named.values()), allow_unused=True)
    for key, grad in zip(named, by_autograd, strict=True):
        expect(
            grad is not None,
            f"{name}'s parameter {key.rpartition('.')[2]} is not in "
            f"{'log_partition' if hidden else 'log_base'}, so it is never learned.",
        )
    closed_form = ContrastiveGradient(rbm, ContrastiveDivergence())
    gradients, _ = closed_form.gradients(Batch(rows, 8), {}, seeded(5))
    for (key, parameter), grad in zip(named.items(), by_autograd, strict=True):
        message = f"With {name}{role}, the gradient of {key} disagrees with autograd"
        expect_close(gradients[parameter], grad, message)
