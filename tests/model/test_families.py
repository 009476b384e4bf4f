"""A family with known contacts, from its file to every command."""

import itertools
import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.linalg import fractional_matrix_power
from scipy.stats import norm
from sklearn.base import clone

import rbmlab
from rbmlab import RbmlabError
from rbmlab.estimators import SequenceModel
from rbmlab.io.alignments import read_alignment
from rbmlab.modalities.sequences.statistics import site_statistics
from tests.helpers import INTO, PAIRS, assert_same_weights, family, metrics, run_cli, write

FIT = "fit --config sequences/protein --model.hidden_sizes [30] --model.ais_steps 500"
SEQUENCES = family(1500)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("family")
    family(1500, path=folder / "family.fasta")
    flags = f"--data.path {folder / 'family.fasta'} --model.lr 0.2 --model.epochs 100"
    assert not run_cli(f"{FIT} {flags} {INTO} {folder / 'run'}")
    return folder / "run"


@pytest.fixture
def model(trained):
    return rbmlab.load(shutil.copytree(trained, "run"))


def test_the_likelihood_shows_the_pairs(model, cli):
    cli("test --ckpt_path run")
    found, best, independent = metrics("run"), -10 / 14 * np.log(8), -13 / 14 * np.log(8)
    for name in ("log_likelihood", "log_likelihood_reverse"):
        assert (best + independent) / 2 < found[f"test/{name}_per_site"] < best + 0.01


def test_contacts(model, cli):
    cli("contacts --ckpt_path run --output contacts.csv")
    table = pd.read_csv("contacts.csv")
    assert [*table] == ["i", "j", "score", "residue_i", "residue_j"] and len(table) == 14 * 13 / 2
    assert {*zip(table.i[:3], table.j[:3], strict=True)} == PAIRS
    assert table.score.is_monotonic_decreasing
    pd.testing.assert_frame_equal(table, model.contacts(), check_dtype=False)
    assert (model.contacts(6).eval("j - i") >= 6).all()
    assert len(cli("contacts --ckpt_path run").splitlines()) == 22


def test_couplings_are_those_of_the_free_energys_curvature(model):
    rbm, data = model.machine_.first, rbmlab.create("datamodules", model.model_.config.data)
    rows = data.splits.pretrain.dense()["sites"].requires_grad_()
    shares = data.splits.pretrain.weights / len(rows)
    hessian = torch.autograd.functional.hessian(
        lambda shift: -shares @ rbm.free_energy(rows + shift), torch.zeros(14 * 21)
    ).view(14, 21, 14, 21)
    for axis in (1, 3):
        hessian = hessian - hessian.mean(axis, keepdim=True)
    hessian[range(14), :, range(14)] = 0
    assert model.couplings() == pytest.approx(hessian.transpose(1, 2).numpy(), abs=2e-3)


def test_contact_scores_are_the_norms_of_the_whitened_couplings(model):
    centring = np.eye(20) - 1 / 20
    blocks = centring @ model.couplings()[..., :-1, :-1] @ centring
    whitening = fractional_matrix_power(np.corrcoef(blocks.reshape(-1, 20).T) + 0.05, -0.3)
    norms = np.linalg.norm(centring @ whitening @ blocks @ whitening @ centring, axis=(2, 3))
    means = norms.sum(0) / 13
    gaps = model.machine_.blocks["sites"].base_field.view(14, 21).softmax(1)[:, -1].numpy()
    wanted = (norms - np.outer(means, means) / means.mean()) * np.outer(1 - gaps, 1 - gaps) ** 2
    distances = np.subtract.outer(range(14), range(14))
    blur = norm.pdf(distances, scale=1.5)
    wanted += 2 * blur @ (wanted.clip(0) * (abs(distances) >= 4)) @ blur
    table = model.contacts()
    assert table.score.to_numpy() == pytest.approx(wanted[table.i - 1, table.j - 1], abs=2e-3)


def test_mutations_are_changes_of_the_free_energy(model, cli):
    write("wild.fasta", ">wild", wild := SEQUENCES[0])
    cli("mutations --ckpt_path run --input wild.fasta --output effects.csv")
    table = pd.read_csv("effects.csv")
    assert [*table] == ["position", "from", "to", "effect", "mutant", "independent"]
    assert len(table) == 14 * 19
    pd.testing.assert_frame_equal(table, model.mutations(wild), check_dtype=False)
    mutants = [
        wild[: at - 1] + to + wild[at:]
        for at, _, to, _ in table.iloc[:, :4].itertuples(index=False)
    ]
    wanted = model.score_samples(mutants) - model.score_samples(wild)
    assert table.effect.to_numpy() == pytest.approx(wanted, abs=1e-3)
    free = table.query("position == 3 and to in ['A', 'D', 'E', 'K', 'L', 'R', 'S', 'V']")
    assert table.query("position == 1").effect.max() < -5 < -1 < free.effect.min()


def test_scores_rank_the_sequences_and_name_the_site_at_fault(model, cli):
    write("new.fasta", ">odd", "W" + SEQUENCES[0][1:], ">=usual", SEQUENCES[0].lower())
    cli("score --ckpt_path run --input new.fasta --output scores.csv")
    table = pd.read_csv("scores.csv", dtype={"strange_columns": str})
    assert [*table.name] == ["odd", "'=usual"] and [*table["rank"]] == [2, 1]
    assert table.strange_columns[0] == "1" and table.strange_columns.isna()[1]
    assert table.free_energy.to_numpy() == pytest.approx(model.free_energy("new.fasta"))
    for command, width in ("score", 3), ("predict", 30):
        cli(f"{command} --ckpt_path run --input new.fasta --output out.npy")
        assert np.load("out.npy").shape == (2, width)


