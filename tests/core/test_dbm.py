"""The deep Boltzmann machine against a plain statement of its energy, summed over all states."""

from itertools import pairwise

import pytest
import torch

from rbmlab.backends.choice import fastest_chains
from rbmlab.core.blocks import Block
from rbmlab.core.likelihood.partition import annealed_log_partition, exact_log_partition
from rbmlab.core.machines.dbm import DBM
from rbmlab.core.machines.dbn import BELOW
from rbmlab.core.machines.folded import MeanFieldGradient
from rbmlab.core.mcmc.sampling import complete
from rbmlab.core.objectives.gradient import Batch
from rbmlab.core.random import seeded
from rbmlab.core.rbm import RBM
from rbmlab.core.samplers.base import Persistent
from rbmlab.core.supervised.network import linears_of
from rbmlab.core.units import Bernoulli
from tests.helpers import all_states, frequencies

SIZES = [[3, 2, 2], [3, 2, 3, 2], [3, 2, 1, 2, 2], [2, 1, 2, 2, 1, 2]]
ROWS = {3: all_states(3), 2: all_states(2)}

pytestmark = pytest.mark.parametrize("sizes", SIZES, ids=str)


@torch.no_grad()
def greedy(sizes):
    names, generator = ["v", *[BELOW] * len(sizes)], seeded(*sizes)
    rbms = [
        RBM({name: Block(Bernoulli(), below, size)}, Bernoulli(), size)
        for name, (below, size) in zip(names, pairwise(sizes), strict=False)
    ]
    machine = DBM(steps=200).holding(rbms).double()
    for parameter in machine.parameters():
        parameter.normal_(0, 1, generator=generator)
    return machine


@torch.no_grad()
def joined(sizes):
    machine = greedy(sizes)
    for weight in machine.join({"v": ROWS[sizes[0]]}).couplings():
        weight.normal_(0, 1.2, generator=seeded(*weight.shape))
    return machine


def minus_energy(joint, layers):
    """Of the rows and then each hidden layer, as the textbook has it."""
    data = joint.blocks["v"]
    weights = [data.weight[:, : layers[1].shape[-1]], *joint.couplings()]
    biases = joint.by_layer(joint.bias, {k: joint.blocks[k].bias for k in joint.unseen})
    alone = sum(own @ bias for own, bias in zip(layers, [data.bias, *biases], strict=True))
    pairs = zip(pairwise(layers), weights, strict=True)
    return alone + sum(((below @ weight) * above).sum(-1) for (below, above), weight in pairs)


def log_scores(joint, sizes):
    """log p(v) + log Z of every row."""
    scores = minus_energy(joint, all_states(sum(sizes)).split(sizes, -1))
    return scores.view(2 ** sizes[0], -1).logsumexp(-1)


def means_of(machine, rows):
    return [machine.reconstruct(n, {"v": rows})[1].detach() for n in range(len(machine.layers))]


def bound(joint, rows, means):
    entropy = sum(torch.distributions.Bernoulli(own).entropy().sum(-1) for own in means)
    return minus_energy(joint, [rows, *means]) + entropy


def test_the_bound_is_the_best_of_factorial_posteriors_nearby_and_below_the_truth(sizes):
    machine, rows = joined(sizes), ROWS[sizes[0]]
    means = [own.requires_grad_() for own in means_of(machine, rows)]
    wanted = bound(machine.joint, rows, means)
    torch.testing.assert_close(-machine.free_energy(rows), wanted)
    assert all(own.abs().max() < 1e-6 for own in torch.autograd.grad(wanted.sum(), means))
    gap = log_scores(machine.joint, sizes) - wanted
    assert gap.min() > 0 and gap.max() < 0.5


def test_each_round_of_mean_field_raises_the_bound(sizes):
    joint, bounds = joined(sizes).joint, []
    for joint.steps in range(1, 6):
        bounds.append(-joint.free_energy(ROWS[sizes[0]]))
    assert torch.stack(bounds).diff(dim=0).min() > -1e-12 and (bounds[-1] > bounds[0]).any()


@torch.no_grad()
def test_log_z_by_enumeration_and_by_annealing(sizes):
    joint = joined(sizes).joint
    wanted = log_scores(joint, sizes).logsumexp(0).item()
    assert exact_log_partition(joint).item() == pytest.approx(wanted)
    found = annealed_log_partition(joint.float(), 500, 200, seeded(), None, fastest_chains(joint))
    assert found.log_z.item() == pytest.approx(wanted, abs=0.02)


