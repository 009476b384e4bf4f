"""The section `model` of a config."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal

from rbmlab import registry
from rbmlab.config.layers import layer_stages, with_full_specs
from rbmlab.config.merging import PlainConfig
from rbmlab.config.optimisation import Arguments, Epochs, Optimisation
from rbmlab.core.component import arguments_among
from rbmlab.core.labels import Label
from rbmlab.core.machines.base import Machine
from rbmlab.core.objectives.losses import Objective
from rbmlab.core.penalties import Penalty
from rbmlab.core.samplers.base import Sampler
from rbmlab.core.units import Units
from rbmlab.errors import require, require_fraction, require_positive

# The parser reads these hints at run time, and must see the classes alone to offer their flags.
if TYPE_CHECKING:
    Named = str | Mapping[str, Any]
    AnyLabel = Label | Mapping[str, Any]
    AnyUnits = Units | Named
    AnyPenalty = Penalty | Named
    AnySampler = Sampler | Named
    AnyMachine = Machine | Named
    AnyObjective = Objective | Named
else:
    AnyUnits, AnyPenalty, AnySampler, AnyLabel = Units, Penalty, Sampler, Label
    AnyMachine, AnyObjective = Machine, Objective

EVALUATION_KEYS = ("likelihood", "ais_chains", "ais_steps")
"""The settings that have no effect on training."""


class PretrainingSettings:
    """Train a stack of RBMs without labels, each on the mean activity of the one below.

    Units, penalties, samplers, machines and objectives are given by registered name, as a spec, or
    as an object.

    Args:
        hidden_sizes: The number of hidden units, or of filters, in each layer; [500] by default.
            A size of auto is one unit for every five training rows, and at most 50.
        epochs: Passes over the data for each layer. 0 keeps the first weights. With auto, a small
            table's training stops before the model learns its rows by heart.
        visible_units: The units of the data's first block; by default those that suit it.
        hidden_units: The hidden units of every layer; bernoulli by default.
        penalty: A penalty on the hidden activity or the weights, or null for none.
        sampler: How the model's own rows are drawn for each update; cd by default.
        label: A label block on the top layer, which lets it classify. `{}` takes the defaults.
        optimizer: The name of a class in torch.optim.
        lr: The learning rate.
        momentum: The optimiser's momentum (the first beta of Adam); by default its own.
        weight_decay: The optimiser's weight decay, on weights and not on biases.
        optimizer_args: Further arguments of the optimiser.
        schedule: constant, linear or cosine (both down to 0), warm_cosine (which first rises for
            a fifth of the stage), or the name of a class in torch.optim.lr_scheduler. It takes one
            step an epoch; all but a class also one every 1,000 updates of a longer epoch.
        schedule_args: The arguments of such a class.
        max_grad_norm: Clip the gradient to this norm.
        centred: Use the centred gradient, which tends to give a better likelihood. By default it
            is used wherever the likelihood trains a plain matrix of weights, but not with a
            penalty, which it would make slow to act.
        bias_from_data: Start the visible biases at the data's base rates, not at 0.
        init_std: The standard deviation of the first weights. With auto it follows Glorot's rule
            for sigmoids, which keeps rows apart through a deep stack that is trained briefly. By
            default it is 0.05 in the first layer, or 0.01 for counts, and auto above.
        word_dropout: For counts, the share of a document's distinct words left out of each update.
        auto_epochs: With `epochs: auto`, this number is divided by the square root of the number
            of batches in an epoch.
        layers: Overrides by layer number, from 1, such as {2: {epochs: 5, penalty: null}}. Those
            of a DBM's last stage stand under `joint`.
        likelihood: Have `test` and `validate` report the log-likelihood.
        ais_chains: Annealing chains, where the likelihood cannot be computed exactly.
        ais_steps: Temperatures of each annealing chain.
        init_from_clusters: Start each hidden unit as a detector of one cluster of rows, so that
            no two begin with the same theme. `init_std` then adds noise.
        non_negative: Hold the weights at 0 or above, but for a label's.
        offset: For counts, a fixed part of the hidden bias that does not grow with a document's
            length, and so keeps units off in short ones. Otherwise, where the hidden bias starts.
        machine: How the layers are built and joined: dbn, the default, dbm, conv or a plugin's.
        objective: What each layer is trained for; likelihood by default.
    """

    section = "model"

    def __init__(
        self,
        hidden_sizes: list[int | Literal["auto"]] | None = None,
        epochs: Epochs = "auto",
        visible_units: AnyUnits | None = None,
        hidden_units: AnyUnits | None = None,
        penalty: AnyPenalty | None = None,
        sampler: AnySampler | None = None,
        label: AnyLabel | None = None,
        optimizer: str = "SGD",
        lr: float = 0.1,
        momentum: float | None = None,
        weight_decay: float = 0.0,
        optimizer_args: Arguments | None = None,
        schedule: str = "linear",
        schedule_args: Arguments | None = None,
        max_grad_norm: float | None = None,
        *,
        centred: bool | None = None,
        bias_from_data: bool = True,
        init_std: float | Literal["auto"] | None = None,
        word_dropout: float = 0.0,
        auto_epochs: int = 300,
        layers: dict[Any, Any] | None = None,
        likelihood: bool = False,
        ais_chains: int = 100,
        ais_steps: int = 10_000,
        init_from_clusters: bool = False,
        non_negative: bool = False,
        offset: float = 0.0,
        machine: AnyMachine | None = None,
        objective: AnyObjective | None = None,
    ) -> None:
        given = arguments_among(locals(), PretrainingSettings)
        require_positive(ais_steps=ais_steps)
        require_fraction(word_dropout=word_dropout)
        require(ais_chains > 1, f"ais_chains must be 2 or more, not {ais_chains}.")
        filled = {
            "hidden_sizes": [500] if hidden_sizes is None else hidden_sizes,
            "hidden_units": hidden_units or "bernoulli",
            "sampler": sampler or "cd",
            "machine": machine or "dbn",
            "objective": objective or "likelihood",
            "label": label if label is None or isinstance(label, Label) else Label(**label),
        }
        self.config: PlainConfig = with_full_specs(registry.plain(given | filled))
        self.stages: dict[str, Optimisation] = {**layer_stages(self.config)}
        super().__init__()
