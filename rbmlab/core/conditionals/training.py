"""Training the network: hide some cells of each row, and raise the likelihood of their states."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Generator, Tensor
from torch.nn.functional import huber_loss

from rbmlab import private
from rbmlab.core.conditionals.network import Layers, Sparse, forward, new_layers
from rbmlab.core.conditionals.soap import Soap

LR, WEIGHT_DECAY, WARM_UP = 0.007, 0.3, 20
MOST_HIDDEN = 0.4
"""Each row of a batch hides one cell, and a uniform share of the others up to this."""
CATEGORY_IMPORTANCE, MEAN_IMPORTANCE, HUBER_BEND = 3.0, 3.0, 4.0
"""The likelihood alone would spend the network on the few columns that it can pin down."""
AVERAGED_STEPS = 64
"""The weights that are kept are a running average over about this many."""
REVIEWS, PATIENCE, REVIEWED_ROWS = 8, 2, 1000
SHRINKAGES = torch.tensor([0.05, 0.3, 0.55, 1.0])
"""The factors that are tried on a variable's outputs, since noise is learned sooner in some."""


@dataclass
class HiddenCells:
    """A table as the network learns it."""

    features: Tensor
    """[rows, features]"""
    blanks: Tensor
    """What stands for each feature while a variable that it needs is hidden: [features]."""
    needs: Tensor
    """[variables, features]"""
    targets: Tensor
    """Each cell's state, or -1 if it has none: [rows, variables]."""
    owners: Tensor
    """Each state's variable."""
    log_shares: Tensor
    """Each state's, in the training rows: [states, 1]."""
    numbers: Tensor
    """The standardised number that each state stands for; NaN for a category or a gap."""
    basis: Sparse
    """From the last layer's outputs to those of the states. It ties neighbouring bins together."""

    @cached_property
    def _sums(self) -> Sparse:
        """Gives for each variable the odds of all states, those of numbers, and Σ odds × number."""
        count, states = len(self.needs), torch.arange(len(self.owners))
        at = states[self.numbers.isfinite()]
        rows = torch.cat([self.owners, self.owners[at] + count, self.owners[at] + 2 * count])
        values = torch.cat([torch.ones(len(states) + len(at)), self.numbers[at]])
        return Sparse(rows, torch.cat([states, at, at]), values, (3 * count, len(states)))

    @cached_property
    def _importance(self) -> Tensor:
        is_number = self._sums @ torch.ones(len(self.owners), 1)
        return torch.where(is_number.chunk(3)[1] > 0, 1.0, CATEGORY_IMPORTANCE)

    def batch(self, rows: Tensor, generator: Generator) -> tuple[Tensor, Tensor, Tensor]:
        """The features, the targets, and the weight of each cell in the loss."""
        targets = self.targets.index_select(0, rows).mT
        noise = torch.rand(targets.shape, generator=generator)
        shares = MOST_HIDDEN * torch.rand(len(rows), generator=generator)
        hidden = (noise <= torch.maximum(shares, noise.amin(0))).float()
        is_hidden = (hidden.mT @ self.needs).clamp_(max=1).float()
        features = self.features.index_select(0, rows).lerp_(self.blanks, is_hidden)
        weights = hidden * (targets >= 0) * self._importance / len(rows)
        return features.mT, targets.clamp(min=0), weights

    def _errors(self, odds: Tensor, targets: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Each cell's odds of all states and of numbers, its mean, and its mean's error."""
        totals, of_numbers, sums = (self._sums @ odds).chunk(3)
        means = sums / of_numbers.add_(1e-30)
        return totals, of_numbers, means, (means - self.numbers[targets]).nan_to_num_()

    def losses(self, outputs: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        """For each variable, the weighted sum of -log p(state) and of Huber's loss of the mean."""
        odds = outputs.to(torch.float32, copy=True).exp_()
        totals, *_, errors = self._errors(odds, targets)
        huber = huber_loss(errors, 0 * errors, reduction="none", delta=HUBER_BEND)
        return (weights * ((totals / odds.gather(0, targets)).log() + MEAN_IMPORTANCE * huber)).sum(
            1
        )

    def gradient(self, outputs: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        """Of the sum of the `losses`, by the outputs."""
        odds = outputs.to(torch.float32, copy=True).exp_()
        totals, of_numbers, means, errors = self._errors(odds, targets)
        pulls = MEAN_IMPORTANCE * weights * errors.clamp_(-HUBER_BEND, HUBER_BEND) / of_numbers
        odds *= self._sums.transposed @ torch.cat([weights / totals, -pulls * means, pulls])
        return odds.scatter_add_(0, targets, -weights)

    def by_state(self, layers: Layers) -> Layers:
        weight, bias = layers[-1]
        return [*layers[:-1], (self.basis @ weight, self.basis @ bias + self.log_shares)]


def train(
    table: HiddenCells, rows: Tensor, held_out: Tensor, steps: int, size: int, generator: Generator
) -> Layers:
    """The layers of the review at which they predicted the held-out rows best."""
    layers = new_layers(len(table.blanks), table.basis.shape[1], generator)
    tensors = [tensor for layer in layers for tensor in layer]
    optimisers, averages = [*map(Soap, tensors)], [tensor.clone() for tensor in tensors]
    reviewed = table.batch(held_out[torch.arange(REVIEWED_ROWS) % len(held_out)], generator)
    best, least, failures = layers, torch.inf, 0
    for step in range(steps):
        batch = rows[torch.randint(len(rows), [size], generator=generator)]
        lr = LR * min((step + 1) / WARM_UP, 1, 1.5 * (1 - step / steps))
        with torch.autocast("cpu", enabled=private.cpu_has_bfloat16()):
            grads = _gradients(table, layers, *table.batch(batch, generator))
            for optimiser, average, grad in zip(optimisers, averages, grads, strict=True):
                optimiser.step(grad, lr, WEIGHT_DECAY)
                average.lerp_(optimiser.weight, max(1 / AVERAGED_STEPS, 4 / (step + 4)))
        if (steps - 1 - step) % max(1, steps // REVIEWS) == 0:
            shrunk, loss = _shrunk(
                table, [*zip(averages[::2], averages[1::2], strict=True)], *reviewed
            )
            best, least, failures = (
                (shrunk, loss, 0) if loss < least else (best, least, failures + 1)
            )
            if failures == PATIENCE:
                break
    return best


@torch.enable_grad()
def _gradients(
    table: HiddenCells, layers: Layers, features: Tensor, targets: Tensor, weights: Tensor
) -> list[Tensor]:
    leaves = [
        (w.detach().requires_grad_(), b.detach().requires_grad_())
        for w, b in table.by_state(layers)
    ]
    outputs = forward(leaves, features)
    grad = table.gradient(outputs.detach(), targets, weights)
    *grads, weight, bias = torch.autograd.grad(
        outputs, [t for layer in leaves for t in layer], grad
    )
    return [*grads, table.basis.transposed @ weight, table.basis.transposed @ bias]


def _shrunk(
    table: HiddenCells, layers: Layers, features: Tensor, targets: Tensor, weights: Tensor
) -> tuple[Layers, float]:
    """A copy with each variable's outputs shrunk as these rows ask, and its loss on them."""
    *first, last = [(weight.clone(), bias.clone()) for weight, bias in table.by_state(layers)]
    outputs = forward([*first, last], features)
    losses = torch.stack(
        [table.losses(table.log_shares.lerp(outputs, f), targets, weights) for f in SHRINKAGES]
    )
    # Halfway to the best factor, since it was chosen on few rows.
    factors = SHRINKAGES[losses.argmin(0)][table.owners, None] ** 0.5
    return [*first, (factors * last[0], table.log_shares.lerp(last[1], factors))], losses.amin(
        0
    ).sum().item()
