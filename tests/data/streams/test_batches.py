"""An epoch of a stream has the rows, and the batch sizes, of one in memory."""

from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rbmlab.core.ranks import Ranks
from rbmlab.data.prepare import prepare
from rbmlab.data.rows import Rows
from rbmlab.data.streams.spill import LABELLED, ROWS, WEIGHT, Spill
from rbmlab.data.streams.windows import Windows
from rbmlab.errors import RbmlabError
from rbmlab.io.examples import Examples
from rbmlab.modalities.table.module import Table
from rbmlab.modalities.text.module import Text
from tests.data.streams.test_reading import SOURCES, on_threads, save
from tests.helpers import documents, many_rows, repeatable, write

pytestmark = pytest.mark.filterwarnings("ignore:.*missing cell")


def spill_of(numbers, ranks, weights=None):
    """Rows that hold their own numbers. One in three has no label."""
    schema = Table(
        path=Examples(np.eye(300)[:9, :, None], [0, 1, 2] * 3), validation=0
    ).splits.schema

    def rows(own):
        labels = torch.where(own % 3 == 0, -1, own % 2)
        return Rows({"inputs": own[:, None].float()}, labels, weights and weights(own))

    pieces = [rows(own) for own in numbers.split(70) if len(own)]
    return Spill(pieces, schema, rows(torch.arange(2)), len(numbers), ranks)


def epoch_of(windows, epoch=0):
    return [
        windows.rows(epoch, at, at + 1).blocks["inputs"][:, 0].long() for at in range(windows.count)
    ]


