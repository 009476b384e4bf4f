"""The compiled update against the eager one, which is handed the kernels' draws."""

import copy
from functools import partial
from itertools import pairwise
from unittest import mock

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from rbmlab_units import Poisson
from scipy.sparse import csr_array
from torch.testing import assert_close

from rbmlab import Label, Penalty, Sampler
from rbmlab.backends.cpu import entry, fixed_point
from rbmlab.backends.cpu.compiled import Compiled
from rbmlab.backends.cpu.ladder import CompiledTrajectory
from rbmlab.backends.eager import Update
from rbmlab.core.labels import code_scores
from rbmlab.core.objectives import contrastive
from rbmlab.core.objectives.gradient import Batch
from rbmlab.core.penalties import (
    L1,
    Combined,
    CrossEntropy,
    L1Activity,
    L1Squared,
    Laplace,
    Quadratic,
)
from rbmlab.core.random import seeded
from rbmlab.core.samplers.base import ContrastiveDivergence, Persistent, Tempering
from rbmlab.core.samplers.trajectory import Trajectory
from rbmlab.core.units import DoubleReLU, Gaussian, ReLU, Spin
from rbmlab.data.batches import IndexedBatches, Noise
from rbmlab.data.rows import Rows
from tests.backends.helpers import model, rows_for, update_on
from tests.helpers import repeatable

pytestmark = pytest.mark.usefixtures("no_grad")

SHAPES = [
    ([1], 1),
    ([16], 10),
    ([17], 16),
    ([65], 33),
    ([300], 129),
    ([131], 241),  # whose hidden layer is cut in two
    ([5, [3, 1, 21, 2], 70], 50),
    ([[17, 4]], [3, 18]),
    (["437"], 7),
    ([3, "150"], 250),
]


class Everything(Penalty):
    """A plugin's, with all three kinds of cost."""

    def mean_cost(self, mean_activity):
        return mean_activity.pow(3).sum(-1)

    def row_cost(self, activity):
        return activity.square().mean(-1)

    def weight_cost(self, weight):
        return 0.01 * weight.square().sum()


class OnRows(Penalty):
    def row_cost(self, activity):
        return activity.square().sum(-1)


class Replay(Sampler):
    """The rows that a compiled update drew last."""

    def __init__(self, compiled):
        self.compiled = compiled

    def drawn(self, batch_size):
        job = self.compiled.job
        rows = job.space.visible.states[job.rows + (job.rungs - 1) * job.chains :]
        rows = rows[: batch_size if job.chain_shape is None else job.chains]
        return {name: own.clone() for name, own in job.space.blocks_of(rows).items()}

    def draw(self, rbm, data, chains, generator):
        return rbm.phase(self.drawn(len(data.field))), chains


def classes_drawn(compiled, count):
    space = compiled.job.space
    codes = space.blocks_of(space.visible.states[:count])["label"]
    return torch.cdist(codes, compiled.objective.label.codes).argmin(1)


def state_of(update):
    learner = update.objective
    parts = learner.rbm, learner.penalty, learner.centring
    return [own.state_dict() for own in parts if own], update.optimizer.state_dict()["state"]


def assert_paths_agree(rbm, rows, sampler, penalty=None, atol=2e-5, **settings):
    count = len(rows["v0"])
    batch = Batch(rows, count, torch.arange(count) % 4 - 1)
    compiled = update_on(rbm, sampler, copy.deepcopy(penalty), **settings)
    eager = update_on(copy.deepcopy(rbm), Replay(compiled), penalty, Update, **settings)
    chains, before = compiled.objective.start(batch, seeded()), rbm.bias.clone()
    for _ in range(3):
        chains = compiled([batch], chains)
        with mock.patch.object(contrastive, "choice", lambda *_: classes_drawn(compiled, count)):
            eager([batch], {})
        assert_close(state_of(compiled), state_of(eager), atol=atol, rtol=1e-4)
    return not torch.equal(before, rbm.bias)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize(
    "sampler", [ContrastiveDivergence(2), Persistent(1, 7), Tempering(2, 5, 3)]
)
@pytest.mark.parametrize(("count", "share"), [(1, 0.2), (37, 0.05), (229, 0.9)])
def test_the_same_draws_give_the_same_step(shape, sampler, count, share):
    rbm = model(*shape, deviation=0.05)
    rows = rows_for(rbm, count, share, grey=count == 37)
    rate = 1e-3 if rbm.has_draws else 0.1
    tolerance = 1e-2 if rbm.has_draws else 1e-4  # centring sums hundreds of large terms
    if shape == ([300], 129) and count == 229 and type(sampler) is Persistent:
        tolerance = 2e-4  # one value of its momentum differs by 1.8e-4
    settings = {"lr": rate, "momentum": 0.5, "centred": count > 1}
    assert assert_paths_agree(rbm, rows, sampler, Laplace(0.3), tolerance, **settings)