def test_samples_hold_their_sites_and_the_partners_follow(model, cli):
    cli("sample --ckpt_path run --count 200 --steps 50 --given 2=a 4=KL")
    drawn = read_alignment("run/samples.fasta").inputs
    assert len({*drawn}) > 190 and {own[1] + own[3:5] for own in drawn} == {"AKL"}
    assert np.mean([own[0] + own[10] + own[8] == "CVL" for own in drawn]) > 0.5
    assert drawn == model.sample(200, {2: "A", 4: "K", 5: "L"}, steps=50, random_state=0)
    cli("sample --ckpt_path run --count 3 --steps 2 --output samples.csv")
    assert pd.read_csv("samples.csv").sequence.str.len().tolist() == [14] * 3


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("sample --given 0=A", "numbered from 1 to 14"),
        ("sample --given 14=AA", "numbered from 1 to 14"),
        ("sample --given 3=X", "Give letters of"),
        ("sample --given 3=AA 4=A", "Site 4 is given twice"),
        ("score --input short.fasta --output o.csv", "'short' has 3 sites, but the model has 14"),
        ("mutations --input short.fasta", "'short' has 3 sites"),
        ("mutations --input short.fasta --output short.fasta", "overwrite"),
        ("score --input short.fasta --output o.csv --separator ,", "cannot apply"),
        ("impute --input short.fasta --output o.csv", "sample with the rest given"),
        ("contacts --apart 14", "from 1 to 13"),
        ("contacts --output o.fasta", "is for samples"),
        ("test --data.test_path short.fasta", "'short' has 3 sites"),
    ],
)
def test_mistakes(line, message, model, refused):
    write("short.fasta", ">short", "ACD")
    assert message in refused(f"{line} --ckpt_path run")


def test_other_kinds_of_model_and_data_are_told_apart(cli, refused):
    family(20, path="family.fasta")
    assert "sequences/protein" in refused("fit --config table/rbm --data.path family.fasta")
    cli(f"fit --config digits/ls_dbn --trainer.max_steps 1 {INTO} digits")
    assert "needs a model of sequences" in refused("contacts --ckpt_path digits")


def test_the_report(model, cli):
    cli("report run")
    page = Path("run/report.html").read_text()
    assert page.count("<h4>Weight logo") == 8 and "Contact map" in page
    assert "One-site frequencies" in page and "Connected two-site statistics" in page


def test_site_statistics_against_counting():
    codes, weights = np.random.default_rng(0).integers(3, size=(30, 4)), np.arange(30.0)
    found = site_statistics(codes, 3, weights)

    def share(*letters):
        return np.average(np.all([codes[:, at] == own for at, own in letters], 0), weights=weights)

    letters = [*itertools.product(range(4), range(3))]
    pairs = [share(a, b) - share(a) * share(b) for a in letters for b in letters if a[0] < b[0]]
    assert found.single.tolist() == pytest.approx([*map(share, letters)])
    assert found.connected.tolist() == pytest.approx(pairs, abs=1e-6)


@pytest.mark.parametrize("reweight", [0.8, 0.9, None])
def test_near_duplicates_share_their_weight_and_their_side(reweight):
    sequences = [own[:-1] + last for own in family(100, "ADEFGHIKLMNPQRS") for last in "ADE"]
    data = rbmlab.create("datamodules", "sequences", path=sequences, reweight=reweight)
    assert [len({*part // 3}) for part in data.splits.split] == [81, 9, 10, 0]
    assert (
        data.splits.dataset.examples.weights is None
        or data.splits.dataset.examples.weights == pytest.approx(1 / 3)
    )
    assert data.splits.pretrain.effective == 243 and data.splits.schema.width == 14 * 21


def test_the_estimator_is_cloned_pickled_and_saved():
    rna = family(300, "ACGU")
    model = SequenceModel(6, reweight=None, epochs=3, random_state=0).fit(pd.Series(rna))
    assert model.letters_ == "ACGU-" and model.components_.shape == (6, 14, 5)
    assert np.abs(model.components_.sum(-1)).max() < 1e-6
    model.save("rna.ckpt")
    loaded = rbmlab.load("rna.ckpt")
    assert loaded.reweight is None
    for other in (loaded, clone(loaded).fit(rna), pickle.loads(pickle.dumps(model))):
        assert (other.transform(rna[:3]) == model.transform(rna[:3])).all()
    assert len(model.inverse_transform(model.transform(rna[:3]))[0]) == 14
    assert model.sample(1, {2: "t"}, steps=1)[0][1] == "U"
    with pytest.raises(RbmlabError, match="No such file"):
        clone(model).fit("absent")
    with pytest.raises(RbmlabError, match="not a string"):
        model.transform([rna[0], None])


def test_a_stopped_run_ends_as_one_that_was_not(cli):
    family(500, path="family.fasta")
    fit = f"{FIT} --data.path family.fasta --model.epochs 4 --model.optimizer Adam --model.lr 0.01"
    cli(f"{fit} {INTO} whole")
    cli(f"{fit} --trainer.max_steps 5 {INTO} cut")
    cli("fit --ckpt_path cut/last.ckpt --trainer.max_steps -1")
    assert_same_weights("whole", "cut")


def test_weights_that_have_run_away_from_the_chains_get_a_warning(cli):
    family(500, path="family.fasta")
    fit = f"{FIT} --data.path family.fasta --model.epochs 2"
    assert "run away" in cli(f"{fit} --model.init_std 1 --model.lr 1e-5 {INTO} wild")
    assert "run away" not in cli(f"{fit} {INTO} calm")
