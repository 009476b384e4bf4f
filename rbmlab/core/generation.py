"""Drawing rows from a model, whole or in part."""

import torch
from torch import Generator, Tensor

from rbmlab.core.annealing import anneal, base_sample
from rbmlab.core.labels import LABEL
from rbmlab.core.likelihood import with_drawn_label
from rbmlab.core.rbm import RBM, Phase, Visible


def equilibrate(
    rbm: RBM, rows: int, steps: int, generator: Generator, code: Tensor | None, draws: Tensor | None
) -> Phase:
    """Chains that anneal from the base rates for half of the `steps`, and then run at β = 1.

    The label is held at `code`, if there is one.
    """
    clamped = {} if code is None else {LABEL: code.expand(rows, -1)}
    visible = base_sample(rbm, rows, draws, generator) | clamped
    visible = anneal(rbm, visible, (steps + 1) // 2, generator, clamped=clamped)[0]
    for _ in range(steps // 2):
        hidden = rbm.hidden.sample(rbm.hidden_field(visible), generator)
        visible = rbm.sample_visible(hidden, generator, draws) | clamped
    return rbm.phase(visible)


def complete(
    rbm: RBM, visible: Visible, steps: int, generator: Generator, *, mean: bool = True
) -> Visible:
    """Fill the NaNs of `visible` by Gibbs sampling with the other values held.

    The result is the conditional mean, after a fifth of the steps for burn-in, or the last draw.
    """
    missing = {name: values.isnan() for name, values in visible.items()}

    def filled(guess: Visible) -> Visible:
        return guess | {k: torch.where(gaps, guess[k], visible[k]) for k, gaps in missing.items()}

    rates = {k: rbm.blocks[k].units.mean(rbm.blocks[k].base_field) for k in visible}
    state = with_drawn_label(rbm, filled(rates), generator)
    sums = {name: torch.zeros_like(values) for name, values in visible.items()}
    burn_in = steps // 5
    for step in range(steps):
        hidden = rbm.hidden.sample(rbm.hidden_field(state), generator)
        fields = {name: block.field(hidden) for name, block in rbm.blocks.items()}
        state = filled({k: rbm.blocks[k].units.sample(f, generator) for k, f in fields.items()})
        if step >= burn_in:
            for name, total in sums.items():
                total += rbm.blocks[name].units.mean(fields[name])
    if mean:
        return filled({name: total / (steps - burn_in) for name, total in sums.items()})
    return {name: state[name] for name in visible}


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
