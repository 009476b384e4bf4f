"""What the estimators share: settings, input checks, and the fitted model."""

import copy
import functools
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.metrics import accuracy_score
from sklearn.utils.validation import column_or_1d, validate_data

from rbmlab import registry
from rbmlab.config.config import Config
from rbmlab.config.merging import PlainConfig, as_spec, merge
from rbmlab.config.recipes import recipes
from rbmlab.core.labels import UNLABELLED
from rbmlab.data.rows import Rows
from rbmlab.errors import require, require_choice, some
from rbmlab.estimators.export import classifier_module
from rbmlab.estimators.generative import Generative, on_rows
from rbmlab.estimators.settings import (
    ByName,
    Settings,
    Stored,
    checking_settings,
    named_config,
    parts_of,
    stored_config,
)
from rbmlab.io.cells import without
from rbmlab.io.examples import Array, Examples, SourceFacts
from rbmlab.io.frames import as_pandas, is_polars, tidy
from rbmlab.model.checkpoint import PathLike
from rbmlab.model.model import Model, seed_of
from rbmlab.warnings import warn

if TYPE_CHECKING:
    from rbmlab.training.progress import Progress


BATCH_SIZE = 100
"""That of every data module, which would import Lightning."""


class Estimator(Generative, ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Turns its arguments into a config, trains with it, and keeps the result in `model_`."""

    config: Settings
    random_state: Any
    verbose: int
    _keys: ClassVar[dict[str, str]]
    """The config key that each argument sets."""

    def _recipe(self) -> PlainConfig:
        """The settings for which there is no argument, or whose argument is None."""
        raise NotImplementedError

    def _setting(self, argument: str) -> Any:
        value = getattr(self, argument)
        return [value] if argument == "n_components" else value

    def _is_given(self, argument: str, *, beside_a_recipe: bool) -> bool:
        return getattr(self, argument) is not None

    def _settings(self, inputs: Any = None) -> PlainConfig:
        """Its own recipe or those that `config` names, the arguments, then `config`'s settings."""
        arguments = registry.plain({name: getattr(self, name) for name in self._keys})
        recipe = self._recipe()
        if isinstance(self.config, Stored):
            first, last = self.config.fitting(inputs), PlainConfig()
            names = [n for n in arguments if arguments[n] != self.config.arguments.get(n)]
        else:
            named, overrides = parts_of(self.config)
            first = functools.reduce(merge, map(named_config, named), PlainConfig())
            last = functools.reduce(merge, overrides, PlainConfig())
            names = [
                name for name in arguments if self._is_given(name, beside_a_recipe=bool(named))
            ]
            if named:
                data = as_spec(recipe["data"])
                data["init_args"].pop("validation", None)
                recipe = merge({"data": data, "model": {}}, {"data.batch_size": BATCH_SIZE})
        own = registry.plain({self._keys[name]: self._setting(name) for name in names})
        config = functools.reduce(merge, [recipe, first, own, last], PlainConfig())
        for section in config:
            require_choice("section of config:", section, ["data", "model", "finetune", "trainer"])
        return config

    def _train(
        self, config: PlainConfig, examples: Examples, start: Model | None = None
    ) -> "Progress":
        """Fit `model_`, and return where its training ended."""
        # Lightning is imported only now, so that a loaded model does not wait for it.
        from rbmlab.run.fit import Run

        spec = config["data"]
        unused = [f"data.{key}" for key in ("path", "test_fraction") if spec["init_args"].get(key)]
        if unused and not any(name in recipes() for name in parts_of(self.config)[0]):
            warn(f"An estimator trains on all the rows given to fit, and ignores {some(unused)}.")
        with checking_settings():
            arguments = spec["init_args"] | {"path": examples, "test_fraction": 0}
            if not _uses_validation(config):
                arguments.setdefault("validation", 0)
            data = registry.get("datamodules", spec["class_path"])(**arguments)
        trainer = {"enable_progress_bar": bool(self.verbose)} | config.get("trainer", {})
        own = {
            "data": data.spec(),
            "trainer": trainer,
            "seed_everything": seed_of(self.random_state),
        }
        run = Run(
            Config.parse(config | own | {"finetune": config.get("finetune") or None}),
            data,
            start_from=start,
        )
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

    def _rows(self, inputs: Any) -> Rows:
        return self._model.rows_of(self._checked(inputs, reset=False))

    def preprocess(self, X: Any) -> Array:
        """The rows as `machine_` and `to_torch(raw=False)` take them: scaled or one-hot."""
        return np.hstack([block.numpy() for block in self._rows(X).dense().values()])

    transform = on_rows(Model.transform)

    def __getstate__(self) -> dict[str, Any]:
        """Its model pickles as a checkpoint, and a built-in penalty as its name."""
        state = super().__getstate__()
        return {k: ByName(v) if ByName.suits(v) else v for k, v in state.items()}

    def save(self, path: PathLike) -> None:
        """Write a checkpoint that `rbmlab.load` and the command line open."""
        self._model.save(path)

    @property
    def _n_features_out(self) -> int:
        return self.model_.machine.feature_count

    @classmethod
    def holding(cls, model: Model) -> Self:
        """A fitted estimator around a trained model. A clone trains with the same settings."""
        config = stored_config(model)
        config.arguments = cls._arguments_in(config, model)
        seed, arguments = model.config.seed, copy.deepcopy(config.arguments)
        estimator = cls(**arguments, config=config, random_state=seed)
        estimator.model_ = model
        if (names := model.schema.feature_names) is not None:
            estimator.feature_names_in_ = np.array(names, dtype=object)
        estimator.n_features_in_ = (
            len(getattr(estimator, "feature_names_in_", ())) or model.schema.width
        )
        return estimator

    @classmethod
    def _arguments_in(cls, config: PlainConfig, model: Model) -> dict[str, Any]:
        """The inverse of `_setting`, for every argument."""
        arguments = {}
        for name, key in cls._keys.items():
            value: Any = config
            for part in key.split("."):
                value = value.get(part) if value else None
            arguments[name] = value[-1] if name == "n_components" else value
        return arguments

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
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
        predicted, schema = self.predict_proba(X).argmax(1), self.model_.schema
        best = np.argsort(schema.classes)[predicted]
        labels = Examples(best, y if np.ndim(y) == 1 else column_or_1d(y)).labels
        truth = schema.class_numbers(without(labels, schema.source.missing), len(best))
        known = truth != UNLABELLED
        weights = None if sample_weight is None else np.asarray(sample_weight)[known]
        return float(accuracy_score(truth[known], best[known], sample_weight=weights))

    def to_torch(self, *, raw: bool = True) -> Any:
        """A copy as a `torch.nn.Module`, from float32 rows to the logits of `classes_`.

        With `raw`, its rows have the training table's columns in their order, without the label.
        The columns that the model does not use may be there or not, and NaN is a missing cell. With
        text, dates or categories, set `raw=False` and give it what `preprocess` returns.
        `torch.export.export` accepts the module.
        """
        return classifier_module(self._model, raw, np.argsort(self.model_.schema.classes).tolist())


def _uses_validation(config: PlainConfig) -> bool:
    """Whether anything decides by validation rows: the epoch to keep, a callback or a schedule."""
    tuning = config.get("finetune")
    sections = [config["model"], tuning or {}]
    trainers = [config.get("trainer") or {}, (tuning or {}).get("trainer") or {}]
    return (
        (
            tuning.get("keep") != "last"
            if tuning
            else config["model"].get("epochs", "auto") == "auto"
        )
        or any(own.get("callbacks") for own in trainers)
        or any("Plateau" in own.get("schedule", "") for own in sections)
    )


def with_weights(examples: Examples, sample_weight: Any) -> Examples:
    examples = replace(examples, weights=sample_weight)
    require(
        examples.weights is None or examples.weights.any(),
        "The sample weights are all zero. Some row must have a weight.",
    )
    return examples


def training_rows(inputs: Any, labels: Array | None = None, y: Any = None) -> Examples:
    """Rows that remember the labels' name, for `rbmlab test`, and the type of any dates."""
    name, source = getattr(y, "name", None), dict[str, str]()
    if isinstance(name, str) and name not in getattr(inputs, "columns", ()):
        source["label"] = name
    if labels is not None and getattr(dtype := getattr(y, "dtype", None), "kind", "") == "M":
        source["label_type"] = str(dtype)
    return Examples(inputs, labels, SourceFacts.of(source))


def as_matrix(frame: pd.DataFrame) -> Examples:
    """A frame of numbers as one block that remembers their names.

    Where those are not text, a frame with other names is taken by position.
    """
    named = all(isinstance(name, str) for name in frame.columns)
    source = SourceFacts(list(tidy(frame[:0].reset_index(drop=True)).columns), header=named)
    return Examples(frame.to_numpy(np.float64, na_value=np.nan), None, source)
