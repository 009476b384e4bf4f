"""Time, peak memory and accuracy of streamed runs beside those in memory (Linux).

    python benchmarks/streaming.py FOLDER [CONTEST ...]

The contests are recipe, small, wide and ranks. FOLDER keeps the generated tables, about 7 GB, and
each finished run's figures, so a second call goes on where the first stopped. Ten million rows in
memory need 21 GB. To cap the streamed runs, name a cgroup's cgroup.procs in CAPPED.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

SMALL = "--model.hidden_sizes [64,32] --model.epochs 1 --finetune.epochs 1 --finetune.pieces 0"
FIT = "fit --config table/classifier --data.label label --data.validation 10000"
MILLION = 10**6

# The file, whether it is streamed, and further flags.
SHUFFLED_AND_SORTED = [("", False), ("", True), ("-sorted", True)]
CONTESTS = {
    "recipe": [
        *((f"1{order}.parquet", streamed, "") for order, streamed in SHUFFLED_AND_SORTED),
        ("10.parquet", False, ""),
        ("10-sorted.parquet", True, ""),
    ],
    "small": [
        *(
            (f"1{order}.parquet", streamed, f"{SMALL} --seed_everything {seed}")
            for seed in range(3)
            for order, streamed in SHUFFLED_AND_SORTED
        ),
        *(("1.csv", streamed, SMALL) for streamed in (False, True)),
    ],
    "wide": [
        (f"wide.{kind}", streamed, f"{SMALL} --data.validation 1000")
        for kind in ("parquet", "csv")
        for streamed in (False, True)
    ],
}


def table(rows, seed, columns=50):
    """Twelve overlapping clusters of four classes, seen through noisy columns."""
    import numpy as np
    import pyarrow as pa

    fixed, rng = np.random.default_rng(0), np.random.default_rng(seed)
    centres, mixing = fixed.normal(size=(12, 10)), fixed.normal(size=(10, columns))
    clusters = rng.integers(12, size=rows)
    values = (centres[clusters] + rng.normal(size=(rows, 10))) @ mixing
    values = (values + 2 * rng.normal(size=(rows, columns))).astype(np.float32).round(3)
    return pa.table({f"x{at}": values[:, at] for at in range(columns)} | {"label": clusters % 4})


def write_tables():
    import pyarrow as pa
    from pyarrow.csv import write_csv
    from pyarrow.parquet import write_table

    for millions in (1, 10):
        rows = pa.concat_tables(table(MILLION, seed + 1) for seed in range(millions))
        write_table(rows, f"{millions}.parquet")
        write_table(rows.sort_by("label"), f"{millions}-sorted.parquet")
    write_csv(rows[:MILLION], "1.csv")
    write_table(table(100_000, 100), "test.parquet")
    write_table(rows := table(50_000, 1, 1000), "wide.parquet")
    write_csv(rows, "wide.csv")
    write_table(table(5000, 100, 1000), "wide-test.parquet")


def rbmlab(line, capped=False):
    """Seconds, and the peak resident memory in GB."""
    group = os.environ.get("CAPPED") if capped else None
    began, command = time.perf_counter(), [sys.executable, "-m", "rbmlab", *line.split()]
    enter = group and (lambda: Path(group).write_text(str(os.getpid())))
    with Path("log.txt").open("a") as log:
        process = subprocess.Popen(command, stdout=log, stderr=log, preexec_fn=enter)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, f"{line} failed. See log.txt."
    return time.perf_counter() - began, usage.ru_maxrss * 1024 / 1e9


def measured(name, streamed, flags):
    test = f"--data.test_path {'wide-' * name.startswith('wide')}test.parquet"
    line = f"{FIT} --data.path {name} {test} --data.stream {streamed} {flags}"
    done = json.loads(Path("done.json").read_text()) if Path("done.json").exists() else {}
    if line not in done:
        shutil.rmtree("run", ignore_errors=True)
        seconds, peak = rbmlab(f"{line} --trainer.default_root_dir run", capped=streamed)
        rbmlab(f"test --ckpt_path run {test}")
        done[line] = (
            seconds,
            peak,
            json.loads(Path("run/metrics.json").read_text())["test/accuracy"],
        )
        Path("done.json").write_text(json.dumps(done))
    return done[line]


def bytes_read(name):
    """By each of four ranks, in its reads of any file, from before its survey to its last epoch."""
    import psutil

    from rbmlab import Pretraining, create, fit

    def run(path):
        data = create(
            "datamodules", "table", path=path, label="label", stream=True, batch_size=10_000
        )
        fit(
            Pretraining([8], 1),
            data,
            trainer={"accelerator": "cpu", "devices": 4, "enable_progress_bar": False},
        )

    run("test.parquet")  # after which nothing is left to import
    before = psutil.Process().io_counters().read_chars
    run(name)
    from rbmlab.core.ranks import Ranks

    each = Ranks.current().gather(psutil.Process().io_counters().read_chars - before)
    if Ranks.current().rank == 0:
        shares = ", ".join(f"{read / sum(each):.1%}" for read in each)
        size = Path(name).stat().st_size / 1e9
        print(f"{name}, {size:.2f} GB: {sum(each) / 1e9:.2f} GB read, as {shares}")


def main(folder, *contests):
    script = Path(__file__).absolute()
    Path(folder).mkdir(parents=True, exist_ok=True)
    os.chdir(folder)
    if not Path("wide-test.parquet").exists():
        with ProcessPoolExecutor(1) as pool:  # a child's peak memory starts from its parent's
            pool.submit(write_tables).result()
    for title in contests or [*CONTESTS, "ranks"]:
        if title == "ranks":
            for name in ("10.parquet", "1.csv"):
                subprocess.run([sys.executable, script, "--ranks", name], check=True)
            continue
        print(f"\n| {title} | rows | seconds | peak GB | accuracy |\n|---|---|---|---|---|")
        for name, streamed, flags in CONTESTS[title]:
            seconds, peak, accuracy = measured(name, streamed, flags)
            way = "streamed" if streamed else "in memory"
            print(f"| {name} | {way} | {seconds:.0f} | {peak:.2f} | {accuracy:.2%} |", flush=True)


if __name__ == "__main__":
    bytes_read(sys.argv[2]) if sys.argv[1] == "--ranks" else main(*sys.argv[1:])
