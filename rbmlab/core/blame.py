"""Which of a row's values the model would rather see changed."""

from torch import Tensor

from rbmlab.core.rbm import RBM, Phase
from rbmlab.core.units import Units


def changes(rbm: RBM, rows: Phase, name: str, units: slice, candidates: Tensor) -> Tensor:
    """What -F gains if some units of a block take each of the candidates: [rows, candidates]."""
    block, own = rbm.blocks[name], rows.visible[name][:, units]
    weight, bias = block.gain * block.weight[units], block.bias[units]

    def alone(values: Tensor) -> Tensor:
        """The terms of -E in these units alone, less a constant."""
        if type(block.units).log_base is Units.log_base:
            return values @ bias
        padded = values.new_zeros(len(values), block.size)
        padded[:, units] = values
        return values @ bias + block.units.log_base(padded)

    fields = (rows.field - own @ weight).unsqueeze(-2) + candidates @ weight
    before = rbm.hidden.log_partition(rows.field) + alone(own)
    return rbm.hidden.log_partition(fields) + alone(candidates) - before.unsqueeze(-1)


def word_costs(rbm: RBM, rows: Phase, name: str) -> Tensor:
    """-log p(one more draw is each unit | the mean hidden activity): [rows, units]."""
    block = rbm.blocks[name]
    field = block.field(rows.activity)
    return block.units.log_partition(field).unsqueeze(-1) - field
