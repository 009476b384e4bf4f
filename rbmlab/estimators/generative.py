"""The verbs of `Model` that every fitted estimator has, behind scikit-learn's checks of rows."""

import functools
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

from sklearn.utils.validation import check_is_fitted

from rbmlab.core.machines.base import Machine
from rbmlab.io.frames import like
from rbmlab.model.model import Model

P = ParamSpec("P")
R = TypeVar("R")


def on_rows(verb: Callable[Concatenate[Model, Any, P], R]) -> Callable[Concatenate[Any, Any, P], R]:
    """A verb of `Model` as an estimator's method, with its signature and its docstring."""

    @functools.wraps(verb)
    def method(self: Any, X: Any, *arguments: P.args, **named: P.kwargs) -> R:
        return cast(
            R, like(verb(self._model, self._checked(X, reset=False), *arguments, **named), X)
        )

    return cast("Callable[Concatenate[Any, Any, P], R]", method)


class Generative:
    """A mixin for `Estimator`."""

    model_: Model
    """The fitted `rbmlab.Model`."""

    def _checked(self, inputs: Any, *, reset: bool) -> Any:
        raise NotImplementedError

    @property
    def _model(self) -> Model:
        check_is_fitted(self, "model_")
        return self.model_

    @property
    def machine_(self) -> Machine:
        """The torch module, a `Machine`, with the weights, energies and Gibbs steps of its RBMs."""
        return self._model.machine

    @functools.wraps(Model.sample)
    def sample(self, *arguments: Any, **named: Any) -> Any:
        return self._model.sample(*arguments, **named)

    @functools.wraps(Model.inverse_transform)
    def inverse_transform(self, X: Any) -> Any:
        return self._model.inverse_transform(X)

    @functools.wraps(Model.impute)
    def impute(self, X: Any, **named: Any) -> Any:
        model, _ = self._model, self._checked(X, reset=False)
        return model.impute(X, **named)

    free_energy = on_rows(Model.free_energy)
    log_likelihood = on_rows(Model.log_likelihood)
    anomalies = on_rows(Model.anomalies)
