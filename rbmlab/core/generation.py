"""Drawing rows from a model, whole or in part."""

import torch
from torch import Generator, Tensor

from rbmlab.core.annealing import base_sample
from rbmlab.core.labels import LABEL
from rbmlab.core.likelihood import with_drawn_label
from rbmlab.core.rbm import RBM, Phase, Visible
from rbmlab.core.walks import Route, Walk, rising, steady, walk


def equilibrate(
    rbm: RBM,
    rows: int,
    steps: int,
    generator: Generator,
    code: Tensor | None,
    draws: Tensor | None,
    walk: Walk,
) -> Phase:
    """Chains that anneal from the base rates for half of the `steps`, and then run at β = 1.

    The label is held at `code`, if there is one.
    """
    held = {} if code is None else {LABEL: code.expand(rows, -1)}
    visible = base_sample(rbm, rows, draws, generator) | held
    betas = torch.cat([rising((steps + 1) // 2), steady(steps // 2)[1:]])
    return rbm.phase(walk(rbm, visible, Route(betas, held), generator).visible)


def complete(
    rbm: RBM,
    visible: Visible,
    steps: int,
    generator: Generator,
    *,
    mean: bool = True,
    walk: Walk = walk,
) -> Visible:
    """Fill the NaNs of `visible` by Gibbs sampling with the other values held.

    The result is the conditional mean, after a fifth of the steps for burn-in, or the last draw.
    """

    def filled(guess: Visible) -> Visible:
        return {name: torch.where(own.isnan(), guess[name], own) for name, own in visible.items()}

    rates = {k: rbm.blocks[k].units.mean(rbm.blocks[k].base_field) for k in visible}
    start = with_drawn_label(rbm, filled(rates), generator)
    walked = walk(rbm, start, Route(steady(steps), visible, mean * (steps - steps // 5)), generator)
    return filled(walked.means if mean else walked.visible)


def poorly_mixed(rbm: RBM, before: Phase, after: Phase) -> str | None:
    """The evidence, if any, that chains seen at two distant times do not explore the data.

    Chains that each stay in a mode stay correlated. Chains that all fell into one do not, but
    their mean misses the data's base rates.
    """
    if len(after.field) < 10:
        return None
    first, last = (phase.activity - phase.activity.mean(0) for phase in (before, after))
    memory = (first * last).sum() / (first.norm() * last.norm()).clamp(min=1e-6)
    if memory > 0.9:
        return f"they keep a correlation of {memory:.2f} with their earlier states"
    for name, block in rbm.blocks.items():
        values = after.visible[name]
        miss = (values.mean(0) - block.units.mean(block.base_field)).abs().mean()
        if miss > 0.1 + 3 * values.std(0).mean() / len(values) ** 0.5:
            return f"their mean is {miss:.2f} away from the data's, averaged over the units"
    return None
