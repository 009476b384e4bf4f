"""Pairwise machines and effective couplings, from the data to every command."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone

import rbmlab
from rbmlab import RbmlabError
from rbmlab.estimators import RBMTransformer, SequenceModel
from tests.helpers import INTO, PAIRS, all_states, assert_same_weights, family, metrics, write

ISING = "fit --config table/ising --data.path spins.npy"


def ising(count=20_000):
    """Exact draws of eight spins on a ring with one chord, and their couplings."""
    couplings = np.diag([0.5, -0.4, 0.3, 0.5, -0.2, 0.4, 0.3], 1)
    couplings[0, 7], couplings[1, 5] = 0.4, -0.3
    states = all_states(8, (-1.0, 1.0)).numpy()
    odds = np.exp(((states @ couplings) * states).sum(1) + states @ np.linspace(-0.3, 0.3, 8))
    rows = np.random.default_rng(0).choice(states, count, p=odds / odds.sum())
    np.save("spins.npy", rows.astype(np.int8))
    return rows, couplings + couplings.T, (odds @ np.log(odds / odds.sum())) / odds.sum()


@pytest.mark.parametrize(
    "flags", ["", "--model.objective likelihood --model.sampler persistent"], ids=["plm", "chains"]
)
def test_an_ising_model_is_recovered_and_used(flags, cli):
    rows, couplings, entropy = ising()
    cli(f"{ISING} {flags} {INTO} run")
    model = rbmlab.load("run")
    assert model.couplings() == pytest.approx(couplings, abs=0.04)
    cli("test --ckpt_path run")
    assert metrics("run")["test/log_likelihood"] == pytest.approx(entropy, abs=0.1)
    samples = model.sample(10_000, random_state=0)
    assert np.cov(samples.T) == pytest.approx(np.cov(rows.T), abs=0.05)
    assert model.impute(np.array([[1, 1, -1, np.nan, -1, 1, 1, 1]]))[0, 3] == -1
    assert model.anomalies(rows[:3]).anomaly_score.tolist() == pytest.approx(
        model.free_energy(rows[:3]), abs=1e-4
    )
    with pytest.raises(RbmlabError, match="no hidden units"):
        model.transform(rows[:3])
    assert metrics("run")["test/chain_steps"] == 50
    cli("report run")
    assert "chain memory" in Path("run/report.html").read_text().lower()


@pytest.mark.parametrize(
    ("flags", "tolerance"),
    [
        ("--config table/ising", 0.2),
        ("--config table/ising --model.hidden_sizes [3] --model.epochs 10", 0.25),
        ("--config table/ising --data.bins 8", 0.2),
    ],
)
def test_the_couplings_of_bits_are_four_times_those_of_spins(flags, tolerance, cli):
    rows, couplings, _ = ising()
    table = pd.DataFrame((rows > 0).astype(int), columns=[*"abcdefgh"])
    table.insert(2, "constant", 1)
    table.to_csv("bits.csv", index=False)
    cli(f"fit {flags} --data.path bits.csv {INTO} run")
    wanted = np.insert(np.insert(4 * couplings, 2, 0, 0), 2, 0, 1)
    assert rbmlab.Model.load("run").couplings() == pytest.approx(wanted, abs=tolerance)


@pytest.mark.parametrize("recipe", [None, "table/rbm", "table/spins", "table/synthetic"])
@pytest.mark.parametrize(
    ("values", "step"),
    [([-1, 1], 2), ([0, 1], 1), ([2, 5], 1), ([False, True], 1), (["n", "y"], 1)],
)
def test_an_rbms_couplings_of_two_columns_are_exact_in_the_columns_own_values(recipe, values, step):
    picks = np.random.default_rng(0).random((200, 2)) < [0.3, 0.7]
    rows = pd.DataFrame(np.array(values)[picks.astype(int)], columns=["a", "b"])
    model = RBMTransformer(2, n_iter=0, config=recipe).fit(rows)
    with torch.no_grad():
        for block in model.machine_.blocks.values():
            block.weight.normal_(0, 2, generator=torch.Generator().manual_seed(0))
    corners = pd.DataFrame([[a, b] for a in values for b in values], columns=["a", "b"])
    wanted = -model.free_energy(corners) @ [1, -1, -1, 1] / step**2
    assert model.couplings() == pytest.approx(wanted * (1 - np.eye(2)), abs=1e-4)
    assert abs(wanted) > 0.01


@pytest.mark.parametrize("recipe", [None, "table/ising", "table/spins"])
def test_the_couplings_of_an_array_of_spins_are_a_quarter_of_those_of_its_bits(recipe):
    bits = np.random.default_rng(0).integers(2, size=(200, 3))
    spins, same = (
        RBMTransformer(2, n_iter=0, visible_units="spin", config=recipe, random_state=0).fit(rows)
        for rows in (2 * bits - 1, bits)
    )
    assert 4 * spins.couplings() == pytest.approx(same.couplings()) and same.couplings().any()


def test_a_column_that_is_left_out_has_no_couplings(cli):
    table = pd.DataFrame(ising(2000)[0][:, :3], columns=[*"abc"])
    table.assign(empty=None).to_csv("spins.csv", index=False)
    cli(f"fit --config table/ising --data.path spins.csv {INTO} run")
    found = rbmlab.Model.load("run").couplings()
    assert found[0, 1] == pytest.approx(0.5, abs=0.15) and not found[3].any()


@pytest.mark.parametrize("recipe", [None, "table/ising", "table/spins"])
@pytest.mark.parametrize("container", [np.array, pd.DataFrame])
@pytest.mark.parametrize("values", [(-1, 1), (0, 1), (0, 2.5)])
def test_a_column_of_two_values_is_filled_with_the_likelier_one(values, container, recipe):
    picks = np.random.default_rng(0).random((2000, 3)) < [0.35, 0.65, 0.5]
    rows = container(np.array(values, float)[picks.astype(int)])
    units = "spin" if values[0] else "bernoulli"
    model = RBMTransformer(2, n_iter=1, visible_units=units, config=recipe, random_state=0)
    holed = container([[np.nan, np.nan, values[0]]])
    assert np.ravel(model.fit(rows).impute(holed))[:2] == pytest.approx(values)
    assert values[0] < np.ravel(model.impute(holed, fill="mean"))[0] < np.mean(values)


def test_images_of_bits_give_one_model_whatever_their_type(cli):
    images = ising(500)[0].reshape(-1, 2, 4) > 0
    for name in "uint8", "float32":
        np.save(f"{name}.npy", images.astype(name))
        cli(f"fit --data table --data.path {name}.npy --model.epochs 1 {INTO} {name}")
    assert_same_weights("uint8", "float32")


def test_strong_couplings_of_a_small_table_are_those_of_its_counts():
    flips = np.random.default_rng(0).random((400, 2)) < [0.5, 0.12]
    bits = flips.cumsum(1) % 2
    counts = np.bincount(bits @ [1, 2])
    found = RBMTransformer(config="table/ising", random_state=0).fit(bits).couplings()
    assert found[0, 1] == pytest.approx(np.log(counts) @ [1, -1, -1, 1], rel=0.06)


def test_states_that_recur_by_chance_are_no_copies(cli):
    rng = np.random.default_rng(0)
    flips = np.where(rng.random((3000, 16)) < 0.12, -1, 1)
    np.save("spins.npy", rng.choice([-1, 1], (3000, 1)) * flips.cumprod(1))  # an Ising chain
    cli(f"{ISING} {INTO} run")
    found = np.diagonal(rbmlab.load("run").couplings(), 1)
    assert found == pytest.approx([np.log(0.88 / 0.12) / 2] * 15, abs=0.25)


def test_a_table_with_gaps_and_categories(cli, refused):
    rng = np.random.default_rng(0)
    colour = rng.choice(["red", "green", "blue"], 1500)
    table = pd.DataFrame({"colour": colour, "warm": colour == "red", "x": rng.normal(size=1500)})
    table = table.assign(warm=table.warm ^ (rng.random(1500) < 0.05))
    table.mask(rng.random(table.shape) < 0.1).to_csv("rows.csv", index=False)
    fit = "fit --config table/ising --data.path rows.csv"
    assert "data.bins" in refused(f"{fit} {INTO} none")
    cli(f"{fit} --data.ignore [x] {INTO} run")
    model = rbmlab.Model.load("run")
    assert (model.sample(300, {"warm": True}, random_state=0).colour == "red").mean() > 0.7
    with pytest.raises(RbmlabError, match="'colour' has others"):
        model.couplings()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--model.machine dbn", "unless model.machine is pairwise"),
        ("--model.hidden_sizes [2,2]", "one of hidden_sizes"),
        ("--model.penalty laplace", "no hidden units"),
        ("--model.penalty similar_letters", "same letters at every site"),
        ("--model.objective likelihood --model.sampler tempering", "no tempering"),
        ("--model.objective autoencoder --model.non_negative true", "model.non_negative"),
    ],
)
def test_mistakes(flags, message, refused):
    ising(200)
    assert message in refused(f"{ISING} {flags} {INTO} run")
    assert not Path("run").exists()


@pytest.mark.parametrize("recipe", ["potts", "bmdca", "potts --model.hidden_sizes [2]"])
def test_a_stopped_run_ends_as_one_that_was_not(recipe, cli):
    family(300, path="family.fasta")
    fit = f"fit --config sequences/{recipe} --data.path family.fasta --data.batch_size 100"
    cli(f"{fit} --model.epochs 4 {INTO} whole")
    cli(f"{fit} --model.epochs 4 --trainer.max_steps 5 {INTO} cut")
    cli("fit --ckpt_path cut/last.ckpt --trainer.max_steps -1")
    assert_same_weights("whole", "cut")


def test_the_eager_path_learns_the_same(cli, monkeypatch):
    ising(2000)
    cli(f"{ISING} --model.epochs 5 {INTO} fast")
    monkeypatch.setenv("RBMLAB_KERNELS", "0")
    cli(f"{ISING} --model.epochs 5 {INTO} eager")
    fast, eager = (rbmlab.Model.load(run).couplings() for run in ("fast", "eager"))
    assert fast == pytest.approx(eager, abs=1e-4) and abs(fast).max() > 0.05


def test_a_family_gives_its_contacts_couplings_and_report(cli):
    sequences = family(1500, path="family.fasta")
    cli(f"fit --config sequences/potts --data.path family.fasta --model.ais_steps 200 {INTO} run")
    model = pickle.loads(pickle.dumps(rbmlab.load("run")))
    assert {*map(tuple, model.contacts().head(3)[["i", "j"]].values)} == PAIRS
    couplings = model.couplings()
    assert couplings.shape == (14, 14, 21, 21) and abs(couplings.sum(2)).max() < 1e-4
    assert couplings == pytest.approx(couplings.transpose(1, 0, 3, 2), abs=1e-6)

    # A cycle of mutations at two sites leaves their couplings alone.
    wild, (a, d) = sequences[0], map(model.letters_.index, "AD")
    cycle = [f"C{x}{wild[2:10]}{y}{wild[11:]}" for x in "AD" for y in "AD"]
    wanted = couplings[1, 10][[a, a, d, d], [a, d, a, d]] @ [1, -1, -1, 1]
    assert model.score_samples(cycle) @ [1, -1, -1, 1] == pytest.approx(wanted, abs=1e-4)

    cli("test --ckpt_path run")
    found = metrics("run")
    independent = found["test/independent_log_likelihood_per_site"]
    assert independent == pytest.approx(-13 / 14 * np.log(8), abs=0.02)
    assert found["test/log_likelihood_per_site"] > independent + 0.15
    cli("report run")
    assert "Mutations under independent sites" in Path("run/report.html").read_text()
    with pytest.warns(rbmlab.RbmlabWarning, match="sequences/bmdca"):
        model.sample(2)
    assert model.n_components == 0
    assert clone(model).set_params(epochs=1).fit(sequences).couplings().shape == couplings.shape


@pytest.mark.parametrize("recipe", ["sequences/potts", "sequences/protein"])
def test_chains_that_keep_their_start_are_refused_unless_steps_are_given(recipe, cli, refused):
    write("clades.fasta", *(f">{n}\n{'AD'[n % 2] * 12}" for n in range(40)))
    model = SequenceModel(alphabet="AD", epochs=0, config=recipe).fit("clades.fasta")
    rbm, clade = model.machine_.first, torch.tensor([1.0, -1.0]).repeat(12)
    with torch.no_grad():
        if rbm.hidden_size:
            rbm.weight.zero_()[:, 0] = clade
        else:
            rbm.couplings.copy_(rbm.pairs.tied(clade.outer(clade)) / 2)
    model.model_.verdict = model.model_.examination = None
    with pytest.raises(RbmlabError, match=r"do not forget where they began.*keep 100%"):
        model.sample(5)
    with pytest.warns(UserWarning, match="after 60 steps they keep 100%"):
        assert len(model.sample(5, steps=60)) == 5
