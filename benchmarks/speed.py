"""rbmlab's real `fit` path beside its peers (Linux).

    pip install learnergy tomotopy ./plugins/penalties
    python benchmarks/speed.py [CONTEST ...]

Each contestant has a process of its own, with as many threads as there are cores. They take
turns, round after round, so run nothing else meanwhile.
"""

import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import contestants as c
import retrieval

ROUNDS = 5
mnist, pendigits = partial(c.ours, name="mnist"), partial(c.ours, name="pendigits")
AS_PEERS = {"penalty": None, "momentum": None, "sampler": "persistent", "bias_from_data": False}


def both_paths(contestant, **settings):
    work = partial(contestant, **settings)
    return {"the eager path": partial(c.eagerly, work), "rbmlab": work}


# The first contestant of each contest is the one that ratios are taken to.
CONTESTS = {
    "mnist": {
        "scikit-learn": partial(c.scikit_learn, name="mnist"),
        "learnergy": partial(c.learnergy, name="mnist"),
        "rbmlab": mnist,
        "with `32-true`": partial(mnist, precision="32-true"),
        "with no penalty": partial(mnist, penalty=None),
        "with a plugin's penalty": partial(mnist, penalty="normal"),
        "with scikit-learn's settings": partial(mnist, **AS_PEERS),
        "the eager path": partial(c.eagerly, mnist),
    },
    "pendigits": {
        "scikit-learn": partial(c.scikit_learn, name="pendigits"),
        "learnergy": partial(c.learnergy, name="pendigits"),
        "rbmlab": pendigits,
        "with a plugin's penalty": partial(pendigits, penalty="normal"),
        "the eager path": partial(c.eagerly, pendigits),
        "each of 250 models in a sweep": c.stack,
    },
    "rsm": both_paths(c.recipe, name="newsgroups/plain", epochs=3),
    "hybrid": both_paths(c.recipe, name="newsgroups/hybrid", epochs=3),
    "ais": both_paths(c.annealing),
    "half": both_paths(c.dense, upper=False),
    "upper": both_paths(c.dense, upper=True),
    "finetuning": {
        "a plain PyTorch loop, float32": c.plain_loop,
        "rbmlab, float32": partial(c.finetuning, precision="32-true"),
        "rbmlab": c.finetuning,
    },
    "scaling": {
        "5,000 documents, 2,000 words": partial(c.corpus, documents=5000, vocabulary=2000),
        "50,000 documents, 2,000 words": partial(c.corpus, documents=50_000, vocabulary=2000),
        "5,000 documents, 20,000 words": partial(c.corpus, documents=5000, vocabulary=20_000),
    },
}

_prepared = []


def prepare(contestant, folder):
    os.chdir(folder)
    _prepared.append(contestant(folder))


def timed():
    """Seconds for each unit of work, and the process's peak memory in GB."""
    began = time.perf_counter()
    count = _prepared[0]()
    seconds = time.perf_counter() - began
    peak = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    return seconds / count, int(peak) * 1024 / 1e9


def process():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def spread(values, digits):
    low, middle, high = min(values), statistics.median(values), max(values)
    return f"{middle:,.{digits}f} ({low:,.{digits}f}-{high:,.{digits}f})"


def contest(title, folder):
    with ExitStack() as stack:
        pools = {name: stack.enter_context(process()) for name in CONTESTS[title]}
        for ready in [
            pools[n].submit(prepare, contestant, folder)
            for n, contestant in CONTESTS[title].items()
        ]:
            ready.result()
        rounds = [{n: p.submit(timed).result() for n, p in pools.items()} for _ in range(ROUNDS)]
    times = {name: [results[name][0] for results in rounds] for name in pools}
    first = statistics.median(next(iter(times.values())))
    whole = title == "scaling"
    heads = "seconds | times as long" if whole else "µs an update | times as fast"
    print(f"\n| {title} | {heads} | peak GB |\n|---|---|---|---|")
    for name, seconds in times.items():
        ratio = statistics.median(seconds) / first
        shown = spread(
            seconds if whole else [1e6 * t for t in seconds],
            1 if min(seconds) < 1e-4 or whole else 0,
        )
        ratio, peak = ratio if whole else 1 / ratio, rounds[-1][name][1]
        print(f"| {name} | {shown} | {ratio:.2f} | {peak:.2f} |")


STARTS = [
    "predict --ckpt_path table --input rows.csv --output out.csv",
    "sample --ckpt_path rbm --count 1 --steps 1 --output out.csv",
    "impute --ckpt_path rbm --input rows.csv --output out.csv",
    "topics --ckpt_path text",
    "retrieve --ckpt_path text moon",
]
"""Commands on models so small that all the time is their start."""


def tiny_runs(folder):
    Path(folder, "rows.csv").write_text("a,b,kind\n" + "1.5,2,x\n3,4.5,y\n0,1,y\n" * 10)
    Path(folder, "texts.txt").write_text("the moon has an orbit\nbread and soup\n" * 10)
    for line in [
        "table/classifier --data.path rows.csv --data.label kind --trainer.default_root_dir table",
        "text/topics --data.path texts.txt --trainer.default_root_dir text",
    ]:
        whole(folder, f"-m rbmlab fit --trainer.max_steps 1 --config {line}".split())
    # One that is hardly trained would refuse to sample and to impute.
    line = "table/rbm --data.path rows.csv --data.public true --trainer.default_root_dir rbm"
    whole(folder, f"-m rbmlab fit --config {line}".split())


def whole(folder, arguments):
    """The seconds that Python takes with these arguments, and its peak memory in GB."""
    began, silent = time.perf_counter(), subprocess.DEVNULL
    child = subprocess.Popen([sys.executable, *arguments], cwd=folder, stdout=silent, stderr=silent)
    _, status, usage = os.wait4(child.pid, 0)
    assert status == 0, arguments
    return time.perf_counter() - began, usage.ru_maxrss * 1024 / 1e9


def commands(folder):
    tiny_runs(folder)
    lines = ["--help", "--version", "recipes", *STARTS]
    cases = {
        f"rbmlab {line.split(' --ckpt')[0]}": ["-m", "rbmlab", *line.split()] for line in lines
    }
    cases["rbmlab.load"] = ["-c", "import rbmlab; rbmlab.load('table')"]
    cases["import torch"] = ["-c", "import torch"]
    print("\n| command | seconds | peak GB |\n|---|---|---|")
    for name, arguments in cases.items():
        rounds = [whole(folder, arguments) for _ in range(2 * ROUNDS - 1)]
        print(f"| `{name}` | {spread([timing[0] for timing in rounds], 2)} | {rounds[-1][1]:.2f} |")


if __name__ == "__main__":
    print(f"{len(os.sched_getaffinity(0))} cores; the median of {ROUNDS} rounds, with their range")
    with tempfile.TemporaryDirectory() as folder:
        for title in sys.argv[1:] or [*CONTESTS, "retrieval", "commands"]:
            with process() as pool:
                pool.submit(retrieval.race if title == "retrieval" else c.export, folder).result()
            if title in CONTESTS:
                contest(title, folder)
            elif title == "commands":
                commands(folder)
            sys.stdout.flush()
