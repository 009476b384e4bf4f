import math

import pytest
import torch
from pytest import approx

from rbmlab.evaluation.metrics.rows import Activity, RowMean, hoyer
from rbmlab.modalities.text.metrics import Coherence, Retrieval


def test_hoyer_runs_from_flat_to_one_unit_even_when_activities_are_tiny():
    rows = torch.tensor([[0.3, 0.3, 0.3, 0.3], [0, 0, 1e-30, 0], [0, 0, 0, 0]])
    assert hoyer(rows).tolist() == approx([0, 1, 0])


def test_means_weigh_rows_and_not_batches():
    mean = RowMean()
    for batch in ([10.0, 10.0, 10.0], [], [50.0]):
        mean.update(torch.tensor(batch))
    assert mean.compute() == 20


def test_activity_counts_dead_and_saturated_units():
    activity = Activity(4)
    activity.update(torch.tensor([[0, 1, 0.2, 0], [0, 1, 0.6, 0]]))
    found = {name: value.item() for name, value in activity.compute().items()}
    wanted = {"dead_units": 0.5, "saturated_units": 0.25, "mean_activity": 0.35, "spread": 0.05}
    assert {name: found[name] for name in wanted} == approx(wanted)


@pytest.mark.parametrize("at_once", [1, 10**6])
def test_retrieval_ranks_by_angle(at_once, monkeypatch):
    monkeypatch.setattr("rbmlab.modalities.text.metrics.SIMILARITIES_AT_ONCE", at_once)
    index = torch.tensor([[0.1, 0], [9, 3], [1, 1], [0, 5], [1, 0]])
    metric = Retrieval(index, torch.tensor([0, 1, 0, 0, -1]))
    metric.update(torch.tensor([[1.0, 0], [0, 1], [1, 1]]), torch.tensor([0, 1, -1]))
    found = {name: value.item() for name, value in metric.compute().items()}
    assert [found[f"precision_at_{k}"] for k in (1, 2, 4)] == approx([1 / 2, 1 / 4, 1 / 2])
    assert [found[f"recall_at_{k}"] for k in (1, 2, 4)] == approx([1 / 6, 1 / 6, 1])


@pytest.mark.parametrize(
    ("topic", "wanted"),
    [([0, 1], 1), ([0, 2], -1), ([0, 3], 0), ([0, 4], math.log(2) / math.log(4))],
)
def test_coherence(topic, wanted):
    metric = Coherence(torch.tensor([topic]))
    metric.update(
        torch.tensor([[3.0, 1, 0, 1, 1], [1, 2, 0, 0, 0], [0, 0, 1, 1, 0], [0, 0, 1, 0, 0]])
    )
    assert metric.compute().item() == approx(wanted)
