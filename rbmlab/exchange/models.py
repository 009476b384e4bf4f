"""From plain parameters to a `Model`, and back."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from rbmlab import registry
from rbmlab.backends.choice import fastest_chains
from rbmlab.config.config import Config
from rbmlab.config.merging import PlainConfig, merge
from rbmlab.core.labels import UNLABELLED
from rbmlab.core.likelihood.unbounded import require_partition_function
from rbmlab.core.mcmc.sampling import equilibrate
from rbmlab.core.random import seeded
from rbmlab.core.rbm import RBM, side_by_side
from rbmlab.core.semirestricted import SemiRestricted
from rbmlab.core.units import Categorical, Units
from rbmlab.data.encoder import Encoder
from rbmlab.data.rows import Rows
from rbmlab.data.schema import Schema
from rbmlab.errors import require
from rbmlab.exchange.parameters import Parameters
from rbmlab.io.examples import Array, Examples, SourceFacts
from rbmlab.io.names import default_names
from rbmlab.modalities.array.encoder import ArrayEncoder
from rbmlab.modalities.sequences.encoder import AlignmentEncoder
from rbmlab.modalities.table.encoder import TableEncoder
from rbmlab.model.architecture import build_machine, plan_of
from rbmlab.model.model import Model

CHAINS, STEPS = 200, 500
"""Of the samples that give the base rates."""
FURTHER_TRAINING: PlainConfig = {
    "sampler": {"class_path": "persistent", "init_args": {"steps": 3}},
    "optimizer": "Adam",
    "optimizer_args": {"betas": [0.0, 0.99]},
    "lr": 0.003,
    "schedule": "cosine",
    "likelihood": True,
}


def model_of(parameters: Parameters) -> Model:
    """It takes rows as its units do, without scaling."""
    encoder, size = _encoder_for(parameters), len(parameters.hidden_bias)
    names = parameters.names
    schema = Schema(encoder, [], source=SourceFacts(names, header=True) if names else SourceFacts())
    settings = {
        "machine": "dbn" if parameters.couplings is None else "pairwise",
        "hidden_sizes": [size] if size else [],
        "hidden_units": parameters.hidden,
    }
    data = "sequences" if parameters.letters else "table"
    config = Config.parse(merge({}, {"data": data, "model": FURTHER_TRAINING | settings}))
    config = config.with_full_data()
    plan = plan_of(config.model, schema)
    machine = build_machine(config.model, plan, schema)
    samples = _fill(machine.layers[0], parameters)
    if isinstance(encoder, ArrayEncoder):
        [block] = machine.blocks.values()
        rates = block.units.to_data(block.units.mean(block.base_field)).double()
        encoder.fill = encoder.shift + encoder.scale * rates
    model = Model(machine, plan, schema, config.stored(), origin={"imported": True})
    rows = Rows(machine.to_data(schema.split(samples)), torch.full([len(samples)], UNLABELLED))
    model.usage = encoder.usage(model, rows)
    return model


def _encoder_for(parameters: Parameters) -> Encoder:
    sites, states = parameters.sites, parameters.states
    if letters := parameters.letters:
        return AlignmentEncoder(letters, sites, torch.full((sites, states), 1 / states))
    units = registry.full_spec("units", parameters.visible)
    if states:
        rows = pd.DataFrame(np.arange(states)[:, None].repeat(sites, 1))
        rows.columns = parameters.names or default_names(sites)
        return TableEncoder.fit(Examples(rows), units={"*": "categorical"})
    encoder = ArrayEncoder.ranged((sites,), 1, units)
    if units["class_path"] == "spin":
        encoder.shift, encoder.scale = encoder.shift - 1, 2 * encoder.scale
    return encoder


@torch.no_grad()
def _fill(rbm: RBM, parameters: Parameters) -> Tensor:
    """Returns the samples that give its base rates, which annealing and centring need."""
    [block] = rbm.blocks.values()
    block.weight.copy_(torch.tensor(parameters.weight))
    block.bias.copy_(torch.tensor(parameters.visible_bias))
    rbm.bias.copy_(torch.tensor(parameters.hidden_bias))
    if isinstance(rbm, SemiRestricted):
        rbm.couplings.copy_(torch.tensor(parameters.couplings))
    require_partition_function(rbm)
    if parameters.samples is None:
        block.base_field.copy_(block.bias)
        chains = equilibrate(rbm, CHAINS, STEPS, seeded("import"), {}, None, fastest_chains())
        rows = side_by_side(chains.visible)
    else:
        rows = torch.tensor(parameters.samples).float()
    neutral = block.units.mean(torch.zeros_like(block.bias))
    block.base_field.copy_(block.units.field_for((rows.sum(0) + neutral) / (len(rows) + 1)))
    return rows


def parameters_of_rbm(rbm: RBM) -> Parameters:
    require(
        (rbm.is_plain or isinstance(rbm, SemiRestricted)) and len(rbm.blocks) == 1,
        "That needs a plain matrix of weights, and one type of visible units without a label.",
    )
    require(not rbm.has_draws, "A model of counts has no counterpart in these formats.")
    [block] = rbm.blocks.values()
    sizes = {*block.units.sizes} if isinstance(block.units, Categorical) else {0}
    require(len(sizes) == 1, "That needs the same number of categories in every column.")
    return Parameters(
        _array(rbm.weight),
        _array(rbm.visible_bias),
        _array(rbm.bias),
        _array(rbm.couplings) if isinstance(rbm, SemiRestricted) else None,
        _spec_of(block.units, block.size),
        _spec_of(rbm.hidden, rbm.hidden_size),
        sizes.pop(),
    )


def _spec_of(units: Units, size: int) -> Any:
    """It would lose whatever the units have learned for themselves."""
    spec = registry.plain(units)
    fresh = registry.create("units", spec)
    fresh.setup(size)
    states = zip(units.state_dict().values(), fresh.state_dict().values(), strict=True)
    require(
        all(torch.allclose(own.cpu().float(), usual) for own, usual in states),
        f"Its {spec['class_path']} units have learned parameters, which no format holds.",
    )
    return spec


def parameters_of(model: Model) -> Parameters:
    """Those of its one layer, with samples."""
    machine, encoder = model.machine, model.schema.encoder
    require(
        len(machine.layers) == 1 and machine.network is None,
        "Only a model of one layer, without fine-tuning, can be exported.",
    )
    require(not encoder.is_binned, "No format holds a model's bins. Set data.bins to null.")
    parameters = parameters_of_rbm(rbm := machine.layers[0])
    generator = seeded("export", device=machine.device)
    with torch.no_grad():
        rows = equilibrate(rbm, CHAINS, STEPS, generator, {}, None, fastest_chains()).visible
    return replace(
        parameters,
        letters=getattr(encoder, "letters", None),
        names=[*model.schema.spans] if model.schema.source.columns else None,
        samples=_array(side_by_side(rows)),
    )


def _array(tensor: Tensor) -> Array:
    return tensor.detach().cpu().numpy()
