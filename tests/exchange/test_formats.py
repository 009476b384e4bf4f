"""Each format against its own package's reader and writer, by the energies of random rows."""

import json
import sys
from pathlib import Path

import dimod
import h5py
import numpy as np
import pytest
import torch
from dimod.serialization import coo
from numpy.testing import assert_allclose

import rbmlab
from rbmlab import RBM
from rbmlab.core.random import seeded
from tests.helpers import INTO, family, write

PROTEIN, RNA = "-ACDEFGHIKLMNPQRSTVWY", "-ACGU"
CPU = {"device": torch.device("cpu"), "dtype": torch.float32}


def normal(*shape):
    return torch.randn(shape, generator=seeded(*shape))


def codes(states, sites):
    return torch.randint(states, (30, sites), generator=seeded(states))


def spelled(rows, letters):
    return ["".join(letters[code] for code in row) for row in rows]


def units(name, **arguments):
    return rbmlab.create("units", name, **arguments)


def imported(cli, file, flags=""):
    cli(f"import {file} --output model.ckpt {flags}")
    return rbmlab.Model.load("model.ckpt")


def rbms_file(kind, arrays):
    io, classes = (pytest.importorskip(f"rbms.{name}") for name in ("io", "map_model"))
    theirs = classes.map_model[kind](**arrays)
    for update, factor in (100, 1), (20, 0):
        scaled = classes.map_model[kind](**{name: factor * x for name, x in arrays.items()})
        io.save_model("theirs.h5", scaled, scaled.init_chains(9), update, 0.0)
    return io, theirs


@pytest.mark.parametrize("states", [0, 3, 5, 21])
def test_rbms(cli, states):
    shape = (4, states) if states else (4,)
    arrays = {"weight_matrix": normal(*shape, 6), "vbias": normal(*shape), "hbias": normal(6)}
    io, theirs = rbms_file("PBRBM" if states else "BBRBM", arrays)
    model = imported(cli, "theirs.h5", "--alphabet rna" * (states == 5))
    rows, letters = codes(states or 2, 4), {5: RNA, 21: PROTEIN}.get(states)
    wanted = theirs.compute_energy_visibles(rows.float())
    assert_allclose(
        model.free_energy(spelled(rows, letters) if letters else rows.numpy()), wanted, 1e-4
    )

    cli("export --ckpt_path model.ckpt --format rbms --output ours.h5")
    again, chains, *_ = io.load_model("ours.h5", 1, **CPU, restore=True)
    assert_allclose(again.compute_energy_visibles(rows.float()), wanted, 1e-6)
    assert chains["visible"].unique().tolist() == [*range(states or 2)]


@pytest.mark.parametrize("kind", ["IIRBM", "BGRBM", "IGRBM", "PBM"])
def test_the_other_kinds_of_rbms(cli, kind):
    """By their formulas, since the releases that have them need Python 3.12."""
    weight, fields, bias = normal(4, 6), normal(4), normal(6)
    rows = torch.tensor([-1.0 if kind[0] == "I" else 0.0, 1.0])[codes(2, 4)]
    arrays, inputs = {"weight_matrix": weight, "vbias": fields, "hbias": bias}, rows @ weight + bias
    hidden = (2 * inputs.cosh()).log() if kind == "IIRBM" else inputs.square() / (2 * 4)
    wanted = -rows @ fields - hidden.sum(1)
    if kind == "PBM":
        rows, arrays = codes(3, 4), {"weight_matrix": normal(4, 3, 4, 3), "bias": normal(4, 3)}
        hot = torch.eye(3)[rows]
        pairs = torch.einsum("nia,iajb,njb->n", hot, arrays["weight_matrix"], hot)
        wanted = -(hot * arrays["bias"]).sum((1, 2)) - pairs / 2
    with h5py.File("theirs.h5", "w") as file:
        file.update({f"update_1/params/{k}": x for k, x in arrays.items()} | {"model_type": kind})
    first = imported(cli, "theirs.h5")
    rbmlab.export_model(first, "ours.h5", "rbms")
    for model in first, rbmlab.import_model("ours.h5"):
        found = model.free_energy(rows.numpy())
        assert_allclose(found - found[0], wanted - wanted[0], atol=1e-4)


