"""Many models along a leading axis, and the learners that the baselines and fine-tuning use."""

import copy

import pytest
import torch
from torch.nn.functional import cross_entropy
from torch.testing import assert_close

import rbmlab
from rbmlab.config import merge, read_config
from rbmlab.core import products
from rbmlab.core.autoencoder import Autoencoder
from rbmlab.core.backpropagation import Backpropagation
from rbmlab.core.binary import BinaryLearner
from rbmlab.core.draws import kept, seeded
from rbmlab.core.gradients import Batch, Learner
from rbmlab.core.network import unroll
from rbmlab.core.penalties import Laplace
from rbmlab.core.penalties.base import penalty_value
from rbmlab.core.samplers import ContrastiveDivergence, Persistent
from rbmlab.core.units import Bernoulli, Categorical, Counts, Gaussian
from rbmlab.experiments.running import run_trials, train_singly
from rbmlab.experiments.stack import Stack
from rbmlab.experiments.trials import complete, stack_key
from rbmlab.experiments.workers import Workers
from tests.helpers import random_rbm, some_rows

CPU = torch.device("cpu")
SMALL = {"model.epochs": 3, "finetune.epochs": 6, "data.batch_size": 40, "model.init_std": 0.3}

pytestmark = pytest.mark.filterwarnings("ignore::rbmlab.RbmlabWarning")


def trial(*changes, recipe="pendigits/ls_dbn"):
    config = merge({}, read_config(recipe))
    for change in (SMALL, *changes):
        config = merge(config, change)
    return complete(config)


def assert_members_match_fit(configs, device=CPU):
    assert len({stack_key(config) for config in configs} - {None}) == 1
    members = [model.dbn.state_dict() for model in Stack(configs, device).train()]
    for config, member in zip(configs, members, strict=True):
        assert_close(member, train_singly(config, device)[0].dbn.state_dict(), atol=1e-4, rtol=0)
    assert len({member["rbms.0.bias"].sum().item() for member in members}) == len(members)


NUMBERS = [
    {"seed_everything": 0},
    {"seed_everything": 0, "model.lr": 0.03, "finetune.lr": 0.01},
    {"seed_everything": 1, "model.init_std": 0.2},
]
PENALTIES = [
    {},
    {"model.penalty.strength": 0.3, "model.penalty.target": 0.2},
    {"model.penalty.scale": 0.2},
]


@pytest.mark.parametrize(
    "shared",
    [
        {"finetune.dropout": 0.2, "finetune.input_dropout": 0.1, "finetune.keep": "loss"},
        {"model.sampler": "persistent", "model.centred": True, "model.momentum": 0.5},
        {"model.optimizer": "AdamW", "model.weight_decay": 0.1, "finetune.frozen_layers": 1},
        {"model.autoencoder": True, "finetune.optimizer": "SGD", "finetune.keep": "last"},
        {"model.layers": {2: {"epochs": 0}}, "model.hidden_sizes": [120, 5]},
        {"data.per_class": 5, "data.pretrain_on_all": True, "finetune.optimizer": "RMSprop"},
    ],
    ids=lambda shared: next(iter(shared)),
)
def test_a_member_is_the_model_that_fit_trains_alone(shared):
    assert_members_match_fit([trial(shared, *own) for own in zip(NUMBERS, PENALTIES, strict=True)])


@pytest.mark.parametrize("penalty", ["quadratic", "l1_activity", None])
def test_other_penalties_on_a_table_of_mixed_columns(penalty, people):
    shared = {"data.path": "people.csv", "data.label": "group", "model.penalty": penalty}
    shared |= {"model.hidden_sizes": [6], "model.visible_units": "gaussian"}
    assert_members_match_fit([trial(shared, own, recipe="table/classifier") for own in NUMBERS])


def test_rates_far_apart_keep_their_precision():
    rates = [{"model.lr": lr, "finetune.lr": lr, "finetune.optimizer": "SGD"} for lr in (1e-6, 1.0)]
    assert_members_match_fit([trial(own) for own in rates])


@pytest.mark.gpu
def test_a_stack_on_a_gpu():
    assert_members_match_fit([trial(own) for own in NUMBERS], torch.device("cuda", 0))


@pytest.mark.parametrize(
    "change",
    [
        {"model.penalty": "cross_entropy"},
        {"model.sampler": "tempering"},
        {"model.max_grad_norm": 1.0},
        {"model.label": {}},
        {"model.layers": {2: {"optimizer": "Adafactor"}}},
        {"finetune.schedule": "ReduceLROnPlateau"},
        {"trainer.max_steps": 5},
    ],
)
def test_what_would_mix_the_members_runs_singly(change):
    assert stack_key(trial()) is not None and stack_key(trial(change)) is None


def test_a_member_that_diverges_harms_no_other():
    wild, tame = trial({"model.lr": 1e12}), trial()
    together = dict(run_trials([wild, tame], Workers({"accelerator": "cpu"})))
    alone = dict(run_trials([tame], Workers({"accelerator": "cpu"})))
    assert "diverged" in together[0].error
    assert together[1].figures == pytest.approx(alone[0].figures, abs=1e-4)


