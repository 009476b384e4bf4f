"""The three sets of handwritten digits."""

import gzip
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rbmlab.data.downloaded import Downloaded
from rbmlab.data.encoder import Encoder
from rbmlab.data.module import DataModule
from rbmlab.data.prepare import Dataset
from rbmlab.data.splits import split_rows
from rbmlab.io.downloads import Download, damaged
from rbmlab.io.examples import Array, Examples, SourceFacts
from rbmlab.modalities.array.encoder import ArrayEncoder


@dataclass(eq=False, kw_only=True)
class Digits(DataModule):
    """scikit-learn's 1,797 digits of 8 x 8 pixels, which need no download."""

    is_standard = True

    def _part(self, name: str) -> Examples:
        from sklearn.datasets import load_digits

        digits = load_digits()
        split = split_rows(digits.target, [], 0, validation=0, held_out=0.2, per_class=None)
        return Examples(digits.images, digits.target).take(getattr(split, name))

    def read(self) -> Examples:
        return self._part("train")

    def read_test(self) -> Examples:
        return self._part("test")

    def fit_encoder(self, train: Examples, dataset: Dataset) -> Encoder:
        return ArrayEncoder.ranged((8, 8), 16)


@dataclass(eq=False, kw_only=True)
class MNIST(Downloaded):
    """MNIST (LeCun, Cortes, Burges), or any set in its format: images of 28 x 28 pixels."""

    source = Download.mirrored(
        "mnist",
        [
            "https://ossci-datasets.s3.amazonaws.com/mnist/",
            "https://storage.googleapis.com/cvdf-datasets/mnist/",
        ],
        {
            "train-images-idx3-ubyte.gz": (
                "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609"
            ),
            "train-labels-idx1-ubyte.gz": (
                "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c"
            ),
            "t10k-images-idx3-ubyte.gz": (
                "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6"
            ),
            "t10k-labels-idx1-ubyte.gz": (
                "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6"
            ),
        },
    )

    def _part(self, prefix: str) -> Examples:
        images = _read_idx(self.file(f"{prefix}-images-idx3-ubyte.gz"), dimensions=3)
        labels = _read_idx(path := self.file(f"{prefix}-labels-idx1-ubyte.gz"), dimensions=1)
        if len(labels) != len(images):
            raise damaged(path, f"{len(labels):,} labels for {len(images):,} images")
        return Examples(images, labels)

    def read(self) -> Examples:
        return self._part("train")

    def read_test(self) -> Examples:
        return self._part("t10k")

    def fit_encoder(self, train: Examples, dataset: Dataset) -> Encoder:
        return ArrayEncoder.ranged(train.inputs.shape[1:], 255)


def _read_idx(path: Path, dimensions: int) -> Array:
    try:
        content = gzip.decompress(path.read_bytes())
        magic, *shape = np.frombuffer(content, ">u4", count=1 + dimensions)
        if magic != 0x800 + dimensions:
            raise ValueError("not the IDX format")
        return np.frombuffer(content, np.uint8, offset=4 + 4 * dimensions).reshape(shape)
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise damaged(path, error) from error


@dataclass(eq=False, kw_only=True)
class Pendigits(Downloaded):
    """Pendigits (Alpaydin, Alimoglu): 8 pen positions a digit, with other writers in the test."""

    source = Download.mirrored(
        "pendigits",
        ["https://archive.ics.uci.edu/ml/machine-learning-databases/pendigits/"],
        {
            "pendigits.tra": "e2b9eb9f0d0467e2b64a4816a3420edf2b8043447576f4b84337aba44a9f97d3",
            "pendigits.tes": "8bd03229c5c5291fefe43e45465dd948d2645bf23328b9d993e0b777666b2015",
        },
    )

    def _part(self, name: str) -> Examples:
        path = self.file(name)
        try:
            lines = path.read_text(encoding="utf-8-sig").splitlines()
            rows = np.array([line.split(",") for line in lines if line.strip()]).astype(int)
        except ValueError as error:
            raise damaged(path, "not all rows are 17 whole numbers") from error
        if rows.shape[1:] != (17,) or rows.min() < 0 or rows.max() > 100:
            raise damaged(path, "a row must be 16 numbers from 0 to 100, then the label")
        return Examples(rows[:, :16], rows[:, 16], SourceFacts(label=-1))

    def read(self) -> Examples:
        return self._part("pendigits.tra")

    def read_test(self) -> Examples:
        return self._part("pendigits.tes")

    def fit_encoder(self, train: Examples, dataset: Dataset) -> Encoder:
        return ArrayEncoder.ranged((16,), 100)
