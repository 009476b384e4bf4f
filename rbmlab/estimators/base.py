"""What the estimators share: settings, input checks, and the fitted model."""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import reduce, wraps
from typing import TYPE_CHECKING, Any, ClassVar, Concatenate, ParamSpec, Self, TypeVar, cast

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.metrics import accuracy_score
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from rbmlab import registry
from rbmlab.config.config import Config, checking_settings
from rbmlab.config.merging import PlainConfig, as_spec, merge
from rbmlab.config.recipes import recipes
from rbmlab.core.labels import UNLABELLED
from rbmlab.core.machines.base import Machine
from rbmlab.data.rows import Rows
from rbmlab.errors import require, require_choice, some
from rbmlab.estimators.export import classifier_module
from rbmlab.estimators.settings import (
    Settings,
    Stored,
    for_pickling,
    named_config,
    split_config,
    stored_config,
)
from rbmlab.io.cells import without
from rbmlab.io.examples import Array, Examples, SourceFacts
from rbmlab.io.frames import as_pandas, frame_like, is_polars, normalise_frame
from rbmlab.model.checkpoint import PathLike
from rbmlab.model.model import Model, seed_of
from rbmlab.training.stopping import MOST_REVIEWED_ROWS
from rbmlab.warnings import warn

if TYPE_CHECKING:
    from rbmlab.training.progress import Progress

P = ParamSpec("P")
R = TypeVar("R")

BATCH_SIZE = 100
"""The data modules' default. Reading it from them would import Lightning."""


def on_rows(verb: Callable[Concatenate[Model, Any, P], R]) -> Callable[Concatenate[Any, Any, P], R]:
    """A method of `Model` as an estimator's, behind scikit-learn's checks of the rows."""

    @wraps(verb)
    def method(self: Any, X: Any, *args: P.args, **kwargs: P.kwargs) -> Any:
        return frame_like(verb(self._model, self._checked(X, reset=False), *args, **kwargs), X)

    return cast("Callable[Concatenate[Any, Any, P], R]", method)


