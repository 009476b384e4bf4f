"""The time of an update, beside the peers (Linux). jobs.py times whole jobs.

    pip install learnergy tomotopy ./plugins/penalties ./plugins/units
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

ROUNDS = int(os.environ.get("ROUNDS", 3))
mnist, pendigits = partial(c.ours, name="mnist"), partial(c.ours, name="pendigits")


def both_paths(contestant, **settings):
    work = partial(contestant, **settings)
    return {"the eager path": partial(c.eagerly, work), "rbmlab": work}


# The first contestant of each contest is the one that ratios are taken to.
CONTESTS = {
    "mnist": {
        "scikit-learn": partial(c.scikit_learn, name="mnist"),
        "learnergy": partial(c.learnergy, name="mnist"),
        "rbmlab": mnist,
        "its updates alone": partial(c.updates_alone, name="mnist"),
        "with `32-true`": partial(mnist, precision="32-true"),
        "with a plugin's penalty": partial(mnist, penalty="normal"),
        "with a plugin's penalty on rows": partial(mnist, penalty="group_lasso"),
        "with visible spins": partial(mnist, visible_units="spin", lr=0.005),
        "with a plugin's spins": partial(mnist, visible_units="ising", lr=0.005),
        "with a plugin's Poisson units": partial(mnist, visible_units="poisson", lr=0.005),
        "the eager path": partial(c.eagerly, mnist),
    },
    "pendigits": {
        "scikit-learn": partial(c.scikit_learn, name="pendigits"),
        "learnergy": partial(c.learnergy, name="pendigits"),
        "rbmlab": pendigits,
        "its updates alone": partial(c.updates_alone, name="pendigits"),
        "with a plugin's penalty": partial(pendigits, penalty="normal"),
        "the eager path": partial(c.eagerly, pendigits),
    },
    "sweep": {
        "one by one": partial(c.sweep, stacked=False),
        "stacked": partial(c.sweep, stacked=True),
    },
    "ladder": {name: partial(c.ladder, sampler=name) for name in ("persistent", "trajectory")},
    "gaussian": both_paths(c.ours, name="mnist", visible_units="gaussian", lr=0.002),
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


def whole(folder, arguments):
    """The seconds that Python takes with these arguments, and its peak memory in GB."""
    began, silent = time.perf_counter(), subprocess.DEVNULL
    child = subprocess.Popen([sys.executable, *arguments], cwd=folder, stdout=silent, stderr=silent)
    _, status, usage = os.wait4(child.pid, 0)
    assert status == 0, arguments
    return time.perf_counter() - began, usage.ru_maxrss * 1024 / 1e9


if __name__ == "__main__":
    print(f"{len(os.sched_getaffinity(0))} cores; the median of {ROUNDS} rounds, with their range")
    with tempfile.TemporaryDirectory() as folder:
        for title in sys.argv[1:] or [*CONTESTS, "retrieval"]:
            with process() as pool:
                pool.submit(retrieval.race if title == "retrieval" else c.export, folder).result()
            if title in CONTESTS:
                contest(title, folder)
            sys.stdout.flush()
