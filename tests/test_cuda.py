"""The CUDA paths, on pretend GPUs. Each scene runs in a process of its own."""

import os
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import EarlyStopping
from torch.utils.data import DataLoader, TensorDataset

import rbmlab
from rbmlab.estimators import DBNClassifier, RBMTransformer, TopicModel
from tests import pretend_cuda
from tests.helpers import (
    INTO,
    assert_same_weights,
    documents,
    family,
    finish,
    many_rows,
    metrics,
    output,
    run_cli,
    start,
)
from tests.model.test_machines import MACHINES

pytestmark = pytest.mark.slow

FIT = (
    "fit --config digits/ls_dbn --data.batch_size 450 --model.hidden_sizes [12,8] "
    "--model.epochs 2 --model.sampler persistent --model.layers.2.optimizer Adam "
    "--finetune.epochs 3 --finetune.lr 0.1 --finetune.dropout 0.1 --finetune.schedule constant"
)
BITS, LABELS = np.eye(3).repeat(2, 1)[np.arange(60) % 3], np.arange(60) % 3


def play(scene, *arguments, ranks=1):
    processes = start(pretend_cuda.run, f"{__name__}:{scene.__name__}", *arguments, ranks=ranks)
    assert finish(processes) == [0] * ranks, output()


def commands(*lines):
    for line in lines:
        before = pretend_cuda.now.operations
        assert run_cli(line) == 0, line
        on_the_host = line.startswith(("sample", "impute", "topics", "retrieve", "report"))
        assert on_the_host or pretend_cuda.now.operations > before, line


def mistakes():
    there, here = torch.ones(3, device="cuda"), torch.ones(3)
    assert (there * torch.tensor(2.0)).device == torch.device("cuda:0") != there.cpu().device
    for mistake in (
        lambda: there + here,
        lambda: there + here.to("cuda:1"),
        lambda: here[there.long()],
        lambda: there.numpy(),
        lambda: there.uniform_(generator=torch.Generator()),
        lambda: torch.poisson(here, torch.Generator("cuda")),
        pretend_cuda._capture(lambda: there.sum().item(), None),
    ):
        with pytest.raises(RuntimeError, match="CUDA would refuse"):
            mistake()


def test_the_pretence_refuses_what_cuda_does():
    play(mistakes)


def small_and_large():
    from rbmlab.model import devices

    devices.GPU_FROM = 450 * 64 * 13
    for folder, flags, is_on_gpu in [
        ("small", "", False),
        ("asked", "--trainer.accelerator cuda", True),
        ("large", "--model.hidden_sizes [13,8]", True),
    ]:
        before = pretend_cuda.now.operations
        assert run_cli(f"{FIT} {flags} {INTO} {folder}") == 0
        assert (pretend_cuda.now.operations > before) == is_on_gpu, folder


def test_a_small_model_stays_on_the_cpu_unless_the_gpu_is_asked_for():
    play(small_and_large)
    assert output().count("on the CPU.") == 1 and output().count("on the GPU cuda:0.") == 2


def test_fit_resume_test_predict_and_sample(cli):
    np.save("new.npy", np.random.default_rng(0).integers(0, 16, (7, 64)))
    use = ["test --ckpt_path run", "predict --ckpt_path run --input new.npy --output out.csv"]
    play(
        commands,
        f"{FIT} {INTO} whole",
        f"{FIT} --finetune.epochs 1 {INTO} run",
        "fit --ckpt_path run/last.ckpt --finetune.epochs 3",
        *use,
        "sample --ckpt_path run --count 4 --steps 3",
    )
    assert_same_weights("run", "whole")
    assert torch.load("run/last.ckpt")["progress"]["ranks"][0]["device"] == "cuda"
    there, predicted = metrics("run"), pd.read_csv("out.csv")
    for line in use:
        cli(line)
    assert there["test/loss"] == pytest.approx(metrics("run")["test/loss"], rel=1e-5)
    pd.testing.assert_frame_equal(predicted, pd.read_csv("out.csv"), atol=1e-5)
    assert "1 cuda process(es)" in cli("fit --ckpt_path run/last.ckpt --finetune.epochs 4")


