"""`Couplings` by the kernels, and the updates and chains that use them."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Generator, Tensor

from rbmlab.backends.cpu import sweeps, two_valued
from rbmlab.backends.cpu.entry import Runner
from rbmlab.backends.cpu.records import Product, Sweeps
from rbmlab.backends.cpu.table import Table
from rbmlab.backends.cpu.vectors import LANES, WIDE
from rbmlab.backends.eager import Update
from rbmlab.core.couplings import Couplings, Site
from rbmlab.core.mcmc import gibbs
from rbmlab.core.mcmc.gibbs import ChainResult, GibbsSchedule
from rbmlab.core.objectives.gradient import Batch
from rbmlab.core.objectives.pairwise import PairwiseGradient
from rbmlab.core.random import kernel_keys
from rbmlab.core.rbm import RBM, Chains, Visible
from rbmlab.core.samplers.base import PersistentSweeps
from rbmlab.core.semirestricted import SemiRestricted
from rbmlab.progress import track

WORK_PER_CALL, WORK_PER_SITE = 1e10, 1000
"""In multiplications. Ctrl-C and the progress bar wait for a call to end."""
SPARSE_FROM = 256
"""With fewer units, finding a matrix's zeros takes longer than multiplying by them."""


def _empty(*shape: int) -> Tensor:
    """NumPy asks Linux for huge pages, which are far quicker to fill and to gather from."""
    return torch.from_numpy(np.empty(shape, np.float32))


def _as_panels(matrix: Tensor, memory: Tensor | None = None) -> Tensor:
    """[panels, rows, WIDE], flat, with spare values at the end."""
    (depth, columns), matrix = matrix.shape, matrix.detach()
    whole, rest = divmod(columns, WIDE)
    size = (whole + bool(rest)) * depth * WIDE
    memory = _empty(size + LANES) if memory is None else memory
    panels = memory[:size].view(whole + bool(rest), depth, WIDE)
    panels[:whole] = matrix[:, : whole * WIDE].unflatten(1, (whole, WIDE)).transpose(0, 1)
    memory[whole * depth * WIDE :] = 0
    panels[whole:, :, :rest] = matrix[:, whole * WIDE :]
    return memory


def _sparse(rows: Tensor) -> scipy.sparse.csr_array:
    values = rows.contiguous().numpy().ravel()
    places, width = np.flatnonzero(values != 0), rows.shape[1]
    starts = np.searchsorted(places, width * np.arange(len(rows) + 1))
    return scipy.sparse.csr_array((values[places], places % width, starts), rows.shape)


def _product(left: scipy.sparse.csr_array, panels: Tensor, columns: int) -> Tensor:
    result = _empty(left.shape[0], columns)
    job = Table(Product, 1).set(
        rows=len(result),
        depth=left.shape[1],
        columns=columns,
        starts=torch.from_numpy(left.indptr).long(),
        units=torch.from_numpy(left.indices).int(),
        values=torch.from_numpy(left.data),
        panels=panels,
        result=result,
    )
    Runner(sweeps.sparse_product, job, left.nnz * columns)(0)
    return result


class _Field(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, matrix: Tensor, panels: Tensor) -> Tensor:
        ctx.rows = _sparse(rows)
        return _product(ctx.rows, panels, len(matrix))

    @staticmethod
    def backward(ctx: Any, field_grad: Tensor) -> tuple[None, Tensor, None]:
        return None, _product(ctx.rows.T.tocsr(), _as_panels(field_grad), ctx.rows.shape[1]), None


