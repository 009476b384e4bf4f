"""Greedy layer-wise pretraining."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal

import torch
from torch import Tensor, nn

from rbmlab import registry
from rbmlab.config import Config
from rbmlab.core.component import arguments_among
from rbmlab.core.dbn import BELOW
from rbmlab.core.draws import kept, seeded
from rbmlab.core.generation import poorly_mixed
from rbmlab.core.gradients import Batch, Learner
from rbmlab.core.labels import Label
from rbmlab.core.penalties import Penalty
from rbmlab.core.samplers import Chains, Sampler
from rbmlab.core.units import Units
from rbmlab.data.module import DataModule
from rbmlab.data.rows import Rows
from rbmlab.errors import require, require_fraction, require_positive
from rbmlab.training.batches import chain_rows
from rbmlab.training.checkpoint import Checkpoint
from rbmlab.training.figures import EnergyMonitor, Figures, class_figures, layer_figures
from rbmlab.training.health import mixing_problem
from rbmlab.training.layers import Layer, layers_of, with_full_specs
from rbmlab.training.optimisation import Arguments, Epochs
from rbmlab.training.preparation import initialise, layer_rows, make_learner, new_model
from rbmlab.training.progress import Progress
from rbmlab.training.stage import MONITORED_ROWS, Stage

# The parser reads these hints at run time, and must see the classes alone to offer their flags.
if TYPE_CHECKING:
    Named = str | Mapping[str, Any]
    AnyLabel = Label | Mapping[str, Any]
    AnyUnits = Units | Named
    AnyPenalty = Penalty | Named
    AnySampler = Sampler | Named
else:
    AnyUnits, AnyPenalty, AnySampler, AnyLabel = Units, Penalty, Sampler, Label

MIXING_STEPS = 100


class Pretraining(Stage):
    """Train a stack of RBMs, each on the mean activity of the one below.

    Units, penalties and samplers are given by registered name, as a spec, or as an object.

    Args:
        hidden_sizes: The number of hidden units in each layer; [500] by default.
        epochs: Passes over the data for each layer, or auto. 0 keeps the first weights.
        visible_units: The units of the data's first block; by default those that suit it.
        hidden_units: The hidden units of every layer; bernoulli by default.
        penalty: A penalty on the hidden activity or the weights, or null for none.
        sampler: Where the negative phase comes from; cd by default.
        label: A label block on the top layer, which lets it classify. `{}` takes the defaults.
        optimizer: The name of a class in torch.optim.
        lr: The learning rate.
        momentum: The optimiser's momentum (the first beta of Adam); by default its own.
        weight_decay: The optimiser's weight decay, on weights and not on biases.
        optimizer_args: Further arguments of the optimiser.
        schedule: constant, linear or cosine (both down to 0), or the name of a class in
            torch.optim.lr_scheduler. It takes one step an epoch.
        schedule_args: The arguments of such a class.
        max_grad_norm: Clip the gradient to this norm.
        autoencoder: Train the layers to reconstruct their input, as a baseline; no sampler is used.
        centred: Use the centred gradient, which tends to give a better likelihood.
        bias_from_data: Start the visible biases at the data's base rates, not at 0.
        init_std: The standard deviation of the first weights. With auto it follows Glorot's rule
            for sigmoids, which keeps rows apart through a deep stack that is trained briefly.
        word_dropout: For counts, the share of a document's distinct words left out of each update.
        auto_epochs: With `epochs: auto`, this number is divided by the square root of the number
            of batches in an epoch.
        layers: Overrides by layer number, from 1, such as {2: {epochs: 5, penalty: null}}.
        likelihood: Have `test` and `validate` report the log-likelihood.
        ais_chains: Annealing chains, where the likelihood cannot be computed exactly.
        ais_steps: Temperatures of each annealing chain.
    """

    loss_name = "reconstruction_error"
    section = "model"

    def __init__(
        self,
        hidden_sizes: list[int] | None = None,
        epochs: Epochs = 20,
        visible_units: AnyUnits | None = None,
        hidden_units: AnyUnits | None = None,
        penalty: AnyPenalty | None = None,
        sampler: AnySampler | None = None,
        label: AnyLabel | None = None,
        optimizer: str = "SGD",
        lr: float = 0.05,
        momentum: float | None = None,
        weight_decay: float = 0.0,
        optimizer_args: Arguments | None = None,
        schedule: str = "constant",
        schedule_args: Arguments | None = None,
        max_grad_norm: float | None = None,
        autoencoder: bool = False,
        centred: bool = False,
        bias_from_data: bool = False,
        init_std: float | Literal["auto"] = 0.01,
        word_dropout: float = 0.0,
        auto_epochs: int = 300,
        layers: dict[Any, Any] | None = None,
        likelihood: bool = False,
        ais_chains: int = 100,
        ais_steps: int = 10_000,
    ) -> None:
        given = arguments_among(locals(), Pretraining)
        super().__init__()
        require_positive(ais_steps=ais_steps)
        require_fraction(word_dropout=word_dropout)
        require(ais_chains > 1, f"ais_chains must be 2 or more, not {ais_chains}.")
        filled = {
            "hidden_sizes": [500] if hidden_sizes is None else hidden_sizes,
            "hidden_units": hidden_units or "bernoulli",
            "sampler": sampler or "cd",
            "label": label if label is None or isinstance(label, Label) else Label(**label),
        }
        self.config: Config = with_full_specs(registry.plain(given | filled))
        self.layers = layers_of(self.config)
        self.stages = [f"layer{number + 1}" for number in range(len(self.layers))]
        self.one_layer_a_fit = False

    @property
    def layer(self) -> int:
        """The index of the layer in training."""
        return self.stages.index(self.progress.stage)

    @property
    def settings(self) -> Layer:
        return self.layers[self.layer]

    @property
    def row_count(self) -> int:
        return len(self.data.pretrain)

    def setup(self, stage: str) -> None:
        if not hasattr(self, "model"):
            data: DataModule = self.trainer.datamodule  # type: ignore[attr-defined]
            self.attach(new_model(self.config, data), data, Progress(self.stages[0]))

    def begin(self) -> list[nn.Parameter]:
        self.rows = self.prepare_layer()
        self.learner: Learner = make_learner(self.dbn.layers[self.layer], self.settings)
        self.learner.dtype, self.learner.ranks = self.products_dtype, self.ranks
        if (penalty := self.learner.penalty) is not None:
            penalty.to(self.device).load_state_dict(self.progress.own or penalty.state_dict())
        splits = {"train": self.data.pretrain, "val": self.data.val}
        self.monitored = {
            k: v.spread(MONITORED_ROWS).to(self.device) for k, v in splits.items() if v
        }
        self.energies = {
            k: EnergyMonitor(self.model, self.layer, v) for k, v in self.monitored.items()
        }
        return [p for p in self.learner.rbm.parameters() if p.requires_grad]

    @torch.no_grad()
    def prepare_layer(self) -> Rows:
        """The layer's rows on the device. Before its first update this also sets its weights."""
        layer = self.layer
        rows = layer_rows(self.model, layer, self.data.pretrain).to(self.device)
        if self.progress.updates == 0:
            generator = seeded(self.data.seed, self.progress.stage, "weights")
            initialise(self.dbn, layer, rows, self.settings, generator)
        return rows

    def skip(self) -> None:
        if self.progress.updates == 0:
            self.prepare_layer()

    def _batch(self, rows: Rows, size: int, generator: torch.Generator) -> Batch:
        visible = rows.dense()
        if BELOW not in visible:
            visible = self.model.dbn.from_data(self.model.schema.drawn(visible, generator))
            for name, block in self.learner.rbm.blocks.items():
                if block.has_draws and (rate := self.config["word_dropout"]):
                    visible[name] = visible[name] * kept(visible[name], rate, generator)
        return Batch(visible, size, rows.labels)

    def _some_rows(self, count: int) -> Tensor:
        return chain_rows(len(self.rows), self.data.seed, count)

    def first_chains(self) -> Chains:
        count = self.learner.sampler.chain_count or self.data.batch_size
        rows = self.rows.take(self.ranks.share(self._some_rows(count)))
        return self.learner.start(self._batch(rows, count, self.generator), self.generator)

    def gradients(self, batch: Rows, size: int) -> dict[nn.Parameter, Tensor]:
        gradients, self.chains = self.learner.gradients(
            self._batch(batch, size, self.generator), self.chains, self.generator
        )
        return gradients

    def measure(self) -> Figures:
        figures: Figures = {}
        for split, rows in self.monitored.items():
            own = layer_figures(self.model, self.layer, rows) | self.energies[split].figures()
            if self.learner.label is not None:
                own |= class_figures(self.model, rows)
            figures |= {f"{split}/{name}": value for name, value in own.items()}
        if "val" in self.monitored:
            figures["free_energy_gap"] = figures["val/free_energy"] - figures["train/free_energy"]
        return figures | self.learner.sampler.statistics(self.chains)

    def problems(self) -> dict[str, str]:
        problems = super().problems()
        # A document's length keeps its chain correlated with its past, however well it mixes.
        if self.chains and self.learner.generative and not self.learner.rbm.has_draws:
            # Its own generator and a copy of the chains, so that looking changes no result.
            learner, generator = self.learner, seeded("mixing", device=self.device)
            rows = self.rows.take(self._some_rows(self.data.batch_size))
            data = learner.positive(self._batch(rows, len(rows), generator), generator)[0]
            chains = {name: value.clone() for name, value in self.chains.items()}
            first, chains = last, _ = learner.sampler.draw(learner.rbm, data, chains, generator)
            for _ in range(MIXING_STEPS):
                last, chains = learner.sampler.draw(learner.rbm, data, chains, generator)
            if evidence := poorly_mixed(learner.rbm, first, last):
                problems["mixing"] = mixing_problem(evidence)
        return problems

    def finish(self) -> None:
        while not self.one_layer_a_fit and self.layer + 1 < len(self.layers):
            self.progress = self.progress.then(self.stages[self.layer + 1])
            self.trainer.optimizers = [self.configure_optimizers()]
            if self.epochs:
                return
        super().finish()

    def snapshot(self) -> Checkpoint:
        if self.learner.penalty is not None:
            self.progress.own = dict(self.learner.penalty.state_dict())
        return super().snapshot()
