"""The commands on sources that are read in chunks."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytorch_lightning import Callback, Trainer

import rbmlab
from rbmlab.modalities.table.module import Table
from tests.data.streams.test_reading import save
from tests.helpers import (
    INTO,
    SOUND,
    assert_same_weights,
    documents,
    in_small_chunks,
    many_rows,
    metrics,
    write,
)

FIT = (
    "fit --config table/classifier --data.label group --model.hidden_sizes [8,6] --model.epochs 2 "
    f"--finetune.epochs 8 --finetune.pieces 0 --data.batch_size 30 --data.stream true {INTO} run"
)


@pytest.mark.parametrize(
    "flags",
    [
        "",
        "--data.weight x --finetune.class_weight balanced --model.sampler persistent",
        "--model.machine dbm",
        "--data.path few.csv --finetune.self_training 0.5",
    ],
)
def test_a_sorted_file_is_learnt_tested_and_reported(flags, small_chunks, cli):
    frame = many_rows()
    save(frame, "t.csv"), frame.sample(frac=1).to_parquet("test.parquet")
    frame.assign(group=frame.group.where(frame.index % 5 == 0)).to_csv("few.csv", index=False)
    assert "streamed training rows" in cli(f"{FIT} --data.path t.csv {flags}")
    assert "rows held out of" in cli("test --ckpt_path run")
    tested = cli("test --ckpt_path run --data.test_path test.parquet")
    assert "of 200 rows from test.parquet, a sample of its 1,500." in tested
    assert metrics("run")["test/accuracy"] > 0.85
    if not flags:
        cli("report run")
        assert "could not be read" not in Path("run/report.html").read_text()


def test_too_many_validation_rows_are_put_down_to_the_sample(small_chunks, refused):
    save(many_rows(), "t.csv")
    message = refused(f"{FIT} --data.path t.csv --data.validation 1000")
    assert "asks for 1,000 rows" in message and "takes them from its sample of 20" in message


def test_topics_of_a_stream_number_documents_as_the_source_does(small_chunks, cli):
    texts, kinds = documents(900)
    save(pd.DataFrame({"body": texts, "kind": kinds}).sort_values("kind"), "t.jsonl")
    texts = pd.read_json("t.jsonl", lines=True).body
    line = "--data.path t.jsonl --data.label kind --data.stream true --model.hidden_sizes [6]"
    cli(f"fit --config text/topics {line} --model.epochs 5 {INTO} run")
    cli("test --ckpt_path run")
    assert metrics("run")["test/accuracy"] > 0.9
    title, snippet = cli("retrieve moon --ckpt_path run --count 1").splitlines()
    assert texts[int(title.split()[2]) - 1] == snippet.strip() and title.endswith("space")
    cli("topics --ckpt_path run --output topics.csv"), cli("report run")
    topics = pd.read_csv("topics.csv").dropna()
    assert len(topics) > 2 and topics.example.tolist() == texts[topics.document - 1].tolist()


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("t.csv", b"Lima", b"Lima,extra", "t.csv: Line 1302 has 6 cells"),
        ("t.csv", b"Lima", b'"Lima', "t.csv: The row at line 1302 has a stray double quote"),
        ("t.csv", b"Lima", b"Lim\xe1", "Line 1302 of t.csv is not utf-8"),
        ("t.csv", b"Lima", b"Lim\0", "t.csv: Line 1302 has a NUL byte"),
        ("t.csv", b"777.5", b"oops", "t.csv: 'oops' at line 1302, column 'y' is not"),
        ("t.jsonl", b"777.5", b'"oops"', "t.jsonl: 'oops' at line 1301, column 'y' is not"),
        ("t.jsonl", b"777.5", b"", "t.jsonl: Line 1301 is not JSON"),
    ],
)
def test_a_bad_line_is_named_and_harms_nothing(name, old, new, message, small_chunks, cli, refused):
    frame = many_rows()
    frame.loc[1300, ["y", "city"]] = 777.5, "Lima"
    save(frame, name)
    cli(f"{FIT} --data.path {name} --trainer.max_steps 2")
    lines, before = Path(name).read_bytes().split(b"\n"), Path("run/last.ckpt").read_bytes()
    Path(name).write_bytes(b"\n".join(x.replace(old, new) if b"777.5" in x else x for x in lines))
    Path("out.csv").write_text("earlier")
    assert message in refused(f"{FIT}2 --data.path {name}")
    assert message in refused(f"predict --ckpt_path run --input {name} --output out.csv")
    again = refused("fit --ckpt_path run/last.ckpt")
    assert message.replace(name, "").strip(": ")[:9] in again or "has changed" in again
    assert Path("run/last.ckpt").read_bytes() == before and Path("out.csv").read_text() == "earlier"
    assert not Path("run2").exists()


@pytest.mark.parametrize("rows", [[1300], range(1300, 1500)])
def test_a_bad_row_of_a_part_or_an_array_is_named(rows, small_chunks, refused):
    frame = many_rows()
    frame.loc[rows, "y"] = np.inf
    frame.to_parquet("folder", partition_cols=["group"], basename_template="part-{i}.parquet")
    message = refused(f"{FIT} --data.path folder")
    assert "folder/group=c/part-0.parquet" in message and "'inf' at row 3" in message
    values = frame[["x", "y"]].assign(label=frame.index % 2)
    np.save("t.npy", values)
    assert "t.npy: inf at row 1,301, column 2" in refused(
        f"{FIT} --data.path t.npy --data.label -1"
    )
    np.save("t.npy", values.replace(np.inf, -9).assign(y=lambda own: own.y + 5))
    message = refused(f"{FIT} --data.path t.npy --data.label -1 --data.weight 1")
    assert "The weight '-4' at row 1,3" in message


def test_a_change_outside_the_sample_is_seen(small_chunks, cli, refused):
    save(frame := many_rows(), "t.parquet")
    cli(f"{FIT} --data.path t.parquet --trainer.max_steps 2")
    unseen = np.setdiff1d(
        range(1500),
        Table(
            path="t.parquet", label="group", stream=True
        ).splits.dataset.loaded.stream.sample.places,
    )
    frame.loc[unseen[900], "y"] += 1
    save(frame, "t.parquet")
    assert "training data has changed" in refused("fit --ckpt_path run/last.ckpt")


def test_what_cannot_be_streamed_is_refused(people, refused):
    people.to_excel("t.xlsx")
    assert "data.stream takes Parquet" in refused(f"{FIT} --data.path t.xlsx")
    assert "cannot go with data.stream" in refused(
        f"{FIT} --data.path people.csv --data.per_class 2"
    )
    write("empty.jsonl", "")
    assert "empty.jsonl: The data has no rows" in refused(f"{FIT} --data.path empty.jsonl")


def test_a_sweep_and_ones_own_trainer_use_all_rows(small_chunks, cli):
    save(many_rows(), "t.csv")
    line = f"{FIT.replace('fit', 'sweep', 1)} --data.path t.csv --finetune.epochs 1"
    cli(line, "--sweep.space.finetune.lr", "[0.01,0.03]")
    assert len(pd.read_csv("run/trials.csv")) == 2
    seen = []

    class Looks(Callback):
        def on_train_batch_end(self, trainer, module, outputs, batch, *_):
            seen.extend(batch[0][:, 0].tolist())

    data = Table(
        path="t.csv", label="group", ignore="z", stream=True, validation=0, test_fraction=0
    )
    trainer = Trainer(callbacks=Looks(), logger=False, enable_checkpointing=False, max_epochs=1)
    trainer.fit(rbmlab.Pretraining([4], 1), data)
    assert len(seen) == len({*seen}) == 1500


@pytest.mark.parametrize("name", ["t.csv", "excel.csv", "t.jsonl", "t.parquet", "folder", "saved"])
def test_a_long_file_gets_the_results_of_a_short_one(name, monkeypatch, cli):
    frame = many_rows(600)
    save(frame, "t.csv"), save(frame, name)
    cli(f"{FIT} {SOUND} --data.path t.csv --data.stream false --trainer.max_steps 20")
    files = f"--ckpt_path run --input {name} --output"
    for folder in ("whole", "parts"):
        said = cli(f"predict {files} {folder}/p.csv --keep [x,city]")
        assert "Wrote 600 rows" in said and said.count("86 missing cells were filled") == 1
        cli(f"predict {files} {folder}/p.parquet --keep [z]")
        cli(f"score {files} {folder}/s.npy")
        assert "Filled 86 cells" in cli(f"impute {files} {folder}/i.jsonl --steps 20")
        in_small_chunks(monkeypatch.setattr)
    for read, own in (pd.read_csv, "p.csv"), (pd.read_parquet, "p.parquet"):
        pd.testing.assert_frame_equal(read(f"parts/{own}"), read(f"whole/{own}"), atol=1e-5)
    scores, is_whole = [np.load(f"{own}/s.npy") for own in ("whole", "parts")], frame.z.notna()
    np.testing.assert_allclose(*(own[is_whole] for own in scores), atol=1e-4)
    filled = [pd.read_json(f"{own}/i.jsonl", lines=True) for own in ("whole", "parts")]
    pd.testing.assert_frame_equal(*(own[is_whole] for own in filled))
    assert filled[1].z.notna().all()


def test_fields_that_only_later_rows_have(small_chunks, cli):
    save(frame := many_rows(600), "t.csv")
    cli(f"{FIT} {SOUND} --data.path t.csv --trainer.max_steps 2")
    rows = json.loads(frame.to_json(orient="records"))
    rows[300]["note"], rows[500]["note"] = 7, "late"
    rows[:200] = [{key: own[key] for key in own.keys() - {"y"}} for own in rows[:200]]
    write("t.jsonl", *map(json.dumps, rows))
    cli("impute --ckpt_path run --input t.jsonl --steps 2 --output out.csv")
    cli("predict --ckpt_path run --input t.jsonl --keep note --output out.parquet")
    assert pd.read_csv("out.csv").y.notna().all() and pd.read_csv("out.csv").note[500] == "late"
    assert pd.read_parquet("out.parquet").note.dropna().to_dict() == {300: "7", 500: "late"}


@pytest.mark.parametrize(("name", "place"), [("t.jsonl", "line"), ("t.parquet", "row")])
def test_lists_are_spread_alike_in_every_piece(name, place, small_chunks, cli, refused):
    frame = many_rows().drop(columns="z")
    frame["v"] = [None if at < 400 else [own, 1 - own] for at, own in frame.y.items()]
    frame["tags"] = [["a"] * (1 + at // 500) for at in frame.index]
    save(frame, name)
    said = cli(f"{FIT} --data.path {name} --trainer.max_steps 2")
    assert "'x', 'y', 'v_0', 'v_1'" in said and "The column 'tags' is left out" in said
    assert (
        said.count("left out") == 1
        and 700 < int(said.split(" missing cells")[0].split()[-1]) <= 800
    )
    line = f"predict --ckpt_path run --input {name} --output out.csv"
    assert "800 missing cells" in cli(line)
    unseen = np.setdiff1d(
        range(1500),
        Table(path=name, label="group", stream=True).splits.dataset.loaded.stream.sample.places,
    )[900]
    frame.at[unseen, "v"] = [1, 2, 3]
    save(frame, name)
    message = (
        f"The list at {place} {unseen + 1}, column 'v', has 3 values, where the model takes 2."
    )
    assert message in refused(line) and message in refused(f"{FIT}2 --data.path {name}")


def test_the_cuts_of_steps_change_no_weight(small_chunks, monkeypatch, cli):
    save(many_rows(), "t.csv")
    cli(f"{FIT} --data.path t.csv")
    monkeypatch.setattr("rbmlab.lightning.steps.MOST_UPDATES_A_STEP", 3)
    cli(f"{FIT}2 --data.path t.csv")
    assert_same_weights("run", "run2")


def test_a_wide_arrays_values_outside_the_sample_are_held_to_their_units(
    small_chunks, cli, refused
):
    np.save("t.npy", values := np.random.default_rng(0).integers(9, size=(1000, 300)))
    unseen = np.setdiff1d(
        range(1000), Table(path="t.npy", stream=True).splits.dataset.loaded.stream.sample.places
    )
    values[unseen[700], :2] = 20, -1
    np.save("t.npy", values)
    line = f"{FIT} --data.path t.npy --data.label null --finetune null --data.units"
    assert "Counts cannot be negative" in refused(line, "{'*': counts}")
    cli(line, "{'*': binary}", INTO, "binary")