@pytest.mark.parametrize("units", [Bernoulli(), Gaussian(0.5), Categorical(2), Counts()])
def test_the_autoencoder_against_autograd(units):
    rbm, penalty = random_rbm(copy.deepcopy(units)), Laplace(0.3)
    rows, block = some_rows(rbm, 7), rbm.blocks["v"]
    activity = rbm.phase(rows).activity
    field = block.field(activity)
    loss = (block.log_partition(field, rbm.draws(rows)) - (field * rows["v"]).sum(-1)).mean()
    (loss + penalty_value(penalty, activity, [])).backward()
    learner = Autoencoder(rbm, ContrastiveDivergence(), penalty)
    found, _ = learner.gradients(Batch(rows, 7), {}, seeded())
    assert_close([found[p] for p in rbm.parameters()], [p.grad for p in rbm.parameters()])


@pytest.mark.parametrize("frozen", [0, 1, 2])
@pytest.mark.parametrize("hidden", [Bernoulli(), Gaussian(0.5), Categorical(3)])
def test_backpropagation_against_autograd(hidden, frozen):
    rbms = [random_rbm(hidden=copy.deepcopy(hidden)), random_rbm(size=3, hidden_size=5)]
    network = unroll(rbms, 3)
    network[-1].weight.data.normal_(generator=seeded())
    inputs, labels = some_rows(rbms[0], 6)["v"], torch.arange(6) % 3
    shares = torch.linspace(0, 1, 6).double()[:, None]
    learner = Backpropagation(network, 0.3, 0.2, 0.1, frozen)
    found = learner.gradients(inputs, labels, shares, seeded(5))
    values, generator = inputs, seeded(5)
    for layer, rate in zip(network, [0.2, 0.3, 0.3], strict=True):
        values = layer(values * kept(values, rate, generator) / (1 - rate))
    losses = cross_entropy(values, labels, reduction="none", label_smoothing=0.1)
    wanted = torch.autograd.grad(losses @ shares[:, 0], learner.trained)
    assert len(found) == 2 * (3 - frozen)
    assert_close([found[p] for p in learner.trained], list(wanted), atol=1e-6, rtol=1e-6)
    assert_close(learner.logits(inputs), network(inputs))


@pytest.mark.parametrize("onednn", {False, products.ONEDNN})
@pytest.mark.parametrize("shape", [(100, 200, 150), (3, 4, 5), (2, 30, 20, 9), (2, 30, 20, 40)])
@torch.no_grad()
def test_every_kernel_gives_the_plain_product(shape, onednn, monkeypatch):
    monkeypatch.setattr(products, "ONEDNN", onednn)
    *lead, rows, inner, columns = shape
    left, right = torch.randn(*lead, inner, rows).mT, torch.randn(*lead, inner, columns)
    bias, plain = torch.randn(*lead, columns), left.double() @ right.double()
    for a, b in [(left, right), (left.contiguous(), right.mT.contiguous().mT)]:
        assert_close(products.product(a, b), plain.float(), atol=1e-4, rtol=0)
        wanted = (plain + bias.unsqueeze(-2)).float()
        assert_close(products.product(a, b, bias), wanted, atol=1e-4, rtol=0)


def test_self_training_gains_from_rows_without_a_label():
    def accuracy(epochs, weight):
        data = rbmlab.create("datamodules", "digits", per_class=3, pretrain_on_all=True)
        noise = {"dropout": 0.2, "input_dropout": 0.2, "keep": "last", "lr": 0.01}
        tuning = rbmlab.Finetuning(epochs, self_training=weight, **noise)
        trainer = {"enable_progress_bar": False, "check_val_every_n_epoch": 1000}
        pretraining = rbmlab.Pretraining([64], 0, init_std="auto")
        model = rbmlab.fit(pretraining, data, tuning, trainer=trainer)
        return rbmlab.evaluate(model, data)["test/accuracy"]

    assert accuracy(100, 1.0) > accuracy(1300, 0.0) + 0.02


@pytest.mark.parametrize(
    "sampler", [ContrastiveDivergence(), ContrastiveDivergence(3), Persistent(), Persistent(2, 90)]
)
@pytest.mark.parametrize("penalty", [None, Laplace(0.5)])
@pytest.mark.parametrize("dtype", [None, torch.bfloat16])
@torch.no_grad()
def test_the_binary_learner_is_the_plain_one(sampler, penalty, dtype):
    rbm, found = random_rbm(size=80, hidden_size=30, deviation=0.3).float(), []
    rows = torch.rand(3, 90, 80, generator=seeded()).to(torch.bfloat16).float()
    for kind in (Learner, BinaryLearner):
        learner, generator = kind(rbm, sampler, penalty, bool(penalty), dtype), seeded(1)
        chains, steps = learner.start(Batch({"v": rows[0]}, 90), generator), []
        for values in (rows[0], rows[1, :59], rows[2]):
            batch = Batch({"v": values}, len(values))
            gradients, chains = learner.gradients(batch, chains, generator)
            steps.append([gradients[p].clone() for p in rbm.parameters()])
        found.append([steps, chains, generator.get_state()])
    assert learner._room
    assert_close(*found, atol=1e-5 if dtype is None else 5e-3, rtol=0)