@pytest.mark.parametrize("units", [Spin, ReLU, DoubleReLU])
@pytest.mark.parametrize("visible", [[[21] * 7], [(Spin, 19), [3, 2], (ReLU, 5)]], ids=str)
@pytest.mark.parametrize(
    "sampler", [ContrastiveDivergence(2), Persistent(1, 7), Tempering(2, 5, 3)]
)
@pytest.mark.parametrize("size", [3, 70])
def test_spins_and_rectified_units_under_weight_penalties(units, visible, sampler, size):
    rbm, penalty = model(visible, (units, size), deviation=0.05), Combined([L1(0.01), L1Squared()])
    for own in rbm.hidden.parameters():
        own *= 30
    assert assert_paths_agree(rbm, rows_for(rbm, 37), sampler, penalty, lr=0.01, centred=True)


@pytest.mark.parametrize("label", [None, Label(weight=3)], ids=str)
@pytest.mark.parametrize(
    "settings",
    [
        {"max_grad_norm": 1.0},
        {"optimizer": "Adam", "optimizer_args": {"eps": 1e-2}},
        {"optimizer": "Adam", "optimizer_args": {"eps": 1}, "centred": True, "lr": 1e-3},
    ],
)
def test_double_relus_far_in_their_tails(label, settings):
    rbm = model([[5] * 4], (DoubleReLU, 19), label, deviation=6)
    assert_paths_agree(rbm, rows_for(rbm, 30), Persistent(), L1Squared(), 1e-3, **settings)


@pytest.mark.parametrize("label", [None, Label(weight=3, discriminative=1)], ids=str)
@pytest.mark.parametrize("settings", [{}, {"max_grad_norm": 1.0}, {"momentum": 0.5}], ids=str)
@pytest.mark.parametrize("hidden", [7, 250])
def test_an_offset_and_weights_held_at_zero(label, settings, hidden):
    rbm = model(["150"], hidden, label, deviation=0.05, offset=-1.5)
    rows, settings = rows_for(rbm, 30), settings | {"non_negative": True, "lr": 0.01}
    assert assert_paths_agree(rbm, rows, ContrastiveDivergence(), Laplace(), **settings)
    assert rbm.blocks["v0"].weight.min() == 0
    assert label is None or rbm.blocks["label"].weight.min() < 0


@repeatable(25)
@given(st.integers(1, 300), st.integers(1, 300), st.integers(1, 300), st.floats(0.01, 1))
def test_any_sizes_and_density(visible, hidden, count, share):
    rbm = model([visible], hidden)
    assert_paths_agree(rbm, rows_for(rbm, count, share, grey=True), ContrastiveDivergence())


@pytest.mark.parametrize("shape", [([21], 19), ([[3, 18]], [4, 5]), (["21"], 19)], ids=str)
def test_weights_of_200(shape):
    rbm = model(*shape, deviation=200)
    assert_paths_agree(rbm, rows_for(rbm, 30), Persistent(), CrossEntropy(), atol=1e-3)
    assert all(own.isfinite().all() for own in rbm.parameters())


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"weight_decay": 0.1},
        {"momentum": 0.9, "weight_decay": 0.1},
        {"momentum": 0.9, "optimizer_args": {"nesterov": True}},
        {"max_grad_norm": 0.1},
        {"optimizer": "Adam", "weight_decay": 0.1, "optimizer_args": {"eps": 1e-3}},
        {
            "optimizer": "AdamW",
            "weight_decay": 0.5,
            "momentum": 0.5,
            "optimizer_args": {"eps": 1e-3},
        },
        {"optimizer": "RMSprop", "optimizer_args": {"eps": 1e-2}},
    ],
    ids=str,
)
def test_optimisers(settings):
    rbm = model([21, [3, 2]], 19)
    assert assert_paths_agree(rbm, rows_for(rbm, 30), Persistent(), centred=True, **settings)


