"""The checks of a machine."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from rbmlab.config.merging import as_spec
from rbmlab.core.blocks import Block
from rbmlab.core.contracts import checked_build, verify_machine, verify_network
from rbmlab.core.likelihood.partition import visible_states
from rbmlab.core.machines.base import Layout, Machine
from rbmlab.core.machines.dbn import BELOW
from rbmlab.core.random import bernoulli, normal, seeded
from rbmlab.core.rbm import RBM
from rbmlab.core.semirestricted import SemiRestricted
from rbmlab.core.supervised.network import weights_of
from rbmlab.core.units import Bernoulli
from rbmlab.testing import tools
from rbmlab.testing.tools import expect, expect_close

INPUTS = "inputs"
ROWS, SAMPLES, STEPS, DRAWS = 6, 20_000, 60, 200
MOST_ENUMERATED = 12


@tools.as_assertions()
@torch.no_grad()
def check_machine(
    machine: Machine, shape: Sequence[int] = (3, 3), hidden_sizes: Sequence[int] = (3, 2)
) -> None:
    """Check a machine on binary rows of `shape`: its layers, its network and its state.

    Both passes must come from one energy, and every parameter must learn. With at most 12 values
    in a row, its samples are also held against its likelihood.
    """
    original, name = machine, type(machine).__name__
    machine = _built(original, shape, hidden_sizes)
    verify_machine(machine)
    generator, size = seeded(0), math.prod(shape)
    for parameter in machine.parameters():
        parameter.normal_(0, 0.5, generator=generator)
    for rbm in machine.layers:
        if isinstance(rbm, SemiRestricted):
            rbm.couplings.copy_(rbm.pairs.tied(rbm.couplings) / 2)
    rows = bernoulli(torch.full((ROWS, size), 0.5), generator)
    for number, rbm in enumerate(machine.layers):
        _check_layer(rbm, machine.input_of(number, {INPUTS: rows}), f"Layer {number + 1} of {name}")
    for stage in machine.stages({"hidden_sizes": hidden_sizes, "sampler": as_spec("cd")}):
        if stage.kind == "rbm":
            machine.part(stage, lambda: {INPUTS: rows})
    features = machine.features({INPUTS: rows})
    expect_close(machine.features({INPUTS: rows[:2]}), features[:2], f"{name}.features mixes rows")
    expect(
        machine.decode(features)[INPUTS].shape == rows.shape,
        f"{name}.decode must turn features into rows of the first layer.",
    )
    verify_network(machine)
    fresh = _built(original, shape, hidden_sizes)
    fresh.load_state_dict(tools.through_a_file(machine.state_dict(), machine))
    message = f"{name} differs after a checkpoint; keep its state in parameters and buffers"
    expect_close(fresh.features({INPUTS: rows}), features, message, 1e-7)
    if size <= MOST_ENUMERATED:
        _check_samples(machine)


def _built(machine: Machine, shape: Sequence[int], sizes: Sequence[int]) -> Machine:
    rbms, block, below = [], INPUTS, math.prod(shape)
    columns = {f"column_{index + 1}": (INPUTS, slice(index, index + 1)) for index in range(below)}
    for size in sizes:
        rbms.append(RBM({block: Block(Bernoulli(), below, size)}, Bernoulli(), size))
        block, below = BELOW, size
    layout = Layout(shape if len(shape) > 1 else None, columns)
    return checked_build(tools.rebuilt(machine, Machine), rbms, layout)


@torch.enable_grad()
def _check_layer(rbm: RBM, visible: dict[str, Tensor], name: str) -> None:
    """Both conditionals must come from one energy, and every parameter must have a part in it."""
    [(block, values)] = visible.items()
    values = values.clone().requires_grad_()
    hidden = normal(values.new_empty(len(values), rbm.hidden_size), seeded(1))
    (visible_grad,) = torch.autograd.grad(-rbm.energy({block: values}, hidden).sum(), values)
    message = f"{name} passes down by other weights than it passes up"
    expect_close(rbm.fields_at({block: values}, hidden)[block], visible_grad, message)
    named = {key: p for key, p in rbm.named_parameters() if p.requires_grad}
    energy = rbm.free_energy(visible).sum()
    grads = torch.autograd.grad(energy, [*named.values()], allow_unused=True)
    idle = [key for key, grad in zip(named, grads, strict=True) if grad is None]
    expect(not idle, f"{name} could not learn {', '.join(idle)}: its free energy has no gradient.")
    expect(weights_of(rbm), f"{name} needs a parameter of two or more axes for its first weights.")


def _check_samples(machine: Machine) -> None:
    """No row may be rarer than its likelihood, or the bound on it, says."""
    name, states = type(machine).__name__, visible_states(machine, [INPUTS])
    if states is None or not machine.has_exact_z:
        return
    log_z = machine.log_z(2, 1, seeded()).log_z
    rows = next(states.batches(states.count))
    tools.expect_seeded(lambda g: machine.sample(20, 2, g)[0][INPUTS], f"{name}.sample")
    drawn = machine.sample(SAMPLES, STEPS, seeded(2))[0][INPUTS]
    numbers = (drawn @ 2.0 ** torch.arange(rows.shape[1])).long()
    frequencies = numbers.bincount(minlength=len(rows)) / SAMPLES
    scores = machine.log_bound({INPUTS: rows.repeat(DRAWS, 1)}, seeded(3)).view(DRAWS, -1)
    least = (scores.mean(0) - tools.STANDARD_ERRORS * scores.std(0) / DRAWS**0.5 - log_z).exp()
    margin = tools.STANDARD_ERRORS * (least / SAMPLES).sqrt()
    message = f"{name}'s samples have a row less often than its likelihood allows"
    expect_close(frequencies.double().minimum(least), least, message, margin)
