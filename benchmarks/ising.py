"""Samples of an RBM against the exact 8 x 8 Ising model at T = 2.269.

python benchmarks/ising.py [ROWS [SEEDS [FLAGS OF FIT]]]
"""

import sys
import tempfile
import time

import numpy as np

import rbmlab
from rbmlab.cli.main import main

SIDE, TEMPERATURE, SAMPLES = 8, 2.269, 100_000
NAMES = "energy", "magnetisation", "specific heat"


def monte_carlo(count, seed):
    """The last states of independent Metropolis chains, which flip one sublattice at a time."""
    rng = np.random.default_rng(seed)
    spins = rng.choice(np.int8([-1, 1]), (count, 1, 1)) * np.ones((SIDE, SIDE), np.int8)
    colours = np.indices((SIDE, SIDE)).sum(0) % 2
    for step in range(600):
        field = sum(np.roll(spins, shift, axis) for shift in (1, -1) for axis in (1, 2))
        flips = rng.random(spins.shape) < np.exp(-2 / TEMPERATURE * spins * field)
        spins = np.where(flips & (colours == step % 2), -spins, spins)
    return spins.reshape(count, -1)


def observables(rows):
    spins = np.asarray(rows, float).reshape(-1, SIDE, SIDE)
    energy = -(spins * (np.roll(spins, 1, 1) + np.roll(spins, 1, 2))).sum((1, 2))
    return np.array([energy.mean(), abs(spins.sum((1, 2))).mean(), energy.var() / TEMPERATURE**2])


def exact():
    """By the transfer matrix between rows. A Fourier sum gives the magnetisation's distribution."""
    rows = 1 - 2 * (np.arange(2**SIDE)[:, None] >> np.arange(SIDE) & 1)
    bonds = rows @ rows.T + (rows * np.roll(rows, 1, 1)).sum(1)

    def partition(beta, angle=0.0):
        matrix = np.exp(beta * bonds + 1j * angle * rows.sum(1))
        return np.trace(np.linalg.matrix_power(matrix, SIDE)).real

    beta, step, totals = 1 / TEMPERATURE, 1e-4, np.arange(-(SIDE**2), SIDE**2 + 1)
    low, middle, high = (np.log(partition(beta + shift)) for shift in (-step, 0, step))
    angles = 2 * np.pi * np.arange(len(totals)) / len(totals)
    shares = np.cos(np.outer(totals, angles)) @ [partition(beta, angle) for angle in angles]
    heat = beta**2 * (high - 2 * middle + low) / step**2
    return np.array([(low - high) / (2 * step), abs(totals) @ shares / shares.sum(), heat])


def errors(rows, truth):
    found = observables(rows) / truth - 1
    return ", ".join(f"{name} {error:+.2%}" for name, error in zip(NAMES, found, strict=True))


if __name__ == "__main__":
    count, seeds = (int(number) for number in [*sys.argv[1:3], *[20_000, 3][len(sys.argv[1:3]) :]])
    truth = exact()
    print("exact, a site:", dict(zip(NAMES, (truth / SIDE**2).round(4).tolist(), strict=True)))
    for seed in range(seeds):
        with tempfile.TemporaryDirectory() as folder:
            np.save(f"{folder}/ising.npy", rows := monte_carlo(count, seed))
            flags = [f"--data.path={folder}/ising.npy", f"--trainer.default_root_dir={folder}"]
            start = time.perf_counter()
            main(
                ["fit", "--config=table/spins", f"--seed_everything={seed}", *flags, *sys.argv[3:]]
            )
            samples = rbmlab.load(folder).sample(SAMPLES, random_state=seed)
        print(f"seed {seed}: Monte Carlo rows: {errors(rows, truth)}")
        print(
            f"seed {seed}: samples: {errors(samples, truth)}; {time.perf_counter() - start:.0f} s"
        )
