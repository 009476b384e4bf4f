"""The machines dbm and conv, as users meet them."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone
from sklearn.datasets import load_digits

import rbmlab
from rbmlab.cli.layering import split_arguments
from rbmlab.config.merging import merge
from rbmlab.config.recipes import read_config
from rbmlab.estimators import DBNClassifier, DBNRegressor, RBMTransformer
from tests.helpers import INTO, assert_same_weights, family, metrics, on_ranks
from tests.lightning.helpers import assert_same_model, fitted, pretraining

SMALL = "--data.batch_size 100 --data.binarize sample --model.epochs 2 --finetune.epochs 2"
MACHINES = {
    "dbm": f"fit {SMALL} --model.machine dbm --model.hidden_sizes [12,8,6] --model.penalty laplace "
    "--finetune.rectified true",
    "conv": f"fit {SMALL} --model.machine conv --model.hidden_sizes [6,5] "
    "--model.machine.kernels [3,2] --model.penalty quadratic --model.sampler persistent",
}
machines = pytest.mark.parametrize("name", MACHINES)
IMAGES, CLASSES = load_digits().images / 16, load_digits().target
CONV = {"model.machine": {"class_path": "conv", "kernels": 3}, "model.centred": False}


@machines
@pytest.mark.slow
def test_every_command(name, cli):
    cli(f"{MACHINES[name]} {INTO} run")
    said = cli("test --ckpt_path run --model.likelihood true --model.ais_steps 30")
    assert {"dbm": "variational lower bound", "conv": "that of the first layer"}[name] in said
    assert -45 < metrics("run")["test/log_likelihood"] < -15  # guessing gives -44.4
    rows = 16 * IMAGES[:5].reshape(5, 64)
    np.save("new.npy", rows)
    np.save("gaps.npy", np.where(np.arange(64) % 5, rows, np.nan).reshape(5, 8, 8))
    cli("predict --ckpt_path run --input new.npy --output out.csv")
    cli("score --ckpt_path run --input new.npy --output scores.csv")
    cli("impute --ckpt_path run --input gaps.npy --output filled.npy --steps 20")
    cli("sample --ckpt_path run --count 4 --steps 5")
    cli("report run")
    model = pickle.loads(pickle.dumps(rbmlab.load("run")))
    assert pd.read_csv("out.csv").prediction.tolist() == model.predict(rows).tolist()
    assert pd.read_csv("scores.csv").free_energy.values == pytest.approx(model.free_energy(rows))
    assert np.isfinite(np.load("filled.npy")).all() and Path("run/samples.png").exists()
    assert model.inverse_transform(model.transform(rows)).shape == rows.shape
    assert len(model.get_feature_names_out()) == model.transform(rows).shape[1]
    logits = model.to_torch()(torch.tensor(rows).float()).detach()
    assert logits.softmax(-1).numpy() == pytest.approx(model.predict_proba(rows), abs=1e-5)
    page = Path("run/report.html").read_text()
    assert all(own in page for own in (f"machine {name}", "Filters", "Samples", "of layer 2"))


@machines
@pytest.mark.slow
def test_a_sweep(name, cli):
    key = {"dbm": "model.layers.joint.lr", "conv": "model.machine.pools"}[name]
    values = {"dbm": "[0.001,0.1]", "conv": "[1,2]"}[name]
    cli(f"sweep {MACHINES[name][4:]} --sweep.space.{key} {values} {INTO} sweep")
    assert pd.read_csv("sweep/trials.csv").filter(like="val/loss").iloc[:, 0].nunique() == 2


@pytest.mark.parametrize(("name", "stage"), [("dbm", "joint"), ("conv", "layer2")])
@pytest.mark.parametrize("ranks", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_resuming_gives_the_very_same_weights(name, stage, ranks, cli):
    run = cli if ranks == 1 else lambda line: on_ranks(ranks, line)
    key = f"--model.layers.{stage.removeprefix('layer')}"
    line = f"{MACHINES[name]} --finetune null {key}.schedule constant"
    run(f"{line} {INTO} whole")
    run(f"{line} {key}.epochs 1 {INTO} run")
    run(f"fit --ckpt_path run/last.ckpt {key}.epochs 2")
    assert_same_weights("run", "whole")
    run("fit --ckpt_path run/last.ckpt --finetune.epochs 1")
    assert rbmlab.load("run").machine_.predicts


@pytest.mark.parametrize("sampler", ["cd", "tempering", "trajectory"])
def test_joint_training_raises_the_bound_and_keeps_layers_apart(sampler):
    rows = np.random.default_rng(0).integers(2, size=(300, 2)).repeat(3, 1)
    config = {"model.machine": "dbm", "model.hidden_sizes": [4, 3, 2], "model.sampler": "cd"}
    found = []
    for epochs in (0, 20):
        joint = {"epochs": epochs, "lr": 0.1, "sampler": sampler, "weight_decay": 1e-4}
        model = RBMTransformer(n_iter=1, batch_size=30, random_state=0)
        model.set_params(config=config | {"model.layers.joint": joint}).fit(rows)
        found.append(model.log_likelihood(rows).mean())
    assert found[0] < -3.5 and -2.2 < found[1] < -2 * np.log(2) + 0.02
    assert model.components_[:4].all() and not model.components_[4:].any()
    assert model.gibbs(rows).shape == model.machine_.gibbs(rows).shape == rows.shape


def test_a_dbm_of_a_table_with_gaps_imputes_and_samples(people):
    people["twin"] = people.city
    people.loc[::7, "twin"] = None
    config = {"model.machine": "dbm", "model.hidden_sizes": [12, 4], "model.bias_from_data": True}
    config |= {"model.layers.joint.lr": 0.03}
    model = RBMTransformer(n_iter=20, visible_units=None, config=config, random_state=0).fit(people)
    assert (model.impute(people, steps=200).twin == people.city).mean() > 0.98
    assert (
        model.sample(200, {"city": "Lima"}, steps=100, random_state=0).twin == "Lima"
    ).mean() > 0.8
    assert np.isfinite(model.log_likelihood(people)).all()
    alike, unlike = (model.anomalies(people.assign(twin=t, city="Lima")) for t in ("Lima", "Oslo"))
    assert unlike.anomaly_score.mean() > alike.anomaly_score.mean() + 1


@pytest.mark.slow
def test_a_dbm_with_the_recipe_for_tables_names_the_columns_that_disagree(people):
    people["twin"] = people.city
    deep = {"model.machine": "dbm", "model.hidden_sizes": [12, 4], "model.epochs": 50}
    config = merge(read_config("table/rbm"), deep)
    model = RBMTransformer(visible_units=None, config=config, random_state=0).fit(people)
    unlike = model.anomalies(people.assign(twin="Oslo", city="Lima"))
    assert unlike.strange_columns.str.contains("twin|city").mean() > 0.9
    assert unlike.anomaly_score.mean() > model.anomalies(people).anomaly_score.mean() + 2


def test_a_dbm_of_sequences(cli):
    family(60, path="family.fasta")
    flags = "--model.machine dbm --model.hidden_sizes [5,3] --model.hidden_units bernoulli"
    cli(
        f"fit --config sequences/protein --data.path family.fasta {flags} --model.epochs 1 {INTO} a"
    )
    model = rbmlab.load("a")
    assert (
        len(model.sample(3, steps=2)) == 3 and model.anomalies(family(2)).free_energy.notna().all()
    )


def test_fitting_a_dbm_again_joins_its_layers_anew():
    module = fitted(pretraining(machine="dbm", epochs=1))
    before = module.machine.joint
    assert fitted(module).machine.joint not in (None, before)
    module.model.save("model.ckpt")
    assert_same_model(rbmlab.Pretraining.load_from_checkpoint("model.ckpt"), module)


@pytest.mark.parametrize("units", ["bernoulli", "gaussian"])
def test_colour_images_of_bars_are_told_apart(units):
    """The class is a bar's colour and direction, wherever it lies."""
    rng, classes = np.random.default_rng(0), np.arange(400) % 4
    images = rng.integers(0, 60, (400, 9, 12, 3), dtype=np.uint8)
    for image, kind in zip(images, classes, strict=True):
        y, x = rng.integers(6), rng.integers(9)
        image[y : y + (1, 4)[kind % 2], x : x + (4, 1)[kind % 2], kind // 2] = 255
    config = CONV | {"data.units": {"*": units}, "model.machine.pools": [7, 1]}
    config |= {
        "model.machine.kernels": [3, 1],
        "model.offset": -3,
        "finetune.auto_epochs": 300,
        "finetune.dropout": 0.1,
        "finetune.prior": 1.5,
    }
    model = DBNClassifier([8, 8], pretrain_epochs=1, validation=0.1, config=config, random_state=0)
    assert model.fit(images[:300], classes[:300]).score(images[300:], classes[300:]) > 0.95
    assert type(model.machine_.first.blocks["inputs"].units).__name__.lower() == units


def test_images_with_their_axes_in_another_order_are_refused():
    images = np.random.default_rng(0).random((20, 6, 7, 3))
    model = RBMTransformer(2, n_iter=1, config=CONV).fit(images)
    assert np.array_equal(model.transform(images), model.transform(images.reshape(20, -1)))
    with pytest.raises(rbmlab.RbmlabError, match="axes in the same order"):
        model.transform(images.swapaxes(1, 2))
    with pytest.raises(rbmlab.RbmlabError, match="channels first"):
        model.fit(np.moveaxis(images, -1, 1))


def test_an_estimator_takes_the_recipe_of_a_standard_data_set():
    images = IMAGES[:200].repeat(2, 1).repeat(2, 2)
    model = DBNClassifier(
        config="mnist/conv", pretrain_epochs=5, finetune_epochs=30, random_state=0
    )
    assert model.fit(images, CLASSES[:200]).score(images, CLASSES[:200]) > 0.9
    assert model.machine_.weight.shape == (81, 32)


def test_a_dbm_keeps_its_weights_non_negative():
    joint = fitted(pretraining(machine="dbm", epochs=1, non_negative=True)).machine.joint
    assert joint.weight.min() == 0 < joint.weight.max()


def test_a_network_of_torchs_own_layers_starts_from_the_seed():
    class Shallow(rbmlab.DBN):
        def unrolled(self, outputs):
            return torch.nn.Sequential(torch.nn.Linear(64, outputs))

    config = {"model.machine": rbmlab.register("shallow", Shallow)(), "finetune.pieces": 0}
    model = DBNClassifier([2], pretrain_epochs=0, finetune_epochs=3, config=config, random_state=0)
    first, second = (clone(model).fit(IMAGES, CLASSES) for _ in range(2))
    assert np.array_equal(first.predict_proba(IMAGES), second.predict_proba(IMAGES))
    assert first.score(IMAGES, CLASSES) > 0.85


def test_a_convolutional_regressor_and_its_clone():
    ink = IMAGES[:, 1:4].sum((1, 2))
    told = {"pretrain_epochs": 0, "finetune_epochs": 40, "learning_rate": 0.05, "random_state": 0}
    model = DBNRegressor([4], config=CONV, **told).fit(IMAGES[:500], ink[:500])
    model.save("model.ckpt")
    again = clone(rbmlab.load("model.ckpt")).fit(IMAGES[:500], ink[:500])
    assert again.score(IMAGES[500:], ink[500:]) == model.score(IMAGES[500:], ink[500:]) > 0.7


DBM, OF_IMAGES = "--model.machine dbm --model.hidden_sizes", "--model.machine conv"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (f"{DBM} [5]", "two or more hidden_sizes"),
        (f"{DBM} [5,4] --model.label {{}}", "no label block"),
        (f"{DBM} [5,4] --model.hidden_units relu", "such as bernoulli or spin"),
        (f"{DBM} [5,4] --model.layers.2.hidden_units spin", "the same hidden_units"),
        (f"{DBM} [5,4] --data newsgroups", "no counts"),
        (f"{DBM} [5,4] --model.layers.joint.penalty laplace", "the stage joint: 'penalty'"),
        (f"{DBM} [5,4] --model.layers.joint.optimizer_args.x 1", "Cannot set up Adam"),
        (f"{DBM} [5,4] --model.machine.steps 0", "steps must be above 0"),
        ("--model.layers.joint.lr 0.1", "layer in `layers`: 'joint'"),
        (f"{OF_IMAGES} --data pendigits", "needs images"),
        (f"{OF_IMAGES} --model.hidden_sizes [4,4]", "Layer 2 sees 2 x 2 positions of 4 channels"),
        (f"{OF_IMAGES} --model.machine.kernels [3,3]", "one number or as many"),
        (f"{OF_IMAGES} --model.machine.pools 0", "pools must be above 0"),
        (f"{OF_IMAGES} --model.label {{}}", "no label block"),
        (f"{OF_IMAGES} --model.hidden_units relu", "must be bernoulli"),
        (f"{OF_IMAGES} --model.centred true", "model.centred to false"),
        (f"{OF_IMAGES} --model.init_from_clusters true", "init_from_clusters to false"),
        (f"{OF_IMAGES} --model.sampler trajectory", "another than trajectory"),
        (f"{OF_IMAGES} --finetune.rectified true", "plain layers of bernoulli units"),
        ("--config mnist/conv --model.penalty null", "layer 2 has arguments for a penalty"),
        ("--model.machine cnn", "Known: conv, dbm, dbn"),
        ("--model.objective autoencoder --model.sampler persistent", "draws nothing"),
    ],
)
def test_what_a_machine_cannot_do_is_refused_before_training(flags, message, refused):
    assert message in refused(f"fit {flags} {INTO} run") and not Path("run").exists()


