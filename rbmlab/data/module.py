"""The base of every data module."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import LightningDataModule
from torch import Tensor
from torch.utils.data import DataLoader

from rbmlab.core.component import arguments_of
from rbmlab.data.prepare import Data
from rbmlab.data.rows import Examples, Rows
from rbmlab.io.formats import is_usual
from rbmlab.io.options import suffix_of


@dataclass(eq=False, kw_only=True)
class DataModule(Data, LightningDataModule):
    """Rows for training, validation and testing.

    A subclass is a dataclass that defines `read`. Its Lightning loaders, such as
    `train_dataloader()`, give batches of preprocessed inputs and class numbers.
    """

    registry_group = "datamodules"

    def __post_init__(self) -> None:
        LightningDataModule.__init__(self)
        super().__post_init__()

    def read_new_rows(self, path: str) -> Examples | None:
        """The rows of a new file, for `predict`; None leaves it to rbmlab's own readers.

        By default this is `read` with the first of `locations` set to `path`, unless `path` is
        in a format of ours and the training file was not.
        """
        arguments = arguments_of(self)
        own = arguments[self.locations[0]] if self.locations else None
        if not isinstance(own, str | os.PathLike):
            return None
        if is_usual(Path(path)) and suffix_of(Path(path)) != suffix_of(Path(own)):
            return None
        arguments[self.locations[0]] = path
        return type(self)(**arguments).read()

    def train_dataloader(self) -> Any:
        return self._loader(self.train, shuffle=True)

    def val_dataloader(self) -> Any:
        return self._loader(self.val)

    def test_dataloader(self) -> Any:
        return self._loader(self.test)

    def predict_dataloader(self) -> Any:
        return self._loader(self.test)

    def _loader(self, rows: Rows, shuffle: bool = False) -> Any:
        """Batches of (preprocessed inputs, class numbers)."""

        def collate(numbers: list[int]) -> tuple[Tensor, Tensor]:
            return rows.take(torch.tensor(numbers)).tensors()

        numbers: Any = range(len(rows))
        return DataLoader(numbers, batch_size=self.batch_size, shuffle=shuffle, collate_fn=collate)
