"""The training rows, as the kernels gather batches from them."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from rbmlab.backends.cpu import records
from rbmlab.backends.cpu.gather import gather
from rbmlab.backends.cpu.loading import load
from rbmlab.backends.cpu.plugins import data_range
from rbmlab.backends.cpu.table import Table
from rbmlab.data.batches import IndexedBatches


class Sources:
    """`starts` says where each block goes among the states."""

    def __init__(self, batches: IndexedBatches, starts: dict[str, int], models: int) -> None:
        load(gather)
        self.blocks, noise = batches.rows.blocks, batches.noise
        self.table = Table(records.Source, models, len(self.blocks))
        self.unconverted = []
        """The blocks whose `from_data` is more than the kernels can do."""
        for number, (name, rows) in enumerate(self.blocks.items()):
            size, units = rows.shape[1], noise.units.get(name)
            ends = (0.0, 1.0) if units is None else data_range(units, size)
            if ends is None:
                self.unconverted.append(name)
            low, high = ends or (0.0, 1.0)
            self.table.set(number, start=starts[name], size=size, low=low, high=high)
            self.table.set(number, sparse=not torch.is_tensor(rows), drawn=name in noise.drawn)
            self.table.share(number, **_arrays(rows))


def _arrays(rows: Any) -> dict[str, Tensor]:
    if isinstance(rows, Tensor):
        return {"values": rows.float().contiguous()}
    rows = rows.tocsr()
    arrays = {
        "values": np.require(rows.data, np.float32, ["C", "W"]),
        "starts": np.require(rows.indptr, np.int64, ["C", "W"]),
        "columns": np.require(rows.indices, np.int32, ["C", "W"]),
    }
    return {name: torch.from_numpy(array) for name, array in arrays.items()}
