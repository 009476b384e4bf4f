"""A setting takes effect or is refused, and the caller's process is left as it was."""

import logging
import os
import pickle
import shutil
import signal
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from pytorch_lightning import Callback
from sklearn.base import clone

import rbmlab
from rbmlab import RbmlabError
from rbmlab.config.optimisation import OPTIMIZERS
from rbmlab.estimators import DBNClassifier, RBMTransformer, TopicModel
from rbmlab.model import devices
from tests.helpers import CLASSIFIER, GENERATIVE, INTO, QUICK, documents, metrics, weights, write

BITS = np.random.default_rng(0).integers(0, 2, (40, 6)).astype(float)


def printed(cli, line):
    return yaml.safe_load(cli(f"{line} --print_config"))


@pytest.mark.parametrize(
    "text", ["model: {lr: 0.1}\ndata: digits\nmodel: {epochs: 2}", "model:\n  lr: 1\n  lr: 2"]
)
def test_a_key_that_stands_twice_is_refused(text, refused):
    write("c.yaml", text)
    assert "and again at line 3" in refused("fit --config c.yaml")


def test_numbers_are_decimal_and_names_are_words(cli):
    write(
        "c.yaml", "model: {epochs: 010}", "data: {class_path: table, label: no, ignore: [007, 1e3]}"
    )
    config = printed(cli, "fit --config c.yaml --model.hidden_sizes [010] --data.separator '#'")
    data = config["data"]["init_args"]
    assert (config["model"]["epochs"], config["model"]["hidden_sizes"]) == (10, [10])
    assert (data["label"], data["ignore"], data["separator"]) == ("no", ["007", "1e3"], "#")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--data.per_class 1.5", "data.per_class cannot be 1.5: it takes a whole number, or null."),
        ("--data.binarize yes!", "data.binarize cannot be yes!: it takes 'sample', or 'threshold'"),
        ("--model.hidden_sizes 5", "it takes a list such as [500,500]"),
        ("--data.lable y", "There is no setting data.lable."),
        ("--data.test_options.header 3", "data.test_options.header cannot be 3: it takes true or"),
        ("--data.units real", "data.units takes a value for each column"),
        ("--trainer.logger Nope", "trainer.logger cannot be Nope"),
        ("--model.lr", "--model.lr needs a value."),
    ],
)
def test_the_parsers_complaints_are_put_in_words(flags, message, refused):
    found = refused(f"fit --config table/classifier {flags}")
    assert message in found and "Expected" not in found and found.count("\n") == 1


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Sepal.Length", "penalty", "data", "class_path", "init_args"])
def test_a_run_with_any_column_in_its_units_is_tested_and_resumed(name, cli, people):
    people.rename(columns={"income": name}).to_csv("t.csv", index=False)
    line = f"{CLASSIFIER} --data.path t.csv --data.label group --finetune.epochs 1"
    assert f"categorical: '{name}'" in cli(
        f"{line} --data.units '{{{name}: categorical}}' {INTO} run"
    )
    cli("test --ckpt_path run")
    assert "epoch 2/2" in cli("fit --ckpt_path run --finetune.epochs 2")
    flagged = printed(cli, f"{line} --data.units.{name} categorical")
    assert flagged["data"]["init_args"]["units"] == {name: "categorical"}


class Halved(rbmlab.Pretraining):
    def __init__(self, share=0.5, **settings):
        super().__init__(**settings)
        self.share = share

    def gradients(self, batch, size):
        return {key: self.share * own for key, own in super().gradients(batch, size).items()}


def test_a_subclass_is_resumed_by_itself_alone(refused):
    def fit(epochs, folder, **more):
        data, trainer = rbmlab.create("datamodules", "digits"), {"default_root_dir": folder}
        rbmlab.fit(Halved(hidden_sizes=[4], epochs=epochs), data, trainer=trainer, **more)

    fit(1, "run")
    assert "subclass Halved" in refused("fit --ckpt_path run --model.epochs 2")
    fit(2, "run", ckpt_path="run")
    fit(2, "whole")
    torch.testing.assert_close(weights("run"), weights("whole"))


def step_size(rbm):
    before = rbm.components_.copy()
    return np.linalg.norm(rbm.partial_fit(BITS).components_ - before)


