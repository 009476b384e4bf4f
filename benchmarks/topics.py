"""Topics of the recipe text/topics beside scikit-learn's NMF and tomotopy's LDA, on the same words.

    pip install tomotopy
    python benchmarks/topics.py stripped first25 subjects planted docword.kos.txt
    python benchmarks/topics.py reviews.csv --text body --label product --show

NMF takes tf-idf and LDA takes counts. Each peer retrieves by its topic weights or by their square
roots, whichever does better. Figures are means over the seeds, with the worst seed in brackets.
"""

import argparse
import math
import re
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import tomotopy
import torch
from sklearn.decomposition import NMF
from sklearn.feature_extraction.text import TfidfTransformer

import rbmlab
from rbmlab.config.recipes import read_config
from rbmlab.data.prepare import prepare
from rbmlab.modalities.text.metrics import MOST_PAIRS, Coherence, Retrieval, diversity
from rbmlab.modalities.text.module import Text
from rbmlab.modalities.text.newsgroups import ARCHIVE, Newsgroups, posts_in
from rbmlab.modalities.text.tokens import strip_post
from rbmlab.modalities.text.topics import WORDS, top_words

PARTS = {
    "stripped": strip_post,
    "first25": lambda post: " ".join(strip_post(post).split()[:25]),
    "subjects": lambda post: re.search(r"^Subject:(.*)", post, re.MULTILINE)[1],
}
THEMES = 8


def newsgroups(part):
    posts = posts_in(Newsgroups().file(ARCHIVE))
    rows = [(split, group, PARTS[part](post)) for (split, group, _), post in posts.items()]
    splits = pd.DataFrame(rows, columns=["split", "group", "text"]).groupby("split")
    test, train = (numbers for _, numbers in splits)
    return {"path": train, "test_path": test, "text": "text", "label": "group"}


def planted():
    """1,000 documents with 8 words of one theme and 10 of none, all by Zipf's law."""
    rng = np.random.default_rng(0)

    def words(prefix, size, count):
        rates = 1 / np.arange(1, size + 1)
        return [f"{prefix}_{n}" for n in rng.choice(size, count, p=rates / rates.sum())]

    themes = [f"t{theme}" for theme in rng.integers(THEMES, size=1000)]
    texts = [" ".join(words(theme, 100, 8) + words("any", 800, 10)) for theme in themes]
    return {"path": pd.DataFrame({"text": texts, "theme": themes}), "label": "theme"}


def raw_counts(splits):
    words = replace(splits.schema.encoder, log_counts=False)
    parts = splits.dataset.examples.take(splits.split.train), splits.held_out("test").examples
    return [words.counts(part.inputs) for part in parts]


def ours(splits, topics, seed, **changes):
    settings = read_config("text/topics")["model"] | {"hidden_sizes": [topics]} | changes
    trainer = {"enable_progress_bar": False}
    model = rbmlab.fit(rbmlab.Pretraining(**settings), splits.module, trainer=trainer, seed=seed)
    test = splits.held_out("test").rows
    return top_words(model), [(model.features_of(splits.train), model.features_of(test))]


def nmf(splits, topics, seed):
    train, test = raw_counts(splits)
    weighting = TfidfTransformer().fit(train)
    model = NMF(topics, init="nndsvda", max_iter=300, random_state=seed)
    index = model.fit_transform(weighting.transform(train))
    return as_peer(model.components_, index, model.transform(weighting.transform(test)))


def lda(splits, topics, seed):
    def texts(counts):
        rows = (counts[[n]] for n in range(counts.shape[0]))
        return [[*map(str, row.indices.repeat(row.data.astype(int)))] for row in rows]

    (train, test), model = map(texts, raw_counts(splits)), tomotopy.LDAModel(k=topics, seed=seed)
    for words in filter(None, train):
        model.add_doc(words)
    model.train(1000, workers=1)
    scores = np.zeros((topics, splits.schema.width))
    scores[:, [*map(int, model.used_vocabs)]] = [
        model.get_topic_word_dist(k) for k in range(topics)
    ]
    index, queries = (np.tile(model.alpha, (len(part), 1)) for part in (train, test))
    index[[*map(bool, train)]] = [document.get_topic_dist() for document in model.docs]
    new = [model.make_doc(words) for words in filter(None, test)]
    queries[[*map(bool, test)]] = model.infer(new, workers=1)[0]
    return as_peer(scores, index, queries)


def as_peer(scores, index, queries):
    index, queries = torch.tensor(index), torch.tensor(queries)
    return torch.tensor(scores).topk(WORDS).indices, [(index, queries), (index**0.5, queries**0.5)]


def figures(splits, lists, features):
    found, test = {"distinct words": diversity(lists)}, splits.held_out("test").rows
    for name, rows in {"NPMI, training": splits.train, "NPMI, test": test}.items():
        metric = Coherence(lists)
        for _, chunk in rows.chunks():
            metric.update(chunk.dense()["words"])
        found[name] = metric.compute().item()
    for index, queries in features if splits.schema.classes else ():
        metric = Retrieval(index, splits.train.labels)
        step = math.ceil(len(index) * len(queries) / MOST_PAIRS)
        metric.update(queries[::step], test.labels[::step])
        precision = metric.compute()["precision_at_64"].item()
        found["precision at 64"] = max(precision, found.get("precision at 64", 0))
    return found


def themes_found(lists):
    """The themes of which some topic has three or more words, and none of another theme."""
    owners = [[word.split("_")[0] for word in words if word[0] == "t"] for words in lists]
    return len({themes[0] for themes in owners if len(themes) >= 3 and len({*themes}) == 1})


def compare(corpus, given):
    source = {"path": corpus, "text": given.text, "label": given.label}
    source = newsgroups(corpus) if corpus in PARTS else planted() if corpus == "planted" else source
    data, topics = Text(**source), THEMES if corpus == "planted" else given.topics
    methods = {"rbmlab": lambda *arguments: ours(*arguments, label=None), "with labels": ours}
    methods = (methods if source["label"] else {"rbmlab": ours}) | {"NMF": nmf, "LDA": lda}
    for name, method in methods.items():
        runs = []
        for seed in range(given.seeds):
            splits = prepare(data, seed)
            lists, features = method(splits, topics, seed)
            words = np.array(splits.schema.encoder.vocabulary)[lists.numpy()]
            runs.append(figures(splits, lists, features))
            runs[-1] |= {"themes": themes_found(words)} if corpus == "planted" else {}
        cells = [f"{k} {v.mean():.3f} ({v.min():.3f})" for k, v in pd.DataFrame(runs).items()]
        print(f"{corpus} | {name} | {' | '.join(cells)}", flush=True)
        if given.show:
            print(*map(" ".join, words), sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpora", nargs="+", help=f"{', '.join(PARTS)}, planted, or a file")
    parser.add_argument("--text", help="a file's column of text")
    parser.add_argument("--label", help="a file's column of labels")
    parser.add_argument("--topics", type=int, default=50)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--show", action="store_true", help="print the last seed's topics")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for corpus in arguments.corpora:
        compare(corpus, arguments)
