"""Alignments as the field's programs write them."""

import gzip
from pathlib import Path

import pandas as pd
import pytest
from Bio.Seq import Seq
from Bio.SeqRecord import SeqRecord

from rbmlab import RbmlabError, RbmlabWarning
from rbmlab.io.alignments import read_alignment
from rbmlab.io.writers import write_table
from rbmlab.modalities.sequences.encoder import AlignmentEncoder, letters_of

WANTED = ["ACDE-F", "A-DEKF", "WCDEK-"]
STOCKHOLM = "# STOCKHOLM 1.0\n#=GF ID test\n{}\n//\n"
FILES = {
    "plain.fasta": ">a\nACDE-F\n>b\nA-DEKF\n>c\nWCDEK-\n",
    "wrapped.fa": "\n>a first\nACD\nE-F\n\n>>b\nA-D EKF \n>c\tthird\nWC\nDEK-",
    "windows.txt": "\ufeff>a\r\nACDE-F\r\n>b\r\nA-DEKF\r\n>c\r\nWCDEK-\r\n",
    "lower.fasta": ">a\nacde-f\n>b\na-dekf\n>c\nwcdek-\n",
    "lower.a2m": ">a\nacde-f\n>b\na-dekf\n>c\nwcdek-\n",
    "masked.fasta": ">a\nacde-f\n>b\nA-DEkF\n>c\nWCDEK-\n",
    "dots.fasta": ">a\nACDE.F\n>b\nA.DEKF\n>c\nWCDEK.\n",
    "stops.faa": ">a\nACDE-F*\n>b\nA-DEKF*\n>c\nWCDEK-\n",
    "stop_for_a_gap.faa": ">a\nACDE-F\n>b\nA-DEKF\n>c\nWCDEK*\n",
    "pearson.fasta": ";notes\n>a\n;of a cell\nACDE-F\n>b\n;of a cell\nA-DEKF\n>c\n;\nWCDEK-\n",
    "table.csv": "name,sequence,score\na,ACDE-F,1\nb,A-DEKF,2\nc,WCDEK-,3\n",
    "annotated.sto": STOCKHOLM.format("#=GF CC\n#=GS a DE\na ACDE.F\nb A.DEKF\nc WCDEK.\n#=GC SS"),
    "hmmer.a2m": ">a\n.AC..DE-F\n>b\nmA-gkDEKF\n>c\n.WCg.DEK-\n",
    "pfam.fasta": ">a\n.AC...DE-F\n>b\nmA-gk.DEKF\n>c\n.WCg..DEK-\n",
    "colab.a3m": "#6\t1\n>ss_pred\nCCHHHC\n>a\nACDE-F\n>b\nmA-gkDEKF\n>c\nWCgDEK-\n\0",
    "even.a3m": ">a\nACDEg-F\n>b\nmA-DEKF\n>c\nWCgDEK-\n",
    "misnamed.fasta": ">a\nACDE-F\n>b\nmA-gkDEKF\n>c\nWCgDEK-\n",
    "seed.sto": STOCKHOLM.format("a ACDE.F\nb\tA.DEKF\nc   WCDEK."),
    "full.sto": STOCKHOLM.format("a .AC..DE-F\nb mA-gkDEKF\nc .WCg.DEK-"),
    "tight.stk": STOCKHOLM.format(
        "a ACD\nb A-D\nc WCD\n#=GC RF xxx\na E-F\nb EKF\nc EK-\n#=GC RF xxx"
    ),
    "blocks.stk": STOCKHOLM.format(
        "a AC-\nb A-G\nc wc-\n#=GC RF xx.\n\na DE-F\nb DEKF\nc DEK-\n#=GC RF xxxx"
    ),
}


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("sites", [None, 6])
def test_every_way_of_writing_gives_the_same_sequences(name, sites):
    Path(name).write_bytes(FILES[name].encode())
    Path(f"{name}.gz").write_bytes(gzip.compress(FILES[name].encode()))
    for path in (name, f"{name}.gz"):
        found = read_alignment(path, sites=sites)
        assert found.inputs == WANTED and found.source.names == ["a", "b", "c"]


