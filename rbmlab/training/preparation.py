"""Making a model from its settings and data, and refusing what cannot work before training."""

import torch
from torch import Generator

from rbmlab import registry
from rbmlab.config import Config
from rbmlab.core.annealing import base_sample
from rbmlab.core.autoencoder import Autoencoder
from rbmlab.core.binary import BinaryLearner, is_binary
from rbmlab.core.contracts import set_up, verify_penalty, verify_sampler
from rbmlab.core.dbn import BELOW, DBN
from rbmlab.core.draws import seeded
from rbmlab.core.gradients import Learner
from rbmlab.core.labels import LABEL, label_block
from rbmlab.core.rbm import RBM
from rbmlab.data.encoder import require_memory
from rbmlab.data.module import DataModule
from rbmlab.data.rows import Rows
from rbmlab.errors import RbmlabError, require
from rbmlab.training.layers import Layer, layers_of, plan_of
from rbmlab.training.model import Model, build_dbn

# The weights, their gradient, two moments of the optimiser, and a checkpoint being written.
BYTES_A_WEIGHT = 4 * 7


def new_model(config: Config, data: DataModule) -> Model:
    """An untrained model for a `model` section and some data."""
    require(isinstance(data, DataModule), "Give the trainer one of rbmlab's data modules.")
    data.serve(config["visible_units"])
    plan = plan_of(config, data.schema)
    for layer in plan:
        size = layer["hidden"]["size"]
        require_memory(
            sum(part["size"] for part in layer["visible"].values()), size, BYTES_A_WEIGHT
        )
    for size in config["hidden_sizes"][:-1]:
        require_memory(len(data.pretrain), size)
    dbn = build_dbn(plan, len(data.schema.classes))
    require(dbn.layers[0].has_draws or not config["word_dropout"], "word_dropout needs counts.")
    for _, chunk in data.pretrain.chunks():
        for name, values in dbn.from_data(chunk.dense()).items():
            try:
                dbn.layers[0].blocks[name].units.check(values)
            except ValueError as error:
                raise RbmlabError(f"The data's block {name!r} does not suit: {error}") from error
    for rbm, layer_settings in zip(dbn.layers, layers_of(config), strict=True):
        _rehearse(rbm, layer_settings)
    stored = {"seed_everything": data.seed, "data": data.spec(), "model": config}
    return Model(dbn, plan, data.schema, stored | {"finetune": None, "trainer": {}})


def layer_rows(model: Model, layer: int, rows: Rows) -> Rows:
    """The rows as the RBM at index `layer` is trained on them."""
    if layer == 0:
        return rows
    require_memory(len(rows), model.dbn.layers[layer - 1].hidden_size)
    below = model.apply(lambda visible, _: model.dbn.input_of(layer, visible)[BELOW], rows)
    return Rows({BELOW: below}, rows.labels)


def make_learner(rbm: RBM, settings: Layer) -> Learner:
    """A learner with a new sampler and penalty."""
    penalty = None
    if settings.penalty is not None:
        penalty = registry.create("penalties", settings.penalty)
        set_up(penalty, rbm.hidden_size)
    sampler = registry.create("samplers", settings.sampler)
    kind = BinaryLearner if is_binary(rbm, sampler) else Learner
    return (Autoencoder if settings.autoencoder else kind)(rbm, sampler, penalty, settings.centred)


@torch.no_grad()
def _rehearse(rbm: RBM, settings: Layer) -> None:
    learner = make_learner(rbm, settings)
    if learner.penalty is not None:
        verify_penalty(learner.penalty, rbm.hidden_size, rbm.hidden)
    rows = base_sample(rbm, 3, torch.ones(3, 1), seeded())
    verify_sampler(learner.sampler, rbm, rbm.phase(rows))
    require(
        not settings.autoencoder or settings.sampler == registry.full_spec("samplers", "cd"),
        "An autoencoder draws nothing, so model.sampler cannot take effect. Set it to cd.",
    )
    settings.build(rbm.parameters())


@torch.no_grad()
def initialise(dbn: DBN, layer: int, rows: Rows, settings: Layer, generator: Generator) -> None:
    """Give a layer its first weights, and the base rates of its `rows`."""
    rbm = dbn.layers[layer]
    sums = {name: torch.zeros_like(block.bias).double() for name, block in rbm.blocks.items()}
    counts = dict.fromkeys(rbm.blocks, 0.0)
    for _, chunk in rows.chunks():
        visible = chunk.dense() if layer else dbn.from_data(chunk.dense())
        if (label := label_block(rbm)) is not None:
            visible[LABEL] = label.codes[chunk.labelled.labels]
        for name, values in visible.items():
            draws = rbm.blocks[name].units.draws(values)
            sums[name] += values.sum(0)
            counts[name] += len(values) if draws is None else draws.sum().item()
    units = rbm.hidden_size + sum(block.size for block in rbm.blocks.values())
    deviation = 4 * (2 / units) ** 0.5 if settings.init_std == "auto" else settings.init_std
    for name, block in rbm.blocks.items():
        # One imagined row, or one draw of each word, keeps the field of a constant unit finite.
        prior = block.size if block.has_draws else 1
        neutral = block.units.mean(torch.zeros_like(block.bias))
        rates = (sums[name] + prior * neutral) / (counts[name] + prior)
        block.base_field.copy_(block.units.field_for(rates.to(block.bias.dtype)))
        block.bias.copy_(block.base_field if settings.bias_from_data else 0 * block.bias)
        block.weight.copy_(torch.randn(block.weight.shape, generator=generator) * deviation)
