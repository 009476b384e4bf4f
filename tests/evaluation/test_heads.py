"""The metrics of predictions, against scikit-learn's."""

import numpy as np
import pytest
import torch
from pytest import approx
from sklearn import metrics as theirs

from rbmlab.core.random import seeded
from rbmlab.core.supervised.heads import Classes, Quantities
from rbmlab.evaluation.measuring import results
from rbmlab.evaluation.metrics.heads import Classification, Regression


def judged(metric, outputs, targets):
    for chunk in zip(outputs.tensor_split([7, 7]), targets.tensor_split([7, 7]), strict=True):
        metric.update(*chunk)
    return results(metric)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("size", [2, 5])
def test_classes_with_tied_scores_and_rows_without_a_label(size, seed):
    generator = seeded(seed)
    kinds = torch.randn(6, size, generator=generator)
    outputs = kinds[torch.randint(6, (200,), generator=generator)]
    labels = torch.randint(-1, size, (200,), generator=generator)
    found = judged(Classification(Classes(size), "abcde"[:size]), outputs, labels)
    true, shares = labels[labels >= 0].numpy(), outputs[labels >= 0].double().softmax(1).numpy()
    best, scores = shares.argmax(1), shares[:, 1] if size == 2 else shares
    precision, recall, f1, _ = theirs.precision_recall_fscore_support(true, best, zero_division=0)
    assert found["balanced_accuracy"] == approx(theirs.balanced_accuracy_score(true, best))
    assert found["f1_macro"] == approx(f1.mean())
    assert found["roc_auc"] == approx(theirs.roc_auc_score(true, scores, multi_class="ovr"))
    assert [found[f"precision_of_{name}"] for name in "abcde"[:size]] == approx(precision)
    assert [found[f"recall_of_{name}"] for name in "abcde"[:size]] == approx(recall)


def test_unseen_and_absent_classes():
    outputs = torch.tensor([[0.7, 0.2, 0.1]] * 4).log()
    found = judged(Classification(Classes(3), "abc"), outputs, torch.tensor([0, 1, -1, 3]))
    assert found["accuracy"] == found["balanced_accuracy"] == approx(1 / 3)
    assert found["loss"] == approx(-np.log(0.7 * 0.2) / 2)
    assert np.isnan(found["recall_of_c"]) and found["precision_of_c"] == 0


def test_each_model_of_a_stack_gets_its_own_figures():
    outputs = torch.randn(2, 50, 3, generator=seeded())
    labels = torch.randint(3, (2, 50), generator=seeded())
    (stack := Classification(Classes(3), "abc", 2)).update(outputs, labels)
    for at in range(2):
        alone = judged(Classification(Classes(3), "abc"), outputs[at], labels[at])
        assert {name: own[at].item() for name, own in stack.compute().items()} == approx(alone)


def test_each_quantity_in_its_own_units_on_the_rows_that_have_it():
    head = Quantities(2, torch.tensor([1e6, -3]).double(), torch.tensor([50, 0.1]).double())
    outputs, targets = torch.randn(2, 40, 2, generator=seeded())
    targets[::3, 0] = targets[::4, 1] = torch.nan
    found = judged(Regression(head, "ab"), outputs, targets)
    scores = theirs.r2_score, theirs.root_mean_squared_error, theirs.mean_absolute_error
    true, predicted = head.predictions(targets).numpy(), head.predictions(outputs).numpy()
    for kind, score in zip(["r2", "rmse", "mae"], scores, strict=True):
        known = enumerate(~np.isnan(true).T)
        wanted = [score(true[rows, at], predicted[rows, at]) for at, rows in known]
        assert [found[f"{kind}_of_{name}"] for name in "ab"] == approx(wanted)
        assert found[kind] == approx(np.mean(wanted))


def test_a_constant_target_has_no_r2():
    metric = Regression(Quantities(1, torch.zeros(1), torch.ones(1)), "a")
    found = judged(metric, torch.zeros(9, 1), torch.full((9, 1), 0.3))
    assert np.isnan(found["r2"]) and found["rmse"] == approx(0.3)
