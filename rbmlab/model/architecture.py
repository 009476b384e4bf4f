"""A model's architecture as plain values, and the machine that they describe."""

from typing import Any, cast

from rbmlab import registry
from rbmlab.config.pretraining import PretrainingConfig
from rbmlab.core.blocks import Block
from rbmlab.core.contracts import checked_build, set_up, verify_units
from rbmlab.core.labels import LABEL, Label, LabelBlock
from rbmlab.core.machines.base import Layout, Machine
from rbmlab.core.machines.dbn import BELOW
from rbmlab.core.rbm import RBM
from rbmlab.core.units import Units
from rbmlab.data.privacy import MIN_PEOPLE
from rbmlab.data.schema import Schema
from rbmlab.errors import RbmlabError, require

Plan = list[dict[str, Any]]
"""For each layer: `visible` {name: {size, units}}, `hidden` {size, units}, `offset`, `label`."""
_NO_UNITS = {"class_path": "bernoulli", "init_args": {}}
"""Those of a hidden layer of size 0."""
MOST_TOPICS = 50
FEWEST_UNITS, MOST_UNITS, UNITS_PER_OUTPUT = 128, 512, 8


def _auto_size(schema: Schema) -> int:
    """No topic can be a single document's. A schema may not know its number of rows."""
    if schema.encoder.holds_documents:
        return min(MOST_TOPICS, max(1, schema.rows // MIN_PEOPLE)) if schema.rows else MOST_TOPICS
    wanted = schema.width + UNITS_PER_OUTPUT * len(schema.output_names)
    return min(MOST_UNITS, max(FEWEST_UNITS, 64 * round(wanted / 64)))


def hidden_sizes(config: PretrainingConfig, schema: Schema) -> list[int]:
    auto = _auto_size(schema)
    return [auto if size == "auto" else size for size in config.hidden_sizes or ()]


def plan_of(config: PretrainingConfig, schema: Schema) -> Plan:
    """The architecture that a `model` section gives on some data."""
    visible = {name: block._asdict() for name, block in schema.encoder.blocks().items()}
    if config.visible_units is not None:
        next(iter(visible.values()))["units"] = config.visible_units
    plan = []
    for number, size in enumerate(hidden_sizes(config, schema) or [0], 1):
        layer = config.stages.get(f"layer{number}", config)
        hidden = {"size": size, "units": layer.hidden_units if size else _NO_UNITS}
        plan.append({"visible": visible, "hidden": hidden, "offset": layer.offset, "label": None})
        visible = {BELOW: hidden}
    if (label := config.label) and (schema.classes or not label["optional"]):
        require(
            len(schema.classes) > 1,
            "model.label needs labels of two or more classes, not one class or none.",
        )
        plan[-1]["label"] = label
    return plan


def sizes_of(plan: Plan) -> list[int]:
    """The number of visible units, and then that of each hidden layer."""
    visible = sum(block["size"] for block in plan[0]["visible"].values())
    return [visible, *(layer["hidden"]["size"] for layer in plan if layer["hidden"]["size"])]


def _units(block: dict[str, Any]) -> Units:
    """New units for a planned block. The checks run on another instance, which they may change."""
    trial: Units = registry.create("units", block["units"])
    set_up(trial, block["size"])
    verify_units(trial, block["size"])
    return cast(Units, registry.create("units", block["units"]))


def build_machine(config: PretrainingConfig, plan: Plan, schema: Schema) -> Machine:
    """The machine of a `model` section, with layers of the planned shapes and weights at zero."""
    rbms, classes = [], len(schema.classes)
    for layer in plan:
        size = layer["hidden"]["size"]
        blocks = {
            name: Block(_units(block), block["size"], size)
            for name, block in layer["visible"].items()
        }
        if layer["label"] is not None:
            blocks[LABEL] = LabelBlock(Label(**layer["label"]), classes, size)
        rbms.append(RBM(blocks, _units(layer["hidden"]), size, layer["offset"]))
    machine, name = registry.create("machines", config.machine), config.machine["class_path"]
    try:
        return checked_build(machine, rbms, Layout(schema.encoder.picture_shape, schema.spans))
    except RbmlabError as error:
        raise RbmlabError(f"The machine {name} cannot be built. {error}") from error