class Trained(BaseEstimator):  # type: ignore[misc]
    """Turns its arguments into a config, trains with it, and keeps the result in `model_`."""

    model_: Model
    """The fitted `rbmlab.Model`."""
    config: Settings
    random_state: Any
    verbose: int
    _keys: ClassVar[dict[str, str]]
    """The config key that each argument sets."""
    _auto_bins: ClassVar[int | None] = None
    """What a recipe's `bins: auto` stands for. Features and predictions are better without."""

    def _recipe(self) -> PlainConfig:
        """The settings for which there is no argument, or whose argument is None."""
        raise NotImplementedError

    def _is_given(self, argument: str, *, has_recipe: bool) -> bool:
        return getattr(self, argument) is not None

    def _settings(self, inputs: Any = None) -> PlainConfig:
        """Its recipe or those that `config` names, the arguments, then `config`'s settings."""
        arguments = registry.plain({name: getattr(self, name) for name in self._keys})
        defaults = self._recipe()
        if isinstance(self.config, Stored):
            base, overrides = self.config.for_inputs(inputs), PlainConfig()
            loaded = self.config.arguments
            given = [name for name in arguments if arguments[name] != loaded.get(name)]
        else:
            names, mappings = split_config(self.config)
            base = reduce(merge, map(named_config, names), PlainConfig())
            overrides = reduce(merge, mappings, PlainConfig())
            given = [name for name in arguments if self._is_given(name, has_recipe=bool(names))]
            if names:  # they replace the estimator's recipe, except for its data module
                data = as_spec(defaults["data"])
                data["init_args"].pop("validation", None)
                defaults = merge({"data": data, "model": {}}, {"data.batch_size": BATCH_SIZE})
        if (size := arguments.get("n_components")) is not None:
            arguments["n_components"] = [] if size == 0 else [size]
        from_arguments = {self._keys[name]: arguments[name] for name in given}
        config = reduce(merge, [defaults, base, from_arguments, overrides], PlainConfig())
        for section in config:
            require_choice("section of config:", section, ["data", "model", "finetune", "trainer"])
        data = config["data"]["init_args"]
        if data.get("bins") == "auto" and not isinstance(self.config, Stored):
            data["bins"] = self._auto_bins
        return config

    def _train(
        self, config: PlainConfig, examples: Examples, start_from: Model | None = None
    ) -> "Progress":
        """Fit `model_`, and return where its training ended."""
        # Lightning is imported only now, so that a loaded model does not wait for it.
        from rbmlab.run.fit import Run

        spec = config["data"]
        unused = [f"data.{key}" for key in ("path", "test_fraction") if spec["init_args"].get(key)]
        if unused and not any(name in recipes() for name in split_config(self.config)[0]):
            warn(f"An estimator trains on all the rows given to fit, and ignores {some(unused)}.")
        with checking_settings():
            arguments = spec["init_args"] | {"path": examples, "test_fraction": 0}
            if not _uses_validation(config, len(examples)):
                arguments.setdefault("validation", 0)
            data = registry.get("datamodules", spec["class_path"])(**arguments)
        trainer = {"enable_progress_bar": bool(self.verbose)} | config.get("trainer", {})
        config = config | {
            "data": data.spec(),
            "finetune": config.get("finetune") or None,
            "trainer": trainer,
            "seed_everything": seed_of(self.random_state),
        }
        run = Run(Config.parse(config), data, start_from)
        self.model_ = run.fit()
        if self.__dict__.pop("_was_polars", False):
            self.model_.schema.source = replace(self.model_.schema.source, polars=True)
        return run.progress

    def _checked(self, inputs: Any, *, reset: bool) -> Any:
        """A DataFrame as it is, for its columns are matched by name; all else as a matrix."""
        if reset and is_polars(inputs):
            self._was_polars = True
        inputs = as_pandas(inputs)
        if isinstance(inputs, pd.DataFrame) and reset:
            return validate_data(self, inputs, skip_check_array=True)
        if not reset:
            schema = self.model_.schema
            by_name = isinstance(inputs, pd.DataFrame) and schema.source.columns
            if by_name or schema.encoder.known:
                return inputs
        if getattr(inputs, "ndim", 2) > 2:  # images
            if reset:
                self.n_features_in_ = inputs[:1].size
            return inputs
        return validate_data(
            self, inputs, reset=reset, accept_sparse="csr", ensure_all_finite="allow-nan"
        )

    @property
    def _model(self) -> Model:
        check_is_fitted(self, "model_")
        return self.model_

    def save(self, path: PathLike) -> None:
        """Write a checkpoint that `rbmlab.load` and the command line open."""
        self._model.save(path)

    def __getstate__(self) -> dict[str, Any]:
        """Its model pickles as a checkpoint, and a built-in penalty as its name."""
        return {name: for_pickling(value) for name, value in super().__getstate__().items()}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags


class Estimator(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Trained):  # type: ignore[misc]
    """One whose machine gives features, samples, fills and scores."""

    def _rows(self, inputs: Any) -> Rows:
        return self._model.rows_of(self._checked(inputs, reset=False))

    def preprocess(self, X: Any) -> Array:
        """The rows as `machine_` and `to_torch(raw=False)` take them: scaled or one-hot."""
        return np.hstack([block.numpy() for block in self._rows(X).dense().values()])

    transform = on_rows(Model.transform)

    @property
    def machine_(self) -> Machine:
        """The torch module, a `Machine`, with the weights, energies and Gibbs steps of its RBMs."""
        return self._model.machine

    @wraps(Model.sample)
    def sample(self, *args: Any, **kwargs: Any) -> Any:
        return self._model.sample(*args, **kwargs)

    @wraps(Model.inverse_transform)
    def inverse_transform(self, X: Any) -> Any:
        return self._model.inverse_transform(X)

    @wraps(Model.impute)
    def impute(self, X: Any, **kwargs: Any) -> Any:
        model = self._model
        self._checked(X, reset=False)  # the result keeps the types of `X` itself
        return model.impute(X, **kwargs)

    @wraps(Model.couplings)
    def couplings(self) -> Array:
        return self._model.couplings()

    free_energy = on_rows(Model.free_energy)
    log_likelihood = on_rows(Model.log_likelihood)
    anomalies = on_rows(Model.anomalies)

    @property
    def _n_features_out(self) -> int:
        return self.model_.machine.feature_count

    @classmethod
    def holding(cls, model: Model) -> Self:
        """A fitted estimator around a trained model. A clone trains with the same settings."""
        config = stored_config(model)
        config.arguments = cls._arguments_in(config, model)
        arguments = copy.deepcopy(config.arguments)
        estimator = cls(**arguments, config=config, random_state=model.config.seed)
        estimator.model_ = model
        names = model.schema.feature_names
        if names is not None:
            estimator.feature_names_in_ = np.array(names, dtype=object)
        estimator.n_features_in_ = len(names or ()) or model.schema.width
        return estimator

    @classmethod
    def _arguments_in(cls, config: PlainConfig, model: Model) -> dict[str, Any]:
        """The value of each argument, read from its key in the config."""
        arguments = {}
        for name, key in cls._keys.items():
            value: Any = config
            for part in key.split("."):
                value = value.get(part) if value else None
            arguments[name] = [0, *value][-1] if name == "n_components" else value
        return arguments

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags


