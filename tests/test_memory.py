"""What does not fit is refused, by the tightest limit that this process is under."""

import gzip
import resource
from pathlib import Path

import numpy as np
import psutil
import pytest

from rbmlab import memory
from tests.helpers import CLASSIFIER, INTO, finish, many_rows, output, start

GB = 10**9


def group(folder, **files):
    Path("groups", folder).mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        Path("groups", folder, f"memory.{name}").write_text(f"{content}\n")


@pytest.fixture
def membership(monkeypatch):
    monkeypatch.setattr(memory, "CGROUPS", Path("groups"))
    monkeypatch.setattr(memory, "MEMBERSHIP", Path("membership"))
    return Path("membership").write_text


def test_a_limit_further_up_counts_and_cached_files_do_not(membership):
    membership("0::/job/step\n")
    group("job/step", max="max", current=GB)
    group(
        "job", max=100 * GB, current=100 * GB - 5, stat="anon 7\nactive_file 20\ninactive_file 300"
    )
    assert memory.free_memory() == (325, " within the limit of this container or job")


def test_the_first_version_in_a_container_that_sees_its_own_group_as_the_root(membership):
    membership("5:cpu:/docker/a\n4:memory:/docker/a\n")
    statistics = "inactive_file 1\ntotal_inactive_file 40"
    group("memory", limit_in_bytes=100 * GB, usage_in_bytes=100 * GB - 2, stat=statistics)
    assert memory.free_memory()[0] == 42


@pytest.mark.parametrize(
    "job",
    [
        {"MEM_PER_NODE": 100},
        {"MEM_PER_CPU": 25, "CPUS_ON_NODE": 4},
        {"MEM_PER_NODE": 400, "STEP_TASKS_PER_NODE": "4(x2),3"},
    ],
)
def test_a_jobs_memory_is_shared_by_its_ranks(job, monkeypatch):
    for name, value in job.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    free, where = memory.free_memory()
    assert free == pytest.approx(100 * 2**20 - psutil.Process().memory_info().rss, abs=10**7)
    assert "SLURM" in where


def _under_a_ulimit():
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + GB // 10, -1))
    memory.require_memory(GB, 1, 1)


def test_a_ulimit():
    assert (
        finish(start(_under_a_ulimit)) == [1]
        and "MB is free within this process's ulimit" in output()
    )


@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz", "t.parquet", "t.npy"])
def test_rows_that_do_not_fit_are_refused_with_advice_that_works(name, monkeypatch, cli, refused):
    frame = many_rows(300).drop(columns="city").assign(group=np.arange(300) % 2)
    frame = frame.iloc[np.arange(250_000) % 300].fillna(0)
    text = frame.to_csv(index=False).encode()
    Path("t.csv").write_bytes(text), Path("t.csv.gz").write_bytes(gzip.compress(text, 1))
    frame.to_parquet("t.parquet", index=False), np.save("t.npy", frame)
    monkeypatch.setattr(memory, "free_memory", lambda: (2 * 10**7, " here"))
    line = f"{CLASSIFIER} --data.path {name} --data.label -1 --trainer.max_steps 1 {INTO} run"
    assert "20 MB is free here. To read it in chunks, set --data.stream true" in refused(line)
    assert "streamed training rows" in cli(f"{line} --data.stream true")