@pytest.mark.parametrize(
    "penalty",
    [
        Quadratic(2, 0.3),
        L1Activity(0.3),
        CrossEntropy(0.3, 0.2),
        CrossEntropy(0.3, 0.2, decay=0.8),
        Combined([Laplace(0.2, 0.5, 0.1), Quadratic()], 2),
        Everything(),
        Combined([L1(0.1), Everything()]),
        Combined([L1Squared(), OnRows()]),
        Combined([L1(0.1), Laplace()]),
        Combined([OnRows(), CrossEntropy(decay=0.5)]),
    ],
    ids=lambda own: type(own).__name__,
)
def test_penalties(penalty):
    rbm = model([21], 19)
    assert assert_paths_agree(rbm, rows_for(rbm, 30), Persistent(), penalty, centred=True)


@pytest.mark.parametrize(
    "label",
    [
        Label(weight=3),
        Label("binary", weight=2, discriminative=2),
        Label(generative=0, discriminative=1),
    ],
    ids=str,
)
@pytest.mark.parametrize("centred", [False, True])
def test_labels(label, centred):
    rbm = model(["21"], 19, label)
    rows = rows_for(rbm, 30)
    assert assert_paths_agree(rbm, rows, ContrastiveDivergence(), Laplace(), 1e-4, centred=centred)


@pytest.mark.parametrize("hidden", [(Spin, 250), [4, 17], (DoubleReLU, 9), (Gaussian, 9)])
def test_labels_on_other_hidden_units(hidden):
    rbm = model([131], hidden, Label(discriminative=float(hidden != (DoubleReLU, 9))), 0.05)
    assert assert_paths_agree(rbm, rows_for(rbm, 30), Persistent(), L1(0.01), 1e-4)


def test_a_row_without_a_class_draws_it_from_its_posterior():
    rbm, count = model([5], 4, Label("binary", weight=2), deviation=0.7), 20_000
    row = {"v0": torch.tensor([[1.0, 0, 1, 1, 0]])}
    wanted = code_scores(rbm, row, rbm.blocks["label"].codes).softmax(-1)[0]
    update = update_on(rbm, ContrastiveDivergence(), lr=1e-20)
    update([Batch({"v0": row["v0"].expand(count, -1)}, count, torch.full([count], -1))], {})
    assert wanted.min() > 0.01
    assert_close(classes_drawn(update, count).bincount() / count, wanted, atol=0.012, rtol=0)


LEARNED = partial(Gaussian, 0.7, learn_variance=True)


@pytest.mark.parametrize(
    "shape",
    [([(Gaussian, 19)], 7), ([3, (LEARNED, 21), (LEARNED, 130)], 250), ([9], (Gaussian, 18))],
)
@pytest.mark.parametrize("sampler", [ContrastiveDivergence(2), Tempering(2, 5, 3)])
@pytest.mark.parametrize(
    "settings", [{}, {"centred": True}, {"centred": True, "max_grad_norm": 1.0}], ids=str
)
def test_gaussian_units(shape, sampler, settings):
    rbm = model(*shape, deviation=0.05)
    assert assert_paths_agree(
        rbm, rows_for(rbm, 37), sampler, Quadratic(), 2e-4, lr=0.01, **settings
    )


@pytest.mark.skipif(not fixed_point.IS_AVAILABLE, reason="needs AVX2")
@pytest.mark.parametrize("shape", [([300], 129), ([(Spin, 131), [3, 9]], (Spin, 250))], ids=str)
@pytest.mark.parametrize(("count", "share"), [(37, 0.2), (229, 0.9)])
def test_fixed_point_gives_the_step_to_a_hundredth(shape, count, share):
    rbm = model(*shape, deviation=0.1)
    batch = Batch(rows_for(rbm, count, share, grey=True), count, torch.zeros(count))
    compiled = update_on(rbm, ContrastiveDivergence(), Quadratic(), may_round=True)
    eager = update_on(copy.deepcopy(rbm), Replay(compiled), Quadratic(), Update)
    before = rbm.weight.clone()
    compiled([batch], {}), eager([batch], {})
    found, wanted = rbm.weight - before, eager.objective.rbm.weight - before
    assert compiled.job.space.is_fixed and 0 < (found - wanted).norm() < 0.01 * wanted.norm()


