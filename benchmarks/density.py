"""`binary/density` on the Twenty Datasets, through the command line.

python benchmarks/density.py records FOLDER NAME...
python benchmarks/density.py rbms FOLDER NAME RBMS [FLAGS OF ITS TRAINING]

FOLDER has NAME.train.*, NAME.valid.* and NAME.test.*, without headers. RBMS is that package's
command, in an environment of its own. Our likelihood measures both models.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import h5py
import pandas as pd

RBMLAB = sys.executable, "-m", "rbmlab"
FIGURES = "", "_ais", "_reverse", "_reverse_error"


def timed(*command):
    start = time.perf_counter()
    subprocess.run([*map(str, command)], check=True, stdout=sys.stderr)
    return time.perf_counter() - start


def file_of(folder, name, split):
    return next(Path(folder).glob(f"{name}.{split}.*"))


def fit(folder, name, run, *flags):
    splits = {"path": "train", "validation_path": "valid", "test_path": "test"}
    files = [f"--data.{key}={file_of(folder, name, split)}" for key, split in splits.items()]
    place = f"--trainer.default_root_dir={run}"
    return timed(*RBMLAB, "fit", "--config=binary/density", *files, place, *flags)


def measured(run, *flags):
    took = timed(*RBMLAB, "test", f"--ckpt_path={run}", *flags)
    metrics = json.loads(Path(run, "metrics.json").read_text())
    return [metrics.get(f"test/log_likelihood{end}", float("nan")) for end in FIGURES], took


def records(work, folder, *names):
    print("name, cautious, AIS, reverse, its error, fit (s), test (s)")
    for name in names:
        took = fit(folder, name, work / name)
        figures, tested = measured(work / name)
        print(name, *(f"{x:.3f}" for x in figures), f"{took:.0f}", f"{tested:.0f}", flush=True)


def rbms(work, folder, name, command, *flags):
    """Its time, and that of the first of our runs, of ever more epochs, that is as likely."""
    with h5py.File(work / "rows.h5", "w") as file:
        file["samples"] = pd.read_csv(file_of(folder, name, "train"), header=None).to_numpy("f4")
    places = "-d", work / "rows.h5", "--filename", work / "rbms.h5"
    took = timed(command, "train", *places, "--device", "cpu", "--train_size", 0.999, *flags)
    timed(*RBMLAB, "import", work / "rbms.h5", "--output", work / "model.ckpt")
    test = f"--data.test_path={file_of(folder, name, 'test')}", "--model.likelihood=cautious"
    (theirs, *_), _ = measured(work, *test)
    print(f"rbms: {theirs:.3f} in {took:.0f} s", flush=True)
    for epochs in (10 * 2**power for power in range(8)):
        run = work / str(epochs)
        took = fit(folder, name, run, "--model.trials=0", f"--model.epochs={epochs}")
        (ours, *_), _ = measured(run)
        print(f"rbmlab, {epochs} epochs: {ours:.3f} in {took:.0f} s", flush=True)
        if ours >= theirs:
            break


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        {"records": records, "rbms": rbms}[sys.argv[1]](Path(scratch), *sys.argv[2:])
