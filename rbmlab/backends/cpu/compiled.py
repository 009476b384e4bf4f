"""Updates by the compiled kernels.

Many run in one call. Where torch has a part in each, as with a plugin's penalty, a label block or
several ranks, the kernels stop for it between their phases.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from rbmlab.backends.cpu import entry, optimisers
from rbmlab.backends.cpu.job import PENALTIES, WEIGHT_PENALTIES, Job
from rbmlab.backends.cpu.records import ALL_PHASES, DATA, GRADIENT, MEANS, PACK, STEP, UNPACK
from rbmlab.backends.eager import Update
from rbmlab.core.labels import LABEL
from rbmlab.core.objectives.centring import RATE, WARM_UP
from rbmlab.core.objectives.contrastive import ContrastiveGradient, DiscriminativeGrad
from rbmlab.core.objectives.gradient import Batch
from rbmlab.core.penalties.base import Penalty, activity_grad, defines
from rbmlab.core.random import kernel_keys
from rbmlab.core.rbm import Chains
from rbmlab.core.samplers.base import Tempering, with_lengths
from rbmlab.core.units import Bernoulli
from rbmlab.data.batches import IndexedBatches


@dataclass
class Compiled(Update):
    objective: ContrastiveGradient
    speedup = 4

    def __post_init__(self) -> None:
        objective, penalty, label = self.objective, self.objective.penalty, self.objective.label
        terms = [] if penalty is None else [term for _, term in penalty.terms()]
        other_terms = [term for term in terms if type(term) not in WEIGHT_PENALTIES]
        is_binary = type(objective.rbm.hidden) is Bernoulli
        self.torch_penalises_activity = not all(
            is_binary and type(term) in PENALTIES for term in other_terms
        )
        torch_finishes = objective.ranks.size > 1
        torch_terms = terms if torch_finishes or label else other_terms
        self.torch_penalises_weights = any(defines(term, "weight_cost") for term in torch_terms)
        is_discriminative = label is not None and label.settings.discriminative > 0
        self.torch_adds = torch_finishes or self.torch_penalises_weights or is_discriminative
        """Whether torch adds to the gradient, after which it must also do any centring."""
        self.job: Job

    def __getstate__(self) -> dict[str, Any]:
        """A copy must not write to the addresses of the original."""
        return {name: value for name, value in vars(self).items() if name != "job"}

    def warm_up(self) -> None:
        entry.compiled()

    def __call__(self, batches: Iterable[Batch], chains: Chains) -> Chains:
        for numbered in (
            [batches] if isinstance(batches, IndexedBatches) else map(IndexedBatches.of, batches)
        ):
            if len(numbered.edges) > 1:
                chains = self._update_all(numbered, chains)
        return chains

    def _update_all(self, batches: IndexedBatches, chains: Chains) -> Chains:
        objective, sizes = self.objective, batches.sizes
        if not (hasattr(self, "job") and self.job.fits(max(sizes), chains)):
            self.job = Job(objective, max(sizes) + 1, chains)  # batches differ by one row
        job, parameters = self.job, self.job.space.parameters
        job.refresh(chains, self._kernel_terms())
        job.read_from(batches.rows.blocks, *batches.noise)
        is_plain = not (self.settings.max_grad_norm or objective.limited_blocks)
        kernels_step = is_plain and optimisers.has_kernel(self.optimizer, parameters)
        torch_reads_weights = self.before_step or self.torch_penalises_weights
        needs_weights = torch_reads_weights or objective.shapes_steps
        job.space.keep_resident(kernels_step and len(sizes) > 2 and not needs_weights)
        torch_takes_part = (
            torch_reads_weights
            or self.torch_penalises_activity
            or self.torch_adds
            or objective.label
            or len(chains) > 1
        )
        if kernels_step:
            updates = 0 if torch_takes_part else len(sizes)
            optimisers.describe(self.optimizer, parameters, self.factors, updates)
        if kernels_step and not torch_takes_part:
            self._set_batches(batches.order, batches.edges)
            job.run(ALL_PHASES, 0, len(sizes))
            job.pass_turns(len(sizes))
        else:
            job.run(PACK)
            labels = batches.rows.labels
            try:
                for numbers, size in zip(batches.shares(objective.ranks), sizes, strict=True):
                    chains = self._update_one(numbers, size, labels, chains, kernels_step)
            finally:
                job.run(UNPACK)
        return chains | {"hidden": job.chain_states.clone()} if chains else chains

    def _kernel_terms(self) -> list[tuple[float, Penalty]]:
        """The penalty's terms that torch leaves to the kernels, with their strengths."""
        penalty = self.objective.penalty
        on_weights, on_activity = self.torch_penalises_weights, self.torch_penalises_activity
        return [
            (strength, term)
            for strength, term in ([] if penalty is None else penalty.terms())
            if not (on_weights if type(term) in WEIGHT_PENALTIES else on_activity)
        ]

    def _set_batches(self, order: Tensor, edges: list[int]) -> None:
        """Each batch gets one key from the generator, however the calls are cut."""
        count, centring = len(edges) - 1, self.objective.centring
        self.job.set_batches(order, edges, kernel_keys((*order.shape[:-1], count), self.generator))
        if centring is not None and not self.torch_adds:
            self.job.table.set(centring=RATE, warm_up=WARM_UP, seen=int(centring.seen))
            centring.seen += count

    def _update_one(
        self, numbers: Tensor, size: int, labels: Tensor, chains: Chains, kernels_step: bool
    ) -> Chains:
        """One update on this rank's rows, in which the kernels stop for torch."""
        objective, job, ranks = self.objective, self.job, self.objective.ranks
        rows, errors, field_grads = numbers.shape[-1], None, None
        self._set_batches(numbers, [0, rows])
        job.table.set(batch_size=size)
        data = job.data(rows)
        if objective.label is not None:
            data.visible[LABEL].zero_()
            job.run_through(DATA)
            batch = Batch({}, size, labels[numbers])
            labelled, errors = objective.labelled(data.field, batch, self.generator)
            data.visible[LABEL].copy_(labelled.visible[LABEL])
            data.field.copy_(labelled.field)
            data.activity.copy_(labelled.activity)
            if errors is not None:
                field_grads = errors.by_class.sum(-2)
        if "draws" in chains:
            job.run_through(DATA)
            chains = with_lengths(job.space.lengths[:rows, None], chains)
            job.set_chain_lengths(chains["draws"])
        if ranks.size > 1:
            job.run_through(MEANS)
            total, mean = ranks.sum([job.mean.new_tensor(job.chains if chains else rows), job.mean])
            job.mean.copy_(mean)
            job.table.set(chain_total=int(total))
        if self.torch_penalises_activity:
            job.run_through(MEANS)
            activity = data.activity.clone()  # since a plugin may keep what it is given
            grad = activity_grad(objective.penalty, activity, job.mean.clone())
            if grad is not None:
                grad = objective.rbm.hidden.field_slope(data.field, activity, grad / size)
                field_grads = grad if field_grads is None else field_grads + grad
        job.set_extra_grads(field_grads)
        self._finish(errors, data.visible.get(LABEL), kernels_step)
        job.pass_turns(1)
        if isinstance(objective.sampler, Tempering):
            chains = objective.sampler.counted(chains, job.swaps.sum(-1))
            job.swaps.zero_()
        return chains

    def _finish(
        self, errors: DiscriminativeGrad | None, codes: Tensor | None, kernels_step: bool
    ) -> None:
        """The gradient and the step, with whatever torch does between the two."""
        job, gradients = self.job, self.job.gradients
        if self.torch_adds or self.before_step or not kernels_step:
            job.run_through(GRADIENT)
            if errors is not None and codes is not None:
                errors.correct(gradients, codes)
            if self.torch_adds:
                gradients = self.objective.finished(gradients, job.mean)
            if self.before_step:  # which, too, may keep what it is given
                copies = {parameter: grad.clone() for parameter, grad in gradients.items()}
                gradients = self.after_hook(copies)
            if not kernels_step or len(gradients) < len(job.gradients):
                self.step(gradients)
                return job.run(PACK)
            for parameter, grad in job.gradients.items():
                grad.copy_(gradients[parameter])
        optimisers.describe(self.optimizer, job.space.parameters, self.factors, 1)
        job.run_through(STEP)
