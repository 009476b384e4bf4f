"""Mutations and contacts in the wild type's own numbering."""

import shutil

import numpy as np
import pandas as pd
import pytest

import rbmlab
from rbmlab import RbmlabError
from rbmlab.data.prepare import prepare
from rbmlab.estimators import SequenceModel
from rbmlab.io.alignments import read_alignment
from rbmlab.modalities.sequences.module import Sequences
from tests.helpers import INTO, as_written, family, run_cli, write

WILD = "hpVKDAEWQLGCRVYIeFMDNSGTWHYPCkh"
"""From residue 24 on: V26 is site 1, I39 is site 14, and F41 is site 15."""
ALIGNED = "".join(filter(str.isupper, WILD))


@pytest.fixture(scope="module", params=["potts", "protein --model.hidden_sizes [5]"])
def trained(request, tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("wild"), np.random.default_rng(0)
    rows = np.where(rng.random((400, 26)) < 0.3, rng.choice([*"AGSL-"], (400, 26)), [*ALIGNED])
    others = (f">s{n}\n..{''.join(row[:14])}.{''.join(row[14:])}.." for n, row in enumerate(rows))
    write(folder / "family.a2m", f">WILD/24-54\n{WILD}", *others)
    flags = f"--data.path {folder / 'family.a2m'} --model.epochs 20 {INTO} {folder / 'run'}"
    assert not run_cli(f"fit --config sequences/{request.param} {flags}")
    return folder / "run"


@pytest.fixture
def model(trained):
    return rbmlab.load(shutil.copytree(trained, "run"))


def names_at(table):
    return table[table.to == "H"].set_index("position").mutant[[1, 14, 15]].tolist()


def test_outputs_have_both_numberings(model, cli):
    cli("mutations --ckpt_path run --output effects.csv")
    assert names_at(pd.read_csv("effects.csv")) == ["V26H", "I39H", "F41H"]
    cli("contacts --ckpt_path run --output contacts.csv")
    pair = pd.read_csv("contacts.csv").query("i == 14 and j == 15")
    assert pair[["residue_i", "residue_j"]].values.tolist() == [[39, 41]]


@pytest.mark.parametrize(
    ("name", "sequence", "names"),
    [
        ("same", WILD.upper(), ["V26H", "I39H", "F41H"]),
        ("sites", ALIGNED, ["V26H", "I39H", "F41H"]),
        ("moved/101-131", WILD.upper(), ["V103H", "I116H", "F118H"]),
        ("whole", "MSIQ" + WILD.upper() + "LL*", ["V7H", "I20H", "F22H"]),
        (
            "variant",
            "MS" + WILD.upper().replace("DAE", "DGE").replace("IEF", "IEKKF"),
            ["V5H", "I18H", "F22H"],
        ),
        ("shifted", "S" + ALIGNED[:-1], ["V2H", "I15H", "F16H"]),
        ("other/5-32", "aa" + ALIGNED.replace("K", "R"), ["V7H", "I20H", "F21H"]),
    ],
)
def test_a_wild_type_may_be_plain(name, sequence, names, model):
    write("wild.fasta", f">{name}", sequence)
    assert names_at(model.mutations("wild.fasta")) == names


def test_a_wild_type_that_cannot_be_placed_or_numbered(model):
    with pytest.raises(RbmlabError, match="too unlike the family"):
        model.mutations("P" * 40)
    write("stripped.fasta", ">x/3-40", ALIGNED.replace("K", "R"))
    with pytest.warns(UserWarning, match="stands for 38 residues"):
        assert model.mutations("stripped.fasta").mutant.isna().all()
    gapped = model.mutations("-" + ALIGNED[1:])
    assert gapped.mutant.isna().eq(gapped.position == 1).all() and "K1A" in {*gapped.mutant}


def test_a_scan_keeps_its_rows_and_gains_its_scores(model, cli):
    cells = ["V26A", "V26A:F41G", "H24A", "E40A:V26A", "V26V", "V26*", "WT", "f41g", "A99C"]
    write("scan.csv", "id,mutant,fitness", *(f"0{n},{m},{n}.50" for n, m in enumerate(cells)))
    cli("mutations --ckpt_path run --mutants scan.csv --output effects.csv")
    assert as_written("effects.csv").iloc[:, :3].equals(as_written("scan.csv"))
    changed = ["A" + ALIGNED[1:], "A" + ALIGNED[1:].replace("F", "G"), ALIGNED.replace("F", "G")]
    one, both, other = model.score_samples(changed) - model.score_samples(ALIGNED)
    found, none = pd.read_csv("effects.csv"), np.nan
    wanted = [one, both, none, none, 0, none, 0, other, none]
    assert found.effect.tolist() == pytest.approx(wanted, abs=1e-4, nan_ok=True)
    assert found.independent[1] == pytest.approx(found.independent[[0, 7]].sum(), abs=1e-5)
    assert found.independent[0] == pytest.approx(np.log(0.06 / 0.7), abs=0.5)
    assert model.mutations(mutants=["V26A"]).effect[0] == pytest.approx(one, abs=1e-4)


@pytest.mark.parametrize(("separator", "mark"), [",.", ";,"])
def test_measurements_are_set_beside_the_scores(separator, mark, model, cli):
    effects = model.mutations(mutants=["V26A", "F41G", "I39W", "V26V"])
    cells = (f"{m}{separator}{-effect:.5f}".replace(".", mark) for m, effect, _ in effects.values)
    write("scan.csv", f"mutant{separator}cost", *cells)
    assert "with 'cost' is -1.000" in cli("mutations --ckpt_path run --mutants scan.csv")


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["mutant", "A26G"], "whose residue 26 is V"),
        (["mutant", "A24G"], "whose residue 24 is H"),
        (["mutant", "V26A:V26G"], "one residue twice"),
        (["mutant", "p.Val26Ala"], "is no mutant"),
        (["variant,x", "V26A,1"], "needs a column `mutant`"),
        (["mutant,effect", "V26A,1"], "Rename it"),
    ],
)
def test_mistakes_in_a_scan(lines, message, model, refused):
    write("scan.csv", *lines)
    assert message in refused("mutations --ckpt_path run --mutants scan.csv")