def test_partial_fit_follows_its_settings():
    clipped = RBMTransformer(4, config={"model.max_grad_norm": 1e-3}, random_state=0)
    assert 0 < step_size(clipped.partial_fit(BITS)) <= 0.1 * 1e-3
    first, second = (RBMTransformer(4, random_state=0).partial_fit(BITS) for _ in range(2))
    second.set_params(learning_rate=0.3)
    assert step_size(second) == pytest.approx(3 * step_size(first), rel=1e-3)
    first.save("m.ckpt")
    assert step_size(rbmlab.load("m.ckpt").set_params(learning_rate=1e-6)) < 1e-5
    with pytest.raises(RbmlabError, match="hidden_sizes cannot change"):
        first.set_params(n_components=5).partial_fit(BITS)


def test_a_new_rate_keeps_the_optimisers_memory():
    first, second = (
        RBMTransformer(4, config={"model.momentum": 0.9}, random_state=0) for _ in range(2)
    )
    for rbm in (first, second) * 3:
        rbm.partial_fit(BITS)
    assert step_size(second.set_params(learning_rate=0.2)) == pytest.approx(
        2 * step_size(first), 1e-3
    )


def test_a_clone_of_a_loaded_estimator_trains_alike(people):
    texts, topics = documents(30)
    by_column = {"data.ignore": ["height"], "data.units": {"income": "categorical"}}
    table, capped = people.drop(columns="group"), {"trainer.max_steps": 2}
    for estimator, inputs, labels in [
        (TopicModel(2, supervised=True, epochs=2, vocabulary=3), texts, topics),
        (TopicModel(2, epochs=2, config={"data.log_counts": False}), texts, None),
        (DBNClassifier([4], config=by_column | capped), table, people.group),
        (RBMTransformer(3, n_iter=2, visible_units=None), table, None),
        (RBMTransformer(3, n_iter=2), 5 * BITS, None),
    ]:
        estimator.fit(inputs, labels).save("m.ckpt")
        loaded = rbmlab.load("m.ckpt")
        again = clone(loaded).fit(inputs, labels)
        assert (again.transform(inputs) == estimator.transform(inputs)).all()
        assert hasattr(again, "predict") == hasattr(estimator, "predict")
    assert clone(loaded).set_params(n_components=5).fit(inputs).transform(inputs).shape[1] == 5


def test_create_takes_rows_in_memory(people):
    assert (
        len(rbmlab.create("datamodules", "table", path=people, label="group").splits.schema.classes)
        == 3
    )
    data = rbmlab.create("datamodules", "table", path=BITS, test_path=BITS[:7], label=0)
    assert len(data.splits.held_out("test").rows) == 7 and data.spec()["init_args"]["path"] is None


def test_layers_from_unlabelled_rows_are_fine_tuned_on_labelled_ones(cli, people):
    people.drop(columns="group").to_csv("unlabelled.csv", index=False)
    people[:120].iloc[:, ::-1].to_csv("labelled.csv", index=False)
    cli(f"{GENERATIVE} --data.path unlabelled.csv {INTO} first")
    cli(
        "fit --config table/classifier --data.path labelled.csv --data.label group "
        f"--finetune.start_from first --finetune.epochs 30 --finetune.lr 0.1 {INTO} run"
    )
    for test in ("", "--data.test_path people.csv"):
        cli(f"test --ckpt_path run {test}")
        assert metrics("run")["test/accuracy"] > 0.7
    assert "epoch 31/31" in cli("fit --ckpt_path run --finetune.epochs 31")


@pytest.mark.parametrize("given", [False, True])
def test_a_precision_that_was_not_given_is_chosen_on_each_machine(given, cli, monkeypatch):
    monkeypatch.setattr(devices, "has_native_bfloat16", lambda _: True)
    line = "fit --config mnist/ls_rbm --trainer.max_steps 1"
    line += " --trainer.precision bf16-mixed" * given
    assert "precision bf16-mixed" in cli(f"{line} {INTO} run")
    monkeypatch.setattr(devices, "has_native_bfloat16", lambda _: False)
    for checkpoint in ("run/model.ckpt", "run/last.ckpt"):
        output = cli(f"fit --ckpt_path {checkpoint}")
        assert f"precision {'bf16-mixed' if given else '32-true'}" in output
        assert ("no native bfloat16" in output) == given


