"""How samples are compared with real rows."""

import numpy as np
import pandas as pd
import pytest

from rbmlab.evaluation import fidelity

TRAIN, REAL, FRESH = np.random.default_rng(0).normal(size=(3, 300, 3))


def test_a_classifier_tells_wrong_samples_and_not_right_ones():
    assert fidelity.detection_auc(REAL, FRESH) == pytest.approx(0.5, abs=0.07)
    assert fidelity.detection_auc(REAL, FRESH[:, [0, 0, 1]]) > 0.85
    assert fidelity.detection_auc(np.tile(REAL, 20), np.tile(FRESH + 2, 20)) > 0.9


def test_copies_of_training_rows_are_nearer_and_fresh_rows_are_not():
    assert fidelity.nearness(TRAIN, REAL, FRESH).nearer == pytest.approx(0.5, abs=0.07)
    assert fidelity.nearness(TRAIN, REAL, TRAIN + FRESH / 100).nearer > 0.99
    assert not fidelity.nearness(TRAIN, REAL, TRAIN).samples.any()


def test_points_are_standardised_as_the_training_rows_are():
    train = pd.DataFrame({"x": [0.0, 2, 4], "c": [0.0, 1, 1]})
    other = pd.DataFrame({"x": [6, np.nan], "c": [np.nan, 0]})
    first, second = fidelity.as_points([train, other], {"c": 2})
    assert second[0].tolist() == [2, 0, 0] and second[1, 0] == 0
    assert np.linalg.norm(first[1] - second[1]) == pytest.approx(1)


def test_correlations_are_of_pairs_from_different_columns():
    pairs, real, samples = fidelity.correlations(REAL[:, [0, 1, 0]], FRESH, np.array([*"aab"]))
    assert pairs.tolist() == [["a", "b"]] * 2 and real[0] == pytest.approx(1) and samples[0] < 0.2
