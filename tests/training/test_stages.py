"""What the stages learn, and what goes wrong for users of other RBM libraries."""

import itertools

import numpy as np
import pandas as pd
import pytest
import torch

import rbmlab
from rbmlab import Examples, Finetuning, Pretraining, RbmlabError, RbmlabWarning, create
from rbmlab.backends.base import CudaGraphs
from rbmlab.config.optimisation import OPTIMIZERS
from rbmlab.estimators import DBNClassifier, RBMTransformer
from rbmlab.modalities.table.module import Table
from rbmlab.model.sampling import draw
from tests.helpers import all_states

QUIET = {"enable_progress_bar": False}

pytestmark = pytest.mark.filterwarnings("ignore::rbmlab.RbmlabWarning")


def in_memory(inputs, labels=None, **settings):
    rows = Examples(inputs, labels)
    return Table(**{"path": rows, "test_path": rows, "validation": 0} | settings)


def fit(data, finetune=None, trainer=None, **settings):
    trainer = QUIET | {"check_val_every_n_epoch": 1000} | (trainer or {})
    return rbmlab.fit(Pretraining(**settings), data, finetune, trainer=trainer)


def digits(**settings):
    return create("datamodules", "digits", **settings)


def test_the_best_epoch_on_validation_rows_is_kept():
    data, tuning = digits(), Finetuning(epochs=12, lr=3.0, schedule="constant")
    model = fit(data, tuning, {"check_val_every_n_epoch": 1}, hidden_sizes=[20], epochs=3)
    curve = [row["finetune/val/accuracy"] for row in model.history if "finetune/lr" in row]
    assert rbmlab.evaluate(model, data, "val")["val/accuracy"] == max(curve) > curve[-1]


@pytest.mark.parametrize("name", sorted(set(OPTIMIZERS) - {"LBFGS", "SparseAdam", "Muon"}))
def test_torchs_optimisers_lower_the_error(name):
    model = fit(
        digits(),
        hidden_sizes=[8],
        epochs=2,
        optimizer=name,
        lr=0.05,
        trainer={"check_val_every_n_epoch": 1},
    )
    first, last = (row["layer1/train/reconstruction_error"] for row in model.history)
    assert last < first


@pytest.mark.parametrize(
    ("schedule", "arguments", "rates"),
    [
        ("linear", None, [1, 0.75, 0.5, 0.25]),
        ("StepLR", {"step_size": 2, "gamma": 0.1}, [1, 1, 0.1, 0.1]),
        ("ReduceLROnPlateau", {"patience": 0, "threshold": 0.99, "factor": 0.5}, [1, 1, 0.5, 0.25]),
    ],
)
def test_schedules(schedule, arguments, rates):
    settings = {
        "hidden_sizes": [4],
        "epochs": 4,
        "lr": 0.1,
        "schedule": schedule,
        "schedule_args": arguments,
    }
    model = fit(digits(), trainer={"check_val_every_n_epoch": 1}, **settings)
    assert [10 * row["layer1/lr"] for row in model.history] == pytest.approx(rates)


def test_weight_decay_shrinks_weights_and_spares_biases():
    first, plain, decayed = (
        fit(
            digits(),
            trainer={"max_steps": steps},
            hidden_sizes=[4],
            lr=0.1,
            weight_decay=decay,
            bias_from_data=True,
        ).machine.first.blocks["inputs"]
        for steps, decay in [(0, 0), (1, 0), (1, 2.0)]
    )
    torch.testing.assert_close(decayed.weight, plain.weight - 0.2 * first.weight)
    assert torch.equal(decayed.bias, plain.bias)


def test_activity_nears_the_target_as_strength_grows_and_zero_is_no_penalty():
    def activity(penalty):
        settings = {"penalty": penalty, "schedule": "constant", "centred": True}
        model = fit(digits(), hidden_sizes=[16], epochs=5, **settings)
        return model.history[-1]["layer1/train/mean_activity"]

    none, *found = map(
        activity, [None, *({"class_path": "quadratic", "strength": s} for s in (0, 1, 10))]
    )
    assert none == found[0] > found[1] > found[2] > 0.05 > found[2] - 0.05


