"""Two layers without bounds, which have a partition function only while the weights are small.

Far out, both are normal. A Gibbs step then multiplies a state by a factor, which must be below 1.
"""

import torch
from torch import Tensor

from rbmlab.core.blocks import Block
from rbmlab.core.random import normal, seeded
from rbmlab.core.rbm import RBM
from rbmlab.core.units import Units
from rbmlab.errors import require

LARGEST_FACTOR = 0.99
FAR, STARTS, STEPS = 1e6, 32, 100


def unbounded_blocks(rbm: RBM) -> list[Block]:
    """The blocks without bounds, if the hidden units have none either."""
    if rbm.hidden.is_bounded(rbm.hidden_size):
        return []
    return [b for b in rbm.blocks.values() if not (b.has_draws or b.units.is_bounded(b.size))]


def _tail_std(units: Units, like: Tensor) -> Tensor:
    """The standard deviation of the normal that each unit tends to, on its wider side."""
    variances = [units.mean(torch.full_like(like, far)) / far for far in (FAR, -FAR)]
    return torch.maximum(*variances).sqrt()


def limit_weights(rbm: RBM, blocks: list[Block]) -> None:
    """Shorten the weights along any direction whose factor is too large, in place."""
    hidden_std = _tail_std(rbm.hidden, rbm.bias)
    weights = [block.weight * _tail_std(block.units, block.bias)[:, None] for block in blocks]
    scaled = torch.cat(weights) * hidden_std
    if not scaled.isfinite().all():
        return  # the stage will say that it has diverged
    factors, directions = torch.linalg.eigh(scaled.mT @ scaled)
    shrinkage = directions * (1 - (LARGEST_FACTOR / factors.clamp(min=LARGEST_FACTOR)).sqrt())
    for block in blocks:
        block.weight.sub_((block.weight * hidden_std) @ shrinkage @ directions.mT / hidden_std)


@torch.no_grad()
def require_partition_function(rbm: RBM) -> None:
    """Refuse a model in which some state that lies far out moves further out."""
    if not unbounded_blocks(rbm):
        return
    like = rbm.bias.expand(STARTS, -1)
    hidden = normal(like, seeded("runaway", device=like.device))
    for _ in range(STEPS):  # power iteration
        hidden = FAR * torch.nn.functional.normalize(hidden)
        hidden = rbm.phase(rbm.mean_visible(hidden, like.new_ones(STARTS, 1))).activity
    require(
        (hidden.norm(dim=-1) / FAR).max() < 1,
        "This model has no partition function: neither of its layers has bounds, and its chains "
        "would grow for ever. It gives features and predictions. For samples and likelihoods, "
        "train with the sampler persistent or trajectory, which keep the weights small enough.",
    )
