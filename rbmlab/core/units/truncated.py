"""The density exp(x t - t^2 / 2) on t >= 0: a normal around x, cut off at 0.

The textbook formulas overflow far above 0 and cancel far below it, so each tail has its own.
"""

import math

import torch
from torch import Tensor
from torch.special import erfcx, ndtri

UNCUT = 8.0
"""From here on the normal's tail holds less than 1 in 10^15 of its mass."""
STEEP = 16.0
"""From this far below 0, four terms of a continued fraction give the mean."""


def log_mass(x: Tensor) -> Tensor:
    """The log of the density's integral."""
    near = x.clamp(max=UNCUT)
    mass: Tensor = math.sqrt(math.pi / 2) * erfcx(-near / math.sqrt(2))
    return mass.log() + (x - near) * (x + near) / 2


def mean(x: Tensor, log_masses: Tensor) -> Tensor:
    z = -x.clamp(max=-STEEP)
    return torch.where(x > -STEEP, x + torch.exp(-log_masses), 1 / (z + 2 / (z + 3 / (z + 4 / z))))


def quantile(x: Tensor, log_masses: Tensor, probability: Tensor) -> Tensor:
    """The inverse of the cumulative distribution.

    Far below 0 the log of the probability above t is -t / mass - t^2 / 2, to 1 part in 10,000.
    """
    above = (1 - probability).clamp(max=1 - 2**-24)
    inside = torch.special.erfc(-x.clamp(min=-UNCUT) / math.sqrt(2)) / 2
    rate, twice_log = torch.exp(-log_masses), -2 * above.log()
    far = twice_log / (rate + (rate.square() + twice_log).sqrt())
    return torch.where(x > -UNCUT, x - ndtri(above * inside), far).clamp(min=0)
