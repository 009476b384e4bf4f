"""An imported model is saved, sampled, measured and trained further like any other."""

import numpy as np
import pandas as pd
import pytest
import pytorch_lightning
import torch
from numpy.testing import assert_allclose
from sklearn.neural_network import BernoulliRBM

import rbmlab
from tests.helpers import INTO, all_states, family, frequencies, metrics, write

RNG = np.random.default_rng(0)
BITS = (RNG.random((600, 3)) < 0.4).repeat(2, 1).astype(int)


def from_weights(name="bernoulli", width=6):
    generator = torch.Generator().manual_seed(0)
    arrays = (torch.randn(shape, generator=generator) for shape in [(width, 4), (width,), (4,)])
    return rbmlab.RBM.from_weights(*arrays, visible=rbmlab.create("units", name))


def test_a_bernoulli_rbm_keeps_its_features_and_its_names():
    frame = pd.DataFrame(BITS, columns=[*"abcdef"])
    theirs = BernoulliRBM(4, random_state=0).fit(frame)
    rbmlab.import_model(theirs).save("model.ckpt")
    ours = rbmlab.load("model.ckpt")
    assert_allclose(ours.transform(frame), theirs.transform(frame), atol=1e-5)
    assert_allclose(ours.model_.transform(frame[[*"fedcba"]]), theirs.transform(frame), atol=1e-5)
    assert [*ours.sample(3)] == [*"abcdef"]
    before = ours.log_likelihood(frame).mean()
    for _ in range(50):
        ours.partial_fit(frame)
    assert ours.log_likelihood(frame).mean() > before
    with pytest.raises(rbmlab.RbmlabError, match="fitted BernoulliRBM"):
        rbmlab.import_model(BernoulliRBM())


@pytest.mark.parametrize(("name", "values"), [("bernoulli", (0.0, 1.0)), ("spin", (-1.0, 1.0))])
def test_weights_give_their_distribution_through_every_command(cli, name, values):
    rbm, states = from_weights(name), all_states(6, values).float()
    rbmlab.import_model(rbm).save("model.ckpt")
    log_p = (-rbm.free_energy(states)).log_softmax(0).detach()
    cli("sample --ckpt_path model.ckpt --count 20000 --steps 200 --output samples.csv")
    drawn = torch.tensor(pd.read_csv("samples.csv").to_numpy()).float()
    assert_allclose(frequencies(drawn, states), log_p.exp(), atol=0.012)

    np.savetxt("rows.csv", states, "%d", ",")
    cli("test --ckpt_path model.ckpt --data.test_path rows.csv")
    assert metrics(".")["test/log_likelihood"] == pytest.approx(log_p.mean().item(), abs=1e-4)
    cli("score --ckpt_path model.ckpt --input rows.csv --output scores.csv")
    assert pd.read_csv("scores.csv").anomaly_score.idxmax() == log_p.argmin()
    write("gap.csv", "1,1,,1,1,1")
    cli("impute --ckpt_path model.ckpt --input gap.csv --output full.csv --fill mean")
    fits = (states[:, [0, 1, 3, 4, 5]] == 1).all(1)
    wanted = (log_p[fits].softmax(0) @ states[fits, 2]).item()
    assert pd.read_csv("full.csv", header=None).iloc[0, 2] == pytest.approx(wanted, abs=0.05)
    cli("report model.ckpt")


def test_gaussian_units_take_rows_as_they_are():
    rbm, rows = from_weights("gaussian"), 5 * RNG.normal(size=(9, 6))
    found = rbmlab.import_model(rbm).free_energy(rows)
    assert_allclose(found, rbm.free_energy(rows).detach(), 1e-5)


def test_further_training_on_every_route(cli):
    model = rbmlab.import_model(from_weights())
    model.save("model.ckpt")
    pd.DataFrame(BITS, columns=[*"abcdef"]).to_csv("rows.csv", index=False)
    before = model.log_likelihood(BITS).mean()
    cli(f"fit --ckpt_path model.ckpt --data.path rows.csv {INTO} run")
    cli("test --ckpt_path run")
    data = rbmlab.create("datamodules", "table", path="rows.csv")
    in_python = rbmlab.fit(rbmlab.Pretraining(epochs=30), data, start_from=model)
    module = rbmlab.Pretraining(epochs=30, start_from="model.ckpt")
    pytorch_lightning.Trainer(logger=False, enable_checkpointing=False, max_epochs=-1).fit(
        module, data
    )
    for trained in rbmlab.Model.load("run"), in_python, module.model:
        assert trained.machine.feature_count == 4
        assert trained.log_likelihood(BITS).mean() > before + 1
    assert model.log_likelihood(BITS).mean() == before


def test_a_label_fine_tunes_it(cli):
    rbmlab.import_model(from_weights()).save("model.ckpt")
    pd.DataFrame(np.c_[BITS, BITS[:, 0]], columns=[*"abcdefy"]).to_csv("rows.csv", index=False)
    cli(f"fit --ckpt_path model.ckpt --data.path rows.csv --data.label y {INTO} run")
    cli("test --ckpt_path run")
    assert metrics("run")["test/accuracy"] > 0.9


def test_a_potts_model_is_sampled_measured_and_trained_further(cli):
    family(200, path="family.fasta")
    cli(f"fit --config sequences/potts --data.path family.fasta --model.epochs 2 {INTO} first")
    cli("export --ckpt_path first --format potts --output params.dat")
    cli("import params.dat --output model.ckpt")
    cli("sample --ckpt_path model.ckpt --steps 50 --output samples.fasta")
    cli("contacts --ckpt_path model.ckpt --output contacts.csv")
    flags = "--data.test_path family.fasta --model.ais_steps 200"
    cli(f"test --ckpt_path model.ckpt {flags}")
    cli(f"fit --ckpt_path model.ckpt --data.path family.fasta --model.epochs 100 {INTO} run")
    cli(f"test --ckpt_path run {flags}")
    assert metrics("run")["test/log_likelihood"] > metrics(".")["test/log_likelihood"] + 0.5
