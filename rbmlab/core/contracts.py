"""Quick checks, made before training, that a plugin returns what its interface promises.

`rbmlab.testing` adds the slow checks of its mathematics.
"""

from pathlib import Path
from traceback import extract_tb
from typing import Any

import torch
from torch import Tensor

from rbmlab import private
from rbmlab.core.labels import LABEL
from rbmlab.core.machines.base import Layout, Machine
from rbmlab.core.mcmc.gibbs import base_sample
from rbmlab.core.objectives.losses import Objective, losses_of
from rbmlab.core.penalties.base import Penalty, defines
from rbmlab.core.random import normal, seeded
from rbmlab.core.rbm import RBM, Phase, Visible, side_by_side
from rbmlab.core.samplers.base import Sampler
from rbmlab.core.supervised.network import weights_of
from rbmlab.core.units import Units
from rbmlab.errors import RbmlabError, require

ROWS = 3
COSTS = ("mean_cost", "row_cost", "weight_cost")


def call(component: object, method: str, *arguments: Any) -> Any:
    """Call a method that may be a plugin's, and make any failure one message."""
    try:
        return getattr(component, method)(*arguments)
    except RbmlabError:
        raise
    except ValueError as error:
        raise RbmlabError(f"{type(component).__name__}: {error}") from error
    except Exception as error:
        name, frame = (
            f"{type(component).__name__}.{method}",
            extract_tb(error.__traceback__)[:2][-1],
        )
        place = f"{Path(frame.filename).name}, line {frame.lineno}"
        raise RbmlabError(f"{name} failed: {type(error).__name__}: {error} ({place})") from error


def _checked_call(
    component: object, method: str, shape: tuple[int, ...], *arguments: Any
) -> Tensor:
    """Call a method whose result must have that shape, and the type of its first argument."""
    result: Tensor = call(component, method, *arguments)
    name = f"{type(component).__name__}.{method}"
    require(
        isinstance(result, Tensor), f"{name} must return a tensor, not {type(result).__name__}."
    )
    require(
        result.shape == shape,
        f"{name} returned shape {list(result.shape)} for an input of shape "
        f"{list(arguments[0].shape)}; it must return {list(shape)}.",
    )
    require(
        result.dtype == arguments[0].dtype,
        f"{name} returned {result.dtype}; it must keep its input's type, {arguments[0].dtype}.",
    )
    return result


def _require_module(component: Units | Penalty | Machine) -> None:
    name = type(component).__name__
    require(private.is_initialised(component), f"{name}.__init__ must call super().__init__().")


def set_up(component: Units | Penalty, size: int) -> None:
    """Call `setup`, and make its refusal one message."""
    _require_module(component)
    call(component, "setup", size)


def checked_build(machine: Machine, rbms: list[RBM], layout: Layout) -> Machine:
    """The machine with the layers that it makes of plain RBMs."""
    _require_module(machine)
    layers = call(machine, "build", list(rbms), layout)
    require(
        isinstance(layers, list)
        and all(isinstance(rbm, RBM) for rbm in layers)
        and [[*rbm.blocks] for rbm in layers] in ([], [[*rbm.blocks] for rbm in rbms]),
        f"{type(machine).__name__}.build must return a list of as many RBMs as it is given, whose "
        "blocks keep their names, or of none.",
    )
    require(
        not any(weight.any() for rbm in layers for weight in weights_of(rbm)),
        f"{type(machine).__name__}.build must create its weights as zeros, since their first "
        "values come from the seed and model.init_std. Keep fixed values in buffers.",
    )
    return machine.holding(layers)


def trial_rows(rbm: RBM) -> Visible:
    """A few rows at the base rates."""
    return base_sample(rbm, ROWS, rbm.bias.new_ones(ROWS, 1), seeded(device=rbm.bias.device))


def _data_rows(machine: Machine) -> Visible:
    return {name: values for name, values in trial_rows(machine.layers[0]).items() if name != LABEL}


def verify_machine(machine: Machine) -> None:
    """Refuse a machine whose layers do not fit together."""
    if not machine.layers:
        return
    size = machine.feature_count
    features = call(machine, "features", _data_rows(machine))
    require(
        isinstance(features, Tensor) and features.shape == (ROWS, size),
        f"{type(machine).__name__}.features must return {size} values for each row, as "
        "feature_count says.",
    )


