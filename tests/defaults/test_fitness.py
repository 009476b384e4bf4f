"""A model that cannot do a job does not pretend to, and the defaults learn."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.datasets import load_wine
from sklearn.metrics import roc_auc_score

import rbmlab
from rbmlab import RbmlabError
from rbmlab.estimators import DBNClassifier, DBNRegressor, RBMTransformer, SequenceModel, TopicModel
from tests.defaults.tables import CLASSIFIER, RBM, saved
from tests.helpers import documents, family

pytestmark = pytest.mark.filterwarnings("ignore::rbmlab.RbmlabWarning")
QUIET = {"enable_progress_bar": False}
WINE, CULTIVARS = load_wine(return_X_y=True, as_frame=True)


@pytest.mark.parametrize("end", ["--model.lr 1e9", "--trainer.max_time 00:00:00:00"])
def test_an_unfinished_run_opens_only_by_its_checkpoints_name(end, cli, refused, people):
    cli(f"{CLASSIFIER} people.csv --data.label group {end}", status=int("lr" in end))
    files = "--input people.csv --output o.csv"
    for line in ("sample", "test", f"predict {files}", f"score {files}", f"impute {files}"):
        assert "no finished model" in refused(f"{line} --ckpt_path run")
    assert "no finished model" in refused("report run")
    with pytest.raises(RbmlabError, match="no finished model"):
        rbmlab.load("run")
    cli(f"predict --ckpt_path run/last.ckpt {files}")


def test_a_classifier_refuses_what_its_rbm_does_badly_and_so_does_its_checkpoint(cli):
    cli(f"{CLASSIFIER} {saved(WINE.assign(y=CULTIVARS))} --data.label y")
    for model in DBNClassifier(random_state=0).fit(WINE, CULTIVARS), rbmlab.load("run"):
        for method in model.impute, model.anomalies:
            with pytest.raises(RbmlabError, match=r"independent.*--config table/rbm"):
                method(WINE.mask(WINE > 100))
        assert model.score(WINE, CULTIVARS) > 0.95


def test_binary_units_refuse_to_sample_real_numbers():
    with pytest.raises(RbmlabError, match="--config table/synthetic"):
        RBMTransformer(random_state=0).fit(WINE).sample(5)


@pytest.mark.slow
def test_the_recipe_that_is_named_beats_independent_columns():
    rng, rows = np.random.default_rng(0), WINE.sample(frac=1, random_state=0)
    train, test = rows[:130], rows[130:]
    model = RBMTransformer(config="table/rbm", random_state=0).fit(train)
    holed = test.mask(rng.random(test.shape) < 0.2)
    fills = model.impute(holed), holed.fillna(train.mean())
    ours, trivial = (((own - test) / train.std()).pow(2).sum(axis=None) for own in fills)
    assert ours < 0.8 * trivial
    scores = model.anomalies(pd.concat([test, test.apply(rng.permutation)])).anomaly_score
    assert roc_auc_score(np.arange(2 * len(test)) >= len(test), scores) > 0.8
    errors = (model.sample(1000).corr() - train.corr(), np.eye(13) - train.corr())
    assert errors[0].abs().sum(axis=None) < 0.6 * errors[1].abs().sum(axis=None)


def test_a_penalty_acts_without_a_recipe():
    data = rbmlab.create("datamodules", "digits")
    model = rbmlab.fit(rbmlab.Pretraining([20], penalty="laplace"), data, trainer=QUIET)
    assert rbmlab.evaluate(model, data, "val")["val/mean_activity"] < 0.25


def test_gaussian_units_give_samples_a_columns_spike():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"paid": rng.gamma(9, 10, 600) * (rng.random(600) < 0.3)})
    model = RBMTransformer(4, n_iter=5, config="table/rbm", random_state=0).fit(frame)
    paid = model.sample(2000, random_state=0).paid
    assert (paid == 0).mean() == pytest.approx((frame.paid == 0).mean(), abs=0.08)


@pytest.mark.slow
@pytest.mark.parametrize("sizes", [[100], [200, 100], [500, 500]])
@pytest.mark.parametrize(("name", "least"), [("digits", 0.96), ("pendigits", 0.94)])
def test_the_constructors_defaults_learn(name, least, sizes, request):
    if name == "pendigits":
        request.getfixturevalue("real_data")
    data = rbmlab.create("datamodules", name)
    model = rbmlab.fit(rbmlab.Pretraining(sizes), data, rbmlab.Finetuning(), seed=1, trainer=QUIET)
    assert rbmlab.evaluate(model, data)["test/accuracy"] >= least


@pytest.mark.parametrize("settings", [{}, {"hidden_sizes": [32, 16], "machine": "dbm"}], ids=str)
def test_by_default_impossible_rows_are_stranger_than_every_real_group(settings):
    rng = np.random.default_rng(0)
    group = rng.choice(3, 600, p=[0.5, 0.3, 0.2])
    frame = pd.DataFrame({"a": np.array([*"xyz"])[group], "b": np.array([*"pqr"])[group]})
    frame["c"] = 4 * group + rng.normal(size=600)
    data = rbmlab.create("datamodules", "table", path=frame)
    rbmlab.fit(rbmlab.Pretraining(**settings), data, trainer=QUIET).save("m.ckpt")
    real = frame.groupby(["a", "b"], as_index=False).mean()
    model, impossible = rbmlab.load("m.ckpt"), real.assign(b=[*"qrp"], c=np.roll(real.c, 1))
    assert (
        model.anomalies(real).anomaly_score.max() < model.anomalies(impossible).anomaly_score.min()
    )


def test_samples_and_scores_of_text_beat_independent_words():
    texts = documents(300)[0]
    model = TopicModel(3, random_state=0, config={"data.log_counts": False}).fit(texts)
    real, drawn = (model.preprocess(own) for own in (texts, model.sample(600, random_state=0)))
    assert drawn.sum(0) / drawn.sum() == pytest.approx(real.sum(0) / real.sum(), abs=0.01)
    wanted, found = (np.corrcoef(own.T) for own in (real, drawn))
    assert abs(found - wanted).sum() < 0.7 * abs(np.eye(len(found)) - wanted).sum()
    words = np.random.default_rng(0).permutation(" ".join(texts).split())
    mixed = [" ".join(own) for own in np.array_split(words, 300)]
    assert roc_auc_score([0] * 300 + [1] * 300, model.anomalies(texts + mixed).anomaly_score) > 0.9


def spoil(path, change):
    checkpoint = torch.load(path, weights_only=True)
    change(checkpoint)
    torch.save(checkpoint, path)


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_weights_that_are_not_numbers_are_refused(value, cli, refused, people):
    cli(f"{CLASSIFIER} people.csv --data.label group --trainer.max_epochs 1")
    spoil("run/model.ckpt", lambda own: own["state_dict"]["network.1.bias"].fill_(value))
    assert "damaged" in refused("predict --ckpt_path run --input people.csv --output o.csv")


@pytest.mark.parametrize(
    "change",
    [
        lambda own: own["optimizer"][0].update(exp_avg=torch.zeros(1)),
        lambda own: own["optimizer"][0]["exp_avg_sq"].fill_(torch.nan),
        lambda own: own["ranks"][0]["chains"].update(hidden=torch.zeros(3, 2)),
        lambda own: own["centring"].update({next(iter(own["centring"])): torch.zeros(7)}),
        lambda own: own["ranks"][0].update(generator=torch.zeros(3, dtype=torch.uint8)),
    ],
)
def test_a_state_that_does_not_fit_the_weights_is_refused(change, cli, refused):
    flags = "--model.optimizer Adam --model.lr 0.01 --model.sampler persistent"
    bits = pd.DataFrame(np.random.default_rng(0).integers(2, size=(90, 5))).add_prefix("b")
    cli(f"{RBM} {saved(bits)} {flags}")
    spoil("run/last.ckpt", lambda own: change(own["progress"]))
    assert "damaged" in refused("fit --ckpt_path run/last.ckpt --model.epochs 9")


@pytest.mark.parametrize("width", [6, 300])
def test_spins_and_bits_are_not_taken_for_each_other(width):
    bits = np.random.default_rng(0).integers(2, size=(80, width))
    for ours, theirs in (bits, 2 * bits - 1), (2 * bits - 1, bits):
        model = RBMTransformer(2, n_iter=1, config="table/rbm", random_state=0).fit(ours)
        for method in model.anomalies, model.transform:
            with pytest.raises(RbmlabError, match="Convert them"):
                method(theirs)


def test_an_unknown_letter_is_summed_out_and_scores_among_the_letters():
    model = SequenceModel(6, epochs=30, random_state=0).fit(["CX" + family(1)[0][2:], *family(300)])
    first, letters = family(1)[0], model.letters_
    each = model.anomalies([first[:5] + own + first[6:] for own in letters])
    unknown = model.anomalies([first[:5] + "X" + first[6:]]).iloc[0]
    assert -unknown.free_energy == pytest.approx(np.logaddexp.reduce(-each.free_energy), abs=0.2)
    assert unknown.anomaly_score < each.anomaly_score.median()


def test_a_regressors_trend_goes_on_beyond_its_range_also_in_torch():
    rng = np.random.default_rng(0)
    rows = np.c_[rng.uniform(0, 100, 400), rng.normal(size=400)]
    model = DBNRegressor([32], random_state=0).fit(rows, 2 * rows[:, 0])
    far = np.array([[125.0, 0], [1000, 0], [-200, 0]])
    assert model.predict(far) == pytest.approx(2 * far[:, 0], rel=0.07)
    found = model.to_torch()(torch.tensor(far).float()).detach()
    assert found.numpy() == pytest.approx(model.predict(far), rel=1e-4)


def test_a_module_keeps_the_digits_of_targets_that_float32_cannot_hold():
    rows = np.random.default_rng(0).uniform(0, 100, (200, 1))
    model = DBNRegressor([8], random_state=0).fit(rows, 1e9 + rows[:, 0])
    found = model.to_torch()(torch.tensor(rows).float()).detach()
    assert found.numpy() == pytest.approx(model.predict(rows), abs=0.01)
