"""Vocabularies, text models and their commands."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.metrics import mutual_info_score

import rbmlab
from rbmlab import Examples, Pretraining, RbmlabError, RbmlabWarning, create
from rbmlab.core.supervised.network import unroll
from rbmlab.estimators import TopicModel
from rbmlab.evaluation.metrics.heads import Classification
from rbmlab.io.documents import Documents
from rbmlab.modalities.text import newsgroups
from rbmlab.modalities.text.encoder import BagOfWordsEncoder, information_gain
from rbmlab.modalities.text.metrics import Retrieval
from rbmlab.modalities.text.module import Text
from rbmlab.modalities.text.tokens import Tokens
from tests.helpers import TOPICS, assert_same_weights, documents, metrics, random_rbm, some_rows

FIT = "fit --model.hidden_sizes [6] --model.epochs 30 --model.lr 0.03 --trainer.default_root_dir"


def news(count=90, seed=0):
    return pd.DataFrame(dict(zip(["body", "topic"], documents(count, seed), strict=True)))


def test_information_gain_is_the_mutual_information_of_presence():
    rng = np.random.default_rng(0)
    counts, labels = rng.poisson(0.7, (60, 5)), rng.choice(["a", "b", "c"], 60).astype(object)
    wanted = [mutual_info_score(labels[10:], column[10:] > 0) for column in counts.T]
    labels[:10] = None
    assert information_gain(scipy.sparse.csr_array(counts), labels) == pytest.approx(wanted)


@pytest.mark.parametrize(
    ("tokens", "text", "wanted"),
    [
        (Tokens(), "The CAFÉ and the cafe\u0301!", ["café", "café"]),
        (Tokens(stop_words=False), "the Привет हिन्दी भाषा", ["the", "привет", "हिन्दी", "भाषा"]),
        (Tokens(ngrams=2), "北京大学，好", ["北京", "京大", "大学", "好"]),
        (
            Tokens(pairs=True),
            "用Linux的サーバー。好",
            ["linux", "用", "的サ", "サー", "ーバ", "バー", "好"],
        ),
        (Tokens(), "北京大学", ["北京大学"]),
        (Tokens(strip=True), "From: bob\n\nbody\n> quoted\n--\nsigned", ["body"]),
    ],
)
def test_tokens(tokens, text, wanted):
    assert tokens(text) == wanted


def test_log_counts_round_the_logarithm():
    words = BagOfWordsEncoder.fit(Examples(["aa bb cc"]))
    counts = words.counts(["aa " + "bb " * 4 + "cc " * 20])
    assert scipy.sparse.issparse(counts) and counts.toarray().tolist() == [[1, 2, 3]]


@pytest.mark.parametrize("tokens", [Tokens(), Tokens(stop_words=False), Tokens(ngrams=2)])
def test_new_texts_are_counted_as_scikit_learn_counts_them(tokens):
    texts = [f"The {text} and the rest" for text in documents(30)[0]]
    words = BagOfWordsEncoder.fit(Examples(texts[:20]), 15, log_counts=False, tokens=tokens)
    texts = ["", *texts[20:], "qqq"]
    wanted = CountVectorizer(analyzer=tokens, vocabulary=words.vocabulary).transform(texts)
    for inputs in texts, Documents.from_texts(texts, tokens):
        assert np.array_equal(words.counts(inputs).toarray(), wanted.toarray())
    assert words.counts([]).shape == (0, 15)


def test_a_stop_word_in_a_given_vocabulary_counts_in_new_texts_too():
    words = BagOfWordsEncoder.fit(
        Examples(Documents.from_counts(np.eye(2), ["bill", "law"])), log_counts=False
    )
    assert words.counts(["The bill, the bill is law"]).toarray().tolist() == [[2, 1]]


def test_the_vocabulary_comes_from_training_rows_and_follows_the_ranking():
    def vocabulary(**settings):
        return set(create("datamodules", "newsgroups", **settings).splits.schema.encoder.vocabulary)

    trimmings = {"café", "heading", "quoted", "signed"}
    assert vocabulary() >= trimmings | {"onlytrain"} and not vocabulary() & {"onlytest", "the"}
    assert not vocabulary(strip=True) & trimmings
    assert vocabulary(vocabulary=18) == {word for words in TOPICS.values() for word in words}
    assert vocabulary(vocabulary=2, select="frequency") == {"today", "really"}


def test_the_bag_of_words_is_cached(monkeypatch):
    first = create("datamodules", "newsgroups").splits.held_out("test").rows.blocks["words"]
    monkeypatch.delattr(newsgroups, "_count_words")
    assert (
        create("datamodules", "newsgroups").splits.held_out("test").rows.blocks["words"] != first
    ).nnz == 0


@pytest.mark.parametrize(
    "label",
    [
        {"code": "binary", "unknown": "zero", "weight": 3, "discriminative": 3},
        {"weight": 10, "discriminative": 10},
    ],
)
def test_shuffled_test_labels_change_no_feature_and_no_prediction(label, monkeypatch):
    seen = []
    for metric in (Retrieval, Classification):

        def spy(self, outputs, *rest, update=metric.update):
            seen.append(outputs)
            update(self, outputs, *rest)

        monkeypatch.setattr(metric, "update", spy)
    test, outputs, accuracies = news(30, seed=1), [], []
    for labels in (test.topic, test.topic.sample(frac=1, random_state=0).to_numpy()):
        data = Text(path=news(), test_path=test.assign(topic=labels), label="topic")
        pretraining = Pretraining([6], 30, label=label, optimizer="Adam", lr=0.03)
        model = rbmlab.fit(pretraining, data, trainer={"enable_progress_bar": False})
        seen.clear()
        accuracies.append(rbmlab.evaluate(model, data)["test/accuracy"])
        outputs.append(list(seen))
    assert len(outputs[0]) == 2
    torch.testing.assert_close(*outputs, rtol=0, atol=0)
    assert accuracies[0] > accuracies[1] + 0.2


def test_topics_and_retrieval_work_from_the_run_folder_alone(cli, refused, monkeypatch):
    cli(f"{FIT} run --config newsgroups/hybrid")
    cli("test --ckpt_path run")
    assert metrics("run")["test/precision_at_8"] > 0.95 < metrics("run")["test/accuracy"]
    shutil.move("run", "moved"), shutil.rmtree("cache")
    monkeypatch.setenv("RBMLAB_DATA", "nowhere")
    lines = cli("topics --ckpt_path moved --words 3").splitlines()
    topics = [set(line.split()[1:]) for line in lines[::2]]
    assert len(topics) == 6 and any(
        topic <= set(words) for topic in topics for words in TOPICS.values()
    )
    found = cli("retrieve 'Bread, soup and cheese' --ckpt_path moved --count 3").splitlines()
    assert [line.split()[-1] for line in found[::2]] == ["food"] * 3 and "heading |" in found[1]
    assert "None of the query's words" in refused("retrieve 'zebra the' --ckpt_path moved")


def test_a_few_labels_are_enough_and_an_rsm_can_be_fine_tuned(cli):
    table = news(150)
    table.assign(topic=table.topic.where(table.index < 18)).to_csv("few.csv", index=False)
    news(30, seed=1).to_csv("test.csv", index=False)
    data = "--config text/topics --data.path few.csv --data.label topic --data.test_path test.csv"
    assert "without a label" in cli(f"{FIT} label {data}")
    cli(
        f"{FIT} deep {data} --model.label null --model.init_std auto "
        "--model.hidden_sizes [8,6] --finetune "
        f"'{{lr: 0.1, keep: last}}'"
    )
    for folder in ("label", "deep"):
        cli(f"test --ckpt_path {folder}")
        assert metrics(folder)["test/accuracy"] > 0.9


def test_the_network_of_an_rsm_keeps_the_length_in_its_bias():
    rbm = random_rbm(create("units", "counts"), offset=-2.0)
    rows = some_rows(rbm, 6)
    torch.testing.assert_close(unroll([rbm], 2)[0](rows["v"]), rbm.phase(rows).activity)


def test_empty_documents_get_defined_features_and_one_warning(cli):
    table = news()
    table.loc[::9, "body"] = ["", "the and of"] * 5
    table.to_csv("news.csv", index=False)
    output = cli(
        f"{FIT} run --config text/topics --data.path news.csv --data.label "
        "topic --data.test_fraction 0"
    )
    assert output.count("documents are empty") == 1 and "10 documents are empty" in output
    with pytest.warns(RbmlabWarning, match="2 documents"):
        features = rbmlab.load("run").transform(["", "zebra"])
    assert np.isfinite(features).all() and (features[0] == features[1]).all()


@pytest.mark.parametrize("count", [-1, 0.5])
def test_negative_and_fractional_counts_are_refused(count):
    with pytest.raises(RbmlabError, match=f"document 2 has {count} for word 3"):
        Documents.from_counts(np.array([[1, 0, 0], [0, 1, count]]))


@pytest.mark.filterwarnings("ignore::rbmlab.RbmlabWarning")
def test_neighbours_follow_topic_and_not_length():
    rng, lengths = np.random.default_rng(0), [0, 1, 8, 8, 8, 4000] * 10
    texts = [" ".join(rng.choice(TOPICS[name], n)) for name in ("space", "food") for n in lengths]
    features = torch.tensor(TopicModel(8, random_state=0).fit_transform(texts))
    kept = torch.tensor(lengths * 2) > 0
    topic = (torch.arange(120) // 60)[kept]
    metric = Retrieval(features[kept], topic)
    metric.update(features[kept], topic)
    assert metric.compute()["precision_at_32"] > 0.9  # chance is a half


@pytest.mark.parametrize("hidden", [5, 25])  # exact, and by AIS
def test_noise_over_50_words_has_a_perplexity_of_about_50(hidden):
    rng = np.random.default_rng(0)
    train, test = (rng.multinomial(rng.integers(20, 24, 200), [0.02] * 50) for _ in range(2))
    data = Text(path=train, test_path=test, log_counts=False)
    pretraining = Pretraining([hidden], 5, lr=0.01, likelihood=True, ais_chains=20, ais_steps=100)
    figures = rbmlab.evaluate(
        rbmlab.fit(pretraining, data, trainer={"enable_progress_bar": False}), data
    )
    assert 49.9 < figures["test/perplexity"] < 53
    assert ("test/perplexity_reverse" in figures) == (hidden == 25)


def test_a_column_lines_and_folders_give_the_same_model(cli):
    table = news().sort_values("topic", kind="stable")
    table.to_csv("news.csv", index=False)
    table.to_json("news.jsonl", orient="records", lines=True)
    Path("lines.txt").write_text("\n\n".join(table.body), newline="\r\n")
    for number, (body, topic) in enumerate(table.to_numpy()):
        Path("folder", topic).mkdir(parents=True, exist_ok=True)
        Path("folder", topic, f"{number:03}.txt").write_text(body)
    sources = ["news.csv --data.text BODY", "lines.txt", "news.jsonl --data.label topic", "folder"]
    for name, source in zip("abcd", sources, strict=True):
        cli(f"{FIT} {name} --config text/topics --data.path {source}")
    assert_same_weights("a", "b")
    assert_same_weights("c", "d")
    cli("predict --ckpt_path d --input lines.txt --output out.csv")
    assert pd.read_csv("out.csv").prediction[::2].tolist() == table.topic.tolist()


def test_the_uci_bag_of_words(cli, refused):
    entries = [f"{doc} {word} {doc % 3 + 1}" for doc in range(1, 21) for word in (doc % 2 + 1, 3)]
    Path("docword.x.txt").write_text("\n".join(["20", "3", "40", *entries]))
    Path("vocab.x.txt").write_text("ant\nbee\ncat\n")
    data = create("datamodules", "text", path="docword.x.txt")
    assert data.splits.dataset.examples.inputs.counts[:2].toarray().tolist() == [
        [0, 2, 2],
        [3, 0, 3],
    ]
    assert data.splits.schema.encoder.vocabulary == ["ant", "bee", "cat"]
    Path("docword.x.txt").write_text("\n".join(["20", "3", "41", *entries]))
    assert "promises 41 entries" in refused("fit --config text/topics --data.path docword.x.txt")


def test_text_without_spaces_is_searched_by_pairs_or_by_ngrams(cli):
    Path("zh.txt").write_text("今天北京天气很好\n上海明天下雨\n" * 20, encoding="utf-8")
    for name, flag in {"a": "", "b": "--data.ngrams 2"}.items():
        cli(f"{FIT} {name} --config text/topics --data.path zh.txt {flag}")
        assert "今天北京" in cli(f"retrieve 北京天气 --ckpt_path {name} --count 1")
