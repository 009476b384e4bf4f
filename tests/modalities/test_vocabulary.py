"""Stop words, and limits on how many documents a word is in."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.feature_extraction.text import CountVectorizer

import rbmlab
from rbmlab import Examples, RbmlabError, RbmlabWarning
from rbmlab.estimators import TopicModel
from rbmlab.io.documents import Documents
from rbmlab.modalities.text.encoder import BagOfWordsEncoder
from rbmlab.modalities.text.module import Text
from tests.helpers import INTO, QUICK, documents, write

TEXTS = ["Für die Straße, the moon", "don't say no 007 null", "die moon über"]
FIT = f"fit --config text/topics {QUICK} --data.path t.txt --data.validation 0"


def vocabulary(texts=TEXTS, **settings):
    data = Text(path=Examples(texts), validation=0, test_fraction=0, **settings)
    return set(data.splits.schema.encoder.vocabulary)


def test_a_list_replaces_the_english_words_and_an_extra_list_adds_to_them():
    every = vocabulary(stop_words=False)
    assert every - vocabulary() == {"the", "no", "don"}
    assert every - vocabulary(stop_words=["FÜR", "Don't", "u\u0308ber"]) == {"für", "don", "über"}
    assert vocabulary() - vocabulary(extra_stop_words={"die"}) == {"die"}
    assert vocabulary(stop_words="english") == vocabulary()
    with pytest.warns(RbmlabWarning, match="extra_stop_words"):
        vocabulary(["the end of this and that moon"], stop_words=["moon"])


@pytest.mark.parametrize(
    "content",
    [
        "für\ndie\n",
        "\ufeffFür\r\n\r\n die \r\n",
        "für, die",
        '["für", "die"]',
        "# moon\nfür | moon\ndie  # say",
    ],
)
def test_a_file_of_stop_words(content):
    Path("stop.txt").write_text(content, encoding="utf-8", newline="")
    assert vocabulary(stop_words=False) - vocabulary(stop_words=Path("stop.txt")) == {"für", "die"}


def test_web_addresses_give_no_words_unless_nothing_is_to_be_dropped():
    texts = ["moon HTTPS://bit.ly/x1?a=bc 北京www.news.org上海"]
    assert vocabulary(texts) == vocabulary(texts, stop_words=["der"]) == {"moon", "北京", "上海"}
    assert vocabulary(texts, stop_words=False) > {"https", "bit", "ly", "news"}


def test_stop_words_without_spaces_and_of_counts():
    assert vocabulary(["我们的足球", "为什么"], stop_words=["的", "我们", "为什么"]) == {"足球"}
    counts = Examples(Documents.from_counts(np.eye(3), ["Bill", "law", "the"]))
    assert BagOfWordsEncoder.fit(counts, stop_words=["bill"]).vocabulary == ["law", "the"]


@pytest.mark.parametrize(
    ("flag", "dropped"),
    [
        ("--data.stop_words [no,007,null]", {"no", "007", "null"}),
        ("--data.stop_words false", set()),
        ("--data.stop_words stop.txt", {"die"}),
        ("--data.stop_words false --data.extra_stop_words stop.txt", {"die"}),
        ("--config own.yaml", {"no", "007", "null"}),
    ],
)
def test_a_run_keeps_its_stop_words_without_their_file(flag, dropped, cli):
    write("t.txt", *TEXTS * 10), write("stop.txt", "die")
    write("own.yaml", "data: {stop_words: [no, 007, null]}")
    cli(f"{FIT} {flag} {INTO} run")
    cli(f"fit --config run/config.yaml {INTO} again")
    Path("stop.txt").unlink()
    cli("test --ckpt_path run"), cli("fit --ckpt_path run --model.epochs 2")
    for name in ("run", "again"):
        assert vocabulary(stop_words=False) - {*rbmlab.load(name).vocabulary_} == dropped


def test_mistakes_are_named(refused, cli):
    write("t.txt", *TEXTS * 10), write("stop.txt", "die")
    assert "no file german for data.stop_words" in refused(f"{FIT} --data.stop_words german")
    assert "Loosen data.min_df" in refused(f"{FIT} --data.min_df 500")
    assert "max_df" in refused(f"{FIT} --data.max_df -1")
    assert "a list of words" in refused(f"{FIT} --data.extra_stop_words true")
    write("none.txt", "# nothing")
    assert "lists no words" in refused(f"{FIT} --data.stop_words none.txt")
    Path("old.txt").write_text("für", encoding="cp1252")
    assert "Save it as UTF-8" in refused(f"{FIT} --data.stop_words old.txt")
    cli(f"{FIT} --data.stop_words stop.txt {INTO} run")
    refused("topics --ckpt_path run --output stop.txt")
    assert Path("stop.txt").read_text() == "die\n"
    with pytest.raises(RbmlabError, match="a list of words or a file"):
        vocabulary(stop_words=3)


@pytest.mark.parametrize(
    "limits", [{"min_df": 10}, {"min_df": 0.3}, {"max_df": 9}, {"max_df": 0.5}, {"max_df": 1.0}]
)
def test_limits_are_those_of_scikit_learn(limits):
    texts = documents(30)[0]
    wanted = CountVectorizer(**limits).fit(texts).vocabulary_
    assert vocabulary(texts, stop_words=False, **limits) == {*wanted}


def test_weights_choose_the_vocabulary():
    table = pd.DataFrame({"text": ["moon", "moon", "soup"], "w": [1, 1, 5]})
    data = Text(path=table, text="text", weight="w", vocabulary=1, validation=0, test_fraction=0)
    assert data.splits.schema.encoder.vocabulary == ["soup"]


def test_the_estimator_takes_them_and_does_not_find_a_stop_word_strange():
    texts = documents(30)[0]
    model = TopicModel(2, epochs=1, stop_words=frozenset({"moon"}), max_df=0.5).fit(texts)
    assert "orbit" in model.vocabulary_ and not {"moon", "today"} & {*model.vocabulary_}
    assert model.model_.schema.encoder.unknown(["moon today zebra"]) == [{"zebra": 1}]
    model.save("model.ckpt")
    assert clone(rbmlab.load("model.ckpt")).fit(texts).vocabulary_ == model.vocabulary_
