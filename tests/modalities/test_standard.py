"""The standard data modules, their splits and their downloads."""

import hashlib
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from rbmlab import RbmlabError, create
from rbmlab.data.splits import split_rows
from rbmlab.io.downloads import Download
from tests.helpers import finish, free_port, start

CONTENT = b"rows " * 1000
CHECKSUM = hashlib.sha256(CONTENT).hexdigest()


@pytest.fixture
def server():
    """Serves /good/, /short/ (cut off), /wrong/ and /gone/ on loopback, and lists the requests."""
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            body = {"good": CONTENT, "short": CONTENT[:99], "wrong": CONTENT.upper()}
            if self.path.startswith("/gone/"):
                return self.send_error(404)
            self.send_response(200)
            self.send_header("Content-Length", str(len(CONTENT)))
            self.end_headers()
            self.wfile.write(body[self.path.split("/")[1]])

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as httpd:
        threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
        mirrors = {
            k: f"http://127.0.0.1:{httpd.server_port}/{k}/"
            for k in ("good", "short", "wrong", "gone")
        }
        yield mirrors | {"dead": f"http://127.0.0.1:{free_port()}/"}, asked
        httpd.shutdown()


@pytest.mark.parametrize("fault", ["dead", "short", "wrong"])
def test_a_bad_mirror_gives_way_to_the_next(fault, server):
    mirrors, _ = server
    folder = Download.mirrored("set", [mirrors[fault], mirrors["good"]], {"f.bin": CHECKSUM}).fetch(
        "root"
    )
    assert (folder / "f.bin").read_bytes() == CONTENT


@pytest.mark.parametrize("fault", ["dead", "short", "wrong"])
def test_with_no_good_mirror_the_message_says_what_to_put_where(fault, server):
    source = Download.mirrored("set", [server[0][fault]], {"f.bin": CHECKSUM})
    with pytest.raises(RbmlabError, match=r"(?s)Put these files in root/set.*f\.bin"):
        source.fetch("root")
    assert {path.name for path in Path("root/set").iterdir()} <= {".lock"}


def test_a_download_can_be_shared_and_a_refusal_gives_its_status(server):
    Path("usual").touch()
    folder = Download.mirrored("set", [server[0]["good"]], {"f.bin": CHECKSUM}).fetch("root")
    assert (folder / "f.bin").stat().st_mode == Path("usual").stat().st_mode
    with pytest.raises(RbmlabError, match="HTTP 404 Not Found"):
        Download.mirrored("other", [server[0]["gone"]], {"f.bin": CHECKSUM}).fetch("root")


def _fetch(source):
    source.fetch("root")


@pytest.mark.slow
def test_of_several_processes_one_downloads(server):
    mirrors, asked = server
    source = Download.mirrored("set", [mirrors["good"]], {"f.bin": CHECKSUM})
    assert finish(start(_fetch, source, ranks=4)) == [0] * 4
    assert asked == ["/good/f.bin"]


@pytest.mark.parametrize(
    ("data", "file"),
    [
        ("mnist", "mnist/train-images-idx3-ubyte.gz"),
        ("mnist", "mnist/t10k-labels-idx1-ubyte.gz"),
        ("pendigits", "pendigits/pendigits.tra"),
        ("pendigits", "pendigits/pendigits.tes"),
        ("newsgroups", "20newsgroups/20news-bydate.tar.gz"),
    ],
)
def test_a_damaged_file_is_refused_before_training(data, file, tiny_data, refused):
    path = shutil.copytree(tiny_data, "copy") / Path(file)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2 + 9])
    assert f"{path} is damaged" in refused(f"fit --data {data} --data.root copy")


@settings(derandomize=True, database=None, suppress_health_check=list(HealthCheck), deadline=None)
@given(
    sizes=st.lists(st.integers(1, 40), min_size=1, max_size=6),
    validation=st.floats(0, 0.9),
    held_out=st.floats(0, 0.5),
)
def test_splits_part_the_rows_and_keep_every_class_in_training(sizes, validation, held_out):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    split = split_rows(labels, sizes, 0, validation=validation, held_out=held_out, per_class=None)
    assert sorted(np.concatenate(split)) == list(range(len(labels)))
    assert set(labels[split.train]) == set(labels)


def test_the_validation_split_is_stratified_and_follows_the_seed():
    labels = np.repeat([0, 1, 2], [700, 200, 100])
    first, again, other = (
        split_rows(labels, "abc", seed, validation=0.1, held_out=0, per_class=None).val
        for seed in (0, 0, 1)
    )
    assert np.bincount(labels[first]).tolist() == [70, 20, 10]
    assert first.tolist() == again.tolist() != other.tolist()


def test_per_class_is_exact_and_other_rows_pretrain_without_labels():
    data = create("datamodules", "mnist", per_class=4, validation=20, pretrain_on_all=True)
    assert data.splits.train.labels.bincount().tolist() == [4] * 10
    assert (
        len(data.splits.val),
        len(data.splits.pretrain),
        len(data.splits.pretrain.labelled),
    ) == (20, 280, 40)
    assert not {*data.splits.split.val} & {*data.splits.split.train, *data.splits.split.spare}
    assert len(create("datamodules", "mnist", per_class=4).splits.pretrain) == 40


def test_other_lightning_modules_get_ordinary_batches():
    inputs, labels = next(iter(create("datamodules", "pendigits", batch_size=7).train_dataloader()))
    assert (
        inputs.shape == (7, 16) and labels.shape == (7,) and 0 <= inputs.min() < inputs.max() <= 1
    )


def test_binarising():
    grey, rounded = (
        create("datamodules", "digits", binarize=how) for how in ("sample", "threshold")
    )
    values = grey.splits.held_out("test").rows.dense()
    assert torch.equal(
        rounded.splits.held_out("test").rows.blocks["inputs"], (values["inputs"] > 0.5).float()
    )
    drawn = grey.splits.schema.drawn(values, torch.Generator())["inputs"]
    assert set(drawn.unique().tolist()) == {0, 1}
    assert drawn.mean().item() == pytest.approx(values["inputs"].mean().item(), abs=0.01)


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("mnist", (60_000, 10_000, 784)),
        ("pendigits", (7494, 3498, 16)),
        ("newsgroups", (11_314, 7532, 5000)),
    ],
)
@pytest.mark.slow
def test_the_real_files(name, sizes, real_data):
    data = create("datamodules", name)
    [block] = data.splits.held_out("test").rows.blocks.values()
    assert (len(data.splits.dataset.examples), *block.shape) == sizes
