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
    """The rungs of some chains as a stack of models. It serves until they change."""

    def __init__(self, rbm: RBM, chains: Chains, quantum: float | None) -> None:
        self.key, self.stack = chains[LADDER + "bias"], copy.deepcopy(rbm)
        for name, values in rungs_of(rbm, chains).items():
            self.stack.get_parameter(name).data = values
        count, self.chains, _ = chains["hidden"].shape
        self.space = space = Workspace(self.stack, self.chains, quantum)
        self.spares = space.hidden.table().set(fields=space.hidden.matrix())
        self.scores = torch.zeros(count, 5, self.chains, dtype=torch.float64)
        self.table = Table(records.Ladder, 1).set(
            rungs=space.table.address,
            spares=self.spares.address,
            count=count,
            chains=self.chains,
            scores=self.scores,
        )
        load(log_partition)
        self.run = Runner(exchange.climb, self.table, count * self.chains * space.work)

    def climb(self, rbm: RBM, chains: Chains, rounds: int, generator: Generator) -> Climbed:
        space, count = self.space, len(self.scores)
        for rungs, parameter in zip(self.stack.parameters(), rbm.parameters(), strict=True):
            rungs[-1] = parameter
        hidden = space.hidden.states[:, : self.chains, : rbm.hidden_size].copy_(chains["hidden"])
        if "draws" in chains:
            space.lengths[:, : self.chains] = chains["draws"][:, 0]
        self.table.set(keys=kernel_keys((rounds,), generator))
        self.run(0, 0, rounds)
        self.table.set(packed=count - 1)
        return Climbed(hidden.clone(), [self._differences(1), self._differences(2)])

    def _differences(self, apart: int) -> tuple[Tensor, Tensor]:
        lower, upper = self.scores[:-apart].float(), self.scores[apart:].float()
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
        if not hasattr(self, "ladder_job") or self.ladder_job.key is not chains[LADDER + "bias"]:
            quantum = QUANTUM if self.objective.may_round else None
            self.ladder_job: LadderJob = LadderJob(rbm, chains, quantum)
        return self.ladder_job.climb(rbm, chains, rounds, generator)
