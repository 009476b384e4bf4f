"""Writing records from Python."""

from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from rbmlab.backends.cpu.intrinsics import Doubles, Floats, Ints, Longs, Record, Shorts

DTYPES = {Floats: torch.float32, Doubles: torch.float64}
DTYPES |= {Shorts: torch.int16, Ints: torch.int32, Longs: torch.int64}


class Table:
    """`count` records for each of some models. It keeps alive whatever they point to."""

    def __init__(self, kind: type[Record], models: int, count: int = 1) -> None:
        self.kind, self.models, self.count = kind, models, count
        self.records = np.zeros((models, count), kind.layout)
        self.address, hints = self.records.ctypes.data, kind.__annotations__
        self.dtypes = {name: DTYPES.get(hint) for name, hint in hints.items()}
        self.columns = {name: self.records[name].T for name in hints}
        self.held: dict[tuple[int, str], Tensor | Table] = {}

    def __getitem__(self, number: int) -> Any:
        """The address of each model's record with that number."""
        return self._addresses(self.address + number * self.records.itemsize, self.records.nbytes)

    def set(self, number: int = 0, /, **fields: Any) -> Self:
        """A tensor, like a table, holds all models' values, one model after another."""
        for name, value in fields.items():
            if isinstance(value, Table):
                self.held[number, name] = value
                value = value[0]
            elif self.dtypes[name]:
                value = self._addresses(self._hold(number, name, value), value.nbytes)
            self.columns[name][number] = value
        return self

    def share(self, number: int = 0, /, **tensors: Tensor) -> None:
        """Give all models the same tensors."""
        for name, tensor in tensors.items():
            self.columns[name][number] = self._hold(number, name, tensor)

    def move(self, **counts: int) -> Self:
        """Move some addresses on by those numbers of values."""
        for name, count in counts.items():
            self.columns[name] += (self.dtypes[name] or torch.uint8).itemsize * count
        return self

    def _addresses(self, address: int, size: int) -> Any:
        models = self.models
        return address if models == 1 else address + size // models * np.arange(models)

    def _hold(self, number: int, name: str, tensor: Tensor) -> int:
        assert tensor.is_contiguous() and tensor.is_cpu and tensor.dtype == self.dtypes[name]
        self.held[number, name] = tensor
        return tensor.data_ptr()
