"""The convolutional deep belief network."""

from torch import Tensor

from rbmlab.core.labels import LABEL
from rbmlab.core.machines.base import Layout
from rbmlab.core.machines.convolution import ConvolutionalRBM, Filters, Shape
from rbmlab.core.machines.dbn import BELOW, DBN
from rbmlab.core.rbm import RBM, Visible
from rbmlab.core.units import Bernoulli
from rbmlab.errors import counted, require, require_positive

MOST_CHANNELS = 4
"""The most channels that an ordinary image has."""


class Convolutional(DBN):
    """Convolutional RBMs with probabilistic max-pooling. hidden_sizes counts their filters.

    Args:
        kernels: The side of a filter: one number for all layers, or one for each.
        pools: The side of a pool, in the same way. With 1, nothing is pooled.
    """

    def __init__(self, kernels: int | list[int] = 5, pools: int | list[int] = 2) -> None:
        super().__init__()
        self.sides = {"kernels": kernels, "pools": pools}
        for name, given in self.sides.items():
            for side in given if isinstance(given, list) else [given]:
                require(type(side) is int, f"{name} takes whole numbers, not {side!r}.")
                require_positive(**{name: side})

    def build(self, rbms: list[RBM], layout: Layout) -> list[RBM]:
        shape, layers = _image_shape(layout), list[RBM]()
        require(LABEL not in rbms[-1].blocks, "It takes no label block. Fine-tune it instead.")
        kernels, pools = (self._per_layer(name, len(rbms)) for name in self.sides)
        for number, (rbm, kernel, pool) in enumerate(zip(rbms, kernels, pools, strict=True), 1):
            require(type(rbm.hidden) is Bernoulli, "Its hidden_units must be bernoulli.")
            require(not rbm.has_draws, "Its visible_units cannot be counts.")
            require(
                kernel + pool - 1 <= min(shape[:2]),
                f"Layer {number} sees {shape[0]} x {shape[1]} positions of "
                f"{counted(shape[2], 'channel')}, too few for filters of {kernel} in pools of "
                f"{pool}. Use smaller model.machine.kernels or pools, or fewer layers.",
            )
            [(name, dense)] = rbm.blocks.items()
            block = Filters(dense.units, shape, rbm.hidden_size, kernel, pool)
            layers.append(ConvolutionalRBM(name, block))
            shape = block.pools
        return layers

    def _per_layer(self, name: str, layers: int) -> list[int]:
        given = self.sides[name]
        sides = [given] * layers if isinstance(given, int) else given
        require(
            len(sides) == layers,
            f"hidden_sizes has {counted(layers, 'layer')}, so model.machine.{name} must be one "
            f"number or as many, not {given}.",
        )
        return sides

    @property
    def generative_layers(self) -> list[RBM]:
        """Pooling forgets where a feature was, so the first layer alone is the generative model."""
        return self.layers[:1]

    @property
    def about_likelihood(self) -> str | None:
        return "The log-likelihood is that of the first layer." if self.layers[1:] else None

    def decode(self, features: Tensor, draws: Tensor | None = None) -> Visible:
        """Each pool's activity is spread evenly over its units."""
        visible = {BELOW: features}
        for rbm in reversed(self.layers):
            members = rbm.hidden_size // rbm.output_size
            visible = rbm.mean_visible(visible[BELOW].repeat(1, members) / members)
        return visible


def _image_shape(layout: Layout) -> Shape:
    shape = layout.picture_shape or []
    require(
        len(shape) in (2, 3),
        "It needs images, and these rows have no height and width. Give a folder of images, or "
        "an array shaped [images, height, width] or [images, height, width, channels].",
    )
    height, width, channels = [*shape, 1][:3]
    require(
        height > MOST_CHANNELS or channels <= MOST_CHANNELS,
        f"Images of the shape {[*shape]} seem to have their channels first. Put them last, as "
        "np.moveaxis(images, 1, -1) does.",
    )
    return height, width, channels
