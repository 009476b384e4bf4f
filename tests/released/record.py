"""Record what a release offers and what it stores, for the tests beside this file.

Run it once for each release, from an empty folder, with that release installed:

    python record.py FOLDER

What it has written is never written again.
"""

import contextlib
import inspect
import io
import json
import os
import pickle
import re
import signal
import sys
from importlib.metadata import distribution
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import yaml
from pytorch_lightning import Callback, Trainer

import rbmlab
import rbmlab.estimators
import rbmlab.testing
from rbmlab.cli.main import main

MEMBERS = {
    "Units": "log_partition sample log_base mean field_slope values states bounds check from_data "
    "to_data scaling field_for setup draws sample_sum",
    "Penalty": "mean_cost row_cost weight_cost setup observe mean_slope needs_probabilities",
    "Sampler": "start draw statistics chain_count",
    "DataModule": "read read_test locations train_dataloader val_dataloader test_dataloader",
    "RBM": "phase sample_visible draws gibbs free_energy",
    "Phase": "visible field activity",
    "Finetuning": "on",
}
RUN = (
    "--config digits/ls_dbn --model.hidden_sizes [4,3] --model.epochs 2 --finetune.epochs 2 "
    "--data.batch_size 300 --model.sampler persistent --model.sampler.chains 5 "
    "--model.penalty cross_entropy --trainer.accelerator cpu"
)
PLAIN = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
SETTINGS = {"hidden_sizes": [4, 3], "epochs": 2, "momentum": 0.5}
BITS = np.random.default_rng(0).integers(0, 2, (30, 6)).astype(float)
TEXTS = ["moon orbit comet", "bread soup onion"] * 6
FRAME = pd.DataFrame({"size": np.arange(30) / 3, "colour": [*"rgb"] * 10})
PIXELS = np.arange(128).reshape(2, 64) % 17


def printed(line):
    with contextlib.redirect_stdout(io.StringIO()) as text, contextlib.suppress(SystemExit):
        main(line.split())
    return text.getvalue()


def parameters(function):
    """Each parameter's name, kind and default; None for what cannot be called."""
    if not callable(function) or (inspect.isclass(function) and issubclass(function, Exception)):
        return None
    found = inspect.signature(function.__init__ if inspect.isclass(function) else function)
    return [
        [own.name, own.kind.name, None if own.default is own.empty else repr(own.default)]
        for own in found.parameters.values()
        if own.kind not in (own.VAR_KEYWORD, own.VAR_POSITIONAL)
    ]


def interface():
    names = {}
    for module in (rbmlab, rbmlab.estimators, rbmlab.testing):
        for name in module.__all__:
            own, members = getattr(module, name), MEMBERS.get(name, "").split()
            if module is rbmlab.estimators and inspect.isclass(own):
                members = [m for m in dir(own) if m[0] != "_" and not m.endswith("_request")]
            names[f"{module.__name__}:{name}"] = parameters(own)
            for member in members:
                names[f"{module.__name__}:{name}.{member}"] = parameters(getattr(own, member))
    commands = re.findall(r"^  (?!rbmlab)(\w+) ", printed("--help"), re.M)
    flags = {
        c: re.findall(r"^  (?:-\w[^,]*, )?(--[\w.]+)", printed(f"{c} --help"), re.M)
        for c in commands
    }
    recipes = [line.split()[0] for line in printed("recipes").splitlines()]
    registered = {}
    for point in distribution("rbmlab").entry_points:
        if point.group.startswith("rbmlab."):
            group = point.group.removeprefix("rbmlab.")
            registered.setdefault(group, {})[point.name] = parameters(point.load())
    configs = {
        name: yaml.safe_load(printed(f"fit --config digits/ls_dbn --config {name} --print_config"))
        for name in recipes
    }
    return {"names": names, "flags": flags, "registered": registered, "configs": configs}


class Interrupt(Callback):
    def on_train_batch_end(self, trainer, module, *_):
        if module.progress.stage == "layer2":
            os.kill(os.getpid(), signal.SIGTERM)


def store():
    printed(f"fit {RUN} --trainer.default_root_dir finished")
    printed("test --ckpt_path finished")
    data = rbmlab.create("datamodules", "digits", batch_size=300)
    config = yaml.safe_load(Path("finished/config.yaml").read_text())
    stages = rbmlab.Pretraining(**config["model"]), data, rbmlab.Finetuning(**config["finetune"])
    with contextlib.suppress(SystemExit):
        rbmlab.fit(*stages, trainer={"default_root_dir": "stopped", "callbacks": [Interrupt()]})

    trainer = Trainer(**PLAIN, max_epochs=3)
    trainer.fit(rbmlab.Pretraining(**SETTINGS), datamodule=data)
    trainer.save_checkpoint("lightning.ckpt")

    online = rbmlab.estimators.RBMTransformer(3, random_state=0, config={"model.momentum": 0.5})
    estimators = {
        "online": (online.partial_fit(BITS), BITS),
        "classifier": (rbmlab.estimators.DBNClassifier([3]).fit(FRAME, FRAME["size"] > 4), FRAME),
        "topics": (rbmlab.estimators.TopicModel(2, epochs=2).fit(TEXTS), TEXTS),
        "loaded": (rbmlab.load("finished"), PIXELS),
    }
    expected = {"lightning": rbmlab.load("lightning.ckpt").transform(PIXELS).tolist()}
    for name, (estimator, rows) in estimators.items():
        Path(f"{name}.pickle").write_bytes(pickle.dumps(estimator))
        expected[name] = estimator.transform(rows[:2]).tolist()
    return expected | {"online_again": online.partial_fit(BITS).components_.tolist()}


def store_modules():
    """What `to_torch` gives for a network and for a label block, with rows and their logits."""
    table = pd.DataFrame({"size": FRAME["size"], "bit": BITS[:, 0], "constant": 1.0})
    label = {"model.label": {}, "finetune": None}
    stored = []
    for rows, config in (table, None), (3 * BITS, label):
        classifier = rbmlab.estimators.DBNClassifier([3], config=config)
        module = classifier.fit(rows, FRAME["size"] > 4).to_torch()
        inputs = torch.tensor(np.array(rows, np.float32))
        stored.append((module, inputs, module(inputs).detach()))
    torch.save(stored, "modules.pt")


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir()
    os.chdir(sys.argv[1])
    store_modules()
    for name, content in {"interface": interface(), "expected": store()}.items():
        lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in content.items()]
        Path(f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
