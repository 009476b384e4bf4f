"""Small modules, data and Trainers."""

import torch
from pytorch_lightning import Trainer
from pytorch_lightning.loggers import Logger

import rbmlab

QUIET = {"enable_progress_bar": False}
BATCHES = 7
"""In an epoch of `digits`."""


def digits(**settings):
    return rbmlab.create("datamodules", "digits", **{"batch_size": 200} | settings)


def pretraining(**settings):
    own = {"hidden_sizes": [10, 6], "epochs": 3, "momentum": 0.5, "sampler": "persistent"}
    return rbmlab.Pretraining(**own | {"penalty": "laplace", "init_std": 0.3} | settings)


def finetuning(**settings):
    return rbmlab.Finetuning(**{"epochs": 3, "dropout": 0.1, "lr": 0.05} | settings)


def trainer(*callbacks, **settings):
    own = {"logger": False, "max_epochs": -1, "accelerator": "cpu", "enable_model_summary": False}
    own["enable_checkpointing"] = any(hasattr(callback, "dirpath") for callback in callbacks)
    return Trainer(**QUIET | own | settings, callbacks=list(callbacks))


def fitted(module, *callbacks, ckpt_path=None, **settings):
    trainer(*callbacks, **settings).fit(module, digits(), ckpt_path=ckpt_path)
    return module


def run(*callbacks, ckpt_path=None, **settings):
    """The model of `rbmlab.fit`, with both layers and fine-tuning."""
    own = QUIET | {"accelerator": "cpu", "callbacks": list(callbacks)} | settings
    return rbmlab.fit(pretraining(), digits(), finetuning(), trainer=own, ckpt_path=ckpt_path)


def assert_same_model(first, second):
    states = (own.machine.state_dict() for own in (first, second))
    torch.testing.assert_close(*states, rtol=0, atol=0)


class Notebook(Logger):
    """Keeps all that it is told."""

    name = version = "notebook"

    def __init__(self):
        self.settings, self.rows, self.endings = [], [], []

    def log_hyperparams(self, params):
        self.settings.append(params)

    def log_metrics(self, metrics, step=None):
        self.rows.append((step, metrics))

    def finalize(self, status):
        self.endings.append((status, len(self.rows)))

    def steps_of(self, name):
        return [step for step, metrics in self.rows if name in metrics]