def test_tables_and_texts(people):
    pd.DataFrame(dict(zip(["body", "topic"], documents(60), strict=True))).to_csv("news.csv")
    quick = "--model.hidden_sizes [4] --model.epochs 1"
    measured = "--model.likelihood true --model.ais_steps 3 --model.ais_chains 2"
    play(
        commands,
        f"fit --config table/rbm --data.path people.csv --data.label group --model.label {{}} "
        f"--model.sampler tempering --model.penalty cross_entropy {quick} {INTO} table",
        f"fit --config text/topics --data.path news.csv --data.text body --data.label topic "
        f"--model.word_dropout 0.2 --trainer.precision bf16-mixed {quick} {INTO} text",
        *(f"test --ckpt_path {run} {measured}" for run in ("table", "text")),
        "retrieve --ckpt_path text moon",
    )
    assert metrics("table")["test/log_likelihood"] < 0 < metrics("text")["test/precision_at_8"]


@pytest.mark.parametrize("name", MACHINES)
def test_other_machines(name):
    measured = "--model.likelihood true --model.ais_steps 3 --model.ais_chains 2"
    line = f"{MACHINES[name]} --finetune.adversarial 0.5 --trainer.max_steps 3 {INTO} run"
    play(commands, line, f"test --ckpt_path run {measured}")
    assert metrics("run")["test/log_likelihood"] < 0


def test_sequences():
    family(60, path="family.fasta")
    play(
        commands,
        "fit --config sequences/protein --data.path family.fasta --model.hidden_sizes [4] "
        f"--model.epochs 2 --model.optimizer Adam --model.lr 0.01 {INTO} run",
        "test --ckpt_path run --model.ais_steps 3 --model.ais_chains 2",
    )
    assert metrics("run")["test/log_likelihood"] < 0 < len(rbmlab.load("run").contacts())


def test_a_ladder_on_rows_with_gaps_and_weights(people):
    gaps = np.random.default_rng(0).random(people.shape) < 0.1
    people.mask(gaps).assign(w=1 + people.index % 3).to_csv("gaps.csv", index=False)
    fit = "fit --config table/rbm --data.path gaps.csv --data.weight w --model.epochs 4"
    play(
        commands,
        f"{fit} --model.hidden_sizes [22] {INTO} run",
        "fit --ckpt_path run/last.ckpt --model.epochs 5",
        "test --ckpt_path run --model.likelihood true --model.ais_steps 3 --model.ais_chains 2",
        f"{fit} --model.hidden_sizes [4,3] {INTO} deep",
    )
    assert metrics("run")["test/log_likelihood"] < 0


def with_graphs(line):
    os.environ["RBMLAB_CUDA_GRAPHS"] = "1"
    commands(line)


def test_graphs_wait_for_nothing_and_change_no_weight():
    play(commands, f"{FIT} {INTO} plain")
    play(with_graphs, f"{FIT} {INTO} graphs")
    assert_same_weights("plain", "graphs")


def test_a_sweep_of_stacked_and_single_trials_on_the_second_gpu():
    play(
        commands,
        "sweep --config pendigits/ls_rbm --model.epochs 1 --finetune.epochs 2 --sweep.seeds 2 "
        "--sweep.space.model.lr [0.1,0.2] --sweep.space.model.max_grad_norm [null,1.0] "
        f"--trainer.devices [1] {INTO} search",
    )
    assert pd.read_csv("search/trials.csv")["val/accuracy"].count() == 4


def estimators():
    rbm = RBMTransformer(4, n_iter=1, random_state=0).fit(BITS)
    before = rbm.components_.copy()
    rbm = pickle.loads(pickle.dumps(rbm.partial_fit(BITS))).partial_fit(BITS)
    assert (rbm.components_ != before).any() and rbm.gibbs(BITS).shape == BITS.shape
    classifier = DBNClassifier([8], pretrain_epochs=1, finetune_epochs=30, random_state=0)
    assert classifier.fit(BITS, LABELS).score(BITS, LABELS) == 1
    assert classifier.to_torch()(torch.tensor(BITS).float()).device.type == "cpu"
    texts, _ = documents(30)
    assert TopicModel(3, epochs=1).fit_transform(texts).shape == (30, 3)


def test_the_estimators():
    play(estimators)


