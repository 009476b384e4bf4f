"""What the estimators share: settings, input checks, and the fitted model."""

import numbers
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from rbmlab import registry
from rbmlab.config import Config, merge
from rbmlab.data.columns import Columns
from rbmlab.data.module import DataModule
from rbmlab.data.rows import Array, Examples, Rows
from rbmlab.errors import RbmlabError, require_choice
from rbmlab.estimators.export import classifier_module
from rbmlab.training.checkpoint import PathLike
from rbmlab.training.finetuning import Finetuning
from rbmlab.training.model import Model
from rbmlab.training.pretraining import Pretraining
from rbmlab.training.run import fit

_SPLITTING = ("batch_size", "validation", "per_class", "pretrain_on_all", "binarize")


class Estimator(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Turns its arguments into a config, trains with it, and keeps the result in `model_`."""

    config: Mapping[str, Any] | None
    random_state: Any
    verbose: int
    model_: Model

    def _train(self, recipe: Config, own: Config, examples: Examples) -> Pretraining:
        config = merge(merge(merge({}, recipe), registry.plain(own)), self.config or {})
        for section in config:
            require_choice("section of config:", section, ["data", "model", "finetune", "trainer"])
        spec = config["data"]
        try:
            arguments = spec["init_args"] | {"path": examples, "test_fraction": 0}
            data: DataModule = registry.get("datamodules", spec["class_path"])(**arguments)
            pretraining = Pretraining(**config["model"])
            finetuning = Finetuning(**config["finetune"]) if config.get("finetune") else None
        except TypeError as error:
            raise RbmlabError(f"A setting is unknown or has the wrong type: {error}") from error
        trainer = {"enable_progress_bar": bool(self.verbose)} | config.get("trainer", {})
        self.model_ = fit(pretraining, data, finetuning, trainer=trainer, seed=self._seed())
        return pretraining

    def _seed(self) -> int:
        if isinstance(self.random_state, numbers.Integral):
            return int(self.random_state)
        # Fresh entropy for None, so that NumPy's global generator is left as it was.
        return int.from_bytes((self.random_state or np.random.default_rng()).bytes(3))

    def _checked(self, inputs: Any, *, reset: bool) -> Any:
        """A DataFrame as it is, for its columns are matched by name; all else as a matrix."""
        by_name = reset or isinstance(self.model_.schema.encoder, Columns)
        if isinstance(inputs, pd.DataFrame) and by_name:
            return validate_data(self, inputs, skip_check_array=True) if reset else inputs
        if not reset and isinstance(self.model_.schema.encoder, Columns):
            return inputs
        if getattr(inputs, "ndim", 2) > 2:  # images
            if reset:
                self.n_features_in_ = inputs[:1].size
            return inputs
        return validate_data(
            self, inputs, reset=reset, accept_sparse="csr", ensure_all_finite="allow-nan"
        )

    def _rows(self, inputs: Any) -> Rows:
        check_is_fitted(self, "model_")
        return self.model_.encode(self._checked(inputs, reset=False))

    def transform(self, X: Any) -> Array:
        """The mean activity of the top pretrained layer, as float32."""
        rows = self._rows(X)
        return self.model_.features_of(rows).numpy()

    def save(self, path: PathLike) -> None:
        """Write a checkpoint that `rbmlab.load` and the command line open."""
        check_is_fitted(self, "model_")
        self.model_.save(path)

    @property
    def _n_features_out(self) -> int:
        return self.model_.dbn.layers[-1].hidden_size

    @classmethod
    def holding(cls, model: Model) -> Self:
        """A fitted estimator around a trained model. A clone trains with the same settings."""
        config, data = model.config, model.config["data"]["init_args"]
        sections = {
            "data": {key: data[key] for key in _SPLITTING if key in data},
            "model": config["model"],
            "finetune": config["finetune"] and config["finetune"] | {"start_from": None},
        }
        estimator = cls(config=sections, random_state=config["seed_everything"])
        estimator.model_ = model
        encoder = model.schema.encoder
        if isinstance(encoder, Columns):
            estimator.feature_names_in_ = np.array(encoder.names, dtype=object)
        width = sum(plan.size for plan in encoder.blocks().values())
        estimator.n_features_in_ = len(encoder.names) if isinstance(encoder, Columns) else width
        return estimator

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags


class Classifying(Estimator):
    """Predictions from a model that has a fine-tuned network or a label block."""

    @property
    def classes_(self) -> Array:
        return np.unique(self.model_.schema.classes)

    def predict_proba(self, X: Any) -> Array:
        """p(class | row), in the order of `classes_`."""
        rows = self._rows(X)
        probabilities: Array = self.model_.probabilities_of(rows).float().numpy()
        return probabilities.take(np.argsort(self.model_.schema.classes), axis=1)

    def predict(self, X: Any) -> Array:
        """The likeliest class of each row, as the labels were written."""
        rows = self._rows(X)
        best = self.model_.probabilities_of(rows).argmax(1).numpy()
        labels: Array = np.array(self.model_.schema.classes)[best]
        return labels

    def preprocess(self, X: Any) -> Array:
        """The rows as `to_torch(raw=False)` takes them: scaled, one-hot or counted."""
        return np.hstack([block.numpy() for block in self._rows(X).dense().values()])

    def to_torch(self, *, raw: bool = True) -> Any:
        """A copy as a `torch.nn.Module`, from float32 rows to logits of `classes_`.

        With `raw` it takes what `predict` does, with no gaps; else what `preprocess` returns.
        """
        check_is_fitted(self, "model_")
        return classifier_module(self.model_, raw, np.argsort(self.model_.schema.classes).tolist())


def given(**settings: Any) -> Config:
    """The settings that are not None, which leaves the others to the recipe."""
    return {key: value for key, value in settings.items() if value is not None}


def labelled(inputs: Any, labels: Array | None, y: Any) -> Examples:
    """Training rows that remember a Series' name, by which `rbmlab test` finds the label."""
    name = getattr(y, "name", None)
    return Examples(inputs, labels, {"label": name} if isinstance(name, str) else {})
