"""The report."""

import re
import shutil
from html.parser import HTMLParser
from pathlib import Path

import pandas as pd
import pytest

from tests.helpers import CLASSIFY, INTO, documents
from tests.modalities.table.helpers import orders


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.addresses, self.text = set(), [], []
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text.append(data.strip())


@pytest.mark.slow
def test_the_report_shows_what_applies_and_needs_no_network(cli, people):
    evil = "<script>alert(1)</script> $x^$"
    people.replace({"north": evil}).rename(columns={"city": "<i>city</i>"}).to_csv(
        "t.csv", index=False
    )
    pd.DataFrame(dict(zip(["body", "topic"], documents(60), strict=True))).to_csv(
        "news.csv", index=False
    )
    cli(
        f"fit --config digits/ls_dbn --model.hidden_sizes [12] --trainer.max_epochs 2 {INTO} images"
    )
    cli(f"{CLASSIFY} --data.path t.csv --model.hidden_sizes [12] {INTO} table")
    cli(
        "fit --config text/topics --data.path news.csv --data.text body "
        f"--model.epochs 2 {INTO} text"
    )
    cli(f"fit --config newsgroups/rsm --model.hidden_sizes [4] --model.epochs 2 {INTO} news")
    cli("test --ckpt_path news")
    parts = {"Filters", "Reconstructions", "Confusion matrix", "Topics", "Recall and precision"}
    shown = {
        "images": {"Filters", "Reconstructions", "Confusion matrix"},
        "text": {"Topics"},
        "table news": parts - {"Reconstructions"},
    }
    for runs, wanted in shown.items():
        [path] = [line for line in cli(f"report {runs}").splitlines() if line.endswith(".html")]
        page = Page(path)
        assert parts & set(page.text) == wanted and {
            "Samples",
            "Activity of layer 1",
            "model.lr",
        } <= set(page.text)
        assert page.addresses and all(
            address.startswith("data:image/png") for address in page.addresses
        )
        assert not page.tags & {"script", "i", "link"}
    assert any(evil in text for text in page.text) and "2 runs compared" in page.text


def test_the_report_does_without_data_that_has_gone(cli, people):
    cli(f"{CLASSIFY} --data.path people.csv --trainer.max_epochs 1 {INTO} run")
    shutil.move("people.csv", "elsewhere.csv")
    cli("report run")
    text = Page("run/report.html").text
    assert (
        "Filters" in text
        and "Confusion matrix" not in text
        and "could not be read" in " ".join(text)
    )
    assert "test/accuracy" in cli("test --ckpt_path run --data.path elsewhere.csv")


@pytest.mark.slow
def test_samples_stand_beside_held_out_rows_and_a_blank_model_shows(cli, people):
    table = people.assign(twin=people.height, w=1 + people.index % 2, joined="2020-01-01")
    table.loc[::7, ["city", "income"]] = None
    table.to_csv("t.csv", index=False)
    flags = "--data.bins null --data.weight w --data.validation 0.4 --model.epochs 0"
    cli(f"fit --config table/rbm --data.path t.csv {flags} {INTO} run")
    cli("report run")
    text = Page("run/report.html").text
    wanted = {"Pair correlations", "First principal components", "height", "São Paulo", "joined"}
    assert wanted <= set(text) and "w" not in text[: text.index("Settings")]
    assert float(text[text.index("ROC AUC of a classifier that tells them apart") + 1]) > 0.7
    assert re.search(r"(twin|group): (1.00|0.9\d) in real rows", " ".join(text))
    assert "guarantee of privacy" in " ".join(text)


def test_the_report_of_a_table_opens_with_the_verdict_and_lists_its_relations(cli):
    orders(600).to_csv("t.csv", index=False)
    flags = "--model.hidden_sizes [16] --model.epochs 20"
    cli(f"fit --config table/synthetic --data.path t.csv {flags} {INTO} run")
    cli("report run")
    text = Page("run/report.html").text
    assert text.index("Likeness") < text.index("The worst pairs") < text.index("The model")
    assert {"region follows from shop", "placed (weekday)", "Monday", "(empty)"} <= {*text}
