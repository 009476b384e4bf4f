"""A stage's gradients replayed from CUDA graphs, since on a GPU they are bound by launches.

It is off unless RBMLAB_CUDA_GRAPHS is 1. The optimiser's step stays outside, so that every
optimiser and schedule works.
"""

import os
from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING

import torch
from torch import Generator, Tensor

from rbmlab.core.gradients import Gradients

if TYPE_CHECKING:
    from rbmlab.training.stage import Stage

WARM_UP = 3
"""Plain updates at each batch size, in which libraries allocate what a capture may not."""


def graphs_wanted(stage: "Stage") -> bool:
    dense = all(map(torch.is_tensor, stage.rows.blocks.values()))
    alone = stage.device.type == "cuda" and stage.ranks.size == 1
    return os.environ.get("RBMLAB_CUDA_GRAPHS") == "1" and alone and dense and stage.repeats_itself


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


class Graphs:
    """One graph for each batch size. A graph reads and writes the same memory every time."""

    def __init__(self, stage: "Stage") -> None:
        self.stage = stage
        self.chains = {name: value.clone() for name, value in stage.chains.items()}
        self.updates = Counter[int]()
        self.graphs: dict[int, tuple[Tensor, Callable[[], Gradients]]] = {}

    def __call__(self, numbers: Tensor) -> Gradients:
        size = len(numbers)
        self.updates[size] += 1
        if self.updates[size] <= WARM_UP:
            return self._gradients(numbers)
        if size not in self.graphs:
            place = numbers.to(self.stage.device, copy=True)
            self.graphs[size] = place, capture(lambda: self._gradients(place), self.stage.generator)
        place, replay = self.graphs[size]
        place.copy_(numbers, non_blocking=True)
        return replay()

    def _gradients(self, numbers: Tensor) -> Gradients:
        stage = self.stage
        stage.chains = self.chains
        gradients = stage.gradients_of(numbers)
        stage.chains = {name: own.copy_(stage.chains[name]) for name, own in self.chains.items()}
        return gradients
