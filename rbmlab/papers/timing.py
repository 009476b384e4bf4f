"""The first paper's table of training times."""

import time
from collections.abc import Mapping

import torch
from pytorch_lightning import Callback, LightningModule, Trainer

from rbmlab.config.merging import PlainConfig, merge
from rbmlab.lightning.modules import Finetuning
from rbmlab.papers.cache import ResultCache
from rbmlab.papers.protocols import DEEP, METHODS, Protocol
from rbmlab.papers.tables import ResultTable
from rbmlab.sweeps.running import train_singly

EPOCHS = {"mnist": 2, "pendigits": 20}


class _Clock(Callback):
    def __init__(self) -> None:
        self.seconds = {"pretraining": 0.0, "fine-tuning": 0.0}

    def on_train_start(self, trainer: Trainer, stage: LightningModule) -> None:
        self.began = time.perf_counter()

    def on_train_end(self, trainer: Trainer, stage: LightningModule) -> None:
        name = "fine-tuning" if isinstance(stage, Finetuning) else "pretraining"
        self.seconds[name] += time.perf_counter() - self.began


def _seconds(config: PlainConfig, device: torch.device) -> dict[str, float]:
    clock, epochs = _Clock(), config["finetune"]["epochs"]
    trainer = {"callbacks": [clock], "check_val_every_n_epoch": epochs}
    train_singly(merge(config, {"trainer": trainer}), device)
    return {stage: seconds / epochs for stage, seconds in clock.seconds.items()}


def training_time(protocols: Mapping[str, Protocol], cache: ResultCache) -> ResultTable:
    rows: dict[str, dict[str, list[float]]] = {method: {} for method in [*METHODS, *DEEP]}
    for data, protocol in protocols.items():
        short: PlainConfig = {"model.epochs": EPOCHS[data], "finetune.epochs": EPOCHS[data]}
        short["trainer.accelerator"] = cache.workers.accelerator  # times are kept for each device
        methods, configs = [], []
        for seed in protocol.seeds_of(protocol.largest):
            for method in rows:  # they take turns, so that any drift in speed touches all alike
                config = merge(protocol.config(method, 0, protocol.largest, seed), short)
                configs.append(merge(config, METHODS["ANN"]) if method == "ANN" else config)
                methods.append(method)
        times = cache.map(f"{protocol.title}: times", _seconds, configs, alone=True)
        for method, by_stage in zip(methods, times, strict=True):
            for stage, seconds in by_stage.items():
                column = f"{protocol.title.partition(',')[0]}, {stage}"
                rows[method].setdefault(column, []).append(1000 * seconds)
    sizes = " and ".join(f"{protocol.largest:,}" for protocol in protocols.values())
    note = (
        f"Mean ± deviation over seeds, for `fit` on {sizes} rows a class, with the tuned training "
        "and each method's first trial, one model at a time. A deep model's pretraining is an "
        "epoch of each layer. The paper gives whole runs, on other hardware."
    )
    return ResultTable("Milliseconds an epoch", "Method", rows, note, digits=1)
