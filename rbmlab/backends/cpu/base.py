"""What compiled updates share: many run in one call, unless torch has a part in each."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor, nn

from rbmlab.backends.cpu import optimisers
from rbmlab.backends.cpu.entry import Runner
from rbmlab.backends.cpu.records import GRADIENT, PACK, STEP
from rbmlab.backends.cpu.table import Table
from rbmlab.backends.eager import Update
from rbmlab.core.objectives.gradient import Batch, Gradients
from rbmlab.core.random import kernel_keys
from rbmlab.core.rbm import Chains
from rbmlab.data.batches import IndexedBatches


class Job:
    """The arguments of some updates. Its tensors are views of the kernels' memory."""

    table: Table
    run: Runner
    gradients: Gradients
    parameters: dict[nn.Parameter, Table]
    _done = 0

    def set_batches(self, order: Tensor, edges: list[int], generator: Generator) -> None:
        """Each batch gets one key from the generator, however the calls are cut."""
        keys = kernel_keys((*order.shape[:-1], len(edges) - 1), generator)
        self.table.set(order=order.contiguous(), keys=keys)
        self.table.share(edges=torch.from_numpy(np.array(edges, np.int64)))
        self._done = PACK

    def run_through(self, phase: int) -> None:
        """Take the one batch that was set to the end of that phase."""
        if due := (2 * phase - 1) & ~self._done:
            self.run(due, 0, 1)
        self._done |= due


class CompiledUpdate(Update, ABC):
    job: Any
    speedup = 4

    def __getstate__(self) -> dict[str, Any]:
        """A copy must not write to the addresses of the original."""
        return {name: value for name, value in vars(self).items() if not name.endswith("job")}

    def __call__(self, batches: Iterable[Batch], chains: Chains) -> Chains:
        is_indexed = isinstance(batches, IndexedBatches)
        for some in [batches] if is_indexed else map(IndexedBatches.of, batches):
            assert isinstance(some, IndexedBatches)
            if len(some.edges) > 1:
                chains = self.update_all(some, chains)
        return chains

    @abstractmethod
    def update_all(self, batches: IndexedBatches, chains: Chains) -> Chains: ...

    @property
    def kernels_step(self) -> bool:
        return optimisers.has_kernel(self.optimizer, self.objective.trained)

    @abstractmethod
    def finished(self, gradients: Gradients) -> Gradients:
        """With whatever torch adds."""

    def finish(self, *, torch_adds: bool, kernels_step: bool) -> None:
        """One batch's gradient and step, with whatever torch does between the two."""
        job, gradients = self.job, self.job.gradients
        if torch_adds or self.before_step or not kernels_step:
            job.run_through(GRADIENT)
            gradients = self.finished(gradients) if torch_adds else gradients
            if self.before_step:  # which may keep what it is given
                copies = {parameter: grad.clone() for parameter, grad in gradients.items()}
                gradients = self.after_hook(copies)
            if not kernels_step or len(gradients) < len(job.gradients):
                self.step(gradients)
                job.run(PACK)
                return
            if self.before_step:  # which may have changed the weights
                job.run(PACK)
            for parameter, grad in job.gradients.items():
                grad.copy_(gradients[parameter])
        optimisers.describe(self.optimizer, job.parameters, self.factors, 1)
        job.run_through(STEP)