def test_the_words_machine_and_objective_name_a_class_only_in_the_section_model():
    logger = {
        "class_path": "MLFlowLogger",
        "init_args": {"tags": {"machine": "a", "objective": "b"}},
    }
    given = split_arguments(["--data.machine=007", "--model.machine=dbm"])
    merged = given.merged_config({"trainer": {"logger": logger}})
    assert merged["trainer"] == {"logger": logger} and given.flags == ["--data.machine=007"]
    assert merged["model"]["machine"]["class_path"] == "dbm"


def test_the_machine_cannot_change_on_resuming(cli, refused):
    cli(f"fit --model.hidden_sizes [4,3] --model.epochs 1 {INTO} run")
    assert "model.machine" in refused("fit --ckpt_path run/last.ckpt --model.machine dbm")


def test_a_stored_config_with_the_deleted_key_autoencoder_still_runs(cli, refused):
    line = "fit --model.hidden_sizes [4,3] --model.epochs 1"
    cli(f"{line} --model.objective autoencoder --model.layers.2.objective likelihood {INTO} named")
    Path("config.yaml").write_text(
        "model: {objective: {class_path: likelihood, init_args: {}}, autoencoder: true, "
        "hidden_units: bernoulli, layers: {2: {autoencoder: false}}}"
    )
    cli(f"{line} --config config.yaml {INTO} stored")
    assert_same_weights("named", "stored")
    assert "no setting model.autoencoder" in refused(f"{line} --model.autoencoder true")
