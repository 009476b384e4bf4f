"""Matrix products, each by the fastest kernel that torch has for it."""

import torch
from torch import Tensor

from rbmlab import private

# torch leaves float32 products to MKL, which does not use AVX-512 on AMD processors; oneDNN does.
ONEDNN = torch.backends.mkldnn.is_available() and private.cpu_has_avx512()
ONEDNN_FROM = 2_000_000
"""Multiplications below which calling oneDNN costs more than it saves."""
NARROW = 16
"""A stack of products with fewer columns is several times faster transposed."""


def rounded(values: Tensor, dtype: torch.dtype | None) -> Tensor:
    """`values` in the precision of the products, if one is set."""
    return values if dtype is None else values.to(dtype)


def product(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """left @ right, plus `bias` ([..., columns]) on each row. The result has the bias's type."""
    if left.ndim == right.ndim == 2 and left.dtype == torch.float32:
        is_large = left.shape[0] * right.numel() >= ONEDNN_FROM
        if is_large and ONEDNN and left.is_cpu and not torch.is_grad_enabled():
            return private.onednn_linear(left, right.mT, bias)
        return left.mm(right) if bias is None else bias.addmm(left, right)
    if left.ndim == right.ndim == 3 and right.shape[-1] < NARROW and left.is_cpu:
        flipped = right.mT @ left.mT
        flipped = flipped if bias is None else flipped.to(bias.dtype).add_(bias.unsqueeze(-1))
        return flipped.mT.contiguous()
    result = left @ right
    return result if bias is None else result.to(bias.dtype).add_(bias.unsqueeze(-2))
