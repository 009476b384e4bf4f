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
from rbmlab.backends.cpu.records import DATA, GRADIENT, MEANS, PACK, STEP, UNPACK
from rbmlab.backends.eager import Update
from rbmlab.core.labels import LABEL
from rbmlab.core.objectives.centring import HASTE, RATE
from rbmlab.core.objectives.contrastive import ContrastiveGradient, Errors
from rbmlab.core.objectives.gradient import Batch
from rbmlab.core.penalties.base import Penalty, activity_slope, defines
from rbmlab.core.random import keys
from rbmlab.core.rbm import Chains
from rbmlab.core.samplers.base import Tempering, with_lengths
from rbmlab.core.units import Bernoulli
from rbmlab.data.batches import Numbered


@dataclass
class Compiled(Update):
    objective: ContrastiveGradient
    pace = 4

    def __post_init__(self) -> None:
        learner = self.objective
        terms = [] if learner.penalty is None else [term for _, term in learner.penalty.terms()]
        binary = type(learner.rbm.hidden) is Bernoulli
        others = [term for term in terms if type(term) not in WEIGHT_PENALTIES]
        self.torch_penalises = not all(binary and type(term) in PENALTIES for term in others)
        torch_finishes = learner.ranks.size > 1 or learner.offsets_steps
        torchs = terms if torch_finishes or learner.label else others
        self.torch_reads_weights = any(defines(term, "weight_cost") for term in torchs)
        discriminates = learner.label is not None and learner.label.settings.discriminative > 0
        self.torch_adds = torch_finishes or self.torch_reads_weights or discriminates
        """Whether torch adds to the gradient, after which it must also do any centring."""
        self.job: Job

    def __getstate__(self) -> dict[str, Any]:
        """A copy must not write to the addresses of the original."""
        return {name: value for name, value in vars(self).items() if name != "job"}

    def get_ready(self) -> None:
        entry.compiled()

    def __call__(self, batches: Iterable[Batch], chains: Chains) -> Chains:
        for some in [batches] if isinstance(batches, Numbered) else map(Numbered.of, batches):
            chains = self._make(some, chains) if len(some.edges) > 1 else chains
        return chains

    def _make(self, batches: Numbered, chains: Chains) -> Chains:
        learner, sizes = self.objective, batches.sizes
        if not (hasattr(self, "job") and self.job.serves(max(sizes), chains)):
            self.job = Job(learner, max(sizes) + 1, chains)  # an epoch's batches differ by one row
        job, parameters = self.job, self.job.space.parameters
        job.take_up(chains, self._own_terms())
        job.read_from(batches.rows.blocks, *batches.noise)
        is_plain = not (self.settings.max_grad_norm or learner.offsets_steps or learner.confined)
        steps = is_plain and optimisers.has_kernel(self.optimizer, parameters)
        looks = self.before_step or self.torch_reads_weights
        job.space.keep_resident(steps and len(sizes) > 2 and not looks)
        stops = looks or self.torch_penalises or self.torch_adds or learner.label or len(chains) > 1
        if steps:
            optimisers.describe(
                self.optimizer, parameters, self.factors, 0 if stops else len(sizes)
            )
        if steps and not stops:
            self._begin(batches.order, batches.edges)
            job.run(2 * UNPACK - 1, 0, len(sizes))
        else:
            job.run(PACK)
            try:
                for numbers, size in zip(batches.shares(learner.ranks), sizes, strict=True):
                    chains = self._one(numbers, size, batches.rows.labels, chains, steps)
            finally:
                job.run(UNPACK)
        return chains and chains | {"hidden": job.chain_states.clone()}

    def _own_terms(self) -> list[tuple[float, Penalty]]:
        """Those of the penalty's terms that torch leaves to the kernels."""
        penalty = self.objective.penalty
        return [
            (strength, term)
            for strength, term in ([] if penalty is None else penalty.terms())
            if not (
                self.torch_reads_weights if type(term) in WEIGHT_PENALTIES else self.torch_penalises
            )
        ]

    def _begin(self, order: Tensor, edges: list[int]) -> None:
        """Name the batches. Each gets one key from the generator, however the calls are cut."""
        count, centring = len(edges) - 1, self.objective.centring
        self.job.name_batches(order, edges, keys((*order.shape[:-1], count), self.generator))
        if centring is not None and not self.torch_adds:
            self.job.table.set(centring=RATE, haste=HASTE, seen=int(centring.seen))
            centring.seen += count

    def _one(
        self, numbers: Tensor, size: int, labels: Tensor, chains: Chains, steps: bool
    ) -> Chains:
        """One update on this rank's rows, with its stops. The kernels make its step if `steps`."""
        learner, job, ranks = self.objective, self.job, self.objective.ranks
        rows, errors, slopes = numbers.shape[-1], None, []
        self._begin(numbers, [0, rows])
        job.table.set(batch_size=size)
        data = job.data(rows)
        if learner.label is not None:
            data.visible[LABEL].zero_()
            job.run_through(DATA)
            batch = Batch({}, size, labels[numbers])
            whole, errors = learner.labelled(data.field, batch, self.generator)
            data.visible[LABEL].copy_(whole.visible[LABEL])
            data.field.copy_(whole.field)
            data.activity.copy_(whole.activity)
            slopes += [] if errors is None else [errors.by_class.sum(-2)]
        if "draws" in chains:
            job.run_through(DATA)
            chains = with_lengths(job.space.lengths[:rows, None], chains)
            job.set_chain_lengths(chains["draws"])
        if ranks.size > 1:
            job.run_through(MEANS)
            total, mean = ranks.sum([job.mean.new_tensor(job.chains if chains else rows), job.mean])
            job.mean.copy_(mean)
            job.table.set(chain_total=int(total))
        if self.torch_penalises:
            job.run_through(MEANS)
            activity = data.activity.clone()  # since a plugin may keep what it is given
            if (pull := activity_slope(learner.penalty, activity, job.mean.clone())) is not None:
                slopes.append(learner.rbm.hidden.field_slope(data.field, activity, pull / size))
        job.add_slopes(sum(slopes[1:], slopes[0]) if slopes else None)
        self._finish(errors, data.visible.get(LABEL), steps)
        if isinstance(learner.sampler, Tempering):
            chains = learner.sampler.counted(chains, job.swaps.sum(-1))
            job.swaps.zero_()
        return chains

    def _finish(self, errors: Errors | None, codes: Tensor | None, steps: bool) -> None:
        """The gradient and the step, with whatever torch does between the two."""
        job, gradients = self.job, self.job.gradients
        if self.torch_adds or self.before_step or not steps:
            job.run_through(GRADIENT)
            if errors is not None and codes is not None:
                errors.correct(gradients, codes)
            if self.torch_adds:
                gradients = self.objective.finished(gradients, job.mean)
            if self.before_step:  # which, too, may keep what it is given
                gradients = self.seen({own: value.clone() for own, value in gradients.items()})
            if not steps or len(gradients) < len(job.gradients):
                self.step(gradients)
                return job.run(PACK)
            for parameter, room in job.gradients.items():
                room.copy_(gradients[parameter])
        optimisers.describe(self.optimizer, job.space.parameters, self.factors, 1)
        job.run_through(STEP)
