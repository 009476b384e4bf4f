"""An RBM with the interface of scikit-learn's BernoulliRBM."""

import zlib
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from pandas.api.types import is_numeric_dtype
from torch import Tensor

from rbmlab.config.merging import PlainConfig, merge
from rbmlab.core.blocks import Block
from rbmlab.core.component import RemembersArguments
from rbmlab.core.likelihood.partition import split_blocks
from rbmlab.core.random import seeded
from rbmlab.core.rbm import RBM, Visible, side_by_side
from rbmlab.errors import require
from rbmlab.estimators.base import Estimator, as_matrix, with_weights
from rbmlab.estimators.settings import Settings
from rbmlab.io.examples import Array, Examples
from rbmlab.model.model import Model
from rbmlab.training.progress import Progress

PLAIN_PCD = {
    "sampler": "persistent",
    "schedule": "constant",
    "centred": False,
    "bias_from_data": False,
    "init_std": 0.01,
}
"""How BernoulliRBM trains."""


class RBMTransformer(RemembersArguments, Estimator):
    """An RBM trained by persistent CD. It takes the place of BernoulliRBM, with the same defaults.

    Values outside 0..1 are scaled into that range for each column; the fitted attributes, which
    are read-only, then apply to the scaled values.

    Args:
        n_components: The number of hidden units.
        learning_rate: That of plain gradient descent.
        batch_size: Rows in an update, and the number of chains.
        n_iter: Epochs.
        verbose: Show the progress display.
        random_state: A seed or a NumPy generator.
        visible_units: A registered name, or None for the units that suit the data.
        penalty: A registered name, a spec or a `Penalty`.
        config: Any other settings, as in a config file or as {"model.momentum": 0.9}; or
            the name of a recipe, which takes the place of the defaults; or a list of both.
    """

    _keys: ClassVar[dict[str, str]] = {
        "n_components": "model.hidden_sizes",
        "learning_rate": "model.lr",
        "batch_size": "data.batch_size",
        "n_iter": "model.epochs",
        "visible_units": "data.units.*",
        "penalty": "model.penalty",
    }

    def __init__(
        self,
        n_components: int = 256,
        *,
        learning_rate: float = 0.1,
        batch_size: int = 10,
        n_iter: int = 10,
        verbose: int = 0,
        random_state: Any = None,
        visible_units: str | None = "bernoulli",
        penalty: Any = None,
        config: Settings = None,
    ) -> None:
        self.n_components = n_components
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.n_iter = n_iter
        self.verbose = verbose
        self.random_state = random_state
        self.visible_units = visible_units
        self.penalty = penalty
        self.config = config

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = super().__getstate__()
        online: Any = state.get("_online")
        return state | {"_online": online.state()} if hasattr(online, "state") else state

    def set_params(self, **params: Any) -> Self:
        self._named |= params.keys()
        return super().set_params(**params)  # type: ignore[no-any-return]

    def __sklearn_clone__(self) -> Self:
        clone: Self = super().__sklearn_clone__()
        clone._named = self._named
        return clone

    def _is_given(self, argument: str, *, has_recipe: bool) -> bool:
        if (value := getattr(self, argument)) is None:
            return False
        if not has_recipe or argument in self._named:
            return True
        return bool(value != getattr(RBMTransformer(), argument))

    def _recipe(self) -> PlainConfig:
        every = 1 if self.verbose or self.n_iter == "auto" else max(1, self.n_iter)  # type: ignore[comparison-overlap]
        return {
            "data": {"class_path": "table", "validation": 0},
            "model": PLAIN_PCD,
            "trainer": {"check_val_every_n_epoch": every},
        }

    @classmethod
    def _arguments_in(cls, config: PlainConfig, model: Model) -> dict[str, Any]:
        units = [block.units["class_path"] for block in model.schema.encoder.blocks().values()]
        if units == ["bernoulli"] and not model.schema.encoder.known:
            config["data"]["units"] = {"*": "bernoulli"}
        return super()._arguments_in(config, model)

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Train for `n_iter` epochs. `y` is ignored."""
        return self._fit(X, {}, sample_weight)

    def _fit(self, inputs: Any, changes: PlainConfig, sample_weight: Any = None) -> Self:
        inputs = self._checked(inputs, reset=True)
        examples = Examples(inputs)
        config = merge(self._settings(inputs), changes)
        data = config["data"]["init_args"]
        units = {column: kind for column, kind in (data.get("units") or {}).items() if kind}
        if data.get("bins") and self.visible_units == "bernoulli":  # the default yields to bins
            units.pop("*", None)
        data["units"] = units or None
        by_column = any(map(data.get, ("ignore", "dates", "missing", "weight", "bins")))
        is_numeric = isinstance(inputs, pd.DataFrame) and all(map(is_numeric_dtype, inputs.dtypes))
        if is_numeric and list(units) == ["*"] and not by_column:
            examples = as_matrix(inputs)
        progress = self._train(config, with_weights(examples, sample_weight))
        self._chains = progress.ranks[0]["chains"] if progress.ranks else {}
        self.n_iter_, self._fitted_with = progress.epoch, self._settings()
        for stale in ("_online", "_noise"):
            self.__dict__.pop(stale, None)
        return self

    @property
    def _rbm(self) -> RBM:
        return self.model_.machine.rbm_for("RBMTransformer")

    @property
    def _generator(self) -> torch.Generator:
        if not hasattr(self, "_noise"):
            self._noise = seeded(self.model_.config.seed, "estimator")
        return self._noise

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """One update, with all of `X` as its batch and no schedule.

        The first call fixes any scaling. Later calls follow `set_params`, but refuse a change to
        the sizes, the units or the preprocessing, and `data.weight`.
        """
        from rbmlab.estimators.online import Online  # a loaded model should not wait for the loop

        if not hasattr(self, "model_"):
            self._fit(X, {"model.epochs": 0, "model.cell_updates": None})
        online = getattr(self, "_online", {"stage": "layer1"})
        if not isinstance(online, Online):  # a pickle holds only its progress
            fitted_with = getattr(self, "_fitted_with", self._settings())
            self._online = Online(self.model_, fitted_with, Progress(**online))
        chains = self._online.reconfigure(self._settings(), getattr(self, "_chains", {}))
        self._chains = self._online.update(self._rows(X), chains, self._generator)
        return self

    @torch.no_grad()
    def gibbs(self, v: Any) -> Any:
        """The rows after one Gibbs step of the first layer, in the data's own units."""
        data, machine = self._rows(v).dense(), self.model_.machine
        after = self._rbm.gibbs(self._rbm.phase(machine.from_data(data)), self._generator)
        rows = self.model_.schema.encoder.decode(machine.to_data(after.visible))
        is_binary = isinstance(rows, np.ndarray) and np.isin(rows, (0, 1)).all()
        return rows.astype(bool) if is_binary else rows

    def score_samples(self, X: Any) -> Array:
        """Each row's pseudo-likelihood, from flipping one unit that its values pick."""
        rows = self._rows(X)
        model = self.model_.precise_for(rows)
        rbm = model.machine.rbm_for("RBMTransformer")
        require(
            all(len(block.units.values or ()) == 2 for block in self._blocks),
            "score_samples flips a bit, so it needs Bernoulli visible units or spins.",
        )
        # A unit's two values add up to this, so subtracting one gives the other.
        sums = torch.cat(
            [torch.full([block.size], sum(block.units.values or ())) for block in self._blocks]
        )

        def score(visible: Visible, _: Tensor) -> Tensor:
            values = side_by_side(visible)
            keys = values.float().numpy()  # so that a row picks the same unit in any precision
            unit = torch.tensor([[zlib.crc32(row.tobytes()) % len(row)] for row in keys])
            flipped_values = values.scatter(1, unit, sums[unit] - values.gather(1, unit))
            flipped = split_blocks(rbm, list(visible), flipped_values)
            gap = rbm.free_energy(flipped) - rbm.free_energy(visible)
            return values.shape[1] * torch.nn.functional.logsigmoid(gap)

        return model.apply(score, rows).float().numpy()

    @property
    def _blocks(self) -> list[Block]:
        return [self._rbm.blocks[name] for name in self.model_.schema.encoder.blocks()]

    @property
    def components_(self) -> Array:
        """The first layer's weights: [hidden, visible]."""
        return torch.cat([block.weight for block in self._blocks]).detach().numpy().T

    @property
    def intercept_visible_(self) -> Array:
        """The first layer's visible biases."""
        return torch.cat([block.bias for block in self._blocks]).detach().numpy()

    @property
    def intercept_hidden_(self) -> Array:
        """The first layer's hidden biases."""
        return self._rbm.bias.detach().numpy()

    @property
    def h_samples_(self) -> Array:
        """The hidden states of the persistent chains; zeros where there are none."""
        zeros = torch.zeros(self.batch_size, self._rbm.hidden_size)
        states: Tensor = getattr(self, "_chains", {}).get("hidden", zeros)
        return states.numpy()
