"""A convolutional RBM. Images, and maps of pools, are flattened from [height, width, channels]."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, conv_transpose2d, pad

from rbmlab.core.blocks import Block
from rbmlab.core.rbm import RBM, Visible
from rbmlab.core.units import Units
from rbmlab.core.units.pooled import Pooled

Shape = tuple[int, int, int]


class Filters(Block):
    """Pixels that meet the same weights, [kernel * kernel * channels, filters], at every position.

    A filter stands wherever it fits. Where that leaves a pool incomplete, it also hangs over the
    right or the lower edge, beyond which the image counts as zeros.
    """

    def __init__(self, units: Units, shape: Shape, filters: int, kernel: int, pool: int) -> None:
        super().__init__(units, math.prod(shape), filters)
        self.shape, self.kernel, self.pool = shape, kernel, pool
        height, width = (math.ceil((side - kernel + 1) / pool) for side in shape[:2])
        self.pools: Shape = height, width, filters
        self.weight = nn.Parameter(torch.zeros(kernel**2 * shape[2], filters))

    @property
    def patch_shape(self) -> list[int]:
        return [self.kernel, self.kernel, self.shape[2]]

    def _product(self, values: Tensor, weight: Tensor, bias: Tensor | None, down: bool) -> Tensor:
        rows = values.reshape(-1, values.shape[-1])
        with _without_tf32():
            result = (self._down if down else self._up)(rows, weight.view(*self.patch_shape, -1))
        result = result.reshape(*values.shape[:-1], math.prod(result.shape[1:]))
        return result if bias is None else result + bias

    def _up(self, rows: Tensor, weight: Tensor) -> Tensor:
        """The fields as [rows, place in a pool down, and across, pools down, across, filters]."""
        down, across = (
            count * self.pool + self.kernel - 1 - side
            for count, side in zip(self.pools[:2], self.shape[:2], strict=True)
        )
        images = pad(rows.unflatten(1, self.shape), (0, 0, 0, across, 0, down))
        maps = conv2d(images.permute(0, 3, 1, 2), _as_kernels(weight)).permute(0, 2, 3, 1)
        height, width, filters = self.pools
        pools = maps.reshape(len(rows), height, self.pool, width, self.pool, filters)
        return pools.permute(0, 2, 4, 1, 3, 5)

    def _down(self, rows: Tensor, weight: Tensor) -> Tensor:
        pools = rows.unflatten(1, (self.pool, self.pool, *self.pools)).permute(0, 3, 1, 4, 2, 5)
        maps = pools.flatten(3, 4).flatten(1, 2).permute(0, 3, 1, 2)
        # A transposed convolution onto few channels is many times slower, so each column of the
        # filters gets channels of its own, which are then shifted into place.
        strips = conv_transpose2d(maps, _as_kernels(weight.flatten(1, 2).unsqueeze(1)))
        columns = strips.permute(0, 2, 3, 1).split(self.shape[2], -1)
        _, height, width, channels = columns[0].shape
        images = rows.new_zeros(len(rows), height, width + self.kernel - 1, channels)
        for shift, column in enumerate(columns):
            images[:, :, shift : shift + width] += column
        return images[:, : self.shape[0], : self.shape[1]]


@contextmanager
def _without_tf32() -> Iterator[None]:
    """cuDNN would round the factors of float32 products to 10 bits, which no other product does."""
    flags: Any = torch.backends.cudnn.conv  # type: ignore[attr-defined]
    before, flags.fp32_precision = flags.fp32_precision, "ieee"
    try:
        yield
    finally:
        flags.fp32_precision = before


def _as_kernels(weight: Tensor) -> Tensor:
    return weight.permute(3, 2, 0, 1).contiguous(memory_format=torch.channels_last)


class ConvolutionalRBM(RBM):
    """An RBM with one hidden bias for each filter, whose pools are what the next layer sees."""

    hidden: Pooled

    def __init__(self, name: str, block: Filters) -> None:
        *sides, filters = block.pools
        self.positions = math.prod(sides) * block.pool**2
        super().__init__({name: block}, Pooled(block.pool**2), self.positions * filters)
        self.filter_bias = nn.Parameter(torch.zeros(filters))

    @property
    def bias(self) -> Tensor:  # type: ignore[override]
        return self.filter_bias.repeat(self.positions)

    @property
    def shared_parameters(self) -> list[nn.Parameter]:
        parameters = [self.filter_bias, *(block.weight for block in self.blocks.values())]
        return [parameter for parameter in parameters if parameter.requires_grad]

    @property
    def output_size(self) -> int:
        return self.hidden_size // self.hidden.members

    def output(self, visible: Visible) -> Tensor:
        return self.hidden.pooled(self.hidden_field(visible))
