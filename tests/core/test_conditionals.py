import numpy as np
import pytest
import torch

from rbmlab.core.conditionals.network import Sparse, forward
from rbmlab.core.conditionals.soap import Soap
from rbmlab.core.conditionals.training import HiddenCells, train
from rbmlab.core.random import seeded

NAN = torch.nan


def table_of(states):
    """Of a number with three bins and a gap, and of a category of two. Features are one-hot."""
    targets = states + torch.tensor([0, 4])
    owners, every = torch.tensor([0, 0, 0, 0, 1, 1]), torch.arange(6)
    return HiddenCells(
        features=torch.eye(6)[targets].sum(1),
        blanks=torch.zeros(6),
        needs=torch.eye(2)[owners].mT,
        targets=targets,
        owners=owners,
        log_shares=torch.zeros(6, 1),
        numbers=torch.tensor([-1.0, 0.0, 9.0, NAN, NAN, NAN]),
        basis=Sparse(every, every, torch.ones(6), (6, 6)),
    )


def random_states(count, generator):
    return torch.stack([torch.randint(n, [count], generator=generator) for n in (4, 2)], 1)


def test_a_sparse_matrix_multiplies_as_its_dense_one():
    generator = seeded(0)
    dense = torch.randn(5, 7, generator=generator).relu() * torch.tensor([1, 1, 0, 1, 1])[:, None]
    sparse = Sparse(*dense.nonzero().mT, dense[dense > 0], dense.shape)
    right, left = torch.randn(7, 3, generator=generator), torch.randn(5, 3, generator=generator)
    torch.testing.assert_close(sparse @ right, dense @ right)
    torch.testing.assert_close(sparse.transposed @ left, dense.mT @ left)


def test_the_loss_and_its_gradient_are_those_of_the_plain_formula():
    generator = seeded(0)
    table = table_of(random_states(50, generator))
    _, targets, weights = table.batch(torch.arange(50), generator)
    outputs = (2 * torch.randn(6, 50, generator=generator)).requires_grad_()
    surprises = -torch.cat([outputs[:4].log_softmax(0), outputs[4:].log_softmax(0)]).gather(
        0, targets
    )
    errors = table.numbers[:3] @ outputs[:3].softmax(0) - table.numbers[targets[0].clamp(max=2)]
    huber = torch.where(errors.abs() < 4, errors**2 / 2, 4 * (errors.abs() - 2)) * (targets[0] < 3)
    loss = (weights * surprises).sum() + 3 * weights[0] @ huber
    assert table.losses(outputs.detach(), targets, weights).sum().item() == pytest.approx(
        loss.item()
    )
    [wanted] = torch.autograd.grad(loss, outputs)
    torch.testing.assert_close(table.gradient(outputs.detach(), targets, weights), wanted)


def test_a_cell_counts_in_the_loss_exactly_where_its_features_are_hidden():
    generator = seeded(0)
    table = table_of(random_states(200, generator))
    features, _, weights = table.batch(torch.arange(200), generator)
    assert torch.equal(table.needs @ features == 0, weights > 0) and (weights > 0).any(0).all()


def test_it_learns_the_conditionals_that_counting_gives():
    generator, joint = seeded(0), torch.tensor([[6.0, 1], [2, 2], [1, 5], [3, 1]])
    drawn = joint.flatten().multinomial(20_000, True, generator=generator)
    table, rows = table_of(torch.stack([drawn // 2, drawn % 2], 1)), torch.arange(20_000)
    table.numbers[2] = 1
    layers = train(table, rows[1000:], rows[:1000], 200, 256, generator)
    logits = forward(layers, torch.eye(6))
    np.testing.assert_allclose(logits[4:, :4].softmax(0).mT, joint / joint.sum(1, True), atol=0.06)
    np.testing.assert_allclose(logits[:4, 4:].softmax(0), joint / joint.sum(0), atol=0.06)


def test_soap_solves_collinear_inputs_sooner_than_adam():
    generator = seeded(0)
    rows = torch.randn(1, 200, generator=generator) + 0.02 * torch.randn(
        4, 200, generator=generator
    )
    truth = torch.randn(8, 4, generator=generator)
    ours, theirs = Soap(torch.zeros(8, 4)), torch.zeros(8, 4)
    adam = torch.optim.AdamW([theirs], 0.03, weight_decay=0)
    for _ in range(150):
        ours.step((ours.weight - truth) @ rows @ rows.mT, 0.03, 0)
        theirs.grad = (theirs - truth) @ rows @ rows.mT
        adam.step()
    assert (ours.weight - truth).norm() < 0.2 * (theirs - truth).norm()
