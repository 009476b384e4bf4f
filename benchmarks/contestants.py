"""What speed.py times. Each function sets up, and returns the work, which returns its count.

Imports are inside the functions, so that a process's peak memory is its contestant's alone.
"""

import os
import tempfile
import warnings

import numpy as np

BATCH, RATE = 100, 0.05
SHAPES = {"mnist": (500, 5), "pendigits": (10, 150)}  # hidden units, epochs
LAPLACE = {"class_path": "laplace", "init_args": {"strength": 0.1, "target": 0.05, "scale": 0.5}}
ACCELERATOR = os.environ.get("BENCHMARK_ACCELERATOR", "cpu")
QUIET = {"enable_progress_bar": False, "accelerator": ACCELERATOR}


def use(accelerator):
    """In this process, and in those that it starts."""
    global ACCELERATOR
    ACCELERATOR = QUIET["accelerator"] = os.environ["BENCHMARK_ACCELERATOR"] = accelerator


def export(folder, names=SHAPES):
    """Save the rows that rbmlab trains on, for the peers."""
    import rbmlab

    for name in names:
        rows = rbmlab.create("datamodules", name).splits.train
        np.savez(f"{folder}/{name}.npz", inputs=rows.blocks["inputs"], labels=rows.labels)


def _updates(rows, epochs, batch=BATCH):
    return epochs * -(-len(rows) // batch)


def _fit(data, model, finetune=None, **trainer):
    """A whole run, with its checks, its monitoring, its log and its checkpoints."""
    import rbmlab

    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        trainer = QUIET | trainer | {"default_root_dir": folder}
        return rbmlab.fit(model, data, finetune, trainer=trainer)


def eagerly(contestant, folder):
    os.environ["RBMLAB_KERNELS"] = "0"
    return contestant(folder)


PLAIN = {"schedule": "constant", "centred": False, "init_std": 0.01}
USUAL = {"lr": RATE, "momentum": 0.9, "penalty": LAPLACE} | PLAIN


def _pretraining(data, sizes, epochs, precision=None, **settings):
    """By default as mnist/ls_dbn trains a layer: CD-1, momentum and the Laplace penalty."""
    import rbmlab

    rows = data.splits.train
    settings = USUAL | settings

    def work():
        model = rbmlab.Pretraining(sizes, epochs, **settings)
        _fit(data, model, precision=precision, check_val_every_n_epoch=max(1, epochs // 5))
        return _updates(rows, epochs, data.batch_size)

    return work


def ours(folder, name, **settings):
    import rbmlab

    hidden, epochs = SHAPES[name]
    return _pretraining(rbmlab.create("datamodules", name), [hidden], epochs, **settings)


def updates_alone(folder, name, **settings):
    """The same by the bare loop: without Lightning, validation, the examination or files."""
    import rbmlab
    from rbmlab.config.config import Config
    from rbmlab.training.loop import Loop, stage_of
    from rbmlab.training.preparation import new_model
    from rbmlab.training.progress import Progress
    from rbmlab.training.stage import Place, Task

    (hidden, epochs), splits = SHAPES[name], rbmlab.create("datamodules", name).splits
    model = {"hidden_sizes": [hidden], "epochs": 1000 * epochs} | USUAL | settings
    config = Config.parse({"data": name, "model": model})
    task = Task.of(new_model(config, splits), splits, Place(may_round=True))
    loop = Loop(stage_of(task, Progress("layer1")))

    def work():
        loop.run(count := _updates(splits.train, epochs))
        return count

    return work


def ladder(folder, sampler):
    """100 hidden units on 3,000 binary digits, for long enough that the ladder grows."""
    import rbmlab
    from rbmlab.modalities.table.module import Table

    rows = (np.load(f"{folder}/mnist.npz")["inputs"][:3000] > 0.5).astype(np.float32)
    data = Table(path=rbmlab.Examples(rows), validation=0, test_fraction=0, public=True)

    def work():
        model = rbmlab.Pretraining([100], 200, sampler=sampler, optimizer="Adam", lr=0.003)
        _fit(data, model, check_val_every_n_epoch=200)
        return _updates(rows, 200)

    return work


def dense(folder, upper, batch=BATCH):
    """30,000 rows: binary MNIST with half of its pixels inverted, or a first layer's activity."""
    import rbmlab
    from rbmlab.estimators import RBMTransformer
    from rbmlab.modalities.table.module import Table

    rows = np.load(f"{folder}/mnist.npz")["inputs"][:30_000]
    if upper:
        rows = RBMTransformer(500, batch_size=BATCH, n_iter=2, random_state=0).fit_transform(rows)
    else:
        rows = ((rows > 0.5) ^ (np.random.default_rng(0).random(784) < 0.5)).astype(np.float32)
    data = Table(path=rbmlab.Examples(rows), batch_size=batch, validation=0, test_fraction=0)
    return _pretraining(data, [500], 3, lr=0.01)


def recipe(folder, name, epochs):
    """The first epochs of a shipped recipe."""
    import rbmlab
    from rbmlab.config.recipes import read_config

    config = read_config(name)
    data = rbmlab.create("datamodules", config["data"])
    rows = data.splits.train

    def work():
        _fit(data, rbmlab.Pretraining(**config["model"]), max_epochs=epochs, **config["trainer"])
        return _updates(rows, epochs)

    return work


def annealing(folder):
    """`test` of mnist/generative after five epochs, with 50 chains of 2,000 steps each way."""
    import rbmlab
    from rbmlab.config.recipes import read_config

    config = read_config("mnist/generative")
    data, model = (
        rbmlab.create("datamodules", config["data"]),
        config["model"] | {"ais_steps": 2000},
    )
    model = _fit(data, rbmlab.Pretraining(**model), max_epochs=5, **config["trainer"])

    def work():
        with warnings.catch_warnings(action="ignore"):
            rbmlab.evaluate(model, data)
        return 2 * 2000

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
        rbm = RBM(rows.shape[1], hidden, learning_rate=RATE, use_gpu=ACCELERATOR == "cuda")
        rbm.fit(dataset, BATCH, epochs)
        return _updates(rows, epochs)

    return work


def sweep(folder, stacked):
    """10 strengths by 5 seeds on Pendigits, fine-tuned, as a sweep runs them or one by one."""
    from rbmlab.sweeps.running import run_trials
    from rbmlab.sweeps.trials import full_config
    from rbmlab.sweeps.workers import Workers

    rows, (hidden, epochs) = np.load(f"{folder}/pendigits.npz")["inputs"], SHAPES["pendigits"]
    model = {"hidden_sizes": [hidden], "epochs": epochs, "momentum": 0.9, "lr": RATE}

    rest = {
        "finetune": {"epochs": epochs, "keep": "last"},
        "trainer": {"check_val_every_n_epoch": 50},
    }

    def work():
        configs = [
            full_config(
                {"data": "pendigits", "model": model | {"penalty": penalty}, "seed_everything": s}
                | rest
            )
            for penalty in ({"class_path": "laplace", "strength": n / 100} for n in range(1, 11))
            for s in range(5)
        ]
        parts = [configs] if stacked else [[config] for config in configs]
        workers = Workers({"accelerator": "cpu"})
        outcomes = [outcome for part in parts for _, outcome in run_trials(part, workers)]
        assert not any(outcome.error for outcome in outcomes)
        return 2 * len(outcomes) * _updates(rows, epochs)

    return work


def finetuning(folder, precision=None):
    import rbmlab

    data = rbmlab.create("datamodules", "mnist")
    rows = data.splits.train

    def work():
        stages = rbmlab.Pretraining([500, 500], 0), rbmlab.Finetuning(5, lr=0.001)
        _fit(data, *stages, precision=precision)
        return _updates(rows, 5)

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
    from rbmlab.modalities.table.module import Table

    words = np.random.default_rng(0).integers(vocabulary, size=100 * documents)
    places = np.arange(documents).repeat(100), words
    counts = csr_array((np.ones(len(words), np.float32), places), (documents, vocabulary))

    def work():
        data = Table(path=rbmlab.Examples(counts), units={"*": "counts"})
        _fit(data, rbmlab.Pretraining([120], 3, optimizer="Adam", lr=0.001, **PLAIN))
        return 1

    return work