def test_the_older_layout_has_the_states_first(cli):
    weight, fields, bias, rows = normal(3, 7, 2), normal(3, 7), normal(2), codes(3, 7)
    with h5py.File("old.h5", "w") as file:
        file.create_group("update_5").update(weight_matrix=weight, vbias=fields, hbias=bias)
    sites = torch.arange(7)
    wanted = -fields[rows, sites].sum(1) - (weight[rows, sites].sum(1) + bias).exp().log1p().sum(1)
    assert_allclose(imported(cli, "old.h5").free_energy(rows.numpy()), wanted, 1e-5)


def load_bqm(name):
    text = Path(name).read_text("utf-8")
    is_json = name.endswith(".json")
    return dimod.BQM.from_serializable(json.loads(text)) if is_json else coo.loads(text)


@pytest.mark.parametrize("name", ["model.coo", "model.json"])
@pytest.mark.parametrize("vartype", ["SPIN", "BINARY"])
def test_dimod(cli, name, vartype):
    bqm = dimod.generators.gnp_random_bqm(6, 0.7, vartype, random_state=0)
    bqm.relabel_variables({0: 5, 5: 0})
    bqm.offset, bqm.linear[2] = 0, 1e-9
    text = json.dumps(bqm.to_serializable()) if "json" in name else coo.dumps(bqm, True)
    write(name, text)
    rows = np.array(sorted(bqm.vartype.value))[codes(2, 6)]
    wanted = bqm.energies((rows, range(6)))
    assert_allclose(imported(cli, name).free_energy(rows), wanted, atol=1e-4)
    cli(f"export --ckpt_path model.ckpt --format ising --output our-{name}")
    assert_allclose(load_bqm(f"our-{name}").energies((rows, range(6))), wanted, atol=1e-4)


def test_dimods_labels_name_the_columns(cli):
    bqm = dimod.BQM({"up": 1.0, "down": -1.0}, {("up", "down"): 0.5}, 0, "SPIN")
    write("named.json", json.dumps(bqm.to_serializable()))
    samples = imported(cli, "named.json").sample(20, random_state=0)
    assert_allclose(
        rbmlab.load("model.ckpt").model_.free_energy(samples),
        bqm.energies((samples.to_numpy(), [*samples])),
        1e-6,
    )
    cli("export --ckpt_path model.ckpt --format ising --output ours.json")
    assert load_bqm("ours.json") == bqm


@pytest.mark.parametrize("name", ["rbm.txt", "rbm.json"])
@pytest.mark.parametrize("visible", ["bernoulli", "spin"])
@pytest.mark.parametrize("hidden", ["bernoulli", "spin"])
def test_hidden_units_become_dimods_last_variables(name, visible, hidden):
    weight = normal(4, 2) * torch.tensor([1, 1e-6])
    model = rbmlab.import_model(
        RBM.from_weights(weight, normal(4), normal(2), units(visible), units(hidden))
    )
    rbmlab.export_model(model, name, "ising")
    states = dimod.ExactSolver().sample(load_bqm(name)).to_pandas_dataframe()
    marginal = np.exp(-states.energy).groupby([states[at] for at in range(4)]).sum()
    rows, wanted = marginal.index.to_frame().to_numpy(), np.log(marginal / marginal.sum())
    assert_allclose(model.log_likelihood(rows), wanted, atol=1e-5)
    assert_allclose(rbmlab.import_model(name).log_likelihood(rows), wanted, atol=1e-5)


