"""A fitted model, with all that can be done with it: what `model.ckpt` holds."""

import copy
import io
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from rbmlab import registry
from rbmlab.config.config import Config
from rbmlab.config.optimisation import Optimisation
from rbmlab.config.pretraining import PretrainingConfig
from rbmlab.core.machines.base import Machine
from rbmlab.core.rbm import VISIBLE, Chains, Visible, side_by_side
from rbmlab.core.supervised.network import shape_as_stored
from rbmlab.core.supervised.trend import extrapolate
from rbmlab.data.rows import Rows
from rbmlab.data.schema import Schema
from rbmlab.errors import RbmlabError, require, require_positive
from rbmlab.io.examples import Array, Examples
from rbmlab.io.frames import as_pandas, as_polars, frame_like, normalise_frame, numbered_rows
from rbmlab.limits import require_at_most
from rbmlab.model import anomalies, couplings, dynamics, imputing, likelihood, sampling
from rbmlab.model.architecture import Plan, build_machine, hidden_sizes, sizes_of
from rbmlab.model.cells import VALUE, CellModel
from rbmlab.model.checkpoint import (
    Checkpoint,
    PathLike,
    checked_checkpoint,
    read_checkpoint,
    stamped,
    write_checkpoint,
)
from rbmlab.model.paths import without_folders
from rbmlab.model.verdict import Verdict
from rbmlab.warnings import warn

FLOAT64_BELOW = 20_000_000
"""Rows times parameters up to which float64, three times slower, costs only milliseconds."""