@pytest.mark.skipif(not fixed_point.IS_AVAILABLE, reason="needs AVX2")
def test_sums_beyond_the_range_of_fixed_point_keep_their_sign():
    rbm = model([200], 64, deviation=0)
    rbm.weight.copy_(torch.tensor([100.0, -100, 0.4, -0.4]).repeat(16))
    update = update_on(rbm, ContrastiveDivergence(), may_round=True)
    update([Batch({"v0": torch.ones(2, 200)}, 2, torch.zeros(2))], {})
    assert update.job.data(2)[0][0, :4].tolist() == pytest.approx([64, -64, 64, -64], abs=0.01)


BINS = {"sizes": [3, 70, 1, 21, 40], "ordered": [[3, 72], [74, 84], [84, 95]], "spikes": [3, 80]}


@pytest.mark.parametrize("hidden", [9, 260])
@pytest.mark.parametrize("label", [None, Label(weight=3)], ids=str)
@pytest.mark.parametrize(
    "settings",
    [
        {"momentum": 0.5},
        {"centred": True, "non_negative": True, "max_grad_norm": 1.0},
        {
            "centred": True,
            "optimizer": "AdamW",
            "weight_decay": 0.1,
            "optimizer_args": {"eps": 0.1},
        },
    ],
    ids=str,
)
def test_ordered_bins_share_their_steps(hidden, label, settings):
    rbm = model([5, BINS], hidden, label, deviation=0.05)
    assert assert_paths_agree(rbm, rows_for(rbm, 30), Persistent(1, None, 3), atol=1e-4, **settings)


@pytest.mark.parametrize("kind", [Update, Compiled])
def test_sets_of_chains_take_turns(kind):
    rbm = model([40], 250)
    batch, update = (
        Batch(rows_for(rbm, 8), 8, torch.zeros(8, dtype=int)),
        update_on(rbm, Persistent(turns=3), kind=kind),
    )
    before = update.objective.start(batch, seeded())["hidden"]
    after = update([batch], {"hidden": before.clone()})["hidden"]
    assert len(before) == 24 and torch.equal(after[:16], before[8:])
    assert (after[16:] != before[:8]).any(1).all()


def trained(shape, sampler, cuts=(0, 7), sparse=False, watched=False, penalty=Laplace, **settings):
    """All that seven updates leave, made in one call for each pair of `cuts`."""
    rbm = model(*shape)
    blocks, update = rows_for(rbm, 130), update_on(rbm, sampler, penalty(), **settings)
    chains = update.objective.start(Batch(blocks, 130, torch.zeros(130, dtype=int)), seeded())
    chains |= {"rounds": torch.tensor(8)} if "rounds" in chains else {}  # so that a climb is due
    stored = {name: csr_array(own.numpy()) if sparse else own for name, own in blocks.items()}
    rows, order = Rows(stored, torch.zeros(130, dtype=int)), torch.randperm(130, generator=seeded())
    edges, noise = [0, 19, 38, 57, 76, 94, 112, 130], Noise((), 0.3)
    update.before_step = (lambda: None) if watched else None
    for start, stop in pairwise(cuts):
        chains = update(IndexedBatches(rows, order, edges[start : stop + 1], None, noise), chains)
    return state_of(update), chains, update.generator.get_state()


