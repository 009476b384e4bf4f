"""The LightningModules, and what goes wrong for users of other RBM libraries."""

import itertools
import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from pytorch_lightning import Trainer

import rbmlab
from rbmlab import Examples, Finetuning, Pretraining, RbmlabError, RbmlabWarning, create
from rbmlab.core.penalties import Laplace
from rbmlab.data.table import Table
from rbmlab.estimators import DBNClassifier, RBMTransformer
from rbmlab.inference.sampling import draw
from rbmlab.training import graphs, stage
from rbmlab.training.optimisation import OPTIMIZERS

QUIET = {"enable_progress_bar": False}
PLAIN = QUIET | {
    "logger": False,
    "enable_checkpointing": False,
    "max_epochs": -1,
    "accelerator": "cpu",
}

pytestmark = pytest.mark.filterwarnings("ignore::rbmlab.RbmlabWarning")


def in_memory(inputs, labels=None, **settings):
    rows = Examples(inputs, labels)
    return Table(**{"path": rows, "test_path": rows, "validation": 0} | settings)


def fit(data, finetune=None, trainer=None, **settings):
    trainer = QUIET | {"check_val_every_n_epoch": 1000} | (trainer or {})
    return rbmlab.fit(Pretraining(**settings), data, finetune, trainer=trainer)


def digits(**settings):
    return create("datamodules", "digits", **settings)


def test_a_plain_trainer_gives_the_weights_of_a_run():
    settings = {
        "hidden_sizes": [10, 6],
        "epochs": 2,
        "penalty": Laplace(0.1),
        "sampler": "persistent",
    }
    pretraining, data = Pretraining(**settings), digits()
    Trainer(**PLAIN).fit(pretraining, datamodule=data)
    finetuning = Finetuning(epochs=2, dropout=0.1).on(pretraining.model)
    Trainer(**PLAIN).fit(finetuning, datamodule=data)
    run = fit(
        digits(), Finetuning(epochs=2, dropout=0.1), {"check_val_every_n_epoch": 1}, **settings
    )
    torch.testing.assert_close(
        finetuning.model.dbn.state_dict(), run.dbn.state_dict(), rtol=0, atol=0
    )


def test_a_plain_trainer_resumes_from_its_own_checkpoint():
    settings = {"hidden_sizes": [10], "epochs": 4, "momentum": 0.5, "sampler": "persistent"}
    trainer = Trainer(**PLAIN | {"max_epochs": 2})
    trainer.fit(Pretraining(**settings), datamodule=digits())
    trainer.save_checkpoint("half.ckpt")
    Trainer(**PLAIN).fit(
        resumed := Pretraining(**settings), datamodule=digits(), ckpt_path="half.ckpt"
    )
    wanted = fit(digits(), **settings).dbn.state_dict()
    torch.testing.assert_close(resumed.model.dbn.state_dict(), wanted, rtol=0, atol=0)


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
        )
        .dbn.layers[0]
        .blocks["inputs"]
        for steps, decay in [(0, 0), (1, 0), (1, 2.0)]
    )
    torch.testing.assert_close(decayed.weight, plain.weight - 0.2 * first.weight)
    assert torch.equal(decayed.bias, plain.bias)


def test_activity_nears_the_target_as_strength_grows_and_zero_is_no_penalty():
    def activity(penalty):
        model = fit(digits(), hidden_sizes=[16], epochs=5, penalty=penalty)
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


def test_very_sparse_rows_get_distinct_features_or_a_warning():
    rows = np.zeros((40, 2000))
    rows[np.arange(40).repeat(3), np.random.default_rng(0).integers(0, 2000, 120)] = 1
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        features = RBMTransformer(16, random_state=0).fit_transform(rows)
    assert features.std(0).mean() > 0.01 or any("saturated" in str(w.message) for w in caught)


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
        ({"finetune": Finetuning(epochs=1), "epochs": 0, "init_std": 0.0}, "one class"),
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
    variance = model.dbn.layers[0].blocks["inputs"].units.variance
    assert variance.isfinite().all() and (variance >= 0.01).all()
    samples = draw(model, 2000, steps=20)
    assert samples.mean(0) == pytest.approx(rows.mean(0), rel=0.03)
    assert samples.std(0)[1:] == pytest.approx([0.001, 500], rel=0.15)


def test_biases_from_the_data_give_its_frequencies():
    frame = pd.DataFrame({"site": np.repeat(["a", "b", "c"], [700, 200, 100])})
    block = (
        fit(in_memory(frame), hidden_sizes=[2], epochs=0, bias_from_data=True)
        .dbn.layers[0]
        .blocks["categorical"]
    )
    assert block.units.mean(block.bias).tolist() == pytest.approx([0.7, 0.2, 0.1], abs=0.001)


@pytest.mark.parametrize("sampler", ["cd", "persistent", "tempering"])
def test_two_far_modes_come_in_their_ratio_or_poor_mixing_is_reported(sampler):
    rows = np.repeat([[0.0] * 16, [1.0] * 16], [75, 25], axis=0)
    model = fit(
        in_memory(rows, batch_size=25),
        hidden_sizes=[4],
        epochs=100,
        lr=0.3,
        sampler=sampler,
        centred=True,
    )
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        share = draw(model, 400, steps=200).mean()
    assert abs(share - 0.25) < 0.1 or any("do not mix" in str(w.message) for w in caught)
    if sampler == "persistent":
        assert "do not mix" in str(model.warnings)
    if sampler == "tempering":
        assert 0 < model.history[-1]["layer1/swap_rate"] < 1


UNITS = ["bernoulli", "gaussian", "categorical", "counts"]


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
        monkeypatch.setattr(stage, "graphs_wanted", lambda _: wanted)
        settings = {"hidden_sizes": [20, 10], "epochs": 3, "sampler": "persistent"}
        trainer = {"accelerator": accelerator}
        model = fit(digits(), Finetuning(3, dropout=0.1), trainer, penalty="laplace", **settings)
        return model.dbn.state_dict()

    return weights(True), weights(False)


def test_the_fixed_memory_that_graphs_use_changes_no_weight(monkeypatch):
    captures = []
    monkeypatch.setattr(graphs, "capture", lambda work, _: captures.append(work) or work)
    torch.testing.assert_close(*replayed_and_plain(monkeypatch, "cpu"), rtol=0, atol=0)
    assert len(captures) == 3 * 2  # each stage has two sizes of batch


@pytest.mark.gpu
def test_cuda_graphs_change_no_weight(monkeypatch):
    torch.testing.assert_close(*replayed_and_plain(monkeypatch, "cuda"), rtol=0, atol=1e-4)
