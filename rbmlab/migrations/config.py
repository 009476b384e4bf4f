"""Configs that a release wrote, as plain values."""

from typing import Any

_TRUE = (True, "true")
_ALIASES = {
    f"rbmlab_{name}": name
    for name in ("spin", "relu", "drelu", "l1", "l1_squared", "trajectory", "sequences")
}
RELEASED_RECIPES: dict[str, dict[str, Any]] = {
    "table/classifier": {
        "data": "table",
        "model": {
            "hidden_sizes": [500],
            "epochs": "auto",
            "auto_epochs": 100,
            "optimizer": "Adam",
            "lr": 0.003,
            "schedule": "linear",
            "centred": True,
            "bias_from_data": True,
            "init_std": "auto",
        },
        "finetune": {
            "epochs": "auto",
            "lr": 0.03,
            "dropout": 0.1,
            "pieces": 128,
            "prior": 1.5,
            "label_smoothing": 0.02,
            "keep": "last",
        },
        "trainer": {"check_val_every_n_epoch": 2},
    },
    "table/regressor": {
        "data": {"class_path": "table", "init_args": {"regression": True}},
        "model": {
            "hidden_sizes": [300],
            "epochs": "auto",
            "auto_epochs": 100,
            "optimizer": "Adam",
            "lr": 0.003,
            "schedule": "linear",
            "centred": True,
            "bias_from_data": True,
            "init_std": "auto",
        },
        "finetune": {"epochs": "auto", "lr": 0.03, "prior": 1.0, "pieces": 128, "keep": "last"},
        "trainer": {"check_val_every_n_epoch": 2},
    },
    "text/topics": {
        "data": {"class_path": "text"},
        "model": {
            "hidden_sizes": [50],
            "epochs": "auto",
            "auto_epochs": 200,
            "label": {"weight": 3, "discriminative": 3, "optional": True},
            "penalty": {"class_path": "laplace", "strength": 0.2, "target": 0.05},
            "offset": -2.5,
            "non_negative": True,
            "init_from_clusters": True,
            "optimizer": "AdamW",
            "lr": 0.025,
            "weight_decay": 0.05,
            "schedule": "linear",
            "bias_from_data": True,
        },
    },
    "table/synthetic": {
        "data": {
            "class_path": "table",
            "init_args": {"bins": 16, "batch_size": 200, "test_fraction": 0.1},
        },
        "model": {
            "hidden_sizes": [200],
            "auto_epochs": 1200,
            "sampler": {"class_path": "tempering", "init_args": {"temperatures": 8}},
            "label": {"optional": True},
            "lr": 0.6,
        },
        "trainer": {"check_val_every_n_epoch": 50},
    },
    "table/rbm": {
        "data": {"class_path": "table"},
        "model": {
            "hidden_sizes": [100],
            "auto_epochs": 1200,
            "sampler": {"class_path": "trajectory", "init_args": {"steps": 2, "chains": 50}},
            "lr": 1.2,
            "max_grad_norm": 0.35,
            "centred": True,
            "schedule": "cosine",
        },
        "trainer": {"check_val_every_n_epoch": 5},
    },
}
"""Those that have changed since, so that the command which began a run still takes it up again."""


def upgraded_config(config: Any, key: str = "") -> Any:
    """A config, or its part at the dotted `key`, without the keys and names that are gone."""
    if isinstance(config, list):
        return [upgraded_config(item, key) for item in config]
    if isinstance(config, str):
        return _ALIASES.get(config, config)
    if not isinstance(config, dict):
        return config
    upgraded = {k: upgraded_config(v, f"{key}.{k}".lstrip(".")) for k, v in config.items()}
    for name in [name for name in config if _is_autoencoder(f"{key}.{name}".lstrip("."))]:
        objective = name.removesuffix("autoencoder") + "objective"
        if upgraded.pop(name) in _TRUE:
            upgraded[objective] = "autoencoder"
    # A layer could switch off what the section had switched on.
    layers = config.get("layers") if config.get("autoencoder") in _TRUE else None
    for number, layer in (layers or {}).items():
        if isinstance(layer, dict) and layer.get("autoencoder") is False:
            upgraded["layers"][number].setdefault("objective", "likelihood")
    return upgraded


def _is_autoencoder(key: str) -> bool:
    section, *middle, last = [*key.split("."), ""][: max(2, key.count(".") + 1)]
    return (section, last) == ("model", "autoencoder") and middle[:1] in ([], ["layers"])