def a_model_on_the_gpu():
    model = DBNClassifier([8], pretrain_epochs=5, random_state=0).fit(BITS, LABELS).model_.to("cpu")
    gaps = np.where(np.eye(*BITS.shape), np.nan, BITS)
    on_the_cpu = model.predict_proba(BITS), model.transform(BITS), model.free_energy(BITS)
    assert model.to("cuda").machine.device.type == "cuda"
    on_the_gpu = model.predict_proba(BITS), model.transform(BITS), model.free_energy(BITS)
    for first, second in zip(on_the_cpu, on_the_gpu, strict=True):
        assert first == pytest.approx(second, abs=1e-4)
    model = RBMTransformer(8, random_state=0).fit(BITS).model_.to("cuda")
    assert model.sample(5, steps=5).shape == (5, BITS.shape[1])
    assert np.isfinite(model.impute(gaps, steps=5)).all() and len(model.anomalies(gaps)) == len(
        BITS
    )
    assert (model.log_likelihood(BITS) < 0).all()
    assert pickle.loads(pickle.dumps(model)).machine.device.type == "cpu"


def test_a_model_computes_where_it_is_moved():
    play(a_model_on_the_gpu)


def too_large():
    many_rows(40_000).to_csv("t.csv", index=False)
    line = (
        "fit --config table/classifier --data.path t.csv --data.label group --data.weight x "
        f"--model.hidden_sizes [1000,4] --model.optimizer Adagrad --trainer.max_steps 5 {INTO} run"
    )
    assert run_cli(line) == 1 and not Path("run").exists()
    commands(f"{line} --data.stream true --finetune.class_weight balanced", "test --ckpt_path run")
    for device in ("cpu", "cuda"):
        settings = rbmlab.Pretraining([2], optimizer="Adagrad").config.stages["layer1"]
        optimizer, _ = settings.build([torch.nn.Parameter(torch.ones(2)).to(device).detach()])
        assert bool(optimizer.defaults["fused"]) == (device == "cpu")


def test_rows_beyond_a_gpus_memory_are_refused_and_can_be_streamed():
    play(too_large)
    assert "100 MB is free on the GPU cuda:0. To read it in chunks" in output()


class Tilted(rbmlab.Units):
    """Has a parameter, and leaves `mean` and `bounds` to their defaults."""

    def setup(self, size):
        self.tilt = torch.nn.Parameter(torch.zeros(size))

    def log_partition(self, field):
        return torch.nn.functional.softplus(field + self.tilt).sum(-1)

    def log_base(self, values):
        return (values * self.tilt).sum(-1)

    def sample(self, field, generator):
        return rbmlab.bernoulli((field + self.tilt).sigmoid(), generator)


def plugin_units():
    rbmlab.register("tilted", Tilted)
    units = "--model.hidden_units tilted --model.visible_units ising --model.penalty normal"
    commands(f"{FIT} {units} {INTO} run", "test --ckpt_path run")


def test_a_plugins_units():
    play(plugin_units)
    assert 0 < metrics("run")["test/mean_activity"] < 1


def own_trainer():
    class Look(Callback):
        def on_train_batch_end(self, trainer, module, outputs, batch, index):
            assert batch[0].is_cuda and module(batch[0]).is_cuda and outputs["loss"].is_cuda

    loader = DataLoader(TensorDataset(torch.tensor(BITS), torch.tensor(LABELS)), 20)
    stopper = EarlyStopping("layer2/val/reconstruction_error")
    trainer = Trainer(max_epochs=2, devices=1, callbacks=[Look(), stopper], logger=False)
    trainer.fit(module := rbmlab.Pretraining([4, 3], label={}), loader, loader)
    assert trainer.test(module, loader)[0]["test/loss"] > 0
    assert torch.cat(trainer.predict(module, loader)).numpy().shape == (60, 3)


def test_a_trainer_of_ones_own():
    play(own_trainer)


def test_two_ranks(cli):
    np.save("new.npy", np.random.default_rng(0).integers(0, 16, (7, 64)))
    both = "--trainer.devices 2 --trainer.strategy ddp"
    lines = [
        f"{FIT} {both} {INTO} whole",
        f"{FIT} --finetune.epochs 1 {both} {INTO} run",
        "fit --ckpt_path run/last.ckpt --finetune.epochs 3",
        f"test --ckpt_path run {both}",
        f"predict --ckpt_path run --input new.npy --output out.csv {both}",
    ]
    for line in lines:
        play(commands, line, ranks=2)
    assert_same_weights("run", "whole")
    assert len(pd.read_csv("out.csv")) == 7 and Path("run/metrics.json").exists()
