"""The couplings between a model's columns, whether it has them or its hidden units give them.

To second order, hidden units couple the visible units a and b by sum_j W_aj W_bj Var(h_j | v).
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from rbmlab.backends.choice import fastest_chains
from rbmlab.core.machines.base import Machine
from rbmlab.core.random import seeded
from rbmlab.core.rbm import RBM, Visible
from rbmlab.core.semirestricted import SemiRestricted
from rbmlab.core.units import Categorical
from rbmlab.errors import require
from rbmlab.io.examples import Array
from rbmlab.memory import require_memory

if TYPE_CHECKING:
    from rbmlab.model.model import Model

SAMPLES, STEPS = 1000, 100


def hidden_variances(rbm: RBM, visible: Visible) -> Tensor:
    """Var(h | v): [rows, hidden]."""
    field = rbm.hidden_field(visible)
    mean = rbm.hidden.mean(field)
    return rbm.hidden.field_slope(field, mean, torch.ones_like(mean))


def _sampled_variance(machine: Machine, rbm: RBM) -> Tensor:
    generator = seeded("couplings", device=machine.device)
    rows, _ = machine.sample(SAMPLES, STEPS, generator, run_chains=fastest_chains())
    return hidden_variances(rbm, rows).mean(0)


@torch.no_grad()
def coupling_rows(model: Model, sizes: list[int]) -> Iterator[Tensor]:
    """The matrix over all the data's units, in parts of that many rows, on the CPU."""
    rbm = model.machine.rbm_for("Reading couplings")
    groups = rbm.hidden.states(rbm.hidden_size)
    is_one_hot = groups and len(groups) != rbm.hidden_size
    require(not is_one_hot, "Couplings need hidden units that are not one-hot.")
    weight = torch.cat([rbm.blocks[name].weight for name in model.schema.encoder.blocks()])
    if rbm.hidden_size:
        variance = model.usage.get("variance")
        variance = _sampled_variance(model.machine, rbm) if variance is None else variance
        weight = weight * variance.to(weight).clamp(min=0).sqrt()
    for rows in torch.arange(len(weight)).split(sizes):
        part = weight[rows] @ weight.mT
        yield (part + rbm.couplings[rows] if isinstance(rbm, SemiRestricted) else part).cpu()


def couplings(model: Model) -> Array:
    width, encoder = model.schema.width, model.schema.encoder
    require_memory(width, width, 12, "Couplings need fewer columns.")
    if (found := encoder.couplings(model)) is not None:
        return found
    contrasts = _contrasts(model)
    [matrix] = coupling_rows(model, [width])
    return (contrasts @ matrix.float() @ contrasts.mT).fill_diagonal_(0).numpy()


def _contrasts(model: Model) -> Tensor:
    """[columns, units]: how the units change with each column. One that was left out has zeros."""
    schema, blocks = model.schema, model.machine.blocks
    sizes = {name: plan.size for name, plan in schema.encoder.blocks().items()}
    numbers = dict(zip(sizes, torch.arange(schema.width).split([*sizes.values()]), strict=True))
    names = schema.input_names or []
    names = names if {*schema.spans} <= {*names} else [*schema.spans]
    gaps = {n for span in schema.encoder.never_filled() for n in numbers[span.block][span.units].tolist()}
    contrasts = torch.zeros(len(names), schema.width)
    for row, name in zip(contrasts, names, strict=True):
        if (span := schema.spans.get(name)) is None:
            continue
        kind = blocks[span.block].units
        units = [n for n in numbers[span.block][span.units].tolist() if n not in gaps]
        is_binary = len(units) <= 2 if isinstance(kind, Categorical) else len(kind.values or ()) == 2
        require(
            is_binary,
            f"Couplings are for sequences and for columns of two values, and {name!r} has others.",
        )
        row[units[-1]] += 1
        row[units[0]] -= int(isinstance(kind, Categorical))
    return contrasts
