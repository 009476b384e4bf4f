"""Topics that can be read, their shares and examples, and search."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.feature_extraction.text import TfidfVectorizer

import rbmlab
from rbmlab import RbmlabWarning
from rbmlab.core.random import seeded
from rbmlab.estimators import TopicModel
from rbmlab.modalities.text import search
from rbmlab.modalities.text.index import Index
from rbmlab.modalities.text.metrics import diagnose_topics, diversity, repeated_topics
from rbmlab.modalities.text.topics import top_words
from rbmlab.model.model import Model
from tests.helpers import INTO, TOPICS, documents, metrics, write

FIT = f"fit --config text/topics --model.hidden_sizes [3] {INTO} run"


def planted(count, themes, length, seed=0):
    """Half of a document's words are of its theme. Both halves follow Zipf's law."""
    rng = np.random.default_rng(seed)

    def words(prefix, size):
        rates = 1 / np.arange(1, size + 1)
        return [f"{prefix}w{n}" for n in rng.choice(size, length // 2, p=rates / rates.sum())]

    return [" ".join(words(f"t{n % themes}", 40) + words("any", 200)) for n in range(count)]


@pytest.mark.parametrize(
    ("count", "themes", "length", "labelled"),
    [(200, 2, 10, False), (400, 8, 16, False), (400, 8, 16, True), (200, 5, 2000, False)],
)
def test_each_planted_theme_gets_a_unit_of_its_own(count, themes, length, labelled):
    model = TopicModel(themes, supervised=labelled, random_state=0)
    model.fit(planted(count, themes, length), np.arange(count) % themes)
    found = sorted("+".join({word.split("w")[0] for word in own}) for own in model.topics(5))
    assert found == [f"t{theme}" for theme in range(themes)]
    assert model.topic_shares_ == pytest.approx(1 / themes, abs=0.03)
    assert model.components_.min() == 0 and not model.model_.warnings["layer1"]


@pytest.mark.parametrize(
    ("themes", "filling", "space"),
    [
        ([["tor", "spiel", "liga"], ["ofen", "teig", "mehl"]], ["und", "der", "für", "ist"], " "),
        ([["足球", "比賽", "教練"], ["銀行", "股票", "利率"]], ["的"], ""),
    ],
)
def test_other_languages_need_no_setting(themes, filling, space):
    rng = np.random.default_rng(0)
    texts = [space.join(rng.choice(themes[n % 2] + filling, 10)) for n in range(120)]
    found = TopicModel(2, random_state=0).fit(texts).topics(3)
    assert sorted(map(sorted, found)) == sorted(map(sorted, themes))


def test_usage_is_that_of_the_features():
    texts = [*documents(60)[0], ""]
    with pytest.warns(RbmlabWarning, match="1 document"):
        model = TopicModel(3, epochs=2, random_state=0).fit(texts)
    active, present = model.transform(texts[:-1]).astype(float), model.preprocess(texts[:-1]) > 0
    assert model.topic_shares_ == pytest.approx(np.bincount(active.argmax(1)) / 60)
    strengths = -np.log1p(-active)  # the softplus of the field
    wanted = strengths.T @ present / strengths.sum(0)[:, None]
    assert model.model_.usage["frequencies"].numpy() == pytest.approx(wanted, abs=1e-3)
    model.save("model.ckpt")
    assert rbmlab.load("model.ckpt").topics() == model.topics()


def test_diversity_and_repeats():
    topics = torch.tensor([[0, 1, 2, 3], [4, 5, 0, 1], [9, 4, 1, 5]])
    assert diversity(topics) == 7 / 12
    assert repeated_topics(topics, vocabulary=100) == {2: 1}
    assert repeated_topics(topics, vocabulary=10) == {}  # only the first two words count


def test_topics_that_draw_on_few_words_repeat_even_if_no_two_are_alike(monkeypatch):
    model = TopicModel(20, epochs=0, min_df=1).fit(planted(200, 5, 16)).model_
    settings = model.config.model
    for words, warns in ((60, True), (300, False)):
        lists = torch.rand(20, words, generator=seeded()).topk(10).indices
        monkeypatch.setattr(
            "rbmlab.modalities.text.metrics.top_words", lambda _, lists=lists: lists
        )
        assert not repeated_topics(lists, 300) and bool(diagnose_topics(model, settings)) == warns


def test_a_warning_fires_when_topics_repeat(cli):
    write("t.txt", *documents(90)[0])
    assert "the topics repeat" in cli(f"{FIT} --data.path t.txt --model.hidden_sizes [20]")
    cli("test --ckpt_path run")
    assert metrics("run")["test/topic_diversity"] == pytest.approx(20 / 200)
    cli("report run")
    assert "Much like topic" in Path("run/report.html").read_text()


@pytest.fixture
def run(cli):
    """Half of the documents are on space, a third on food and a sixth on sport."""
    table = pd.DataFrame(dict(zip(["body", "topic"], documents(180), strict=True)))
    table = table[(table.index // 3 % 3) >= table.index % 3]
    table = table.assign(title=[f"=<b>id{number}</b>" for number in range(1, 121)])
    table.to_csv("news.csv", index=False)
    output = cli(f"{FIT} --data.path news.csv --data.text [title,body] --data.min_df 2")
    assert "topics repeat" not in output
    return table.reset_index(drop=True)


def test_topics_come_by_use_with_a_share_and_an_example(run, cli):
    lines = cli("topics --ckpt_path run --words 6").splitlines()
    assert [{*line.split()[1:]} for line in lines[::2]] == [{*own} for own in TOPICS.values()]
    for line, name, wanted in zip(lines[1::2], TOPICS, (50, 33, 17), strict=True):
        share, _, number, *start = line.split()
        row = run.iloc[int(number.rstrip(":")) - 1]
        assert float(share.rstrip("%")) == pytest.approx(wanted, abs=7)
        assert (row.topic, row.title) == (name, start[0])
    cli("topics --ckpt_path run --words 6 --output topics.csv")
    table = pd.read_csv("topics.csv")
    assert table.words.tolist() == [line.split(maxsplit=1)[1] for line in lines[::2]]
    assert table.example.str.startswith("'=").all()
    shutil.copy("run/model.ckpt", "alone.ckpt")
    alone = cli("topics --ckpt_path alone.ckpt")
    assert alone.count("%") == 3 and "document" not in alone


def test_the_report_shows_examples_as_text_and_does_without_them(run, cli):
    cli("report run --show_rows")
    page = Path("run/report.html").read_text()
    assert page.count("<blockquote") == 3 and "<mark>moon</mark>" in page
    assert "&lt;b&gt;id" in page and "<b>id" not in page
    Path("run/documents.pt").write_text("lost")
    cli("report run")
    page = Path("run/report.html").read_text()
    assert page.count("<article") == 3 and "have no examples" in page


def test_search_names_the_files_of_a_folder(cli):
    Path("notes").mkdir()
    for at, words in enumerate(["moon orbit", "onion soup", "goal team"] * 8):
        write(f"notes/{at}.txt", f"{words} word{at}")
    write("notes/00-empty.txt", "")
    cli(f"fit --config text/topics --data.path notes --model.hidden_sizes [3] {INTO} run")
    assert "[10.txt] onion soup" in cli("retrieve word10 --ckpt_path run --count 1")


def test_search_finds_a_subject_by_one_word_and_any_document_by_a_rare_one(run):
    model = Model.load("run")
    index = Index.read(Path("run/documents.pt"), model)
    matches = search.nearest(model, index, "Onion", 120)
    assert {run.topic[match.number - 1] for match in matches[:40]} == {"food"}
    assert not run.body[run.topic == "food"].str.contains("onion").all()
    assert matches[0].score > 0.5 and matches[-1].score < 0
    for number in range(1, 121):  # held-out ones too
        assert search.nearest(model, index, f"id{number}", 1)[0].number == number


def test_the_words_part_of_a_score_is_the_cosine_of_tf_idf(run, monkeypatch):
    monkeypatch.setattr(search, "TOPIC_WEIGHT", 0)
    model, query = Model.load("run"), "moon moon soup id7 zebra"
    texts = run.title + " " + run.body
    counter = TfidfVectorizer(stop_words="english", use_idf=True, norm=None).fit(texts)
    counts = counter.transform([*texts, query]).toarray() / counter.idf_
    vectors = torch.tensor(np.log1p(counts) * counter.idf_)
    wanted = torch.cosine_similarity(vectors[:-1], vectors[-1:])
    matches = search.nearest(model, Index.read(Path("run/documents.pt"), model), query, 120)
    found = [match.score for match in sorted(matches, key=lambda match: match.number)]
    assert found == pytest.approx(wanted.tolist(), abs=1e-5)


def test_a_run_of_an_earlier_format_still_has_topics_and_search(cli):
    shutil.copytree(Path(__file__).absolute().parents[1] / "checkpoints/v1/rsm", "run")
    model = Model.load("run")
    weights, words = model.machine.weight.detach().mT, model.machine.blocks["words"]
    rates = words.base_field.softmax(-1)
    weights = weights - (weights @ rates)[:, None]
    as_released = (weights * rates) @ weights.mT @ weights * rates**0.25
    assert torch.equal(top_words(model), as_released.topk(10).indices)
    assert cli("topics --ckpt_path run").count("document") == 4
    found = cli("retrieve moon --ckpt_path run --count 3")
    assert found.count("document") == 3 and all("moon" in own for own in found.splitlines()[1::2])
    assert np.isnan(rbmlab.load("run").topic_shares_).all()
