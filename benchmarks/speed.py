"""Updates a second on MNIST, 784 x 500, batch 100, one Gibbs step: rbmlab and scikit-learn.

    python benchmarks/speed.py

Each time is that of a whole `fit` call, with its set-up, its monitoring and its checkpoints. The
contestants take turns, with the same threads. Run nothing else meanwhile.
"""

import statistics
import tempfile
import time

import torch
from sklearn.neural_network import BernoulliRBM
from threadpoolctl import threadpool_limits

import rbmlab
from rbmlab.training.trainers import has_native_bfloat16

EPOCHS, ROUNDS, BATCH, HIDDEN = 3, 3, 100, 500


def ours(data, precision, penalty=None):
    with tempfile.TemporaryDirectory() as folder:
        trainer = {"default_root_dir": folder, "precision": precision, "accelerator": "cpu"}
        model = rbmlab.Pretraining([HIDDEN], EPOCHS, penalty=penalty, sampler="persistent")
        rbmlab.fit(model, data, trainer=trainer | {"enable_progress_bar": False})


def bare_products(updates):
    """An update's products alone in float32, which no float32 trainer can beat."""
    rows, hidden = torch.rand(2 * BATCH, 784), torch.rand(2 * BATCH, HIDDEN)
    weight = torch.rand(784, HIDDEN)
    for _ in range(updates):
        rows[:BATCH] @ weight, hidden[:BATCH] @ weight.T, rows[BATCH:] @ weight, rows.T @ hidden


def main():
    data = rbmlab.create("datamodules", "mnist", batch_size=BATCH)
    rows = data.train.blocks["inputs"].numpy()
    updates = EPOCHS * len(rows) // BATCH
    peer = BernoulliRBM(HIDDEN, batch_size=BATCH, n_iter=EPOCHS, learning_rate=0.05)
    contestants = {
        "scikit-learn, float32": lambda: peer.fit(rows),
        "rbmlab, float32": lambda: ours(data, "32-true"),
        "rbmlab, float32, laplace": lambda: ours(data, "32-true", "laplace"),
        "the products alone, float32": lambda: bare_products(updates),
    }
    if has_native_bfloat16("cpu"):
        contestants["rbmlab, bfloat16"] = lambda: ours(data, "bf16-mixed")
    else:
        print("This processor has no native bfloat16, so that path is not timed.")
    rates = {name: [] for name in contestants}
    with threadpool_limits(torch.get_num_threads()):
        for _ in range(ROUNDS):
            for name, run in contestants.items():
                began = time.perf_counter()
                run()
                rates[name].append(updates / (time.perf_counter() - began))
    baseline = statistics.median(rates["scikit-learn, float32"])
    print(f"{torch.get_num_threads()} threads, {ROUNDS} rounds of {updates:,} updates")
    for name, own in rates.items():
        median = statistics.median(own)
        print(f"{name:<30}{median:6.0f} ({min(own):.0f}-{max(own):.0f}) {median / baseline:5.2f}x")


if __name__ == "__main__":
    main()