def test_every_optimiser_that_is_offered_trains(refused):
    offered = (
        refused("fit --model.optimizer Adamm").partition("Known: ")[2].strip(".\n").split(", ")
    )
    assert offered == list(OPTIMIZERS) and "LBFGS" not in offered
    for name in offered:
        rbm = RBMTransformer(2, config={"model.optimizer": name}, random_state=0).partial_fit(BITS)
        assert step_size(rbm) > 0, name


@pytest.mark.slow
@pytest.mark.parametrize("method", ["random", "tpe"])
def test_a_search_tries_no_point_twice(method, cli):
    line = "sweep --config pendigits/ls_rbm --model.epochs 1 --finetune.epochs 1"
    space = "--sweep.space.model.lr [0.1,0.2,0.3] --sweep.space.finetune.lr [0.01,0.02]"
    cli(f"{line} {space} --sweep.method {method} --sweep.trials 4 {INTO} s")
    assert "2 trials to run" in cli(f"sweep {INTO} s --sweep.trials 20")
    tried = pd.read_csv("s/trials.csv")[["model.lr", "finetune.lr"]]
    assert len(tried) == 6 and not tried.duplicated().any()


class Interrupt(Callback):
    def on_train_batch_end(self, *_):
        os.kill(os.getpid(), signal.SIGINT)


@pytest.mark.parametrize("folder", [{}, {"default_root_dir": "run"}])
def test_ctrl_c_reaches_the_caller_and_works_again(folder):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            RBMTransformer(2, config={"trainer": {"callbacks": [Interrupt()]} | folder}).fit(BITS)
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, before)
    assert Path("run/last.ckpt").exists() == bool(folder)


def test_fits_that_overlap_in_threads_leave_the_warnings_and_loggers_as_they_were():
    inside, first_done = threading.Barrier(2, timeout=60), threading.Event()

    class Overlap(Callback):
        """Both fits are under way at once, and the one that began first ends first."""

        def __init__(self, number):
            self.number = number

        def on_train_start(self, *_):
            begun.set()
            inside.wait()
            assert self.number == 0 or first_done.wait(60)

    def fit(number):
        assert number == 0 or begun.wait(60)
        RBMTransformer(2, config={"trainer.callbacks": [Overlap(number)]}).fit(BITS)
        first_done.set()

    begun, logger = threading.Event(), logging.getLogger("pytorch_lightning")
    before = list(warnings.filters), warnings.showwarning, logger.level
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(fit, range(2)))
    assert (warnings.filters, warnings.showwarning, logger.level) == before


def test_a_warning_points_to_the_line_that_called_rbmlab():
    with pytest.warns(rbmlab.RbmlabWarning, match="1 missing cell") as caught:
        RBMTransformer(2, n_iter=1).fit(np.array([[0, 1], [np.nan, 0], [1, 1]]))
    assert caught[0].filename == __file__


def test_partial_fit_goes_on_alike_after_pickling():
    model = RBMTransformer(4, random_state=0).partial_fit(BITS)
    copy = pickle.loads(pickle.dumps(model))
    for _ in range(5):
        model.partial_fit(BITS), copy.partial_fit(BITS)
    np.testing.assert_array_equal(copy.components_, model.components_)


@pytest.mark.parametrize(
    "key", ["data.binarize", "data.bogus", "trainer.bogus", "model.bogus", "model.word_dropout"]
)
def test_partial_fit_refuses_what_it_cannot_follow(key):
    model = RBMTransformer(4).partial_fit(BITS).set_params(config={key: 0.5})
    with pytest.raises(RbmlabError, match=key.partition(".")[2]):
        model.partial_fit(BITS)


def test_an_optimiser_that_needs_other_state_starts_afresh():
    config = {"model.optimizer": "RMSprop"}
    model = RBMTransformer(4, config=config).partial_fit(BITS)
    model.set_params(config=config | {"model.momentum": 0.9}).partial_fit(BITS)
    assert all("momentum_buffer" in own for own in model._online.loop.optimizer.state.values())


def test_a_clone_keeps_what_was_said_of_an_arrays_columns():
    RBMTransformer(4, n_iter=1, config={"data.ignore": [0]}).fit(BITS).save("m.ckpt")
    assert clone(rbmlab.load("m.ckpt")).fit(BITS).components_.shape == (4, 5)


