"""What speed.py times. Each function sets up, and returns the work, which returns its count.

Imports are inside the functions, so that a process's peak memory is its contestant's alone.
"""

import os
import tempfile
import warnings

import numpy as np

BATCH, RATE = 100, 0.05
SHAPES = {"mnist": (500, 5), "pendigits": (10, 150)}  # hidden units, epochs
QUIET = {"enable_progress_bar": False, "accelerator": "cpu"}


def export(folder):
    """Save the rows that rbmlab trains on, for the peers."""
    import rbmlab

    for name in SHAPES:
        rows = rbmlab.create("datamodules", name).train
        np.savez(f"{folder}/{name}.npz", inputs=rows.blocks["inputs"], labels=rows.labels)


def _updates(rows, epochs):
    return epochs * -(-len(rows) // BATCH)


def _fit(data, model, finetune=None, **trainer):
    """A whole run, with its checks, its monitoring, its log and its checkpoints."""
    import rbmlab

    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        trainer = QUIET | trainer | {"default_root_dir": folder}
        return rbmlab.fit(model, data, finetune, trainer=trainer)


def ours(folder, name, precision=None, kernels=True, **settings):
    import rbmlab

    os.environ["RBMLAB_KERNELS"] = str(int(kernels))
    data, (hidden, epochs) = rbmlab.create("datamodules", name), SHAPES[name]
    data.preload()
    settings = {"lr": RATE, "momentum": 0.9, "bias_from_data": True} | settings

    def work():
        model = rbmlab.Pretraining([hidden], epochs, **settings)
        _fit(data, model, precision=precision, check_val_every_n_epoch=epochs // 5)
        return _updates(data.train, epochs)

    return work


def scikit_learn(folder, name):
    from sklearn.neural_network import BernoulliRBM

    rows, (hidden, epochs) = np.load(f"{folder}/{name}.npz")["inputs"], SHAPES[name]

    def work():
        BernoulliRBM(hidden, batch_size=BATCH, n_iter=epochs, learning_rate=RATE).fit(rows)
        return _updates(rows, epochs)

    return work


def learnergy(folder, name):
    import logging

    import torch
    from learnergy.models.bernoulli import RBM

    logging.disable(logging.INFO)
    rows, (hidden, epochs) = torch.tensor(np.load(f"{folder}/{name}.npz")["inputs"]), SHAPES[name]
    dataset, epochs = torch.utils.data.TensorDataset(rows, rows[:, 0]), max(1, epochs // 10)

    def work():
        RBM(rows.shape[1], hidden, learning_rate=RATE).fit(dataset, BATCH, epochs)
        return _updates(rows, epochs)

    return work


def bare_products(folder, dtype):
    """The products of one update on MNIST, by the kernels that rbmlab uses."""
    import torch

    from rbmlab.core.products import product

    shapes = (2 * BATCH, 784), (2 * BATCH, 500), (784, 500)
    v, h, weight = (torch.rand(shape).to(getattr(torch, dtype)) for shape in shapes)
    pairs = [(v[:BATCH], weight), (h[:BATCH], weight.T), (v[BATCH:], weight), (v.T, h)]

    @torch.no_grad()
    def work():
        for left, right in pairs * 1500:
            product(left, right)
        return 1500

    return work


def stack(folder):
    """50 strengths by 5 seeds on Pendigits, as a sweep runs them, with each model's figures."""
    from rbmlab.experiments.running import run_trials
    from rbmlab.experiments.trials import complete
    from rbmlab.experiments.workers import Workers

    rows, (hidden, epochs) = np.load(f"{folder}/pendigits.npz")["inputs"], SHAPES["pendigits"]
    model = {"hidden_sizes": [hidden], "epochs": epochs, "sampler": "persistent", "lr": RATE}

    def work():
        configs = [
            complete({"data": "pendigits", "model": model | {"penalty": own}, "seed_everything": s})
            for own in ({"class_path": "laplace", "strength": n / 100} for n in range(1, 51))
            for s in range(5)
        ]
        outcomes = dict(run_trials(configs, Workers({"accelerator": "cpu"})))
        assert not any(outcome.error for outcome in outcomes.values())
        return len(outcomes) * _updates(rows, epochs)

    return work


def finetuning(folder, precision=None):
    import rbmlab

    data = rbmlab.create("datamodules", "mnist")
    data.preload()

    def work():
        stages = rbmlab.Pretraining([500, 500], 0), rbmlab.Finetuning(5)
        _fit(data, *stages, precision=precision)
        return _updates(data.train, 5)

    return work


def plain_loop(folder):
    """784-500-500-10 with Adam, as a PyTorch tutorial would write it, on tensors in memory."""
    import torch
    from torch import nn

    stored = np.load(f"{folder}/mnist.npz")
    rows, labels = torch.tensor(stored["inputs"]), torch.tensor(stored["labels"])

    def work():
        layers = nn.Linear(784, 500), nn.Sigmoid(), nn.Linear(500, 500), nn.Sigmoid()
        network = nn.Sequential(*layers, nn.Linear(500, 10))
        optimizer = torch.optim.Adam(network.parameters())
        for _ in range(2):
            for numbers in torch.randperm(len(rows)).split(BATCH):
                optimizer.zero_grad()
                nn.functional.cross_entropy(network(rows[numbers]), labels[numbers]).backward()
                optimizer.step()
        return _updates(rows, 2)

    return work


def corpus(folder, documents, vocabulary):
    """Three epochs of an RSM on generated documents of 100 words."""
    from scipy.sparse import csr_array

    import rbmlab
    from rbmlab.datamodules.table import Table

    words = np.random.default_rng(0).integers(vocabulary, size=100 * documents)
    places = np.arange(documents).repeat(100), words
    counts = csr_array((np.ones(len(words), np.float32), places), (documents, vocabulary))

    def work():
        data = Table(path=rbmlab.Examples(counts), units={"*": "counts"})
        _fit(data, rbmlab.Pretraining([120], 3, optimizer="Adam", lr=0.001))
        return 1

    return work
