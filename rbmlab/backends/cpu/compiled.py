"""An RBM's updates by the compiled kernels.

Where torch has a part in each, as with some plugins or with several ranks, the kernels stop for it
between their phases.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from torch import Tensor

from rbmlab.backends.cpu import optimisers
from rbmlab.backends.cpu.base import CompiledUpdate
from rbmlab.backends.cpu.layer_job import PENALTIES, WEIGHT_PENALTIES, LayerJob, Terms
from rbmlab.backends.cpu.plugins import SlopeTable, fingerprint, levels_of
from rbmlab.backends.cpu.records import ALL_PHASES, CHAINS, DATA, MEANS, PACK, UNPACK
from rbmlab.backends.eager import Update
from rbmlab.core.objectives.centring import RATE, WARM_UP
from rbmlab.core.objectives.contrastive import ContrastiveGradient
from rbmlab.core.objectives.gradient import Batch, Gradients
from rbmlab.core.penalties.base import activity_grad, defines
from rbmlab.core.rbm import Chains
from rbmlab.core.samplers.base import Tempering, with_lengths
from rbmlab.data.batches import IndexedBatches


@dataclass
class Compiled(CompiledUpdate):
    objective: ContrastiveGradient

    def __post_init__(self) -> None:
        objective, rbm = self.objective, self.objective.rbm
        terms = [] if objective.penalty is None else [term for _, term in objective.penalty.terms()]
        others = [term for term in terms if type(term) not in WEIGHT_PENALTIES]
        levels = levels_of(rbm.hidden, rbm.hidden_size)
        self.tables = {
            term: SlopeTable(term, levels, rbm.hidden_size)
            for term in others
            if levels and type(term) not in PENALTIES
        }
        self.torch_penalises_activity = bool(others) and not levels
        torch_finishes = objective.ranks.size > 1
        torch_terms = terms if torch_finishes else others
        self.torch_penalises_weights = any(defines(term, "weight_cost") for term in torch_terms)
        self.torch_adds = torch_finishes or self.torch_penalises_weights
        """Whether torch adds to the gradient, after which it must also do any centring."""
        self.plugins = [
            (units, size, fingerprint(units, size))
            for units, size in rbm.sized_units
            if levels_of(units, size)
        ]
        self.job: LayerJob

    def __call__(self, batches: Iterable[Batch], chains: Chains) -> Chains:
        if any(fingerprint(units, size) != first for units, size, first in self.plugins):
            return Update.__call__(self, batches, chains)
        return super().__call__(batches, chains)

    def update_all(self, batches: IndexedBatches, chains: Chains) -> Chains:
        objective, sizes = self.objective, batches.sizes
        if not (hasattr(self, "job") and self.job.fits(max(sizes), chains)):
            self.job = LayerJob(objective, max(sizes) + 1, chains)  # batches differ by one row
        self.torch_penalises_activity |= not all(table.holds() for table in self.tables.values())
        job, kernels_step = self.job, self.kernels_step and not objective.limited_blocks
        job.refresh(chains, self._kernel_terms())
        job.read_from(batches)
        job.clip_to(self.settings.max_grad_norm)
        torch_reads_weights = self.before_step or self.torch_penalises_weights
        needs_weights = torch_reads_weights or objective.shapes_steps
        job.space.keep_resident(kernels_step and len(sizes) > 2 and not needs_weights)
        torch_takes_part = (
            torch_reads_weights
            or self.torch_penalises_activity
            or self.torch_adds
            or job.answers
            or len(chains) > 1
        )
        if kernels_step:
            updates = 0 if torch_takes_part else len(sizes)
            optimisers.describe(self.optimizer, job.parameters, self.factors, updates)
        if kernels_step and not torch_takes_part:
            self._set_batches(batches.order, batches.edges)
            job.run(ALL_PHASES, 0, len(sizes))
            job.pass_turns(len(sizes))
        else:
            job.run(PACK)
            try:
                for numbers, size in zip(batches.shares(objective.ranks), sizes, strict=True):
                    chains = self._update_one(numbers, size, chains, kernels_step)
            finally:
                job.run(UNPACK)
        return chains | {"hidden": job.chain_states.clone()} if chains else chains

    def _kernel_terms(self) -> Terms:
        """The penalty's terms that torch leaves to the kernels."""
        penalty, tables = self.objective.penalty, self.tables
        on_weights, on_activity = self.torch_penalises_weights, self.torch_penalises_activity
        return [
            (strength, term, tables[term].slopes if term in tables else None)
            for strength, term in ([] if penalty is None else penalty.terms())
            if not (on_weights if type(term) in WEIGHT_PENALTIES else on_activity)
        ]

    def _set_batches(self, order: Tensor, edges: list[int]) -> None:
        count, centring = len(edges) - 1, self.objective.centring
        self.job.set_batches(order, edges, self.generator)
        if centring is not None and not self.torch_adds:
            self.job.table.set(centring=RATE, warm_up=WARM_UP, seen=int(centring.seen))
            centring.seen += count

    def _update_one(self, numbers: Tensor, size: int, chains: Chains, kernels_step: bool) -> Chains:
        """One update on this rank's rows, in which the kernels stop for torch."""
        objective, job, ranks = self.objective, self.job, self.objective.ranks
        rows, field_grads = numbers.shape[-1], None
        self._set_batches(numbers, [0, rows])
        job.table.set(batch_size=size)
        if "draws" in chains:
            job.run_through(DATA)
            chains = with_lengths(job.space.lengths[:rows, None], chains)
            job.set_chain_lengths(chains["draws"])
        if job.answers:
            job.run_through(CHAINS)
            job.answers.raise_any_error()
        if ranks.size > 1:
            job.run_through(MEANS)
            total, mean = ranks.sum([job.mean.new_tensor(job.chains if chains else rows), job.mean])
            job.mean.copy_(mean)
            job.table.set(chain_total=int(total))
        if self.torch_penalises_activity:
            job.run_through(MEANS)
            field, activity = job.data(rows)
            activity = activity.clone()  # since a plugin may keep what it is given
            grad = activity_grad(objective.penalty, activity, job.mean.clone())
            if grad is not None:
                field_grads = objective.rbm.hidden.field_slope(field, activity, grad / size)
        job.set_extra_grads(field_grads)
        self.finish(torch_adds=self.torch_adds, kernels_step=kernels_step)
        job.pass_turns(1)
        if isinstance(objective.sampler, Tempering):
            chains = objective.sampler.counted(chains, job.swaps.sum(-1))
            job.swaps.zero_()
        return chains

    def finished(self, gradients: Gradients) -> Gradients:
        return self.objective.finished(gradients, self.job.mean)
