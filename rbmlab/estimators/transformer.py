"""An RBM with the interface of scikit-learn's BernoulliRBM."""

import zlib
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from pandas.api.types import is_numeric_dtype
from torch import Tensor

from rbmlab.core.dbn import side_by_side
from rbmlab.core.draws import seeded
from rbmlab.core.gradients import Batch
from rbmlab.core.partition import split_blocks
from rbmlab.core.rbm import RBM, Block, Visible
from rbmlab.data.rows import Array, Examples
from rbmlab.errors import require
from rbmlab.estimators.base import Estimator
from rbmlab.training.layers import layers_of
from rbmlab.training.preparation import make_learner


class RBMTransformer(Estimator):
    """An RBM trained by persistent CD. It takes the place of BernoulliRBM, with the same defaults.

    Values outside 0..1 are scaled into that range for each column; the fitted attributes then
    apply to the scaled values.

    Args:
        n_components: The number of hidden units.
        learning_rate: That of plain gradient descent.
        batch_size: Rows in an update, and the number of chains.
        n_iter: Epochs.
        verbose: Show the progress display.
        random_state: A seed or a NumPy generator.
        visible_units: A registered name, or None for the units that suit the data.
        penalty: A registered name, a spec or a `Penalty`.
        config: Any other settings, as in a config file or as {"model.momentum": 0.9}.
    """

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
        config: Mapping[str, Any] | None = None,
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

    def fit(self, X: Any, y: Any = None) -> Self:
        """Train for `n_iter` epochs. `y` is ignored."""
        return self._fit(X, self.n_iter)

    def _fit(self, inputs: Any, epochs: int) -> Self:
        inputs = self._checked(inputs, reset=True)
        if (
            isinstance(inputs, pd.DataFrame)
            and self.visible_units
            and all(map(is_numeric_dtype, inputs.dtypes))
        ):
            inputs = inputs.to_numpy(np.float64, na_value=np.nan)
        units = self.visible_units and {"*": self.visible_units}
        data = {
            "class_path": "table",
            "batch_size": self.batch_size,
            "validation": 0,
            "units": units,
        }
        model = {
            "hidden_sizes": [self.n_components],
            "epochs": epochs,
            "lr": self.learning_rate,
            "penalty": self.penalty,
            "sampler": "persistent",
        }
        trainer = {"check_val_every_n_epoch": 1 if self.verbose else max(1, epochs)}
        self._chains = self._train(
            {}, {"data": data, "model": model, "trainer": trainer}, Examples(inputs)
        ).chains
        self.n_iter_ = epochs
        for stale in ("_online", "_noise"):
            self.__dict__.pop(stale, None)
        return self

    @property
    def _rbm(self) -> RBM:
        return self.model_.dbn.layers[0]

    @property
    def _generator(self) -> torch.Generator:
        if not hasattr(self, "_noise"):
            self._noise = seeded(self.model_.config["seed_everything"], "estimator")
        return self._noise

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """One update, with all of `X` as its batch. The first call fixes any scaling."""
        if not hasattr(self, "model_"):
            self._fit(X, epochs=0)
        layers = layers_of(self.model_.config["model"])
        require(len(layers) == 1, "partial_fit trains one RBM, and this model has several layers.")
        if not hasattr(self, "_online"):
            self._online = (
                make_learner(self._rbm, layers[0]),
                layers[0].build(self._rbm.parameters())[0],
            )
        learner, optimizer = self._online
        rows = self._rows(X)
        if not getattr(self, "_chains", None):
            first = rows.take(torch.arange(self.batch_size) % len(rows))
            self._chains = learner.start(
                Batch(self.model_.dbn.from_data(first.dense()), len(first)), self._generator
            )
        batch = Batch(self.model_.dbn.from_data(rows.dense()), len(rows))
        gradients, self._chains = learner.gradients(batch, self._chains, self._generator)
        for parameter, gradient in gradients.items():
            parameter.grad = gradient
        optimizer.step()
        return self

    @torch.no_grad()
    def gibbs(self, v: Any) -> Any:
        """The rows after one Gibbs step of the first layer, in the data's own units."""
        data, dbn = self._rows(v).dense(), self.model_.dbn
        after = self._rbm.gibbs(self._rbm.phase(dbn.from_data(data)), self._generator)
        rows = self.model_.schema.encoder.decode(dbn.to_data(after.visible))
        return (
            rows.astype(bool)
            if isinstance(rows, np.ndarray) and np.isin(rows, (0, 1)).all()
            else rows
        )

    def score_samples(self, X: Any) -> Array:
        """Each row's pseudo-likelihood, from flipping one unit that its values pick."""
        rows, rbm = self._rows(X), self._rbm
        require(
            all(block.units.values == (0, 1) for block in self._blocks),
            "score_samples flips a bit, so it needs Bernoulli visible units.",
        )

        def score(visible: Visible, _: Tensor) -> Tensor:
            values = side_by_side(visible)
            picked = torch.tensor(
                [[zlib.crc32(row.tobytes()) % len(row)] for row in values.numpy()]
            )
            flipped = split_blocks(
                rbm, list(visible), values.scatter(1, picked, 1 - values.gather(1, picked))
            )
            gap = rbm.free_energy(flipped) - rbm.free_energy(visible)
            return values.shape[1] * torch.nn.functional.logsigmoid(gap)

        return self.model_.apply(score, rows).numpy()

    @property
    def _blocks(self) -> list[Block]:
        return [self._rbm.blocks[name] for name in self.model_.schema.encoder.blocks()]

    @property
    def components_(self) -> Array:
        """The first layer's weights: [hidden, visible]."""
        return torch.cat([block.weight for block in self._blocks]).detach().numpy().T

    @property
    def intercept_visible_(self) -> Array:
        return torch.cat([block.bias for block in self._blocks]).detach().numpy()

    @property
    def intercept_hidden_(self) -> Array:
        return self._rbm.bias.detach().numpy()

    @property
    def h_samples_(self) -> Array:
        """The hidden states of the persistent chains; zeros where there are none."""
        none = torch.zeros(self.batch_size, self._rbm.hidden_size)
        states: Tensor = getattr(self, "_chains", {}).get("hidden", none)
        return states.cpu().numpy()