def test_bytes_are_scaled_by_default_and_refused_with_their_range_when_they_are_not():
    class Unscaled(rbmlab.Units):
        values, scaling = (0.0, 1.0), "none"
        log_partition, sample = (
            getattr(create("units", "bernoulli"), n) for n in ("log_partition", "sample")
        )

    rbmlab.register("unscaled", Unscaled)
    rows = 255 * np.random.default_rng(0).integers(0, 2, (4, 20))[np.arange(80) % 4]
    assert RBMTransformer(8, n_iter=40, random_state=0).fit_transform(rows).std(0).mean() > 0.1
    with pytest.raises(RbmlabError, match="the data runs from 0 to 255"):
        RBMTransformer(8, visible_units="unscaled").fit(rows)


SPARSE = np.zeros((40, 2000))
SPARSE[np.arange(40).repeat(3), np.random.default_rng(0).integers(0, 2000, 120)] = 1


def test_very_sparse_rows_get_a_warning_whose_cure_gives_distinct_features():
    with pytest.warns(RbmlabWarning, match="same features.*bias_from_data and init_std: auto"):
        assert RBMTransformer(16, random_state=0).fit_transform(SPARSE).std(0).mean() < 0.01
    cure = {"model.bias_from_data": True, "model.init_std": "auto"}
    assert (
        RBMTransformer(16, random_state=0, config=cure).fit_transform(SPARSE).std(0).mean() > 0.04
    )


@pytest.mark.slow
def test_rare_classes_survive_three_layers():
    labels = np.repeat([0, 1, 2], [70, 20, 10])
    rows = np.eye(3).repeat(4, axis=1)[labels]
    assert DBNClassifier([20, 20, 20], random_state=0).fit(rows, labels).score(rows, labels) == 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"penalty": {"class_path": "l1_activity", "strength": 500}, "lr": 1.0}, "dead"),
        ({"lr": 1e-9, "init_std": 0.0}, "same features"),
        (
            {"penalty": {"class_path": "quadratic", "strength": 5000, "target": 0.9999}},
            "saturated (always on)",
        ),
        ({"finetune": Finetuning(epochs=1, lr=0.001), "epochs": 0, "init_std": 0.0}, "one class"),
    ],
)
def test_silent_failures_are_called_out(settings, message):
    with pytest.warns(RbmlabWarning) as caught:
        model = fit(digits(), **{"hidden_sizes": [30], "epochs": 1} | settings)
    assert any(message in str(warning.message) for warning in caught)
    assert message in str(model.warnings)


def test_one_extra_row_changes_little_and_five_rows_train():
    rng = np.random.default_rng(0)
    rows = (rng.random((65, 8)) < np.where(np.arange(65)[:, None] % 2, 0.9, 0.1)).astype(float)
    found = {}
    for count, epochs in [(64, 300), (65, 200), (5, 300)]:  # 600 updates for the first two
        data = in_memory(rows[:count], batch_size=32, test_path=Examples(rows))
        model = fit(
            data, hidden_sizes=[4], epochs=epochs, lr=0.3, schedule="linear", likelihood=True
        )
        found[count] = rbmlab.evaluate(model, data)["test/log_likelihood"]
    assert found[64] == pytest.approx(found[65], abs=0.15)
    assert min(found.values()) > 8 * np.log(0.5)


def test_variances_stay_positive_and_samples_have_the_datas_units():
    rows = np.random.default_rng(0).normal([7, 1, 3000], [0, 0.001, 500], (300, 3))
    model = fit(
        in_memory(rows), hidden_sizes=[4], epochs=60, optimizer="Adam", lr=0.05, schedule="linear"
    )
    variance = model.machine.first.blocks["inputs"].units.variance
    assert variance.isfinite().all() and (variance >= 0.01).all()
    samples = draw(model, 2000, steps=20).rows
    assert samples.mean(0) == pytest.approx(rows.mean(0), rel=0.03)
    assert samples.std(0)[1:] == pytest.approx([0.001, 500], rel=0.15)


def test_biases_from_the_data_give_its_frequencies():
    frame = pd.DataFrame({"site": np.repeat(["a", "b", "c"], [700, 200, 100])})
    block = fit(
        in_memory(frame), hidden_sizes=[2], epochs=0, bias_from_data=True
    ).machine.first.blocks["categorical"]
    assert block.units.mean(block.bias).tolist() == pytest.approx([0.7, 0.2, 0.1], abs=0.001)


