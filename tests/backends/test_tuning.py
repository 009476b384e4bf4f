"""Compiled fine-tuning against the eager path."""

import copy
from itertools import pairwise

import pytest
import torch
from torch.testing import assert_close

from rbmlab.backends.cpu import entry
from rbmlab.backends.cpu.tuning import CompiledTuning
from rbmlab.backends.eager import Update
from rbmlab.config.finetuning import FinetuningConfig
from rbmlab.core.objectives.gradient import Batch
from rbmlab.core.random import seeded
from rbmlab.core.supervised.backpropagation import Backpropagation, Prior
from rbmlab.core.supervised.heads import Classes, Quantities
from rbmlab.core.supervised.network import add_pieces, rectify, unroll, weights_of
from rbmlab.core.supervised.piecewise import Pieces
from rbmlab.data.batches import IndexedBatches
from rbmlab.data.rows import Rows
from tests.backends.helpers import model

pytestmark = pytest.mark.usefixtures("no_grad")

EDGES = [0, 19, 38, 57, 76, 94, 112, 130]


def setting(sizes, *, regression=False, pieces=0, rectified=False, prior=0.0, **options):
    """An objective, and rows in two blocks with weights."""
    generator, outputs = seeded("tuning"), sizes[-1]
    network = unroll([model([below], size) for below, size in pairwise(sizes[:-1])], outputs)
    values = torch.randn(130, sizes[0], generator=generator)
    rows = Rows({"a": values[:, :1], "b": values[:, 1:]}, torch.arange(130) % outputs)
    rows.weights, head = 2 * torch.rand(130, generator=generator), Classes(outputs, 0.1)
    if regression:
        rows.values = torch.randn(130, outputs, generator=generator)
        rows.values[::3, 0], head = torch.nan, Quantities(outputs, torch.zeros(1), torch.ones(1))
    if rectified:
        rectify(network)
    if pieces:
        add_pieces(network, Pieces.fit(values[:50] / 2, pieces))
    means = [weight.normal_(0, 0.1, generator=generator) / 2 for weight in weights_of(network)]
    return Backpropagation(network, head, prior=prior and Prior(means, prior), **options), rows


def batches_of(rows, edges=EDGES):
    def take(numbers):
        some = rows.take(numbers)
        return Batch(some.blocks, len(some), some.targets, some.weights)

    return IndexedBatches(rows, torch.randperm(130, generator=seeded()), edges, take)


def update_of(kind, objective, **settings):
    settings = FinetuningConfig(**{"optimizer": "SGD", "lr": 0.1} | settings)
    objective = copy.deepcopy(objective)
    return kind(objective, settings.build(objective.trained)[0], settings, seeded("noise"))


def state_of(update):
    return update.objective.network.state_dict(), update.optimizer.state_dict()["state"]


def assert_paths_agree(objective, rows, **settings):
    updates = [update_of(kind, objective, **settings) for kind in (CompiledTuning, Update)]
    for update in updates:
        update(batches_of(rows), {})
    assert_close(*map(state_of, updates), atol=2e-5, rtol=1e-4)
    assert not torch.equal(updates[0].objective.linears[-1].weight, objective.linears[-1].weight)


@pytest.mark.parametrize(
    "sizes", [(2, 3, 2), (5, 17, 16, 3), (67, 130, 21), (300, 9, 250, 70)], ids=str
)
@pytest.mark.parametrize("regression", [False, True])
@pytest.mark.parametrize(
    "options",
    [{}, {"pieces": 3, "prior": 0.3}, {"rectified": True, "frozen_layers": 1}, {"rectified": True}],
    ids=str,
)
def test_the_same_rows_give_the_same_steps(sizes, regression, options):
    assert_paths_agree(*setting(sizes, regression=regression, **options), momentum=0.5, lr=0.01)


@pytest.mark.parametrize(
    "settings",
    [
        {"optimizer": "Adam", "optimizer_args": {"eps": 1e-2}, "weight_decay": 0.1},
        {"optimizer": "AdamW", "optimizer_args": {"eps": 1e-2}, "weight_decay": 0.1},
        {"optimizer": "RMSprop", "optimizer_args": {"eps": 1e-1}, "lr": 0.01},
        {"max_grad_norm": 0.1},
    ],
    ids=str,
)
def test_optimisers(settings):
    assert_paths_agree(*setting((21, 19, 18, 3)), **settings)


@pytest.mark.parametrize("rectified", [False, True])
def test_dropout_has_its_rates_and_its_gradient(rectified):
    objective, rows = setting((70, 90, 80, 3), rectified=rectified, dropout=0.3, input_dropout=0.1)
    compiled, eager = (update_of(kind, objective) for kind in (CompiledTuning, Update))
    compiled(batches_of(rows, [0, 130]), {})
    kept = [space.visible.states[:130, : space.visible.size] != 0 for space in compiled.job.spaces]
    rates = 0.1, 0.3, 0.3
    eager.objective._dropout_mask = lambda number, *_: kept[number] / (1 - rates[number])
    eager(batches_of(rows, [0, 130]), {})
    assert_close(state_of(compiled), state_of(eager), atol=2e-5, rtol=1e-4)
    if not rectified:  # a ramp is 0 by itself, too
        assert [1 - mask.float().mean().item() for mask in kept] == pytest.approx(rates, abs=0.02)


def test_no_bit_depends_on_cuts_hooks_or_threads(monkeypatch):
    objective, rows = setting((70, 90, 80, 3), pieces=4, prior=0.1, dropout=0.3, input_dropout=0.1)

    def trained(cuts=(0, 7), hook=None):
        update = update_of(CompiledTuning, objective, optimizer="Adam")
        update.before_step = hook
        for start, stop in pairwise(cuts):
            update(batches_of(rows).between(start, stop), {})
        return state_of(update), update.generator.get_state()

    wanted = trained()
    assert_close([trained((0, 1, 5, 7)), trained(hook=lambda: None)], [wanted] * 2, rtol=0, atol=0)
    for threads in (2, 3, 24):
        monkeypatch.setattr(entry, "threads_for", lambda *_, own=threads: own)
        assert_close(trained(), wanted, rtol=0, atol=0)
