"""Input past a limit gets a message, and takes little memory to get there."""

import gzip
import re
import resource
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import psutil
import pytest

import rbmlab
from rbmlab import RbmlabError, limits
from tests.helpers import GENERATIVE, INTO, finish, output, rows_of, run_cli, start, write

DOCS = Path(__file__).absolute().parents[1] / "docs/data.md"
TABLE, TEXT = "fit --config table/rbm --data.path", "fit --config text/topics --data.path"
FAMILY, STREAM = "fit --config sequences/protein --data.path", "--data.stream true"
ROOM = 10**9


def packed(name, start, repeated, megabytes=2048):
    member = gzip.compress(repeated * (2**24 // len(repeated)))
    Path(name).write_bytes(gzip.compress(start) + member * (megabytes // 16))


def far_cell(name):
    book = openpyxl.Workbook()
    for row in (["a", "b"], [1, 2], [3, 4]):
        book.active.append(row)
    book.active["XFD1048576"] = 1
    book.save(name)


def repeated_text(name):
    texts = pd.Categorical.from_codes(np.zeros(60_000, int), ["x" * 10**6])
    pd.DataFrame({"text": texts}).to_parquet(name, store_schema=False)


def family(name, sites, count=3):
    rows = np.random.default_rng(0).choice([*"ACDEFGHIKLMNPQRSTVWY"], (count, sites))
    write(name, *(f">s{n}\n{''.join(row)}" for n, row in enumerate(rows)))


HUGE = 2 * 10**9
CASES = {
    f"{TABLE} line.csv.gz": (packed, b"a,b\n1,", b"x", "Reading it needs"),
    f"{TABLE} line.csv.gz {STREAM}": (packed, b"a,b\n1,", b"x", "over 128 MiB"),
    f"{TABLE} quote.csv.gz {STREAM}": (packed, b'a,b\n1,"x\n', b"1,2\n", "quotes are closed"),
    f"{TABLE} line.jsonl.gz {STREAM}": (packed, b'{"a":"', b"x", "over 128 MiB"),
    f"{TEXT} line.txt.gz {STREAM}": (packed, b"", b"x", "over 128 MiB"),
    f"{TABLE} rows.csv.gz": (packed, b"a,b\n", b"1,2\n", 96, "data.stream true"),
    f"{TABLE} rows.json.gz": (packed, b"[", b'{"a":1},', "Reading it needs"),
    f"{FAMILY} t.fasta.gz": (packed, b">a\n", b"A" * 60 + b"\n", "Reading it needs"),
    f"{TABLE} columns.csv": (write, "1," * 10**6 + "1", "1,000,001 columns"),
    f"{TABLE} empty.csv": (write, "a," * 999 + "a", "\n" * 10**6, "1," * 999 + "1", "empty lines"),
    f"{TABLE} lists.jsonl": (write, '{"a":' + "[" * 100 + "]" * 100 + "}", "100 levels"),
    f"{TABLE} objects.json": (write, '{"a":' * 10**5 + "1" + "}" * 10**5, "100 levels"),
    f"{TABLE} keys.jsonl": (write, *(f'{{"k{n}":1}}' for n in range(20_000)), "same fields"),
    f"{TABLE} far.xlsx": (far_cell, "row 1048576 or column XFD"),
    f"{TABLE} repeats.parquet": (repeated_text, "One batch of its rows needs"),
    f"{TABLE} wide.svm": (write, f"0 1:1 {HUGE}:1", f"{HUGE:,} features"),
    f"{TABLE} wide_enough.svm": (write, "0 1:1 9000000:1", "would need"),
    f"{TEXT} docword.a.txt": (write, str(HUGE), "2", "1", "1 1 1", f"{HUGE:,} rows"),
    f"{TEXT} docword.b.txt": (write, "2", str(HUGE), "1", "1 1 1", f"{HUGE:,} features"),
    f"{FAMILY} sites.fasta": (family, 50_001, "50,001 sites"),
    f"{FAMILY} long.fasta": (family, 5000, 300, "Training 105,200 units"),
}


def _under_a_cap(line):
    resource.setrlimit(resource.RLIMIT_DATA, (psutil.Process().memory_info().data + ROOM, -1))
    raise SystemExit(run_cli(line))


@pytest.mark.slow
@pytest.mark.parametrize("line", CASES)
def test_a_file_past_a_limit_is_refused_under_a_cap(line):
    make, *arguments, message = CASES[line]
    make(line.split()[4], *arguments)
    assert finish(start(_under_a_cap, line)) == [1]
    assert message in output() and "Traceback" not in output()


def test_what_is_at_a_limit_is_read(monkeypatch, small_chunks):
    write("t.jsonl", '{"a":' + "[" * 99 + "1" + "]" * 99 + "}")
    assert rows_of("t.jsonl").a_0.tolist() == [1]
    monkeypatch.setattr(limits, "LINE", 20_000)
    for streamed in (False, True):
        write("t.csv", "a,b", *["1,2"] * 700, "1," + "x" * 19_998, "3,4")
        assert len(rows_of("t.csv", streamed)) == 702
        write("t.csv", "a,b", *["1,2"] * 700, "1," + "x" * 19_999, "3,4")
        with pytest.raises(RbmlabError, match="A line or a record goes on"):
            rows_of("t.csv", streamed)


def test_settings_past_a_limit_are_refused(cli, refused, people):
    fit = f"{GENERATIVE} --data.path people.csv"
    for key in ("sampler.chains", "sampler.steps", "ais_chains", "ais_steps"):
        assert "can be at most" in refused(f"{fit} --model.{key} {HUGE}")
    wide = "--model.sampler.turns 1 --model.sampler.chains 1000000 --model.hidden_sizes [100000]"
    assert "fewer chains" in refused(f"{fit} {wide}")
    cli(f"{fit} {INTO} run")
    for line in (
        "sample --steps",
        "sample --length",
        "impute --input people.csv --output o.csv --steps",
    ):
        assert "can be at most" in refused(f"{line} {HUGE} --ckpt_path run")
    assert "Ask for fewer" in refused(f"sample --ckpt_path run --count {HUGE * 1000}")
    for key in ("chains", "steps"):
        with pytest.raises(RbmlabError, match=f"{key} can be at most"):
            rbmlab.Model.load("run").log_likelihood(people, **{key: HUGE})


def test_the_manual_states_each_limit():
    table = DOCS.read_text(encoding="utf-8").partition("## Limits")[2]
    stated = {int(number.replace(",", "")) for number in re.findall(r"\d[\d,]*\d", table)}
    fixed = {name: value for name, value in vars(limits).items() if type(value) is int}
    assert {*(fixed | {"LINE": limits.LINE // 2**20} | limits.SETTINGS).values()} <= stated
