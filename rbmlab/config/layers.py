"""The settings of each layer of pretraining."""

import dataclasses
from dataclasses import dataclass
from typing import Literal

from rbmlab import registry
from rbmlab.config.merging import GROUP_OF_KEY, PlainConfig, Spec, merge
from rbmlab.config.optimisation import Optimisation
from rbmlab.core.machines.dbm import DBM
from rbmlab.errors import RbmlabError, require, require_choice, require_non_negative

_BOOLEANS = "centred bias_from_data init_from_clusters non_negative"

JOINT = "joint"
_OF_JOINT: PlainConfig = {
    **{"optimizer": "Adam", "lr": 0.003, "momentum": None, "optimizer_args": None},
    **{"schedule": "linear", "schedule_args": None, "max_grad_norm": None, "centred": True},
}
"""The stage's own defaults, since a rate that suits one RBM would outrun a DBM's chains."""
_JOINT_KEYS = [*_OF_JOINT, "epochs", "auto_epochs", "weight_decay", "non_negative", "sampler"]


@dataclass(frozen=True)
class Layer(Optimisation):
    """The settings that `layers` can override. `PretrainingSettings` describes them."""

    hidden_units: Spec
    penalty: Spec | None
    sampler: Spec
    objective: Spec
    centred: bool | None
    bias_from_data: bool
    init_std: float | Literal["auto"] | None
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


class Joint(Layer):
    """The settings of the stage in which a DBM's layers train together."""


def with_full_specs(settings: PlainConfig) -> PlainConfig:
    """The settings with each registered class checked, and written with all its arguments."""
    return {
        key: registry.full_spec(GROUP_OF_KEY[key], value)
        if key in GROUP_OF_KEY and value
        else value
        for key, value in settings.items()
    }


def layers_of(config: PlainConfig) -> list[Layer]:
    """Each layer's settings, from a `model` section."""
    sizes, keys = config["hidden_sizes"], [field.name for field in dataclasses.fields(Layer)]
    require(
        isinstance(sizes, list)
        and sizes
        and all(size == "auto" or (isinstance(size, int) and size > 0) for size in sizes),
        f"hidden_sizes must list one or more sizes above 0, such as [500, 500], not {sizes}.",
    )
    overrides = _overrides(config)
    numbers = [str(number + 1) for number in range(len(sizes))]
    for number, own in overrides.items():
        require(
            number in (known := numbers + [JOINT] * _is_deep(config)),
            f"Unknown layer in `layers`: {number!r}. Known: {', '.join(known)}. To drop what a "
            "recipe says of single layers, set model.layers to null.",
        )
        require(isinstance(own, dict), f"layers.{number} must hold settings, such as epochs: 5.")
    common = {key: config[key] for key in keys if key in config}
    return [_checked(Layer, f"layer {n}", common, overrides.get(n, {}), keys) for n in numbers]


def _overrides(config: PlainConfig) -> PlainConfig:
    return {str(number): own for number, own in (config["layers"] or {}).items()}


def _is_deep(config: PlainConfig) -> bool:
    return issubclass(registry.get("machines", config["machine"]["class_path"]), DBM)


def _checked(
    kind: type[Layer], name: str, common: PlainConfig, own: PlainConfig, keys: list[str]
) -> Layer:
    for key in merge({}, own):
        require_choice(f"setting of {name}:", key, keys)
    for key, value in (settings := merge(common, own)).items():
        require(
            not (key in GROUP_OF_KEY and isinstance(value, dict)) or value["class_path"],
            f"In model.layers, {name} has arguments for a {key}, but model.{key} is null. Name its "
            f"{key} too, or set that to null.",
        )
    try:
        return kind(**with_full_specs(settings))
    except (TypeError, AttributeError) as error:
        raise RbmlabError(f"A setting of {name} has the wrong type: {error}") from error


def _joint_of(config: PlainConfig) -> Layer:
    """It takes the section's epochs, its limits on the weights, and any chains that persist."""
    common = {key: config[key] for key in [*_JOINT_KEYS, "hidden_units"]} | _OF_JOINT
    common |= {"penalty": None, "bias_from_data": False, "init_std": 0.0}
    common["objective"] = "likelihood"
    if config["sampler"]["class_path"] == "cd":
        common["sampler"] = {"class_path": "persistent", "init_args": {"steps": 5}}
    own = _overrides(config).get(JOINT, {})
    return _checked(Joint, "the stage joint", common, own, _JOINT_KEYS)


def layer_stages(config: PlainConfig) -> dict[str, Layer]:
    """The stages of a `model` section by name, in the order of training."""
    stages = {f"layer{number}": own for number, own in enumerate(layers_of(config), 1)}
    return stages | {JOINT: _joint_of(config)} if _is_deep(config) else stages