@pytest.mark.parametrize("name", ["params.dat", "params.dat.gz"])
@pytest.mark.parametrize(("letters", "numbered"), [(RNA, False), (PROTEIN, False), (PROTEIN, True)])
def test_adabmdca(cli, name, letters, numbered):
    io, statmech = (pytest.importorskip(f"adabmDCA.{name}") for name in ("io", "statmech"))
    size = len(letters)
    couplings = normal(4, size, 4, size) * (1 - torch.eye(4))[:, None, :, None]
    params = {"bias": normal(4, size), "coupling_matrix": couplings + couplings.permute(2, 3, 0, 1)}
    io.save_params_oldformat(name, params) if numbered else io.save_params(name, params, letters)
    hot = torch.eye(size)[rows := codes(size, 4)]
    wanted = statmech.compute_energy(hot, params)
    assert_allclose(imported(cli, name).free_energy(spelled(rows, letters)), wanted, atol=1e-4)
    cli(f"export --ckpt_path model.ckpt --format potts --output our-{name}")
    again = io.load_params(f"our-{name}", letters, **CPU)
    assert_allclose(statmech.compute_energy(hot, again), wanted, atol=1e-4)


def test_a_trained_potts_model_goes_to_adabmdca(cli):
    io, statmech = (pytest.importorskip(f"adabmDCA.{name}") for name in ("io", "statmech"))
    family(200, path="family.fasta")
    cli(f"fit --config sequences/potts --data.path family.fasta --model.epochs 5 {INTO} run")
    cli("export --ckpt_path run --format potts --output params.dat")
    params = io.load_params("params.dat", PROTEIN, **CPU)
    rows = codes(21, len(params["bias"]))
    wanted = rbmlab.Model.load("run").free_energy(spelled(rows, PROTEIN))
    assert_allclose(statmech.compute_energy(torch.eye(21)[rows], params), wanted, atol=1e-3)


@pytest.mark.parametrize(
    ("name", "lines", "cause"),
    [
        ("a.coo", ["0 1 0.5"], "# vartype=SPIN"),
        ("a.coo", ["# vartype=INTEGER", "0 1 0.5"], "SPIN or BINARY"),
        ("a.coo", ["# vartype=SPIN"], "no visible variable"),
        ("a.coo", ["# vartype=SPIN", "0 1 0,5"], "0,5"),
        ("a.coo", ["# vartype=SPIN", "0 1"], "fewer"),
        ("a.coo", ["# vartype=SPIN", "0 1 2 3"], "more"),
        ("a.coo", ["# vartype=SPIN", "0 -1 2"], "from 0"),
        ("a.coo", ["# vartype=SPIN", "0 1 nan"], "NaN"),
        ("a.json", ['{"type": 1}'], "to_serializable"),
        ("a.dat", ["J 0 1 A C 1"], "cut short"),
        ("a.dat", ["h 0 A 1", "h 0 C 1", "J 0 1 A C"], "neither"),
        ("a.dat", ["h 0 A 1", "h 0 C 1", "h 0 A 2"], "twice"),
        ("a.dat", ["h 0 A 1", "h 900000000 C 1"], "memory"),
        ("a.h5", ["text"], "no model of rbms"),
    ],
)
def test_bad_files_are_refused(refused, name, lines, cause):
    write(name, *lines)
    message = refused(f"import {name} --output model.ckpt")
    assert cause in message and name in message and not Path("model.ckpt").exists()


def test_what_a_format_cannot_hold_is_refused(cli, refused, monkeypatch):
    write("a.coo", "# vartype=SPIN", "0 1 0.5")
    imported(cli, "a.coo")
    export = "export --ckpt_path model.ckpt --output"
    assert "use the format ising" in refused(f"{export} out --format rbms")
    assert "needs a Potts model" in refused(f"{export} out --format potts")
    assert "overwrite" in refused(f"{export} model.ckpt --format ising")
    assert "overwrite" in refused("import a.coo --output model.ckpt")
    assert "Potts model" in refused("import a.coo --output other.ckpt --alphabet rna")
    monkeypatch.setitem(sys.modules, "h5py", None)
    write("a.h5", "")
    assert "pip install h5py" in refused("import a.h5 --output other.ckpt")
    assert not Path("out").exists()
