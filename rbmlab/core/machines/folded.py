"""A deep Boltzmann machine, folded into one RBM.

No two odd layers touch, and no two even ones. So the odd layers side by side are the hidden units
of an RBM, whose visible blocks are the data's and the even layers. Whatever samples, anneals or
imputes with an RBM then serves unchanged.
"""

from collections.abc import Sequence
from copy import deepcopy
from itertools import accumulate, pairwise
from typing import Any

import torch
from torch import Tensor

from rbmlab.core.blocks import Block
from rbmlab.core.likelihood.partition import split_blocks
from rbmlab.core.objectives.centring import RATE, base_rates
from rbmlab.core.objectives.contrastive import ContrastiveGradient, DiscriminativeGrad
from rbmlab.core.objectives.gradient import Gradients
from rbmlab.core.rbm import RBM, Phase, Visible
from rbmlab.errors import require


class Folded(RBM):
    """Rows that come without the even layers get those layers' means, by `steps` of mean field.

    Their free energy is then the variational one, which is never below the true one.
    """

    is_plain = True

    def __init__(self, layers: Sequence[RBM], steps: int) -> None:
        """The shapes are those of the stack `layers`, and the weights are zero."""
        sizes, first = [rbm.hidden_size for rbm in layers], layers[0]
        ends = [0, *accumulate(sizes[::2])]
        even = {f"layer{2 * n}": size for n, size in enumerate(sizes[1::2], 1)}
        blocks = {k: Block(deepcopy(b.units), b.size, ends[-1]) for k, b in first.blocks.items()}
        blocks |= {k: Block(deepcopy(first.hidden), size, ends[-1]) for k, size in even.items()}
        super().__init__(blocks, deepcopy(first.hidden), ends[-1])
        self.steps, self.seen, self.unseen = steps, [*first.blocks], [*even]
        self.odd = [slice(start, stop) for start, stop in pairwise(ends)]
        """Each odd layer's place among the hidden units."""
        self.reach = dict.fromkeys(self.seen, self.odd[0])
        """The hidden units that each block touches. Its weights to the others stay at zero."""
        for n, name in enumerate(even):
            neighbours = self.odd[n : n + 2]
            self.reach[name] = slice(neighbours[0].start, neighbours[-1].stop)

    def by_layer(self, hidden: Tensor, visible: Visible) -> list[Tensor]:
        """Views of each hidden layer's values, from the first up: the odd and the even in turn."""
        return [
            visible[self.unseen[n // 2]] if n % 2 else hidden[..., self.odd[n // 2]]
            for n in range(len(self.odd) + len(self.unseen))
        ]

    def biases(self) -> list[Tensor]:
        return self.by_layer(self.bias, {name: self.blocks[name].bias for name in self.unseen})

    def couplings(self) -> list[Tensor]:
        """Views of the weights between each hidden layer and the next: [lower, upper]."""
        weights = []
        for n, name in enumerate(self.unseen):
            lower, *upper = (self.blocks[name].weight[:, layer] for layer in self.odd[n : n + 2])
            weights += [lower.mT, *upper]
        return weights

    def base_rates(self) -> Visible:
        """The even layers' mean activity in training."""
        return {name: base_rates(self.blocks[name]) for name in self.unseen}

    def _mean_field(self, visible: Visible) -> tuple[Visible, Visible, Tensor]:
        """The even layers' fields and means, and the hidden field that those means give."""
        from_data, fields = super().hidden_field(visible), Visible()
        means = {name: rates[None] for name, rates in self.base_rates().items()}

        def field() -> Tensor:
            return sum((self.blocks[name].up(mean) for name, mean in means.items()), from_data)

        for _ in range(self.steps):
            activity = self.hidden.mean(field())
            fields = {name: self.blocks[name].field(activity) for name in self.unseen}
            means = {name: self.blocks[name].units.mean(fields[name]) for name in self.unseen}
        return fields, means, field()

    def _has_even_layers(self, visible: Visible) -> bool:
        return self.unseen[0] in visible

    def as_blocks(self, rows: Any) -> Visible:
        """A matrix may also hold the data's blocks alone."""
        width = sum(self.blocks[name].size for name in self.seen)
        if isinstance(rows, dict) or torch.as_tensor(rows).shape[-1:] != (width,):
            return super().as_blocks(rows)
        return split_blocks(self, self.seen, self._as_matrix(rows, width, "visible"))

    def hidden_field(self, visible: Visible) -> Tensor:
        if self._has_even_layers(visible):
            return super().hidden_field(visible)
        return self._mean_field(visible)[2]

    def phase(self, visible: Visible | Tensor) -> Phase:
        visible = self.as_blocks(visible)
        if self._has_even_layers(visible):
            return super().phase(visible)
        _, means, field = self._mean_field(visible)
        return Phase(visible | means, field, self.hidden.mean(field))

    def energy(self, visible: Visible | Tensor, hidden: Tensor) -> Tensor:
        require(
            self._has_even_layers(self.as_blocks(visible)),
            "A DBM's energy takes the rows with the even layers beside them, and the odd layers.",
        )
        return super().energy(visible, hidden)

    def free_energy(self, visible: Visible | Tensor) -> Tensor:
        visible = self.as_blocks(visible)
        if self._has_even_layers(visible):
            return super().free_energy(visible)
        fields, means, field = self._mean_field(visible)
        score = self.visible_score(visible) + self.hidden.log_partition(field)
        for name, even_field in fields.items():
            # The bias's term and the entropy, which is log_partition(field) - field . mean.
            block = self.blocks[name]
            score = score + block.units.log_partition(even_field)
            score = score + ((block.bias - even_field) * means[name]).sum(-1)
        return -score


class MeanFieldGradient(ContrastiveGradient):
    """The gradient of the variational bound, since the data's phase is that of mean field."""

    rbm: Folded

    def _contrast(
        self, data: Phase, model: Phase, errors: DiscriminativeGrad | None, n: int
    ) -> Gradients:
        """The even layers' base rates, on which they are centred, follow their activity."""
        means = self.ranks.sum_values({k: data.visible[k].sum(-2) / n for k in self.rbm.unseen})
        for name, rates in self.rbm.base_rates().items():
            block = self.rbm.blocks[name]
            block.base_field.copy_(block.units.field_for(rates.lerp(means[name], RATE)))
        return super()._contrast(data, model, errors, n)

    def finished(self, gradients: Gradients, mean_activity: Tensor | None) -> Gradients:
        gradients = super().finished(gradients, mean_activity)
        for name, reach in self.rbm.reach.items():
            weight_grad = gradients[self.rbm.blocks[name].weight]
            weight_grad[:, : reach.start], weight_grad[:, reach.stop :] = 0, 0
        return gradients
