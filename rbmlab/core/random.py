"""Random draws from a private generator."""

import hashlib
from collections.abc import Callable, Sequence
from typing import Self

import torch
from torch import Generator, Tensor

# Below this many values one call to `rand` is cheaper than splitting random words.
SPLIT_WORDS_FROM = 4096
_MIDDLE = torch.tensor(0.5 + 2**-17)


def seeded(*key: object, device: torch.device | str = "cpu") -> Generator:
    """A generator that depends on `key` alone, such as (seed, stage, rank)."""
    digest = hashlib.blake2b(repr(key).encode(), digest_size=7).digest()
    return Generator(device).manual_seed(int.from_bytes(digest))


class StackedGenerator(Generator):
    """Draws for a leading axis of models, in which each gets what it would get alone.

    Models with the same key, as `seeded` takes it, share one generator.
    """

    generators: list[Generator]
    index: Tensor
    """Each model's place among the `generators`."""

    @classmethod
    def of(cls, keys: Sequence[tuple[object, ...]], device: torch.device) -> Self:
        streams, distinct = cls(device), list(dict.fromkeys(keys))
        streams.generators = [seeded(*key, device=device) for key in distinct]
        streams.index = torch.tensor([distinct.index(key) for key in keys], device=device)
        return streams


def _filled(fill: Callable[..., Tensor], noise: Tensor, generator: Generator) -> Tensor:
    """`noise` after an in-place method such as `Tensor.uniform_`, by any kind of generator."""
    if type(generator) is not StackedGenerator:
        return fill(noise, generator=generator)
    draws = noise.new_empty(len(generator.generators), *noise.shape[1:])
    for part, stream in zip(draws, generator.generators, strict=True):
        fill(part, generator=stream)
    return torch.index_select(draws, 0, generator.index, out=noise)


def _coarse_uniform(noise: Tensor, generator: Generator) -> Tensor:
    size = noise.numel()
    if size < SPLIT_WORDS_FROM or not noise.is_cpu or noise.dtype != torch.float32:
        return noise.uniform_(generator=generator)
    words = torch.empty((size + 3) // 4, dtype=torch.int64)
    levels = words.random_(-(2**63), None, generator=generator).view(torch.int16)[:size]
    return torch.add(_MIDDLE, noise.copy_(levels.view(noise.shape)), alpha=2**-16, out=noise)


def uniform(like: Tensor, generator: Generator) -> Tensor:
    """Uniform draws in [0, 1) with the shape, type and device of `like`."""
    return _filled(Tensor.uniform_, like.new_empty(like.shape), generator)


def normal(like: Tensor, generator: Generator) -> Tensor:
    """Standard normal draws with the shape, type and device of `like`."""
    return _filled(Tensor.normal_, like.new_empty(like.shape), generator)


def kernel_keys(shape: tuple[int, ...], generator: Generator) -> Tensor:
    """Random words on the host, from each of which a kernel makes the noise of a whole update."""
    return _filled(Tensor.random_, torch.empty(shape, dtype=torch.int64), generator)


def bernoulli(probability: Tensor, generator: Generator) -> Tensor:
    """Draws that are 1 with the given probability, else 0.

    The CPU generator is serial and slow, so large float32 tensors take four 16-bit draws from
    each random word. That rounds a probability to the nearest multiple of 1/65536.
    """
    noise = probability.new_empty(probability.shape)
    return _filled(_coarse_uniform, noise, generator).lt_(probability)


def dropout_mask(like: Tensor, rate: float, generator: Generator) -> Tensor:
    """A dropout mask shaped like `like`: 0 with probability `rate`, else 1."""
    return bernoulli(torch.full((), 1 - rate, device=like.device).expand(like.shape), generator)


def choice(probabilities: Tensor, generator: Generator) -> Tensor:
    """The index of one draw from each row of `probabilities`."""
    edges = probabilities.cumsum(-1)
    point = uniform(edges[..., :1], generator) * edges[..., -1:]
    return (edges[..., :-1] <= point).sum(-1)


def systematic_resample(scores: Tensor, count: int, generator: Generator) -> Tensor:
    """Systematic resampling: `count` indices for each row of log-weights, in random order."""
    edges = scores.double().softmax(-1).cumsum(-1)
    order = torch.randperm(count, generator=generator, device=edges.device)
    points = (order + uniform(edges[..., :1], generator)) / count
    return torch.searchsorted(edges, points * edges[..., -1:], right=True)


def multinomial(probabilities: Tensor, draws: Tensor, generator: Generator) -> Tensor:
    """Counts of `draws` ([..., 1]) independent draws from each row of `probabilities`."""
    method = multinomial_by_search if probabilities.is_cpu else multinomial_by_halving
    return method(probabilities, draws.expand(*probabilities.shape[:-1], 1), generator)


def multinomial_by_search(probabilities: Tensor, draws: Tensor, generator: Generator) -> Tensor:
    """One binary search a draw, with the rows laid end to end so that none is padded."""
    size = probabilities.shape[-1]
    edges = probabilities.flatten().cumsum(0, dtype=torch.float64)
    ends = edges[size - 1 :: size]
    starts = torch.cat([ends.new_zeros(1), ends[:-1]])
    row = torch.repeat_interleave(draws.flatten().long())
    start = starts[row]
    points = start.lerp(ends[row], uniform(start, generator))
    drawn = torch.searchsorted(edges, points, right=True).clamp_(max=(row + 1) * size - 1)
    counts = probabilities.new_zeros(len(edges))
    return counts.index_add_(0, drawn, counts.new_ones(len(drawn))).view(probabilities.shape)


def multinomial_by_halving(probabilities: Tensor, draws: Tensor, generator: Generator) -> Tensor:
    """Binomial splits down a binary tree. No shape depends on `draws`, so the host never waits."""
    size = probabilities.shape[-1]
    if size == 1:
        return draws
    pairs = torch.nn.functional.pad(probabilities, (0, size % 2)).unflatten(-1, (-1, 2))
    mass = pairs.sum(-1)
    totals = multinomial_by_halving(mass, draws, generator)
    left = torch.binomial(totals, (pairs[..., 0] / mass).nan_to_num(0.0), generator=generator)
    return torch.stack([left, totals - left], -1).flatten(-2)[..., :size]
