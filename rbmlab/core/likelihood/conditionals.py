"""Each site's distribution given the rest of its row, of which the pseudo-likelihood is made."""

from functools import partial

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from rbmlab.core.couplings import sites_of
from rbmlab.core.rbm import RBM, Phase, Visible, side_by_side

VALUES_AT_ONCE = 2**20


def site_fields(rbm: RBM, rows: Phase) -> Visible:
    """The fields under which the units have p(site | the other sites), with h summed out."""
    visible = {name: rows.visible[name] for name in rbm.blocks}
    fields = rbm.fields_at(visible, torch.zeros_like(rows.field))
    if not rbm.hidden_size:
        return fields
    more = rbm.as_blocks(_through_hidden(rbm, side_by_side(visible), rows.field))
    return {name: fields[name] + more[name] for name in fields}


def log_pseudo_likelihood(rbm: RBM, rows: Phase) -> Tensor:
    """The sum over sites of log p(site | the other sites): [rows]."""
    terms = [
        (field * rows.visible[name]).sum(-1) - rbm.blocks[name].units.log_partition(field)
        for name, field in site_fields(rbm, rows).items()
    ]
    return sum(terms[1:], terms[0])


def _through_hidden(rbm: RBM, values: Tensor, field: Tensor) -> Tensor:
    """It takes a hidden field for every row and unit, so autograd keeps none of them."""
    sites, weight = sites_of(rbm.blocks.values()), rbm.weight
    widths = torch.tensor([site.stop - site.start for site in sites], device=weight.device)
    owners = torch.repeat_interleave(widths)
    low, high = weight.new_tensor([site[2:] for site in sites])[owners].mT
    is_binary = (widths[owners] == 1) & (low < high)
    has_binary = bool(is_binary.any())

    def of_rows(values: Tensor, field: Tensor, weight: Tensor) -> Tensor:
        own = field.new_zeros(len(field), len(sites), rbm.hidden_size)
        own = own.index_add(1, owners, values[..., None] * weight)
        without = (field[:, None] - own).index_select(1, owners)
        upper = rbm.hidden.log_partition(without + high[:, None] * weight)
        if not has_binary:
            return upper
        lower = rbm.hidden.log_partition(without + low[:, None] * weight)
        return torch.div(upper - is_binary * lower, (high - low).where(is_binary, 1))

    size = max(1, VALUES_AT_ONCE // weight.numel())
    chunks = zip(values.split(size), field.split(size), strict=True)
    recomputed = partial(checkpoint, of_rows, use_reentrant=False, preserve_rng_state=False)
    return torch.cat([recomputed(*chunk, weight) for chunk in chunks])
