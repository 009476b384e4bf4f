"""Many models along a leading axis."""

import pytest
import torch
from torch.testing import assert_close

from rbmlab.config.merging import merge
from rbmlab.config.recipes import read_config
from rbmlab.sweeps.running import run_trials, train_singly
from rbmlab.sweeps.stack import train_stack
from rbmlab.sweeps.trials import full_config, stack_key
from rbmlab.sweeps.workers import Workers

CPU = torch.device("cpu")
SMALL = {"model.epochs": 3, "finetune.epochs": 6, "data.batch_size": 40, "model.init_std": 0.3}

pytestmark = pytest.mark.filterwarnings("ignore::rbmlab.RbmlabWarning")


def trial(*changes, recipe="pendigits/ls_dbn"):
    config = merge({}, read_config(recipe))
    for change in (SMALL, *changes):
        config = merge(config, change)
    return full_config(config)


def assert_members_match_fit(configs, device=CPU):
    assert len({stack_key(config) for config in configs} - {None}) == 1
    members = [model.machine.state_dict() for model, _ in train_stack(configs, device)]
    for config, member in zip(configs, members, strict=True):
        assert_close(
            member, train_singly(config, device)[0].machine.state_dict(), atol=1e-4, rtol=0
        )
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
        {"model.centred": True, "model.sampler": "persistent", "model.optimizer": "Adam"},
        {"model.objective": "autoencoder", "finetune.optimizer": "SGD", "finetune.keep": "last"},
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
    shared |= {"finetune.pieces": 0, "finetune.prior": 0, "finetune.keep": "roc_auc"}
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
        {"finetune.class_weight": "balanced"},
        {"finetune.adversarial": 0.1},
        {"finetune.pieces": 4},
        {"finetune.prior": 1.0},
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
    assert together[1].metrics == pytest.approx(alone[0].metrics, abs=1e-4)
