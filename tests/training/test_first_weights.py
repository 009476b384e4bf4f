"""First weights from clusters."""

import numpy as np
import pandas as pd
import pytest
import torch

import rbmlab
from rbmlab import Examples, Pretraining
from rbmlab.modalities.table.module import Table
from rbmlab.modalities.text.module import Text

pytestmark = pytest.mark.filterwarnings("ignore::rbmlab.RbmlabWarning")


def started(kind, rows, sizes, **settings):
    data = kind(path=rows, validation=0, test_fraction=0)
    settings = {"init_from_clusters": True, "bias_from_data": True, "init_std": 0} | settings
    model = rbmlab.fit(
        Pretraining(sizes, 0, **settings), data, trainer={"enable_progress_bar": False}
    )
    return model, data.splits.train


def test_a_unit_starts_as_the_likelihood_ratio_of_its_cluster():
    model, rows = started(Text, Examples(["aa bb"] * 5 + ["cc dd"] * 5), [2], offset=-2)
    fields = model.machine.first.hidden_field(rows.dense())[[0, -1]].sort().values
    # A word's base rate is 1/4. A cluster has 10 draws, and gets 20 more at the base rates.
    own, other = (5 + 5) / 30 * 4, 5 / 30 * 4
    assert fields.flatten().tolist() == pytest.approx(
        [*(2 * np.log([other, own]) - 2)] * 2, abs=1e-5
    )


def test_a_table_of_any_columns_and_an_upper_layer_start_with_their_groups():
    rng, group = np.random.default_rng(0), np.arange(90) % 3
    centres = 4 * np.eye(3)[group] + rng.normal(size=(90, 3)) / 2
    table = pd.DataFrame(centres, columns=[*"xyz"]).assign(kind=np.array([*"abc"])[group])
    model, rows = started(Table, table, [3, 3])
    strongest = model.features_of(rows).argmax(1)
    assert len({*zip(group, strongest.tolist(), strict=True)}) == len(strongest.unique()) == 3


def test_without_counts_the_offset_is_where_the_bias_starts():
    model, _ = started(Table, np.eye(4), [3], offset=-2, init_from_clusters=False)
    assert model.machine.hidden_bias.tolist() == [-2] * 3 and model.machine.first.offset == 0


@pytest.mark.parametrize("texts", [["aa"], ["aa bb"] * 9, ["aa", "", "bb cc"]])
def test_there_may_be_more_units_than_distinct_documents(texts):
    model, rows = started(Text, Examples(texts), [5])
    assert torch.isfinite(model.features_of(rows)).all()
