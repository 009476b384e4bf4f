"""Checks and times rbmlab on GPUs (Linux). Run nothing else on them meanwhile.

    pip install ".[dev]" learnergy
    python benchmarks/gpu.py [checks] [one] [several]

`checks` runs the tests that need a GPU. `one` times MNIST beside learnergy, with and without CUDA
graphs. `several` trains one large layer on one, two and four devices, from memory and as a stream.
With `--accelerator cpu`, processes stand in for the devices, which tries the command itself.
"""

import argparse
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import contestants as c
import numpy as np
import speed

ROWS, BATCH = 49_152, 4096
HIDDEN_AND_EPOCHS = {"cuda": (4096, 20), "cpu": (64, 2)}
TOLERANCE = 0.1
"""Of the reconstruction error on several devices, or of a stream, relative to one device's."""


def checks(_):
    tests = [sys.executable, "-m", "pytest", "-q", "-rs", "-m", "gpu"]
    return subprocess.run(tests, cwd=Path(__file__).parents[1], check=False).returncode == 0


def with_graphs(value, folder):
    os.environ["RBMLAB_CUDA_GRAPHS"] = value
    return c.ours(folder, "mnist")


def one(folder):
    peers = {"learnergy": partial(c.learnergy, name="mnist")}
    if not importlib.util.find_spec("learnergy"):
        print("learnergy is not installed, so it is left out.")
        peers = {}
    speed.CONTESTS["one device"] = peers | {
        "rbmlab, eager": partial(c.eagerly, partial(with_graphs, "0")),
        "rbmlab, CUDA graphs": partial(with_graphs, "1"),
    }
    if c.ACCELERATOR == "cpu":
        del speed.CONTESTS["one device"]["rbmlab, CUDA graphs"]
    speed.contest("one device", folder)
    return True


def several(folder):
    import torch

    rows = np.load(f"{folder}/mnist.npz")["inputs"][:ROWS]
    np.save(f"{folder}/rows.npy", rows)
    most = torch.cuda.device_count() if c.ACCELERATOR == "cuda" else 4
    print(
        "\n| devices | rows | µs an update | times as fast | reconstruction error |",
        "|---" * 5 + "|",
        sep="\n",
    )
    first, agree = None, True
    for devices in (count for count in (1, 2, 4) if count <= most):
        for source in ("in memory", "streamed"):
            arguments = ["--accelerator", c.ACCELERATOR, "--train", str(devices), source]
            subprocess.run(
                [sys.executable, Path(__file__).absolute(), *arguments], cwd=folder, check=True
            )
            seconds, error = json.loads(Path(folder, "result.json").read_text())
            first = first or (seconds, error)
            agree &= abs(error / first[1] - 1) < TOLERANCE
            figures = f"{1e6 * seconds:,.0f} | {first[0] / seconds:.2f} | {error:.4f}"
            print(f"| {devices} | {source} | {figures} |", flush=True)
    return agree


def train(devices, source):
    """Twice, since the first time also starts the ranks and reads the rows."""
    import rbmlab

    arguments = {"batch_size": BATCH, "validation": 0, "test_fraction": 0}
    data = rbmlab.create(
        "datamodules", "table", path="rows.npy", stream=source == "streamed", **arguments
    )
    hidden, epochs = HIDDEN_AND_EPOCHS[c.ACCELERATOR]
    trainer = c.QUIET | {"devices": int(devices), "check_val_every_n_epoch": epochs}
    for passes in (1, epochs):
        began = time.perf_counter()
        settings = rbmlab.Pretraining([hidden], passes, lr=0.01, centred=False)
        model = rbmlab.fit(settings, data, trainer=trainer)
    seconds = (time.perf_counter() - began) / model.history[-1]["step"]
    if os.environ.get("LOCAL_RANK", "0") == "0":
        error = model.history[-1]["layer1/train/reconstruction_error"]
        Path("result.json").write_text(json.dumps([seconds, error]))


def main():
    parts = {"checks": checks, "one": one, "several": several}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("parts", nargs="*", default=[*parts], help="checks, one or several")
    parser.add_argument("--accelerator", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--train", nargs=2, help=argparse.SUPPRESS)
    given = parser.parse_args()
    c.use(given.accelerator)
    os.environ.pop("SLURM_NTASKS", None)  # within a job, too, Lightning is to start the ranks
    if given.train:
        return train(*given.train)
    import torch

    count = torch.cuda.device_count()
    if unknown := {*given.parts} - {*parts}:
        parser.error(f"there is no part {', '.join(unknown)}")
    if given.accelerator == "cuda" and not count:
        parser.error("torch finds no GPU. To try this command without one, add --accelerator cpu")
    names = [*map(torch.cuda.get_device_name, range(count))] if given.accelerator == "cuda" else []
    print(f"torch {torch.__version__} on {', '.join(names) or 'the CPU'}", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        c.export(folder, ["mnist"])
        failed = [name for name in given.parts if not parts[name](folder)]
    print(f"\nFailed: {', '.join(failed)}." if failed else "\nNo check failed.")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
