"""Every name, argument, flag and config key of a release is still there, and still works."""

import functools
import inspect
import json
import pkgutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from pytorch_lightning import LightningDataModule, LightningModule, Trainer

import rbmlab
from rbmlab import registry
from rbmlab.estimators import DBNClassifier, RBMTransformer, TopicModel
from rbmlab.testing import check_penalty, check_sampler, check_units
from tests.helpers import INTO, documents, metrics

RELEASED = json.loads((Path(__file__).parent / "d87434d/interface.json").read_text())
CLASSES = {
    f"{group} {name}": own
    for group, names in RELEASED["registered"].items()
    for name, own in names.items()
}
DELETED = ("autoencoder", "--model.autoencoder")
"""CHANGELOG.md gives the upgrade steps."""
QUIET = {"enable_progress_bar": False}

pytestmark = pytest.mark.filterwarnings("ignore::rbmlab.RbmlabWarning")


def assert_takes(function, released):
    """Every argument can still be given by its name, and no new one is needed."""
    now = inspect.signature(function.__init__ if inspect.isclass(function) else function).parameters
    assert {name for name, _, _ in released} - {*DELETED} <= {*now}
    needed = {n for n, p in now.items() if p.default is p.empty and "VAR" not in p.kind.name}
    assert needed <= {name for name, _, default in released if default is None}


def test_every_name_takes_the_arguments_that_it_took():
    for name, released in RELEASED["names"].items():
        found = pkgutil.resolve_name(name)
        if released is not None:
            assert_takes(found, released)


@pytest.mark.parametrize("name", CLASSES)
def test_every_registered_class_takes_the_arguments_that_it_took(name):
    assert_takes(registry.get(*name.split()), CLASSES[name])


@pytest.mark.parametrize("command", RELEASED["flags"])
def test_every_flag_is_offered(command, cli):
    words = cli(f"{command} --help").replace(",", " ").split()
    assert not {*RELEASED["flags"][command]} - {*words, *DELETED}


def flags(config, key=""):
    for name, value in config.items():
        dotted = key if name in ("class_path", "init_args") else f"{key}.{name}".lstrip(".")
        if isinstance(value, dict) and value:
            yield from flags(value, dotted)
        else:
            yield f"--{dotted}", value if isinstance(value, str) else json.dumps(value)


@pytest.mark.slow
@pytest.mark.parametrize("recipe", RELEASED["configs"])
def test_every_config_key_is_taken_from_a_file_and_as_a_flag(recipe, cli):
    assert cli(f"recipes {recipe}")
    config = RELEASED["configs"][recipe]
    Path("released.yaml").write_text(yaml.safe_dump(config))
    del config["model"]["autoencoder"]
    wanted = {*flags(config)}
    for given in (["--config", "released.yaml"], [f"{k}={v}" for k, v in flags(config)]):
        assert wanted <= {*flags(yaml.safe_load(cli("fit --print_config", *given)))}


def test_the_flags_for_tables(cli, people):
    fit = "fit -c table/rbm --data.path people.csv --data.label group --model.label {}"
    cli(f"{fit} --model.epochs 2 --model.hidden_sizes [4] --save_every 5 {INTO} run")
    assert "val/accuracy" in cli("validate --ckpt_path run/last.ckpt")
    people.loc[0, "height"] = None
    Path("new.csv").write_text(
        "note\n" + people.to_csv(sep=";", decimal=",", index=False), "cp1252"
    )
    files = (
        "--ckpt_path run --input new.csv --output out.csv --separator ; --decimal , --header true "
        "--skip_rows 1 --quoted false --encoding cp1252"
    )
    alone = "--trainer.accelerator cpu --trainer.devices 1 --trainer.num_nodes 1"
    cli(f"predict {files} {alone} --trainer.strategy auto")
    assert pd.read_csv("out.csv").prediction.tolist() == list(rbmlab.load("run").predict(people))
    assert "Filled 1 cell" in cli(f"impute {files} --steps 5 --draw --seed 1")
    cli("sample --ckpt_path run --output s.csv --count 3 --label tall --steps 5 --seed 1")
    assert len(pd.read_csv("s.csv")) == 3
    cli("report run --output page.html")
    assert "Confusion" in Path("page.html").read_text()


def test_the_flags_for_text(cli):
    Path("news.txt").write_text("\n".join(documents(30)[0]))
    flags = "--data.path news.txt --model.epochs 2 --model.hidden_sizes [50]"
    cli(f"fit --config text/topics {flags} {INTO} run")
    cli("test --ckpt_path run --model.likelihood true --model.ais_chains 2 --model.ais_steps 2")
    likelihood = [f"log_likelihood{end}" for end in ("", "_low", "_high", "_reverse")]
    names = [*likelihood, "effective_chains", "perplexity", "perplexity_reverse", "coherence"]
    assert {f"test/{name}" for name in names} <= {*metrics("run")}
    assert len(cli("topics --ckpt_path run --words 3").splitlines()[0].split()) == 4
    assert cli("retrieve --ckpt_path run --count 2 moon").count("document") == 2
    cli("sample --ckpt_path run --count 2 --length 1 --steps 2")
    assert not pd.read_csv("run/samples.csv").text.str.contains(" ").any()


