"""The order of stages, and what may change on the way."""

import pytest

from rbmlab import RbmlabError
from rbmlab.config.merging import merge
from rbmlab.config.stages import checked_sections, refuse_changes, stages_of

BEGUN = {
    "model": {"hidden_sizes": [4, 3, 2], "lr": 0.1, "layers": {2: {"lr": 0.2}}},
    "finetune": {},
}


def test_the_layers_come_in_order_with_their_own_settings_and_then_fine_tuning():
    rates = [(name, own.lr) for name, own in stages_of(checked_sections(BEGUN)).items()]
    assert rates == [("layer1", 0.1), ("layer2", 0.2), ("layer3", 0.1), ("finetune", 0.02)]


@pytest.mark.parametrize(
    ("layer", "key", "is_free"),
    [(1, "epochs", False), (2, "epochs", True), (2, "momentum", False), (3, "momentum", True)],
)
def test_a_setting_may_change_until_it_has_taken_effect(layer, key, is_free):
    changed = merge(BEGUN, {f"model.layers.{layer}.{key}": 0})
    arguments = checked_sections(BEGUN), checked_sections(changed), "layer2", 5, []
    if is_free:
        assert refuse_changes(*arguments) is None and arguments[0] != arguments[1]
    else:
        with pytest.raises(RbmlabError, match=f"{key} of layer{layer}"):
            refuse_changes(*arguments)