def test_given_takes_a_residue_with_its_letter(model, cli, refused):
    cli("sample --ckpt_path run --count 5 --given F41=AG --given 1=L --output new.fasta")
    assert {own[0] + own[14:16] for own in read_alignment("new.fasta").inputs} == {"LAG"}
    for given, message in [("A41=G", "is F"), ("E40=G", "outside"), ("I39=AA", "one by one")]:
        assert message in refused(f"sample --ckpt_path run --given {given}")


def test_stockholm_numbers_its_first_sequence_across_insertions():
    write("x.sto", "# STOCKHOLM 1.0", "a/10-14 ACD.EF", "b A-.GEW", "#=GC RF xx..xx", "//")
    model = SequenceModel(2, epochs=0, alphabet="protein").fit("x.sto")
    assert {*model.mutations().query("to == 'Y'").mutant} == {"A10Y", "C11Y", "E13Y", "F14Y"}


def test_a_private_family_keeps_no_sequence():
    model = SequenceModel(2, epochs=0, config={"data.public": False}).fit([ALIGNED, ALIGNED[::-1]])
    assert ALIGNED not in str(model.model_.schema.state())
    with pytest.raises(RbmlabError, match="keeps no wild type"):
        model.mutations()


def test_the_wild_types_relatives_are_never_held_out():
    for count in range(60, 70):
        family(count, path="family.fasta")
        data = Sequences(path="family.fasta", test_fraction=0.5, validation=0.5)
        assert 0 in prepare(data, count).split.train