@dataclass(repr=False, eq=False)
class Model:
    """A fitted model, as `rbmlab.fit` returns it and as an estimator holds it in `model_`.

    Its methods take raw rows of the kind that it was trained on, and give them in that form.
    """

    machine: Machine
    """The torch module, with the weights."""
    plan: Plan
    schema: Schema
    config: Config
    history: list[dict[str, float]] = field(default_factory=list)
    """What was logged, one row for each validation."""
    warnings: dict[str, list[str]] = field(default_factory=dict)
    """What was wrong at the end of each stage."""
    origin: dict[str, Any] = field(default_factory=dict)
    """Beyond the config: any subclass of a section, `automatic_precision`, the data's `files`, and
    any `defaults` that were different when its run began. Also the settings that trials have
    `chosen`, and whether it was `imported`."""
    usage: dict[str, Tensor] = field(default_factory=dict)
    """What its encoder remembers of how the training rows use the first layer."""
    verdict: Verdict | None = None
    """None unless its pretraining has ended and been examined."""
    examination: Callable[["Model"], Verdict] | None = None
    """Gives the verdict when it is first needed, so that a fit for features does not wait."""
    cells: CellModel | None = None
    """What fills and scores the cells of a table, in the machine's place."""
    snapshots: list[dict[str, Any]] = field(default_factory=list)
    """Each with its `update`, the machine's `weights` then, and their `figures`."""

    def predict(self, X: Any) -> Array:
        """The likeliest class of each row, or a regressor's targets in their own units."""
        predictions: Array = self._computed(Model.predictions_of, X).numpy()
        if self.schema.targets:
            return predictions[:, 0] if predictions.shape[1] == 1 else predictions
        return np.asarray(self._typed_classes[predictions.argmax(1)])

    def predict_proba(self, X: Any) -> Array:
        """p(class | row), in the order of the sorted classes."""
        require(not self.schema.targets, "A regressor has no classes. Use predict.")
        probabilities: Array = self._computed(Model.predictions_of, X).float().numpy()
        return probabilities.take(np.argsort(self.schema.classes), axis=1)

    @property
    def classes(self) -> Array:
        """The classes, sorted."""
        return np.sort(self._typed_classes)

    @property
    def _typed_classes(self) -> Array:
        """The classes in the model's order. Dates, stored as text, get their type back."""
        if dtype := self.schema.source.label_type:
            return np.asarray(pd.Series(self.schema.classes).astype(dtype))
        return np.array(self.schema.classes)

    def transform(self, X: Any) -> Array:
        """The mean activity of the top pretrained layer, as float32."""
        return self._computed(Model.features_of, X).float().numpy()

    def inverse_transform(self, X: Any) -> Any:
        """The mean row for each row of features, with its likeliest categories."""
        features, size = np.asarray(X, np.float32), self.machine.feature_count
        require(
            features.shape[1:] == (size,) and np.isfinite(features).all(),
            f"The model has {size:,} features, so it takes rows of as many finite numbers, and "
            f"these have the shape {features.shape}.",
        )
        rows = sampling.decoded(self, torch.tensor(features, device=self.machine.device))
        return self._as_trained_on(frame_like(self.schema.encoder.as_given(rows, self.schema), X))

    def sample(
        self,
        count: int | None = None,
        given: Mapping[Any, Any] | None = None,
        *,
        given_rows: Any = None,
        label: Any = None,
        labelled: bool | None = None,
        steps: int | None = None,
        length: int | None = None,
        random_state: Any = None,
    ) -> Any:
        """New rows: a DataFrame if the training rows had names, a list of texts, or a matrix.

        Args:
            count: How many; one by default.
            given: What all are to have in some columns: a value, or for a table a range as a
                tuple, in which None is an open end. An example is {"sex": "F", "age": (30, 40)}.
            given_rows: A frame of such conditions, which gets one sample for each of its rows.
                An empty cell leaves that column free.
            label: Their class, for a model with a label block or fine-tuning.
            labelled: Give a DataFrame that has their classes too. That is the default for a model
                with bins, or if `given` names the label's column.
            steps: Gibbs steps for each row; by default as many as the model's chains need.
            length: The draws in a bag of words; by default as in training.
            random_state: A seed or a NumPy generator.
        """
        rows, labels = sampling.draw(
            self,
            1 if count is None and given_rows is None else count,
            given=given,
            given_rows=None if given_rows is None else _as_conditions(given_rows),
            label=label,
            labelled=labelled,
            steps=steps,
            length=length,
            seed=seed_of(random_state),
        )
        encoder, schema = self.schema.encoder, self.schema
        if labels is None:
            return self._as_trained_on(encoder.samples_as_given(rows, schema))
        rows = encoder.as_given(rows, schema, as_table=True)
        return self._as_trained_on(sampling.as_table(self, rows, labels))

    def impute(
        self,
        X: Any,
        *,
        fill: str = VALUE,
        draw: bool = False,
        steps: int | None = None,
        random_state: Any = 0,
    ) -> Any:
        """A copy of the rows with their missing cells filled.

        The copy has the same shape and, where the fills fit them, the same types. Sparse rows come
        back dense.

        Args:
            X: The rows.
            fill: With "value", a cell gets a value that its column can take. With "mean", a number
                gets its unrounded conditional mean.
            draw: Fill with a draw instead.
            steps: Gibbs steps for each row, in a model without a cell model.
            random_state: A seed or a NumPy generator.
        """
        fill, seed = imputing.fill_of(fill, draw=draw), seed_of(random_state)
        return frame_like(imputing.impute_rows(self, as_pandas(X), steps, fill, seed), X)

    def anomalies(self, X: Any) -> pd.DataFrame:
        """Each row's `free_energy`, `anomaly_score`, `p_value` and `strange_columns`."""
        return frame_like(anomalies.anomalies(self, self.accepted(X)), X)

    def free_energy(self, X: Any) -> Array:
        """The free energy of each row under the first RBM. Lower is likelier.

        Any label is summed out. So are missing cells, by a short AIS, which makes those rows'
        values estimates. An unseen category, or a number beyond what its units can take, costs what
        it does in the anomaly score.
        """
        return anomalies.free_energy(self, self.accepted(X)).numpy()

    def log_likelihood(
        self, X: Any, *, chains: int | None = None, steps: int | None = None
    ) -> Array:
        """log p of each preprocessed row in nats or, for several layers, a lower bound on it.

        log Z is found once for a model. Where it must be estimated, `chains` and `steps` replace
        `model.ais_chains` and `model.ais_steps`. Grey values on binary units are drawn as 0 or 1,
        with a warning. For documents of many lengths, log Z is interpolated between twelve, which
        can take a minute.
        """
        require_positive(steps=steps)
        require_at_most(steps=steps, chains=chains)
        require(chains is None or chains > 1, f"chains must be 2 or more, not {chains}.")
        clipped, settings = anomalies.clip_rows(self, self.accepted(X)), self.config.model
        chains, steps = chains or settings.ais_chains, steps or settings.ais_steps
        values = likelihood.row_likelihoods(self, clipped.rows, chains, steps)
        return (values - clipped.total_cost).numpy()

    def couplings(self) -> Array:
        """J, such that log p(v) is a sum of terms in single columns and of J_ij v_i v_j for i < j.

        For spins or 0s and 1s it is a symmetric matrix, [columns, columns]. For sequences it is
        [sites, sites, letters, letters], in the zero-sum gauge. Hidden units add their effective
        couplings, which leave out whatever they do to three or more columns at once.
        """
        return couplings.couplings(self)

    def dynamics(self) -> pd.DataFrame:
        """A row for each update at which `model.snapshots` kept the weights.

        Its columns are `train/log_likelihood`, `val/log_likelihood`, the chains'
        `autocorrelation_time` in Gibbs steps, and `singular_value_1` and so on, largest first.
        Those are of the weights or, without hidden units, of the couplings.
        """
        return dynamics.dynamics(self)

    def at_update(self, update: int) -> "Model":
        """The model as it was at one of the updates in `dynamics()`."""
        return dynamics.at_update(self, update)

    def to(self, device: torch.device | str) -> Self:
        """Move it to a device, such as "cuda", where it then computes. Results come to the CPU."""
        self.machine.to(device)
        return self

    def save(self, path: PathLike) -> None:
        """Write a checkpoint that is fit to be shared. A model that copies its rows is refused."""
        self.examined().require_no_copies()
        write_checkpoint(path, without_folders(self.checkpoint())[0])

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """The model in a checkpoint or a run folder, on the CPU."""
        return cls.from_checkpoint(read_checkpoint(path))

    def __repr__(self) -> str:
        sizes = "-".join(map(str, sizes_of(self.plan)))
        machine, data = self.config.model.machine["class_path"], self.config.data["class_path"]
        return f"Model({machine} {sizes} on {data})"

    # From raw rows to tensors

    def accepted(self, inputs: Any) -> Any:
        if isinstance(inputs := as_pandas(inputs), pd.DataFrame):
            inputs = normalise_frame(inputs)
        return self.schema.encoder.accepted(inputs, self.schema.source)

    def _as_trained_on(self, rows: Any) -> Any:
        """A table as a Polars frame, if the training rows were one."""
        to_polars = isinstance(rows, pd.DataFrame) and self.schema.source.polars
        return as_polars(rows) if to_polars else rows

    def rows_of(self, inputs: Any) -> Rows:
        """A program's raw rows, preprocessed."""
        return self.encode(self.accepted(inputs))

    def _computed(self, method: Callable[["Model", Rows], Tensor], inputs: Any) -> Tensor:
        rows = self.rows_of(inputs)
        return method(self.precise_for(rows), rows).cpu()

    def precise_for(self, rows: Rows) -> Self:
        """In float64 if so few rows cost little in it."""
        work = len(rows) * sum(parameter.numel() for parameter in self.machine.parameters())
        return self.in_float64() if work < FLOAT64_BELOW else self

    def in_float64(self) -> Self:
        """A copy for results. In float32, a row's last digit depends on its place in the batch."""
        return replace(self, machine=copy.deepcopy(self.machine).double())

    @torch.no_grad()
    def apply(self, function: Callable[[Visible, Tensor], Tensor], rows: Rows) -> Tensor:
        """`function(visible, labels)` over the rows, a chunk at a time, on the model's device."""
        parameter, results = next(self.machine.parameters()), torch.empty(0)
        for numbers, chunk in rows.chunks(copies=self.machine.growth):
            chunk = chunk.to(parameter.device)
            data = {name: block.to(parameter.dtype) for name, block in chunk.dense().items()}
            result = function(self.machine.from_data(data), chunk.labels)
            if not results.numel():
                results = result.new_empty(len(rows), *result.shape[1:])
            results[numbers] = result
        return results

    def features_of(self, rows: Rows) -> Tensor:
        """The top RBM's mean activity. The rows' labels never reach the model."""
        require(self.machine.feature_count, "This model has no hidden units, and so no features.")
        return self.apply(lambda visible, _: self.machine.features(visible), rows)

    def predictions_of(self, rows: Rows) -> Tensor:
        """What the head makes of the outputs, such as p(class | row), by `schema.output_names`."""
        head = self.schema.head
        return self.apply(lambda visible, _: head.predictions(self.outputs(visible)), rows)

    def outputs(self, visible: Visible) -> Tensor:
        """The machine's, with a regressor's trends carried on beyond the training range."""
        if not (targets := self.schema.targets) or targets.trend is None:
            return self.machine.outputs(visible)
        trend = (tensor.to(self.machine.device) for tensor in targets.trend)
        clipped, extrapolation = extrapolate(side_by_side(visible), *trend)
        blocks = clipped.split([block.shape[-1] for block in visible.values()], -1)
        return self.machine.outputs(dict(zip(visible, blocks, strict=True))) + extrapolation

    def results_of(self, rows: Rows) -> Tensor:
        """What `predict` gives: predictions or, from a machine that makes none, features."""
        return self.predictions_of(rows) if self.machine.predicts else self.features_of(rows)

    def encode(self, inputs: Any) -> Rows:
        """Raw rows, preprocessed as the training rows were."""
        return self.schema.encode(Examples(inputs))

    # Checkpoints

    def examined(self) -> Verdict:
        if self.examination is not None:
            self.verdict, self.examination = self.examination(self), None
        return self.verdict or Verdict()

    def require_fit_for(self, job: str) -> None:
        """To fill or to score. A cell model is held to its own held-out rows as it learns."""
        if not self.cells:
            self.examined().require_fit_for(job, self.schema.encoder.generative_recipe)

    @property
    def chains(self) -> list[Chains | None]:
        return [rbm.chains for rbm in self.machine.rbms_with_chains]

    def source_files(self) -> list[Path]:
        """The files that it was trained on, in this run or in one that it started from."""
        files = [*self.origin.get("files", ()), *self.origin.get("earlier_files", ())]
        return [Path(file) for file in files]

    def settings_of(self, stage: str) -> Optimisation:
        """Those of its config, with what trials have chosen for any that are still auto."""
        settings, chosen = self.config.stages[stage], self.origin.get("chosen")
        if chosen and isinstance(settings, PretrainingConfig) and settings.trials:
            return settings.with_choices(chosen)
        return settings

    def comparable(self, new: Config) -> Config:
        """Its config, with `hidden_sizes` as in `new` if they give the same sizes."""
        if hidden_sizes(self.config.model, self.schema) != hidden_sizes(new.model, self.schema):
            return self.config
        section = replace(self.config.model, hidden_sizes=new.model.hidden_sizes)
        return replace(self.config, model=section)

    def checkpoint(self) -> Checkpoint:
        self.examined()
        content = {
            "config": self.config.plain(),
            "plan": {"layers": self.plan},
            "schema": self.schema.state(),
            "state_dict": {key: value.cpu() for key, value in self.machine.state_dict().items()},
            "chains": self.chains,
            "history": self.history,
            "warnings": self.warnings,
            "origin": self.origin,
            "usage": self.usage,
            "verdict": self.verdict and vars(self.verdict),
            "cells": self.cells and self.cells.state(),
            "snapshots": self.snapshots,
        }
        return stamped(content)

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint, *, resuming: bool = False) -> Self:
        try:
            config, plan = Config.parse(checkpoint["config"]), checkpoint["plan"]["layers"]
            schema, state = Schema.from_state(checkpoint["schema"]), checkpoint["state_dict"]
            machine = build_machine(config.model, plan, schema)
            if any(key.startswith("network.") for key in state):
                machine.network = machine.new_network(schema.head.size)
                shape_as_stored(machine.network, state)
            machine.load_state_dict(state)
            for rbm, chains in zip(machine.rbms_with_chains, checkpoint["chains"], strict=False):
                rbm.chains = chains
            _require_sound(machine, schema)
            verdict = checkpoint["verdict"] and Verdict(**checkpoint["verdict"])
            cells = checkpoint.get("cells")
            cells = cells and resolve_name(schema.encoder.cell_model or "").from_state(cells)
            records = {key: checkpoint[key] for key in ("history", "warnings", "origin", "usage")}
            records["snapshots"] = checkpoint.get("snapshots", [])
        except (KeyError, TypeError, RuntimeError) as error:
            reason = " ".join(str(error).split())
            raise RbmlabError(f"The checkpoint is damaged: {reason}") from error
        *earlier, last = config.stages
        stage, updates = map(checkpoint.get("progress", {}).get, ("stage", "updates"))
        is_untrained = stage == last and not updates and config.stages[last].epochs
        if (stage in earlier or is_untrained) and not resuming:
            warn(
                f"This checkpoint was saved during {stage}, before {last} was trained, so it is "
                "not the finished model. Resume it to finish that."
            )
        return cls(machine, plan, schema, config, verdict=verdict, cells=cells, **records)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds its checkpoint, which every later release opens."""
        checkpoint, content = self.checkpoint(), io.BytesIO()
        torch.save(checkpoint, content)
        return unpickled, (content.getvalue(), registry.unpackaged(checkpoint["packages"]))

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return type(self)(**copy.deepcopy(vars(self), memo))


def _as_conditions(rows: Any) -> pd.DataFrame:
    rows = as_pandas(rows)
    require(isinstance(rows, pd.DataFrame), "given_rows takes a pandas or polars frame.")
    return numbered_rows(rows.reset_index(drop=True))


def unpickled(content: bytes, classes: dict[tuple[str, str], type]) -> Model:
    """Stored pickles name this function. `classes` are those from `rbmlab.register`."""
    for (group, name), cls in classes.items():
        if name not in registry.names(group):
            registry.register(name, cls)
    checkpoint = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
    return Model.from_checkpoint(checked_checkpoint(checkpoint, "This pickle"))


def _require_sound(machine: Machine, schema: Schema) -> None:
    """Refuse what would predict from NaN, or make the kernels read beyond their arrays."""
    tensors = [*machine.state_dict().values(), *schema.encoder.fills().values()]
    for rbm in machine.rbms_with_chains:
        tensors += (rbm.chains or {}).values()
    if schema.targets:
        tensors += [schema.targets.shift, schema.targets.scale]
    require(
        all(tensor.isfinite().all() for tensor in tensors),
        "The checkpoint is damaged: some of its numbers are NaN or infinite.",
    )
    for rbm in machine.rbms_with_chains:
        chains = rbm.chains or {}
        side, size = (
            (VISIBLE, rbm.visible_size) if VISIBLE in chains else ("hidden", rbm.hidden_size)
        )
        require(
            not chains or chains[side].shape[-1] == size,
            f"The checkpoint is damaged: its chains are not of its {side} units.",
        )


def seed_of(random_state: Any) -> int:
    if isinstance(random_state, int | np.integer):
        return int(random_state)
    # Fresh entropy for None, so that NumPy's global generator is left as it was.
    return int.from_bytes((random_state or np.random.default_rng()).bytes(3))
