"""What the classifier and the regressor share: pretraining, and then fine-tuning."""

import os
from collections.abc import Sequence
from typing import Any, ClassVar, Self

from rbmlab.errors import require, some
from rbmlab.estimators.base import Estimator, with_weights
from rbmlab.estimators.settings import Settings, Stored
from rbmlab.io.examples import Examples
from rbmlab.model.model import Model


class Supervised(Estimator):
    """`DBNClassifier` describes the arguments."""

    _keys: ClassVar[dict[str, str]] = {
        "hidden_sizes": "model.hidden_sizes",
        "pretrain_epochs": "model.epochs",
        "finetune_epochs": "finetune.epochs",
        "penalty": "model.penalty",
        "learning_rate": "finetune.lr",
        "dropout": "finetune.dropout",
        "batch_size": "data.batch_size",
        "validation": "data.validation",
    }

    def __init__(
        self,
        hidden_sizes: Sequence[int] | None = None,
        *,
        pretrain_epochs: int | None = None,
        finetune_epochs: int | None = None,
        penalty: Any = None,
        learning_rate: float | None = None,
        dropout: float | None = None,
        batch_size: int | None = None,
        validation: float | None = None,
        config: Settings = None,
        random_state: Any = None,
        verbose: int = 0,
        start_from: Any = None,
    ) -> None:
        self.hidden_sizes = hidden_sizes
        self.pretrain_epochs = pretrain_epochs
        self.finetune_epochs = finetune_epochs
        self.penalty = penalty
        self.learning_rate = learning_rate
        self.dropout = dropout
        self.batch_size = batch_size
        self.validation = validation
        self.config = config
        self.random_state = random_state
        self.verbose = verbose
        self.start_from = start_from

    def __sklearn_clone__(self) -> Self:
        """A clone starts from the same fitted estimator, which `clone` would have emptied."""
        clone: Self = super().__sklearn_clone__()
        clone.start_from = self.start_from
        return clone

    def _require_y(self, y: Any) -> None:
        name = type(self).__name__
        require(y is not None, f"{name} requires y to be passed, but the target y is None.")

    def _fit(self, examples: Examples, sample_weight: Any) -> Self:
        examples = with_weights(examples, sample_weight)
        self._train(self._settings(examples.inputs), examples, self._pretrained())
        return self

    def _pretrained(self) -> Model | None:
        if (source := self.start_from) is None:
            return None
        loaded = self.config.arguments if isinstance(self.config, Stored) else {}
        names = [name for name, key in self._keys.items() if key.startswith("model.")]
        late = [name for name in names if getattr(self, name) != loaded.get(name)]
        require(not late, f"{some(late)} cannot take effect: the layers are already pretrained.")
        if isinstance(source, str | os.PathLike):
            return Model.load(source)
        model: Model = getattr(source, "model_", source)
        require(
            isinstance(model, Model),
            "start_from takes a fitted estimator of rbmlab's, a checkpoint or a run folder, "
            f"not this {type(source).__name__}.",
        )
        return model
