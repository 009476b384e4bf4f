"""Loggers get the settings, and one run for all stages."""

from pathlib import Path

import pytest
from pytorch_lightning.loggers import MLFlowLogger, TensorBoardLogger

import rbmlab
from tests.lightning.helpers import BATCHES, QUIET, Notebook, finetuning, fitted, pretraining, run

pytestmark = pytest.mark.filterwarnings("ignore::rbmlab.RbmlabWarning")


def test_a_run_logs_its_settings_once_and_ends_the_log_once():
    run(logger=(log := Notebook()))
    [settings] = log.settings
    wanted = {"model.penalty": "laplace", "finetune.lr": 0.05, "data.batch_size": 200}
    assert wanted.items() <= settings.items() and "model.penalty.strength" in settings
    assert [step for step, _ in log.rows] == [BATCHES * epoch for epoch in range(1, 10)]
    assert log.endings == [("success", 9)]


def test_each_module_logs_its_own_settings_and_all_its_stages():
    first = fitted(pretraining(), logger=(log := Notebook()))
    fitted(finetuning().on(first.model), logger=log)
    assert log.settings[0]["model.hidden_sizes"] == [10, 6]
    assert log.settings[1]["finetune.dropout"] == 0.1
    assert log.endings == [("success", 6), ("success", 9)]
    assert [step for step, _ in log.rows] == [BATCHES * epoch for epoch in range(1, 10)]


@pytest.mark.slow
def test_tensorboard():
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    model = run(logger=TensorBoardLogger("board"))
    [folder] = Path("board/lightning_logs").iterdir()
    events = EventAccumulator(str(folder)).Reload()
    assert [own.step for own in events.Scalars("layer2/val/sparseness")] == [28, 35, 42]
    wanted = model.history[-1]["finetune/val/loss"]
    assert events.Scalars("finetune/val/loss")[-1].value == pytest.approx(wanted)
    assert "model.lr: 0.1" in (folder / "hparams.yaml").read_text()
    fitted(pretraining(), logger=TensorBoardLogger("own"))
    assert "model.lr: 0.1" in next(Path("own").rglob("hparams.yaml")).read_text()


@pytest.mark.slow
def test_mlflow_with_a_local_store(people, monkeypatch):
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    logger = MLFlowLogger("people", tracking_uri=Path("store").absolute().as_uri())
    people = people.rename(columns={"height": "height (m)"})
    units = {"height (m)": "gaussian"}
    data = rbmlab.create("datamodules", "table", path=people, label="group", units=units)
    model = rbmlab.fit(pretraining(), data, finetuning(), trainer=QUIET | {"logger": logger})
    [found] = logger.experiment.search_runs([logger.experiment_id])
    assert found.info.status == "FINISHED" and found.data.params["model.penalty"] == "laplace"
    assert found.data.metrics["finetune/val/loss"] == model.history[-1]["finetune/val/loss"]
    assert len(logger.experiment.get_metric_history(logger.run_id, "layer1/lr")) == 3
