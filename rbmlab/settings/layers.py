"""The settings of each layer of pretraining."""

import dataclasses
from dataclasses import dataclass
from typing import Literal

from rbmlab import registry
from rbmlab.config import GROUP_OF_KEY, Config, Spec, merge
from rbmlab.errors import RbmlabError, require, require_choice, require_non_negative
from rbmlab.settings.optimisation import Optimisation

_BOOLEANS = "autoencoder centred bias_from_data init_from_clusters non_negative"


@dataclass(frozen=True)
class Layer(Optimisation):
    """The settings that `layers` can override. `PretrainingSettings` describes them."""

    hidden_units: Spec
    penalty: Spec | None
    sampler: Spec
    autoencoder: bool
    centred: bool
    bias_from_data: bool
    init_std: float | Literal["auto"]
    # With defaults, since a pickle of an earlier version lacks them.
    init_from_clusters: bool = False
    non_negative: bool = False
    offset: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        for key in _BOOLEANS.split():
            require(not isinstance(getattr(self, key), str), f"{key} must be a boolean, not text.")
        require_non_negative(init_std=None if self.init_std == "auto" else self.init_std)
        require(abs(self.offset) <= 100, f"offset must lie in -100..100, not {self.offset}.")


def with_full_specs(settings: Config) -> Config:
    """The settings with each registered class checked, and written with all its arguments."""
    return {
        key: registry.full_spec(GROUP_OF_KEY[key], value)
        if key in GROUP_OF_KEY and value
        else value
        for key, value in settings.items()
    }


def layers_of(config: Config) -> list[Layer]:
    """Each layer's settings, from a `model` section."""
    sizes, keys = config["hidden_sizes"], [field.name for field in dataclasses.fields(Layer)]
    require(
        isinstance(sizes, list)
        and sizes
        and all(isinstance(size, int) and size > 0 for size in sizes),
        f"hidden_sizes must list one or more sizes above 0, such as [500, 500], not {sizes}.",
    )
    overrides = {str(number): own for number, own in (config["layers"] or {}).items()}
    numbers = [str(number + 1) for number in range(len(sizes))]
    for number, own in overrides.items():
        require_choice("layer in `layers`:", number, numbers)
        require(isinstance(own, dict), f"layers.{number} must hold settings, such as epochs: 5.")
    layers = []
    for number in numbers:
        settings = merge(
            {key: config[key] for key in keys if key in config}, overrides.get(number, {})
        )
        for key in settings:
            require_choice(f"setting of layer {number}:", key, keys)
        try:
            layers.append(Layer(**with_full_specs(settings)))
        except (TypeError, AttributeError) as error:
            raise RbmlabError(f"A setting of layer {number} has the wrong type: {error}") from error
    return layers


def layer_stages(config: Config) -> dict[str, Optimisation]:
    return {f"layer{number}": own for number, own in enumerate(layers_of(config), 1)}
