"""How a row's score would change with some of its values, which says why it is unlikely."""

from collections.abc import Callable
from functools import partial

from torch import Tensor

from rbmlab.core.blocks import Block
from rbmlab.core.likelihood.conditionals import site_fields
from rbmlab.core.rbm import RBM, Phase
from rbmlab.core.semirestricted import SemiRestricted
from rbmlab.core.units import Units


def _log_base(block: Block, units: slice, values: Tensor) -> Tensor | float:
    """The log base measure of some of a block's units, less a constant."""
    if type(block.units).log_base is Units.log_base:
        return 0.0
    padded = values.new_zeros(len(values), block.size)
    padded[:, units] = values
    return block.units.log_base(padded)


def score_changes(rbm: RBM, rows: Phase, name: str, units: slice, candidates: Tensor) -> Tensor:
    """What -F gains if some units of a block take each of the candidates: [rows, candidates]."""
    block, current = rbm.blocks[name], rows.visible[name][:, units]
    weight, bias = block.gain * block.weight[units], block.bias[units]

    def visible_terms(values: Tensor) -> Tensor:
        """The terms of -E in these units alone, less a constant."""
        return values @ bias + _log_base(block, units, values)

    fields = (rows.field - current @ weight).unsqueeze(-2) + candidates @ weight
    before = rbm.hidden.log_partition(rows.field) + visible_terms(current)
    return rbm.hidden.log_partition(fields) + visible_terms(candidates) - before.unsqueeze(-1)


def attribution_of(rbm: RBM, rows: Phase) -> Callable[[str, slice, Tensor], Tensor]:
    """The changes of these rows' scores or, for shared weights, a lower bound on them.

    That is the gain with the hidden units held at their means, which takes one pass down for all.
    """
    if isinstance(rbm, SemiRestricted):
        fields = site_fields(rbm, rows)
    elif rbm.positions == 1:
        return partial(score_changes, rbm, rows)
    else:
        fields = rbm.fields_at(rows.visible, rows.activity)

    def by_fields(name: str, units: slice, candidates: Tensor) -> Tensor:
        block, field = rbm.blocks[name], fields[name][:, units]
        current = rows.visible[name][:, units]
        before = (field * current).sum(-1) + _log_base(block, units, current)
        return field @ candidates.mT + _log_base(block, units, candidates) - before.unsqueeze(-1)

    return by_fields


def word_costs(rbm: RBM, rows: Phase, name: str) -> Tensor:
    """-log p(one more draw is each unit | the mean hidden activity): [rows, units]."""
    block = rbm.blocks[name]
    field = block.field(rows.activity)
    return block.units.log_partition(field).unsqueeze(-1) - field
