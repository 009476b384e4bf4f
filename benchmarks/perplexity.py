"""Held-out perplexity of an RSM and of LDA, each with 50 topics, on one matrix of 20 Newsgroups.

    pip install tomotopy
    python benchmarks/perplexity.py [test|val]

Both figures are of word sequences given their length, on the same evenly spread documents.
"""

import sys

import numpy as np
import tomotopy

import rbmlab
from rbmlab.model.likelihood import likelihood_metrics

TOPICS, DOCUMENTS = 50, 300
RSM = {
    "hidden_sizes": [TOPICS],
    "epochs": 80,
    "sampler": {"class_path": "persistent", "steps": 2},
    "optimizer": "AdamW",
    "lr": 0.003,
    "weight_decay": 0.05,
    "schedule": "linear",
    "centred": True,
    "bias_from_data": True,
}


def newsgroups():
    return rbmlab.create("datamodules", "newsgroups", vocabulary=2000, select="frequency")


def word_lists(rows):
    counts = rows.blocks["words"]
    return [np.repeat(counts[[n]].indices, counts[[n]].data.astype(int)) for n in range(len(rows))]


def train_lda(documents, sweeps=1000):
    """The prior over topics, which tomotopy learns, and p(word | topic) as [words, topics]."""
    lda = tomotopy.LDAModel(k=TOPICS, eta=0.05, seed=0)
    for words in filter(len, documents):
        lda.add_doc(words.astype(str).tolist())
    lda.train(sweeps, workers=1)
    order = np.argsort([int(word) for word in lda.used_vocabs])
    topics = np.array([lda.get_topic_word_dist(topic) for topic in range(TOPICS)])
    return lda.alpha, topics.T[order]


def lda_log_probability(words, prior, topics, particles, rng):
    """A particle filter over the words' topics, whose estimate of the probability is unbiased."""
    counts, total = np.tile(prior, (particles, 1)), 0.0
    for seen, word in enumerate(rng.permutation(words)):
        joint = (counts * topics[word]).cumsum(dtype=np.float64)
        total += np.log(joint[-1] / particles / (prior.sum() + seen))
        points = (np.arange(particles) + rng.random(particles)) / particles * joint[-1]
        parents, chosen = np.divmod(np.searchsorted(joint, points), TOPICS)
        counts = counts[parents]
        counts[np.arange(particles), chosen] += 1
    return total


def report_lda(data, rows):
    prior, topics = train_lda(word_lists(data.splits.train))
    documents, rng = word_lists(rows), np.random.default_rng(0)
    for particles in (300, 3000):  # the two should be close
        total = sum(lda_log_probability(d, prior, topics, particles, rng) for d in documents)
        print(f"LDA, {particles} particles: {np.exp(-total / sum(map(len, documents))):.0f}")


def report_rsm(data, rows, settings=RSM, chains=10, steps=3000):
    trainer = {"check_val_every_n_epoch": 100, "enable_progress_bar": False}
    model = rbmlab.fit(rbmlab.Pretraining(**settings), data, trainer=trainer)
    figures = likelihood_metrics(model, rows, chains, steps)
    print("RSM, AIS: {perplexity:.0f}, reverse AIS: {perplexity_reverse:.0f}".format(**figures))


if __name__ == "__main__":
    data = newsgroups()
    rows = data.splits.held_out(sys.argv[1] if sys.argv[1:] else "test").rows.spread(DOCUMENTS)
    report_lda(data, rows)
    report_rsm(data, rows)
