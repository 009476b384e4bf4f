"""Real units made of truncated normals (Tubiana, Cocco and Monasson 2019).

A free scale would only repeat that of the weights. An optimiser drifts along such a direction, and
a penalty on the weights could be escaped along it. So these units have none.
"""

import math

import torch
from torch import Generator, Tensor, nn

from rbmlab.core.random import uniform
from rbmlab.core.units import truncated
from rbmlab.core.units.base import Units
from rbmlab.core.units.gaussian import Gaussian

MOST_SKEW = 30.0
"""Beyond it a side has long been without weight, and its scale would round to 0."""


class Rectified(Units):
    def log_partition(self, field: Tensor) -> Tensor:
        return self.log_partitions(field).sum(-1)

    def can_face(self, visible: Units) -> bool:
        return isinstance(visible, Gaussian | Rectified)


class ReLU(Rectified):
    """Units from 0 up: a normal around the field, cut off at 0. Its mean is a smooth ramp."""

    def log_partitions(self, field: Tensor) -> Tensor:
        return truncated.log_mass(field)

    def log_base(self, values: Tensor) -> Tensor:
        return -values.square().sum(-1) / 2

    def sample(self, field: Tensor, generator: Generator) -> Tensor:
        return truncated.quantile(field, truncated.log_mass(field), uniform(field, generator))

    def mean(self, field: Tensor) -> Tensor:
        return truncated.mean(field, truncated.log_mass(field))

    def bounds(self, size: int) -> tuple[float, float]:
        return 0.0, math.inf


class DoubleReLU(Rectified):
    """Real units with a ramp on each side of 0, whose shape is learned.

    The potential is t^2 / 2 + gap t, where t is |h| over the scale of its side. At first that is a
    standard normal. `skew` widens one side, a `gap` above 0 holds the unit near 0, and one far
    below 0 gives it two states like a spin's.
    """

    scaling = "standard"

    def setup(self, size: int) -> None:
        self.gap, self.skew = nn.Parameter(torch.zeros(size)), nn.Parameter(torch.zeros(size))

    @property
    def scales(self) -> tuple[Tensor, Tensor]:
        """Above 0 and below it. They shrink as the gap falls, so two states stay 2 apart."""
        total = 2 * (1 + self.gap.clamp(max=0).square()).rsqrt()
        skew = self.skew.clamp(-MOST_SKEW, MOST_SKEW)
        return total * skew.sigmoid(), total * (-skew).sigmoid()

    def _sides(self, field: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """For both sides along a first axis: h over t, t's field, its log mass, and that of h."""
        up, down = self.scales
        ratios = torch.stack([up, -down]).view(2, *[1] * (field.ndim - up.ndim), *up.shape)
        x = ratios * field - self.gap
        masses = truncated.log_mass(x)
        return ratios, x, masses, masses + ratios.abs().log()

    def log_partitions(self, field: Tensor) -> Tensor:
        return torch.logaddexp(*self._sides(field)[-1])

    def log_base(self, values: Tensor) -> Tensor:
        t = values.abs() / torch.where(values > 0, *self.scales)
        return -(t * (t / 2 + self.gap)).sum(-1)

    def sample(self, field: Tensor, generator: Generator) -> Tensor:
        ratios, xs, masses, (up, down) = self._sides(field)
        is_up = uniform(field, generator) < (up - down).sigmoid()
        ratio, x, mass = (sides[0].where(is_up, sides[1]) for sides in (ratios, xs, masses))
        return ratio * truncated.quantile(x, mass, uniform(field, generator))

    def mean(self, field: Tensor) -> Tensor:
        ratios, x, masses, (up, down) = self._sides(field)
        above, below = (ratios * truncated.mean(x, masses)).unbind()
        return below.lerp(above, (up - down).sigmoid())

    def bounds(self, size: int) -> tuple[float, float]:
        return -math.inf, math.inf
