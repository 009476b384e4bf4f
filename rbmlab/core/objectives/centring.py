"""The centred gradient: the step of the same model written in (v - base rates) and (h - centre)."""

import torch
from torch import Tensor, nn

from rbmlab.core.blocks import Block
from rbmlab.core.objectives.gradient import Gradients
from rbmlab.core.rbm import RBM

RATE = 0.01
WARM_UP = 30.0
"""At update t the rate is at least this over (t - 1 + this), so it starts at 1."""


def base_rates(block: Block) -> Tensor:
    """What the hidden units see of a block at its base rates."""
    return block.gain * block.units.mean(block.base_field)


class Centring(nn.Module):
    """The centre is a running average of the batches' mean activity.

    A batch's own mean is correlated with its gradient, and so would bias the step. But the average
    must keep up while activity changes quickly at the start, or units die.
    """

    centre: Tensor
    seen: Tensor

    def __init__(self, rbm: RBM) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros_like(rbm.bias))
        self.register_buffer("seen", rbm.bias.new_zeros((), dtype=torch.int64))

    def observe(self, mean_activity: Tensor) -> None:
        rate = WARM_UP / (self.seen.to(self.centre.dtype) + WARM_UP)
        self.seen += 1
        self.centre.lerp_(mean_activity, rate.clamp(min=RATE))

    def centre_weight_grads(self, rbm: RBM, gradients: Gradients) -> None:
        """Turn the plain gradients of the weights into the centred ones, in place."""
        centre, hidden_grad = self.centre.unsqueeze(-2), gradients[rbm.bias].unsqueeze(-2)
        for block in rbm.blocks.values():
            weight_grad, visible_grad = gradients[block.weight], gradients[block.bias].unsqueeze(-1)
            weight_grad.addcmul_(base_rates(block).unsqueeze(-1), hidden_grad, value=-1)
            weight_grad.addcmul_(visible_grad, centre, value=-block.gain)

    def offset_biases(self, rbm: RBM, changes: Gradients) -> None:
        """Let the biases' changes make up for what the weights' do at the centre, in place."""
        for block in rbm.blocks.values():
            weight_change = changes[block.weight]
            at_centre = weight_change @ self.centre.unsqueeze(-1)
            changes[block.bias].unsqueeze(-1).sub_(at_centre, alpha=block.gain)
            changes[rbm.bias].unsqueeze(-2).sub_(base_rates(block).unsqueeze(-2) @ weight_change)