def two_far_modes(sampler, **settings):
    """A model of 75 empty rows and 25 full ones, and its exact mass near each."""
    data = in_memory(np.repeat([[0.0] * 16, [1.0] * 16], [75, 25], axis=0), batch_size=25)
    model = fit(data, hidden_sizes=[4], epochs=100, sampler=sampler, centred=True, **settings)
    states = all_states(16).float()
    mass, ones = (-model.machine.first.free_energy({"inputs": states})).softmax(0), states.sum(1)
    return model, mass[ones < 4].sum(), mass[ones > 12].sum()


def test_tempering_keeps_two_far_modes_where_cd_loses_one():
    model, empty, full = two_far_modes("tempering", lr=0.1, schedule="linear")
    assert 0.6 < empty < 0.8 and 0.08 < full < 0.3
    assert 0 < model.history[-1]["layer1/swap_rate"] < 1
    assert two_far_modes("cd", lr=0.1, schedule="linear")[1] < 0.05


def test_chains_that_lose_a_mode_are_reported_and_balanced():
    model, _, full = two_far_modes("persistent", lr=0.3)
    assert abs(full - 0.25) > 0.15 and "do not mix" in str(model.warnings)
    assert draw(model, 400, steps=200).rows.mean() == pytest.approx(0.25, abs=0.07)


def test_self_training_gains_from_rows_without_a_label():
    def accuracy(epochs, weight):
        data = rbmlab.create("datamodules", "digits", per_class=3, pretrain_on_all=True)
        noise = {"dropout": 0.2, "input_dropout": 0.2, "keep": "last", "lr": 0.01}
        tuning = rbmlab.Finetuning(epochs, self_training=weight, **noise)
        trainer = {"enable_progress_bar": False, "check_val_every_n_epoch": 1000}
        pretraining = rbmlab.Pretraining([64], 0, init_std="auto")
        model = rbmlab.fit(pretraining, data, tuning, trainer=trainer)
        return rbmlab.evaluate(model, data)["test/accuracy"]

    assert accuracy(100, 1.0) > accuracy(1300, 0.0) + 0.02


UNITS = ["bernoulli", "gaussian", "categorical", "counts"]


@pytest.mark.slow
@pytest.mark.parametrize(("visible", "hidden"), list(itertools.product(UNITS, UNITS)))
def test_each_combination_works_or_is_refused_before_training(visible, hidden):
    rows, labels = np.eye(4)[np.arange(24) % 4], np.arange(24) % 2
    penalties = ["laplace", "quadratic", "l1_activity", "cross_entropy"]
    for penalty, sampler in zip(penalties, ["cd", "persistent", "tempering", "cd"], strict=True):
        data = in_memory(rows, labels)
        settings = {
            "visible_units": visible,
            "hidden_units": hidden,
            "penalty": penalty,
            "sampler": sampler,
        }
        impossible = (
            hidden == "counts"
            or visible == hidden == "gaussian"
            or (hidden == "gaussian" and penalty in penalties[2:])
        )
        settings |= {
            "hidden_sizes": [3],
            "epochs": 1,
            "likelihood": True,
            "ais_steps": 5,
            "label": {},
        }
        if impossible:
            with pytest.raises(RbmlabError):
                fit(data, trainer={"max_steps": 0}, **settings)
        else:
            figures = rbmlab.evaluate(fit(data, Finetuning(epochs=1), **settings), data)
            assert "test/log_likelihood" in figures and np.isfinite(list(figures.values())).all()


def replayed_and_plain(monkeypatch, accelerator):
    def weights(wanted):
        monkeypatch.setattr(CudaGraphs, "cannot_update", lambda *_: None if wanted else "unwanted")
        settings = {"hidden_sizes": [20, 10], "epochs": 3, "sampler": "persistent"}
        trainer = {"accelerator": accelerator}
        model = fit(digits(), Finetuning(3, dropout=0.1), trainer, penalty="laplace", **settings)
        return model.machine.state_dict()

    return weights(True), weights(False)


def test_the_fixed_memory_that_graphs_use_changes_no_weight(monkeypatch, eager):
    captures = []
    monkeypatch.setattr(
        "rbmlab.backends.eager.capture", lambda work, _: captures.append(work) or work
    )
    torch.testing.assert_close(*replayed_and_plain(monkeypatch, "cpu"), rtol=0, atol=0)
    assert len(captures) == 3 * 2  # each stage has two sizes of batch


@pytest.mark.gpu
def test_cuda_graphs_change_no_weight(monkeypatch):
    torch.testing.assert_close(*replayed_and_plain(monkeypatch, "cuda"), rtol=0, atol=1e-4)