def test_the_flags_of_a_sweep_and_of_the_papers(cli):
    cli(
        "sweep --config pendigits/ls_rbm --model.epochs 1 --finetune.epochs 1 "
        "--sweep.space.model.lr [0.1,0.2] --sweep.method tpe --sweep.trials 2 --sweep.seeds 2 "
        "--sweep.at_once 1 --sweep.metric val/loss --sweep.direction minimize "
        f"--trainer.devices 1 {INTO} search"
    )
    assert pd.read_csv("search/trials.csv")["val/loss"].is_monotonic_increasing
    cli(
        "reproduce --output papers --table 7 --protocol tuned --quick --trainer.devices 1 "
        "--trainer.accelerator cpu"
    )
    assert Path("papers/table07-tuned.csv").is_file()
    assert {name.split()[1] for name in CLASSES} <= {*cli("plugins").split()}


class Coin(rbmlab.Units):
    values = (0.0, 1.0)

    def log_partition(self, field):
        return torch.nn.functional.softplus(field).sum(-1)

    def sample(self, field, generator):
        return rbmlab.bernoulli(field.sigmoid(), generator)


class Quiet(rbmlab.Penalty):
    def row_cost(self, activity):
        return activity.square().sum(-1)


class OneStep(rbmlab.Sampler):
    def draw(self, rbm, data, chains, generator):
        assert isinstance(rbm, rbmlab.RBM) and isinstance(data, rbmlab.Phase)
        return rbm.gibbs(data, generator, 1), chains


class Stripes(rbmlab.DataModule):
    def read(self):
        return rbmlab.Examples(np.eye(2).repeat(3, 1)[np.arange(60) % 2], np.arange(60) % 2)


def test_a_program_with_plugins_of_every_kind():
    for cls in (Coin, Quiet, OneStep, Stripes):
        rbmlab.register(cls.__name__.lower(), cls)
    check_units(Coin(), size=4), check_penalty(Quiet(1.0), size=12), check_sampler(OneStep())
    data = rbmlab.create("datamodules", "stripes", batch_size=10)
    parts = {"hidden_units": Coin(), "penalty": Quiet(0.01), "sampler": "onestep"}
    stages = (
        rbmlab.Pretraining([4], 2, label=rbmlab.Label(), **parts),
        data,
        rbmlab.Finetuning(lr=0.1),
    )
    trainer = QUIET | {"default_root_dir": "run"}
    model = rbmlab.fit(*stages, trainer=trainer, seed=1, ckpt_path=None, save_every=1.0)
    assert rbmlab.evaluate(model, data, "val", trainer=QUIET)["val/accuracy"] == 1
    model.save("saved.ckpt")
    assert rbmlab.load("saved.ckpt").predict(np.eye(2).repeat(3, 1)).tolist() == [0, 1]
    assert issubclass(rbmlab.RbmlabError, ValueError) and issubclass(rbmlab.RbmlabWarning, Warning)


class Counting(rbmlab.Pretraining):
    epochs_seen = 0

    def on_train_epoch_end(self):
        super().on_train_epoch_end()
        self.epochs_seen += 1


class Linear(LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(64, 10)

    def training_step(self, batch):
        return torch.nn.functional.cross_entropy(self.layer(batch[0]), batch[1])

    def test_step(self, batch):
        self.log("accuracy", (self.layer(batch[0]).argmax(1) == batch[1]).float().mean())

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.1)


@pytest.mark.filterwarnings("ignore")
def test_a_program_with_its_own_trainer():
    trainer = functools.partial(Trainer, logger=False, enable_checkpointing=False, **QUIET)
    data, pretraining = rbmlab.create("datamodules", "digits"), Counting([50, 20], epochs=2)
    assert isinstance(data, rbmlab.DataModule) and isinstance(data, LightningDataModule)
    trainer(max_epochs=-1).fit(pretraining, datamodule=data)
    finetuning = rbmlab.Finetuning(epochs=2).on(pretraining.model)
    trainer(max_epochs=-1).fit(finetuning, datamodule=data)
    finetuning.model.save("model.ckpt")
    assert pretraining.epochs_seen == 4 and len(rbmlab.load("model.ckpt").classes_) == 10
    trainer(max_epochs=2).fit(other := Linear(), data)
    assert trainer().test(other, data, verbose=False)[0]["accuracy"] > 0.8


def test_the_estimators_members():
    texts, labels = documents(30)
    bits = np.eye(3).repeat(2, 1)[np.arange(30) % 3]
    fitted = {
        RBMTransformer(4, n_iter=1).fit(bits).partial_fit(bits): bits,
        DBNClassifier([4], pretrain_epochs=1, finetune_epochs=1).fit(bits, labels): bits,
        TopicModel(4, supervised=True, epochs=1).fit(texts, labels): texts,
    }
    for estimator, rows in fitted.items():
        start = f"rbmlab.estimators:{type(estimator).__name__}."
        members = [name.removeprefix(start) for name in RELEASED["names"] if start in name]
        for name in members:
            member = getattr(estimator, name)
            if name.startswith(("predict", "transform", "preprocess", "gibbs", "score_samples")):
                assert len(member(rows)) == 30
        assert len(estimator.get_feature_names_out()) == 4
        if "score" in members:
            right = np.mean(estimator.predict(rows) == np.array(labels))
            assert estimator.score(rows, labels) == right
            inputs = torch.tensor(estimator.preprocess(rows))
            assert estimator.to_torch(raw=False)(inputs).shape == (30, 3)
