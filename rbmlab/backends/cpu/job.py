"""What the kernels need to know of a learner, its rows and its chains."""

from collections.abc import Collection
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rbmlab.backends.cpu import records
from rbmlab.backends.cpu.entry import Runner
from rbmlab.backends.cpu.tables import Table
from rbmlab.backends.cpu.workspace import Workspace
from rbmlab.core import penalties
from rbmlab.core.objectives import centring
from rbmlab.core.objectives.contrastive import ContrastiveGradient
from rbmlab.core.objectives.gradient import Gradients
from rbmlab.core.rbm import Chains, Phase
from rbmlab.core.units import Spin

PENALTIES: dict[type, int] = {
    penalties.Laplace: records.LAPLACE,
    penalties.Quadratic: records.QUADRATIC,
    penalties.L1Activity: records.L1_ACTIVITY,
    penalties.CrossEntropy: records.CROSS_ENTROPY,
}
WEIGHT_PENALTIES: dict[type, str] = {penalties.L1: "l1", penalties.L1Squared: "l1_squared"}


class Job:
    """Updates on batches of at most `rows` rows, with chains shaped like these.

    Its tensors are views of the kernels' memory, through which torch takes part in an update.
    """

    def __init__(self, learner: ContrastiveGradient, rows: int, chains: Chains) -> None:
        rbm, self.learner, self.rows = learner.rbm, learner, rows
        self.chain_shape = chains["hidden"].shape if chains else None
        self.chains = chains["hidden"].shape[-2] if chains else rows
        self.rungs = getattr(learner.sampler, "temperatures", 1)
        self.space = space = Workspace(rbm, rows + self.rungs * self.chains)
        visible, hidden = space.visible, space.hidden
        states = hidden.states[..., rows : hidden.rows, : hidden.size]
        self.chain_states = states.view(self.chain_shape or states.shape)
        self.extra = hidden.zeros(rows + 1, hidden.pitch)
        self.swaps = hidden.zeros(self.rungs - 1, self.chains)
        chunks = sum(-(-block.size // space.chunk) for block in rbm.blocks.values())
        on_weights = hidden.zeros(2 * chunks * space.chunk, hidden.pitch)  # for each half's threads
        on_visible, rates = hidden.zeros(visible.pitch), hidden.zeros(visible.pitch)
        on_hidden, mean = hidden.zeros(hidden.pitch), hidden.zeros(hidden.pitch)
        self.mean = mean[..., : hidden.size]
        self.gradients: Gradients = {rbm.bias: on_hidden[..., : hidden.size]}
        for name, block in rbm.blocks.items():
            place = space.places[name]
            self.gradients[block.weight] = on_weights[..., place, : hidden.size]
            self.gradients[block.bias] = on_visible[..., place]
            rates[..., place] = centring.base_rates(block)
        shapes = {name: hidden.zeros(hidden.pitch) for name, _ in rbm.hidden.named_parameters()}
        for name, parameter in rbm.hidden.named_parameters():
            self.gradients[parameter] = shapes[name][..., : hidden.size]
        for weight in learner.non_negative:
            space.parameters[weight].set(non_negative=True)
        self.table = Table(records.Updates, space.models).set(
            net=space.table,
            generative=learner.generative,
            persistent=bool(chains),
            chains=self.chains,
            first_chain=rows,
            rungs=self.rungs,
            swaps=self.swaps,
            mean=mean,
            extra=self.extra,
            slopes=hidden.zeros(hidden.columns * (rows + self.chains)),
            height=rows + self.chains,
            centre=learner.centring.centre if learner.centring else hidden.zeros(hidden.size),
            rates=rates,
            shifts=hidden.zeros(chunks, hidden.pitch),
            along=hidden.zeros(2, visible.pitch),
            on_weights=on_weights,
            on_visible=on_visible,
            on_hidden=on_hidden,
            signs=torch.empty(*hidden.lead, visible.size, hidden.pitch),  # free if unused
            factors=hidden.zeros(len(rbm.blocks), hidden.pitch),
            **{f"on_{name}": own for name, own in shapes.items()},
        )
        self.run = Runner(self.table, (rows + self.chains) * space.work // 2)
        self._blocks: dict[str, Any] = {}
        self._terms, self._done = Table(records.Term, space.models, 0), 0

    def serves(self, rows: int, chains: Chains) -> bool:
        shape = chains["hidden"].shape if chains else None
        return rows <= self.rows and shape == self.chain_shape

    def take_up(self, chains: Chains, terms: list[tuple[float, penalties.Penalty]]) -> None:
        """All that may have changed since the last call. `terms` are the kernels' penalties."""
        self.space.find_parameters()
        self.table.set(steps=vars(self.learner.sampler)["steps"])
        if chains:
            self.chain_states.copy_(chains["hidden"])
        for kind, name in WEIGHT_PENALTIES.items():
            self.table.set(**{name: sum(own for own, term in terms if type(term) is kind)})
        terms = [own for own in terms if type(own[1]) in PENALTIES]
        if self._terms.count != len(terms):
            self._terms = Table(records.Term, self.space.models, len(terms))
            self.table.set(terms=self._terms, term_count=len(terms))
        for number, (strength, term) in enumerate(terms):
            given = {name: vars(term).get(name, 0) for name in ("target", "scale", "decay")}
            numbers = {
                name: _by_model(own) for name, own in (given | {"strength": strength}).items()
            }
            self._terms.set(number, kind=PENALTIES[type(term)], **numbers)
            if isinstance(term, penalties.CrossEntropy):
                self._terms.set(number, average=term.average, margin=term.MARGIN)

    def read_from(
        self, blocks: dict[str, Any], drawn: Collection[str], dropout: float, as_data: bool
    ) -> None:
        """The rows that batches are gathered from, and the noise that they get."""
        if blocks is self._blocks:
            return
        self._blocks, rbm = blocks, self.learner.rbm
        sources = Table(records.Source, self.space.models, len(blocks))
        for number, (name, rows) in enumerate(blocks.items()):
            block, place = rbm.blocks[name], self.space.blocks[[*rbm.blocks].index(name)]
            assert rows.shape[1] == block.size
            sources.set(number, block=place, drawn=name in drawn, counts=block.has_draws)
            sources.set(number, dropout=dropout * block.has_draws, sparse=not torch.is_tensor(rows))
            sources.set(number, signed=as_data and type(block.units) is Spin)
            sources.share(number, **_arrays(rows))
        self.table.set(sources=sources, source_count=len(blocks))

    def name_batches(self, order: Tensor, edges: list[int], keys: Tensor) -> None:
        self.table.set(order=order.contiguous(), keys=keys)
        self.table.share(edges=torch.from_numpy(np.array(edges, np.int64)))
        self._done = records.PACK

    def run_through(self, phase: int) -> None:
        """Take the one batch that was named to the end of that phase."""
        if due := (2 * phase - 1) & ~self._done:
            self.run(due, 0, 1)
        self._done |= due

    def data(self, rows: int) -> Phase:
        space, hidden = self.space, self.space.hidden
        upward = (own[..., :rows, : hidden.size] for own in (hidden.fields, hidden.means))
        return Phase(space.blocks_of(space.visible.states[..., :rows, :]), *upward)

    def set_chain_lengths(self, draws: Tensor) -> None:
        self.space.lengths[self.rows : self.space.hidden.rows] = draws[:, 0].repeat(self.rungs)

    def add_slopes(self, slopes: Tensor | None) -> None:
        """Any of the loss's slopes for the data's hidden field that the kernels do not find."""
        self.table.set(has_extra=slopes is not None)
        if slopes is not None:
            self.extra[..., : slopes.shape[-2], : slopes.shape[-1]] = slopes


def _by_model(number: float | Tensor) -> Any:
    """In a stack, each model has its own."""
    return number.detach().numpy().ravel() if isinstance(number, Tensor) else number


def _arrays(rows: Any) -> dict[str, Tensor]:
    if isinstance(rows, Tensor):
        return {"values": rows.float().contiguous()}
    rows = rows.tocsr()
    arrays = {
        "values": np.require(rows.data, np.float32, ["C", "W"]),
        "starts": np.require(rows.indptr, np.int64, ["C", "W"]),
        "columns": np.require(rows.indices, np.int32, ["C", "W"]),
    }
    return {name: torch.from_numpy(own) for name, own in arrays.items()}