def test_a_lone_sequence_is_read_so_as_to_fit_the_model():
    assert read_alignment(["ACde.F"], sites=6).inputs == WANTED[:1]
    assert read_alignment(["ACggDE-F"], sites=6).inputs == WANTED[:1]
    assert read_alignment(["ACgg"], sites=4).inputs == ["ACGG"]


def test_an_insertion_in_a3m_is_no_site_even_where_it_would_fit():
    Path("short.a3m").write_text(">a\nACgD")
    with pytest.raises(RbmlabError, match="has 3 sites, but the model has 4"):
        read_alignment("short.a3m", sites=4)


def test_only_hh_suites_own_records_are_passed_over():
    Path("t.a3m").write_text(">ss_pred PSIPRED\nCCH\n>ss_pred_homolog\nACD\n>ss_conf\n987\n")
    assert read_alignment("t.a3m").source.names == ["ss_pred_homolog"]


@pytest.mark.parametrize("suffix", ["csv", "tsv", "txt", "parquet", "jsonl"])
def test_sequences_that_were_written_as_a_table_read_back(suffix):
    sequences = [*WANTED, "--DEKF", "-A1EKF", "------"]
    write_table(pd.DataFrame({"sequence": sequences}), Path(f"t.{suffix}"))
    assert read_alignment(f"t.{suffix}").inputs == sequences


def test_records_and_dictionaries_keep_their_names():
    for given in ([SeqRecord(Seq("AC-"), "x")], SeqRecord(Seq("AC-"), "x"), {"x": "AC-"}):
        found = read_alignment(given)
        assert (found.inputs, found.source.names) == (["AC-"], ["x"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (">a\nACD\n>b\nAC\n>c\nACD\n>d\nA", "'b' has 2 sites, but 'a' has 3, and 1 more differs"),
        (">a\nAC\n>b\nACD\n>c\nACD", "'a' has 2 sites, but 'b' has 3"),
        (">a\nACD\n>b\nAgCD\n>c\nAgC\n>d\nACgD", "'c' has 2 sites"),
        (">a\nACD\n>b\n", "'b' has 0 sites"),
        (">a\n>b\n", "'a' has 0 sites"),
        (STOCKHOLM.format("a ACD\nb AC\nc ACD"), "'b' has 2 sites"),
        (STOCKHOLM.format("a ACD") * 2, "several alignments"),
        (STOCKHOLM.format("a AC\nb AD\na CC\nb CD"), "Two sequences are named 'a'"),
        (STOCKHOLM.format("lonely"), "not valid Stockholm"),
        (STOCKHOLM.format(""), "no sequences"),
        ("a,b\n1,2", "no sequences"),
        ("", "no sequences"),
    ],
)
def test_what_is_no_alignment_is_refused(text, message):
    Path("bad.fasta").write_text(text)
    with pytest.raises(RbmlabError, match=message):
        read_alignment("bad.fasta")


def test_unknown_letters_are_missing_cells_unless_they_are_many():
    sites = AlignmentEncoder.fit(["ACDEFGHIKX"], "protein")
    with pytest.warns(RbmlabWarning, match="2 letters are outside the alphabet.*'X', 'B'"):
        rows = sites.by_site(sites.encode(["ACDEFGHIKX", "BCDEFGHIKL"])["sites"])
    assert rows.isnan().all(-1).nonzero().tolist() == [[0, 9], [1, 0]] and rows.nansum() == 18
    for alphabet, sequence in ("HP", "HPPH----"), ("rna", "MKVLWEF"):
        with pytest.raises(RbmlabError, match="lacks"):
            AlignmentEncoder.fit([sequence], alphabet).codes([sequence])


def test_alphabets():
    found = [AlignmentEncoder.fit([own], None).letters for own in ("ACGU-N", "ACGTT-", "MKVLAA")]
    assert found == ["ACGU-", "ACGT-", "ACDEFGHIKLMNPQRSTVWY-"]
    rna = AlignmentEncoder.fit(["ACGT"], "RNA")
    assert (rna.codes(["ACGT"]) == rna.codes(["ACGU"])).all()
    with pytest.raises(RbmlabError, match="look like DNA"):
        AlignmentEncoder.fit(["ACGT"], "protein")
    for wrong in ("proteins", "AAB", "A", "A B", "ÄB"):
        with pytest.raises(RbmlabError, match="alphabet must be"):
            letters_of(wrong)
