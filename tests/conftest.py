import gc
import gzip
import io
import os
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from rbmlab import registry
from rbmlab.sweeps.trials import clear_data_cache
from tests.helpers import documents, in_small_chunks, run_cli

REAL_DATA = os.environ.get("RBMLAB_DATA")

torch.set_num_threads(1)


def pytest_collection_finish():
    gc.freeze()  # or each full collection walks all that torch and Lightning made on import


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session")
def tiny_data(tmp_path_factory):
    """Generated files in the formats of the three standard data sets."""
    root, rng = tmp_path_factory.mktemp("data"), np.random.default_rng(0)
    for name in ("mnist", "pendigits", "20newsgroups"):
        (root / name).mkdir()
    shapes = rng.random((10, 28, 28)) < 0.2
    for prefix, rows in (("train", 300), ("t10k", 50)):
        labels = np.arange(rows) % 10
        images = shapes[labels] * rng.integers(100, 256, (rows, 28, 28))
        for kind, array in (("images-idx3", images), ("labels-idx1", labels)):
            header = np.array([0x800 + array.ndim, *array.shape], ">u4").tobytes()
            content = gzip.compress(header + array.astype(np.uint8).tobytes())
            (root / "mnist" / f"{prefix}-{kind}-ubyte.gz").write_bytes(content)
    strokes = rng.integers(10, 90, (10, 16))
    for name, rows in (("tra", 300), ("tes", 50)):
        labels = np.arange(rows) % 10
        table = np.c_[strokes[labels] + rng.integers(-10, 10, (rows, 16)), labels]
        np.savetxt(root / "pendigits" / f"pendigits.{name}", table, "%3d", ",")
    with tarfile.open(root / "20newsgroups" / "20news-bydate.tar.gz", "w:gz") as tar:
        for split, rows in (("train", 120), ("test", 30)):
            for number, (text, group) in enumerate(zip(*documents(rows, rows), strict=True)):
                post = (
                    f"From: caf\xe9\nSubject: heading\n\n{text} only{split}\n> quoted\n--\nsigned"
                )
                member = tarfile.TarInfo(f"20news-bydate-{split}/{group}/{number}")
                member.size = len(post)
                tar.addfile(member, io.BytesIO(post.encode("latin-1")))
    return root


@pytest.fixture(autouse=True)
def sandbox(tmp_path, tiny_data, monkeypatch):
    """Every test works in a folder of its own, on the tiny data, with an empty cache.

    What it registers is forgotten afterwards.
    """
    clear_data_cache()
    monkeypatch.setattr(registry, "_registered", {})
    for name in [own for own in os.environ if own.startswith("SLURM_")]:
        monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RBMLAB_DATA", str(tiny_data))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")


@pytest.fixture
def eager(monkeypatch):
    monkeypatch.setenv("RBMLAB_KERNELS", "0")


@pytest.fixture
def no_grad():
    with torch.no_grad():
        yield


@pytest.fixture
def real_data(monkeypatch):
    if not (REAL_DATA and Path(REAL_DATA, "mnist").is_dir()):
        pytest.skip("needs the standard data in RBMLAB_DATA")
    monkeypatch.setenv("RBMLAB_DATA", REAL_DATA)
    return Path(REAL_DATA)


@pytest.fixture
def cli(capsys):
    """Run a command in this process and return all that it printed; it must succeed."""

    def run(line, *more, status=0):
        found = run_cli(line, *more)
        output = "".join(capsys.readouterr())
        assert found == status, output
        return output

    return run


@pytest.fixture
def refused(cli):
    """Run a command that must end in one error message, and return it."""

    def run(line, *more):
        output = cli(line, *more, status=1)
        assert output.count("error: ") == 1 and "Traceback" not in output
        return output[output.index("error: ") :]

    return run


@pytest.fixture
def people():
    """A table with every kind of column, whose label follows from `height` and `city`."""
    rng = np.random.default_rng(0)
    city = rng.choice(["Oslo", "Lima", "São Paulo"], 240)
    height = rng.normal(1.7, 0.1, 240).round(2)
    frame = pd.DataFrame(
        {
            "height": height,
            "income": rng.integers(500, 600, 240) * 100,
            "smoker": rng.choice(["yes", "no"], 240),
            "city": city,
            "group": np.where(city == "Oslo", "north", np.where(height > 1.7, "tall", "short")),
        }
    )
    frame.to_csv("people.csv", index=False)
    return frame


@pytest.fixture
def small_chunks(monkeypatch):
    in_small_chunks(monkeypatch.setattr)