class Classifying(Estimator):
    """Predictions from a model that has a fine-tuned network or a label block."""

    @property
    def classes_(self) -> Array:
        """The classes, sorted."""
        return self.model_.classes

    predict_proba = on_rows(Model.predict_proba)
    predict = on_rows(Model.predict)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy of `predict`, with labels matched to classes as in `rbmlab test`."""
        likeliest, schema = self.predict_proba(X).argmax(1), self.model_.schema
        predicted = np.argsort(schema.classes)[likeliest]  # as numbered by the model
        labels = Examples(predicted, y if np.ndim(y) == 1 else column_or_1d(y)).labels
        true = schema.class_numbers(without(labels, schema.source.missing), len(predicted))
        known = true != UNLABELLED
        weights = None if sample_weight is None else np.asarray(sample_weight)[known]
        return float(accuracy_score(true[known], predicted[known], sample_weight=weights))

    def to_torch(self, *, raw: bool = True) -> Any:
        """A copy as a `torch.nn.Module`, from float32 rows to the logits of `classes_`.

        With `raw`, its rows have the training table's columns in their order, without the label.
        The columns that the model does not use may be there or not, and NaN is a missing cell. With
        text, dates or categories, set `raw=False` and give it what `preprocess` returns.
        `torch.export.export` accepts the module.
        """
        return classifier_module(self._model, raw)


def _uses_validation(config: PlainConfig, rows: int) -> bool:
    """Whether anything decides by validation rows: the epoch to keep, a callback or a schedule."""
    model, finetune = config["model"], config.get("finetune") or {}
    if finetune:
        picks_epoch = finetune.get("keep") != "last"
    else:
        picks_epoch = model.get("epochs", "auto") == "auto" and 0.9 * rows <= MOST_REVIEWED_ROWS
    trainers = [section.get("trainer") or {} for section in (config, finetune)]
    return (
        picks_epoch
        or bool(model.get("trials") or model.get("monitor_steps"))
        or any(trainer.get("callbacks") for trainer in trainers)
        or any("Plateau" in section.get("schedule", "") for section in (model, finetune))
    )


def with_weights(examples: Examples, sample_weight: Any) -> Examples:
    examples = replace(examples, weights=sample_weight)
    require(
        examples.weights is None or examples.weights.any(),
        "The sample weights are all zero. Some row must have a weight.",
    )
    return examples


def labelled_examples(inputs: Any, labels: Array | None, y: Any) -> Examples:
    """Rows that remember the name of `y`, for `rbmlab test`, and its type if it holds dates."""
    name, dtype = getattr(y, "name", None), getattr(y, "dtype", None)
    is_named = isinstance(name, str) and name not in getattr(inputs, "columns", ())
    are_dates = labels is not None and getattr(dtype, "kind", "") == "M"
    source = SourceFacts(
        label=name if is_named else None, label_type=str(dtype) if are_dates else None
    )
    return Examples(inputs, labels, source)


def as_matrix(frame: pd.DataFrame) -> Examples:
    """A frame of numbers as one block that remembers their names.

    Where the names are not text, a frame with other names is taken by position.
    """
    named = all(isinstance(name, str) for name in frame.columns)
    source = SourceFacts(
        list(normalise_frame(frame[:0].reset_index(drop=True)).columns), header=named
    )
    return Examples(frame.to_numpy(np.float64, na_value=np.nan), None, source)