@torch.no_grad()
def verify_network(machine: Machine) -> None:
    """Refuse a network that cannot take the rows, or that predicts otherwise than it learns."""
    network, name = call(machine, "new_network", 2), f"{type(machine).__name__}.unrolled"
    require(isinstance(network, torch.nn.Sequential), f"{name} must return an nn.Sequential.")
    require(
        not {*network.parameters()} & {*machine.parameters()},
        f"{name} must copy the weights, or fine-tuning would change the generative model.",
    )
    rows, generator = side_by_side(_data_rows(machine)), seeded(device=machine.device)
    for weight in weights_of(network):  # since the outputs' weights may start at zero
        weight.add_(normal(weight, generator), alpha=0.1)
    in_training, in_evaluation = (
        call(network.train(mode), "forward", rows) for mode in (True, False)
    )
    require(
        in_evaluation.shape == (ROWS, 2), f"{name} must give as many outputs as it is asked for."
    )
    require(
        torch.allclose(in_training, in_evaluation, equal_nan=True),
        f"{name} has a layer that acts otherwise in training, as dropout and batch norms do. "
        "Leave it out, and set finetune.dropout.",
    )


@torch.enable_grad()
def verify_objective(objective: Objective, rbm: RBM, rows: Visible) -> None:
    """Refuse an objective that rejects `rbm`, or whose losses are misshapen."""
    for method in losses_of(objective):
        name, phase = f"{type(objective).__name__}.{method}", rbm.phase(rows)
        losses = call(objective, method, rbm, phase, seeded())
        require(
            isinstance(losses, Tensor) and losses.shape == phase.field.shape[:1],
            f"{name} must return a tensor with one number for each row, and not their mean.",
        )
        require(losses.isfinite().all(), f"{name} is not finite.")
        require(
            losses.requires_grad, f"{name} has no gradient. Compute it from the RBM with torch."
        )


def verify_units(units: Units, size: int) -> None:
    """Refuse units, already set up, whose results have the wrong shape or type."""
    for leading in ((ROWS,), (2, ROWS)):
        field = torch.zeros(*leading, size)
        _checked_call(units, "log_partition", leading, field)
        values = _checked_call(units, "sample", field.shape, field, seeded())
        _checked_call(units, "mean", field.shape, field)
        _checked_call(units, "log_base", leading, values)
        _checked_call(
            units, "from_data", field.shape, _checked_call(units, "to_data", field.shape, values)
        )
        if (draws := units.draws(values)) is not None:
            _checked_call(units, "sample_sum", field.shape, field, draws, seeded())


def verify_penalty(penalty: Penalty, size: int, hidden: Units) -> None:
    """Refuse a penalty, already set up, that has no cost, a misshapen one, or the wrong units."""
    inputs = torch.full((size,), 0.3), torch.full((ROWS, size), 0.3), torch.ones(ROWS, size)
    low, high = hidden.bounds(size)
    for _, term in penalty.terms():
        name = type(term).__name__
        require(
            any(defines(term, c) for c in COSTS), f"{name} must define one of {', '.join(COSTS)}."
        )
        require(
            size or not (defines(term, "mean_cost") or defines(term, "row_cost")),
            f"{name} acts on the hidden activity, and this machine has no hidden units.",
        )
        require(
            not term.needs_probabilities or (low >= 0 and high <= 1),
            f"{name} needs activities between 0 and 1, which {type(hidden).__name__} units lack.",
        )
        for cost, point, shape in zip(COSTS, inputs, [(), (ROWS,), ()], strict=True):
            if defines(term, cost):
                with torch.enable_grad():
                    value = _checked_call(term, cost, shape, point.clone().requires_grad_())
                require(
                    value.requires_grad,
                    f"{name}.{cost} has no gradient. Compute it from its input with torch.",
                )
        if defines(term, "mean_cost"):
            _checked_call(term, "mean_slope", (size,), inputs[0])


def verify_sampler(sampler: Sampler, rbm: RBM, data: Phase) -> None:
    """Refuse a sampler that rejects `rbm` or returns the wrong things for it."""
    name = type(sampler).__name__

    def verify_chains(method: str, chains: object) -> None:
        require(
            isinstance(chains, dict) and all(isinstance(v, Tensor) for v in chains.values()),
            f"{name}.{method} must give its chains as a dict of tensors.",
        )

    chains = call(sampler, "start", rbm, data, seeded())
    verify_chains("start", chains)
    result = call(sampler, "draw", rbm, data, chains, seeded())
    require(
        isinstance(result, tuple) and len(result) == 2 and isinstance(result[0], Phase),
        f"{name}.draw must return a Phase and the chains.",
    )
    model, chains = result
    verify_chains("draw", chains)
    wanted = {key: [len(model.field), block.size] for key, block in rbm.blocks.items()}
    shapes = {key: list(values.shape) for key, values in model.visible.items()}
    require(
        model.field.ndim == 2 and shapes == wanted,
        f"{name}.draw returned blocks of shapes {shapes}; each must be [rows, the block's size].",
    )
