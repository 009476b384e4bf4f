"""Record the digests by which the release ab3c6f5 knew its sources, for `test_sources.py`.

It was run once, with that release installed:

    python record_sources.py FOLDER

A run finds its held-out rows only if its source still gives the same digest.
"""

import json
import os
import shlex
import sys
from pathlib import Path

import datasets
import numpy as np
import openpyxl
import pandas as pd
import torch
from PIL import Image

LONG = 110_000
"""More rows than a stream's sample has."""
TABLE, TEXT, FAMILY = "table/classifier --data.label kind", "text/topics", "sequences/protein"
STREAMED = ["excel.csv", "t.tsv.gz", "t.jsonl", "t.parquet", "parts", "saved"]
WHOLE = ["merged.xlsx", "formulas.xlsx", "t.arff", "spark", "codes.parquet", "chosen", "hash.csv"]
SOURCES = {
    **dict.fromkeys(STREAMED, f"{TABLE} --data.stream true"),
    "utf16.csv": f"{TABLE} --data.stream true --data.encoding utf-16",
    "t.npy": "table/classifier --data.label -1 --data.stream true",
    "t.txt": f"{TEXT} --data.stream true",
    **dict.fromkeys(WHOLE, TABLE),
    **dict.fromkeys(["linked", "splits"], "table/classifier"),
    **dict.fromkeys(["comments.fasta", "twice.sto"], FAMILY),
}


def table(rows):
    n = np.arange(rows)
    words = np.array(["São Paulo", 'the "Cape"', "two\nlines", "a;b"])
    columns = {"x": n * 7 % 1009 / 4, "y": n * n % 89, "place": words[n * 3 % 11 % 4]}
    return pd.DataFrame(columns | {"kind": np.where(n * 7 % 1009 > 400, "high", "low")})


def write_long(rows):
    text = rows.to_csv(index=False, sep=";", decimal=",", lineterminator="\r\n")
    Path("excel.csv").write_bytes(f"Survey\r\n\r\n{text}\r\n".encode("utf-8-sig"))
    pd.concat([rows] * 2).to_csv("t.tsv.gz", index=False, sep="\t")
    rows.to_csv("utf16.csv", index=False, encoding="utf-16", lineterminator="\r\n")
    rows.to_json("t.jsonl", orient="records", lines=True)
    rows.assign(y=pd.Categorical(rows.y % 5)).to_parquet("t.parquet", row_group_size=9000)
    rows.to_parquet("parts", partition_cols=["kind"], basename_template="{i}.parquet")
    datasets.Dataset.from_pandas(rows).save_to_disk("saved")
    np.save("t.npy", np.c_[rows.x, rows.y, rows.kind == "low"])
    Path("t.txt").write_text("".join(f"word{y} item{y % 7}\n" * (y > 0) or "\n" for y in rows.y))


def write_short(rows):
    """Each has something that the release passed over or misread."""
    for name in ("merged.xlsx", "formulas.xlsx"):
        rows.to_excel(name, index=False)
        book = openpyxl.load_workbook(name)
        book.active["B9"] = "=A9*2" if name == "formulas.xlsx" else 3.0
        book.active.merge_cells("C2:C5") if name == "merged.xlsx" else None
        book.save(name)
    head = "@relation r\n@attribute x real\n@attribute y {0,1,2,9}\n@attribute day date dd/MM/yyyy"
    lines = (f"{x},{y % 3},0{y % 9 + 1}/02/2020,{kind}" for x, y, _, kind in rows.to_numpy())
    Path("t.arff").write_text("\n".join([head, "@attribute kind {low,high}\n@data", *lines]))
    Path("spark/_temporary").mkdir(parents=True)
    for name in ("a.parquet", "b", "_temporary/a.parquet"):
        rows.to_parquet(f"spark/{name}")
    rows.assign(y=pd.Categorical(rows.y % 5)).to_parquet("codes.parquet")
    chosen = datasets.Dataset.from_pandas(rows).with_format("numpy", columns=["x", "kind"])
    chosen.save_to_disk("chosen")
    Path("hash.csv").write_text("# " + rows.assign(place=1, kind=rows.y % 2).to_csv(index=False))
    for folder in [
        "linked/a",
        "linked/b",
        "elsewhere",
        "splits/train/a",
        "splits/train/b",
        "splits/test/a",
    ]:
        Path(folder).mkdir(parents=True)
        for n in range(12):
            Image.new("L", (3, 3), 9 * n + len(folder)).save(f"{folder}/{n}.png")
    Path("linked/c").symlink_to("../elsewhere")
    family = ["".join("ADEKLRSV"[n * (at + 1) % 67 % 8] for at in range(12)) for n in range(60)]
    names = ["ss_pred_homolog", *(f"s{n}" for n in range(59))]
    records = (f">{name}\n;comment\n{text}\n" for name, text in zip(names, family, strict=True))
    Path("comments.fasta").write_text("".join(records))
    lines = "".join(f"s{n % 30} {text}\n" for n, text in enumerate(family))
    Path("twice.sto").write_text(f"# STOCKHOLM 1.0\n{lines}//\n")


if __name__ == "__main__":
    from rbmlab.cli.main import main

    Path(sys.argv[1]).mkdir()
    os.chdir(sys.argv[1])
    write_long(table(LONG))
    write_short(table(60))
    digests = {}
    for name, flags in SOURCES.items():
        quick = "--model.hidden_sizes [3] --trainer.max_steps 2 --model.likelihood false"
        run = f"runs/{name}"
        line = f"fit --config {flags} {quick} --data.path {name} --trainer.default_root_dir {run}"
        main(shlex.split(line))
        main(["test", "--ckpt_path", run])
        digests[name] = torch.load(f"{run}/model.ckpt")["schema"]["fingerprint"]
    Path("sources.json").write_text(json.dumps(digests, indent=2) + "\n")