class CompiledCouplings(Couplings):
    def __init__(self, matrix: Tensor, sites: list[Site]) -> None:
        super().__init__(matrix, sites)
        self._panels: Tensor | None = None
        self._is_stale = True
        self.edges = torch.tensor([0, *(site.stop for site in sites)], dtype=torch.int32)
        self.lows, self.highs = torch.tensor([site[2:] for site in sites]).float().mT.contiguous()
        self.owners = torch.repeat_interleave(self.edges.diff()).numpy()

    def renew(self) -> None:
        self._is_stale = True

    @property
    def panels(self) -> Tensor:
        if self._panels is None or self._is_stale:
            self._panels, self._is_stale = _as_panels(self.matrix, self._panels), False
        return self._panels

    def field(self, rows: Tensor) -> Tensor:
        if rows.requires_grad or rows.ndim != 2 or len(rows) == 1:
            return super().field(rows)
        field: Tensor = _Field.apply(rows, self.matrix, self.panels)  # type: ignore[no-untyped-call]
        return field

    def products(self, rows: Tensor, weights: Tensor) -> Tensor:
        if (size := rows.shape[1]) < SPARSE_FROM:
            return super().products(rows, weights)
        return _product(_sparse(rows).T.tocsr(), _as_panels(weights[:, None] * rows), size)

    def tied(self, gradient: Tensor) -> Tensor:
        job = Table(Product, 1).set(columns=len(gradient), result=gradient)
        Runner(sweeps.symmetrise, job, 8 * gradient.numel())(0)
        return self._zero_within_sites(gradient)

    def sweep(
        self,
        rows: Tensor,
        external: Tensor,
        beta: float,
        is_held: Tensor | None,
        generator: Generator,
        count: int = 1,
    ) -> tuple[Tensor, Tensor]:
        (chains, size), sites, on = rows.shape, len(self.sites), _sparse(rows).tocoo()
        places = on.row.astype(np.int64) * sites + self.owners[on.col]
        if not np.diff(places).all():  # some site is a blend of its letters
            return super().sweep(rows, external, beta, is_held, generator, count)
        units, values = self.edges[:-1].repeat(chains, 1), torch.zeros(chains, sites)
        units.numpy().ravel()[places], values.numpy().ravel()[places] = on.col, on.data
        fields = _empty(chains, len(self.panels) // (size * WIDE) * WIDE + LANES)
        job = Table(Sweeps, 1).set(
            rows=chains,
            sites=sites,
            widest=int(self.edges.diff().max()),
            edges=self.edges,
            lows=self.lows,
            highs=self.highs,
            panels=self.panels,
            units=units,
            values=values,
            external=external.contiguous(),
            external_pitch=size if len(external) > 1 else 0,
            fields=fields,
            pitch=fields.shape[1],
            beta=beta,
            keys=kernel_keys((count,), generator),
        )
        if is_held is not None:
            job.set(holds=True, held=is_held[:, self.edges[:-1]].int().contiguous())
        work = max(1, chains) * sites * (size + WORK_PER_SITE)
        run, at_once = Runner(sweeps.sweep, job, work), max(1, int(WORK_PER_CALL // work))
        for first in track(range(0, count, at_once)):
            run(0, first, min(first + at_once, count))
        return torch.zeros_like(rows).scatter_(1, units.long(), values), fields[:, :size]


def compiled(rbm: SemiRestricted) -> SemiRestricted:
    if isinstance(rbm.pairs, CompiledCouplings):
        return rbm
    return rbm.using(CompiledCouplings(rbm.couplings, rbm.sites))


class CompiledPairwise(Update):
    """The eager update, in which the kernels take the products with J and make the sweeps."""

    objective: PairwiseGradient

    def __call__(self, batches: Iterable[Batch], chains: Chains) -> Chains:
        rbm, sampler = self.objective.rbm, self.objective.sampler
        self.objective.rbm = compiled(rbm)
        if isinstance(sampler, PersistentSweeps):
            sampler.run_chains = run_chains
        try:
            return super().__call__(batches, chains)
        finally:
            self.objective.rbm = rbm


@torch.no_grad()
def run_chains(
    rbm: RBM, visible: Visible, schedule: GibbsSchedule, generator: Generator
) -> ChainResult:
    """Steps between which nothing happens are made in one call."""
    assert isinstance(rbm, SemiRestricted)
    if two_valued.suits(rbm, schedule):
        return two_valued.run_chains(rbm, visible, schedule, generator)
    rbm, betas = compiled(rbm), schedule.betas
    if rbm.hidden_size or schedule.averaged or not schedule.steps or (betas != betas[0]).any():
        return gibbs.run_chains(rbm, visible, schedule, generator)
    no_hidden, beta = torch.empty(1, 0), betas[0].item()
    visible, _ = rbm.redraw_visible(
        visible, no_hidden, beta, schedule.held, generator, schedule.steps
    )
    return ChainResult(visible, betas.new_zeros(len(next(iter(visible.values())))), {})
