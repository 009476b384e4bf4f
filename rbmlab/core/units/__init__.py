"""Unit types: the interface and the built-ins."""

from rbmlab.core.units.base import Units
from rbmlab.core.units.bernoulli import Bernoulli
from rbmlab.core.units.categorical import Categorical
from rbmlab.core.units.counts import Counts
from rbmlab.core.units.gaussian import Gaussian
from rbmlab.core.units.rectified import DoubleReLU, ReLU
from rbmlab.core.units.spin import Spin

__all__ = ["Bernoulli", "Categorical", "Counts", "DoubleReLU", "Gaussian", "ReLU", "Spin", "Units"]