def test_the_gradient_is_that_of_the_bound(sizes):
    machine, rows = joined(sizes), ROWS[sizes[0]][1:]
    joint, generator = machine.joint, seeded()
    lower = bound(joint, rows, means_of(machine, rows)).mean()
    loss = log_scores(joint, sizes).logsumexp(0) - lower
    learner = MeanFieldGradient(joint, Persistent(steps=40))
    chains = learner.start(Batch({"v": rows.repeat(8000, 1)}, 8000 * len(rows)), generator)
    found, _ = learner.gradients(Batch({"v": rows}, len(rows)), chains, generator)
    for own, wanted in zip(
        learner.trained, torch.autograd.grad(loss, learner.trained), strict=True
    ):
        torch.testing.assert_close(found[own], wanted, atol=0.012, rtol=0)
        assert not found[own][wanted == 0].any()  # layers that do not touch never come to


def test_the_centred_gradient_is_that_of_the_centred_model(sizes):
    """In (v - centre) and (h - centre), each weight's gradient loses the biases' part."""
    joint, batch = joined(sizes).joint, Batch({"v": ROWS[sizes[0]]}, 2 ** sizes[0])
    plain = MeanFieldGradient(joint, Persistent())
    centred = MeanFieldGradient(joint, Persistent(), centred=True, offsets_steps=True)
    chains = plain.start(batch, seeded())
    before, after = (own.gradients(batch, chains, seeded())[0] for own in (plain, centred))
    for name, block in joint.blocks.items():
        wanted = before[block.weight] - block.base_field.sigmoid().outer(before[joint.bias])
        wanted -= before[block.bias].outer(joint.phase(batch.visible).activity.mean(0))
        reach = joint.reach[name]
        torch.testing.assert_close(after[block.weight][:, reach], wanted[:, reach])
        assert after[block.weight].count_nonzero() == wanted[:, reach].numel()


@torch.no_grad()
def test_samples_and_fills_follow_the_distribution(sizes):
    machine, rows = joined(sizes), ROWS[sizes[0]]
    wanted = log_scores(machine.joint, sizes).softmax(0)
    drawn = machine.sample(20_000, 60, seeded())[0]["v"]
    torch.testing.assert_close(frequencies(drawn, rows), wanted, atol=0.012, rtol=0)
    held = torch.full_like(rows[:1], torch.nan).index_fill(1, torch.tensor(0), 1)
    given = wanted * rows[:, 0] / (wanted @ rows[:, 0])
    filled = complete(machine.first, {"v": held}, 200, seeded(), chains=200)["v"]
    torch.testing.assert_close(filled[0], given @ rows, atol=0.01, rtol=0)


@torch.no_grad()
def test_joining_keeps_each_layers_field_at_the_mean_activities(sizes):
    machine, rows = greedy(sizes), ROWS[sizes[0]]
    means = [own.mean(0, keepdim=True) for own in (rows, *means_of(machine, rows))]
    joint = machine.join({"v": rows})
    with torch.enable_grad():
        states = [own.clone().requires_grad_() for own in means]
        fields = torch.autograd.grad(minus_energy(joint, states).sum(), states[1:])
    for field, rbm, below in zip(fields, machine.layers, means, strict=False):
        torch.testing.assert_close(field, rbm.phase(below).field)


@torch.no_grad()
def test_the_network_starts_from_the_joint_weights(sizes):
    machine = joined(sizes)
    joint, linears = machine.joint, linears_of(machine.unrolled(2))
    weights = [joint.blocks["v"].weight[:, : sizes[1]], *joint.couplings()]
    for linear, weight in zip(linears, weights, strict=False):
        torch.testing.assert_close(linear.weight.mT, weight)
    for weight in joint.couplings():
        weight.mul_(0.05)  # so that one pass up is nearly mean field
    rows = ROWS[sizes[0]]
    found = machine.unrolled(2)[:-1](rows)
    torch.testing.assert_close(found, machine.features({"v": rows}), atol=1e-3, rtol=0)


@torch.no_grad()
def test_decoding_is_mean_field_under_the_top_layer(sizes):
    machine = joined(sizes)
    top = torch.rand(4, sizes[-1], dtype=torch.float64, generator=seeded())
    states = [torch.full((4, size), 0.5, dtype=torch.float64) for size in sizes[:-1]]
    for _ in range(300):
        with torch.enable_grad():
            states = [own.requires_grad_() for own in states]
            fields = torch.autograd.grad(minus_energy(machine.joint, [*states, top]).sum(), states)
        states = [own.lerp(field.sigmoid(), 0.5) for own, field in zip(states, fields, strict=True)]
    torch.testing.assert_close(machine.decode(top)["v"], states[0])