def test_torchs_switches_are_left_as_they_were(monkeypatch):
    monkeypatch.delenv("CUBLAS_WORKSPACE_CONFIG", raising=False)
    with torch.no_grad():
        RBMTransformer(4, n_iter=1, config={"trainer.deterministic": True}).fit(BITS)
        assert not torch.is_grad_enabled()
    assert not torch.are_deterministic_algorithms_enabled()
    assert "CUBLAS_WORKSPACE_CONFIG" not in os.environ


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("model: {lr: 0.5}\nmodel.lr: 0.2", "model.lr twice"),
        ("data: {init_args: {batch_size: 7}, batch_size: 9}", "data.batch_size twice"),
        ("finetune: {trainer: {default_root_dir: x}}", "one folder"),
        ("data:", "`data` is empty"),
    ],
)
def test_a_setting_that_would_be_lost_is_refused(text, message, refused):
    write("c.yaml", text)
    assert message in refused("fit --config digits/ls_dbn --config c.yaml")


def test_an_estimators_config_is_not_misread():
    with pytest.raises(RbmlabError, match="centred must be a boolean"):
        RBMTransformer(4, config={"model.centred": "false"}).fit(BITS)
    with pytest.warns(rbmlab.RbmlabWarning, match=r"ignores 'data\.test_fraction'"):
        RBMTransformer(4, n_iter=1, config={"data.test_fraction": 0.5}).fit(BITS)


def test_an_estimator_does_not_warn_of_what_a_recipe_sets(recwarn):
    RBMTransformer(4, n_iter=1, config="table/spins").fit(2 * BITS - 1)
    assert not [own for own in recwarn if "ignores" in str(own.message)]


def test_topics_without_labels_are_ranked_by_likelihood(cli):
    write("t.txt", *documents(40)[0])
    flags = "--data.path t.txt --model.epochs 1 --sweep.space.model.lr [0.01]"
    assert "ranked by val/log_likelihood" in cli(f"sweep --config text/topics {flags}")


@dataclass(eq=False, kw_only=True)
class Lists(rbmlab.DataModule):
    files: list[str] | None = None
    folder: str = "."
    units: dict[str, Any] | None = None
    cache: str | None = None

    locations = ("files", "folder")

    def read(self):
        assert self.units == {"a": 0.5, "b": True}
        return rbmlab.Examples(pd.concat(map(pd.read_csv, self.files))[["a"]])


def test_a_plugins_own_arguments_keep_their_meaning(cli, refused):
    rbmlab.register("lists", Lists)
    write("t.csv", "a", *(f"{n}.5" for n in range(40)))
    write("c.yaml", "data: {class_path: lists, files: [t.csv], units: {a: 0.5, b: true}}")
    cli(f"fit --config c.yaml --model.hidden_sizes [4] --model.epochs 1 {INTO} run")
    for _ in range(2):  # its folder holds the run, whose outputs may be written again
        cli("test --ckpt_path run")
        cli("report run")
    assert "would overwrite" in refused("sample --ckpt_path run --output t.csv")


def test_only_a_plugins_locations_and_a_standard_sets_own_folder_are_guarded(
    cli, refused, tiny_data
):
    rbmlab.register("lists", Lists)
    write("t.csv", "a", *(f"{n}.5" for n in range(40)))
    write("c.yaml", "data: {class_path: lists, files: [t.csv], units: {a: 0.5, b: true}}")
    Path("empty").mkdir()
    cli(f"fit --config c.yaml --data.folder empty --data.cache {Path.cwd()}/out {QUICK} {INTO} run")
    for _ in range(2):
        cli("sample --ckpt_path run --steps 1 --output out/rows.csv")
    shutil.copytree(tiny_data / "pendigits", "root/pendigits")
    cli(f"fit --data pendigits --data.root root {QUICK} {INTO} pens")
    write("root/pendigits/mine.csv", "a")
    assert "would overwrite" in refused("sample --ckpt_path pens --output root/pendigits/mine.csv")


def test_a_fit_from_a_shell_shows_no_warning_of_lightnings(cli, monkeypatch):
    monkeypatch.setattr("sys.argv", ["rbmlab", "fit", "--config", "digits/ls_dbn"])
    assert "LightningCLI" not in cli("fit --config digits/ls_dbn --print_config")
