"""Seconds of training to a precision at 64 on 20 Newsgroups: the RSM beside tomotopy's LDA.

A part of speed.py. Both start from the same matrix of counts, with 120 units or topics. Every
third test document is a query, and the time to encode and rank them is not counted.
"""

import os
import time

import numpy as np

WANTED = 0.51
SWEEPS = [100, 200, 400, 800]


def _precision(splits, test, index, queries):
    import torch

    from rbmlab.modalities.text.metrics import Retrieval

    metric = Retrieval(torch.as_tensor(index), splits.train.labels)
    metric.update(torch.as_tensor(queries), test.labels[::3])
    return metric.compute()["precision_at_64"].item()


def _lda(splits, test):
    import tomotopy

    def texts(counts):
        rows = (counts[[n]] for n in range(counts.shape[0]))
        return [[*map(str, np.repeat(row.indices, row.data.astype(int)))] or ["0"] for row in rows]

    lda, cores, seconds = tomotopy.LDAModel(k=120, seed=0), len(os.sched_getaffinity(0)), 0
    for words in texts(splits.train.blocks["words"]):
        lda.add_doc(words)
    tests = texts(test.blocks["words"][::3])
    for sweeps in SWEEPS:
        began = time.perf_counter()
        lda.train(sweeps - lda.global_step, workers=cores)
        seconds += time.perf_counter() - began
        index = np.array([document.get_topic_dist() for document in lda.docs])
        queries = np.array(
            lda.infer([lda.make_doc(words) for words in tests], 50, workers=cores)[0]
        )
        yield f"LDA on square roots, {sweeps} sweeps", seconds, index**0.5, queries**0.5


def _rsm(splits, test):
    import rbmlab
    from rbmlab.config.recipes import read_config

    for epochs in range(1, 31):
        settings = read_config("newsgroups/plain")["model"] | {"epochs": epochs}
        trainer = {"enable_progress_bar": False, "check_val_every_n_epoch": 5}
        began = time.perf_counter()
        model = rbmlab.fit(rbmlab.Pretraining(**settings), splits.module, trainer=trainer)
        seconds = time.perf_counter() - began
        features = model.features_of(splits.train), model.features_of(test)[::3]
        yield f"RSM, {epochs} epochs", seconds, *features


def race(folder):
    import rbmlab

    data = rbmlab.create("datamodules", "newsgroups", validation=0.02)
    splits = data.splits
    test = splits.held_out("test").rows
    print("\n| retrieval | seconds | precision at 64 |\n|---|---|---|")
    for contestant in (_lda, _rsm):
        for name, seconds, index, queries in contestant(splits, test):
            precision = _precision(splits, test, index, queries)
            print(f"| {name} | {seconds:.1f} | {precision:.3f} |", flush=True)
            if contestant is _rsm and precision >= WANTED:
                break
