"""The section `model` of a config."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Self, TypeAlias

from rbmlab import Label, Sampler, registry
from rbmlab.config.changes import Until, setting
from rbmlab.config.merging import GROUP_OF_KEY, PlainConfig, merge
from rbmlab.config.optimisation import Arguments, Epochs, Optimisation
from rbmlab.core.machines.base import Machine, StageSpec
from rbmlab.core.objectives.losses import Objective
from rbmlab.core.penalties.base import Penalty
from rbmlab.core.units import Units
from rbmlab.errors import (
    RbmlabError,
    require,
    require_choice,
    require_fraction,
    require_non_negative,
    require_positive,
)
from rbmlab.limits import require_at_most

if TYPE_CHECKING:
    AnyUnits: TypeAlias = Any
    AnyPenalty: TypeAlias = Any
    AnySampler: TypeAlias = Any
    AnyMachine: TypeAlias = Any
    AnyObjective: TypeAlias = Any
    AnyLabel: TypeAlias = Any
else:  # LightningCLI offers a class's flags only if it sees that class in the hint
    AnyUnits, AnyPenalty, AnySampler, AnyMachine, AnyObjective = (
        base | registry.NAME_TYPES[base.registry_group] | None
        for base in (Units, Penalty, Sampler, Machine, Objective)
    )
    AnyLabel = Label | None

USUAL_CLASSES = {
    "hidden_units": "bernoulli",
    "sampler": "cd",
    "machine": "dbn",
    "objective": "likelihood",
}
_OF_THE_WHOLE = (
    *("hidden_sizes", "visible_units", "label", "word_dropout", "machine", "layers"),
    *("likelihood", "ais_chains", "ais_steps", "cell_updates"),
    *("trials", "monitor_steps", "snapshots", "start_from"),
)
"""The settings that `layers` cannot override."""


@dataclass(frozen=True)
class PretrainingConfig(Optimisation):
    """Train a stack of RBMs without labels, each on the mean activity of the one below.

    Units, penalties, samplers, machines and objectives are given by registered name, as a spec, or
    as an object.

    Args:
        hidden_sizes: The number of hidden units, or of filters, in each layer; [500] by default.
            A pairwise machine also takes [].
            A size of auto is from 128 to 512, by the numbers of inputs and of classes. For texts it
            is one unit for every five training documents, and at most 50.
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
        likelihood: Have `test` and `validate` report the log-likelihood. With cautious, that is the
            lower of AIS and reverse AIS, and the latter gets as many rows as it needs.
        ais_chains: Annealing chains, where the likelihood cannot be computed exactly.
        ais_steps: Temperatures of each annealing chain.
        init_from_clusters: Start each hidden unit as a detector of one cluster of rows, so that
            no two begin with the same theme. `init_std` then adds noise.
        non_negative: Hold the weights at 0 or above, but for a label's.
        offset: For counts, a fixed part of the hidden bias that does not grow with a document's
            length, and so keeps units off in short ones. Otherwise, where the hidden bias starts.
        machine: How the layers are built and joined: dbn, the default, dbm, conv, pairwise
            or a plugin's.
        objective: What each layer is trained for; likelihood, the default, plm,
            autoencoder or a plugin's.
        cell_updates: The most updates of a table's cell model, which fills gaps and scores rows.
            By default there are 700 with bins, and without them the machine does those jobs.
        trials: Before the run, make up to this many short fits, and choose by their held-out
            likelihood whichever of `hidden_sizes`, the penalty's arguments and `epochs` are auto.
        monitor_steps: Log `val/log_likelihood` at each validation, by AIS with this many
            temperatures where it cannot be computed exactly.
        snapshots: Keep the weights at this many updates, spaced evenly on a logarithmic scale, each
            with its likelihood and its chains' autocorrelation time.
        start_from: A checkpoint whose layers are trained further, in the place of new ones.
    """

    section = "model"

    hidden_sizes: list[int | Literal["auto"]] | None = setting(None, Until.WEIGHTS)
    epochs: Epochs = setting("auto", Until.STAGE_END)
    visible_units: AnyUnits = setting(None, Until.WEIGHTS)
    hidden_units: AnyUnits = setting(None, Until.WEIGHTS)
    penalty: AnyPenalty = setting(None, Until.STAGE_START, but="strength")
    sampler: AnySampler = None
    label: AnyLabel = setting(None, Until.WEIGHTS)
    optimizer: str = "SGD"
    lr: float = setting(0.1, Until.STAGE_END)
    momentum: float | None = None
    weight_decay: float = 0.0
    optimizer_args: Arguments | None = None
    schedule: str = setting("linear", Until.STAGE_END)
    schedule_args: Arguments | None = setting(None, Until.STAGE_END)
    max_grad_norm: float | None = setting(None, Until.STAGE_END)
    _: KW_ONLY
    centred: bool | None = setting(None, Until.STAGE_END)
    bias_from_data: bool = True
    init_std: float | Literal["auto"] | None = None
    word_dropout: float = setting(0.0, Until.RUN_START)
    auto_epochs: int = setting(300, Until.STAGE_END)
    layers: dict[Any, Any] | None = None
    likelihood: bool | Literal["cautious"] = setting(False, Until.ALWAYS)
    ais_chains: int = setting(100, Until.ALWAYS)
    ais_steps: int = setting(10_000, Until.ALWAYS)
    init_from_clusters: bool = False
    non_negative: bool = False
    offset: float = setting(0.0, Until.WEIGHTS)
    machine: AnyMachine = setting(None, Until.WEIGHTS)
    objective: AnyObjective = None
    cell_updates: int | None = setting(None, Until.STAGE_END)
    trials: int = setting(0, Until.RUN_START)
    monitor_steps: int | None = setting(None, Until.STAGE_END)
    snapshots: int = 0
    start_from: str | None = setting(None, Until.RUN_START)

    def __post_init__(self) -> None:
        given = self.arguments | {k: getattr(self, k) or v for k, v in USUAL_CLASSES.items()}
        if self.hidden_sizes is None:
            given["hidden_sizes"] = [500]
        if self.label is not None and not isinstance(self.label, Label):
            given["label"] = Label(**self.label)
        self._settle(**registry.with_full_specs(registry.plain(given)))
        super().__post_init__()
        sizes = self.hidden_sizes
        require(
            isinstance(sizes, list)
            and all(size == "auto" or (isinstance(size, int) and size > 0) for size in sizes),
            f"hidden_sizes must list sizes above 0, such as [500, 500], not {sizes}.",
        )
        require(
            sizes or self.declared,
            "hidden_sizes must list one or more sizes, unless model.machine is pairwise.",
        )
        for key in ("centred", "bias_from_data", "init_from_clusters", "non_negative"):
            require(not isinstance(getattr(self, key), str), f"{key} must be a boolean, not text.")
        require_non_negative(init_std=None if self.init_std == "auto" else self.init_std)
        require(abs(self.offset) <= 100, f"offset must lie in -100..100, not {self.offset}.")
        require_fraction(word_dropout=self.word_dropout)
        require_positive(ais_steps=self.ais_steps, cell_updates=self.cell_updates)
        require_at_most(ais_steps=self.ais_steps, ais_chains=self.ais_chains)
        require_choice("likelihood", self.likelihood, [False, True, "cautious"])
        require_non_negative(trials=self.trials, snapshots=self.snapshots)
        require_positive(monitor_steps=self.monitor_steps)
        require_at_most(monitor_steps=self.monitor_steps, snapshots=self.snapshots)
        for key in ("trials", "monitor_steps", "snapshots"):
            require(
                len(self.declared) == 1 or not getattr(self, key),
                f"model.{key} needs a machine that is trained in one stage, such as one RBM.",
            )
        require(self.ais_chains > 1, f"ais_chains must be 2 or more, not {self.ais_chains}.")

    @property
    def open_choices(self) -> list[str]:
        """Whichever are auto of the penalty's arguments, `size` and `epochs`."""
        arguments = self.penalty["init_args"] if self.penalty else {}
        values = arguments | {"size": [None, *(self.hidden_sizes or ())][-1], "epochs": self.epochs}
        return [name for name, value in values.items() if value == "auto"]

    def with_choices(self, choices: Mapping[str, Any]) -> Self:
        """With those values for its `open_choices`."""
        chosen = {name: choices[name] for name in self.open_choices if name in choices}
        changes: PlainConfig = {"hidden_sizes": [chosen.pop("size")]} if "size" in chosen else {}
        changes |= {"epochs": chosen.pop("epochs")} if "epochs" in chosen else {}
        changes |= {"penalty": {"init_args": chosen}} if chosen else {}
        return type(self)(**merge(self.arguments, changes))

    @cached_property
    def declared(self) -> dict[str, StageSpec]:
        """The stages as the machine declares them, in the order of training."""
        machine: Machine = registry.create("machines", self.machine)
        return {stage.name: stage for stage in machine.stages(self.arguments)}

    @cached_property
    def stages(self) -> dict[str, "PretrainingConfig"]:
        """Each stage's settings: the section's, then the stage's defaults, then its `layers`."""
        overrides = {str(key): values for key, values in (self.layers or {}).items()}
        keys = {name: name.removeprefix("layer") for name in self.declared}
        for key, values in overrides.items():
            require(
                key in keys.values(),
                f"Unknown layer in `layers`: {key!r}. Known: {', '.join(keys.values())}. To drop "
                "what a recipe says of single layers, set model.layers to null.",
            )
            require(
                isinstance(values, dict), f"layers.{key} must hold settings, such as epochs: 5."
            )
        return {
            name: self._of_stage(stage, overrides.get(keys[name], {}))
            for name, stage in self.declared.items()
        }

    def _of_stage(self, stage: StageSpec, overrides: PlainConfig) -> Self:
        title = f"layer {stage.layer + 1}" if stage.is_greedy else f"the stage {stage.name}"
        known = stage.keys or [key for key in self.arguments if key not in _OF_THE_WHOLE]
        for key in merge({}, overrides):
            require_choice(f"setting of {title}:", key, known)
        settings = merge(self.arguments | {"layers": None} | dict(stage.defaults), overrides)
        for key, value in settings.items():
            require(
                not (key in GROUP_OF_KEY and isinstance(value, dict)) or value["class_path"],
                f"In model.layers, {title} has arguments for a {key}, but model.{key} is null. "
                f"Name its {key} too, or set that to null.",
            )
        try:
            return type(self)(**settings)
        except (TypeError, AttributeError) as error:
            raise RbmlabError(f"A setting of {title} has the wrong type: {error}") from error
