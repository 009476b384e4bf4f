"""A deep belief network as a scikit-learn regressor."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_array, check_consistent_length

from rbmlab.config.merging import PlainConfig
from rbmlab.config.recipes import read_config
from rbmlab.errors import RbmlabError, counted, require
from rbmlab.estimators.base import on_rows
from rbmlab.estimators.export import regressor_module
from rbmlab.estimators.supervised import Supervised
from rbmlab.io.examples import Array, Examples, SourceFacts
from rbmlab.io.frames import as_pandas
from rbmlab.model.model import Model


class DBNRegressor(MultiOutputMixin, RegressorMixin, Supervised):  # type: ignore[misc]
    """Pretrained RBMs, fine-tuned to predict numbers.

    An argument that is None takes the setting of the recipe `table/regressor`.

    The arguments are those of `DBNClassifier`, less `class_weight`.
    """

    def _recipe(self) -> PlainConfig:
        return read_config("table/regressor")

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """`y` has a column for each target. Rows where it is NaN take part in pretraining only."""
        self._require_y(y)
        inputs, y = self._checked(X, reset=True), as_pandas(y)
        values = _as_columns(y)
        names, source = [*getattr(y, "columns", [getattr(y, "name", None)])], SourceFacts()
        usable = {name for name in names if isinstance(name, str)} - {*getattr(X, "columns", ())}
        if len(usable) == values.shape[1]:  # `rbmlab test` finds the targets by these names
            source = SourceFacts(label=names if len(names) > 1 else names[0])
        else:
            names = [f"target_{number}" for number in range(values.shape[1])]
        targets = pd.DataFrame(values, columns=names)
        return self._fit(Examples(inputs, source=source, targets=targets), sample_weight)

    predict = on_rows(Model.predict)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The mean over the targets of R², each on the rows that have it."""
        true, predicted = _as_columns(y), _as_columns(self.predict(X))
        weights = np.ones(len(true)) if sample_weight is None else np.asarray(sample_weight)
        check_consistent_length(true, predicted, weights)
        require(
            true.shape == predicted.shape,
            f"The model predicts {counted(predicted.shape[1], 'target')}, not {true.shape[1]}.",
        )
        scores = [
            r2_score(true[known, target], predicted[known, target], sample_weight=weights[known])
            for target, known in enumerate(~np.isnan(true.T))
        ]
        return float(np.mean(scores))

    def to_torch(self, *, raw: bool = True) -> Any:
        """A copy as a `torch.nn.Module`, from float32 rows to what `predict` returns.

        It takes the same rows as the module of a `DBNClassifier`.
        """
        return regressor_module(self._model, raw)


def _as_columns(y: Any) -> Array:
    try:
        values: Array = check_array(
            y, dtype=np.float64, ensure_2d=False, ensure_all_finite="allow-nan", input_name="y"
        )
    except ValueError as error:
        raise RbmlabError(
            f"y must hold numbers. For classes, use DBNClassifier. {error}"
        ) from error
    return values.reshape(len(values), -1)
