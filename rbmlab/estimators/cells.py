"""Filling the gaps of a table, and finding its strange rows."""

from collections.abc import Mapping
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import OneToOneFeatureMixin, OutlierMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from rbmlab import private
from rbmlab.config.merging import PlainConfig, merge
from rbmlab.config.recipes import read_config
from rbmlab.errors import require
from rbmlab.estimators.base import Trained
from rbmlab.estimators.settings import Settings
from rbmlab.io.examples import Array, Examples
from rbmlab.io.frames import as_array, as_pandas, as_polars, frame_like
from rbmlab.io.names import match_names
from rbmlab.modalities.table.bins import USUAL_BINS
from rbmlab.model import anomalies
from rbmlab.model.cells import VALUE, CellModel, Strangeness
from rbmlab.model.imputing import fill_of
from rbmlab.model.model import seed_of
from rbmlab.model.verdict import SAMPLE, Verdict
from rbmlab.progress import hidden

UNTRAINED = {"epochs": 0, "hidden_sizes": [1], "sampler": "cd"}


class _OfCells(Trained):
    """Trains the cell model of `table/rbm` alone, since its job needs no Gibbs chains."""

    _auto_bins = USUAL_BINS
    _keys: ClassVar[dict[str, str]] = {"updates": "model.cell_updates"}

    def _recipe(self) -> PlainConfig:
        return merge(read_config("table/rbm"), {"model": UNTRAINED})

    def _fit(self, rows: Any, *, scores: bool) -> None:
        inputs = self._checked(rows, reset=True)
        self._train(self._settings(inputs), Examples(inputs))
        require(self.model_.cells, f"{type(self).__name__} needs data.bins, as its own recipe has.")
        if not (model := self.model_).config.model.epochs:
            model.examination = None
            model.verdict = Verdict({SAMPLE: f"{type(self).__name__} does not train its RBM"})
        with hidden(not self.verbose):
            self._cells.learn(scores=scores)

    @property
    def _cells(self) -> CellModel:
        cells = self._model.cells
        assert cells is not None
        return cells

    def _checked(self, inputs: Any, *, reset: bool) -> Any:
        """A frame as it is, and an array with any text that it holds."""
        if isinstance(as_pandas(inputs) if reset else inputs, pd.DataFrame):
            return super()._checked(inputs, reset=True) if reset else inputs
        inputs = as_array(inputs) if isinstance(inputs, list) else inputs
        if not reset and hasattr(self, "feature_names_in_"):  # its columns are taken by position
            return np.asarray(inputs)
        array = validate_data(self, inputs, reset=reset, dtype=None, ensure_all_finite="allow-nan")
        has_text = array.dtype.kind in "OU" and any(isinstance(cell, str) for cell in array.flat)
        return array if has_text or array.dtype.kind == "f" else array.astype(float)

    def _table(self, rows: Any) -> Any:
        """One row, as a dict or a Series, becomes a frame. A key that it lacks is a gap."""
        check_is_fitted(self, "model_")
        if not isinstance(rows, Mapping | pd.Series):
            return self._checked(as_pandas(rows), reset=False)
        cells = {key: None if pd.isna(cell) is True else cell for key, cell in dict(rows).items()}
        is_named, keys = hasattr(self, "feature_names_in_"), {*map(str, cells)}
        names = [*self.feature_names_in_] if is_named else self.model_.schema.input_names or []
        if keys <= {*names}:
            return pd.DataFrame([cells | dict.fromkeys(n for n in names if n not in keys)])
        return (
            pd.DataFrame([cells]) if is_named else self._checked([[*cells.values()]], reset=False)
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = False
        return tags


class RBMImputer(OneToOneFeatureMixin, TransformerMixin, _OfCells):  # type: ignore[misc]
    """Fills the gaps in a table of numbers, categories and dates. It learns from rows with gaps.

    It takes a pandas or polars frame, a matrix, or one row as a dict or a Series, and gives back
    the same with no other cell changed. The usual markers, such as "?", count as gaps. A row's
    fills do not depend on the rows that come with it.

    Args:
        fill: With "value", a gap gets a value that its column can take. With "mean", a number
            gets its unrounded mean, which has the least squared error.
        draw: Fill with a random draw instead. `draws` gives several, for multiple imputation.
        updates: The most updates of a network, as `model.cell_updates`. More take longer, and
            fill a large table a little better.
        verbose: Show the progress display.
        random_state: A seed or a NumPy generator.
        config: Any other settings, as in a config file or as {"data.ignore": ["notes"]}. With
            "table/rbm", the model that `save` writes can also sample.
    """

    def __init__(
        self,
        fill: str = VALUE,
        *,
        draw: bool = False,
        updates: int | None = None,
        verbose: int = 0,
        random_state: Any = None,
        config: Settings = None,
    ) -> None:
        self.fill = fill
        self.draw = draw
        self.updates = updates
        self.verbose = verbose
        self.random_state = random_state
        self.config = config

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn all columns of `X`. `y` is ignored."""
        fill_of(self.fill, draw=self.draw)
        self._fit(X, scores=False)
        return self

    def transform(self, X: Any) -> Any:
        """A copy with the gaps filled. Those of identifiers and of empty columns stay.

        After `set_output`, it is a frame of the training columns, in their order.
        """
        seed, container = self._model.config.seed, private.output_container(self)
        if container == "default":
            return self._filled(X, self.fill, self.draw, seed)
        filled = self._filled(self._table(X), self.fill, self.draw, seed)
        if not isinstance(filled, pd.DataFrame):
            return filled
        if hasattr(self, "feature_names_in_"):  # `set_output` names the columns by their places
            found = match_names(filled.columns, names := [*self.feature_names_in_])
            filled = filled.reindex(columns=[found.get(name, name) for name in names])
        return as_polars(filled) if container == "polars" else filled

    def draws(self, X: Any, count: int = 5, random_state: Any = None) -> list[Any]:
        """That many copies, each filled with other draws. The seed is by default the fit's."""
        seed = self._model.config.seed if random_state is None else seed_of(random_state)
        seeds = np.random.default_rng(seed).integers(2**32, size=count)
        return [self._filled(X, VALUE, True, seed) for seed in seeds]

    def _filled(self, rows: Any, fill: str, draw: bool, seed: int) -> Any:
        with hidden(not self.verbose):
            filled = self._model.impute(self._table(rows), fill=fill, draw=draw, random_state=seed)
        if not isinstance(rows, Mapping | pd.Series):
            return frame_like(filled, rows)
        names = getattr(filled, "columns", [*dict(rows)])
        cells = dict(zip(names, np.asarray(filled, object)[0], strict=True))
        return pd.Series(cells, name=rows.name) if isinstance(rows, pd.Series) else cells

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


class RBMOutlierDetector(OutlierMixin, _OfCells):  # type: ignore[misc]
    """Finds the strange rows of a table of numbers, categories and dates, which may have gaps.

    It scores new rows or its own training rows, which may hold anomalies. It takes a pandas or
    polars frame, a matrix, or one row as a dict or a Series.

    Args:
        contamination: The share of the training rows that `predict` calls outliers. With "auto",
            those are the rows with a p-value of 0.05 or less.
        updates: The most updates of a network, as `model.cell_updates`.
        verbose: Show the progress display.
        random_state: A seed or a NumPy generator.
        config: Any other settings, as in a config file or as {"data.ignore": ["notes"]}. With
            "table/rbm", the model that `save` writes can also sample.

    Attributes:
        offset_: The `score_samples` below which a row is an outlier.
    """

    def __init__(
        self,
        contamination: float | str = "auto",
        *,
        updates: int | None = None,
        verbose: int = 0,
        random_state: Any = None,
        config: Settings = None,
    ) -> None:
        self.contamination = contamination
        self.updates = updates
        self.verbose = verbose
        self.random_state = random_state
        self.config = config

    def _recipe(self) -> PlainConfig:
        return merge(super()._recipe(), {"model.cell_updates": 120})

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn all columns of `X`. `y` is ignored."""
        share = self.contamination
        require(
            share == "auto" or (isinstance(share, Real) and 0 < share <= 0.5),
            f'contamination must be "auto", or a share above 0 and up to 0.5, not {share!r}.',
        )
        self._fit(X, scores=True)
        if isinstance(share, str):
            self.offset_ = -anomalies.threshold(self._cells.held_out_scores)
        else:
            self.offset_ = float(np.quantile(self.score_samples(X), share))
        return self

    def _strangeness(self, rows: Any) -> Strangeness:
        with hidden(not self.verbose):
            return self._cells.strangeness(self.model_, self.model_.accepted(self._table(rows)))

    def score_samples(self, X: Any) -> Array:
        """Lower is stranger, as everywhere in scikit-learn: the negative of `anomaly_score`."""
        return -self._strangeness(X).scores

    def decision_function(self, X: Any) -> Array:
        """`score_samples` less `offset_`, so that outliers are below 0."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: Any) -> Array:
        """-1 for an outlier, and 1 for any other row."""
        return np.where(self.decision_function(X) < 0, -1, 1)

    def p_values(self, X: Any) -> Array:
        """The share of held-out training rows that are at least as strange as each row.

        So of new rows like those, about 1% have a p-value of 0.01 or less.
        """
        return anomalies.p_values(self._strangeness(X).scores, self._cells.held_out_scores)

    def anomalies(self, X: Any) -> Any:
        """A frame of each row's `anomaly_score`, `p_value` and `strange_columns`."""
        table = anomalies.cell_table(self._strangeness(X), self._cells.held_out_scores)
        return table if isinstance(X, pd.Series) else frame_like(table, X)
