"""Trajectory tempering by the kernels: persistent updates, and every few a climb of the ladder."""

import copy
from dataclasses import dataclass

import torch
from torch import Generator, Tensor

from rbmlab.backends.cpu import exchange, records
from rbmlab.backends.cpu.compiled import Compiled
from rbmlab.backends.cpu.entry import Runner
from rbmlab.backends.cpu.layer_job import QUANTUM
from rbmlab.backends.cpu.loading import load
from rbmlab.backends.cpu.table import Table
from rbmlab.backends.cpu.units.layer import log_partition
from rbmlab.backends.cpu.workspace import Workspace
from rbmlab.core.random import kernel_keys
from rbmlab.core.rbm import RBM, Chains
from rbmlab.core.samplers.trajectory import (
    CLIMB_EVERY,
    LADDER,
    Climbed,
    Trajectory,
    rungs_of,
    top_of,
    with_top,
)
from rbmlab.data.batches import IndexedBatches


class LadderJob:
    """The rungs of some chains as a stack of models. It serves until there are more."""

    def __init__(self, rbm: RBM, chains: Chains, quantum: float | None) -> None:
        self.stack = copy.deepcopy(rbm)
        self.packed_from: Tensor | None = None
        for name, values in rungs_of(rbm, chains).items():
            self.stack.get_parameter(name).data = values
        count, self.chains, _ = chains["hidden"].shape
        self.space = space = Workspace(self.stack, self.chains, quantum)
        self.spares = space.hidden.table().set(fields=space.hidden.matrix())
        self.scores = torch.zeros(count, 5, self.chains, dtype=torch.float64)
        self.table = Table(records.Ladder, 1).set(
            rungs=space.table.address,
            spares=self.spares.address,
            chains=self.chains,
            scores=self.scores,
        )
        load(log_partition)
        self.run = Runner(exchange.climb, self.table, count * self.chains * space.work)

    def climb(self, rbm: RBM, chains: Chains, rounds: int, generator: Generator) -> Climbed:
        space, count = self.space, len(chains["hidden"])
        is_packed = self.packed_from is chains[LADDER + "bias"]
        self.packed_from = chains[LADDER + "bias"]
        for name, rungs in self.stack.named_parameters():
            rungs[count - 1] = rbm.get_parameter(name)
            if not is_packed:
                rungs[: count - 1] = chains[LADDER + name]
        hidden = space.hidden.states[:count, : self.chains, : rbm.hidden_size]
        hidden.copy_(chains["hidden"])
        if "draws" in chains:
            space.lengths[:, : self.chains] = chains["draws"][:, 0]
        keys = kernel_keys((rounds,), generator)
        self.table.set(count=count, packed=count - 1 if is_packed else 0, keys=keys)
        self.run(0, 0, rounds)
        scores = self.scores[:count].float()
        return Climbed(hidden.clone(), [_differences(scores, 1), _differences(scores, 2)])


def _differences(scores: Tensor, apart: int) -> tuple[Tensor, Tensor]:
    lower, upper = scores[:-apart], scores[apart:]
    return upper[:, 2 - apart] - lower[:, 2], upper[:, 2] - lower[:, 2 + apart]


@dataclass
class CompiledTrajectory(Compiled):
    def update_all(self, batches: IndexedBatches, chains: Chains) -> Chains:
        sampler, rbm, start = self.objective.sampler, self.objective.rbm, 0
        assert isinstance(sampler, Trajectory)
        while start < len(batches.sizes):
            chains = sampler.climbed(rbm, chains, self.generator, self._climb)
            some = batches.between(start, start + CLIMB_EVERY - int(chains["rounds"]) % CLIMB_EVERY)
            chains = with_top(chains, super().update_all(some, top_of(chains)), len(some.sizes))
            start += len(some.sizes)
        return chains

    def _climb(self, rbm: RBM, chains: Chains, rounds: int, generator: Generator) -> Climbed:
        if not hasattr(self, "ladder_job") or len(self.ladder_job.scores) < len(chains["hidden"]):
            quantum = QUANTUM if self.objective.may_round else None
            self.ladder_job: LadderJob = LadderJob(rbm, chains, quantum)
        return self.ladder_job.climb(rbm, chains, rounds, generator)
