"""What the kernels need to know of an objective, its rows and its chains."""

import math
from collections.abc import Collection
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rbmlab.backends.cpu import records
from rbmlab.backends.cpu.entry import Runner
from rbmlab.backends.cpu.records import Table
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

    def __init__(self, objective: ContrastiveGradient, rows: int, chains: Chains) -> None:
        rbm, self.objective, self.rows = objective.rbm, objective, rows
        self.chain_shape = chains["hidden"].shape if chains else None
        self.turns = getattr(objective.sampler, "turns", 1)
        self.chains = chains["hidden"].shape[-2] // self.turns if chains else rows
        self.rungs = getattr(objective.sampler, "temperatures", 1)
        self.space = space = Workspace(rbm, rows + self.rungs * self.chains)
        visible, hidden = space.visible, space.hidden
        states = hidden.states[..., rows : hidden.rows, : hidden.size]
        waiting = hidden.zeros(self.turns * self.chains * (self.turns > 1), hidden.pitch)
        states = waiting[..., : hidden.size] if self.turns > 1 else states
        self.chain_states = states.view(self.chain_shape or states.shape)
        self.extra_grads = hidden.zeros(rows + 1, hidden.pitch)
        self.swaps = hidden.zeros(self.rungs - 1, self.chains)
        chunks = sum(math.ceil(block.size / space.chunk) for block in rbm.blocks.values())
        # Twice the rows, so that the threads of each half of the hidden layer have their scratch.
        weight_grads = hidden.zeros(2 * chunks * space.chunk, hidden.pitch)
        visible_grads, base_rates = hidden.zeros(visible.pitch), hidden.zeros(visible.pitch)
        hidden_grads, mean = hidden.zeros(hidden.pitch), hidden.zeros(hidden.pitch)
        self.mean = mean[..., : hidden.size]
        self.gradients: Gradients = {rbm.bias: hidden_grads[..., : hidden.size]}
        for name, block in rbm.blocks.items():
            columns = space.slices[name]
            self.gradients[block.weight] = weight_grads[..., columns, : hidden.size]
            self.gradients[block.bias] = visible_grads[..., columns]
            base_rates[..., columns] = centring.base_rates(block)
        shape_grads = {}
        for name, parameter in rbm.hidden.named_parameters():
            shape_grads[name] = hidden.zeros(hidden.pitch)
            self.gradients[parameter] = shape_grads[name][..., : hidden.size]
        for weight in objective.non_negative:
            space.parameters[weight].set(non_negative=True)
        self.table = Table(records.Updates, space.models).set(
            net=space.table,
            generative=objective.generative,
            persistent=bool(chains),
            chains=self.chains,
            first_chain=rows,
            turns=self.turns,
            waiting=waiting,
            rungs=self.rungs,
            shapes_steps=objective.shapes_steps,
            offsets_steps=objective.offsets_steps,
            swaps=self.swaps,
            mean=mean,
            extra_grads=self.extra_grads,
            field_grads=hidden.zeros(hidden.columns * (rows + self.chains)),
            height=rows + self.chains,
            centre=objective.centring.centre if objective.centring else hidden.zeros(hidden.size),
            base_rates=base_rates,
            hidden_shifts=hidden.zeros(chunks, hidden.pitch),
            visible_shifts=hidden.zeros(2, visible.pitch),
            weight_grads=weight_grads,
            visible_grads=visible_grads,
            hidden_grads=hidden_grads,
            signs=torch.empty(*hidden.stack_shape, visible.size, hidden.pitch),  # free if unused
            factors=hidden.zeros(len(rbm.blocks), hidden.pitch),
            **{f"{name}_grads": grads for name, grads in shape_grads.items()},
        )
        self.run = Runner(self.table, (rows + self.chains) * space.work // 2)
        self._blocks: dict[str, Any] = {}
        self._terms, self._done = Table(records.Term, space.models, 0), 0

    def fits(self, rows: int, chains: Chains) -> bool:
        shape = chains["hidden"].shape if chains else None
        return rows <= self.rows and shape == self.chain_shape

    def refresh(self, chains: Chains, terms: list[tuple[float, penalties.Penalty]]) -> None:
        """Pass on all that may have changed since the last call. `terms` are the penalties."""
        self.space.find_parameters()
        self.table.set(steps=vars(self.objective.sampler)["steps"])
        if chains:
            self.chain_states.copy_(chains["hidden"])
        for kind, name in WEIGHT_PENALTIES.items():
            total = sum(strength for strength, term in terms if type(term) is kind)
            self.table.set(**{name: total})
        terms = [(strength, term) for strength, term in terms if type(term) in PENALTIES]
        if self._terms.count != len(terms):
            self._terms = Table(records.Term, self.space.models, len(terms))
            self.table.set(terms=self._terms, term_count=len(terms))
        for number, (strength, term) in enumerate(terms):
            self._terms.set(number, kind=PENALTIES[type(term)], strength=_by_model(strength))
            for name in ("target", "scale", "decay"):
                self._terms.set(number, **{name: _by_model(vars(term).get(name, 0))})
            if isinstance(term, penalties.CrossEntropy):
                self._terms.set(number, average=term.average, margin=term.MARGIN)

    def pass_turns(self, updates: int) -> None:
        """A call's first update takes the first set of chains, so those that have moved go back."""
        if moved := updates % self.turns * self.chains:
            self.chain_states.copy_(self.chain_states.roll(-moved, -2))

    def read_from(
        self, blocks: dict[str, Any], drawn: Collection[str], dropout: float, as_data: bool
    ) -> None:
        """The rows that batches are gathered from, and the noise that they get."""
        if blocks is self._blocks:
            return
        self._blocks, rbm = blocks, self.objective.rbm
        sources = Table(records.Source, self.space.models, len(blocks))
        for number, (name, rows) in enumerate(blocks.items()):
            block = rbm.blocks[name]
            assert rows.shape[1] == block.size
            sources.set(
                number,
                block=self.space.blocks[[*rbm.blocks].index(name)],
                sparse=not torch.is_tensor(rows),
                counts=block.has_draws,
                drawn=name in drawn,
                dropout=dropout if block.has_draws else 0,
                signed=as_data and type(block.units) is Spin,
            )
            sources.share(number, **_arrays(rows))
        self.table.set(sources=sources, source_count=len(blocks))

    def set_batches(self, order: Tensor, edges: list[int], keys: Tensor) -> None:
        self.table.set(order=order.contiguous(), keys=keys)
        self.table.share(edges=torch.from_numpy(np.array(edges, np.int64)))
        self._done = records.PACK

    def run_through(self, phase: int) -> None:
        """Take the one batch that was set to the end of that phase."""
        if due := (2 * phase - 1) & ~self._done:
            self.run(due, 0, 1)
        self._done |= due

    def data(self, rows: int) -> Phase:
        space, hidden = self.space, self.space.hidden
        visible = space.blocks_of(space.visible.states[..., :rows, :])
        used = ..., slice(rows), slice(hidden.size)
        return Phase(visible, hidden.fields[used], hidden.means[used])

    def set_chain_lengths(self, draws: Tensor) -> None:
        self.space.lengths[self.rows : self.space.hidden.rows] = draws[:, 0].repeat(self.rungs)

    def set_extra_grads(self, grads: Tensor | None) -> None:
        """Any part of the gradient for the data's hidden field that the kernels do not find."""
        self.table.set(has_extra_grads=grads is not None)
        if grads is not None:
            self.extra_grads[..., : grads.shape[-2], : grads.shape[-1]] = grads


def _by_model(number: float | Tensor) -> Any:
    """In a stack, a setting has one value for each model."""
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
    return {name: torch.from_numpy(array) for name, array in arrays.items()}
