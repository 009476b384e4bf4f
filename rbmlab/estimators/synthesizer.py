"""Synthetic tables."""

from functools import wraps
from typing import Any, ClassVar, Self

import pandas as pd

from rbmlab.config.merging import PlainConfig
from rbmlab.config.recipes import read_config
from rbmlab.estimators.base import Estimator, with_weights
from rbmlab.estimators.settings import Settings
from rbmlab.io.examples import Examples
from rbmlab.modalities.table.bins import USUAL_BINS
from rbmlab.model.model import Model


class RBMSynthesizer(Estimator):
    """Learns a table with the recipe `table/synthetic`, and samples rows like its own.

    It takes a pandas or polars frame, or a matrix, and gives samples in the same form.

    Args:
        n_components: The number of hidden units.
        epochs: Passes over the rows.
        identifiers: Columns to make up, beside those that are found; as `data.identifiers`.
        verbose: Show the progress display.
        random_state: A seed or a NumPy generator.
        config: Any other settings, as in a config file or as {"data.bins": 64}; or the name of
            another recipe; or a list of both.
    """

    _auto_bins = USUAL_BINS
    _keys: ClassVar[dict[str, str]] = {
        "n_components": "model.hidden_sizes",
        "epochs": "model.epochs",
        "identifiers": "data.identifiers",
    }

    def __init__(
        self,
        n_components: int | None = None,
        *,
        epochs: int | None = None,
        identifiers: Any = None,
        verbose: int = 0,
        random_state: Any = None,
        config: Settings = None,
    ) -> None:
        self.n_components = n_components
        self.epochs = epochs
        self.identifiers = identifiers
        self.verbose = verbose
        self.random_state = random_state
        self.config = config

    def _recipe(self) -> PlainConfig:
        recipe = read_config("table/synthetic")
        del recipe["data"]["init_args"]["test_fraction"]
        return recipe

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn all columns of `X`. `y` is ignored."""
        inputs = self._checked(X, reset=True)
        self._train(self._settings(inputs), with_weights(Examples(inputs), sample_weight))
        self._columns = inputs.columns if isinstance(X, pd.DataFrame) else None
        return self

    @wraps(Model.sample)
    def sample(self, *args: Any, **kwargs: Any) -> Any:
        rows, columns = super().sample(*args, **kwargs), getattr(self, "_columns", None)
        has_all = columns is not None and len(columns) == rows.shape[1]
        return rows.set_axis(columns, axis=1) if has_all else rows  # a model's names are all text

    @property
    def relations_(self) -> list[str]:
        """The relations and rules that it found in the table, and that its samples keep."""
        return self._model.schema.encoder.relations()
