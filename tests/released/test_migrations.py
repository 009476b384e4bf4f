"""What a release could store, and today's code no longer knows."""

import pickle
from pathlib import Path

import pytest
import torch
import yaml

import rbmlab
from tests.helpers import INTO, assert_same_weights

HERE = Path(__file__).absolute().parent


def stored():
    return torch.load(HERE / "ab3c6f5/dbn/model.ckpt", weights_only=True)


@pytest.mark.parametrize("name", ["d87434d/classifier.pickle", "ab3c6f5/pipeline.pickle"])
def test_an_old_pickle_names_its_cure_also_after_that_was_used(name):
    content = (HERE / name).read_bytes()
    with rbmlab.old_pickles():
        again = pickle.dumps(pickle.loads(content))
    with pytest.raises(ModuleNotFoundError, match=r"with rbmlab.old_pickles\(\)"):
        pickle.loads(content)
    assert pickle.loads(again).get_params()


@pytest.mark.parametrize("version", range(2, 9))
def test_a_format_that_was_never_released_is_refused(version):
    torch.save(stored() | {"format_version": version}, "m.ckpt")
    with pytest.raises(rbmlab.RbmlabError, match="no release wrote"):
        rbmlab.Model.load("m.ckpt")


def test_a_plugins_unit_that_had_a_built_in_name_is_found_under_its_new_one(cli):
    cli(
        f"fit --config digits/ls_dbn --model.hidden_sizes [4] --trainer.max_steps 2 {INTO} run "
        "--model.visible_units ising"
    )
    checkpoint = torch.load("run/model.ckpt", weights_only=True)
    checkpoint["config"]["model"]["visible_units"]["class_path"] = "spin"
    checkpoint["plan"]["layers"][0]["visible"]["inputs"]["units"]["class_path"] = "spin"
    checkpoint["packages"]["units/spin"] = checkpoint["packages"].pop("units/ising")
    torch.save(checkpoint | {"format_version": 9}, "old.ckpt")
    units = rbmlab.Model.load("old.ckpt").machine.blocks["inputs"].units
    assert rbmlab.registry.name_of(type(units)) == "ising"


def test_a_config_that_names_what_is_gone_trains_as_its_new_form(cli):
    fit = "fit --config digits/ls_dbn --model.hidden_sizes [4] --trainer.max_steps 3"
    cli(
        f"{fit} --model.objective autoencoder --model.hidden_units spin --model.penalty null "
        f"{INTO} new"
    )
    config = yaml.safe_load(Path("new/config.yaml").read_text())
    del config["model"]["objective"]
    config["model"] |= {"autoencoder": True, "hidden_units": "rbmlab_spin"}
    Path("old.yaml").write_text(yaml.safe_dump(config))
    cli(f"fit --config old.yaml {INTO} old")
    assert_same_weights("old", "new")
