"""Updates: (batches, chains) -> chains, with the optimiser's step inside."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Generator, Tensor
from torch.optim import Optimizer

from rbmlab.config.optimisation import Optimisation
from rbmlab.core.objectives.gradient import Batch, Gradient, Gradients
from rbmlab.core.rbm import Chains
from rbmlab.data.batches import IndexedBatches

WARM_UP = 3
"""Plain updates at each batch size, in which libraries allocate what a capture may not."""


@dataclass
class Update:
    """The eager update: for each batch, the objective's gradient and then a step."""

    objective: Gradient
    optimizer: Optimizer
    settings: Optimisation
    generator: Generator
    before_step: Callable[[], None] | None = None
    """Is called with each gradient in `.grad`, and may change it there."""
    factors: Tensor | None = None
    """In a stack, what each member's step is multiplied by: [members, 1]."""

    speedup: ClassVar[int] = 1
    """About how many of its updates take as long as a plain one."""

    def __call__(self, batches: Iterable[Batch], chains: Chains) -> Chains:
        for batch in batches:
            gradients, chains = self.objective.gradients(batch, chains, self.generator)
            self.step(self.after_hook(gradients))
        return chains

    def after_hook(self, gradients: Gradients) -> Gradients:
        """The gradients as any `before_step` leaves them."""
        if self.before_step is None:
            return gradients
        for parameter, gradient in gradients.items():
            parameter.grad = gradient.contiguous()
        self.before_step()
        return {parameter: parameter.grad for parameter in gradients if parameter.grad is not None}

    def step(self, gradients: Gradients) -> None:
        scaled = [] if self.factors is None else gradients
        before = {parameter: parameter.clone() for parameter in scaled}
        with self.objective.stepping():
            self.settings.step(self.optimizer, gradients)
            for weight in self.objective.non_negative:
                weight.clamp_(min=0)
        for parameter, old in before.items():
            assert self.factors is not None
            torch.lerp(old, parameter, self.factors.view(-1, *[1] * (old.ndim - 1)), out=parameter)


@dataclass
class Graphed(Update):
    """Gradients replayed from CUDA graphs, since on a GPU they are bound by launches.

    There is one graph for each batch size, which reads and writes the same memory every time. The
    step is not captured, so that every optimiser and schedule works.
    """

    def __post_init__(self) -> None:
        self.chains: Chains = {}
        self.counts = Counter[int]()
        self.graphs: dict[int, tuple[Tensor, Callable[[], Gradients]]] = {}

    def __call__(self, batches: Any, chains: Chains) -> Chains:
        self.chains = self.chains or {name: value.clone() for name, value in chains.items()}
        for numbers in batches.numbers:
            self.step(self.after_hook(self._replayed(batches, numbers)))
        return self.chains

    def _replayed(self, batches: IndexedBatches, numbers: Tensor) -> Gradients:
        size = len(numbers)
        self.counts[size] += 1
        if self.counts[size] <= WARM_UP:
            return self._gradients(batches.take(numbers))
        if size not in self.graphs:
            static_numbers = numbers.to(self.generator.device, copy=True)
            replay = capture(lambda: self._gradients(batches.take(static_numbers)), self.generator)
            self.graphs[size] = static_numbers, replay
        static_numbers, replay = self.graphs[size]
        static_numbers.copy_(numbers, non_blocking=True)
        return replay()

    def _gradients(self, batch: Batch) -> Gradients:
        gradients, chains = self.objective.gradients(batch, self.chains, self.generator)
        for name, states in self.chains.items():
            states.copy_(chains[name])
        return gradients


def capture(work: Callable[[], Gradients], generator: Generator) -> Callable[[], Gradients]:
    """Record `work` without doing it. Each call of the result does it, with new draws."""
    graph = torch.cuda.CUDAGraph()
    graph.register_generator_state(generator)
    with torch.cuda.graph(graph):
        gradients = work()

    def replay() -> Gradients:
        graph.replay()
        return gradients

    return replay
