"""The order of stages, and what may change on the way."""

import pytest

from rbmlab import RbmlabError
from rbmlab.config.changes import Until
from rbmlab.config.config import Config
from rbmlab.config.merging import merge

BEGUN = {
    "data": "digits",
    "model": {"hidden_sizes": [4, 3, 2], "lr": 0.1, "layers": {2: {"lr": 0.2}}},
    "finetune": {},
}


def test_the_layers_come_in_order_with_their_own_settings_and_then_fine_tuning():
    rates = [(name, own.lr) for name, own in Config.parse(BEGUN).stages.items()]
    assert rates == [("layer1", 0.1), ("layer2", 0.2), ("layer3", 0.1), ("finetune", 0.02)]


@pytest.mark.parametrize(
    ("layer", "key", "is_free"),
    [(1, "epochs", False), (2, "epochs", True), (2, "momentum", False), (3, "momentum", True)],
)
def test_a_setting_may_change_until_it_has_taken_effect(layer, key, is_free):
    changed = merge(BEGUN, {f"model.layers.{layer}.{key}": 0})
    begun, changed = (Config.parse(own).with_full_data() for own in (BEGUN, changed))
    if is_free:
        assert begun.check_changes(changed, "layer2", 5) is None and begun != changed
    else:
        with pytest.raises(RbmlabError, match=f"{key} of layer{layer}"):
            begun.check_changes(changed, "layer2", 5)


@pytest.mark.parametrize(
    ("key", "until"),
    [
        ("model.hidden_sizes", Until.WEIGHTS),
        ("data.bins", Until.WEIGHTS),
        ("data.batch_size", Until.RUN_START),
        ("seed_everything", Until.RUN_START),
        ("model.penalty.target", Until.STAGE_START),
        ("model.penalty.strength", Until.STAGE_END),
        ("finetune.dropout", Until.STAGE_END),
        ("data.path", Until.ALWAYS),
        ("model.ais_steps", Until.ALWAYS),
        ("trainer.devices", Until.ALWAYS),
    ],
)
def test_a_field_says_until_when_it_may_change(key, until):
    assert Config.parse({"data": "table"}).until(key) == until


def test_a_config_is_frozen_and_survives_its_plain_form():
    config = Config.parse(BEGUN)
    assert Config.parse(config.plain()) == config
    with pytest.raises(AttributeError):
        config.model.lr = 1
