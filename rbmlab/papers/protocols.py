"""What the first paper's comparison trains: methods, their trials, and the rows a class."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rbmlab.config.merging import PlainConfig, merge
from rbmlab.sweeps.trials import full_config

Size = int | None
"""Training rows a class; None is all of them."""

Setting = dict[str, float | str]
"""One trial of a method, as config keys."""

METHODS: dict[str, PlainConfig] = {
    "ANN": {"model.epochs": 0},
    "AE": {"model.objective": "autoencoder"},
    "RBM": {},
    "SRBM": {"model.penalty": "quadratic"},
    "SR-RBM": {"model.penalty": "l1_activity"},
    "LS-RBM": {"model.penalty": "laplace"},
}
DEEP = {"DBN": "RBM", "SDBN": "SRBM", "SR-DBN": "SR-RBM", "LS-DBN": "LS-RBM"}
"""Each deep method repeats the layer that its one-layer method chose."""


def one_layer(method: str) -> str:
    return DEEP.get(method, method)


@dataclass(frozen=True)
class Protocol:
    """One data set under one way of training. Every method has as many trials as any other."""

    title: str
    base: PlainConfig
    trials: Mapping[str, Sequence[Setting]]
    sizes: Sequence[Size]
    departures: str
    seeds: int = 5
    unsearched: Sequence[Size] = ()
    """The last sizes, which are too costly to search. They take the choice of the size before."""

    @property
    def searched(self) -> list[Size]:
        return [size for size in self.sizes if size not in self.unsearched]

    @property
    def largest(self) -> int:
        """The most rows a class, short of all."""
        return max(filter(None, self.sizes))

    @property
    def trial_count(self) -> int:
        (count,) = {len(settings) for settings in self.trials.values()}
        return count

    def seeds_of(self, size: Size) -> range:
        return range(self.seeds if size else min(3, self.seeds))

    def config(self, method: str, trial: int, size: Size, seed: int) -> PlainConfig:
        config = merge(self.base, METHODS[one_layer(method)])
        config = merge(config, self.trials[one_layer(method)][trial])
        sizes = config["model"]["hidden_sizes"] * (2 if method in DEEP else 1)
        changes = {"model.hidden_sizes": sizes, "data.per_class": size, "seed_everything": seed}
        return full_config(merge(config, changes))

    def quick(self) -> "Protocol":
        """The same steps on a few rows, for a moment each. Its figures mean nothing."""
        small = {"model.epochs": 2, "finetune.epochs": 2, "model.hidden_sizes": [9]}
        return dataclasses.replace(
            self,
            title=f"{self.title}, quick size",
            base=merge(self.base, small | {"data.validation": 50}),
            trials={method: settings[:2] for method, settings in self.trials.items()},
            sizes=[5, 10],
            unsearched=[10] if self.unsearched else [],
            departures="a trial of the code alone, with 9 hidden units and 2 epochs",
            seeds=2,
        )


def _grid(prefix: str, **values: Any) -> list[Setting]:
    return [
        {
            f"{prefix}.{key}": float(f"{number:.2g}")
            for key, number in zip(values, point, strict=True)
        }
        for point in itertools.product(*values.values())
    ]


_PENALTIES = {
    "mnist": {
        "SRBM": _grid("model.penalty", strength=[0.03, 0.1], target=[0.02, 0.08]),
        "SR-RBM": _grid("model.penalty", strength=np.linspace(0.01, 0.1, 4)),
        "LS-RBM": _grid("model.penalty", strength=[0.03, 0.1], target=[0.05], scale=[0.4, 1]),
    },
    "pendigits": {
        "SRBM": _grid("model.penalty", strength=[0.01, 0.04, 0.07, 0.1], target=[0.01, 0.05, 0.1]),
        "SR-RBM": _grid("model.penalty", strength=np.linspace(0.01, 0.1, 12)),
        "LS-RBM": _grid(
            "model.penalty", strength=[0.1, 0.5], target=[0.02, 0.08], scale=[0.1, 0.5, 1]
        ),
    },
}
_NAMES = {"mnist": "MNIST", "pendigits": "Pendigits"}
_BASES = {
    data: merge({}, {"data": data, "data.validation": validation, "model.hidden_sizes": [hidden]})
    for data, validation, hidden in [("mnist", 1000, 500), ("pendigits", 750, 10)]
}
_PENDIGITS_SIZES = [10, 20, 50, 100, 500]
_COSTLY_SIZES = (1000, None)


def _paper(data: str, epochs: int, sizes: Sequence[Size]) -> Protocol:
    descent = {"epochs": epochs, "optimizer": "SGD", "lr": 1.0, "schedule": "constant"}
    plain = {"centred": False, "bias_from_data": False, "init_std": 0.01}
    count = len(_PENALTIES[data]["LS-RBM"])
    # The paper fixes the rate, and leaves only the spread of the first weights open.
    init_stds = _grid("model", init_std=np.geomspace(0.01, 0.3, count))
    return Protocol(
        f"{_NAMES[data]}, the paper's protocol",
        merge(_BASES[data], {"model": descent | plain, "finetune": descent | {"keep": "last"}}),
        dict.fromkeys(["ANN", "AE", "RBM"], init_stds) | _PENALTIES[data],
        sizes,
        "settings are chosen on validation rows, from a coarser grid",
        unsearched=[size for size in sizes if size in _COSTLY_SIZES],
    )


def _tuned(
    data: str,
    sizes: Sequence[Size],
    auto_epochs: int,
    model: PlainConfig,
    finetune: PlainConfig,
    departures: str,
) -> Protocol:
    count, epochs = len(_PENALTIES[data]["LS-RBM"]), {"epochs": "auto", "auto_epochs": auto_epochs}
    factors = np.geomspace(0.25, 2, count)
    rates = _grid("model", lr=model["lr"] * factors)
    # An ANN has no pretraining to tune, and small first weights would hold it back.
    finetune_rates = _grid("finetune", lr=finetune["lr"] * factors)
    ann = [rate | {"model.init_std": "auto"} for rate in finetune_rates]
    model = model | epochs | {"centred": False, "init_std": 0.01}
    trainer = {"check_val_every_n_epoch": auto_epochs // 30}
    finetune = finetune | epochs | {"schedule": "cosine", "trainer": trainer}
    return Protocol(
        f"{_NAMES[data]}, tuned training",
        merge(_BASES[data], {"model": model, "finetune": finetune}),
        {"ANN": ann, "AE": rates, "RBM": rates} | _PENALTIES[data],
        sizes,
        f"each stage has {auto_epochs:,} epochs divided by the square root of an epoch's batches; "
        f"visible biases start from the data; {departures}; the best epoch and the settings are "
        "chosen on validation rows, from a coarser grid",
        unsearched=[size for size in sizes if size in _COSTLY_SIZES],
    )


PROTOCOLS = {
    ("mnist", "paper"): _paper("mnist", 100, [10, 100, 1000]),
    ("pendigits", "paper"): _paper("pendigits", 1000, _PENDIGITS_SIZES),
    ("mnist", "tuned"): _tuned(
        "mnist",
        [10, 100, 1000, None],
        150,
        {"lr": 0.05, "momentum": 0.9},
        {"lr": 0.005, "dropout": 0.2, "input_dropout": 0.2, "label_smoothing": 0.05},
        "pretraining has a rate of 0.05 that falls to 0, with momentum 0.9; fine-tuning uses Adam "
        "from 0.005, dropout of 0.2 and label smoothing",
    ),
    ("pendigits", "tuned"): _tuned(
        "pendigits",
        _PENDIGITS_SIZES,
        1200,
        {"lr": 0.5},
        {"lr": 0.03, "label_smoothing": 0.02},
        "pretraining has a rate of 0.5 that falls to 0; fine-tuning uses Adam from 0.03 and label "
        "smoothing",
    ),
}
