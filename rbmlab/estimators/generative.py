"""What every fitted estimator offers as a generative model. Raw rows go in and come out."""

import copy
import math
from collections.abc import Mapping
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.utils.validation import check_array, check_is_fitted

from rbmlab.core.machines.base import Machine
from rbmlab.data.rows import Array, Examples
from rbmlab.errors import require, require_positive
from rbmlab.estimators.settings import seed_of
from rbmlab.evaluation.likelihood import row_likelihoods
from rbmlab.io.frames import as_pandas, tidy
from rbmlab.modalities.table.encoder import TableEncoder
from rbmlab.modalities.text.encoder import BagOfWordsEncoder
from rbmlab.model import anomalies, sampling
from rbmlab.model.imputing import impute_table
from rbmlab.model.model import Model


class Generative:
    """A mixin for `Estimator`."""

    model_: Model

    def _raw(self, inputs: Any) -> Any:
        """Checked rows, as the schema encodes them."""
        raise NotImplementedError

    @property
    def _model(self) -> Model:
        check_is_fitted(self, "model_")
        return self.model_

    @property
    def machine_(self) -> Machine:
        """The torch module, a `Machine`, with the weights, energies and Gibbs steps of its RBMs."""
        return self._model.machine

    def sample(
        self,
        count: int = 1,
        given: Mapping[Any, Any] | None = None,
        *,
        label: Any = None,
        labelled: bool | None = None,
        steps: int | None = None,
        length: int | None = None,
        random_state: Any = None,
    ) -> Any:
        """New rows: a DataFrame if the training rows had names, a list of texts, or a matrix.

        Args:
            count: How many.
            given: The value that all are to have in some columns, such as {"species": "Adelie"}.
            label: Their class, for a model with a label block or fine-tuning.
            labelled: Give a DataFrame that has their classes too. That is the default for a model
                with bins, or if `given` names the label's column.
            steps: Gibbs steps for each row: 2,000 from persistent chains, 100 from a ladder of
                them, and 400 for text or if training left none.
            length: The draws in a bag of words; by default as in training.
            random_state: A seed or a NumPy generator.
        """
        rows, labels = sampling.draw(
            self._model,
            count,
            given=given,
            label=label,
            labelled=labelled,
            steps=steps,
            length=length,
            seed=seed_of(random_state),
        )
        if labels is not None:
            rows = sampling.as_table(self.model_, self._as_trained(rows, labelled=True), labels)
            return self._in_its_library(rows)
        encoder = self.model_.schema.encoder
        if isinstance(encoder, BagOfWordsEncoder) and not encoder.is_numbered:
            return sampling.as_table(self.model_, rows).iloc[:, 0].tolist()
        return self._in_its_library(self._as_trained(rows))

    def _in_its_library(self, rows: Any) -> Any:
        """A DataFrame as one of polars, if the training rows were one."""
        wanted = isinstance(rows, pd.DataFrame) and self.model_.schema.source.get("polars")
        return import_module("polars").from_pandas(rows) if wanted else rows

    def _as_trained(self, rows: Any, labelled: bool = False) -> Any:
        """Decoded rows in the container and the types that the training rows had in Python."""
        schema, names = self.model_.schema, getattr(self, "feature_names_in_", ())
        if not isinstance(schema.encoder, TableEncoder):
            named = len(names) == rows.shape[1] and not labelled
            return pd.DataFrame(rows, columns=names) if named else rows
        zones = schema.source.get("zones", {})
        rows = schema.encoder.typed(rows, zones)
        for name in zones.keys() & {*rows} if schema.legacy else ():  # whose forms have no zone
            rows[name] = pd.to_datetime(rows[name], utc=True).dt.tz_convert(zones[name] or None)
        return rows.to_numpy() if "width" in schema.source and not labelled else rows

    def inverse_transform(self, X: Any) -> Any:
        """The mean row for each row of features, with its likeliest categories."""
        features, size = check_array(X, dtype=np.float32), self.machine_.feature_count
        require(
            features.shape[1] == size,
            f"The model has {size:,} features, but these rows have {features.shape[1]:,}.",
        )
        rows = self._as_trained(sampling.decoded(self.model_, torch.tensor(features)))
        return self._in_its_library(_indexed(rows, X))

    def free_energy(self, X: Any) -> Array:
        """The free energy of each row under the first RBM. Lower is likelier.

        Any label is summed out. So are missing cells, by a short AIS, which makes those rows'
        values estimates. An unseen category, or a number beyond what its units can take, costs what
        it does in the anomaly score.
        """
        return anomalies.free_energy(self._model, self._raw(X)).numpy()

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
        require(chains is None or chains > 1, f"chains must be 2 or more, not {chains}.")
        found = anomalies.surveyed(self._model, self._raw(X), all_numbers=False)
        settings = self.model_.config["model"]
        effort = chains or settings["ais_chains"], steps or settings["ais_steps"]
        return (row_likelihoods(self.model_, found.rows, *effort) - found.total).numpy()

    def anomalies(self, X: Any) -> pd.DataFrame:
        """`free_energy`, `anomaly_score` (higher is stranger) and `strange_columns` of each row."""
        return _indexed(anomalies.anomalies(self._model, self._raw(X)), X)

    def impute(
        self, X: Any, *, draw: bool = False, steps: int | None = None, random_state: Any = 0
    ) -> Any:
        """A copy of the rows, with each missing cell's conditional mean or, with `draw`, a draw.

        The copy has the same shape and, where the fills fit them, the same types. Sparse rows come
        back dense. `steps` is the number of Gibbs steps for each row.
        """
        self._raw(X)
        if self.machine_.first.has_draws or "images" in self.model_.schema.source:
            return copy.deepcopy(X)  # which have no cells to miss
        if (frame := as_pandas(X)) is not X:
            return _indexed(
                self.impute(frame, draw=draw, steps=steps, random_state=random_state), X
            )
        settings = None, steps, not draw, seed_of(random_state)
        if not isinstance(X, pd.DataFrame):
            values = X.toarray() if hasattr(X, "nnz") else np.asarray(X)
            table, _ = impute_table(
                self.model_,
                Examples(values.reshape(len(values), math.prod(values.shape[1:]))),
                *settings,
            )
            return table.to_numpy().reshape(values.shape).astype(values.dtype)
        before = tidy(X)
        table, _ = impute_table(self.model_, Examples(before.copy()), *settings)
        filled, first = X.copy(), table.shape[1] - X.shape[1]  # a named index has come in front
        for at in range(first, table.shape[1]):
            if not table.iloc[:, at].equals(before.iloc[:, at]):
                filled.isetitem(at - first, table.iloc[:, at].set_axis(X.index))
        return filled


def is_polars(inputs: Any) -> bool:
    return type(inputs).__module__.startswith("polars.")


def _indexed(rows: Any, like: Any) -> Any:
    if isinstance(rows, pd.DataFrame) and is_polars(like):
        return import_module("polars").from_pandas(rows)
    both = isinstance(rows, pd.DataFrame) and isinstance(like, pd.DataFrame | pd.Series)
    return rows.set_axis(like.index) if both else rows
