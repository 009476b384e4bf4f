"""Configs that a release wrote, as plain values."""

from typing import Any

_TRUE = (True, "true")
_ALIASES = {
    f"rbmlab_{name}": name
    for name in ("spin", "relu", "drelu", "l1", "l1_squared", "trajectory", "sequences")
}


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
