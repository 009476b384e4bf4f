"""The forms that keep wide categories and many classes cheap give the plain forms' values."""

import torch
from hypothesis import given
from hypothesis import strategies as st

from rbmlab.core import labels
from rbmlab.core.random import seeded
from rbmlab.core.units import Categorical
from tests.helpers import random_rbm, repeatable, some_rows


@repeatable(40)
@given(st.lists(st.integers(1, 40), min_size=1, max_size=12))
def test_categorical_groups_are_softmaxes_that_cost_their_own_width(sizes):
    units = Categorical(sizes)
    units.setup(sum(sizes))
    field = 3 * torch.randn(2, 3, sum(sizes), generator=seeded(0), dtype=torch.float64)
    groups = field.split(sizes, -1)
    mean = torch.cat([group.softmax(-1) for group in groups], -1)
    torch.testing.assert_close(units.mean(field), mean)
    torch.testing.assert_close(units.log_partition(field), sum(g.logsumexp(-1) for g in groups))
    draws = units.sample(field[0, 0].expand(4000, -1), seeded(1))
    assert all((group.sum(-1) == 1).all() for group in draws.split(sizes, -1))
    torch.testing.assert_close(draws.mean(0), mean[0, 0], rtol=0, atol=0.04)
    assert sum(band[0, 0].numel() for band in units._bands(field)) < 2 * sum(sizes)


def test_classes_taken_a_few_at_a_time_give_the_whole_posterior(monkeypatch):
    monkeypatch.setattr(labels, "CODES_AT_ONCE", 2)
    rbm = random_rbm(label=labels.Label(weight=2))
    rows, codes = some_rows(rbm, 5), labels.label_block(rbm).codes
    fields, scores = labels.posterior(rbm, rbm.hidden_field(rows), codes)
    torch.testing.assert_close(labels.code_scores(rbm, rows, codes), scores)
    wanted = (scores.softmax(-1)[..., None] * fields.sigmoid()).sum(-2)
    wanted[1] = fields[1, 2].sigmoid()
    known = torch.tensor([-1, 2, -1, -1, -1])
    torch.testing.assert_close(labels.hidden_activity(rbm, rows, known), wanted)
