"""Wild columns are quantile-transformed, and ordinary ones left alone."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rbmlab.data.scaling import fit_knots, inverse_transformed, quantile_transformed
from rbmlab.estimators import DBNClassifier, RBMTransformer
from rbmlab.io.examples import Examples
from rbmlab.modalities.array.encoder import ArrayEncoder
from rbmlab.modalities.table.encoder import TableEncoder
from tests.helpers import repeatable

pytestmark = pytest.mark.filterwarnings("ignore::rbmlab.RbmlabWarning")

Z, OTHER = np.random.default_rng(0).normal(size=(2, 600))


def with_cells(values, *cells):
    return np.concatenate([cells, values[len(cells) :]])


WILD = {
    "heavy": np.exp(3 * Z),
    "sentinels": with_cells(Z, 999999, 999999, 999999),
    "both sides": with_cells(Z, -1e9, 1e4, 1e12),
    "many sentinels": with_cells(Z, *[-999] * 15),
    "flags": with_cells((Z > 0) * 1.0, 999999, 999999, 999999),
}


def encoders(column):
    frame = pd.DataFrame({"other": OTHER, "x": column})
    return [
        (TableEncoder.fit(Examples(frame)), frame),
        (ArrayEncoder.fit(Examples(frame.to_numpy())), frame.to_numpy()),
    ]


@pytest.mark.parametrize("kind", WILD)
def test_ordinary_cells_keep_their_spread_and_every_cell_comes_back(kind):
    for encoder, rows in encoders(WILD[kind]):
        [block] = (blocks := encoder.encode(rows)).values()
        assert block[15:, 1].std() > 0.5 and block.abs().max() < 15
        assert np.corrcoef(block[15:, 1], Z[15:])[0, 1] > 0.75
        decoded = np.asarray(encoder.decode(blocks), float)
        np.testing.assert_allclose(decoded, np.asarray(rows), rtol=1e-3, atol=1e-4)
        assert "quantile-transformed" in " ".join(encoder.describe())


@pytest.mark.parametrize("column", [Z, np.exp(Z / 2), Z.clip(1.5), Z.round(), np.sign(Z) * 50 + Z])
def test_an_ordinary_column_is_only_standardised(column):
    for encoder, rows in encoders(column):
        [block] = encoder.encode(rows).values()
        wanted = (column - column.mean()) / column.std()
        np.testing.assert_allclose(block[:, 1], wanted, atol=1e-5)


@repeatable(60)
@given(st.lists(st.floats(-(2.0**100), 2.0**100, width=32), min_size=2, max_size=200, unique=True))
def test_evening_keeps_the_order_and_the_range(values):
    values = np.sort(values)
    found = quantile_transformed(np.array([-1e31, *values, 1e31]), fit_knots(values))
    assert (np.diff(found) >= 0).all()
    assert found[[0, 1, -2, -1]].tolist() == [-1e31, values[0], values[-1], 1e31]


def test_a_draw_just_beyond_the_ordinary_numbers_comes_back_near_them():
    knots = fit_knots(WILD["sentinels"])
    beyond = (
        quantile_transformed(Z[3:].max(keepdims=True), knots)
        + quantile_transformed(WILD["sentinels"], knots).std()
    )
    [high], [low] = inverse_transformed(np.stack([beyond, -beyond]), {0: knots})
    assert Z.max() < high < 2 * Z.max() and low == Z.min()


def test_units_that_take_numbers_as_they_are_get_them():
    for encoder, rows in encoders(WILD["heavy"]):
        encoder.unscale()
        [block] = encoder.encode(rows).values()
        np.testing.assert_allclose(block, np.asarray(rows), rtol=1e-6)


@pytest.mark.parametrize("container", [np.asarray, pd.DataFrame])
@pytest.mark.parametrize("kind", ["heavy", "sentinels"])
def test_a_classifier_survives_them_and_so_does_its_torch_module(kind, container):
    rows, labels = np.column_stack([OTHER, WILD[kind]]), Z + OTHER > 0
    model = DBNClassifier([20], random_state=0).fit(container(rows[:400]), labels[:400])
    assert model.score(container(rows[400:]), labels[400:]) > 0.94
    rows[5, 1] = np.nan
    given_rows = torch.tensor(rows).float()
    module = torch.export.export(model.to_torch(), (given_rows,)).module()
    found = module(given_rows).softmax(1).detach()
    np.testing.assert_allclose(found, model.predict_proba(container(rows)), atol=1e-4)


def test_wild_training_cells_are_still_the_strangest_and_spoil_no_imputation():
    frame = pd.DataFrame({"twin": Z + OTHER / 5, "x": WILD["sentinels"]})
    config = {"model.epochs": 40}
    model = RBMTransformer(
        16, visible_units=None, learning_rate=0.02, config=config, random_state=0
    )
    assert {*model.fit(frame).anomalies(frame)["anomaly_score"].nlargest(3).index} == {0, 1, 2}
    filled = model.impute(frame[3:100].assign(x=np.nan), steps=50)["x"]
    assert np.abs(filled - Z[3:100]).median() < 0.4