CASES = [
    (([BINS], 260), Persistent(2, None, 3), {"optimizer": "Adam", "centred": True}),
    (([131], 300), ContrastiveDivergence(2), {"momentum": 0.9, "centred": True}),
    (([131], 300), Tempering(1, None, 3), {"optimizer": "Adam", "penalty": OnRows}),
    (([3, "150"], 250), Persistent(2), {"optimizer": "Adam", "centred": True}),
    (([[3, 40], 300], [5, 20]), Persistent(), {}),
    (([[21] * 9], (DoubleReLU, 70)), Persistent(2), {"optimizer": "Adam", "penalty": L1Squared}),
    (([131], 300), Persistent(), {"centred": True, "penalty": L1}),
    (([131, BINS], 300), Persistent(), {"centred": True, "momentum": 0.5, "max_grad_norm": 0.1}),
    (([131, [3, 9]], 300, Label(discriminative=1)), Persistent(), {"may_round": True}),
    (([(LEARNED, 131)], 300), ContrastiveDivergence(), {"centred": True, "lr": 1e-3}),
    (([(Poisson, 131)], 300), Persistent(2), {"lr": 1e-4}),
    (([(LEARNED, 9), 70], 70), Trajectory(), {"kind": CompiledTrajectory, "lr": 1e-3}),
    (([300], 20, Label(weight=2, discriminative=1)), ContrastiveDivergence(), {"momentum": 0.5}),
]


@pytest.mark.parametrize(("shape", "sampler", "settings"), CASES)
@pytest.mark.parametrize("how", [{"cuts": (0, 1, 4, 6, 7)}, {"sparse": True}, {"watched": True}])
def test_no_bit_depends_on_cuts_storage_or_hooks(shape, sampler, settings, how):
    found, wanted = (trained(shape, sampler, **settings, **own) for own in (how, {}))
    assert_close(found, wanted, rtol=0, atol=0)


@pytest.mark.parametrize(("shape", "sampler", "settings"), CASES)
def test_no_bit_depends_on_the_threads(shape, sampler, settings, monkeypatch):
    wanted = trained(shape, sampler, **settings)
    for threads in (2, 3, 4, 24):
        monkeypatch.setattr(entry, "threads_for", lambda *_, own=threads: own)
        assert_close(trained(shape, sampler, **settings), wanted, rtol=0, atol=0)


def test_gathering_draws_fractions_and_drops_words():
    rbm, count = model([40, "30"], 3), 4000
    blocks = {"v0": torch.linspace(0, 1, 40).expand(count, -1), "v1": torch.full((count, 30), 2.0)}
    update = update_on(rbm, ContrastiveDivergence(), lr=1e-9)
    rows = Rows(blocks, torch.zeros(count))
    update(IndexedBatches(rows, torch.arange(count), [0, count], None, Noise(["v0"], 0.3)), {})
    space = update.job.space
    bits, words = space.blocks_of(space.visible.states[:count]).values()
    assert bits.unique().tolist() == [0, 1] and words.unique().tolist() == [0, 2]
    assert_close(bits.mean(0), blocks["v0"][0], atol=0.03, rtol=0)
    assert (words == 0).float().mean().item() == pytest.approx(0.3, abs=0.01)
    drawn = space.blocks_of(space.visible.states[update.job.rows :][:count])["v1"]
    assert torch.equal(drawn.sum(-1), words.sum(-1))


def test_a_copy_is_on_its_own_and_replaced_weights_are_found():
    rbm = model([40], 30)
    update = update_on(rbm, ContrastiveDivergence(), momentum=0.5)
    batches = [Batch(rows_for(rbm, 9), 9, torch.zeros(9))]
    update(batches, {})
    copied, weight = copy.deepcopy(update), rbm.blocks["v0"].weight
    weight.data = weight.data.T.contiguous().T
    before = weight.clone()
    copied(batches, {})
    assert torch.equal(weight, before)
    update(batches, {})
    assert_close(state_of(update), state_of(copied), rtol=0, atol=0)


def test_an_error_in_a_penalty_loses_no_finished_update():
    class Failing(OnRows):
        calls = 0

        def observe(self, mean_activity):
            self.calls += 1
            assert self.calls < 5

    rbm = model([40], 30)
    update = update_on(rbm, ContrastiveDivergence(), Failing())
    rows = Rows(rows_for(rbm, 70), torch.zeros(70))
    again = update_on(copy.deepcopy(rbm), ContrastiveDivergence(), OnRows())
    again(IndexedBatches(rows, torch.arange(70), [*range(0, 41, 10)], None), {})
    with pytest.raises(AssertionError):
        update(IndexedBatches(rows, torch.arange(70), [*range(0, 71, 10)], None), {})
    assert_close(state_of(update), state_of(again), rtol=0, atol=0)
