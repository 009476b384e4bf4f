"""Small models in float32, and updates on them by either path."""

from dataclasses import replace

import torch

from rbmlab.backends.cpu.compiled import Compiled
from rbmlab.config.pretraining import PretrainingConfig
from rbmlab.core.blocks import Block
from rbmlab.core.labels import LABEL, LabelBlock
from rbmlab.core.random import seeded
from rbmlab.core.ranks import Ranks
from rbmlab.core.rbm import RBM
from rbmlab.core.units import Bernoulli, Categorical, Counts
from rbmlab.training.gradients import objective_for
from rbmlab.training.stage import Place


def units_of(kind):
    """A number is that many binary units, a list is one-hot groups, and a string counts words."""
    if isinstance(kind, tuple):  # a class and a size
        return kind[0](), kind[1]
    if isinstance(kind, dict):  # the arguments of one-hot groups
        return Categorical(**kind), sum(kind["sizes"])
    if isinstance(kind, list):
        return Categorical(kind), sum(kind)
    return (Counts(), int(kind)) if isinstance(kind, str) else (Bernoulli(), kind)


@torch.no_grad()
def model(visible, hidden, label=None, deviation=0.3, offset=0.0):
    hidden, size = units_of(hidden)
    blocks = {f"v{n}": Block(*units_of(kind), size) for n, kind in enumerate(visible)}
    if label is not None:
        blocks[LABEL] = LabelBlock(label, 3, size)
    rbm, generator = RBM(blocks, hidden, size, offset), seeded("model")
    for parameter in rbm.parameters():
        parameter.normal_(0, deviation, generator=generator)
    for block in rbm.blocks.values():
        block.base_field.normal_(0, 0.5, generator=generator)
    return rbm


def rows_for(rbm, count, share=0.2, grey=False):
    """Valid rows with about that share of their binary units on. Every fifth has none."""
    generator, rows = seeded("rows"), {}
    filled = (torch.arange(count) % 5 != 1)[:, None]
    for name, block in rbm.blocks.items():
        noise = torch.rand(count, block.size, generator=generator)
        if block.has_draws:
            rows[name] = (noise < share) * (3 * noise / share).ceil() * filled
        elif isinstance(block.units, Bernoulli):
            rows[name] = (noise < share) * (noise / share if grey else 1.0) * filled
        else:
            rows[name] = block.units.sample(noise, generator)
    rows.pop(LABEL, None)
    return rows


def update_on(rbm, sampler, penalty=None, kind=Compiled, ranks=None, may_round=False, **settings):
    layer = PretrainingConfig(**{"centred": False, "lr": 0.05} | settings)
    if penalty is not None:
        penalty.setup(rbm.hidden_size)
    learner = replace(
        objective_for(rbm, layer, Place(ranks=ranks or Ranks(), may_round=may_round)),
        sampler=sampler,
        penalty=penalty,
    )
    return kind(learner, layer.build(learner.trained)[0], layer, seeded("noise"))