@repeatable(30)
@given(
    st.lists(st.integers(0, 700), min_size=1, max_size=3).filter(lambda own: sum(own) > 2),
    st.integers(5, 400),
    st.sampled_from([ROWS, LABELLED]),
)
def test_ranks_of_any_shares_fill_equal_batches_with_each_row_once(
    small_chunks, shares, size, measure
):
    numbers = torch.arange(sum(shares))

    def work(ranks):
        windows = Windows(spill_of(numbers.split(shares)[ranks.rank], ranks), measure, size, 0)
        batches, cut = epoch_of(windows), windows.count // 2
        rest = windows.rows(0, cut, windows.count).blocks["inputs"][:, 0]
        assert rest.tolist() == torch.cat(batches[cut:]).tolist()
        return batches, [*map(windows.size, range(windows.count))]

    each, sizes = zip(*on_threads(len(shares), work), strict=True)
    batches = [torch.cat(own) for own in zip(*each, strict=True)]
    wanted = numbers if measure == ROWS else numbers[numbers % 3 > 0]
    assert sorted(torch.cat(batches).tolist()) == wanted.tolist()
    equal = [len(own) for own in wanted.tensor_split(-(-len(wanted) // size))]
    assert all(own == equal for own in sizes) and [*map(len, batches)] == equal


def test_a_sorted_source_is_as_well_mixed_as_by_a_full_shuffle(small_chunks):
    [windows] = on_threads(1, lambda r: Windows(spill_of(torch.arange(9000), r), ROWS, 100, 0))
    first, second = (torch.stack(epoch_of(windows, epoch)) for epoch in (0, 1))
    shares = torch.stack([(own // 900).bincount(minlength=10) for own in first]).double()
    assert shares.std() < 1.1 * (100 * 0.1 * 0.9) ** 0.5  # that of independent draws
    together = max(np.isin(first[0], own).sum() for own in second)
    assert together < 15 and torch.equal(first, torch.stack(epoch_of(windows)))


def test_rows_come_by_their_weights_whichever_rank_has_them(small_chunks):
    def weights(numbers):
        return torch.where(numbers < 300, 0.0, torch.where(numbers < 900, 0.5, 3.0))

    def work(ranks):
        spill = spill_of(torch.arange(1200).split(300)[ranks.rank], ranks, weights)
        assert spill.effective == 400
        windows = Windows(spill, WEIGHT, 50, 0)
        return torch.cat([own for epoch in range(4) for own in epoch_of(windows, epoch)])

    counts = torch.cat(on_threads(4, work)).bincount()
    assert [own.sum().item() for own in counts.split(300)] == [0, 600, 600, 3600]
    assert (counts[900:] - 12).abs().max() <= 4


def streamed_rows(data):
    return Windows(data.splits.spilled(Ranks()).spill, ROWS, 10**6, 0).rows(0, 0, 1)


def assert_same_rows(found, wanted):
    def table(rows):
        extras = [own for own in (rows.weights, rows.values) if own is not None]
        parts = *rows.with_missing().values(), rows.labels, *extras
        values = torch.column_stack(parts).nan_to_num(-9).numpy()
        return values[np.lexsort(values.T[::-1])]

    np.testing.assert_allclose(table(found), table(wanted), atol=1e-6)


@pytest.mark.parametrize("name", SOURCES.split())
def test_training_has_every_row_but_those_held_out_as_in_memory(name, small_chunks):
    source, options = save(many_rows(), name)
    data = Table(path=source, label="group", stream=True, **options)
    whole = Table(path=source, label="group", **options)
    held_out = data.splits.dataset.loaded.stream.sample.places[
        np.r_[data.splits.split.val, data.splits.split.test]
    ]
    assert len(held_out) > 45 and len(data.splits.val) > 12
    kept = whole.splits.dataset.examples.take(np.delete(np.arange(1500), held_out))
    assert_same_rows(streamed_rows(data), data.splits.schema.encode(kept))
    summary = data.summary(data.splits.spilled(Ranks.current()))
    assert summary.startswith(f"{len(kept):,} streamed training rows, {len(data.splits.val)} val")


@pytest.mark.parametrize(
    "settings",
    [
        {"label": "group", "weight": "x", "ignore": ["z"]},
        {"label": ["y", "z"], "regression": True},
        {"bins": 4, "validation": 100},
        {"label": "group", "binarize": "threshold", "units": {"*": "binary"}},
    ],
)
def test_a_source_that_is_no_larger_than_a_sample_has_the_splits_of_memory(settings):
    many_rows().to_csv("t.csv", index=False)
    data, whole = (Table(path="t.csv", stream=own, **settings) for own in (True, False))
    assert_same_rows(streamed_rows(data), whole.splits.train)
    assert_same_rows(data.splits.held_out("test").rows, whole.splits.held_out("test").rows)
    torch.testing.assert_close(
        *(
            own.sum(0)
            for own in (streamed_rows(data).tensors()[0], whole.splits.train.tensors()[0])
        ),
        atol=1e-2,
        rtol=1e-4,
    )
    assert sum(len(inputs) for inputs, _ in data.train_dataloader()) == len(whole.splits.train)


def test_arrays_and_documents(small_chunks):
    values = many_rows()[["x", "y", "z"]].assign(weight=np.arange(1500) % 3 + 1, label=0)
    np.save("t.npy", values.assign(label=np.arange(1500) // 500))
    write("t.txt", *(f"{text}\n" for text in documents(600)[0]))
    for kind, settings in (
        (Table, {"path": "t.npy", "label": -1, "weight": 3}),
        (Text, {"path": "t.txt"}),
    ):
        data, whole = (
            kind(stream=own, test_fraction=0, validation=0, **settings) for own in (True, False)
        )
        found, wanted = (
            streamed_rows(data),
            data.splits.schema.encode(whole.splits.dataset.examples),
        )
        if found.weights is not None:
            found.weights /= found.weights.mean()
        assert_same_rows(found, wanted)


def test_a_full_disk_names_the_cure(monkeypatch):
    monkeypatch.setattr("tempfile.TemporaryFile", lambda dir: Path("/dev/full").open("r+b"))  # noqa: SIM115
    many_rows().to_csv("t.csv", index=False)
    with pytest.raises(RbmlabError, match=r"No space left.*Set TMPDIR"):
        prepare(Table(path="t.csv", stream=True), 0).spilled(Ranks())
